//! The worker processes of one host.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::mpsc::SyncSender;
use std::{env, io, thread};

use kale_core::environment::EnvironmentChanges;
use kale_jobs::backend::INTERRUPTED;
use kale_jobs::ending::Ending;
use kale_jobs::folder::Blob;
use kale_jobs::worker::WorkerArgs;
use kale_jobs::{Handle, Kind, Result, log};
use kale_process::{Activity, Child, Lines, ProcessTree, Streams};
use rustix::process::Signal;

use super::{Event, Workers};

/// Without this variable, each worker would start a thread for every core of the host.
const THREADS_VARIABLE: &str = "RAYON_NUM_THREADS";
/// Under `RUST_BACKTRACE`, candle's errors end in frames that push the cause out of the last lines.
const BACKTRACE_VARIABLE: &str = "RUST_LIB_BACKTRACE";
/// The exit code of a Rust program that has panicked.
const PANICKED: i32 = 101;

/// The running workers, by rank.
pub(super) struct WorkerProcesses(BTreeMap<usize, ProcessTree>);

impl WorkerProcesses {
    pub fn start(
        job: &Handle,
        program: &Path,
        all_args: impl IntoIterator<Item = WorkerArgs>,
        events: &SyncSender<Event>,
    ) -> Result<WorkerProcesses> {
        let changes: EnvironmentChanges = job.folder.read(Blob::Environment)?.unwrap_or_default();
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let program = match &job.record.cuda_program {
            Some(cuda) => kale_core::gpu::check(cuda).map(|()| cuda.as_path())?,
            None => program,
        };
        let mut worker_processes = WorkerProcesses(BTreeMap::new());
        for worker_args in all_args {
            let (rank, threads) = (worker_args.rank, cores / worker_args.local_size);
            let mut command = Command::new(program);
            command.args(worker_args.args()?).env(kale_core::agent::VARIABLE, env::current_exe()?);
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
            let (child, events) =
                (Child::with_lifeline(command, Streams::Merged, "")?, events.clone());
            worker_processes.0.insert(rank, child.tree());
            thread::Builder::new().spawn(move || follow(rank, child, &events))?;
        }
        Ok(worker_processes)
    }
}

impl Drop for WorkerProcesses {
    fn drop(&mut self) {
        self.kill();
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
        self.0.values().for_each(ProcessTree::kill);
    }
}

fn follow(rank: usize, mut child: Child, events: &SyncSender<Event>) {
    let (mut lines, mark) = (Lines::default(), log::mark(rank));
    let send = |line: String| {
        let _ = events.send(Event::Line(format!("{mark}{}", line.trim_end_matches(['\n', '\r']))));
    };
    let status = child.wait(&mut |activity| {
        if let Activity::Output(_, bytes) = activity {
            lines.push(bytes).into_iter().for_each(send);
        }
    });
    // The processes that the worker has left running must not outlive the job.
    child.tree().kill();
    lines.finish().into_iter().for_each(send);
    let _ = events.send(Event::Exited(rank, ending(rank, status)));
}

fn ending(rank: usize, status: io::Result<ExitStatus>) -> Ending {
    let cause = match status.map(|status| (status.code(), status)) {
        Ok((Some(0), _)) => return Ending::Succeeded,
        Ok((Some(code), _)) if code == i32::from(INTERRUPTED) => {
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
