//! Builds a job's Kubernetes objects from its spec and its workers' pod template.

use kale_jobs::{Compute, Kind, Result};
use kale_pod::admission::Admission;
use serde_json::{Value, json};

use super::json::{container, merge, prune, push};
use super::kinds::{Driver, Facts, TrainerApi};
use super::label::{JOB_LABEL, JOB_OF_RUN_LABEL, Label};
use super::owner::Owner;
use super::queue::QUEUE_LABEL;

/// How long a run's job is kept after it ends, unless it is deleted earlier, in seconds.
const TIME_TO_LIVE: u32 = 3600;

/// The input from which a [`Driver`] builds a job.
pub struct JobTemplate {
    pub(super) facts: Facts,
    /// The name of the job's objects.
    pub(super) name: String,
    pub(super) compute: Compute,
    /// The template of the workers' pods. Their container is the first.
    pub(super) template: Value,
    /// Whether the pods run the user's command, and not the notebook's program.
    pub(super) is_ready_made: bool,
    pub(super) restarts: usize,
    /// The run's id, or `None` for a job that is started from the shell.
    pub(super) run: Option<String>,
    pub(super) admission: Admission,
    /// How the cluster's Trainer lets a job change an installed runtime.
    pub(super) trainer: TrainerApi,
}

/// The objects of a job. Once all exist, `job` owns the other objects.
pub(super) struct Objects {
    pub before: Option<Value>,
    pub job: Value,
    pub after: Option<Value>,
}

impl JobTemplate {
    pub(super) fn objects(
        &self,
        driver: &dyn Driver,
        label: &Label,
        owner: Option<&Owner>,
    ) -> Result<Objects> {
        let mut parts = driver.parts(self)?;
        if self.compute.queue.is_some() {
            // Kueue would suspend the job itself. On a cluster without Kueue, the job must not run
            // as if it had been admitted.
            let field = self.facts.suspend.split('/').skip(1);
            *field.fold(&mut parts.spec, |within, field| &mut within[field]) = true.into();
        }
        let resource = self.facts.resource();
        let job = json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"labels": {JOB_OF_RUN_LABEL: self.run, QUEUE_LABEL: self.compute.queue}},
            "spec": parts.spec,
        });
        let named = |mut object: Value| {
            let metadata = json!({
                "name": self.name,
                "labels": {JOB_LABEL: self.name},
                "annotations": label.annotations(),
                "ownerReferences": Vec::from_iter(owner),
            });
            merge(&mut object["metadata"], metadata);
            prune(&mut object["metadata"]);
            object
        };
        Ok(Objects {
            before: parts.before.map(named),
            job: named(job),
            after: parts.after.map(named),
        })
    }

    /// Adds a TTL to a run's job. A job from the shell is kept, with its logs, until it is deleted.
    pub(super) fn with_time_to_live(&self, mut policy: Value) -> Value {
        if self.run.is_some() {
            policy["ttlSecondsAfterFinished"] = TIME_TO_LIVE.into();
        }
        policy
    }

    pub(super) fn template_with_port(&self, name: &str) -> Value {
        let mut template = self.template.clone();
        let port = json!({"name": name, "containerPort": self.facts.port});
        push(&mut container(&mut template)["ports"], port);
        template
    }

    /// Gives a ready-made image the variables that `torchrun` and a PyTorch script get in a
    /// PyTorchJob with a master. `index` is the path of the field that holds the pod's number.
    pub(super) fn set_torch_env(&self, template: &mut Value, leader: &str, index: &str) {
        self.set_script_env(template, leader, index);
        self.set_env(
            template,
            ("PET_NODE_RANK", index),
            [
                ("PET_MASTER_ADDR", leader.into()),
                ("PET_MASTER_PORT", self.facts.port.to_string()),
                ("PET_NNODES", self.compute.pods().to_string()),
                ("PET_NPROC_PER_NODE", self.compute.workers_per_pod().to_string()),
            ],
        );
    }

    /// The part of [`Self::set_torch_env`] that a script reads when it runs without `torchrun`.
    pub(super) fn set_script_env(&self, template: &mut Value, leader: &str, index: &str) {
        self.set_env(
            template,
            ("RANK", index),
            [
                ("MASTER_ADDR", leader.into()),
                ("MASTER_PORT", self.facts.port.to_string()),
                ("WORLD_SIZE", self.compute.workers().to_string()),
                // Otherwise Python buffers its output, and lines reach the log late.
                ("PYTHONUNBUFFERED", "1".into()),
            ],
        );
    }

    fn set_env<const N: usize>(
        &self,
        template: &mut Value,
        (rank, index): (&str, &str),
        values: [(&str, String); N],
    ) {
        if self.is_ready_made || self.facts.kind == Kind::PyTorchJob {
            let rank = json!({"name": rank, "valueFrom": {"fieldRef": {"fieldPath": index}}});
            let values = values.map(|(name, value)| json!({"name": name, "value": value}));
            let variables = &mut container(template)["env"];
            for variable in values.into_iter().chain([rank]) {
                let is_same = |own: &Value| own["name"] == variable["name"];
                if !variables.as_array().is_some_and(|own| own.iter().any(is_same)) {
                    push(variables, variable);
                }
            }
        }
    }
}
