//! Checks that one engine can be reached. The check is read-only, so an editor may call it often.

use std::time::Duration;

use kale_plan::Plan;

use super::{Finding, toolchain};
use crate::record::LOCAL_ENGINE;
use crate::settings::Settings;
use crate::{Result, kinds};

const TIMEOUT: Duration = Duration::from_secs(20);

/// Makes the checks with which a run of `plan` on the engine `name` would begin.
pub async fn examine_engine(name: &str, settings: &Settings, plan: &Plan) -> Finding {
    if name == LOCAL_ENGINE {
        return toolchain::check(None).await.swap_remove(0);
    }
    match tokio::time::timeout(TIMEOUT, reach(name, settings, plan)).await {
        Ok(reached) => reached.map_or_else(Finding::fault, Finding::ok),
        Err(_) => Finding::silence(TIMEOUT),
    }
}

/// Runs the engine's checks, and returns where the run would be submitted.
async fn reach(name: &str, settings: &Settings, plan: &Plan) -> Result<String> {
    let engine = kinds::connect(name, settings).await?;
    engine.check(plan).await?;
    Ok(engine.place())
}
