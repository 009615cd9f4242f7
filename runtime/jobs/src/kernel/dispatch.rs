//! The step that runs a kernel's job on a cluster.
//!
//! The step reports progress through its log. The job's result stays in the run's store, from which
//! the kernel fetches it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use kale_core::curves::{self, Curve};
use serde::{Deserialize, Serialize};

use crate::folder::Blob;
use crate::{Error, Handle, Job, JobEvent, Jobs, Result, Status, in_kernel};

/// The prefix of a line that holds a [`Dispatch`]. Workers' lines start with their rank.
pub(super) const MARK: &str = "kale-dispatch ";
/// The maximum number of points sent for each curve of a running job. Sending all points repeatedly
/// would overflow the log.
const LIVE_POINTS: usize = 100;

#[derive(Serialize, Deserialize)]
pub(super) enum Dispatch {
    Progress(curves::Progress),
    Curves(Vec<Curve>),
    Warnings(Vec<String>),
    End {
        status: Status,
        /// The key of the result in the run's store, if the job has one.
        result: Option<String>,
    },
}

impl Dispatch {
    fn send(&self) {
        println!("{MARK}{}", serde_json::to_string(self).expect("it is plain data"));
    }
}

/// Starts the job that a kernel has asked for, and reports on it until it ends.
pub fn execute(order: &[u8]) -> Result<()> {
    let job: Job = crate::start(in_kernel::read_spec(order)?)?;
    let handle = &Jobs::current()?.find(job.name())?;
    let place = &handle.record.place;
    println!("the workers are the {} {}", place.kind, place.address);
    let status = thread::scope(|scope| {
        let (_following, followed) = mpsc::channel::<()>();
        scope.spawn(move || {
            let begun = Instant::now();
            let pause = || (begun.elapsed() / 50).max(Duration::from_secs(1));
            while followed.recv_timeout(pause()) == Err(RecvTimeoutError::Timeout) {
                let _ = send_events(handle, LIVE_POINTS);
            }
        });
        handle.follow(true, &mut |event| match event {
            JobEvent::Line(line) => println!("{line}"),
            JobEvent::Waiting(reason) => {
                Dispatch::Progress(curves::Progress { note: reason.into(), ..Default::default() })
                    .send();
            }
        })
    })?;
    send_events(handle, usize::MAX)?;
    Dispatch::Warnings(handle.warnings()?).send();
    let result = handle.folder.has(Blob::Result)?.then(|| handle.folder.key(Blob::Result));
    Dispatch::End { status: status.clone(), result }.send();
    handle.folder.mark(Blob::OutcomeConsumed)?;
    handle.delete()?;
    if status == Status::Succeeded { Ok(()) } else { Err(Error::new(status.to_string())) }
}

fn send_events(job: &Handle, most_points: usize) -> Result<()> {
    job.progress()?.into_iter().for_each(|progress| Dispatch::Progress(progress).send());
    let mut curves = job.curves()?;
    for Curve { points, .. } in &mut curves {
        let stride = points.len().div_ceil(most_points).max(1);
        *points = points.iter().rev().step_by(stride).rev().copied().collect();
    }
    if !curves.is_empty() {
        Dispatch::Curves(curves).send();
    }
    Ok(())
}
