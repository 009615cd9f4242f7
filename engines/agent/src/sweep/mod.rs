//! The *sweep controller* is the agent, running a detached sweep in a Job.
//!
//! It submits each trial as an ordinary run, and reads the trial's metrics and curves from the logs
//! of its pods. Every decision is written to the store before it is acted on, and every action can
//! be repeated. So the controller that replaces an evicted one continues where that one stopped.

mod objects;
pub mod spec;

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader};
use std::process::ExitCode;
use std::time::Duration;

use kale_cluster::api::{self, explain, is_transient};
use kale_cluster::batch::JobState;
use kale_core::context::{Run, run_key};
use kale_core::now_millis;
use kale_executor::cache::Policy;
use kale_pod::launch::TERMINATION_LOG;
use kale_pod::transcript::{self, Reader};
use kale_search::{Stage, Trial};
use kube::Client;
use tokio::runtime::{Builder, Runtime};

use self::objects::Watch;
pub use self::objects::{create_all, delete};
use self::spec::{LOG, REPORT, SweepSpec, TRIALS, logs_folder, state_folder};
use crate::run_spec::RUN_FAILED;

const INTERVAL: Duration = Duration::from_secs(1);
/// The exit code after which Kubernetes starts another controller.
const TRY_AGAIN: u8 = 2;

enum Failure {
    /// The error of an API call, and a description of the attempted action.
    Api(kube::Error, &'static str),
    Other(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure::Other(error)
    }
}

pub(crate) fn main(path: &str) -> ExitCode {
    let (message, code) = match Controller::new(path).and_then(Controller::execute) {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Failure::Api(error, action)) => (explain(&error, action), RUN_FAILED),
        Err(Failure::Other(error)) => (error.to_string(), TRY_AGAIN),
    };
    eprintln!("error: {message}");
    let _ = std::fs::write(TERMINATION_LOG, message);
    code.into()
}

struct Controller {
    spec: SweepSpec,
    /// The sweep's id and the store.
    own: &'static Run,
    runtime: Runtime,
    client: Client,
    watches: BTreeMap<usize, Watch>,
    /// The progress of each trial when the trials were last saved.
    saved: Vec<(Stage, bool, bool)>,
}

impl Controller {
    fn new(path: &str) -> Result<Self, Failure> {
        let spec = serde_json::from_slice::<SweepSpec>(&std::fs::read(path)?);
        let mut spec = spec.map_err(io::Error::from)?;
        let own = Run::current()?;
        if let Some(bytes) = own.store.read_bytes(&format!("{}/{TRIALS}", state_folder(&own.id)))? {
            spec.sweep.trials = serde_json::from_slice(&bytes).map_err(io::Error::from)?;
        }
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let config = kube::Config::incluster().map_err(io::Error::other)?;
        let client = runtime.block_on(async { api::client(config) });
        let client = client.map_err(|error| Failure::Api(error, "reach the cluster"))?;
        Ok(Controller { spec, own, runtime, client, watches: BTreeMap::new(), saved: Vec::new() })
    }

    fn execute(mut self) -> Result<(), Failure> {
        loop {
            let SweepSpec { sweep, runs, .. } = &mut self.spec;
            while let Some(start) = sweep.start_next() {
                sweep.trials[start.index].run = Some(runs[start.index].clone());
            }
            sweep.poor_trials();
            self.save()?;
            if self.spec.sweep.is_over() {
                return Ok(());
            }
            let trials = self.spec.sweep.trials.iter().enumerate();
            let running = trials.filter(|(_, trial)| trial.stage == Stage::Running);
            for index in Vec::from_iter(running.map(|(index, _)| index)) {
                match self.advance(index) {
                    Err(Failure::Api(error, action)) if is_transient(&error) => {
                        println!("{}", explain(&error, action));
                    }
                    advanced => advanced?,
                }
                self.save()?;
            }
            std::thread::sleep(INTERVAL);
        }
    }

