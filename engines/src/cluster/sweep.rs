//! Starts, reads and deletes the controller of a detached sweep.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use kale_agent::sweep::spec::{REPORT, SweepSpec, Template};
use kale_agent::sweep::{create_all, delete};
use kale_cluster::access::{Permission, Subject};
use kale_cluster::api::{explain, retry};
use kale_cluster::batch::{JobState, inspect, last_words};
use kale_cluster::pods::{StartTimeouts, read_log};
use kale_executor::cache::POLICY_VARIABLE;
use kale_plan::Plan;
use kale_pod::conventions::CONTAINER;
use kale_search::{Point, Trial};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::engine::{RunObject, UNREAD_LIFETIME};
use super::{Argo, Kubernetes};
use crate::manifest::{pod, sweep};
use crate::orchestrator::Submission;
use crate::settings::Settings;
use crate::{Error, Result, connect};

/// The size limit of a ConfigMap.
const LARGEST_SPEC: usize = 1 << 20;
/// After this time, the store is asked in place of the controller's log.
const LOG_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the controller's pod may take to go.
const DELETION_TIMEOUT: Duration = Duration::from_secs(90);

/// Fails if a sweep of `plan` cannot be detached on `engine`.
pub async fn check(engine: &str, plan: &Plan, settings: &Settings) -> Result<()> {
    let mut needs = match engine {
        "kubernetes" => vec![("batch", "jobs", "create"), ("", "configmaps", "create")],
        "argo" => ["create", "get", "delete"].map(|verb| ("argoproj.io", "workflows", verb)).into(),
        _ => {
            return Err(Error::new(
                "a sweep on Kubeflow Pipelines cannot be detached: a pod would have to submit the \
                 trials, and pods have no login for Kubeflow Pipelines; use `--on argo` or \
                 `--on kubernetes`, or leave out --detach",
            ));
        }
    };
    if engine == "kubernetes" && !pod::new_claims(plan).is_empty() {
        needs.push(("", "persistentvolumeclaims", "create"));
    }
    let in_store = |error| format!("a detached sweep keeps its state in the store, but {error}");
    settings.required_store().map_err(|error| Error::new(in_store(error)))?;
    let client = connect::kubernetes(settings).await?;
    let account = settings.service_account.as_deref().unwrap_or("default");
    let needs = needs.iter().map(|(group, resource, verb)| Permission::new(group, resource, verb));
    let lacked = Subject::account(&client, account).await.lacks(&client, needs.collect()).await;
    // Only an administrator may ask about another account. The controller then reports a refusal.
    match lacked.unwrap_or_default().as_slice() {
        [] => Ok(()),
        lacked => Err(Error::new(format!(
            "a detached sweep starts its trials as the service account {account}, which may not \
             {}; run `kale-rs init`, or apply deploy/rbac.yaml again",
            Permission::list(lacked)
        ))),
    }
}

/// The object of `run` on `engine`, and then the objects that it owns.
fn objects(engine: &str, run: &Submission<'_>) -> Result<Vec<Value>> {
    fn of<K: RunObject>(run: &Submission<'_>) -> Result<Vec<Value>> {
        Ok([vec![K::object(run)?], K::owned_objects(run)?].concat())
    }
    if engine == "argo" { of::<Argo>(run) } else { of::<Kubernetes>(run) }
}

/// The template of trials that are like `common`, but for their ids, policies and the parameters of
/// `point`. Also returns the template for the name of a trial's object.
pub fn template(
    engine: &str,
    common: &Submission<'_>,
    point: &Point,
) -> Result<(Template, String)> {
    let mut template = Template::default();
    let (mut target, mut parameters) = (common.target.clone(), common.parameters.clone());
    target.variables.insert(POLICY_VARIABLE.into(), template.policy_placeholder());
    target.mlflow.iter_mut().for_each(|it| it.sweep = Some(common.id.into()));
    parameters.extend(template.value_placeholders(point));
    let (id, plan) = (&template.run_placeholder(), common.plan);
    let objects =
        objects(engine, &Submission { id, plan, target: &target, parameters: &parameters })?;
    template.objects = json!(objects).to_string();
    Ok((template, objects[0]["metadata"]["name"].as_str().unwrap_or_default().into()))
}

pub struct Controller {
    pub client: Client,
    name: String,
    start_timeouts: StartTimeouts,
}

impl Controller {
    pub async fn of(id: &str, settings: &Settings) -> Result<Controller> {
        let (client, name) = (connect::kubernetes(settings).await?, sweep::job_name(id));
        Ok(Controller { client, name, start_timeouts: settings.start_timeouts() })
    }

