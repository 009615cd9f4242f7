//! The lines that start with `:kale` or `!`. Both run a program and stream its output.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::thread;
use std::time::Duration;

use kale_compiler::session::mirrored_dependency;
use kale_core::lock;
use rustix::process::Pid;
use serde_json::Value;

use crate::failure::Failure;
use crate::folder::kale_rs;
use crate::hub::Hub;
use crate::prepared::rust_of;
use crate::text::Decoder;
use crate::{notebook, pictures};

const VERBS: [&str; 7] = ["check", "graph", "compile", "run", "jobs", "workers", "help"];
const HELP: &str = "\
:kale check   [NOTEBOOK]           the steps, their data flow and any errors
:kale graph   [NOTEBOOK]           the steps as a picture
:kale compile [NOTEBOOK] [-o DIR]  write the KFP pipeline, the Argo Workflow and the program
:kale run     [NOTEBOOK] [--on ENGINE] [-p NAME=VALUE]...
:kale jobs    [logs|delete JOB]    the jobs of this kernel and of the runs
:kale workers [ENGINE]             where distribute() in a cell starts its workers
:kale help

NOTEBOOK is this one, as it was last saved. Other arguments are those of `kale-rs`: try
`:kale run --help`, which also lists the engines. `:help` lists evcxr's commands.
";

pub fn completions(typed: &str) -> impl Iterator<Item = String> {
    let commands = VERBS.iter().map(|verb| format!(":kale {verb}"));
    commands.filter(move |command| !typed.is_empty() && command.starts_with(typed))
}

fn failure(message: impl ToString) -> Failure {
    Failure::plain("CommandError", message.to_string())
}

pub struct Commands<'a> {
    pub hub: &'a Hub,
    pub cell: &'a str,
    /// The front end's id for the cell.
    pub cell_id: Option<&'a str>,
}

