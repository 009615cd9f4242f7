//! The run controller's process.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kale_cluster::api::{self, explain, is_transient, retry};
use kale_cluster::batch::{JobState, inspect, last_words};
use kale_cluster::clock::age;
use kale_cluster::pod_builder::typed;
use kale_cluster::pods::StartTimeouts;
use kale_core::lock;
use kale_executor::schedule::{self, Instance, Launcher, Node};
use kale_executor::{Reason, Stop};
use kale_plan::lifted::numbered;
use kale_pod::conventions::RUN_LABEL;
use kale_pod::launch::{ELEMENT, TERMINATION_LOG};
use kube::api::{DeleteParams, ObjectMeta, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::runtime::Runtime;

use crate::run_spec::{JOB_NAME_VARIABLE, Outcome, Part, RUN_FAILED, RunSpec};

/// Limits concurrency, since each running task takes a thread and polls the API server.
const MOST_RUNNING: usize = 64;
/// The most characters that the names of the run and of a task take in the name of a Job.
const LONGEST_STEM: usize = 45;
/// How long the API server may be unreachable before the run fails.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(600);

/// The error of an API call, and a description of the attempted action.
type RequestError = (kube::Error, &'static str);

pub(crate) fn main(path: &str) -> ExitCode {
    let (succeeded, outcome) = match Controller::new(path) {
        Ok(controller) => (controller.execute(), lock(&controller.outcome).clone()),
        Err(error) => (false, Outcome { error: Some(error), ..Outcome::default() }),
    };
    outcome.error.iter().for_each(|error| eprintln!("error: {error}"));
    let _ = std::fs::write(TERMINATION_LOG, outcome.to_message());
    if succeeded { ExitCode::SUCCESS } else { RUN_FAILED.into() }
}

struct Controller {
    run_spec: RunSpec,
    runtime: Runtime,
    client: Client,
    jobs: Api<Job>,
    own: Job,
    stop: Stop,
    outcome: Mutex<Outcome>,
    /// How often to run each task that has a control, as its head's pod has reported.
    counts: Mutex<BTreeMap<String, usize>>,
}

impl Controller {
    fn new(path: &str) -> Result<Self, String> {
        let text = std::fs::read_to_string(path).map_err(|error| format!("{path}: {error}"))?;
        let run_spec = RunSpec::parse(&text, std::env::var(JOB_NAME_VARIABLE).ok().as_deref());
        let run_spec =
            run_spec.ok_or(format!("{path} is not a run spec of this version of kale-rs"))?;

        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().map_err(|e| e.to_string())?;
        let config = kube::Config::incluster()
            .map_err(|error| format!("the run's pod has no service account token: {error}"))?;
        let client = runtime.block_on(async { api::client(config) });
        let client = client.map_err(|error| explain(&error, "reach the cluster"))?;
        let jobs = Api::<Job>::default_namespaced(client.clone());
        let own = runtime.block_on(retry(|| jobs.get(&run_spec.name)));
        let own = own.map_err(|error| explain(&error, "read Jobs"))?;
        let (stop, outcome, counts) = Default::default();
        let controller = Self { run_spec, runtime, client, jobs, own, stop, outcome, counts };
        let created = controller.runtime.block_on(controller.create_claims());
        created.map_err(|error| explain(&error, "create the run's `new_pvc` volumes"))?;
        Ok(controller)
    }

    async fn create_claims(&self) -> kube::Result<()> {
        let claims = Api::<PersistentVolumeClaim>::default_namespaced(self.client.clone());
        for claim in self.run_spec.repetition.iter().flat_map(|it| &it.claims) {
            let mut claim: PersistentVolumeClaim = typed(claim.clone());
            claim.metadata = self.metadata(&claim.name_any());
            let params = PostParams::default();
            match retry(|| claims.create(&params, &claim)).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                created => _ = created?,
            }
        }
        Ok(())
    }

    /// The metadata of an object that the run owns.
    fn metadata(&self, name: &str) -> ObjectMeta {
        let mut owner = self.own.controller_owner_ref(&());
        // On some clusters, setting `blockOwnerDeletion` needs an extra permission.
        owner.iter_mut().for_each(|owner| owner.block_owner_deletion = None);
        let labels = match self.run_spec.repetition {
            // With its controller's labels, a step's Job would count as a run of the schedule.
            Some(_) => Some([(RUN_LABEL.into(), self.run_spec.name.clone())].into()),
            None => self.own.metadata.labels.clone(),
        };
        let owner_references = Some(Vec::from_iter(owner));
        ObjectMeta { name: Some(name.into()), labels, owner_references, ..ObjectMeta::default() }
    }

    fn execute(&self) -> bool {
        let nodes: Vec<Node> = self.run_spec.tasks.iter().map(|(node, _)| node.clone()).collect();
        let limit = self.run_spec.timeout.map(Duration::from_secs);
        let spent = Duration::from_secs(age(self.own.creation_timestamp().as_ref()));
        let (succeeded, _) = self.stop.guard(
            limit.map(|limit| limit.saturating_sub(spent)),
            || limit.into_iter().for_each(|limit| self.stop.request(Reason::TimedOut(limit))),
            || schedule::run(&nodes, self, &self.stop),
        );
        if let (false, Some(reason @ Reason::TimedOut(_))) = (succeeded, self.stop.reason()) {
            lock(&self.outcome).error = Some(reason.to_string());
        }
        // Workers stop by themselves when the run ends, so the exit task cannot fail the run.
        if let Some(exit) = &self.run_spec.exit
            && (self.stop.reason() != Some(Reason::Cancelled)
                || exit.name == kale_mlflow::pod::TASK)
        {
            println!("{}: {:?}", exit.name, self.run(exit, "exit", &Stop::default()));
        }
        succeeded
    }

    /// Runs `part` as the Job whose name ends in `suffix`. Reattaches to the Job if it exists.
    fn run(&self, part: &Part, suffix: &str, stop: &Stop) -> JobState {
        let name = format!("{}-{suffix}", self.run_spec.name);
        let (began, mut answered, mut created) = (Instant::now(), Instant::now(), false);
        let state = loop {
            let looked = self.runtime.block_on(async {
                if !created {
                    self.create(&name, part).await?;
                    created = true;
                }
                self.job_state(&name).await
            });
            match looked {
                Ok(JobState::Active(_)) => answered = Instant::now(),
                Ok(JobState::Stuck(words)) => break JobState::Stuck(words),
                Ok(ended) => return ended,
                Err((error, action)) => {
                    let words = explain(&error, action);
                    if !is_transient(&error) || answered.elapsed() > OUTAGE_TIMEOUT {
                        break JobState::Stuck(words);
                    }
                    println!("{name}: {words}");
                }
            }
            if stop.reason().is_some() {
                break JobState::Active(None);
            }
            let pause = began.elapsed() / 20;
            stop.sleep(pause.clamp(Duration::from_millis(400), Duration::from_secs(3)));
        };
        let cascade = DeleteParams::background();
        let _ = self.runtime.block_on(retry(|| self.jobs.delete(&name, &cascade)));
        state
    }

    async fn create(&self, name: &str, part: &Part) -> Result<(), RequestError> {
        let (metadata, template) = (self.metadata(name), part.template.clone());
        let spec = Some(JobSpec { backoff_limit: Some(0), template, ..JobSpec::default() });
        let (job, params) = (Job { metadata, spec, status: None }, PostParams::default());
        match retry(|| self.jobs.create(&params, &job)).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            created => created.map(drop).map_err(|error| (error, "create Jobs")),
        }
    }

    async fn job_state(&self, name: &str) -> Result<JobState, RequestError> {
        let job = retry(|| self.jobs.get_opt(name)).await.map_err(|error| (error, "read Jobs"))?;
        let Some(job) = job else {
            return Ok(JobState::Failed(format!("its Job {name} was deleted")));
        };
        let inspected = inspect(&self.client, &job, StartTimeouts::from_env()).await;
        let (state, pod) = inspected.map_err(|error| (error, "list pods"))?;
        let words = pod.filter(|_| state == JobState::Succeeded).and_then(last_words);
        let count = |line: &str| {
            let (task, count) = line.split_once('=')?;
            Some((task.into(), count.parse().ok()?))
        };
        lock(&self.counts).extend(words.iter().flat_map(|words| words.lines()).filter_map(count));
        Ok(state)
    }
}