    pub async fn start(&self, common: &Submission<'_>, spec: &SweepSpec) -> Result<()> {
        let spec = serde_json::to_string(spec).map_err(Error::new)?;
        if spec.len() >= LARGEST_SPEC {
            return Err(Error::new(format!(
                "the sweep takes {} bytes to describe, and Kubernetes holds {LARGEST_SPEC}; \
                 use fewer trials or steps, or leave out --detach",
                spec.len()
            )));
        }
        let objects =
            sweep::controller(common.plan, common.target, common.id, &spec, UNREAD_LIFETIME);
        create_all(&self.client, &objects).await.map_err(cannot("start the sweep's controller"))
    }

    async fn job(&self) -> Result<Option<Job>> {
        let jobs = Api::<Job>::default_namespaced(self.client.clone());
        retry(|| jobs.get_opt(&self.name)).await.map_err(cannot("read Jobs"))
    }

    /// The controller's state, unless its Job is gone, and the trials in the log of its newest pod,
    /// unless that cannot be read.
    pub async fn read(&self) -> Result<(Option<JobState>, Option<Vec<(usize, Trial)>>)> {
        let job = self.job().await?.filter(|job| job.metadata.deletion_timestamp.is_none());
        let Some(job) = job else { return Ok((None, None)) };
        let inspected = inspect(&self.client, &job, self.start_timeouts).await;
        let ((mut state, pod), mut reports) = (inspected.map_err(cannot("list pods"))?, Vec::new());
        let Some(pod) = pod else { return Ok((Some(state), Some(reports))) };
        let (pods, name) = (Api::default_namespaced(self.client.clone()), pod.name_any());
        let parse = |line: &str| serde_json::from_str(line.strip_prefix(REPORT)?).ok();
        let read = read_log(&pods, &name, CONTAINER, |line| reports.extend(parse(&line)));
        let is_read = matches!(tokio::time::timeout(LOG_TIMEOUT, read).await, Ok(Ok(())));
        if let (JobState::Failed(words), Some(own)) = (&mut state, last_words(pod)) {
            *words = own;
        }
        Ok((Some(state), is_read.then_some(reports)))
    }

    /// With `wait`, returns only when the controller can start no more trials.
    pub async fn delete(&self, wait: bool) -> Result<()> {
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": self.name}});
        delete(&self.client, &job).await.map_err(cannot("delete the sweep's controller"))?;
        let began = std::time::Instant::now();
        while wait && self.job().await?.is_some() && began.elapsed() < DELETION_TIMEOUT {
            tokio::time::sleep(Duration::from_millis(400)).await;
        }
        Ok(())
    }
}

fn cannot(action: &str) -> impl Fn(kube::Error) -> Error {
    move |error| Error::new(explain(&error, action))
}

#[cfg(test)]
mod tests {
    use kale_executor::cache::Policy;
    use kale_plan::{Parameter, ParameterKind, Task, Volume};

    use super::*;
    use crate::manifest::{Store, Target};

    #[test]
    fn a_filled_template_is_what_the_command_would_submit() {
        let parameter = |name: &str| {
            let (name, type_name, default) = (name.into(), "String".into(), String::new());
            Parameter { name, type_name, kind: ParameterKind::String, default }
        };
        let names = ["fixed", "größe", "lr"];
        let task = Task {
            name: "fit".into(),
            parameters: names.map(Into::into).into(),
            ..Task::default()
        };
        let mut plan = Plan { tasks: vec![task], uses_jobs: true, ..Plan::default() };
        plan.parameters = names.map(parameter).into();
        let (name, mount_point, new_size) = ("data".into(), "/data".into(), Some("1Gi".into()));
        plan.metadata.volumes.push(Volume { name, mount_point, new_size, variable: None });
        let target = Target { store: Some(Store::Volume("store".into())), ..Target::default() };
        let policy = Policy { resumed: vec!["earlier".into()], ..Policy::default() };
        let mut own = target.clone();
        own.variables.insert(POLICY_VARIABLE.into(), policy.to_text());
        let fixed = Point::from([("fixed".into(), "-0-value".into())]);
        let common = Submission { id: "sweep-1", plan: &plan, target: &target, parameters: &fixed };
        for engine in ["kubernetes", "argo"] {
            for text in ["it's größer", "\"{{x}}\" $(HOME)\n\\", ""] {
                let point =
                    Point::from([("größe".into(), text.into()), ("lr".into(), "0.1".into())]);
                let (id, parameters) =
                    ("run-1", &point.clone().into_iter().chain(fixed.clone()).collect());
                let direct =
                    objects(engine, &Submission { id, target: &own, parameters, ..common });
                let (template, _) = template(engine, &common, &point).unwrap();
                assert_eq!(template.fill(id, &point, &policy).unwrap(), direct.unwrap());
            }
        }
    }
}
