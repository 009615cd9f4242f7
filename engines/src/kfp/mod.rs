//! Runs a plan on Kubeflow Pipelines.
//!
//! The REST API starts and stops a run, and reports its state. The steps' output and events are in
//! their pods' logs, which are read from Kubernetes if the user has permission.

mod catalogue;
mod client;
mod errors;
mod follow;
mod health;
pub(crate) mod periods;
pub(crate) mod recurring;
mod run_state;
#[cfg(test)]
mod tests;
mod workflow;

use std::time::Duration;

use async_trait::async_trait;
use kale_cluster::api::once;
use kale_plan::{Event, Plan};
use kube::api::{Api, DynamicObject, ListParams};
use reqwest::Method;
use serde_json::{Value, json};

use self::catalogue::{Catalogue, is_id};
use self::client::Client;
use self::errors::Kind;
use self::health::Health;
use self::run_state::RunState;
use crate::cluster::{ClusterFacts, argo};
use crate::manifest::kfp::{Pipeline, Version, lifts_through_store};
use crate::orchestrator::{Orchestrator, Submission};
use crate::record::{Record, Remote, Status};
use crate::settings::{Settings, Store};
use crate::{Error, Result, connect};

/// Where a single-user installation runs its pods, unless the settings say otherwise.
const USUAL_NAMESPACE: &str = "kubeflow";

pub struct Kfp {
    client: Client,
    settings: Settings,
}

impl Kfp {
    /// A client for the installation that `settings` name. No request is sent yet.
    pub fn new(settings: &Settings) -> Result<Kfp> {
        Ok(Kfp { client: Client::new(settings)?, settings: settings.clone() })
    }

    /// Uploads `pipeline`, or a new version of it, and returns the URL of its page.
    pub async fn upload(&self, plan: &Plan, pipeline: &Pipeline) -> Result<String> {
        let version = self.catalogue().await?.upload(plan, &pipeline.to_yaml()).await?;
        let (pipeline, version) = (version.pipeline_id, version.pipeline_version_id);
        Ok(self.page(&format!("pipelines/details/{pipeline}/version/{version}")))
    }

    /// Checks the address and the credentials, and returns the server's version if it is known.
    pub(crate) async fn probe(&self) -> Result<Option<Version>> {
        let catalogue = self.catalogue().await?;
        // `healthz` needs no login, so only this request checks the credentials.
        self.client.find("pipelines", &catalogue.scope(), ("name", "kale-rs")).await?;
        Ok(catalogue.server_version)
    }

