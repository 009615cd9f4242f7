//! Decides whether a run needs a CUDA build in addition to the CPU build.

use std::collections::BTreeMap;

use kale_compiler::plan::Task;
use kale_compiler::{Capability, Cuda, Pipeline};
use kale_pod::quantity::has_gpus;

use crate::settings::{Architecture, Compute, Settings};
use crate::{Error, Result};

/// Where a build will be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Destination {
    /// In a run on this machine.
    Here,
    /// Pushed to a registry, for nodes of this architecture.
    Cluster(Architecture),
    /// Only written to files, for nodes of this architecture.
    Files(Architecture),
}

/// The CUDA build, if any, that is needed by a run with any of these sets of `parameters`.
///
/// Limits and profiles describe a cluster. If only they request a GPU and no pod will run, the CUDA
/// build is optional: it is made if this machine can, and otherwise `note` receives the reason.
pub fn build_for(
    pipeline: &Pipeline,
    settings: &Settings,
    parameters: &[&BTreeMap<String, String>],
    destination: Destination,
    note: &mut dyn FnMut(String),
) -> Result<Option<Cuda>> {
    let by_code = || {
        let cell = parameters.iter().find_map(|it| pipeline.cell_that_asks_for_cuda(it))?;
        Some(format!("`.cuda(…)` in cell {cell} is true"))
    };
    let demand = match settings.cuda_build {
        Some(false) => return Ok(None),
        _ if !pipeline.uses_candle() => return Ok(None),
        Some(true) => Some("`cuda_build` is true".into()),
        None => by_code(),
    };
    let Some(reason) = demand.clone().or_else(|| by_resources(pipeline, settings, parameters))
    else {
        return Ok(None);
    };
    let is_needed = demand.is_some() || matches!(destination, Destination::Cluster(_));
    let capability = capability(settings.cuda_capability, destination, is_needed);
    match Cuda::new(capability, destination == Destination::Here) {
        Ok(cuda) => Ok(Some(cuda)),
        Err(cause) if is_needed => Err(Error::new(format!("{reason}, but {cause}"))),
        Err(cause) => {
            note(format!("{reason}, but this build computes on the CPU alone, since {cause}"));
            Ok(None)
        }
    }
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

fn by_resources(
    pipeline: &Pipeline,
    settings: &Settings,
    parameters: &[&BTreeMap<String, String>],
) -> Option<String> {
    let plan = pipeline.plan();
    if let Some(task) = plan.tasks.iter().find(|task| has_own_gpu(task, settings)) {
        return Some(format!("the step `{}` asks for a GPU", task.steps[0]));
    }
    let mut used = parameters.iter().flat_map(|it| settings.profiles_used_by(pipeline, it));
    let profile = used.find(|(_, profile)| gives_gpus(profile));
    let named =
        plan.uses_jobs && pipeline.code_contains(&format!("{:?}", kale_core::gpu::RESOURCE));
    let by_job = named.then(|| "a job asks for a GPU".into());
    profile.map(|(name, _)| format!("the profile `{name}` has GPUs")).or(by_job)
}

fn capability(
    set: Option<Capability>,
    destination: Destination,
    is_needed: bool,
) -> std::result::Result<Capability, &'static str> {
    match destination {
        // A container may have a driver but no `nvidia-smi`. The program checks for a
        // GPU at run time.
        Destination::Here => {
            Capability::of_this_machine().or_else(|cause| set.filter(|_| is_needed).ok_or(cause))
        }
        Destination::Cluster(nodes) | Destination::Files(nodes) => match nodes.is_native() {
            true => Ok(set.unwrap_or(Capability::USUAL)),
            false => Err("a CUDA build must be made on Linux, on a processor of the nodes' kind"),
        },
    }
}
