//! Starting a job, or reusing the job that an earlier attempt of the step started.

use std::any::type_name;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};

use kale_core::environment::EnvironmentChanges;
use kale_core::{context, digest, lock, now_millis, random_id};

use crate::backend::{Backend, Record};
use crate::folder::Blob;
use crate::local::Local;
use crate::resume::{self, Identity};
use crate::{Error, Handle, Job, Jobs, Kind, Result, Spec, Status};

/// Starts a job and returns at once.
///
/// A call is identified by its step and by the number of jobs that the step has started before. If
/// an earlier attempt of the step made the same call, and that job is still running or has
/// succeeded, this function returns that job. Otherwise the earlier job is deleted and replaced.
/// A new job gets the checkpoint that the same job has left in this run, or in a resumed run.
pub fn start<T, M>(spec: Spec) -> Result<Job<T, M>> {
    let _hidden = kale_core::trace::hide();
    start_untyped(&spec, type_name::<T>()).map(Job::of)
}

fn start_untyped(spec: &Spec, output: &str) -> Result<Record> {
    let mut compute = spec.resolve()?;
    let jobs = Jobs::current()?;
    let uses_gpus =
        spec.claim_gpus(&mut compute, jobs.cluster.is_some() || kale_core::gpu::program().is_ok());
    let origin = next_origin();
    let name = spec.name.clone().unwrap_or_else(|| origin.clone());
    crate::in_kernel::prepare(spec)?;
    let program = program_identity()?;
    let cannot_start = |error| Error::new(format!("cannot start job `{name}`: {error}"));
    let cuda_program = uses_gpus.then(crate::in_kernel::cuda_program).transpose();
    let cuda_program = cuda_program.map_err(Error::from).map_err(cannot_start)?;

    let id_of = |attempt| kale_core::job::id(&origin, attempt);
    let attempt = jobs.attempts_at(&origin)? + 1;
    if attempt > 1 {
        let earlier = jobs.open(&id_of(attempt - 1))?;
        let record = &earlier.record;
        let same = (&record.name, record.workers, &record.program)
            == (&name, compute.workers(), &program)
            && record.cuda_program.is_some() == uses_gpus
            && earlier.folder.read_bytes(Blob::Payload)? == spec.payload;
        if same && !matches!(earlier.status()?, Status::Failed(_) | Status::Stopped(_)) {
            earlier.folder.mark(Blob::Launched)?;
            eprintln!("job `{name}` was started by an earlier attempt of this step, and is reused");
            return Ok(earlier.record);
        }
        earlier.folder.mark(Blob::OutcomeConsumed)?;
        earlier.delete_because("its step started it anew")?;
    }

    let backend: Arc<dyn Backend> = match &jobs.cluster {
        Some(_) if compute.kind == Some(Kind::Local) => {
            return Err(Error::new(format!(
                "job `{name}` cannot be local: its step runs in a pod, which its workers would \
                 not outlive; do not set `kind`"
            )));
        }
        Some(cluster) => cluster.clone(),
        None if spec.command.is_some() && kale_core::interactive::builder().is_none() => {
            return Err(Error::new(format!(
                "job `{name}` runs a ready-made image, which needs a cluster: run the notebook \
                 with `--on kubernetes`, or start the job with `kale-rs jobs create`"
            )));
        }
        None => Arc::new(Local),
    };
    let mut job = jobs.handle(Record {
        run: jobs.run.clone(),
        id: id_of(attempt),
        name: name.clone(),
        workers: compute.workers(),
        restarts: spec.restarts,
        place: backend.place(&name, &random_id(4), &compute).map_err(cannot_start)?,
        compute,
        command: spec.command.clone(),
        cuda_program,
        started: next_time(),
        token: random_id(16),
        program,
        output: output.into(),
        identity: Identity::of(spec),
        has_earlier_checkpoint: false,
    });
    resume::take_over(&jobs, &origin, &mut job).map_err(cannot_start)?;
    launch(&job, &*backend, spec).map_err(cannot_start)?;
    crate::in_kernel::show(&job.record.id);
    Ok(job.record)
}

fn launch(job: &Handle, backend: &dyn Backend, spec: &Spec) -> Result<()> {
    for (sha256, bytes) in &spec.arguments {
        job.folder.write_bytes(Blob::Argument(sha256), bytes)?;
    }
    job.folder.write_bytes(Blob::Payload, &spec.payload)?;
    if job.record.place.kind != Kind::Local || job.record.place.is_launched() {
        kale_core::files::push()?;
        job.folder.write(Blob::Environment, &EnvironmentChanges::current())?;
    }
    // Store the record before the workers start, so that the run's clean-up always finds them.
    job.folder.write(Blob::Record, &job.record)?;
    if let Err(error) = backend.start(&job.record) {
        job.folder.write(Blob::Outcome, &Status::Stopped("it could not be started".into()))?;
        // The removal may fail for the same reason as the start, whose error is more informative.
        let _ = backend.remove(&job.record);
        job.folder.mark(Blob::Deleted)?;
        return Err(error);
    }
    job.folder.mark(Blob::Launched)
}

/// The name that identifies the running step's next call of `start`.
fn next_origin() -> String {
    static STARTS: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());
    let step = context::current_step().unwrap_or_else(|| "job".into());
    let mut starts = lock(&STARTS);
    let count = starts.entry(step.clone()).and_modify(|count| *count += 1).or_insert(1);
    kale_core::job::start_name(&step, *count)
}

/// The current time, made strictly increasing because it orders the jobs that share a name.
fn next_time() -> u64 {
    static LAST: Mutex<u64> = Mutex::new(0);
    let mut last = lock(&LAST);
    *last = now_millis().max(*last + 1);
    *last
}

/// A digest of the executable. After an edit, the same payload refers to different code.
fn program_identity() -> io::Result<String> {
    Ok(format!("{:016x}", digest::quick(File::open(crate::in_kernel::program()?)?)?))
}
