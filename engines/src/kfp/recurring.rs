//! The schedules of `--on kfp`. Each is one recurring run, or one for each of its [`periods`].

use std::time::Duration;

use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use kale_plan::Plan;
use reqwest::Method;
use serde_json::{Value, json};

use super::catalogue::{Catalogue, is_id};
use super::periods::{Period, periods};
use super::{Kfp, RunState};
use crate::manifest::kfp::{Pipeline, Version};
use crate::record::{KFP_ENGINE, Remote, Status};
use crate::schedules::{Draft, Firing, Request, Schedule, Scheduler, Summary};
use crate::{Error, Result};

/// The first version known to delete a recurring run without deleting its runs' Workflows.
const KEEPS_ACTIVE_RUNS: Version = Version(2, 16);
/// The largest `max_concurrency` that KFP accepts.
const MOST_CONCURRENT: u32 = 10;
/// How long KFP may take to list a run that its scheduler has started.
const REPORTING_DELAY: SignedDuration = SignedDuration::from_hours(1);
const PAGE_SIZE: (&str, &str) = ("page_size", "100");

/// One of kale-rs's recurring runs.
struct Recurring {
    id: String,
    summary: Summary,
    fields: Value,
}

fn time(value: &Value) -> Option<Timestamp> {
    // An unset time may be written as the start of 1970.
    value.as_str()?.parse().ok().filter(|&it| it > Timestamp::UNIX_EPOCH)
}

impl Recurring {
    fn parse(fields: &Value) -> Option<Recurring> {
        let id = fields["recurring_run_id"].as_str().filter(|id| is_id(id))?.into();
        let summary = Summary::parse(fields["description"].as_str()?)?;
        Some(Recurring { id, summary, fields: fields.clone() })
    }

    fn bound(&self, key: &str) -> Option<Timestamp> {
        time(&self.fields["trigger"]["cron_schedule"][key])
    }

    fn has_begun(&self) -> bool {
        self.bound("start_time").is_none_or(|start| start <= Timestamp::now())
    }

    fn is_over(&self) -> bool {
        self.bound("end_time").is_some_and(|end| end < Timestamp::now())
    }

    fn is_enabled(&self) -> bool {
        self.fields["status"] == "ENABLED"
    }
}

pub(crate) fn pipeline(draft: &Draft<'_>) -> Result<Pipeline> {
    Pipeline::new(draft.plan, &draft.target, draft.parameters)
}

/// The recurring runs of `draft`, without the ids of their pipeline and experiment.
pub(crate) fn requests(draft: &Draft<'_>, pipeline: &Pipeline) -> Result<Vec<Value>> {
    let request = |Period { after, until, cron }| {
        // KFP's first field is the second. Five fields would be accepted, and misread.
        let mut trigger = json!({"cron": format!("0 {cron}")});
        let mut name = draft.request.name.clone();
        if let Some(after) = after {
            trigger["start_time"] = json!(after);
            name += &format!(" from {}", after.strftime("%Y-%m-%d"));
        }
        until.into_iter().for_each(|until| trigger["end_time"] = json!(until));
        let most = if draft.request.may_overlap { MOST_CONCURRENT } else { 1 };
        let mut request = json!({
            "display_name": name,
            "description": draft.summary.to_text(),
            "runtime_config": {"parameters": pipeline.run_parameters()},
            "trigger": {"cron_schedule": trigger},
            "max_concurrency": most.to_string(),
            // By default, KFP starts a run for every start that it has missed.
            "no_catchup": true,
            "mode": if draft.is_paused() { "DISABLE" } else { "ENABLE" },
        });
        draft.target.service_account.iter().for_each(|it| request["service_account"] = json!(it));
        request
    };
    Ok(periods(draft.request, Timestamp::now())?.into_iter().map(request).collect())
}

