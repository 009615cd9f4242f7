//! Runs each task as a process on this machine.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use kale_compiler::Program;
use kale_compiler::plan::Plan;
use kale_core::context::{OWNER_VARIABLE, RUN_ID_VARIABLE, STORE_VARIABLE};
use kale_core::gpu;
use kale_core::lock;
use kale_core::storage::Directory;
use kale_core::task::Task;
pub use kale_core::task::descendants;
use kale_jobs::Jobs;
use kale_tasks::attempt::{Attempt, ProcessTree};
use kale_tasks::reuse::{CacheKeys, Policy, Results};
use kale_tasks::schedule::{self, Launcher, Node};
use kale_tasks::{Event, Reason, Stop};

use crate::record::{History, Journal, Observer, Record, Status};
use crate::settings::Settings;
use crate::{Error, Result, cuda};

/// Steps often wait for a network or a job, so a small machine runs more of them than it has cores.
const LEAST_PARALLEL: usize = 8;
/// How often a run checks whether another terminal has cancelled it.
const CANCEL_INTERVAL: Duration = Duration::from_millis(100);

/// A run on this machine.
pub struct Local<'a> {
    /// A plan that a build has completed.
    pub plan: &'a Plan,
    /// The program from that build.
    pub program: &'a Program,
    /// The notebook's directory, in which the cells run.
    pub folder: &'a Path,
    /// The parameters that the user has set.
    pub parameters: &'a BTreeMap<String, String>,
    /// The maximum number of tasks that run at once.
    pub parallel: Option<NonZero<usize>>,
    /// What the tasks' cache keys are computed from.
    pub cache_keys: &'a CacheKeys,
    /// Which earlier results the run may reuse.
    pub policy: &'a Policy,
    /// The settings for jobs: the compute profiles and the launcher.
    pub settings: &'a Settings,
    /// Cancels this run, and any other runs that share this handle.
    pub cancel: &'a Stop,
}

impl Local<'_> {
    /// Runs the plan to its end, and leaves no step process or worker running.
    pub fn run(&self, record: Record, observer: Observer<'_>) -> Result<Record> {
        let history = History::of(self.folder);
        let store = Directory::new(history.root()).map_err(Error::at(history.root()))?;
        let store = Arc::new(store);
        let run = Run {
            local: self,
            history: &history,
            id: record.id.clone(),
            jobs: Jobs::new(store.clone(), &record.id),
            store,
            stop: Stop::default(),
            journal: Mutex::new(Journal::own(&history, record, observer)?),
            trees: Mutex::default(),
        };
        let status = run.execute();
        let mut journal = run.journal.into_inner().unwrap_or_else(PoisonError::into_inner);
        journal.witness_end();
        Ok(journal.close(status))
    }
}

struct Run<'a> {
    local: &'a Local<'a>,
    history: &'a History,
    id: String,
    jobs: Jobs,
    store: Arc<Directory>,
    stop: Stop,
    journal: Mutex<Journal<'a>>,
    /// Processes that a cell leaves running, such as a server, live until the run ends.
    trees: Mutex<Vec<ProcessTree>>,
}