    /// If a trial has progressed, stores the trials. They are also logged, since a store on a claim
    /// is slow to reach from the user's machine.
    fn save(&mut self) -> io::Result<()> {
        let trials = &self.spec.sweep.trials;
        let progress = |it: &Trial| (it.stage, it.submitted.is_some(), it.reason.is_some());
        if trials.iter().map(progress).eq(self.saved.iter().copied()) {
            return Ok(());
        }
        let key = format!("{}/{TRIALS}", state_folder(&self.own.id));
        self.own.store.write_bytes(&key, &serde_json::to_vec(trials)?)?;
        for (index, trial) in trials.iter().enumerate() {
            if self.saved.get(index) != Some(&progress(trial)) {
                println!("{REPORT}{}", serde_json::to_string(&(index, trial))?);
            }
        }
        self.saved = trials.iter().map(progress).collect();
        Ok(())
    }

    /// Takes the next step with the running trial `index`.
    fn advance(&mut self, index: usize) -> Result<(), Failure> {
        let SweepSpec { sweep, runs, policy, template } = &mut self.spec;
        let (trial, run) = (&sweep.trials[index], &runs[index]);
        if !self.watches.contains_key(&index) {
            let shared = sweep.start_of(index).map(|start| start.shared).unwrap_or_default();
            let policy = Policy { shared, resumed: trial.resumed.clone(), ..policy.clone() };
            let objects = template.fill(run, &trial.values, &policy).map_err(io::Error::from)?;
            self.watches.insert(index, Watch::new(&self.client, run, objects));
        }
        let watch = self.watches.get_mut(&index).expect("it has been inserted");
        let cannot = |action| move |error| Failure::Api(error, action);
        if trial.submitted.is_none() {
            let created = self.runtime.block_on(create_all(&self.client, &watch.objects));
            created.map_err(cannot("start a trial"))?;
            sweep.trials[index].submitted = Some(now_millis());
            return Ok(());
        }
        let reason = trial.reason.clone();
        let state = self.runtime.block_on(watch.state()).map_err(cannot("follow a trial"))?;
        watch.events.try_iter().for_each(|event| sweep.observe(index, run, &event));
        let (stage, reason) = match (&state, reason) {
            (Some(JobState::Active(_)), None) => return Ok(()),
            (Some(JobState::Succeeded), _) => (Some(Stage::Succeeded), None),
            (Some(JobState::Failed(_)), _) => (Some(Stage::Failed), None),
            (Some(JobState::Stuck(words)), None) => (Some(Stage::Failed), Some(words.clone())),
            (_, Some(reason)) => (Some(Stage::Stopped), Some(reason)),
            (None, None) => (None, None),
        };
        if reason.is_some() && state.is_some() {
            // The logs are deleted with the pods, and only a pod that ends by itself stores its log.
            let logs = self.runtime.block_on(watch.logs()).map_err(cannot("list pods"))?;
            let key = format!("{}/{run}/{LOG}", logs_folder(&self.own.id));
            self.own.store.write_bytes(&key, logs.as_bytes())?;
            let deleted = self.runtime.block_on(delete(&self.client, &watch.objects[0]));
            deleted.map_err(cannot("stop a trial"))?;
        }
        // A pod may have been deleted before its log was read.
        for key in self.own.store.list(&run_key(run, transcript::FOLDER))? {
            let (blob, mut reader) = (self.own.store.read(&key)?, Reader::default());
            for line in blob.into_iter().flat_map(|blob| BufReader::new(blob).lines()) {
                reader.event(&line?).inspect(|event| sweep.observe(index, run, event));
            }
        }
        // The user has cancelled the run, or has read its outcome while no controller was running.
        let has_result = sweep.trials[index].objective.is_some();
        let of_deleted = if has_result { Stage::Succeeded } else { Stage::Failed };
        sweep.end(index, stage.unwrap_or(of_deleted), reason);
        sweep.trials[index].ended = Some(now_millis());
        self.watches.remove(&index);
        Ok(())
    }
}
