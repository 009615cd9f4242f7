//! Checks and sets up a machine and a cluster, for `kale-rs doctor` and `kale-rs init`.

mod capacity;
mod cluster;
mod file;
mod jobs;
mod mlflow;
mod permissions;
mod proposal;
mod services;
mod store;
mod toolchain;

use std::fmt::Display;
use std::time::Duration;

use kale_plan::Plan;
use serde::Serialize;

use crate::record::{KFP_ENGINE, LOCAL_ENGINE};
use crate::settings::Settings;
use crate::{Result, kinds};
use cluster::Cluster;
pub use file::write_settings;
pub use proposal::{Offer, Proposal, VolumeRequest};

/// The object that gives a Kubeflow notebook a token for Kubeflow Pipelines.
pub const POD_DEFAULT: &str = include_str!("../../../deploy/poddefault.yaml");

/// The timeout for each area, so that an unresponsive server cannot block the other checks.
const TIMEOUT: Duration = Duration::from_secs(90);
const ENGINE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// The check was skipped, because the feature is not in use or an earlier check failed.
    Skipped,
    /// Some runs will not work, or the check was inconclusive.
    Warning,
    /// Runs will fail.
    Fault,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub level: Level,
    /// What was found and, for a problem, how to fix it.
    pub message: String,
}

impl Finding {
    fn ok(message: impl Display) -> Finding {
        Finding { level: Level::Ok, message: message.to_string() }
    }

    fn skipped(message: impl Display) -> Finding {
        Finding { level: Level::Skipped, message: message.to_string() }
    }

    fn warning(message: impl Display) -> Finding {
        Finding { level: Level::Warning, message: message.to_string() }
    }

    fn fault(message: impl Display) -> Finding {
        Finding { level: Level::Fault, message: message.to_string() }
    }

    fn silence(waited: Duration) -> Finding {
        let seconds = waited.as_secs();
        Finding::fault(format!("no answer in {seconds} s; check the address and your network"))
    }
}

/// Checks all that runs need, and reports each finding under the name of its area.
///
/// If no setting refers to a cluster, an unreachable cluster is reported as skipped.
pub async fn examine(settings: &Settings, report: &mut dyn FnMut(&'static str, Finding)) {
    let mut tell = |area, findings: Vec<Finding>| {
        findings.into_iter().for_each(|finding| report(area, finding));
    };
    let wants_cluster = settings.context.is_some()
        || settings.namespace.is_some()
        || settings.registry.is_some()
        || settings.pod_image.is_some()
        || settings.store.is_some();
    let cluster = Cluster::reach(settings).await;
    let nodes = cluster.as_ref().ok().and_then(Cluster::architecture);
    tell("toolchain", toolchain::check(settings.architecture.or(nodes)).await);

    match &cluster {
        Ok(cluster) => {
            tell("cluster", bounded(cluster.check(settings)).await);
            tell("operators", bounded(cluster.check_operators(settings)).await);
            tell("permissions", bounded(permissions::check(cluster, settings)).await);
        }
        Err(error) => {
            let level = match (wants_cluster, &settings.kfp.host) {
                (false, _) => Level::Skipped,
                // Without cluster access, KFP can start a run, but logs are unavailable.
                (true, Some(_)) => Level::Warning,
                (true, None) => Level::Fault,
            };
            tell("cluster", vec![Finding { level, message: error.to_string() }]);
            for area in ["operators", "permissions"] {
                tell(area, vec![Finding::skipped("there is no cluster to ask")]);
            }
        }
    }
    let cluster = cluster.as_ref().ok();
    tell("registry", bounded(services::check_registry(settings, cluster, wants_cluster)).await);
    tell("store", bounded(store::check(settings, cluster, wants_cluster)).await);
    tell("kfp", bounded(services::check_kfp(settings)).await);
    tell("mlflow", bounded(mlflow::check(settings, cluster)).await);
}

/// Makes the checks with which a run of `plan` on the engine `name` would begin. They are
/// read-only, so an editor may call this often.
pub async fn examine_engine(name: &str, settings: &Settings, plan: &Plan) -> Finding {
    if name == LOCAL_ENGINE {
        return toolchain::check(None).await.swap_remove(0);
    }
    let reach = async {
        let engine = kinds::connect(name, settings).await?;
        engine.check(plan).await?;
        Result::Ok(engine.place())
    };
    match tokio::time::timeout(ENGINE_TIMEOUT, reach).await {
        Ok(reached) => reached.map_or_else(Finding::fault, Finding::ok),
        Err(_) => Finding::silence(ENGINE_TIMEOUT),
    }
}

/// The engine that an editor should offer first. In a pod, that is a cluster engine that would
/// accept a run, if there is one. Only runs of KFP appear in Kubeflow's own pages.
pub async fn default_engine(settings: &Settings) -> &'static str {
    let has_token = settings.kfp.login.is_set();
    let names = [KFP_ENGINE, "argo", "kubernetes"].into_iter();
    for name in names.filter(|&it| settings.own_pod.is_some() && (has_token || it != KFP_ENGINE)) {
        if examine_engine(name, settings, &Plan::default()).await.level == Level::Ok {
            return name;
        }
    }
    LOCAL_ENGINE
}

async fn bounded(check: impl Future<Output = Vec<Finding>>) -> Vec<Finding> {
    let findings = tokio::time::timeout(TIMEOUT, check).await;
    findings.unwrap_or_else(|_| vec![Finding::silence(TIMEOUT)])
}