impl Launcher for Controller {
    fn attempt(&self, Instance { task, element }: Instance, number: u32) -> bool {
        let (mut part, mut index) = (self.run_spec.tasks[task].1.clone(), task.to_string());
        // The index keeps the name unique. Truncation keeps it within a label's 63 characters.
        let room = LONGEST_STEM.saturating_sub(self.run_spec.name.len()).max(1);
        let short = part.name.get(..room).unwrap_or(&part.name).trim_end_matches('-').to_owned();
        if let Some(element) = element {
            (part.name, index) = (numbered(&part.name, element), numbered(&index, element));
            let containers = part.template.spec.iter_mut().flat_map(|spec| &mut spec.containers);
            let lists = containers.filter_map(|container| container.args.as_mut());
            lists.take(1).for_each(|args| args.push(format!("{ELEMENT}{element}")));
        }
        println!("{}: attempt {number}", part.name);
        let state = self.run(&part, &format!("{short}-{index}-{number}"), &self.stop);
        println!("{}: {state:?}", part.name);
        lock(&self.outcome).errors.remove(&part.name);
        if let JobState::Failed(words) | JobState::Stuck(words) = &state {
            lock(&self.outcome).errors.insert(part.name.clone(), words.clone());
        }
        if matches!(state, JobState::Stuck(_)) {
            self.stop.request(Reason::Cancelled);
        }
        state == JobState::Succeeded
    }

    fn count(&self, task: usize) -> Option<usize> {
        let name = &self.run_spec.tasks[task].1.name;
        let count = lock(&self.counts).get(name).copied();
        if count.is_none() {
            let words =
                "the pod that decides how often it runs was deleted too early; resume the run";
            lock(&self.outcome).errors.insert(name.clone(), words.into());
        }
        count
    }

    fn has_room(&self, running: usize) -> bool {
        running < MOST_RUNNING
    }

    fn retrying(&self, Instance { task, .. }: Instance, pause: Duration) {
        println!("{}: again in {} s", self.run_spec.tasks[task].1.name, pause.as_secs());
    }
}
