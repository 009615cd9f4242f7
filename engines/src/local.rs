//! Runs each task as a process on this machine.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, thread};

use kale_core::context::{OWNER_VARIABLE, RUN_ID_VARIABLE, STORE_VARIABLE};
use kale_core::storage::Directory;
use kale_core::task::Task;
use kale_core::{agent, gpu, lock};
use kale_executor::attempt::Attempt;
use kale_executor::cache::TaskCache;
use kale_executor::schedule::{self, Instance, Launcher, Node};
use kale_executor::{Reason, Stop};
use kale_jobs::Jobs;
use kale_plan::{Bundle, Event, Files, Part, Plan};
use kale_process::ProcessTree;

use crate::engine::{Engine, Notice, Notify, Parameters, Run};
use crate::manifest::Target;
use crate::record::{History, Journal, Observer, Record, Status};
use crate::settings::{Architecture, Settings};
use crate::{Error, Result, gpus};

/// Steps often wait for a network or a job, so a small machine runs more of them than it has cores.
const LEAST_PARALLEL: usize = 8;
/// How often a run checks whether another terminal has cancelled it.
const CANCEL_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Local {
    /// The settings for jobs: the compute profiles and the launcher.
    pub settings: Settings,
}

impl Engine for Local {
    fn check(&mut self, _: &Plan) -> Result<Option<Architecture>> {
        Ok(None)
    }

    fn deploy(
        &mut self,
        bundle: &Bundle,
        _: &Parameters,
        _: Notify<'_>,
    ) -> Result<Option<&Target>> {
        Architecture::HOST.check_program(&bundle.files.program).map(|()| None)
    }

    /// Leaves no step process or worker running.
    fn run(
        &self,
        run: &Run<'_>,
        record: Record,
        notify: Notify<'_>,
        observer: Observer<'_>,
    ) -> Result<Record> {
        let root = run.history.root();
        let store = Arc::new(Directory::new(root).map_err(Error::at(root))?);
        let started = record.clone();
        // Whoever is notified may look for the record.
        let journal = Mutex::new(Journal::own(run.history, record, observer)?);
        notify(Notice::Started(&started));
        let execution = Execution {
            run,
            settings: &self.settings,
            agent: env::current_exe().map_err(Error::new)?,
            jobs: Jobs::new(store.clone(), &started.id),
            id: started.id,
            store,
            stop: Stop::default(),
            journal,
            trees: Mutex::default(),
        };
        let execute = || execution.execute();
        let status = match run.plan.uses_jobs {
            true => execution.jobs.monitor(&|_| true, &|event| execution.emit(event), execute),
            false => execute(),
        };
        let mut journal = execution.journal.into_inner().unwrap_or_else(PoisonError::into_inner);
        journal.set_end_time();
        Ok(journal.close(status))
    }

    fn follow(
        &self,
        history: &History,
        run: Record,
        wait: bool,
        _: &Stop,
        observer: Observer<'_>,
    ) -> Result<Record> {
        history.replay(run, wait, observer)
    }

    fn cancel(&self, history: &History, run: &Record) -> Result<Record> {
        history.cancel(&run.id)?;
        history.load(&run.id)
    }
}

struct Execution<'a> {
    run: &'a Run<'a>,
    settings: &'a Settings,
    /// This command, which supervises the workers of local jobs.
    agent: PathBuf,
    id: String,
    jobs: Jobs,
    store: Arc<Directory>,
    stop: Stop,
    journal: Mutex<Journal<'a>>,
    /// Processes that a cell leaves running, such as a server, live until the run ends.
    trees: Mutex<Vec<ProcessTree>>,
}

