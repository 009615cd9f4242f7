//! Jobs from a ready-made image that are started from the shell and belong to no run.

use k8s_openapi::api::core::v1::Pod;
use kale_jobs::backend::Place;
use kale_jobs::{Compute, Error, Kind, Result};
use kale_plan::text::escape;
use kale_pod::admission::Admission;
use kale_pod::conventions::CONTAINER;
use serde_json::{Value, json};

use super::create::taken;
use super::job_template::{JobTemplate, Objects};
use super::json::{container, merge};
use super::kinds::{self, Driver};
use super::label::{Label, Shape};
use super::names::fixed_name;
use super::object::Object;
use super::template::{self, Work};
use super::{Chooser, Cluster, Listed, block_on, choice};
use crate::access::Subject;
use crate::namespace;
use crate::pods::START_TIMEOUT_VARIABLE;

#[derive(Clone, Debug, Default)]
pub struct ReadyMade {
    /// The job's name. Its objects use it too, unless it is too long or has invalid characters.
    pub name: String,
    /// The job's requirements, including the image.
    pub compute: Compute,
    /// The command that the pods run. If the list is empty, they run the image's default command.
    pub command: Vec<String>,
    pub variables: Vec<(String, String)>,
    pub pull_secrets: Vec<String>,
    /// The `start_timeout` setting.
    pub start_timeout: Option<u64>,
}

impl ReadyMade {
    /// The job's objects, in creation order. No cluster is queried, so the default kind is a TFJob.
    pub fn manifest(&self, namespace: Option<&str>) -> Result<Vec<Value>> {
        let driver = kinds::driver(self.compute.kind.unwrap_or(Kind::TfJob))?;
        let Objects { before, job, after } = self
            .job_template(driver, Admission::default())?
            .objects(driver, &self.label(0), None)?;
        let placed = |mut object: Value| {
            namespace.into_iter().for_each(|name| object["metadata"]["namespace"] = name.into());
            object
        };
        Ok([before, Some(job), after].into_iter().flatten().map(placed).collect())
    }

    fn label(&self, started: u64) -> Label {
        let workers_per_pod = self.compute.workers_per_pod();
        let shape = Shape { workers_per_pod, restarts: 0, is_ready_made: true, started };
        Label { name: self.name.clone(), shape }
    }

    fn job_template(&self, driver: &dyn Driver, admission: Admission) -> Result<JobTemplate> {
        kale_jobs::check_name(&self.name)?;
        self.compute.check()?;
        let (facts, name, compute) = (driver.facts(), fixed_name(&self.name), self.compute.clone());
        let secrets = self.pull_secrets.iter().map(|name| json!({"name": name}));
        let start_timeouts = (self.start_timeout)
            .map(|seconds| json!({"name": START_TIMEOUT_VARIABLE, "value": seconds.to_string()}));
        let containers = json!([{"name": CONTAINER, "env": Vec::from_iter(start_timeouts)}]);
        let model = json!({"spec": {"containers": containers, "imagePullSecrets": Vec::from_iter(secrets)}});
        let model: Pod = serde_json::from_value(model).expect("it is a pod");
        let work = Work::ReadyMade { command: &self.command };
        let mut template =
            template::workers(&model, &name, facts.container, &compute, &admission, work)?;
        // Merge one by one, so that a name's last value wins. A TrainJob forbids duplicates.
        for (name, text) in &self.variables {
            let own = json!({"env": [{"name": name, "value": escape(text)}]});
            merge(container(&mut template), own);
        }
        Ok(JobTemplate {
            facts,
            name,
            compute,
            template,
            is_ready_made: true,
            restarts: 0,
            run: None,
            admission,
            trainer: <_>::default(),
        })
    }
}

impl Cluster {
    /// Creates a job, and returns without waiting for its pods.
    pub fn create(&self, job: &ReadyMade) -> Result<Listed> {
        let client = self.client()?;
        let admission = block_on(namespace::admission(client));
        let is_restricted = admission.is_restricted;
        let chooser = Chooser { client, creator: Subject::Caller, has_mpi: false, is_restricted };
        let driver = kinds::driver(block_on(chooser.announce(&job.name, &job.compute))?)?;
        let job_template = job.job_template(driver, admission)?;
        let address = format!("{}/{}", client.default_namespace(), job_template.name);
        // Jobs of two kinds would give their pods and Services the same names.
        for kind in block_on(choice::served(client))? {
            let other = Object::at(client, &Place::new(kind, address.clone(), 1), None)?;
            if block_on(other.get()).ok().flatten().is_some_and(|it| other.driver.is_job(&it)) {
                return Err(taken(&kind.to_string(), &other.name));
            }
        }
        let place = super::place(driver, address, job.compute.pods(), job.compute.workers());
        let object = Object::at(client, &place, None)?;
        block_on(object.create(job_template, &job.label(kale_core::now_millis()), None))?;
        let made =
            block_on(object.get())?.ok_or_else(|| Error::new("the job was deleted at once"))?;
        Ok(Listed::of(driver, &made))
    }
}
