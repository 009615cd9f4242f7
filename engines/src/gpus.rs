//! Which parts of a run ask for GPUs through their tags and profiles.

use kale_plan::quantity::has_gpus;
use kale_plan::{Plan, Task};

use crate::engine::Parameters;
use crate::settings::{Compute, Settings};

/// Why a run with any of these sets of `parameters` would get a GPU on a cluster, if it would.
pub fn reason(plan: &Plan, settings: &Settings, parameters: &[&Parameters]) -> Option<String> {
    if let Some(task) = plan.tasks.iter().find(|task| has_own_gpu(task, settings)) {
        return Some(format!("the step `{}` asks for a GPU", task.steps[0]));
    }
    let mut used = parameters.iter().flat_map(|it| settings.profiles_used_by(plan, it));
    let profile = used.find(|(_, profile)| gives_gpus(profile));
    let by_job = plan.hints.jobs_request_gpus.then(|| "a job asks for a GPU".into());
    profile.map(|(name, _)| format!("the profile `{name}` has GPUs")).or(by_job)
}

/// Whether the cells of `task` get a GPU. If a task starts jobs, its profile applies to the jobs.
pub(crate) fn has_own_gpu(task: &Task, settings: &Settings) -> bool {
    let profile = task.options.compute.as_ref().and_then(|name| settings.profiles.0.get(name));
    has_gpus(&task.options.limits, &task.options.requests)
        || (!task.starts_jobs && profile.is_some_and(gives_gpus))
}

fn gives_gpus(profile: &Compute) -> bool {
    has_gpus(&profile.resources.limits, &profile.resources.requests)
}
