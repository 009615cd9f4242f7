//! Turns the progress of a run's jobs into events.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use kale_core::curves::{Curve, Sampler};
use kale_core::{job, now_millis};
use kale_plan::Event;
use kale_plan::live::{JobState, JobStatus};

use crate::backend::Host;
use crate::folder::Blob;
use crate::{Handle, Jobs, Result, Status};

/// How often the store is asked for new jobs while none is running.
const IDLE_PAUSE: Duration = Duration::from_secs(1);

/// What has been reported about one job.
#[derive(Default)]
struct Reported {
    state: JobState,
    sampler: Sampler,
}

impl Jobs {
    /// Calls `work`, and meanwhile reports the jobs whose starting step `is_wanted` accepts. The last
    /// report follows `work`.
    pub fn monitor<T>(
        &self,
        is_wanted: &(dyn Fn(&str) -> bool + Sync),
        observer: &(dyn Fn(Event) + Sync),
        work: impl FnOnce() -> T,
    ) -> T {
        let (working, done) = mpsc::channel::<()>();
        thread::scope(|scope| {
            scope.spawn(move || {
                let (mut all, mut pause) = (BTreeMap::new(), IDLE_PAUSE);
                while done.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                    pause = self.report(&mut all, is_wanted, observer);
                }
                self.report(&mut all, is_wanted, observer);
            });
            // A panic drops the sender too.
            let _working = working;
            work()
        })
    }

    /// Returns the time until the next report. Errors are ignored: the steps that use a job report
    /// them, and the next report makes up for this one.
    fn report(
        &self,
        all: &mut BTreeMap<String, Reported>,
        is_wanted: &dyn Fn(&str) -> bool,
        observer: &dyn Fn(Event),
    ) -> Duration {
        for id in self.ids().into_iter().flatten().filter(|id| is_wanted(&job::starter(id))) {
            let reported = all.entry(id.clone()).or_default();
            if !reported.state.status.has_ended()
                && let Ok(Some(event)) = self.open(&id).and_then(|job| reported.update(&job))
            {
                observer(event);
            }
        }
        let running = all.values().filter(|it| !it.state.status.has_ended());
        running.map(|it| it.sampler.pause()).min().unwrap_or(IDLE_PAUSE)
    }
}

impl Reported {
    fn update(&mut self, job: &Handle) -> Result<Option<Event>> {
        if !job.folder.has(Blob::Launched)? {
            return Ok(None);
        }
        // The status is read first, so that the curves of a job that has ended are complete.
        let (status, hosts) = job.status_with_hosts()?;
        let progress = job.progress()?.unwrap_or_default();
        let logged = job.folder.read::<Vec<Curve>>(Blob::Curves(0))?.unwrap_or_default();
        let state = JobState {
            id: job.record.id.clone(),
            name: job.record.name.clone(),
            step: job::starter(&job.record.id),
            kind: job.record.place.kind.to_string(),
            workers: job.record.workers,
            at: self.state.at,
            status: status_of_job(&status),
            reason: status.reason(),
            hosts: hosts.iter().filter(|_| !status.has_ended()).map(status_of_host).collect(),
            done: progress.done,
            total: progress.total,
            note: progress.note,
        };
        let curves = self.sampler.sample(&logged);
        if state == self.state && curves.is_empty() {
            return Ok(None);
        }
        self.state = JobState { at: now_millis(), ..state };
        Ok(Some(Event::Job { job: self.state.clone(), curves }))
    }
}

fn status_of_job(status: &Status) -> JobStatus {
    match status {
        Status::Waiting(_) => JobStatus::Waiting,
        Status::Running => JobStatus::Running,
        Status::Succeeded => JobStatus::Succeeded,
        Status::Failed(_) => JobStatus::Failed,
        Status::Stopped(_) => JobStatus::Stopped,
    }
}

fn status_of_host(host: &Host) -> JobStatus {
    match host {
        Host::Waiting(_) => JobStatus::Waiting,
        Host::Running => JobStatus::Running,
        Host::Succeeded => JobStatus::Succeeded,
        Host::Failed(_) => JobStatus::Failed,
    }
}
