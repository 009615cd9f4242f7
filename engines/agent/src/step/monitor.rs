//! Reports the progress of the run's jobs from a task's pod.

use std::env;

use kale_core::context::STORE_VARIABLE;
use kale_plan::{Event, Part};
use kale_pod::launch::Launch;

use super::{bundle, jobs_of_run};

/// Calls `work`. A job outlives the pod that has started it, so every pod of the run reports it.
pub(super) fn with_jobs<T>(
    launch: &Launch,
    observer: &(dyn Fn(Event) + Sync),
    work: impl FnOnce() -> T,
) -> T {
    let has_jobs =
        env::var_os(STORE_VARIABLE).is_some() && bundle().is_ok_and(|bundle| bundle.plan.uses_jobs);
    let Some(Ok(jobs)) = has_jobs.then(|| jobs_of_run(launch)) else { return work() };
    // If each element reported all jobs, the reports would grow with the square of their number.
    let element = launch.element().ok().flatten();
    let is_wanted = |step: &str| element.is_none() || Part::of(step).1 == Part::Element(element);
    jobs.monitor(&is_wanted, observer, work)
}
