//! Finds the field in which this cluster's Argo reads a cron expression.
//!
//! Argo reads `schedule` up to 3.7 and `schedules` from 3.6, and 3.6 and 3.7 reject the two together.
//! Users cannot ask for Argo's version, its usual CRDs accept any field, and a CronWorkflow that the
//! controller cannot use gets no status: it just never starts. So a suspended copy is created with
//! each field, due every second. The controller annotates the copies that it can use.

use std::time::{Duration, Instant};

use kale_cluster::api::{code, explain, once, retry};
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, DynamicObject, PostParams};
use serde_json::{Value, json};

use crate::{Error, Result};

const TICKED: &str = "cronworkflows.argoproj.io/last-used-schedule";
const TIMEOUT: Duration = Duration::from_secs(60);
/// How long to wait for `schedules` once `schedule` works. Only `schedules` survives an upgrade.
const PREFERENCE: Duration = Duration::from_secs(3);

/// Gives the CronWorkflow `object` the field that the controller reads.
pub(super) async fn adapt(api: &Api<DynamicObject>, object: &mut Value) -> Result<()> {
    let prefix = format!("kale-probe-{:08x}", kale_core::random_number() as u32);
    let names = [format!("{prefix}-new"), format!("{prefix}-old")];
    let is_old = reads_only_schedule(api, object, &names).await;
    for name in &names {
        let _ = once(api.delete(name, &DeleteParams::default())).await;
    }
    if is_old? {
        use_schedule(object);
    }
    Ok(())
}

fn use_schedule(object: &mut Value) {
    let all = object["spec"].as_object_mut().and_then(|spec| spec.remove("schedules"));
    object["spec"]["schedule"] = all.unwrap_or_default()[0].take();
}

async fn reads_only_schedule(
    api: &Api<DynamicObject>,
    object: &Value,
    [new, old]: &[String; 2],
) -> Result<bool> {
    let (params, mut refusals) = (PostParams::default(), Vec::new());
    for name in [new, old] {
        let mut copy = object.clone();
        copy["metadata"] = json!({"name": name});
        copy["spec"]["suspend"] = true.into();
        copy["spec"]["schedules"] = json!(["@every 1s"]);
        if name == old {
            use_schedule(&mut copy);
        }
        let copy = serde_json::from_value(copy).map_err(Error::new)?;
        let created = retry(|| api.create(&params, &copy)).await;
        refusals.extend(created.err().filter(|error| code(error) != Some(409)));
    }
    // A CRD with a schema refuses one of the two.
    if let [error, _] = &refusals[..] {
        return Err(Error::new(explain(error, "create CronWorkflows")));
    }
    let has_ticked = async |name: &str| {
        let found = once(api.get_metadata(name)).await;
        found.is_ok_and(|copy| copy.annotations().contains_key(TICKED))
    };
    let (began, mut old_works_since) = (Instant::now(), None);
    while old_works_since.is_some() || began.elapsed() < TIMEOUT {
        tokio::time::sleep(Duration::from_millis(300)).await;
        if has_ticked(new).await {
            return Ok(false);
        }
        match old_works_since {
            None => old_works_since = has_ticked(old).await.then(Instant::now),
            Some(since) if since.elapsed() > PREFERENCE => return Ok(true),
            Some(_) => {}
        }
    }
    Err(Error::new(format!(
        "no Argo controller has accepted a trial CronWorkflow in {} s, so the schedule would never \
         start; check that a controller watches this namespace and knows the time zone {}, or use \
         `--on kubernetes`",
        TIMEOUT.as_secs(),
        object["spec"]["timezone"]
    )))
}
