//! The jobs that cells have started, and the displays that follow them.

mod expiry;
mod view;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use kale_core::lock;
use kale_core::storage::Directory;
use kale_jobs::kernel::{INTERRUPTED_WAITS, stop};
use kale_jobs::{Handle, Jobs};

pub use self::expiry::now;
use self::view::Snapshot;
pub use self::view::{draw_curves, place};
use crate::folder::Folder;
use crate::front::Front;

const REFRESH: Duration = Duration::from_millis(500);

pub fn store_of(folder: &Folder) -> PathBuf {
    folder.join("store")
}

struct Watched {
    job: Arc<Handle>,
    shown: Snapshot,
    /// When the job's displays were last updated.
    updated: Instant,
}

impl Watched {
    fn display_id(&self) -> String {
        format!("{}-{}", self.job.record.run, self.job.record.id)
    }

    /// Refreshes the snapshot, and returns whether it has changed.
    fn refresh(&mut self) -> bool {
        // Read the status first, so that the curves of a job that has ended are complete.
        let status = self.job.status();
        let now = Snapshot {
            has_ended: status.as_ref().ok().is_none_or(|status| status.has_ended()),
            status: status.map_or_else(|error| error.to_string(), |status| status.to_string()),
            progress: self.job.progress().ok().flatten(),
            curves: self.job.curves().unwrap_or_default(),
            ..self.shown.clone()
        };
        std::mem::replace(&mut self.shown, now) != self.shown
    }
}

pub struct JobMonitor {
    jobs: Jobs,
    /// The file that lists the jobs for which a cell must stop waiting.
    interrupted_waits: PathBuf,
    front: Arc<Front>,
    watched: Mutex<Vec<Watched>>,
    has_changes: Condvar,
}

impl JobMonitor {
    pub fn start(folder: &Folder, front: Arc<Front>) -> io::Result<Arc<JobMonitor>> {
        let jobs = Jobs::new(Arc::new(Directory::new(store_of(folder))?), &folder.run_id());
        let (watched, has_changes) = Default::default();
        let interrupted_waits = folder.helper(INTERRUPTED_WAITS);
        let monitor = Arc::new(JobMonitor { jobs, interrupted_waits, front, watched, has_changes });
        let shared = monitor.clone();
        thread::spawn(move || {
            loop {
                let is_still = |all: &mut Vec<Watched>| all.iter().all(|it| it.shown.has_ended);
                drop(shared.has_changes.wait_while(lock(&shared.watched), is_still));
                thread::sleep(REFRESH);
                shared.refresh();
            }
        });
        Ok(monitor)
    }

    /// Shows a job under the running cell. `engine` is recorded if the job is new.
    pub fn show(&self, id: &str, engine: Option<String>) {
        let mut all = lock(&self.watched);
        if all.iter().all(|it| it.job.record.id != id) {
            let job = self.jobs.list().into_iter().flatten().find(|job| job.record.id == id);
            all.extend(job.map(|job| {
                let (name, workers) = (job.record.name.clone(), job.record.workers);
                Watched {
                    job: job.into(),
                    updated: Instant::now(),
                    shown: Snapshot { name, workers, engine, ..Snapshot::default() },
                }
            }));
        }
        if let Some(watched) = all.iter_mut().find(|it| it.job.record.id == id) {
            // The job's earlier displays must change too.
            self.update(watched);
            self.front.display(Some(&watched.display_id()), view::draw(&watched.shown));
        }
        self.has_changes.notify_all();
    }

    pub fn refresh(&self) {
        for watched in lock(&self.watched).iter_mut().filter(|it| !it.shown.has_ended) {
            self.update(watched);
        }
    }

    fn update(&self, watched: &mut Watched) {
        let is_due = !watched.shown.has_ended && watched.updated.elapsed() >= expiry::HEARTBEAT;
        if watched.refresh() || is_due {
            watched.updated = Instant::now();
            self.front.update(&watched.display_id(), view::draw(&watched.shown));
        }
    }

    pub fn snapshots(&self) -> Vec<Snapshot> {
        self.refresh();
        lock(&self.watched).iter().map(|it| it.shown.clone()).collect()
    }

    fn chosen(&self, is_chosen: impl Fn(&Watched) -> bool) -> Vec<Arc<Handle>> {
        lock(&self.watched).iter().filter(|it| is_chosen(it)).map(|it| it.job.clone()).collect()
    }

    /// Stops the local jobs among `ids`, which are those of a cell that has been interrupted.
    pub fn interrupt(&self, ids: &BTreeSet<String>) {
        let is_hit = |it: &Watched| it.shown.engine.is_none() && ids.contains(&it.job.record.id);
        self.stop(is_hit, "a cell that had started it or was waiting for it was interrupted");
    }

    /// Makes a cell's wait for one of the jobs `ids` fail, while the job continues.
    pub fn end_waits(&self, ids: &BTreeSet<String>) {
        _ = fs::write(&self.interrupted_waits, Vec::from_iter(ids.iter().cloned()).join("\n"));
    }

    pub fn forget_interrupt(&self) {
        _ = fs::remove_file(&self.interrupted_waits);
    }

    /// A line for each job that an interrupt has left running.
    pub fn survivors(&self) -> Vec<String> {
        let line = |Snapshot { name, engine, .. }: Snapshot| {
            let place = place(engine.as_deref());
            format!(
                "job `{name}` continues {place}; `kale::Job::find({name:?})` finds it, and \
                 `:kale jobs delete {name}` stops it"
            )
        };
        self.snapshots().into_iter().filter(|it| !it.has_ended).map(line).collect()
    }

    pub fn stop_all(&self) {
        self.stop(|_| true, "the kernel was shut down or restarted");
        _ = self.jobs.end_all();
    }

    /// Stops jobs in parallel, since a job on a cluster takes seconds to stop.
    fn stop(&self, is_chosen: impl Fn(&Watched) -> bool, reason: &str) {
        let jobs = self.chosen(|it| !it.shown.has_ended && is_chosen(it));
        thread::scope(|scope| jobs.iter().for_each(|job| _ = scope.spawn(|| stop(job, reason))));
        self.refresh();
    }

    /// Runs `:kale jobs` on this kernel's jobs. Returns false if `kale-rs jobs` must run as well.
    pub fn execute_command(&self, args: &[String]) -> kale_jobs::Result<bool> {
        let named =
            args.iter().skip(1).find_map(|name| self.chosen(|job| job.shown.name == *name).pop());
        let print = |line: &str| self.front.print(false, &format!("{line}\n"));
        match (args.first().map(String::as_str), named) {
            (Some("delete"), Some(job)) => job.delete().map(|()| true),
            (Some("logs"), Some(job)) => {
                let mut lines = Vec::new();
                job.logs(&mut |line| lines.push(line.to_owned()))?;
                print(&lines.join("\n"));
                Ok(true)
            }
            (verb, _) if verb.is_none_or(|it| it == "list" || it.starts_with('-')) => {
                let has = |flags: &[&str]| args.iter().any(|arg| flags.contains(&arg.as_str()));
                if has(&["--help", "-h", "--json"]) {
                    return Ok(false);
                }
                let lines: Vec<_> = self.snapshots().iter().map(view::summary).collect();
                if !lines.is_empty() {
                    print(&format!("Of this kernel:\n{}\n\nOf runs:", lines.join("\n")));
                }
                Ok(false)
            }
            _ => Ok(false),
        }
    }
}
