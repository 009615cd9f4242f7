//! Whether pods can get their program, and whether Kubeflow Pipelines can be used.

use k8s_openapi::api::core::v1::Secret;

use super::Finding;
use super::cluster::Cluster;
use crate::image;
use crate::kfp::Kfp;
use crate::settings::Settings;

pub(super) async fn check_registry(
    settings: &Settings,
    cluster: Option<&Cluster>,
    wants_cluster: bool,
) -> Vec<Finding> {
    let mut findings = vec![match image::registry_of(settings).await {
        Err(_) if !wants_cluster => Finding::skipped("none is set, and local runs need none"),
        Err(_) => image::without_registry(settings).map_or_else(Finding::fault, |(_, image)| {
            Finding::ok(format!(
                "none is needed: pods start from {}, and fetch the program from the store",
                image.name
            ))
        }),
        Ok(registry) => match image::check_push(&registry).await {
            Ok(()) => Finding::ok(format!("{} takes your uploads", registry.prefix)),
            Err(error) => Finding::fault(error),
        },
    }];
    let Some(cluster) = cluster else { return findings };
    for name in &settings.pull_secrets {
        if cluster.has::<Secret>(name).await == Some(false) {
            findings.push(Finding::fault(format!(
                "there is no pull secret {name}; create it with `kubectl -n {} create secret \
                 docker-registry {name} --docker-server=… --docker-username=… --docker-password=…`",
                cluster.namespace()
            )));
        }
    }
    findings
}

pub(super) async fn check_kfp(settings: &Settings) -> Vec<Finding> {
    let Some(host) = &settings.kfp.host else {
        return vec![Finding::skipped("`kfp_host` is not set, which only `--on kfp` needs")];
    };
    let probe = async { Kfp::new(settings)?.probe().await };
    vec![match probe.await {
        Ok(version) => {
            let version = version.map(|it| format!(" as version {it}")).unwrap_or_default();
            Finding::ok(format!("{host} answers{version}, and lets you list pipelines"))
        }
        Err(error) if settings.kfp.is_unconfigured() => {
            Finding::warning(format!("only the engine `kfp` is affected: {error}"))
        }
        Err(error) => Finding::fault(error),
    }]
}
