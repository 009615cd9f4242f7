//! Creates a job's objects idempotently, with strict validation against the cluster's schema.

use std::time::Duration;

use kale_jobs::{Error, Kind, Result};
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams};
use kube::core::{Request, Status};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::cannot;
use super::job_template::{JobTemplate, Objects};
use super::kinds::TrainerApi;
use super::label::Label;
use super::object::Object;
use super::owner::Owner;
use crate::api::{code, once, resource, retry};

impl Object {
    /// Creates the job. On an error, removes the objects that were already created.
    pub async fn create(
        &self,
        mut job_template: JobTemplate,
        label: &Label,
        owner: Option<&Owner>,
    ) -> Result<()> {
        let mut objects = self.objects(&mut job_template, label, owner).await?;
        if let Some(before) = &objects.before {
            let made = self.create_once(before).await;
            let is_forbidden = made.as_ref().is_err_and(|error| code(error) == Some(403));
            if is_forbidden && let Some(words) = self.driver.do_without_before(&mut job_template) {
                eprintln!("note: job `{}` {words}", label.name);
                objects = self.objects(&mut job_template, label, owner).await?;
            } else {
                made.map_err(|error| self.refusal(before, error))?;
            }
        }
        let Objects { before, job, after } = objects;
        let mut made = self.create_once(&job).await;
        for _ in 0..10 {
            let lags = |status: &Status| self.driver.misses_before(&status.message);
            if before.is_some() && matches!(&made, Err(kube::Error::Api(status)) if lags(status)) {
                tokio::time::sleep(Duration::from_millis(500)).await;
                made = self.create_once(&job).await;
            }
        }
        let done = match made.map_err(|error| self.refusal(&job, error)) {
            Ok(made) => {
                let adopted = self.adopt(&made, before.as_ref(), after).await;
                if adopted.is_err() {
                    let _ = self.delete(false).await;
                }
                adopted
            }
            Err(error) => Err(error),
        };
        if let (Err(_), Some(before)) = (&done, &before) {
            let _ = once(self.api_of(before).delete(&self.name, &DeleteParams::background())).await;
        }
        done
    }

    async fn objects(
        &self,
        job_template: &mut JobTemplate,
        label: &Label,
        owner: Option<&Owner>,
    ) -> Result<Objects> {
        if self.facts.kind == Kind::TrainJob && job_template.compute.runtime.is_some() {
            job_template.trainer = TrainerApi::of(&self.client).await?;
        }
        job_template.objects(self.driver, label, owner)
    }

    /// Makes the job the owner of its other objects, so that they are deleted with the job.
    async fn adopt(
        &self,
        job: &DynamicObject,
        before: Option<&Value>,
        after: Option<Value>,
    ) -> Result<()> {
        let ApiResource { api_version, kind, .. } = self.facts.resource();
        let (name, uid) = (self.name.clone(), job.uid().unwrap_or_default());
        let owners = json!([Owner { api_version, kind, name, uid }]);
        if let Some(before) = before {
            let patch = Patch::Merge(json!({"metadata": {"ownerReferences": owners}}));
            let (api, params) = (self.api_of(before), PatchParams::default());
            let patched = retry(|| api.patch(&self.name, &params, &patch)).await;
            patched.map_err(cannot(self.action("hand its runtime to")))?;
        }
        if let Some(mut after) = after {
            after["metadata"]["ownerReferences"] = owners;
            self.create_once(&after).await.map_err(|error| self.refusal(&after, error))?;
        }
        Ok(())
    }

    fn api_of(&self, object: &Value) -> Api<DynamicObject> {
        let text = |field: &str| object[field].as_str().unwrap_or_default();
        let resource = resource(text("apiVersion"), text("kind"));
        Api::namespaced_with(self.client.clone(), &self.namespace, &resource)
    }

    /// Creates `object`. An existing object with the same annotations counts as success: it comes
    /// from an earlier call whose response was lost.
    async fn create_once(&self, object: &Value) -> kube::Result<DynamicObject> {
        let api = self.api_of(object);
        let create = || async {
            let request = Request::new(api.resource_url())
                .create(&PostParams::default(), object.to_string().into());
            let mut request = request.map_err(kube::Error::BuildRequest)?;
            // Otherwise the API server silently drops unknown fields.
            let strict = format!("{}?fieldValidation=Strict", api.resource_url()).parse();
            strict.into_iter().for_each(|uri| *request.uri_mut() = uri);
            self.client.request::<DynamicObject>(request).await
        };
        match retry(create).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                let existing = match retry(|| api.get(&self.name)).await {
                    // A step may not read a Service. The job's name is unique, so the existing
                    // Service belongs to this job.
                    Err(error) if code(&error) == Some(403) => {
                        serde_json::from_value(object.clone()).ok()
                    }
                    existing => existing.ok(),
                };
                let wanted = object["metadata"]["annotations"].as_object().into_iter().flatten();
                let is_own = |existing: &DynamicObject| {
                    wanted.clone().all(|(key, value)| {
                        existing.annotations().get(key).is_some_and(|own| value == own)
                    })
                };
                existing.filter(is_own).ok_or(kube::Error::Api(status))
            }
            made => made,
        }
    }

    fn refusal(&self, object: &Value, error: kube::Error) -> Error {
        let (kind, name) = (object["kind"].as_str().unwrap_or_default(), &self.name);
        match error {
            kube::Error::Api(status) if status.is_already_exists() => taken(kind, name),
            other => cannot(format!("create the {kind} {name}"))(other),
        }
    }
}

/// The error for a name that an object of `kind` already uses.
pub(super) fn taken(kind: &str, name: &str) -> Error {
    Error::new(format!(
        "the {kind} {name} exists already; choose another name, or delete that job first"
    ))
}
