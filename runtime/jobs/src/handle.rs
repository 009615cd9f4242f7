//! Operations on a job that do not depend on its kind or its result type.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kale_core::now_millis;
use kale_core::value;

use crate::backend::{Backend, Host, Record, Update};
use crate::derive::{Evidence, derive_status, with_mpi_worker_pods};
use crate::folder::{Blob, Folder};
use crate::log::{self, Shown};
use crate::{Error, Result, Status};

/// How often the store is polled while the backend reports no change in the hosts.
const RECHECK: Duration = Duration::from_secs(1);

/// A job, as an engine or the `kale-rs` command uses it. A notebook uses a [`Job`](crate::Job).
pub struct Handle {
    pub record: Record,
    pub folder: Folder,
    /// `None` for a job on a cluster that this process cannot reach.
    pub(crate) backend: Option<Arc<dyn Backend>>,
}

/// An event that occurs while a job is followed.
#[derive(Clone, Copy, Debug)]
pub enum JobEvent<'a> {
    /// A line of a worker's log, which starts with its rank.
    Line(&'a str),
    /// Why the job has not started.
    Waiting(&'a str),
}

impl Handle {
    pub fn is_deleted(&self) -> Result<bool> {
        self.folder.has(Blob::Deleted)
    }

    /// The job's current status. This method has no side effects.
    pub fn status(&self) -> Result<Status> {
        self.status_with_hosts().map(|(status, _)| status)
    }

    /// The status, and the state of each pod or machine with workers unless the outcome is stored.
    pub(crate) fn status_with_hosts(&self) -> Result<(Status, Vec<Host>)> {
        if let Some(outcome) = self.outcome()? {
            return Ok((outcome, Vec::new()));
        }
        let update = self.backend()?.watch(&self.record, false)?.next()?;
        let status = self.derive_status(&update)?;
        let Update { hosts, mpi_worker_pods, .. } = update;
        Ok((status, if mpi_worker_pods.is_empty() { hosts } else { mpi_worker_pods }))
    }

    /// Passes each line of the log so far to `show`, and returns without waiting for more.
    pub fn logs(&self, show: &mut dyn FnMut(&str)) -> Result<()> {
        let mut shown = vec![Shown::default(); self.record.place.hosts];
        for (host, shown) in shown.iter_mut().enumerate() {
            if log::open(&self.folder, host)?.is_none() && !self.is_deleted()? {
                for line in self.backend()?.log(&self.record, host)? {
                    show(&line);
                    shown.add(line);
                }
            }
        }
        log::replay(&self.folder, &shown, show)
    }

    /// Waits for the job to end and returns its final status. With `logs`, `observer` receives
    /// every line of the log exactly once.
    pub fn follow(&self, logs: bool, observer: &mut dyn FnMut(JobEvent<'_>)) -> Result<Status> {
        let mut shown = vec![Shown::default(); self.record.place.hosts];
        let outcome = match self.outcome()? {
            Some(outcome) => outcome,
            None => self.await_outcome(logs, &mut shown, observer)?,
        };
        // The other workers of a failed job might wait for their peer for ever.
        if outcome != Status::Succeeded && !self.is_deleted()? {
            self.release()?;
        }
        if logs {
            log::replay(&self.folder, &shown, &mut |line| observer(JobEvent::Line(line)))?;
        }
        Ok(outcome)
    }

    /// Stops the job if it is running, and frees its resources. Keeps its outcome, logs and result.
    pub fn delete(&self) -> Result<()> {
        self.delete_because("it was deleted")
    }

    pub(crate) fn delete_because(&self, reason: &str) -> Result<()> {
        if self.is_deleted()? {
            return Ok(());
        }
        // Store the outcome first, or a process that follows the job would report the removed
        // workers as a failure.
        let status = self.status()?;
        let outcome =
            self.settle(if status.has_ended() { status } else { Status::Stopped(reason.into()) })?;
        self.release()?;
        // A resumed run continues from the checkpoint of a job that has not finished.
        if outcome == Status::Succeeded || self.record.identity.is_none() {
            self.folder.remove(Blob::Checkpoint)?;
        }
        // A cell may have put a credential in the environment.
        self.folder.remove(Blob::Environment)?;
        self.folder.mark(Blob::Deleted)
    }

    /// Turns a final status other than success into an error.
    pub(crate) fn require_success(&self, outcome: Status) -> Result<()> {
        let name = &self.record.name;
        match outcome {
            Status::Succeeded => Ok(()),
            Status::Failed(failure) => Err(Error::failed(name, failure)),
            other => {
                let reason = other.reason().unwrap_or_default();
                Err(Error::new(format!("job `{name}` was stopped before it finished: {reason}")))
            }
        }
    }

    fn backend(&self) -> Result<&Arc<dyn Backend>> {
        self.backend.as_ref().ok_or_else(|| {
            let Record { name, place, .. } = &self.record;
            Error::new(format!(
                "job `{name}` is the {} {}, and this process is not connected to its cluster",
                place.kind, place.address
            ))
        })
    }

    fn outcome(&self) -> Result<Option<Status>> {
        self.folder.read(Blob::Outcome)
    }

    fn await_outcome(
        &self,
        logs: bool,
        shown: &mut [Shown],
        observer: &mut dyn FnMut(JobEvent<'_>),
    ) -> Result<Status> {
        let mut watch = self.backend()?.watch(&self.record, logs)?;
        let (mut seen, mut checked_at, mut reported) = (Update::default(), Instant::now(), None);
        loop {
            crate::in_kernel::check_wait(&self.record)?;
            let mut update = watch.next()?;
            for (host, line) in update.lines.drain(..) {
                observer(JobEvent::Line(&line));
                shown[host].add(line);
            }
            let is_same =
                (&update.hosts, &update.mpi_worker_pods) == (&seen.hosts, &seen.mpi_worker_pods);
            if is_same && checked_at.elapsed() < RECHECK {
                continue;
            }
            (seen, checked_at) = (update, Instant::now());
            match self.derive_status(&seen)? {
                status if status.has_ended() => return self.settle(status),
                Status::Waiting(Some(reason)) if reported.as_ref() != Some(&reason) => {
                    observer(JobEvent::Waiting(reported.insert(reason)));
                }
                _ => {}
            }
        }
    }

    /// Derives the job's status. The store is read after the hosts were observed, so it contains
    /// any report that explains their state.
    fn derive_status(&self, Update { hosts, mpi_worker_pods, .. }: &Update) -> Result<Status> {
        let mut evidence = Vec::new();
        for (number, host) in hosts.iter().cloned().enumerate() {
            let report = self.folder.read(Blob::Report(number))?;
            evidence.push(Evidence { first_rank: self.record.ranks(number).start, host, report });
        }
        if !mpi_worker_pods.is_empty() {
            evidence = with_mpi_worker_pods(
                evidence.remove(0),
                mpi_worker_pods,
                self.record.compute.workers_per_pod(),
            );
        }
        let mut status = derive_status(&evidence, now_millis());
        if let Status::Failed(failure) = &mut status {
            failure.last_lines = self.last_lines(failure.rank)?;
        }
        Ok(self.outcome()?.unwrap_or(status))
    }

    fn last_lines(&self, rank: usize) -> Result<Vec<String>> {
        let host = rank / self.record.ranks(0).len();
        match log::open(&self.folder, host)? {
            Some(lines) => log::last_of(rank, &mut lines.map(|line| Ok(line?.1))),
            None => log::last_of(rank, &mut self.last_lines_of(host).into_iter().map(Ok)),
        }
    }

    /// Stores the outcome, unless another process has already stored one.
    fn settle(&self, status: Status) -> Result<Status> {
        match self.outcome()? {
            Some(outcome) => Ok(outcome),
            None => {
                // A job from a ready-made image has no supervisor to store its log or its result.
                if self.record.command.is_some() && status == Status::Succeeded {
                    self.keep_logs()?;
                    self.folder.fill(Blob::Result, &mut |out| value::write::<_, ()>(&(), out))?;
                }
                self.folder.write(Blob::Outcome, &status).map(|()| status)
            }
        }
    }

    /// Saves the logs of hosts that may never store their own, and then removes the hosts.
    fn release(&self) -> Result<()> {
        self.keep_logs()?;
        self.backend()?.remove(&self.record)
    }

    fn keep_logs(&self) -> Result<()> {
        for host in 0..self.record.place.hosts {
            let lines = match log::open(&self.folder, host)? {
                Some(_) => continue,
                None => self.last_lines_of(host),
            };
            if !lines.is_empty() {
                self.folder.fill(Blob::SavedLog(host), &mut |out| {
                    log::write_header(out)?;
                    lines.iter().try_for_each(|line| log::write_line(out, 0, line))
                })?;
            }
        }
        Ok(())
    }

    /// An unavailable log, as on a dead node, must not hide a failure or prevent a deletion.
    fn last_lines_of(&self, host: usize) -> Vec<String> {
        self.backend().and_then(|backend| backend.log(&self.record, host)).unwrap_or_default()
    }
}
