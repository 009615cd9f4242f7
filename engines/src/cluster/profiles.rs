//! What the compute profiles and `mpi_image` add to a run on a cluster.

use std::collections::{BTreeMap, BTreeSet};

use kale_cluster::MPI_WORKER_IMAGE_VARIABLE;
use kale_plan::Plan;

use crate::manifest::Target;
use crate::settings::Settings;
use crate::{Error, Result};

/// Fails if a step's `compute:` tag names an unknown profile.
pub fn check_profiles(plan: &Plan, settings: &Settings) -> Result<()> {
    for task in &plan.tasks {
        let Some(name) = &task.options.compute else { continue };
        if let Err(error) = settings.profiles.get(name) {
            let step = &task.steps[0];
            return Err(Error::new(format!("the step `{step}` cannot run on a cluster: {error}")));
        }
    }
    Ok(())
}

/// The base images that get the program. An image may be huge, so unused profiles are omitted.
pub(super) fn bases<'a>(
    plan: &Plan,
    settings: &'a Settings,
    parameters: &BTreeMap<String, String>,
) -> BTreeSet<&'a String> {
    let used = settings.profiles_used_by(plan, parameters).into_iter();
    let mpi = settings.mpi_image.iter().filter(|_| plan.uses_jobs);
    used.filter_map(|(_, profile)| profile.image.as_ref()).chain(mpi).collect()
}

/// Adds the profiles to a target that has its images. Options that a step ignores go to `note`.
pub(super) fn add_to(
    target: &mut Target,
    plan: &Plan,
    settings: &Settings,
    note: &mut dyn FnMut(String),
) {
    let (mut profiles, images) = (settings.profiles.clone(), &target.images);
    for profile in profiles.0.values_mut() {
        profile.program_image = profile.image.as_ref().and_then(|base| images.get(base).cloned());
    }
    if plan.uses_jobs {
        let mpi = settings.mpi_image.as_ref().and_then(|base| images.get(base).cloned());
        let variables = profiles
            .variables(None)
            .into_iter()
            .chain(mpi.map(|it| (MPI_WORKER_IMAGE_VARIABLE, it)));
        target.variables.extend(variables.map(|(name, value)| (name.into(), value)));
    }
    for task in plan.tasks.iter().filter(|task| !task.starts_jobs) {
        let Some((name, profile)) =
            task.options.compute.as_ref().and_then(|it| profiles.0.get_key_value(it))
        else {
            continue;
        };
        if profile.queue.is_some() || profile.patch.is_some() {
            let step = &task.steps[0];
            note(format!(
                "only jobs get the `queue` and `patch` of the profile `{name}`, and `{step}` starts none"
            ));
        }
    }
    target.profiles = profiles;
}
