//! Starting all workers again after a failure.
//!
//! The hosts agree through the store, and need no leader. The current *attempt* is the first that
//! nobody has given up. A host whose workers fail gives it up, and so does one that finds that it
//! replaces a host which was in it. A host whose workers succeed stays until all have.

use std::fs;
use std::time::Duration;

use super::{Event, Supervisor, TERMINATED};
use crate::ending::{Ending, Report};
use crate::folder::Blob;
use crate::{Kind, Rendezvous, Result};

/// How often a host that has finished asks after the others.
const POLL: Duration = Duration::from_millis(250);

impl Supervisor<'_> {
    /// Gives the host's final report, or `None` if a replacement is to go on.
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
                // A peer's echo says less than the failure itself.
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
        if folder.has(Blob::Seated { host, attempt })? {
            let rank = self.job.record.ranks(host).start;
            return Ok(Report::now(match folder.has(Blob::Finished { host, attempt })? {
                true => Ending::Succeeded,
                false => Ending::Failed { rank, cause: TERMINATED.into() },
            }));
        }
        folder.mark(Blob::Seated { host, attempt })?;
        let report = self.run_workers(attempt)?;
        if report.ending == Ending::Succeeded && self.job.record.restarts > 0 {
            folder.mark(Blob::Finished { host, attempt })?;
        }
        Ok(report)
    }

    /// Waits for the other hosts. It is `false` if the attempt is given up, or this host must end.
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

    /// Workers that are stalled, or that have yet to meet, would not notice by themselves. If the
    /// store does not answer, it is asked again.
    pub(super) fn given_up_elsewhere(&self, attempt: usize) -> Option<Report> {
        let is_possible = attempt < self.job.record.restarts && self.job.record.place.hosts > 1;
        let given_up = is_possible.then(|| self.job.folder.read(Blob::GivenUp(attempt)).ok());
        let (rank, cause) = given_up.flatten().flatten()?;
        Some(Report::now(Ending::Interrupted { rank, cause }))
    }

    fn prepare_restart(&mut self, attempt: usize) -> Result<()> {
        if let Rendezvous::File(address) = &self.host_rank.rendezvous {
            // Its port may be somebody else's by now. Rank 0 may not have lived to write it.
            let _ = fs::remove_file(address);
        }
        let why = self.job.folder.read::<(usize, String)>(Blob::GivenUp(attempt))?;
        let why = why.map(|(rank, cause)| format!(", since rank {rank} {cause}"));
        let (next, most) = (attempt + 1, self.job.record.restarts);
        Ok(self.spool.add(&format!("restart {next} of {most}{}", why.unwrap_or_default()))?)
    }
}
