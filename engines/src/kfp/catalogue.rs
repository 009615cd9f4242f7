//! Finds or creates pipelines, pipeline versions, experiments and runs.

use std::time::Duration;

use kale_plan::Plan;
use reqwest::multipart::{Form, Part};
use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::client::Client;
use super::errors::{Answer, Kind};
use crate::manifest::kfp;
use crate::{Error, Result};

/// One namespace of a multi-user server, or the whole of a single-user server.
pub(super) struct Catalogue<'a> {
    pub client: &'a Client,
    pub namespace: Option<&'a str>,
    /// The server's version, unless the server is a development build.
    pub server_version: Option<kfp::Version>,
}

/// An uploaded pipeline file.
#[derive(Debug, Serialize)]
pub(super) struct Version {
    pub pipeline_id: String,
    pub pipeline_version_id: String,
}

impl Catalogue<'_> {
    /// Uploads `yaml` as a version of the plan's pipeline. Versions are named by content hash, so
    /// an unchanged notebook adds no version.
    pub async fn upload(&self, plan: &Plan, yaml: &str) -> Result<Version> {
        // `pipelines/upload` also creates the pipeline, but names its first version differently.
        let description = plan.metadata.description.as_deref().unwrap_or_default();
        let body = json!({"display_name": plan.name, "description": description});
        let scope = self.scope();
        let find = async || self.client.find("pipelines", &scope, ("name", &plan.name)).await;
        let make = self.client.send(self.creation("pipelines", body), "take the pipeline");
        let pipeline_id = id(&find_or_make(find, make).await?, "pipeline_id")?;

        let name = &format!("{}-{}", plan.name, kale_plan::digest::hex(&Sha256::digest(yaml)[..6]));
        let versions = &format!("pipelines/{pipeline_id}/versions");
        let find = async || self.client.find(versions, &[], ("name", name)).await;
        let file = Part::text(yaml.to_owned()).file_name("pipeline.yaml");
        let request = (self.client.request(Method::POST, "pipelines/upload_version"))
            .query(&[("name", name), ("pipelineid", &pipeline_id)])
            .multipart(Form::new().part("uploadfile", file));
        let make = self.client.send(request, "take the pipeline's version");
        // An older server of unknown version rejects a timeout without giving a reason.
        let hint = plan.metadata.timeout.map(|_| "; a notebook's `timeout` needs version 2.17");
        let with_hint = |error| Error::new(format!("{error}{}", hint.unwrap_or_default()));
        let version = find_or_make(find, make).await.map_err(with_hint)?;
        Ok(Version { pipeline_version_id: id(&version, "pipeline_version_id")?, pipeline_id })
    }

    /// The id of the plan's experiment, which by default is named after the pipeline.
    pub async fn experiment(&self, plan: &Plan) -> Result<String> {
        let metadata = &plan.metadata;
        // An id may be from another installation, so a name takes precedence.
        if let (None, Some(known)) = (&metadata.experiment_name, &metadata.experiment_id)
            && is_id(known)
        {
            let path = &format!("experiments/{known}");
            match self.client.get::<Value>(path, &[], "show the experiment", Duration::ZERO).await {
                Err(error) if error.kind == Kind::Missing => {}
                experiment => return id(&experiment?, "experiment_id"),
            }
        }
        let (name, scope) = (metadata.experiment_name.as_ref().unwrap_or(&plan.name), self.scope());
        let find = async || self.client.find("experiments", &scope, ("display_name", name)).await;
        let request = self.creation("experiments", json!({"display_name": name}));
        let make = self.client.send(request, "make the experiment");
        let experiment = find_or_make(find, make).await?;
        if experiment["storage_state"] == "ARCHIVED" {
            return Err(Error::new(format!(
                "the experiment `{name}` is archived; restore it, or give --experiment-name"
            )));
        }
        id(&experiment, "experiment_id")
    }

    /// Starts `run`, whose display name is unique, and returns its id.
    pub async fn start(&self, run: &Value) -> Result<String> {
        let text = |key| run[key].as_str().unwrap_or_default();
        let request = self.client.request(Method::POST, "runs").json(run);
        let started = match self.client.send(request, "start the run").await {
            // Only the response may have been lost, so a retry could start a second run.
            Err(error) if error.kind == Kind::Passing => {
                let scope =
                    [&self.scope()[..], &[("experiment_id", text("experiment_id"))]].concat();
                let found =
                    self.client.find("runs", &scope, ("display_name", text("display_name")));
                found.await.ok().flatten().ok_or(error)?
            }
            answer => answer?,
        };
        id(&started, "run_id")
    }

    pub fn scope(&self) -> Vec<(&str, &str)> {
        self.namespace.map(|namespace| ("namespace", namespace)).into_iter().collect()
    }

    /// The request that adds `object` to `collection`, in this namespace.
    pub fn creation(&self, collection: &str, mut object: Value) -> RequestBuilder {
        if let Some(namespace) = self.namespace {
            object["namespace"] = json!(namespace);
        }
        self.client.request(Method::POST, collection).json(&object)
    }
}

/// Finds or creates an object. If creation fails, looks again: another client may have made it.
async fn find_or_make(
    find: impl AsyncFn() -> Answer<Option<Value>>,
    make: impl Future<Output = Answer<Value>>,
) -> Result<Value> {
    if let Some(found) = find().await? {
        return Ok(found);
    }
    match make.await {
        Ok(made) => Ok(made),
        Err(error) => Ok(find().await.ok().flatten().ok_or(error)?),
    }
}

fn id(object: &Value, key: &str) -> Result<String> {
    let id = object[key].as_str().filter(|id| is_id(id)).map(str::to_owned);
    id.ok_or_else(|| Error::new(format!("Kubeflow Pipelines has answered without a `{key}`")))
}

/// Whether `text` is safe in a URL's path and in a label selector.
pub(super) fn is_id(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}
