//! Runs a plan on Kubeflow Pipelines.
//!
//! Its REST API starts and stops a run and tells its state. What the steps print and report is in
//! their pods' logs, which are read from Kubernetes where that is allowed.

mod catalogue;
mod client;
mod fault;
mod follow;
mod standing;
#[cfg(test)]
mod tests;

use std::time::Duration;

use async_trait::async_trait;
use kale_compiler::manifest::kfp::Pipeline;
use kale_compiler::plan::Plan;
use kale_tasks::Event;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use self::catalogue::{Catalogue, is_id};
use self::client::Client;
use self::fault::{GREET, Kind};
use self::standing::Standing;
use crate::engine::{Engine, Submission};
use crate::record::{Record, Remote, Status};
use crate::settings::{Settings, SettingsError, Store};
use crate::{Error, Result, connect};

/// Where a single-user installation runs its pods, unless the settings say otherwise.
const USUAL_NAMESPACE: &str = "kubeflow";

/// The engine for one installation of Kubeflow Pipelines.
pub struct Kfp {
    client: Client,
    settings: Settings,
}

impl Kfp {
    /// The installation that `settings` name. Nothing is sent yet.
    pub fn new(settings: &Settings) -> Result<Kfp> {
        Ok(Kfp { client: Client::new(settings)?, settings: settings.clone() })
    }

    /// Uploads `pipeline`, or a new version of it, and gives the address of its page.
    pub async fn upload(&self, plan: &Plan, pipeline: &Pipeline) -> Result<String> {
        let version = self.catalogue().await?.upload(plan, &pipeline.to_yaml()).await?;
        let (pipeline, version) = (version.pipeline_id, version.pipeline_version_id);
        Ok(self.page(&format!("pipelines/details/{pipeline}/version/{version}")))
    }

    /// Checks the address and the login.
    pub(crate) async fn probe(&self) -> Result<()> {
        let catalogue = self.catalogue().await?;
        // The greeting needs no login, so only this shows whether the user has one.
        self.client.find("pipelines", &catalogue.scope(), ("name", "kale-rs")).await?;
        Ok(())
    }

    async fn catalogue(&self) -> Result<Catalogue<'_>> {
        #[derive(Deserialize)]
        struct Health {
            #[serde(default)]
            multi_user: bool,
        }
        let health: Health = self.client.get("healthz", &[], GREET, Duration::ZERO).await?;
        let missing = || {
            let (host, setting) = (&self.client.host, SettingsError::Missing { key: "namespace" });
            Error::new(format!("Kubeflow Pipelines at {host} has many users, and {setting}"))
        };
        let namespace = || self.settings.namespace.as_deref().ok_or_else(missing);
        let namespace = health.multi_user.then(namespace).transpose()?;
        Ok(Catalogue { client: &self.client, namespace })
    }

    /// This engine, turned to the namespace of `run`'s pods.
    fn beside(&self, run: &Record) -> Result<Kfp> {
        Kfp::new(&Settings { namespace: run.remote()?.namespace.clone(), ..self.settings.clone() })
    }

    fn page(&self, route: &str) -> String {
        // The cluster's own address serves only the API. The pages are behind the gateway.
        let is_internal = self.client.host.contains("//ml-pipeline.");
        format!("{}/#/{route}", if is_internal { "/pipeline" } else { &self.client.host })
    }

    async fn standing(&self, id: &str, patience: Duration) -> Result<Standing> {
        let path = &format!("runs/{id}");
        match self.client.get(path, &[], "show the run", patience).await {
            Err(fault) if fault.is_absence_of(id) => Ok(Standing::failed(format!(
                "the run {id} has been deleted from Kubeflow Pipelines"
            ))),
            run => Ok(Standing::of(&run?)),
        }
    }

    /// Ends the run and its jobs, since a terminated run may skip its exit handler.
    async fn terminate(&self, id: &str) -> Result<()> {
        let request = self.client.request(Method::POST, &format!("runs/{id}:terminate"));
        // The server refuses to stop a run that has ended. After a fault of its own, the state
        // proves nothing: it writes CANCELING before it tries to stop the pods.
        if let Err(fault) = self.client.send::<Value>(request, "stop the run").await
            && (fault.kind == Kind::Passing
                || self.standing(id, Duration::ZERO).await?.status == Status::Running)
        {
            return Err(fault.into());
        }
        self.delete_jobs(id).await;
        Ok(())
    }

    /// Where this cannot be done, the workers stop by themselves, and their job's time runs out.
    async fn delete_jobs(&self, id: &str) {
        let (Ok(config), id) = (connect::kubernetes_config(&self.settings).await, id.to_owned())
        else {
            return;
        };
        let delete = tokio::task::spawn_blocking(move || {
            let cluster = kale_cluster::Cluster::new(config);
            cluster.list(Some(&id)).ok()?.iter().for_each(|job| drop(cluster.delete(job)));
            Some(())
        });
        let _ = tokio::time::timeout(Duration::from_secs(30), delete).await;
    }
}

/// KFP's id for `run`.
fn id_of(run: &Record) -> Result<&str> {
    let id = Some(run.remote()?.id.as_str()).filter(|id| is_id(id));
    id.ok_or_else(|| Error::new(format!("the record of the run {} has no valid id", run.id)))
}

#[async_trait(?Send)]
impl Engine for Kfp {
    fn place(&self) -> String {
        self.client.host.clone()
    }

    fn needs_storage_class(&self) -> bool {
        true
    }

    async fn check(&self, plan: &Plan) -> Result<()> {
        self.probe().await?;
        self.settings.required_registry()?;
        if plan.uses_jobs {
            self.settings.required_store()?;
        }
        match &self.settings.store {
            Some(Store::Directory(_)) => Err(Error::new(
                "Kubeflow Pipelines cannot mount a directory as the store; \
                 set `store` to pvc://CLAIM or s3://BUCKET",
            )),
            _ => Ok(()),
        }
    }

    async fn submit(&self, run: &Submission<'_>, note: &mut dyn FnMut(String)) -> Result<Remote> {
        let pipeline = Pipeline::new(run.plan, run.target, run.parameters).map_err(Error::new)?;
        pipeline.notes().iter().cloned().for_each(note);
        let catalogue = self.catalogue().await?;
        let mut request = json!({
            "display_name": format!("{} {}", run.plan.name, run.id),
            "pipeline_version_reference": catalogue.upload(run.plan, &pipeline.to_yaml()).await?,
            "experiment_id": catalogue.experiment(run.plan).await?,
            "runtime_config": {"parameters": pipeline.run_parameters()},
        });
        if let Some(account) = &run.target.service_account {
            request["service_account"] = json!(account);
        }
        let id = catalogue.start(&request).await?;
        Ok(Remote {
            url: Some(self.page(&format!("runs/details/{id}"))),
            id,
            namespace: self.settings.namespace.clone().or(Some(USUAL_NAMESPACE.into())),
            context: self.settings.context.clone(),
            host: Some(self.client.host.clone()),
            ..Remote::default()
        })
    }

    async fn status(&self, run: &Record) -> Result<Status> {
        Ok(self.standing(id_of(run)?, Duration::ZERO).await?.status)
    }

    async fn follow(
        &self,
        run: &Record,
        wait: bool,
        observer: &mut dyn FnMut(Event),
    ) -> Result<Status> {
        follow::follow(&self.beside(run)?, run, wait, observer).await
    }

    async fn cancel(&self, run: &Record) -> Result<()> {
        self.beside(run)?.terminate(id_of(run)?).await
    }
}
