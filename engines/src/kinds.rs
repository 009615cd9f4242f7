//! The engines, by the names used in `--on` and in run records.

use futures::future::LocalBoxFuture;

use crate::cluster::{Argo, KubeOrchestrator, Kubernetes};
use crate::engine::Engine;
use crate::kfp::Kfp;
use crate::local::Local;
use crate::orchestrator::Orchestrator;
use crate::record::{KFP_ENGINE, LOCAL_ENGINE};
use crate::remote::RemoteEngine;
use crate::settings::Settings;
use crate::{Error, Result};

type Connecting<'a> = LocalBoxFuture<'a, Result<Box<dyn Orchestrator>>>;
type Connect = fn(&Settings) -> Connecting<'_>;

/// Each cluster engine's name, title and constructor, also for the help, the kernel and the panel.
const ON_A_CLUSTER: &[(&str, &str, Connect)] = &[
    ("kubernetes", "Kubernetes", |it| boxed(KubeOrchestrator::<Kubernetes>::connect(it))),
    ("argo", "Argo Workflows", |it| boxed(KubeOrchestrator::<Argo>::connect(it))),
    (KFP_ENGINE, "Kubeflow Pipelines", |it| boxed(std::future::ready(Kfp::new(it)))),
];

fn boxed<'a, E: Orchestrator + 'static>(
    engine: impl Future<Output = Result<E>> + 'a,
) -> Connecting<'a> {
    Box::pin(async { Ok(Box::new(engine.await?) as Box<dyn Orchestrator>) })
}

/// The name and the title of each engine, the local one first.
pub fn all() -> impl Iterator<Item = (&'static str, &'static str)> {
    let others = ON_A_CLUSTER.iter().map(|&(name, title, _)| (name, title));
    [(LOCAL_ENGINE, "This machine")].into_iter().chain(others)
}

/// The engine `name`. Nothing is contacted yet.
pub fn open(name: &str, settings: Settings) -> Box<dyn Engine> {
    match name {
        LOCAL_ENGINE => Box::new(Local { settings }),
        _ => Box::new(RemoteEngine::new(name, settings)),
    }
}

/// Connects to the orchestrator of the engine `name` on the cluster that `settings` select.
pub(crate) async fn connect(name: &str, settings: &Settings) -> Result<Box<dyn Orchestrator>> {
    match ON_A_CLUSTER.iter().find(|(known, ..)| *known == name) {
        Some((.., connect)) => connect(settings).await,
        None => Err(Error::new(format!(
            "this kale-rs cannot reach a cluster through the engine `{name}`; if a newer one has \
             started the run, upgrade"
        ))),
    }
}