impl Run<'_> {
    fn execute(&self) -> Status {
        let (plan, stop) = (self.local.plan, &self.stop);
        self.note_missing_variables();
        let node = |task: &kale_compiler::plan::Task| Node {
            needs: task.needs.clone(),
            retries: task.options.retries.unwrap_or(0),
        };
        let nodes: Vec<Node> = plan.tasks.iter().map(node).collect();
        let ended = AtomicBool::new(false);
        let succeeded = thread::scope(|scope| {
            let watcher = scope.spawn(|| self.watch(&ended));
            let succeeded = schedule::run(&nodes, self, stop) && self.wait_for_jobs();
            ended.store(true, Ordering::SeqCst);
            watcher.thread().unpark();
            succeeded
        });
        lock(&self.trees).iter().for_each(ProcessTree::kill);
        if let Err(error) = self.jobs.end_all() {
            self.tell(Event::Note { text: format!("warning: {error}") });
        }
        self.results().settle_jobs();
        match stop.reason() {
            _ if succeeded => Status::Succeeded,
            Some(Reason::Cancelled) => Status::Cancelled,
            Some(reason) => {
                self.tell(Event::Error { message: reason.to_string() });
                Status::Failed
            }
            None => Status::Failed,
        }
    }

    /// Stops the run on its timeout, or when `kale-rs cancel` requests it.
    fn watch(&self, ended: &AtomicBool) {
        let began = Instant::now();
        let limit = self.local.plan.metadata.timeout.map(Duration::from_secs);
        while !ended.load(Ordering::SeqCst) {
            if self.local.cancel.reason().is_some() || self.history.is_asked_to_cancel(&self.id) {
                self.stop.request(Reason::Cancelled);
            } else if let Some(limit) = limit.filter(|&limit| began.elapsed() >= limit) {
                self.stop.request(Reason::TimedOut(limit));
            }
            thread::park_timeout(CANCEL_INTERVAL);
        }
    }

    /// Waits for the jobs that no step has waited for, and returns whether they succeeded.
    fn wait_for_jobs(&self) -> bool {
        let note = &mut |job: &str, news: &str| {
            self.tell(Event::Note { text: format!("job `{job}`: {news}") });
        };
        let end = || drop(self.jobs.end_all());
        match self.stop.guard(None, end, || self.jobs.wait_all(note)) {
            (_, true) => false,
            (Ok(()), false) => true,
            (Err(error), false) => {
                self.tell(Event::Error { message: error.to_string() });
                false
            }
        }
    }

    /// Warns of unset variables that a cluster would set from secrets and volumes. For a local run,
    /// the user must set them.
    fn note_missing_variables(&self) {
        let Plan { tasks, metadata, .. } = self.local.plan;
        let secrets = tasks.iter().flat_map(|task| &task.options.secrets);
        let secrets = secrets.map(|(name, key)| (name, format!("the secret `{}`", key.secret)));
        let volumes = metadata.volumes.iter().filter_map(|volume| {
            Some((volume.variable.as_ref()?, format!("the volume `{}`", volume.name)))
        });
        for (name, source) in secrets.chain(volumes).collect::<BTreeMap<_, _>>() {
            if std::env::var_os(name).is_none() {
                let text = format!(
                    "warning: on a cluster {source} sets {name}; for a local run, export it yourself"
                );
                self.tell(Event::Note { text });
            }
        }
    }

    fn results(&self) -> Results<'_> {
        let Local { cache_keys, policy, folder, .. } = *self.local;
        Results { store: &*self.store, run: &self.id, cache_keys, policy, folder }
    }

    fn tell(&self, event: Event) {
        lock(&self.journal).add(&event);
    }
}

impl Launcher for Run<'_> {
    fn attempt(&self, task: usize, _number: u32) -> bool {
        let Local { plan, program, folder, parameters, cache_keys, .. } = *self.local;
        let planned = &plan.tasks[task];
        let mut parameters = parameters.clone();
        parameters.retain(|name, _| planned.parameters.contains(name));
        let task = &Task { actions: planned.actions.clone(), parameters, ..Task::default() };
        let cuda = program.cuda.as_ref().map(|it| &it.executable);
        let own_cuda = cuda.filter(|_| cuda::has_own_gpu(planned, self.local.settings));
        let mut command = Command::new(own_cuda.unwrap_or(&program.executable));
        command.envs(cuda.map(|path| (gpu::PROGRAM_VARIABLE, path)));
        command.envs(own_cuda.map(|_| (gpu::STEP_VARIABLE, "1")));
        command.current_dir(folder).env(RUN_ID_VARIABLE, &self.id);
        command.env(STORE_VARIABLE, self.history.root());
        command.env(OWNER_VARIABLE, std::process::id().to_string());
        command.envs(self.local.settings.job_variables(planned.options.compute.as_deref()));
        let observer = &|event| self.tell(event);
        let attempt =
            Attempt { task, timeout: planned.options.timeout, stop: &self.stop, observer };
        let fingerprint = cache_keys
            .fingerprint(&planned.name)
            .expect("the cache keys are from the plan's build");
        self.results().attempt(fingerprint, &attempt, |attempt| {
            if own_cuda.is_some_and(|path| !attempt.finds_gpu(path)) {
                return None;
            }
            attempt.run(command, |tree| lock(&self.trees).push(tree))
        })
    }

    fn has_room(&self, running: usize) -> bool {
        let cores = || thread::available_parallelism().map_or(1, NonZero::get);
        match self.local.parallel {
            Some(most) => running < most.get(),
            None => running < LEAST_PARALLEL || running < cores(),
        }
    }

    fn retrying(&self, task: usize, pause: Duration) {
        let steps = self.local.plan.tasks[task].steps.join("`, `");
        self.tell(Event::Note { text: format!("trying `{steps}` again in {} s", pause.as_secs()) });
    }
}
