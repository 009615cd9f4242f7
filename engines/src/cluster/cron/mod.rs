//! The schedules of `--on kubernetes` and `--on argo`.

mod objects;
mod probe;

use async_trait::async_trait;
use jiff::Timestamp;
use kale_cluster::access::{Permission, Subject};
use kale_cluster::api::{code, explain, once, retry, unless_gone};
use kale_plan::Plan;
use kube::api::{Api, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

pub(crate) use self::objects::Kind;
use self::objects::SUMMARY;
use crate::manifest::pod::new_claims;
use crate::record::Remote;
use crate::schedules::config_maps::ConfigMaps;
use crate::schedules::{
    Draft, Firing, REVISION_LABEL, Request, SCHEDULE_LABEL, Schedule, Scheduler, Summary,
};
use crate::settings::{Settings, Store};
use crate::{Error, Result, connect};

const VERBS: [&str; 5] = ["create", "get", "list", "patch", "delete"];

pub(crate) struct CronObjects {
    kind: Kind,
    client: Client,
    schedules: Api<DynamicObject>,
    runs: Api<DynamicObject>,
    settings: Settings,
}

impl CronObjects {
    pub async fn connect(kind: Kind, settings: &Settings) -> Result<CronObjects> {
        let client = connect::kubernetes(settings).await?;
        let [schedules, runs] = [kind.resource(), kind.run_resource()]
            .map(|resource| Api::default_namespaced_with(client.clone(), &resource));
        Ok(CronObjects { kind, client, schedules, runs, settings: settings.clone() })
    }

    fn refused(&self, verb: &str) -> impl Fn(kube::Error) -> Error {
        let action = format!("{verb} {:?}s", self.kind);
        move |error| match &error {
            // `doctor` and `init`, which the usual advice names, do not cover schedules.
            kube::Error::Api(status) if status.code == 403 => Error::new(format!(
                "cannot {action}: {}; ask the cluster's administrator to allow that",
                status.message
            )),
            _ => Error::new(explain(&error, &action)),
        }
    }

    fn schedule(&self, object: &DynamicObject) -> Option<Schedule> {
        let mut summary = Summary::parse(object.annotations().get(SUMMARY)?)?;
        (summary.id == object.name_any() && object.metadata.deletion_timestamp.is_none())
            .then_some(())?;
        // The spec is what counts, and `kubectl edit` may have changed it.
        let spec = &object.data["spec"];
        let either = |a: &Value, b: &Value| a.as_str().or(b.as_str()).unwrap_or("").to_owned();
        summary.cron = either(&spec["schedules"][0], &spec["schedule"]);
        summary.timezone = either(&spec["timeZone"], &spec["timezone"]);
        let conditions = object.data["status"]["conditions"].as_array().into_iter().flatten();
        let mut problems = conditions.filter(|it| it["status"] == "True");
        Some(Schedule {
            engine: self.kind.engine().into(),
            remote: Remote {
                id: summary.id.clone(),
                namespace: object.namespace(),
                ..Remote::default()
            },
            summary,
            is_paused: spec["suspend"] == true,
            may_overlap: spec["concurrencyPolicy"] == "Allow",
            problem: problems.find_map(|it| it["message"].as_str()).map(String::from),
        })
    }

    async fn run_objects(&self, id: &str) -> Result<Vec<DynamicObject>> {
        let params = ListParams::default().labels(&format!("{SCHEDULE_LABEL}={id}"));
        match once(self.runs.list(&params)).await {
            Err(error) if code(&error) == Some(404) => Ok(Vec::new()),
            listed => Ok(listed.map_err(self.refused("list the runs of"))?.items),
        }
    }

    /// Creates `new`, or replaces the spec of the object with its name. That object's status stays,
    /// and with it the knowledge of an active run.
    async fn write(&self, new: &DynamicObject) -> kube::Result<DynamicObject> {
        let (name, params) = (new.name_any(), PostParams::default());
        let Some(mut object) = self.schedules.get_opt(&name).await? else {
            return self.schedules.create(&params, new).await;
        };
        object.annotations_mut().extend(new.annotations().clone());
        // Somebody may have paused the schedule during the build.
        let is_paused = object.data["spec"]["suspend"] == true;
        object.data["spec"] = new.data["spec"].clone();
        object.data["spec"]["suspend"] = is_paused.into();
        self.schedules.replace(&name, &params, &object).await
    }

    async fn check_claims(&self, plan: &Plan) -> Result<()> {
        if self.kind != Kind::CronJob || new_claims(plan).is_empty() {
            return Ok(());
        }
        let account = self.settings.service_account.as_deref().unwrap_or("default");
        let need = vec![Permission::new("", "persistentvolumeclaims", "create")];
        // Only an administrator may ask about another account.
        match Subject::account(&self.client, account).await.lacks(&self.client, need).await {
            Ok(lacked) if !lacked.is_empty() => Err(Error::new(format!(
                "each scheduled run creates its own `new_pvc` volumes, but the service account \
                 {account} may not {}; have that granted, or use an existing claim or `--on argo`",
                Permission::list(&lacked)
            ))),
            _ => Ok(()),
        }
    }
}

/// The metadata that makes `object` the only owner of another object.
fn owned_by(resource: &kube::api::ApiResource, object: &DynamicObject) -> Value {
    json!({"ownerReferences": [{
        "apiVersion": resource.api_version, "kind": resource.kind,
        "name": object.name_any(), "uid": object.uid(),
    }]})
}

fn firing(object: &DynamicObject) -> Option<Firing> {
    let status = &object.data["status"];
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let end_of_job = conditions
        .find(|it| (it["type"] == "Complete" || it["type"] == "Failed") && it["status"] == "True");
    let ended = end_of_job.map_or(&status["finishedAt"], |it| &it["lastTransitionTime"]);
    let ended: Option<Timestamp> = ended.as_str().and_then(|it| it.parse().ok());
    Some(Firing {
        id: object.name_any(),
        revision: object.labels().get(REVISION_LABEL)?.clone(),
        started: object.creation_timestamp()?.0,
        ended,
        is_active: ended.is_none() && object.metadata.deletion_timestamp.is_none(),
    })
}

#[async_trait(?Send)]
impl Scheduler for CronObjects {
    async fn list(&self) -> Result<Vec<Schedule>> {
        match once(self.schedules.list(&ListParams::default().labels(SCHEDULE_LABEL))).await {
            Err(error) if code(&error) == Some(404) => Ok(Vec::new()),
            listed => {
                let all = listed.map_err(self.refused("list"))?;
                Ok(all.iter().filter_map(|object| self.schedule(object)).collect())
            }
        }
    }

    async fn check(&self, request: &Request, plan: &Plan) -> Result<()> {
        let own = self.kind.resource();
        let verbs = VERBS.into_iter().chain(request.replaces.as_ref().map(|_| "update"));
        let mut needs =
            Vec::from_iter(verbs.map(|it| Permission::new(&own.group, &own.plural, it)));
        if self.kind == Kind::CronJob || matches!(self.settings.store, Some(Store::Volume { .. })) {
            needs.extend(VERBS.map(|verb| Permission::new("", "configmaps", verb)));
        }
        let lacked = Subject::Caller.lacks(&self.client, needs).await.unwrap_or_default();
        if !lacked.is_empty() {
            return Err(Error::new(format!(
                "you may not {} in the namespace {}, which a schedule needs; ask the cluster's \
                 administrator for that",
                Permission::list(&lacked),
                self.client.default_namespace()
            )));
        }
        self.check_claims(plan).await
    }

    async fn put(&self, draft: &Draft<'_>, _note: &mut dyn FnMut(String)) -> Result<()> {
        let (mut objects, maps) = (self.kind.objects(draft)?, ConfigMaps::of(&self.client));
        let mut own = objects.pop().expect("the schedule's object is the last");
        if self.kind == Kind::CronWorkflow {
            probe::adapt(&self.schedules, &mut own).await?;
        }
        let has_maps =
            !objects.is_empty() || matches!(self.settings.store, Some(Store::Volume { .. }));
        for object in objects {
            maps.create(object).await?;
        }
        let own = serde_json::from_value(own).map_err(Error::new)?;
        let own = retry(|| self.write(&own)).await.map_err(self.refused("write"))?;
        let Summary { id, revision, .. } = &draft.summary;
        match has_maps {
            true => maps.change(id, revision, owned_by(&self.kind.resource(), &own)).await,
            false => Ok(()),
        }
    }

    async fn set_paused(&self, id: &str, is_paused: bool) -> Result<()> {
        let (params, patch) = (PatchParams::default(), json!({"spec": {"suspend": is_paused}}));
        let patch = Patch::Merge(patch);
        let patched = retry(|| self.schedules.patch(id, &params, &patch)).await;
        patched.map(drop).map_err(self.refused("patch"))
    }

    async fn delete(&self, id: &str) -> Result<()> {
        self.set_paused(id, true).await?;
        // The schedule owns its runs, so an active run must be released first.
        let release = Patch::Merge(json!({"metadata": {"ownerReferences": null}}));
        let params = PatchParams::default();
        for run in self.run_objects(id).await? {
            let Some(active) = firing(&run).filter(|it| it.is_active) else { continue };
            let released = retry(|| self.runs.patch(&active.id, &params, &release)).await;
            unless_gone(released).map_err(self.refused("patch the runs of"))?;
            if self.kind == Kind::CronJob {
                // A replacement for an evicted run controller reads the run spec again.
                let owner = owned_by(&self.kind.run_resource(), &run);
                ConfigMaps::of(&self.client).change(id, &active.revision, owner).await?;
            }
        }
        let params = DeleteParams::background();
        let deleted = retry(|| self.schedules.delete(id, &params)).await;
        unless_gone(deleted).map_err(self.refused("delete"))
    }

    async fn firings(&self, id: &str) -> Result<Vec<Firing>> {
        Ok(self.run_objects(id).await?.iter().filter_map(firing).collect())
    }
}
