//! The Training Operator's TFJob, with workers and no other role.

use kale_jobs::{Kind, Result};
use serde_json::{Value, json};

use super::{Driver, Facts, JobTemplate, Parts, TfJob, Variables, replicas};

impl Driver for TfJob {
    fn facts(&self) -> Facts {
        Facts {
            kind: Kind::TfJob,
            article: "a",
            api: ["kubeflow.org/v1", "TFJob"],
            operator: replicas::TRAINING_OPERATOR,
            container: "tensorflow",
            port: 2222,
            selector: "training.kubeflow.org/operator-name=tfjob-controller,training.kubeflow.org/job-name=",
            suspend: "/runPolicy/suspend",
            inner_job: None,
        }
    }

    fn parts(&self, job: &JobTemplate) -> Result<Parts> {
        let mut template = job.template_with_port("tfjob-port");
        let index = format!("metadata.labels['{}']", replicas::INDEX_LABEL);
        job.set_torch_env(&mut template, &format!("{}-worker-0", job.name), &index);
        let mut spec = json!({
            "successPolicy": "AllWorkers",
            "runPolicy": replicas::run_policy(job, "Running"),
            "tfReplicaSpecs": {"Worker": replicas::replicas(job, job.compute.pods(), &template)},
        });
        // Otherwise the operator fails the job on any pod deletion, whatever the restart policy.
        if job.restarts > 0 && !job.is_ready_made {
            spec["enableDynamicWorker"] = json!(true);
        }
        Ok(Parts { spec, ..Parts::default() })
    }

    fn pods_in(&self, spec: &Value) -> usize {
        replicas::pods_in(&spec["tfReplicaSpecs"])
    }

    fn host_rank(&self, _: &str, variable: Variables<'_>) -> Option<(usize, String)> {
        let config: Value = serde_json::from_str(&variable("TF_CONFIG")?).ok()?;
        let index = config["task"]["index"].as_u64()? as usize;
        let leader = match &config["cluster"]["worker"] {
            // A dynamic worker's `TF_CONFIG` holds only its own address.
            Value::Object(own) => {
                let own = own.values().next()?.as_str()?;
                let (job, domain) = own.split_once(&format!("-worker-{index}."))?;
                format!("{job}-worker-0.{domain}")
            }
            all => all[0].as_str()?.into(),
        };
        Some((index, leader.rsplit_once(':')?.0.into()))
    }
}
