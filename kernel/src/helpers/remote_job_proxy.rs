//! Follows the run that holds a cell's job on a cluster, and cancels it when the job should stop.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::{fs, thread};

use kale_core::context::{OWNER_VARIABLE, RUN_ID_VARIABLE, STORE_VARIABLE};
use kale_jobs::kernel::Proxy;
use serde_json::Value;

use crate::Result;
use crate::folder::Folder;

/// The file that holds the notebook's directory and the run's id. It is next to the symlink through
/// which the proxy is started.
pub const RUN_FILE: &str = "run.json";

enum Message {
    Line(String),
    Silence,
    Stop(String),
}

/// A `kale-rs` command that runs in `directory`, as if started from outside the kernel.
pub fn kale_rs(directory: &Path) -> Command {
    let mut command = Command::new(crate::folder::kale_rs());
    for name in [OWNER_VARIABLE, RUN_ID_VARIABLE, STORE_VARIABLE] {
        command.env_remove(name);
    }
    command.current_dir(directory).stdin(Stdio::null()).stdout(Stdio::piped());
    command
}

/// The proxy is started like a job's supervisor, with the job's id as the last argument.
pub fn main(_: &Folder, args: &[String]) -> Result {
    let [program, .., id] = args else { return Err("only a job can start this".into()) };
    let (directory, run): (PathBuf, String) =
        serde_json::from_slice(&fs::read(Path::new(program).with_file_name(RUN_FILE))?)?;
    let place = (directory.clone(), run.clone());
    let mut proxy = Proxy::new(id, Box::new(move |key, out| fetch(&place.0, &place.1, key, out)))?;
    let outcome = follow(&mut proxy, &directory, &run);
    if !proxy.has_ended() {
        kale_rs(&directory).args(["cancel", &run]).stderr(Stdio::null()).status()?;
    }
    let stopped =
        outcome.or_else(|error| proxy.handle_message(&error.to_string()).map(|()| None))?;
    Ok(proxy.finish(stopped)?)
}

fn fetch(directory: &Path, run: &str, key: &str, out: &mut dyn Write) -> io::Result<()> {
    let mut command = kale_rs(directory);
    let mut child = command.args(["runs", "blob", run, key]).stderr(Stdio::piped()).spawn()?;
    io::copy(&mut child.stdout.take().expect("it is piped"), out)?;
    let ended = child.wait_with_output()?;
    match ended.status.success() {
        true => Ok(()),
        false => Err(io::Error::other(String::from_utf8_lossy(&ended.stderr).trim())),
    }
}

/// Forwards the run's log to `proxy`. If the job is asked to stop, returns the reason.
fn follow(proxy: &mut Proxy, directory: &Path, run: &str) -> Result<Option<String>> {
    proxy.handle_message(&format!("the job is part of the run {run}"))?;
    let mut command = kale_rs(directory);
    let mut child = command
        .args(["logs", run, "--follow", "--json", "--events"])
        .stderr(Stdio::null())
        .spawn()?;
    let events = BufReader::new(child.stdout.take().expect("it is piped"));
    let (sender, message) = mpsc::channel();
    let (stop, to_stop) = (proxy.stop_signal(), sender.clone());
    thread::spawn(move || to_stop.send(Message::Stop(stop())));
    thread::spawn(move || {
        for line in events.lines().map_while(io::Result::ok) {
            let event: Value = serde_json::from_str(&line).unwrap_or_default();
            let texts = [&event["text"], &event["message"], &event["failure"]["message"]];
            let lines = texts.into_iter().filter_map(Value::as_str).flat_map(str::lines);
            lines.for_each(|line| _ = sender.send(Message::Line(line.into())));
        }
        _ = sender.send(Message::Silence);
    });
    // Once the job has ended, `kale-rs logs` is left running to record the end of the run.
    while !proxy.has_ended() {
        match message.recv()? {
            Message::Line(line) => proxy.handle_message(&line)?,
            Message::Silence => break,
            Message::Stop(reason) => return Ok(child.kill().map(|()| Some(reason))?),
        }
    }
    Ok(None)
}
