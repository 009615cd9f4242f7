//! The step that runs a kernel's job on a cluster.
//!
//! It reports through its log, the one thing that the kernel can read whatever the store is.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use kale_core::curves::{self, Curve};
use serde::{Deserialize, Serialize};

use crate::folder::Blob;
use crate::{Error, Handle, Job, Jobs, Progress, Result, Spec, Status};

/// Starts a line that is a [`Dispatch`]. The lines of workers start with their rank.
pub(super) const MARK: &str = "kale-dispatch ";
/// Container runtimes break longer lines.
const PIECE_BYTES: usize = 8000;
/// Of each curve of a running job. A log has no room for all, again and again.
const LIVE_POINTS: usize = 100;

#[derive(Serialize, Deserialize)]
pub(super) enum Dispatch {
    Progress(curves::Progress),
    Curves(Vec<Curve>),
    /// The next part of the result, in Base64.
    Piece(String),
    End {
        status: Status,
        checksum: u32,
    },
}

impl Dispatch {
    fn send(&self) {
        println!("{MARK}{}", serde_json::to_string(self).expect("it is plain data"));
    }
}

/// One line of JSON, and then the payload.
pub(super) fn order(spec: &Spec) -> io::Result<Vec<u8>> {
    Ok([&serde_json::to_vec(spec)?[..], b"\n", &spec.payload].concat())
}

/// Starts the job that a kernel has asked for, and reports on it until it ends.
pub fn carry_out(order: &[u8]) -> Result<()> {
    let mut parts = order.splitn(2, |&byte| byte == b'\n');
    let spec = serde_json::from_slice(parts.next().unwrap_or_default()).map_err(io::Error::from)?;
    let job: Job = crate::start(Spec { payload: parts.next().unwrap_or_default().into(), ..spec })?;
    let handle = &Jobs::current()?.find(job.name())?;
    let place = &handle.record.place;
    println!("the workers are the {} {}", place.kind, place.address);
    let status = thread::scope(|scope| {
        let (_following, followed) = mpsc::channel::<()>();
        scope.spawn(move || {
            let begun = Instant::now();
            let pause = || (begun.elapsed() / 50).max(Duration::from_secs(1));
            while followed.recv_timeout(pause()) == Err(RecvTimeoutError::Timeout) {
                let _ = send_news(handle, LIVE_POINTS);
            }
        });
        handle.follow(true, &mut |progress| match progress {
            Progress::Line(line) => println!("{line}"),
            Progress::Waiting(reason) => {
                Dispatch::Progress(curves::Progress { note: reason.into(), ..Default::default() })
                    .send();
            }
        })
    })?;
    send_news(handle, usize::MAX)?;
    let mut result = Vec::new();
    if let Some(mut stored) = handle.folder.open(Blob::Result)? {
        stored.read_to_end(&mut result)?;
    }
    result
        .chunks(PIECE_BYTES)
        .for_each(|piece| Dispatch::Piece(BASE64_STANDARD.encode(piece)).send());
    Dispatch::End { status: status.clone(), checksum: crc32fast::hash(&result) }.send();
    handle.folder.mark(Blob::Answered)?;
    handle.delete()?;
    if status == Status::Succeeded { Ok(()) } else { Err(Error::new(status.to_string())) }
}

fn send_news(job: &Handle, most_points: usize) -> Result<()> {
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
