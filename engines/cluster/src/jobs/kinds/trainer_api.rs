//! How a TrainJob changes an installed runtime's pods. The API depends on Trainer's version.

use kale_jobs::{Error, Result};
use kale_pod::conventions::USER;
use kube::Client;
use serde_json::{Map, Value, json};

use super::trainjob::{NODE, job_set};
use super::{Driver, TrainJob};
use crate::api::retry;
use crate::jobs::cannot;
use crate::jobs::json::{container, loads_layers};

/// The pod and container fields that both APIs can set.
const SETTABLE: &str = "affinity containers imagePullSecrets name nodeSelector schedulingGates \
                        securityContext serviceAccountName tolerations volumeMounts volumes";

/// The field of a TrainJob's `spec` that takes the changes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::jobs) enum TrainerApi {
    /// Trainer 2.2 and later.
    #[default]
    RuntimePatches,
    /// Trainer 2.1. This API has no `securityContext`.
    PodTemplateOverrides,
}

impl TrainerApi {
    /// Reads the TrainJob's OpenAPI schema, which every account may read, unlike the CRD.
    pub async fn of(client: &Client) -> Result<TrainerApi> {
        let path = format!("/openapi/v3/apis/{}", TrainJob.facts().resource().api_version);
        let request = || http::Request::get(&path).body(Vec::new()).expect("the path is valid");
        let document = retry(|| client.request::<Value>(request())).await;
        TrainerApi::in_schema(&document.map_err(cannot("read the schema of TrainJobs"))?)
    }

    fn in_schema(document: &Value) -> Result<TrainerApi> {
        let mut schemas = document["components"]["schemas"].as_object().into_iter().flatten();
        let job = schemas.find(|(name, _)| name.ends_with(".TrainJob"));
        match job.and_then(|(_, job)| job["properties"]["spec"]["properties"].as_object()) {
            Some(spec) if spec.contains_key("runtimePatches") => Ok(TrainerApi::RuntimePatches),
            Some(spec) if spec.contains_key("podTemplateOverrides") => {
                Ok(TrainerApi::PodTemplateOverrides)
            }
            Some(_) => Err(Error::new(
                "a TrainJob can use an installed runtime only with Trainer 2.1 or later, and this \
                 cluster has an older one; leave the job's kind open, or choose `indexed`",
            )),
            None => Ok(TrainerApi::default()),
        }
    }

    /// Divides the pod's `template` between `spec.trainer` and the changes to `runtime`.
    pub fn apply(self, mut template: Value, spec: &mut Value, runtime: &str) -> Result<()> {
        let refusal = |field: &str| {
            Error::new(format!(
                "on this cluster a TrainJob cannot set `{field}` in the installed runtime \
                 {runtime}; remove that setting, choose the kind `indexed`, or let the job create \
                 its own runtime, which takes no `runtime` in its profile and the permissions of \
                 deploy/rbac.yaml"
            ))
        };
        let default_user = json!(loads_layers(container(&mut template)).then_some(USER));
        let mut own =
            std::mem::take(container(&mut template).as_object_mut().unwrap_or(&mut Map::new()));
        // Step images set their own working directory.
        own.retain(|field, _| !matches!(&**field, "image" | "imagePullPolicy" | "workingDir"));
        for (field, there) in [
            ("command", "command"),
            ("args", "args"),
            ("env", "env"),
            ("resources", "resourcesPerNode"),
        ] {
            own.remove(field).into_iter().for_each(|value| spec["trainer"][there] = value);
        }
        let pod = template["spec"].as_object_mut().expect("a template has a spec");
        let is_settable = |field: &&String| SETTABLE.split(' ').any(|it| it == *field);
        if let Some(field) = own.keys().chain(pod.keys()).find(|field| !is_settable(field)) {
            return Err(refusal(field));
        }
        if self == TrainerApi::PodTemplateOverrides {
            // The image sets a user, and the step's pod has set the volumes' group.
            let contexts =
                [&mut own, pod].map(|it| it.remove("securityContext").unwrap_or_default());
            let is_asked = |value: &Value| !value.is_null() && *value != default_user;
            let mut identity = ["runAsUser", "runAsGroup"].into_iter();
            if let Some(field) =
                identity.find(|field| contexts.iter().any(|it| is_asked(&it[field])))
            {
                return Err(refusal(&format!("securityContext.{field}")));
            }
        }
        *container(&mut template) = own.into();
        match self {
            TrainerApi::RuntimePatches => {
                let patch = json!({"template": job_set(json!({"spec": {"template": template}}))});
                spec["runtimePatches"] =
                    json!([{"manager": "kale-rs.local/job", "trainingRuntimeSpec": patch}]);
            }
            TrainerApi::PodTemplateOverrides => {
                template["targetJobs"] = json!([{"name": NODE}]);
                spec["podTemplateOverrides"] = json!([template]);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schema_tells_the_field() {
        let with = |field: &str| {
            let job = json!({"properties": {"spec": {"properties": {field: {}}}}});
            let schemas = json!({"org.kubeflow.trainer.v1alpha1.TrainJob": job});
            TrainerApi::in_schema(&json!({"components": {"schemas": schemas}})).ok()
        };
        assert_eq!(with("runtimePatches"), Some(TrainerApi::RuntimePatches));
        assert_eq!(with("podTemplateOverrides"), Some(TrainerApi::PodTemplateOverrides));
        assert_eq!(with("podSpecOverrides"), None);
    }

    #[test]
    fn an_override_never_drops_the_user_that_was_asked_for() {
        let apply = |context: Value| {
            let own = json!({"name": NODE, "args": ["a"], "securityContext": context});
            let (template, mut spec) = (json!({"spec": {"containers": [own]}}), json!({}));
            TrainerApi::PodTemplateOverrides.apply(template, &mut spec, "r").map(|()| spec)
        };
        let pod = json!({"targetJobs": [{"name": NODE}], "spec": {"containers": [{"name": NODE}]}});
        let expected = json!({"trainer": {"args": ["a"]}, "podTemplateOverrides": [pod]});
        assert_eq!(apply(json!({"runAsNonRoot": true})).unwrap(), expected);
        let error = apply(json!({"runAsUser": 7})).unwrap_err().to_string();
        assert!(error.contains("`securityContext.runAsUser`"), "{error}");
        // Nobody has asked for the user of a pod that loads its layers.
        let mut template = json!(crate::pod_builder::PodBuilder::agent("base#index").build());
        template["spec"].as_object_mut().unwrap().remove("restartPolicy");
        TrainerApi::PodTemplateOverrides.apply(template, &mut json!({}), "r").unwrap();
    }
}