    async fn catalogue(&self) -> Result<Catalogue<'_>> {
        let health = Health::of(&self.client).await?;
        let missing = || {
            let (host, setting) = (&self.client.host, crate::settings::missing("namespace"));
            Error::new(format!("Kubeflow Pipelines at {host} has many users, and {setting}"))
        };
        let namespace = || self.settings.namespace.as_deref().ok_or_else(missing);
        let namespace = health.multi_user.then(namespace).transpose()?;
        Ok(Catalogue { client: &self.client, namespace, server_version: health.version() })
    }

    pub(crate) fn pod_namespace(&self) -> String {
        self.settings.namespace.clone().unwrap_or(USUAL_NAMESPACE.into())
    }

    /// Collects the cluster facts that are available. Many users can reach only Kubeflow's gateway,
    /// or have a kubeconfig for another cluster.
    async fn facts(&self, plan: &Plan) -> Result<ClusterFacts> {
        let settings = Settings { namespace: Some(self.pod_namespace()), ..self.settings.clone() };
        let Ok(client) = connect::kubernetes(&settings).await else {
            return Ok(ClusterFacts::offline(&settings));
        };
        let workflows =
            Api::<DynamicObject>::default_namespaced_with(client.clone(), &argo::workflows());
        if once(workflows.list_metadata(&ListParams::default().limit(1))).await.is_err() {
            return Ok(ClusterFacts::of_nodes(&client, &settings).await);
        }
        let is_standalone = client.default_namespace() == USUAL_NAMESPACE;
        let usual = if is_standalone { "pipeline-runner" } else { "default-editor" };
        let account = settings.service_account.as_deref().unwrap_or(usual);
        let mut facts = ClusterFacts::of_run(&client, plan, &settings, account).await?;
        facts.node_chooser = Some(client);
        Ok(facts)
    }

    /// A copy of this engine that uses the namespace of `run`'s pods.
    fn beside(&self, run: &Record) -> Result<Kfp> {
        Kfp::new(&Settings { namespace: run.remote()?.namespace.clone(), ..self.settings.clone() })
    }

    fn page(&self, route: &str) -> String {
        // The in-cluster address serves only the API. The web pages are behind the gateway.
        format!(
            "{}/#/{route}",
            if self.client.is_internal() { "/pipeline" } else { &self.client.host }
        )
    }

    async fn run_state(&self, id: &str, time_limit: Duration) -> Result<RunState> {
        let path = &format!("runs/{id}");
        match self.client.get(path, &[], "show the run", time_limit).await {
            Err(error) if error.is_not_found(id) => {
                Ok(RunState::gone(format!("the run {id} has been deleted from Kubeflow Pipelines")))
            }
            run => Ok(RunState::of(&run?)),
        }
    }

    /// Stops the run and deletes its jobs, since a terminated run may skip its exit handler.
    async fn terminate(&self, id: &str) -> Result<()> {
        let request = self.client.request(Method::POST, &format!("runs/{id}:terminate"));
        // The server refuses to stop a run that has ended. After a server error, the run's state
        // proves nothing: the server writes CANCELING before it tries to stop the pods.
        if let Err(error) = self.client.send::<Value>(request, "stop the run").await
            && (error.kind == Kind::Passing
                || self.run_state(id, Duration::ZERO).await?.status == Status::Running)
        {
            return Err(error.into());
        }
        self.delete_jobs(id).await;
        Ok(())
    }

    /// Deletes the run's jobs. If this fails, the workers stop by themselves and their job expires.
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
impl Orchestrator for Kfp {
    fn place(&self) -> String {
        self.client.host.clone()
    }

    async fn check(&self, plan: &Plan) -> Result<ClusterFacts> {
        let version = self.probe().await?;
        version.map(|version| version.check(plan)).transpose()?;
        crate::image::Repository::check(plan, &self.settings)?;
        if plan.uses_jobs || lifts_through_store(plan) {
            self.settings.required_store()?;
        }
        if let Some(Store::Directory(_)) = &self.settings.store {
            return Err(Error::new(
                "Kubeflow Pipelines cannot mount a directory as the store; \
                 set `store` to pvc://CLAIM or s3://BUCKET",
            ));
        }
        let mut facts = self.facts(plan).await?;
        facts.kfp_version = version;
        let is_restricted = facts.admission.as_ref().is_some_and(|it| it.is_restricted);
        let has_quota = facts.admission.as_ref().is_some_and(|it| it.needs_resources);
        match version {
            Some(version) if version < Version::SECURITY_CONTEXT && is_restricted => {
                return Err(Error::new(format!(
                    "the namespace {} enforces Pod Security `restricted`, which the pods of \
                     Kubeflow Pipelines meet only from version {}, and the server has {version}; \
                     run with `--on argo`",
                    self.pod_namespace(),
                    Version::SECURITY_CONTEXT
                )));
            }
            // An untagged server may be too old for resources, so only a quota has them sent.
            Some(version)
                if version < Version::RESOURCES || version == Version::UNTAGGED && !has_quota =>
            {
                let admission = facts.admission.get_or_insert_default();
                (admission.requests, admission.limits) = Default::default();
            }
            _ => {}
        }
        Ok(facts)
    }

    async fn submit(&self, run: &Submission<'_>, note: &mut dyn FnMut(String)) -> Result<Remote> {
        let pipeline = Pipeline::new(run.plan, run.target, run.parameters)?;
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
            namespace: Some(self.pod_namespace()),
            context: self.settings.context.clone(),
            host: Some(self.client.host.clone()),
            ..Remote::default()
        })
    }

    async fn has_ended(&self, run: &Record) -> Result<bool> {
        Ok(self.run_state(id_of(run)?, Duration::ZERO).await?.status != Status::Running)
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
