//! Whether one engine can be reached. It writes nothing anywhere, so an editor may ask often.

use std::time::Duration;

use kale_compiler::plan::Plan;

use super::{Finding, toolchain};
use crate::record::EngineKind;
use crate::settings::Settings;
use crate::{Result, connect, remote};

const PATIENCE: Duration = Duration::from_secs(20);

/// Makes the checks with which a run of `plan` on the engine `kind` would begin.
pub async fn examine_engine(kind: EngineKind, settings: &Settings, plan: &Plan) -> Finding {
    if kind == EngineKind::Local {
        return toolchain::check(None).await.swap_remove(0);
    }
    match tokio::time::timeout(PATIENCE, reach(kind, settings, plan)).await {
        Ok(reached) => reached.map_or_else(Finding::fault, Finding::ok),
        Err(_) => Finding::fault(format!(
            "no answer in {} s; check the address and your network",
            PATIENCE.as_secs()
        )),
    }
}

/// Says where the run would go.
async fn reach(kind: EngineKind, settings: &Settings, plan: &Plan) -> Result<String> {
    remote::connect(kind, settings).await?.check(plan).await?;
    if let (EngineKind::Kfp, Some(host)) = (kind, &settings.kfp.host) {
        return Ok(host.clone());
    }
    let config = connect::kubernetes_config(settings).await?;
    Ok(format!("namespace {}", config.default_namespace))
}