impl Execution<'_> {
    fn execute(&self) -> Status {
        let (plan, stop) = (self.run.plan, &self.stop);
        self.note_missing_variables();
        let node = |task: &kale_plan::Task| Node {
            needs: task.needs.clone(),
            retries: task.options.retries.unwrap_or(0),
            control: task.control,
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
            self.emit(Event::Note { text: format!("warning: {error}") });
        }
        self.results().settle_jobs();
        self.results().report_jobs(&|event| self.emit(event));
        match stop.reason() {
            _ if succeeded => Status::Succeeded,
            Some(Reason::Cancelled) => Status::Cancelled,
            Some(reason) => {
                self.emit(Event::Error { message: reason.to_string() });
                Status::Failed
            }
            None => Status::Failed,
        }
    }

    /// Stops the run on its timeout, or when `kale-rs cancel` requests it.
    fn watch(&self, ended: &AtomicBool) {
        let began = Instant::now();
        let limit = self.run.plan.metadata.timeout.map(Duration::from_secs);
        while !ended.load(Ordering::SeqCst) {
            if self.run.interrupt.reason().is_some()
                || self.run.history.is_asked_to_cancel(&self.id)
            {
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
            self.emit(Event::Note { text: format!("job `{job}`: {news}") });
        };
        let end = || drop(self.jobs.end_all());
        match self.stop.guard(None, end, || self.jobs.wait_all(note)) {
            (_, true) => false,
            (Ok(()), false) => true,
            (Err(error), false) => {
                self.emit(Event::Error { message: error.to_string() });
                false
            }
        }
    }

    /// Warns of unset variables that only a cluster would set, from secrets and volumes.
    fn note_missing_variables(&self) {
        let Plan { tasks, metadata, .. } = self.run.plan;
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
                self.emit(Event::Note { text });
            }
        }
    }

    fn results(&self) -> TaskCache<'_> {
        let Run { bundle: Bundle { cache_keys, files: Files { folder, .. }, .. }, policy, .. } =
            self.run;
        TaskCache { store: &*self.store, run: &self.id, cache_keys, policy, folder }
    }

    fn emit(&self, event: Event) {
        lock(&self.journal).add(&event);
    }
}

impl Launcher for Execution<'_> {
    fn attempt(&self, Instance { task, element }: Instance, _number: u32) -> bool {
        let Run { plan, parameters, bundle: Bundle { cache_keys, files, .. }, .. } = *self.run;
        let planned = &plan.tasks[task];
        let mut parameters = parameters.clone();
        parameters.retain(|name, _| planned.parameters.contains(name));
        let task = &Task { actions: planned.actions.clone(), parameters, ..Task::default() };
        let cuda = files.cuda_program.as_ref();
        let own_cuda = cuda.filter(|_| gpus::has_own_gpu(planned, self.settings));
        let mut command = Command::new(own_cuda.unwrap_or(&files.program));
        command.envs(cuda.map(|path| (gpu::PROGRAM_VARIABLE, path)));
        command.envs(own_cuda.map(|_| (gpu::STEP_VARIABLE, "1")));
        command
            .current_dir(&files.folder)
            .env(agent::VARIABLE, &self.agent)
            .env(RUN_ID_VARIABLE, &self.id);
        command.env(STORE_VARIABLE, self.run.history.root());
        command.env(OWNER_VARIABLE, std::process::id().to_string());
        command.envs(self.settings.job_variables(planned.options.compute.as_deref()));
        let observer = &|event| self.emit(event);
        let attempt =
            Attempt { task, timeout: planned.options.timeout, stop: &self.stop, observer };
        let fingerprint = cache_keys
            .fingerprint(&planned.name)
            .expect("the cache keys are from the plan's build");
        self.results().attempt(fingerprint, element, &attempt, |attempt| {
            if own_cuda.is_some_and(|path| !attempt.finds_gpu(path)) {
                return None;
            }
            attempt.run(command, |tree| lock(&self.trees).push(tree))
        })
    }

    fn count(&self, task: usize) -> Option<usize> {
        let task = &self.run.plan.tasks[task];
        let fail =
            |error: &_| self.emit(Event::failed(Part::of(&task.steps[0]).0, format!("{error}")));
        self.results().count(&task.name).inspect_err(fail).ok()
    }

    fn has_room(&self, running: usize) -> bool {
        let cores = || thread::available_parallelism().map_or(1, NonZero::get);
        match self.run.parallel {
            Some(most) => running < most.get(),
            None => running < LEAST_PARALLEL || running < cores(),
        }
    }

    fn retrying(&self, Instance { task, element }: Instance, pause: Duration) {
        let steps = &self.run.plan.tasks[task].steps;
        let steps = match element {
            Some(_) => Part::Element(element).label(Part::of(&steps[0]).0),
            None => steps.join("`, `"),
        };
        self.emit(Event::Note { text: format!("trying `{steps}` again in {} s", pause.as_secs()) });
    }
}
