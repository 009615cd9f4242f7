//! Engines whose run is one Kubernetes object, which owns all other objects of the run.

use std::time::Duration;

use async_trait::async_trait;
use kale_agent::run_spec::Outcome;
use kale_cluster::api::{explain, once, resource, retry, unless_gone};
use kale_cluster::pods::StartTimeouts;
use kale_plan::{Event, Plan};
use kale_pod::conventions::RUN_LABEL;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams,
};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::{ClusterFacts, Pods};
use crate::image::Repository;
use crate::manifest::Run;
use crate::orchestrator::{Orchestrator, Submission};
use crate::record::{Record, Remote, Status};
use crate::settings::Settings;
use crate::{Error, Result, connect};

/// Seconds for which a finished run's objects are kept while their logs are unread.
pub(super) const UNREAD_LIFETIME: u32 = 7 * 24 * 3600;
/// Seconds for which they are kept once read, since another terminal may still be reading.
const READ_LIFETIME: u32 = 10;
/// The annotation that tells other followers why the run's object is being deleted.
const STOPPED: &str = "kale-rs/stopped";
const CANCELLED: &str = "cancelled";
const INTERVAL: Duration = Duration::from_millis(700);

pub(crate) enum RunState {
    /// The run has not ended. If the run cannot start yet, this holds the reason.
    Active(Option<String>),
    Ended(Status, Outcome),
    /// The run will never end by itself.
    Stuck(String),
    /// The object has been deleted, perhaps long after the run. Only the store has the outcome.
    Gone(String),
}

/// What executes a run on the cluster, and the kind of object that represents the run.
#[async_trait(?Send)]
pub(super) trait RunObject {
    /// The error message for a cluster that does not serve this kind of object.
    const IF_ABSENT: &str;
    /// Whether a run needs the `store` setting in order to keep its values.
    const NEEDS_STORE: bool;

    fn resource() -> ApiResource;

    fn object(run: &Submission<'_>) -> Result<Value>;

    /// The objects that the run's object will own, in creation order.
    fn owned_objects(_run: &Submission<'_>) -> Result<Vec<Value>> {
        Ok(Vec::new())
    }

    async fn run_state(
        client: &Client,
        object: &DynamicObject,
        start_timeouts: StartTimeouts,
    ) -> Result<RunState>;

    /// The spec fields that have the object deleted `seconds` after it finishes.
    fn lifetime(seconds: u32) -> Value;
}

fn failure(error: String) -> Outcome {
    Outcome { error: Some(error), ..Outcome::default() }
}

/// The run's id and parameters, for its manifests.
pub(super) fn run_of(run: &Submission<'_>) -> Run {
    Run { id: run.id.into(), parameters: run.parameters.clone() }
}

/// The engine whose runs the orchestrator `K` executes.
pub(crate) struct KubeOrchestrator<K> {
    client: Client,
    objects: Api<DynamicObject>,
    settings: Settings,
    orchestrator: std::marker::PhantomData<K>,
}

#[expect(private_bounds, reason = "the orchestrators are this module's own")]
impl<K: RunObject> KubeOrchestrator<K> {
    pub async fn connect(settings: &Settings) -> Result<Self> {
        let client = connect::kubernetes(settings).await?;
        let objects = Api::default_namespaced_with(client.clone(), &K::resource());
        Ok(Self { client, objects, settings: settings.clone(), orchestrator: Default::default() })
    }

    fn refused(verb: &str) -> impl Fn(kube::Error) -> Error {
        move |error| Error::new(explain(&error, &format!("{verb} {}s", K::resource().kind)))
    }

    async fn run_state(&self, name: &str) -> Result<RunState> {
        let object = retry(|| self.objects.get_opt(name)).await.map_err(Self::refused("read"))?;
        Ok(match object.as_ref().map(|object| (object, object.annotations().get(STOPPED))) {
            Some((_, Some(reason))) if reason == CANCELLED => {
                RunState::Ended(Status::Cancelled, Outcome::default())
            }
            Some((_, Some(reason))) => RunState::Ended(Status::Failed, failure(reason.clone())),
            Some((object, _)) if object.metadata.deletion_timestamp.is_none() => {
                K::run_state(&self.client, object, self.settings.start_timeouts()).await?
            }
            _ => RunState::Gone(format!(
                "the run's {} {name} has been deleted from the namespace {}",
                K::resource().kind,
                self.client.default_namespace()
            )),
        })
    }

    async fn patch(&self, name: &str, patch: Value) -> Result<()> {
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        let patched = retry(|| self.objects.patch(name, &params, &patch)).await;
        unless_gone(patched).map_err(Self::refused("patch"))
    }

    /// Deletes the run's object, and with it its pods and its training jobs.
    async fn stop(&self, name: &str, reason: &str) -> Result<()> {
        // The annotation is best effort: failing to set it must not prevent the deletion.
        let _ = self.patch(name, json!({"metadata": {"annotations": {STOPPED: reason}}})).await;
        let params = DeleteParams::foreground();
        let deleted = retry(|| self.objects.delete(name, &params)).await;
        unless_gone(deleted).map_err(Self::refused("delete"))
    }