impl Commands<'_> {
    /// Runs the command lines, and returns the cell with blank lines in their place.
    pub fn run(&self) -> Result<String, Failure> {
        let (above, rust) = self.cell.split_at(rust_of(self.cell));
        let mut rest = String::new();
        for line in above.split_inclusive('\n') {
            let words: Vec<&str> = line
                .split(|it: char| it.is_whitespace() || it == '=')
                .filter(|it| !it.is_empty())
                .collect();
            match words[..] {
                _ if self.hub.is_interrupted() => return Err(failure("interrupted")),
                _ if line.starts_with('!') => {
                    self.stream(
                        self.hub.folder.command("sh").arg("-c").arg(line.trim_start_matches('!')),
                        line.trim(),
                    )?;
                }
                [":kale", ..] => self.kale(line.trim())?,
                [":dep", "kale", ..] => self
                    .hub
                    .front
                    .print(true, "`:dep kale` is ignored: the kernel provides that crate itself\n"),
                // The mirror's path has the word `kale`, which makes the kernel add the runtime.
                [":dep", ..] if let Some(mirrored) = self.mirrored(line)? => rest += &mirrored,
                _ => {
                    rest += line;
                    continue;
                }
            }
            rest.push('\n');
        }
        Ok(rest + rust)
    }

    fn mirrored(&self, line: &str) -> Result<Option<String>, Failure> {
        let directory = lock(&self.hub.kernel_state).directory.clone();
        mirrored_dependency(line, &directory, &self.hub.folder.join("")).map_err(failure)
    }

    fn kale(&self, line: &str) -> Result<(), Failure> {
        let words = shlex::split(line)
            .ok_or_else(|| failure(format!("`{line}` has a quote that is never closed")))?;
        let (verb, args) = words[1..]
            .split_first()
            .map_or(("help", &[][..]), |(verb, args)| (verb.as_str(), args));
        let front = &self.hub.front;
        let mut command = self.hub.folder.command(kale_rs());
        command.arg(verb);
        match verb {
            "help" => {
                front.print(false, HELP);
                return Ok(());
            }
            "workers" => return self.choose_workers(args),
            "jobs" => {
                if self.hub.jobs.execute_command(args).map_err(failure)? {
                    return Ok(());
                }
            }
            _ if VERBS.contains(&verb) => {
                let is_notebook = |arg: &String| {
                    !arg.contains('=')
                        && (arg.ends_with(".ipynb")
                            || arg.ends_with(".rs")
                            || kale_compiler::is_crate(arg.as_ref()))
                };
                if !args.iter().any(|arg| is_notebook(arg) || arg == "--help" || arg == "-h") {
                    let advice = format!("save it, or name it: `:kale {verb} NAME.ipynb`");
                    let unknown =
                        || failure(format!("cannot tell which notebook this is; {advice}"));
                    let file = notebook::of_cell(self.cell, self.cell_id).ok_or_else(unknown)?;
                    if ["run", "compile"].contains(&verb) {
                        front.print(true, &notebook::describe(&file));
                    }
                    command.arg(file);
                }
            }
            _ => {
                return Err(failure(format!(
                    "there is no `:kale {verb}`; there are {}",
                    VERBS.join(", ")
                )));
            }
        }
        command.args(args);
        if verb == "graph"
            && !args.iter().any(|arg| arg.starts_with('-'))
            && self.draw(&command).is_some()
        {
            return Ok(());
        }
        self.stream(&mut command, line)
    }

    fn choose_workers(&self, args: &[String]) -> Result<(), Failure> {
        // List the engines first, so that the lock is not held while a process runs.
        let known = if args.is_empty() { Vec::new() } else { self.engines()? };
        let engine = &mut lock(&self.hub.kernel_state).engine;
        match args {
            [] => {}
            [name] if known.contains(name) => {
                *engine = Some(name.clone()).filter(|it| it != "local")
            }
            _ => return Err(failure(format!("`:kale workers` takes one of {}", known.join(", ")))),
        }
        let place = crate::jobs::place(engine.as_deref());
        self.hub.front.print(false, &format!("distribute() starts its workers {place}\n"));
        Ok(())
    }

    fn engines(&self) -> Result<Vec<String>, Failure> {
        let cannot = |cause: String| {
            failure(format!("`kale-rs engines` fails: {cause}; run `kale-rs install` again"))
        };
        let answer = self.hub.folder.command(kale_rs()).arg("engines").output();
        let answer = answer.map_err(|error| cannot(error.to_string()))?;
        let listed: Value = serde_json::from_slice(&answer.stdout)
            .map_err(|_| cannot(String::from_utf8_lossy(&answer.stderr).trim().into()))?;
        let engines = listed["engines"].as_array().into_iter().flatten();
        Ok(engines.filter_map(|engine| Some(engine["name"].as_str()?.into())).collect())
    }

    /// Displays the graph. Returns `None` if the command fails, so the caller can show the error.
    fn draw(&self, graph: &Command) -> Option<()> {
        let [svg, text] = ["svg", "terminal"].map(|format| {
            let mut command = self.hub.folder.command(graph.get_program());
            let output = command.args(graph.get_args()).args(["--format", format]).output();
            String::from_utf8(output.ok().filter(|output| output.status.success())?.stdout).ok()
        });
        self.hub.front.display(None, pictures::graph(&svg?, &text?));
        Some(())
    }

    fn stream(&self, command: &mut Command, line: &str) -> Result<(), Failure> {
        let cannot = |error: io::Error| failure(format!("cannot run `{line}`: {error}"));
        let (mut output, writer) = io::pipe().map_err(cannot)?;
        command.process_group(0).stdin(Stdio::null());
        let mut child = command
            .stdout(writer.try_clone().map_err(cannot)?)
            .stderr(writer)
            .spawn()
            .map_err(cannot)?;
        // The pipe reaches EOF only after `command` has dropped its write ends too.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        self.hub.set_command(Some(Pid::from_child(&child)));
        let front = self.hub.front.clone();
        let (alive, ended) = crossbeam_channel::bounded::<()>(0);
        thread::spawn(move || {
            let (_alive, mut buffer, mut decoder) = (alive, vec![0; 1 << 16], Decoder::default());
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                front.print(false, &decoder.decode(&buffer[..count]));
                // Front ends drop messages that come too fast.
                thread::sleep(Duration::from_millis(10));
            }
        });
        let status = child.wait().map_err(cannot);
        self.hub.set_command(None);
        // A background process that the command started may print for ever.
        _ = ended.recv_timeout(Duration::from_secs(2));
        match status? {
            status if status.success() => Ok(()),
            status => Err(failure(format!("`{line}` failed ({status})"))),
        }
    }
}
