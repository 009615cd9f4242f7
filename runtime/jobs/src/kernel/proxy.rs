//! The local proxy, on the kernel's machine, for a job that runs on a cluster.

use std::io::{self, Write};

use kale_core::{now_millis, value};

use super::dispatch::{Dispatch, MARK};
use crate::backend::HostBackend;
use crate::ending::{Ending, Report};
use crate::folder::Blob;
use crate::local::Local;
use crate::{Handle, Jobs, Result, Status, log};

/// Copies the blob with the given key from the store of the remote job's run.
pub type Fetch = Box<dyn Fn(&str, &mut dyn Write) -> io::Result<()>>;

/// Replaces the supervisor of a local job, and writes the same blobs to the store as a supervisor.
pub struct Proxy {
    job: Handle,
    log: Vec<(u64, String)>,
    fetch: Fetch,
    ending: Option<Ending>,
}

impl Proxy {
    /// Creates the proxy, in the process that was started to supervise the job `id`.
    pub fn new(id: &str, fetch: Fetch) -> Result<Proxy> {
        Ok(Proxy { job: Jobs::current()?.open(id)?, log: Vec::new(), fetch, ending: None })
    }

    /// Returns a function that blocks until the job should stop, and then returns the reason.
    pub fn stop_signal(&self) -> impl FnOnce() -> String + Send + use<> {
        let record = self.job.record.clone();
        move || Local.await_stop(&record)
    }

    /// Processes a line that the remote run has printed.
    pub fn handle_message(&mut self, line: &str) -> Result<()> {
        let folder = &self.job.folder;
        match line.strip_prefix(MARK).and_then(|json| serde_json::from_str(json).ok()) {
            None => {
                println!("{line}");
                self.log.push((now_millis(), line.into()));
            }
            Some(Dispatch::Progress(progress)) => folder.write(Blob::Progress, &progress)?,
            Some(Dispatch::Curves(curves)) => folder.write(Blob::Curves(0), &curves)?,
            Some(Dispatch::Warnings(warnings)) => folder.write(Blob::Warnings, &warnings)?,
            Some(Dispatch::End { status, result }) => {
                self.ending = Some(match status {
                    Status::Succeeded => match result.map_or(Ok(()), |key| self.receive(&key)) {
                        Ok(()) => Ending::Succeeded,
                        Err(error) => failed(&format!(
                            "has left its result in the run's store, but it cannot be fetched: {error}"
                        )),
                    },
                    Status::Failed(failure) => {
                        Ending::Failed { rank: failure.rank, cause: failure.cause }
                    }
                    other => Ending::Stopped(other.reason().unwrap_or_default()),
                });
            }
        }
        Ok(())
    }

    fn receive(&self, key: &str) -> Result<()> {
        let folder = &self.job.folder;
        folder.fill(Blob::Result, &mut |out| (self.fetch)(key, out))?;
        let mut copy = folder.open(Blob::Result)?.ok_or_else(|| folder.missing(Blob::Result))?;
        Ok(value::verify(&mut copy).map(drop)?)
    }

    /// Whether the remote run has reported the job's outcome.
    pub fn has_ended(&self) -> bool {
        self.ending.is_some()
    }

    /// Stores the job's log and report. `stopped` is any reason from [`Proxy::stop_signal`].
    pub fn finish(self, stopped: Option<String>) -> Result<()> {
        let Proxy { job, log: lines, ending, .. } = self;
        job.folder.fill(Blob::Log(0), &mut |out| {
            log::write_header(out)?;
            lines.iter().try_for_each(|(at, line)| log::write_line(out, *at, line))
        })?;
        let ending = ending.or(stopped.map(Ending::Stopped));
        let ending =
            ending.unwrap_or_else(|| failed("was lost: the run that held the job has ended"));
        job.folder.write(Blob::Report(0), &Report::now(ending))?;
        Local.leave(&job.record, true);
        Ok(())
    }
}

fn failed(cause: &str) -> Ending {
    Ending::Failed { rank: 0, cause: cause.into() }
}