impl Catalogue<'_> {
    /// The recurring runs of the schedule `id`, or of all schedules, newest first.
    async fn recurring(&self, id: Option<&str>) -> Result<Vec<Recurring>> {
        let query = [self.scope(), vec![PAGE_SIZE]].concat();
        let listed = self.client.list("recurringruns", &query, "recurringRuns").await?;
        let mut all = Vec::from_iter(listed.iter().filter_map(Recurring::parse));
        all.retain(|it| id.is_none_or(|id| it.summary.id == id));
        all.sort_by_key(|it| std::cmp::Reverse(time(&it.fields["created_at"])));
        Ok(all)
    }

    async fn firings(&self, all: &[Recurring]) -> Result<Vec<Firing>> {
        let mut firings = Vec::new();
        for Recurring { id, summary, .. } in all.iter().filter(|it| it.has_begun()) {
            let own = json!({"key": "recurring_run_id", "operation": "EQUALS", "string_value": id});
            let filter = json!({"predicates": [own]}).to_string();
            let newest = vec![("filter", &*filter), ("sort_by", "created_at desc"), PAGE_SIZE];
            let query = [self.scope(), newest].concat();
            let page: Value = self.client.get("runs", &query, "list runs", Duration::ZERO).await?;
            let runs = page["runs"].as_array().into_iter().flatten();
            firings.extend(runs.filter(|run| run["recurring_run_id"] == **id).filter_map(|run| {
                let is_active = RunState::of(run).status == Status::Running;
                Some(Firing {
                    id: run["run_id"].as_str().filter(|id| is_id(id))?.into(),
                    revision: summary.revision.clone(),
                    started: time(&run["created_at"])?,
                    ended: time(&run["finished_at"]).filter(|_| !is_active),
                    is_active,
                })
            }));
        }
        Ok(firings)
    }

    fn keeps_active_runs(&self) -> bool {
        self.server_version.is_some_and(|version| version >= KEEPS_ACTIVE_RUNS)
    }

    /// Fails if one of `all` has an active run. `harm` says what would happen to that run.
    async fn require_idle(&self, all: &[Recurring], harm: &str) -> Result<()> {
        let firings = self.firings(all).await?;
        let Some(active) = firings.iter().find(|it| it.is_active) else { return Ok(()) };
        let (name, run) = (all[0].summary.name(), record_id(&all[0].summary.id, active));
        Err(Error::new(format!(
            "the run {run} has not ended, and Kubeflow Pipelines would {harm}; run `kale-rs \
             schedule pause {name}`, wait for the run or cancel it, and try again"
        )))
    }

    /// A recurring run cannot be changed, and its successor knows nothing of its runs.
    async fn check_replacement(&self, old: &[Recurring], request: &Request) -> Result<()> {
        match (self.keeps_active_runs(), request.may_overlap) {
            (true, true) => Ok(()),
            (true, false) => self.require_idle(old, "let the new schedule overlap it").await,
            (false, _) => self.require_idle(old, "delete it with the old schedule").await,
        }
    }

    async fn switch(&self, all: &[&Recurring], verb: &str) -> Result<()> {
        for Recurring { id, .. } in all {
            let request = self.client.request(Method::POST, &format!("recurringruns/{id}:{verb}"));
            self.client.send::<Value>(request, &format!("{verb} the recurring run")).await?;
        }
        Ok(())
    }

    async fn remove(&self, all: &[Recurring]) -> Result<()> {
        let policy =
            Vec::from_iter(self.keeps_active_runs().then_some(("propagation_policy", "ORPHAN")));
        for Recurring { id, .. } in all {
            let request = self.client.request(Method::DELETE, &format!("recurringruns/{id}"));
            match self.client.send::<Value>(request.query(&policy), "delete a recurring run").await
            {
                Err(error) if !error.is_not_found(id) => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }
}

fn record_id(schedule: &str, firing: &Firing) -> String {
    format!("{schedule}-{:.8}", firing.id)
}

#[async_trait(?Send)]
impl Scheduler for Kfp {
    async fn list(&self) -> Result<Vec<Schedule>> {
        let all = self.catalogue().await?.recurring(None).await?;
        let mut schedules = Vec::<Schedule>::new();
        for Recurring { summary, .. } in &all {
            let parts = || all.iter().filter(|it| it.summary.id == summary.id && !it.is_over());
            let current = parts().find(|it| it.has_begun());
            let is_new = schedules.iter().all(|it| it.summary.id != summary.id);
            let Some(current) = current.or(parts().next()).filter(|_| is_new) else { continue };
            let is_last = current.bound("start_time").is_some() && parts().count() == 1;
            let problem =
                "it does not follow the next clock change; create it again, with --replace";
            schedules.push(Schedule {
                summary: current.summary.clone(),
                engine: KFP_ENGINE.into(),
                remote: Remote {
                    id: current.id.clone(),
                    namespace: Some(self.pod_namespace()),
                    host: Some(self.client.host.clone()),
                    url: Some(self.page(&format!("recurringrun/details/{}", current.id))),
                    ..Remote::default()
                },
                is_paused: !current.is_enabled(),
                may_overlap: current.fields["max_concurrency"] != "1",
                problem: is_last.then(|| problem.into()),
            });
        }
        Ok(schedules)
    }

    async fn check(&self, request: &Request, _plan: &Plan) -> Result<()> {
        periods(request, Timestamp::now())?;
        let Some(old) = &request.replaces else { return Ok(()) };
        let catalogue = self.catalogue().await?;
        catalogue
            .check_replacement(&catalogue.recurring(Some(&old.summary.id)).await?, request)
            .await
    }

    async fn put(&self, draft: &Draft<'_>, note: &mut dyn FnMut(String)) -> Result<()> {
        let (pipeline, catalogue) = (pipeline(draft)?, self.catalogue().await?);
        pipeline.notes().iter().cloned().for_each(&mut *note);
        let requests = requests(draft, &pipeline)?;
        let (count, id) = (requests.len(), Some(&*draft.summary.id));
        let version = catalogue.upload(draft.plan, &pipeline.to_yaml()).await?;
        let experiment = catalogue.experiment(draft.plan).await?;
        let old = catalogue.recurring(id).await?;
        let enabled = Vec::from_iter(old.iter().filter(|it| it.is_enabled() && !it.is_over()));
        let replace = async {
            catalogue.switch(&enabled, "disable").await?;
            catalogue.check_replacement(&old, draft.request).await?;
            for mut request in requests {
                request["pipeline_version_reference"] = json!(version);
                request["experiment_id"] = json!(experiment);
                let request = catalogue.creation("recurringruns", request);
                self.client.send::<Value>(request, "create the recurring run").await?;
            }
            Ok(())
        };
        if let Err(error) = replace.await {
            let mut new = catalogue.recurring(id).await.unwrap_or_default();
            new.retain(|it| it.summary == draft.summary);
            let _ = catalogue.remove(&new).await;
            let _ = catalogue.switch(&enabled, "enable").await;
            return Err(error);
        }
        if count > 1 {
            note(format!(
                "Kubeflow Pipelines has no time zones, so the schedule is {count} recurring runs, \
                 one for each period between the clock changes of the next three years"
            ));
        }
        catalogue.remove(&old).await
    }

    async fn set_paused(&self, id: &str, is_paused: bool) -> Result<()> {
        let catalogue = self.catalogue().await?;
        let all = catalogue.recurring(Some(id)).await?;
        // Once enabled, a period that is over would make up for its last missed start.
        let open = Vec::from_iter(all.iter().filter(|it| !it.is_over()));
        catalogue.switch(&open, if is_paused { "disable" } else { "enable" }).await
    }

    async fn delete(&self, id: &str) -> Result<()> {
        let catalogue = self.catalogue().await?;
        let all = catalogue.recurring(Some(id)).await?;
        if !catalogue.keeps_active_runs() {
            catalogue.require_idle(&all, "delete it with the schedule").await?;
        }
        catalogue.remove(&all).await
    }

    async fn firings(&self, id: &str) -> Result<Vec<Firing>> {
        let catalogue = self.catalogue().await?;
        catalogue.firings(&catalogue.recurring(Some(id)).await?).await
    }

    /// A user may have started the schedule's pipeline by hand, with other parameters.
    async fn confirms(&self, Firing { id, started, .. }: &Firing) -> Result<bool> {
        if !is_id(id) {
            return Ok(false);
        }
        let path = format!("runs/{id}");
        match self.client.get::<Value>(&path, &[], "show the run", Duration::ZERO).await {
            Err(error) if error.is_not_found(id) => {
                Ok(Timestamp::now().duration_since(*started) > REPORTING_DELAY)
            }
            run => Ok(run?["recurring_run_id"].as_str().is_some_and(is_id)),
        }
    }

    fn describe(&self, id: &str, firing: &Firing) -> (String, Option<String>) {
        (record_id(id, firing), Some(self.page(&format!("runs/details/{}", firing.id))))
    }
}
