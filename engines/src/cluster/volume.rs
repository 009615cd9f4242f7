//! A store on a claim, which this machine reaches only by starting a pod that mounts it.

use std::io::Write;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use k8s_openapi::api::batch::v1::Job;
use kale_cluster::api::{explain, once, retry};
use kale_cluster::batch::{JobState, inspect};
use kale_cluster::pods::{Patience, read_log};
use kale_compiler::manifest::{CONTAINER, STORE_MOUNT, Target};
use kale_core::context::STORE_VARIABLE;
use kale_pod::store::{MODE, PIECE};
use kube::api::{DeleteParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::Survey;
use super::errand::Errand;
use super::prepare::surroundings;
use crate::record::Record;
use crate::settings::Settings;
use crate::{Error, Result, connect};

pub(crate) struct Volume {
    client: Client,
    claim: String,
    target: Target,
    patience: Patience,
}

impl Volume {
    /// The pod has the image of `run`, and the namespace that `settings` name.
    pub async fn connect(claim: &str, run: &Record, settings: &Settings) -> Result<Volume> {
        // A record is a file that anybody may have written, so it does not choose what runs.
        let host = settings.required_registry()?.host();
        let image = run.image.clone().filter(|image| image.split('/').next() == Some(host));
        let image = image.ok_or_else(|| {
            Error::new(format!(
                "the run {} has no image in {host} that could read its claim",
                run.id
            ))
        })?;
        let client = connect::kubernetes(settings).await?;
        let mut target = Target { image, ..surroundings(settings) };
        Survey::of_cluster(&client, settings).await.complete(&mut target);
        Ok(Volume { client, claim: claim.into(), target, patience: settings.patience() })
    }

    pub async fn read(&self, key: &str, out: &mut dyn Write) -> Result<()> {
        let mut offset = 0;
        loop {
            let start = offset;
            for line in self.ask(&["read", key, &offset.to_string()]).await? {
                let bytes = BASE64_STANDARD.decode(line).map_err(Error::new)?;
                out.write_all(&bytes).map_err(Error::new)?;
                offset += bytes.len() as u64;
            }
            if offset - start < PIECE {
                return Ok(());
            }
        }
    }

    pub async fn remove(&self, runs: &[String]) -> Result<()> {
        let args: Vec<&str> =
            ["remove"].into_iter().chain(runs.iter().map(String::as_str)).collect();
        self.ask(&args).await.map(drop)
    }

    /// Runs the program's mode `store`, and gives what it prints.
    async fn ask(&self, args: &[&str]) -> Result<Vec<String>> {
        let jobs = Api::<Job>::default_namespaced(self.client.clone());
        let job = once(jobs.create(&PostParams::default(), &self.job(args)?)).await;
        let name = job.map_err(|error| Error::new(explain(&error, "create Jobs")))?.name_any();
        let answer = self.answer(&jobs, &name).await;
        let _ = once(jobs.delete(&name, &DeleteParams::background())).await;
        answer.map_err(|words| {
            Error::new(format!("the claim {} cannot be used: {words}", self.claim))
        })
    }

    async fn answer(
        &self,
        jobs: &Api<Job>,
        name: &str,
    ) -> std::result::Result<Vec<String>, String> {
        loop {
            let job =
                retry(|| jobs.get(name)).await.map_err(|error| explain(&error, "read Jobs"))?;
            let inspected = inspect(&self.client, &job, self.patience).await;
            let (state, pod) = inspected.map_err(|error| explain(&error, "list pods"))?;
            if let JobState::Active(_) = state {
                tokio::time::sleep(Duration::from_millis(400)).await;
                continue;
            }
            let (pods, mut lines) = (Api::default_namespaced(self.client.clone()), Vec::new());
            let pod = pod.map(|pod| pod.name_any()).unwrap_or_default();
            let read = read_log(&pods, &pod, CONTAINER, |line| lines.push(line)).await;
            return match state {
                JobState::Failed(words) | JobState::Stuck(words) => {
                    Err(lines.pop().unwrap_or(words))
                }
                _ => read.map(|()| lines).map_err(|error| explain(&error, "read a pod's log")),
            };
        }
    }

    fn job(&self, args: &[&str]) -> Result<Job> {
        let errand = Errand {
            mode: MODE,
            args,
            variable: Some((STORE_VARIABLE, STORE_MOUNT)),
            mount_path: STORE_MOUNT,
            volume: json!({"persistentVolumeClaim": {"claimName": self.claim}}),
        };
        let template = errand.template(&self.target);
        let job = json!({
            "metadata": {"generateName": "kale-store-"},
            "spec": {"backoffLimit": 0, "ttlSecondsAfterFinished": 300, "template": template},
        });
        serde_json::from_value(job).map_err(Error::new)
    }
}
