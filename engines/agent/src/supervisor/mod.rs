//! Supervises one host of a job. The supervisor runs the host's workers,
//! stores their log, and reports how they ended.

use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};
use std::{io, thread};

use kale_jobs::backend::{HostBackend, HostRank, INTERRUPTED, REPLACE_ME};
use kale_jobs::ending::{Ending, Report};
use kale_jobs::folder::Blob;
use kale_jobs::local::Local;
use kale_jobs::worker::WorkerArgs;
use kale_jobs::{Error, Handle, Jobs, Kind, Result};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::launch::Launched;
use self::spool::Spool;
use self::worker_processes::WorkerProcesses;

pub(crate) mod launch;
mod restarts;
mod spool;
mod worker_processes;

/// How long the workers may continue after one has lost a peer, so that the worker that caused the
/// failure can report its own error.
const GRACE: Duration = Duration::from_secs(5);
/// How often a host checks whether another host has abandoned the attempt.
const POLL: Duration = Duration::from_secs(2);
const TERMINATED: &str = "was terminated from outside: evicted, preempted or deleted";

enum Event {
    Line(String),
    /// The worker with this rank has ended, and all of its lines have been sent.
    Exited(usize, Ending),
    /// Something other than a worker ends the host.
    Outside(Report),
}

/// The workers of one attempt. Each of them sends its [`Event`]s.
trait Workers {
    fn running(&self) -> usize;
    fn note_exit(&mut self, rank: usize);
    fn kill(&self);
    /// Cleans up once all workers have ended. An error turns their success into a failure.
    fn finish(self: Box<Self>, _has_succeeded: bool) -> Result<(), String> {
        Ok(())
    }
}

/// Runs the host of the job `id`, whose workers are processes of `program`.
pub(crate) fn main(program: &Path, id: &str) -> Result<ExitCode> {
    Ok(match supervise(program, id)? {
        Some(Ending::Succeeded) => ExitCode::SUCCESS,
        Some(Ending::Failed { .. }) => ExitCode::FAILURE,
        Some(_) => ExitCode::from(INTERRUPTED),
        None => ExitCode::from(REPLACE_ME),
    })
}

/// Returns `None` if a replacement host is to continue the work.
fn supervise(program: &Path, id: &str) -> Result<Option<Ending>> {
    let signals = Signals::new([SIGTERM, SIGINT])?;
    let job = Jobs::current()?.open(id)?;
    let backend: Arc<dyn HostBackend> = match job.record.place.kind {
        Kind::Local => Arc::new(Local),
        kind => Arc::new(crate::own_cluster().ok_or(Error::new(format!("a {kind} needs a pod")))?),
    };
    let host_rank = backend.host_rank(&job.record)?;

    // An operator replaces a pod that has vanished, even if it had ended.
    if let Some(Report { ending, .. }) = job.folder.read(Blob::Report(host_rank.host))? {
        return Ok(Some(ending));
    }
    // The bound applies backpressure to a worker that prints faster than its lines can be written.
    let (sender, events) = mpsc::sync_channel(256);
    listen_outside(&job, backend.clone(), &host_rank, signals, &sender)?;
    let spool = Spool::new(&job.folder, host_rank.host)?;
    let mut host = Supervisor {
        job: &job,
        program,
        host_rank: &host_rank,
        sender,
        events,
        spool,
        outside: None,
    };
    let Some(report) = host.run_attempts()? else {
        host.spool.store(&job.folder, Blob::EarlierLog(host_rank.host))?;
        return Ok(None);
    };
    host.spool.store(&job.folder, Blob::Log(host_rank.host))?;
    job.folder.write(Blob::Report(host_rank.host), &report)?;
    backend.leave(&job.record, matches!(report.ending, Ending::Stopped(_)));
    Ok(Some(report.ending))
}

