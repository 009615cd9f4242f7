//! Restarting all workers after a failure.
//!
//! The hosts coordinate through the store, and need no leader. The current *attempt* is the first
//! that no host has abandoned. A host abandons the attempt if its workers fail, or if it replaces a
//! host that took part in the attempt. A host whose workers succeed waits until all hosts have
//! succeeded.

use std::fs;
use std::time::Duration;

use kale_jobs::ending::{Ending, Report};
use kale_jobs::folder::Blob;
use kale_jobs::{Kind, Rendezvous, Result};

use super::{Event, Supervisor, TERMINATED};

/// How often a host that has finished polls for the other hosts.
const POLL: Duration = Duration::from_millis(250);

impl Supervisor<'_> {
    /// Returns the host's final report, or `None` if a replacement host is to continue.
    pub(super) fn run_attempts(&mut self) -> Result<Option<Report>> {
        let (folder, record) = (&self.job.folder, &self.job.record);
        let mut attempt = 0;
        loop {
            while folder.has(Blob::GivenUp(attempt))? {
                attempt += 1;
            }
            let report = self.take_part(attempt)?;
            if attempt >= record.restarts {
                return Ok(Some(report));
            }
            match &report.ending {
                Ending::Stopped(_) => return Ok(Some(report)),
                Ending::Succeeded if self.all_finish(attempt)? => return Ok(Some(report)),
                Ending::Succeeded => {}
                // Keep the original failure, which says more than the interruption it caused.
                Ending::Interrupted { .. } if folder.has(Blob::GivenUp(attempt))? => {}
                Ending::Failed { rank, cause } | Ending::Interrupted { rank, cause } => {
                    folder.write(Blob::GivenUp(attempt), &(rank, cause))?;
                }
            }
            if let Some(outside) = self.outside.take() {
                // Deleting a job ends its hosts in the same way as an eviction does.
                let is_final = matches!(outside.ending, Ending::Stopped(_))
                    || record.place.kind == Kind::Local
                    || folder.has(Blob::Outcome)?;
                return Ok(is_final.then_some(outside));
            }
            self.prepare_restart(attempt)?;
        }
    }

    fn take_part(&mut self, attempt: usize) -> Result<Report> {
        let (folder, host) = (&self.job.folder, self.host_rank.host);
        if folder.has(Blob::HostStarted { host, attempt })? {
            let rank = self.job.record.ranks(host).start;
            return Ok(Report::now(match folder.has(Blob::Finished { host, attempt })? {
                true => Ending::Succeeded,
                false => Ending::Failed { rank, cause: TERMINATED.into() },
            }));
        }
        folder.mark(Blob::HostStarted { host, attempt })?;
        let report = self.run_workers(attempt)?;
        if report.ending == Ending::Succeeded && self.job.record.restarts > 0 {
            folder.mark(Blob::Finished { host, attempt })?;
        }
        Ok(report)
    }

    /// Waits for the other hosts. Returns `false` if the attempt is abandoned or this host stops.
    fn all_finish(&mut self, attempt: usize) -> Result<bool> {
        let (folder, hosts) = (&self.job.folder, self.job.record.place.hosts);
        while folder.which(hosts, |host| Blob::Finished { host, attempt })?.len() < hosts {
            if self.outside.is_some() || folder.has(Blob::GivenUp(attempt))? {
                return Ok(false);
            }
            if let Ok(Event::Outside(outside)) = self.events.recv_timeout(POLL) {
                self.outside = Some(outside);
            }
        }
        Ok(true)
    }

    /// Checks whether another host has abandoned the attempt. Workers that are stalled, or are
    /// still in the rendezvous, would not notice. After a store error, the next call tries again.
    pub(super) fn given_up_elsewhere(&self, attempt: usize) -> Option<Report> {
        let is_possible = attempt < self.job.record.restarts && self.job.record.place.hosts > 1;
        let given_up = is_possible.then(|| self.job.folder.read(Blob::GivenUp(attempt)).ok());
        let (rank, cause) = given_up.flatten().flatten()?;
        Some(Report::now(Ending::Interrupted { rank, cause }))
    }

    fn prepare_restart(&mut self, attempt: usize) -> Result<()> {
        if let Rendezvous::File(address) = &self.host_rank.rendezvous {
            // Another process may have the old port by now. The file is missing if rank 0 died
            // before writing it.
            let _ = fs::remove_file(address);
        }
        let why = self.job.folder.read::<(usize, String)>(Blob::GivenUp(attempt))?;
        let why = why.map(|(rank, cause)| format!(", since rank {rank} {cause}"));
        let (next, most) = (attempt + 1, self.job.record.restarts);
        Ok(self.spool.add(&format!("restart {next} of {most}{}", why.unwrap_or_default()))?)
    }
}