    async fn create(&self, object: Value) -> Result<DynamicObject> {
        let text = |field: &str| object[field].as_str().unwrap_or_default();
        let resource = resource(text("apiVersion"), text("kind"));
        let api = Api::<DynamicObject>::default_namespaced_with(self.client.clone(), &resource);
        let object: DynamicObject = serde_json::from_value(object).map_err(Error::new)?;
        let (name, params) = (object.name_any(), PostParams::default());
        let created = match retry(|| api.create(&params, &object)).await {
            // The name is unique to this run, so an earlier request's response was lost.
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                retry(|| api.get(&name)).await
            }
            created => created,
        };
        created.map_err(|error| Error::new(explain(&error, &format!("create {}s", resource.kind))))
    }
}

#[async_trait(?Send)]
impl<K: RunObject> Orchestrator for KubeOrchestrator<K> {
    fn place(&self) -> String {
        format!("namespace {}", self.client.default_namespace())
    }

    async fn check(&self, plan: &Plan) -> Result<ClusterFacts> {
        Repository::check(plan, &self.settings)?;
        if K::NEEDS_STORE {
            self.settings.required_store()?;
        }
        match once(self.objects.list_metadata(&ListParams::default().limit(1))).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Err(Error::new(K::IF_ABSENT)),
            listed => listed.map(drop).map_err(Self::refused("list")),
        }?;
        let account = self.settings.service_account.as_deref().unwrap_or("default");
        ClusterFacts::of_run(&self.client, plan, &self.settings, account).await
    }

    async fn submit(&self, run: &Submission<'_>, _note: &mut dyn FnMut(String)) -> Result<Remote> {
        let (resource, owned_objects) = (K::resource(), K::owned_objects(run)?);
        let object = self.create(K::object(run)?).await?;
        let name = object.name_any();
        let owner = json!({
            "apiVersion": resource.api_version, "kind": resource.kind,
            "name": name, "uid": object.uid(),
        });
        for mut belonging in owned_objects {
            belonging["metadata"]["ownerReferences"] = json!([owner]);
            if let Err(error) = self.create(belonging).await {
                let _ = self.stop(&name, &error.to_string()).await;
                return Err(error);
            }
        }
        let (namespace, context) = (object.namespace(), self.settings.context.clone());
        Ok(Remote { id: name, namespace, context, ..Remote::default() })
    }

    async fn has_ended(&self, run: &Record) -> Result<bool> {
        let run_state = self.run_state(&run.remote()?.id).await?;
        Ok(matches!(run_state, RunState::Ended(..) | RunState::Gone(_)))
    }

    async fn follow(
        &self,
        run: &Record,
        wait: bool,
        observer: &mut dyn FnMut(Event),
    ) -> Result<Status> {
        let name = &run.remote()?.id;
        let selector = format!("{RUN_LABEL}={}", run.id);
        let mut pods = Pods::new(&self.client, &self.settings, &selector, run, wait).await;
        let (mut reported, mut is_gone, mut was_active) = (None, false, false);
        let (mut status, mut outcome) = loop {
            let run_state = self.run_state(name).await?;
            if matches!(run_state, RunState::Ended(Status::Cancelled, _)) {
                pods.mark_cancelled();
            }
            pods.catch_up(observer).await?;
            let fatal = match run_state {
                RunState::Ended(status, outcome) => break (status, outcome),
                RunState::Gone(words) => {
                    is_gone = true;
                    break (Status::Failed, failure(words));
                }
                RunState::Stuck(words) => words,
                RunState::Active(_) if pods.is_stuck() => Pods::STUCK.into(),
                RunState::Active(reason) => {
                    was_active = true;
                    if let Some(reason) = reason.filter(|reason| Some(reason) != reported.as_ref())
                    {
                        observer(Event::Note { text: format!("the run waits: {reason}") });
                        reported = Some(reason);
                    }
                    if !wait {
                        return Ok(Status::Running);
                    }
                    pods.listen(INTERVAL, observer).await;
                    continue;
                }
            };
            self.stop(name, &fatal).await?;
            was_active = true;
            break (Status::Failed, failure(fatal));
        };
        let mut relay = pods.finish(observer);
        if (is_gone || status == Status::Succeeded) && !relay.has_succeeded() {
            // On an error the record stays unfinished, so that no guessed outcome is recorded and a
            // later `logs` can still get the metrics.
            let context =
                if is_gone { "" } else { "the run has succeeded, but its logs cannot be read: " };
            let recovered = relay.recover(&self.settings, observer).await;
            recovered.map_err(|error| Error::new(format!("{context}{error}")))?;
        } else if status == Status::Failed && !was_active && relay.is_empty() {
            let _ = relay.recover(&self.settings, observer).await;
        }
        if is_gone && relay.has_succeeded() {
            (status, outcome) = (Status::Succeeded, Outcome::default());
        } else if is_gone && !was_active && relay.has_failure() {
            // The object has expired. A deletion during the run would be reported as the cause.
            outcome = Outcome::default();
        }
        outcome
            .errors
            .into_iter()
            .for_each(|(task, words)| relay.report_failure(&task, words, observer));
        outcome.error.into_iter().for_each(|message| observer(Event::Error { message }));
        // Other users have yet to read a scheduled run, and its schedule removes old objects.
        if run.schedule.is_none()
            && let Err(error) = self.patch(name, json!({"spec": K::lifetime(READ_LIFETIME)})).await
        {
            observer(Event::Note {
                text: format!("warning: {name} stays in the namespace: {error}"),
            });
        }
        Ok(status)
    }

    async fn cancel(&self, run: &Record) -> Result<()> {
        self.stop(&run.remote()?.id, CANCELLED).await
    }
}
