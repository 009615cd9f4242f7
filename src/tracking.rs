//! Has runs sent to MLflow by a background process, so that no command waits long for the server.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use kale_engines::engine::{Notice, Notify};
use kale_engines::record::{Delivery, History, Record, Status, Tracking};
use kale_engines::settings::Mlflow;
use kale_engines::tracking::{is_due, unsent};

use crate::options::SettingFlags;
use crate::output::{self, Result};

/// How long a command waits for a run to be sent, so that it can show the outcome.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

/// When it is dropped, a sender is started for the runs that still wait.
pub struct Tracker<'a> {
    folder: PathBuf,
    flags: &'a SettingFlags,
    history: History,
    /// The server's address, if one is set.
    uri: Option<String>,
    /// Whether a wait has timed out. The later trials of a sweep then do not wait.
    is_slow: AtomicBool,
}

impl<'a> Tracker<'a> {
    pub fn new(folder: &Path, flags: &'a SettingFlags) -> Result<Self> {
        let mlflow = Mlflow::load(folder, &flags.0)?;
        if let Some(Err(error)) = mlflow.as_ref().map(Mlflow::server) {
            output::warning(format_args!("runs will wait to be sent to MLflow: {error}"));
        }
        let (uri, history) = (mlflow.map(|it| it.uri), History::of(folder));
        Ok(Tracker { folder: folder.into(), flags, history, uri, is_slow: false.into() })
    }

    /// Calls `execute`, and has the run sent when it starts and when it ends.
    pub fn run(
        &self,
        mut record: Record,
        notify: Notify<'_>,
        execute: impl FnOnce(Record, Notify<'_>) -> kale_engines::Result<Record>,
    ) -> Result<Record> {
        let Some(uri) = self.uri.clone() else { return Ok(execute(record, notify)?) };
        let id = record.id.clone();
        record.mlflow = Some(Tracking { uri, ..Tracking::default() });
        if let Err(error) = self.history.list_as_unsent(&id) {
            output::warning(format_args!("this run will need `kale-rs runs send {id}`: {error}"));
        }
        let executed = execute(record, &mut |notice| {
            if matches!(notice, Notice::Started(_)) {
                self.start_sender();
            }
            notify(notice);
        });
        if executed.is_err() && self.history.load(&id).is_err() {
            self.history.remove_from_unsent(&id);
        }
        let mut run = executed?;
        self.settle(&mut run);
        Ok(run)
    }

    /// Has `run` sent if it is due, and updates its state after a short wait.
    pub fn settle(&self, run: &mut Record) {
        let Some(uri) = &self.uri else { return };
        let refresh = |run: &mut Record| {
            run.mlflow = self.history.tracking(&run.id).or(run.mlflow.take());
            is_due(run, uri)
        };
        if !refresh(run) {
            return;
        }
        self.start_sender();
        let began = Instant::now();
        while !self.is_slow.load(Ordering::Relaxed)
            && refresh(run)
            && run.mlflow.as_ref().is_some_and(|state| state.error.is_none())
        {
            std::thread::sleep(POLL);
            self.is_slow.fetch_or(began.elapsed() > LONGEST_WAIT, Ordering::Relaxed);
        }
    }

    fn start_sender(&self) {
        let spawn = || {
            let mut command = Command::new(std::env::current_exe()?);
            let flags = self.flags.0.iter();
            command
                .args(["runs", "send", "--background", "--in"])
                .arg(Path::new(".").join(&self.folder));
            command.args(flags.map(|(key, value)| format!("--{}={value}", key.replace('_', "-"))));
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        };
        match spawn() {
            Ok(mut child) => drop(std::thread::spawn(move || child.wait())),
            Err(error) => output::warning(format_args!("nothing is sent to MLflow now: {error}")),
        }
    }
}

impl Drop for Tracker<'_> {
    /// A run that fails ends all descendants of the command, and so any earlier sender.
    fn drop(&mut self) {
        if self.uri.as_ref().is_some_and(|uri| unsent(&self.history).any(|run| is_due(&run, uri))) {
            self.start_sender();
        }
    }
}

/// Has the directory's waiting runs sent, and updates the state of `shown`.
pub fn catch_up(folder: &Path, flags: &SettingFlags, shown: Option<&mut Record>) {
    if !History::of(folder).unsent().is_empty()
        && let Ok(tracker) = Tracker::new(folder, flags)
    {
        shown.into_iter().for_each(|run| tracker.settle(run));
    }
}

/// Prints the run's page, and what the server still lacks.
pub fn show(run: &Record) {
    let Some(state) = &run.mlflow else { return };
    state.url.iter().for_each(|url| output::status("MLflow", url));
    state.omitted.iter().for_each(output::warning);
    match (state.status, &state.error) {
        (Delivery::Pending, Some(error)) => output::warning(format_args!(
            "the run {} goes to MLflow at {} later, or with `kale-rs runs send`: {error}",
            run.id, state.uri
        )),
        (Delivery::Pending, None) if run.status != Status::Running => {
            output::note(format_args!("the run {} is still being sent to MLflow", run.id));
        }
        _ => {}
    }
}

/// Whether `clean` must keep `run`, which is then explained.
pub fn needs(run: &Record) -> bool {
    let is_unsent = run.mlflow.as_ref().is_some_and(|state| state.status == Delivery::Pending);
    if is_unsent {
        output::note(format_args!(
            "the run {} stays until MLflow has it; run `kale-rs runs send`, or add `--discard`",
            run.id
        ));
    }
    is_unsent
}