fn listen_outside(
    job: &Handle,
    backend: Arc<dyn HostBackend>,
    host_rank: &HostRank,
    mut signals: Signals,
    sender: &SyncSender<Event>,
) -> Result<()> {
    let listen = |wait: Box<dyn FnOnce() -> Ending + Send>| {
        let sender = sender.clone();
        thread::Builder::new().spawn(move || sender.send(Event::Outside(Report::now(wait()))).ok())
    };
    let rank = job.record.ranks(host_rank.host).start;
    listen(Box::new(move || {
        signals.forever().next();
        Ending::Interrupted { rank, cause: TERMINATED.into() }
    }))?;
    let record = job.record.clone();
    listen(Box::new(move || Ending::Stopped(backend.await_stop(&record))))?;
    Ok(())
}

struct Supervisor<'a> {
    job: &'a Handle,
    program: &'a Path,
    host_rank: &'a HostRank,
    sender: SyncSender<Event>,
    events: Receiver<Event>,
    spool: Spool,
    /// The external event that has told the host to stop, if any.
    outside: Option<Report>,
}

impl Supervisor<'_> {
    fn run_workers(&mut self, attempt: usize) -> Result<Report> {
        let (job, host_rank) = (self.job, self.host_rank);
        self.spool.is_kept = true;
        kale_core::files::pull()?;
        let mut workers = match self.start_workers(attempt) {
            Ok(workers) => workers,
            Err(error) => {
                let rank = job.record.ranks(host_rank.host).start;
                let cause = format!("was not started: {error}");
                return Ok(Report::now(Ending::Failed { rank, cause }));
            }
        };
        let mut report = self.monitor(&mut *workers, attempt)?;
        if let Err(why) = workers.finish(report.ending == Ending::Succeeded) {
            report.ending = Ending::Failed { rank: 0, cause: format!("had finished, but {why}") };
        }
        if report.ending == Ending::Succeeded
            && host_rank.host == 0
            && !job.folder.has(Blob::Result)?
        {
            let cause = "exited before its function had returned".into();
            report.ending = Ending::Failed { rank: 0, cause };
        }
        if report.ending == Ending::Succeeded {
            kale_core::files::push()?;
        }
        Ok(report)
    }

    fn start_workers(&self, attempt: usize) -> Result<Box<dyn Workers>> {
        let (job, ranks) = (self.job, self.job.record.ranks(self.host_rank.host));
        if job.record.place.is_launched() {
            return Ok(Box::new(Launched::start(job, self.program, attempt, &self.sender)?));
        }
        let worker_args = |rank| WorkerArgs {
            job: job.record.id.clone(),
            rank,
            local_rank: rank - ranks.start,
            local_size: ranks.len(),
            attempt,
            rendezvous: self.host_rank.rendezvous.clone(),
        };
        let all_args = ranks.clone().map(worker_args);
        Ok(Box::new(WorkerProcesses::start(job, self.program, all_args, &self.sender)?))
    }

    /// Logs the workers' lines until all have ended, and kills them all once one has failed.
    fn monitor(&mut self, workers: &mut dyn Workers, attempt: usize) -> io::Result<Report> {
        let (mut report, mut killed) = (None::<Report>, false);
        let (mut kill_at, mut asked) = (None, Instant::now());
        while workers.running() > 0 {
            match self.events.recv_timeout(POLL) {
                Ok(Event::Line(line)) => self.spool.add(&line)?,
                Ok(Event::Exited(rank, ending)) => {
                    workers.note_exit(rank);
                    let grace = match ending {
                        Ending::Failed { .. } if !killed => Duration::ZERO,
                        Ending::Interrupted { .. } if report.is_none() => GRACE,
                        _ => continue,
                    };
                    (report, kill_at) = (Some(Report::now(ending)), Some(Instant::now() + grace));
                }
                Ok(Event::Outside(outside)) => {
                    report.get_or_insert(outside.clone());
                    kill_at = Some(Instant::now());
                    self.outside = Some(outside);
                }
                Err(_) => {}
            }
            if report.is_none() && asked.elapsed() > POLL {
                asked = Instant::now();
                report = self.given_up_elsewhere(attempt);
                kill_at = report.as_ref().map(|_| asked);
            }
            if !killed && kill_at.is_some_and(|time| time <= Instant::now()) {
                workers.kill();
                killed = true;
            }
        }
        Ok(report.unwrap_or_else(|| Report::now(Ending::Succeeded)))
    }
}
