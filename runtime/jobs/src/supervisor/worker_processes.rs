//! The worker processes of one host.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{ChildStdin, Command, ExitStatus, Stdio};
use std::sync::mpsc::SyncSender;
use std::{env, thread};

use kale_core::environment::EnvironmentChanges;
use rustix::process::{Pid, Signal, kill_process_group};

use super::{Event, Workers};
use crate::ending::Ending;
use crate::folder::Blob;
use crate::worker::{self, WorkerArgs};
use crate::{Handle, Kind, Result, log};

/// A longer line is split, so that output without line breaks cannot exhaust memory.
const LONGEST_LINE: u64 = 1 << 20;
/// Without this variable, each worker would start a thread for every core of the host.
const THREADS_VARIABLE: &str = "RAYON_NUM_THREADS";
/// Under `RUST_BACKTRACE`, candle's errors end in frames that push the cause out of the last lines.
const BACKTRACE_VARIABLE: &str = "RUST_LIB_BACKTRACE";
/// The exit code of a Rust program that has panicked.
const PANICKED: i32 = 101;

/// The running workers, by rank. Each has a process group, and a stdin pipe whose closing kills the
/// worker.
pub(super) struct WorkerProcesses(BTreeMap<usize, (Pid, Option<ChildStdin>)>);

impl WorkerProcesses {
    pub fn start(
        job: &Handle,
        all_args: impl IntoIterator<Item = WorkerArgs>,
        events: &SyncSender<Event>,
    ) -> Result<WorkerProcesses> {
        let changes: EnvironmentChanges = job.folder.read(Blob::Environment)?.unwrap_or_default();
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let program = match &job.record.cuda_program {
            Some(program) => kale_core::gpu::check(program).map(|()| program.clone())?,
            None => env::current_exe()?,
        };
        let mut worker_processes = WorkerProcesses(BTreeMap::new());
        for worker_args in all_args {
            let (rank, threads) = (worker_args.rank, cores / worker_args.local_size);
            let mut command = Command::new(&program);
            command.args(worker_args.args()?);
            if env::var_os(THREADS_VARIABLE).is_none() {
                command.env(THREADS_VARIABLE, threads.max(1).to_string());
            }
            if env::var_os(BACKTRACE_VARIABLE).is_none() {
                command.env(BACKTRACE_VARIABLE, "0");
            }
            changes.apply_to(&mut command);
            // On the step's own file system, this process is in the step's directory already.
            if job.record.place.kind == Kind::Local {
                command.current_dir(".");
            }
            // One pipe for stdout and stderr keeps a worker's lines in order.
            let (output, input) = io::pipe()?;
            command.stdin(Stdio::piped()).stdout(input.try_clone()?).stderr(input);
            let mut child = command.process_group(0).spawn()?;
            worker_processes.0.insert(rank, (Pid::from_child(&child), child.stdin.take()));

            let sender = events.clone();
            thread::Builder::new().spawn(move || relay(rank, output, &sender))?;
            let sender = events.clone();
            thread::Builder::new().spawn(move || {
                let ending = ending(rank, child.wait());
                // Kill the processes that the worker has left running, or they would outlive the
                // job.
                let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
                let _ = sender.send(Event::Exited(rank, ending));
            })?;
        }
        Ok(worker_processes)
    }
}

impl Workers for WorkerProcesses {
    fn running(&self) -> usize {
        self.0.len()
    }

    fn note_exit(&mut self, rank: usize) {
        self.0.remove(&rank);
    }

    fn kill(&self) {
        for (group, _) in self.0.values() {
            let _ = kill_process_group(*group, Signal::KILL);
        }
    }

    fn finish(self: Box<Self>, _: bool) -> Result<(), String> {
        Ok(())
    }
}

fn relay(rank: usize, output: PipeReader, events: &SyncSender<Event>) {
    let (mut output, mark) = (BufReader::new(output), log::mark(rank));
    let mut line = Vec::new();
    while output.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|n| n > 0) {
        let text = String::from_utf8_lossy(&line);
        let _ = events.send(Event::Line(format!("{mark}{}", text.trim_end_matches(['\n', '\r']))));
        line.clear();
    }
    let _ = events.send(Event::Closed);
}

fn ending(rank: usize, status: io::Result<ExitStatus>) -> Ending {
    let cause = match status.map(|status| (status.code(), status)) {
        Ok((Some(0), _)) => return Ending::Succeeded,
        Ok((Some(code), _)) if code == i32::from(worker::PEER_FAILED) => {
            return Ending::Interrupted { rank, cause: "lost touch with its peers".into() };
        }
        Ok((Some(1), _)) => "ended with an error".into(),
        Ok((Some(PANICKED), _)) => "panicked".into(),
        Ok((Some(code), _)) => format!("exited with code {code}"),
        Ok((None, status)) if status.signal() == Some(Signal::KILL.as_raw()) => {
            "was killed, perhaps for using too much memory".into()
        }
        Ok((None, status)) => format!("crashed ({status})"),
        Err(error) => format!("could not be waited for: {error}"),
    };
    Ending::Failed { rank, cause }
}
