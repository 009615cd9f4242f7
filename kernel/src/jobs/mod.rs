//! The jobs that cells have started, and the displays that follow them.

mod view;

use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;
use std::{io, thread};

use kale_core::lock;
use kale_core::storage::Directory;
use kale_jobs::{Handle, Jobs};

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
    front: Arc<Front>,
    watched: Mutex<Vec<Watched>>,
    has_changes: Condvar,
}

impl JobMonitor {
    pub fn start(folder: &Folder, front: Arc<Front>) -> io::Result<Arc<JobMonitor>> {
        let jobs = Jobs::new(Arc::new(Directory::new(store_of(folder))?), &folder.run_id());
        let (watched, has_changes) = Default::default();
        let monitor = Arc::new(JobMonitor { jobs, front, watched, has_changes });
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
                    shown: Snapshot { name, workers, engine, ..Snapshot::default() },
                }
            }));
        }
        if let Some(watched) = all.iter_mut().find(|it| it.job.record.id == id) {
            watched.refresh();
            self.front.display(Some(&watched.display_id()), view::draw(&watched.shown));
        }
        self.has_changes.notify_all();
    }

    pub fn refresh(&self) {
        for watched in lock(&self.watched).iter_mut().filter(|it| !it.shown.has_ended) {
            if watched.refresh() {
                self.front.update(&watched.display_id(), view::draw(&watched.shown));
            }
        }
    }

    pub fn snapshots(&self) -> Vec<Snapshot> {
        self.refresh();
        lock(&self.watched).iter().map(|it| it.shown.clone()).collect()
    }

    fn chosen(&self, is_chosen: impl Fn(&Snapshot) -> bool) -> Vec<Arc<Handle>> {
        lock(&self.watched)
            .iter()
            .filter(|it| is_chosen(&it.shown))
            .map(|it| it.job.clone())
            .collect()
    }

    pub fn stop_local(&self) {
        for job in self.chosen(|job| job.engine.is_none() && !job.has_ended) {
            _ = job.delete();
        }
    }

    pub fn stop_all(&self) {
        _ = self.jobs.end_all();
    }

    /// Runs `:kale jobs` on this kernel's jobs. Returns false if `kale-rs jobs` must run as well.
    pub fn execute_command(&self, args: &[String]) -> kale_jobs::Result<bool> {
        let named = args.iter().skip(1).find_map(|name| self.chosen(|job| job.name == *name).pop());
        let print = |line: &str| self.front.print(false, &format!("{line}\n"));
        match (args.first().map(String::as_str), named) {
            (Some("delete"), Some(job)) => job.delete().map(|()| true),
            (Some("logs"), Some(job)) => {
                let mut lines = Vec::new();
                job.logs(&mut |line| lines.push(line.to_owned()))?;
                print(&lines.join("\n"));
                Ok(true)
            }
            (None | Some("list"), _) => {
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
