//! The command and the image of the pods of a run's job.

use std::env;

use k8s_openapi::api::core::v1::Pod;
use kale_core::gpu;
use kale_jobs::backend::Record;
use kale_jobs::{Error, Result};
use kale_pod::admission::Admission;

use super::job_template::JobTemplate;
use super::object::Object;
use super::owner::Owner;
use super::template::{self, Work};
use super::{MPI_IMAGE, variable};

/// The variable that names the workers' image. It overrides all other settings.
pub const WORKER_IMAGE_VARIABLE: &str = "KALE_WORKER_IMAGE";
/// The variable that names the image with the program on top of the `mpi_image` setting.
pub const MPI_WORKER_IMAGE_VARIABLE: &str = "KALE_MPI_WORKER_IMAGE";
/// The variable that names the image with the program on top of the CUDA runtime.
pub const CUDA_WORKER_IMAGE_VARIABLE: &str = "KALE_CUDA_WORKER_IMAGE";

pub(super) fn job_template(
    step: &Pod,
    job: &Record,
    object: &Object,
    owner: Option<&Owner>,
) -> Result<JobTemplate> {
    let work = match &job.command {
        Some(command) => Work::ReadyMade { command },
        None => Work::Program { image: image(job)?, job, owner },
    };
    let (admission, Object { facts, name, .. }) = (Admission::from_env(), object);
    Ok(JobTemplate {
        facts: *facts,
        name: name.clone(),
        compute: job.compute.clone(),
        template: template::workers(step, name, facts.container, &job.compute, &admission, work)?,
        is_ready_made: job.command.is_some(),
        restarts: job.restarts,
        run: Some(job.run.clone()),
        admission,
        trainer: <_>::default(),
    })
}

/// The workers' image, or `None` if they use their step's image.
fn image(job: &Record) -> Result<Option<String>> {
    if let Some(image) = variable(WORKER_IMAGE_VARIABLE).or(job.compute.program_image.clone()) {
        return Ok(Some(image));
    }
    if let Some(base) = &job.compute.image {
        return Err(Error::new(format!(
            "the program was not put on {base}, since neither the notebook nor a parameter spells \
             out the name of the profile with that image"
        )));
    }
    // A step with GPUs already uses a CUDA runtime image, which the user may have chosen.
    if job.cuda_program.is_some() && !job.place.is_launched() {
        return Ok(
            variable(CUDA_WORKER_IMAGE_VARIABLE).filter(|_| variable(gpu::STEP_VARIABLE).is_none())
        );
    }
    let path = env::var_os("PATH").unwrap_or_default();
    if !job.place.is_launched() || env::split_paths(&path).any(|it| it.join("mpirun").exists()) {
        return Ok(None);
    }
    variable(MPI_WORKER_IMAGE_VARIABLE).map(Some).ok_or_else(|| {
        Error::new(format!(
            "an MPIJob needs an image with Open MPI; name one, such as {MPI_IMAGE}, in the \
             setting `mpi_image` or as the `image` of a compute profile"
        ))
    })
}
