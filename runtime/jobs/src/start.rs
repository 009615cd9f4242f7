//! Starting a job, or taking up the one that an earlier attempt of the step started.

use std::any::type_name;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::{Arc, Mutex, PoisonError};
use std::{env, fmt};

use kale_core::context;
use kale_pod::launch::POD_NAME_VARIABLE;
use serde::{Deserialize, Serialize};

use crate::backend::{Backend, Record};
use crate::folder::Blob;
use crate::local::Local;
use crate::{Error, Handle, Job, Jobs, Result, Status};

/// The most workers that a job can have.
pub const MAX_WORKERS: usize = 1024;
const MAX_NAME: usize = 128;

/// A job to be started.
#[derive(Clone, Debug, Default)]
pub struct Spec {
    /// The name under which it can be found again. By default it is made from the step's.
    pub name: Option<String>,
    /// The number of workers.
    pub workers: usize,
    /// How often all workers may be started again after a failure.
    pub restarts: usize,
    /// What to create when the step runs on a cluster. Elsewhere every job is local.
    pub kind: Option<Kind>,
    /// What each worker asks of a cluster.
    pub resources: Resources,
    /// What every worker gets. A retried step takes up its job only if these bytes are the same.
    pub payload: Vec<u8>,
}

/// Kubernetes quantities by resource, such as `2Gi` of `memory`. Of a resource that is in neither
/// map, a worker gets as much as its step.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// The most that a worker may use.
    pub limits: BTreeMap<String, String>,
    /// What a node must have free for it.
    pub requests: BTreeMap<String, String>,
}

/// What runs a job's workers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// Processes on the machine of the step.
    Local,
    /// A TFJob of Kubeflow's Training Operator.
    TfJob,
    /// An Indexed Job, which every Kubernetes has.
    Indexed,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Kind::Local => "local job",
            Kind::TfJob => "TFJob",
            Kind::Indexed => "Indexed Job",
        })
    }
}

/// Starts a job and returns at once.
///
/// A start is known by its step and by how many starts that step has made before. If an earlier
/// attempt of the step made the same start, and that job still runs or has succeeded, this gives
/// that job. Otherwise that job is deleted and a new one takes its place.
pub fn start<T, M>(spec: Spec) -> Result<Job<T, M>> {
    start_untyped(&spec, type_name::<T>()).map(Job::of)
}

fn start_untyped(spec: &Spec, output: &str) -> Result<Record> {
    check(spec)?;
    let jobs = Jobs::current()?;
    let origin = next_origin();
    let name = spec.name.clone().unwrap_or_else(|| origin.clone());
    let program = program_identity()?;

    let id_of = |attempt: usize| format!("{origin}.{attempt}");
    let mut attempt = 1;
    while jobs.folder(&id_of(attempt)).has(Blob::Record)? {
        attempt += 1;
    }
    if attempt > 1 {
        let earlier = jobs.open(&id_of(attempt - 1))?;
        let record = &earlier.record;
        let same = (&record.name, record.workers, &record.program)
            == (&name, spec.workers, &program)
            && earlier.folder.read_bytes(Blob::Payload)? == spec.payload;
        if same && !matches!(earlier.status()?, Status::Failed(_) | Status::Stopped(_)) {
            earlier.folder.mark(Blob::Launched)?;
            eprintln!("job `{name}` was started by an earlier attempt of this step, and is reused");
            return Ok(earlier.record);
        }
        earlier.folder.mark(Blob::Answered)?;
        earlier.delete_because("its step started it anew")?;
    }

    let backend: Arc<dyn Backend> = match &jobs.cluster {
        Some(_) if spec.kind == Some(Kind::Local) => {
            return Err(Error::new(format!(
                "job `{name}` cannot be local: its step runs in a pod, which its workers would \
                 not outlive; leave the kind open"
            )));
        }
        Some(cluster) => cluster.clone(),
        None if env::var_os(POD_NAME_VARIABLE).is_some() => {
            return Err(Error::new(format!(
                "job `{name}` cannot start: its step runs in a pod, but the program was built \
                 without the means to start pods; compile the notebook again"
            )));
        }
        None => Arc::new(Local),
    };
    let cannot_start = |error| Error::new(format!("cannot start job `{name}`: {error}"));
    let job = jobs.handle(Record {
        run: jobs.run.clone(),
        id: id_of(attempt),
        name: name.clone(),
        workers: spec.workers,
        restarts: spec.restarts,
        resources: spec.resources.clone(),
        place: (backend.place(&name, &random_hex(4)?, spec.kind, spec.workers))
            .map_err(cannot_start)?,
        started: next_time(),
        token: random_hex(16)?,
        program,
        output: output.into(),
    });
    launch(&job, &*backend, &spec.payload).map_err(cannot_start)?;
    Ok(job.record)
}

fn launch(job: &Handle, backend: &dyn Backend, payload: &[u8]) -> Result<()> {
    job.folder.write_bytes(Blob::Payload, payload)?;
    if job.record.place.kind != Kind::Local {
        kale_core::files::push()?;
        job.folder.write(Blob::Environment, &context::EnvironmentChanges::current())?;
    }
    // The record comes before the workers, so that the end of the run finds them whatever happens.
    job.folder.write(Blob::Record, &job.record)?;
    if let Err(error) = backend.start(&job.record) {
        job.folder.write(Blob::Outcome, &Status::Stopped("it could not be started".into()))?;
        // What refused the start may refuse this too, and the first error says more.
        let _ = backend.remove(&job.record);
        job.folder.mark(Blob::Deleted)?;
        return Err(error);
    }
    job.folder.mark(Blob::Launched)
}

fn check(Spec { name, workers, .. }: &Spec) -> Result<()> {
    if !(1..=MAX_WORKERS).contains(workers) {
        return Err(Error::new(format!("a job has 1 to {MAX_WORKERS} workers, not {workers}")));
    }
    let is_fit = |name: &String| {
        (1..=MAX_NAME).contains(&name.chars().count()) && !name.contains(char::is_control)
    };
    if !name.as_ref().is_none_or(is_fit) {
        return Err(Error::new(format!("a job's name is one line of 1 to {MAX_NAME} characters")));
    }
    Ok(())
}

/// `STEP` for a step's first start, then `STEP-2` and so on. No step has a `-` in its name.
fn next_origin() -> String {
    static STARTS: Mutex<BTreeMap<String, usize>> = Mutex::new(BTreeMap::new());
    let step = context::current_step().unwrap_or_else(|| "job".into());
    let mut starts = STARTS.lock().unwrap_or_else(PoisonError::into_inner);
    match *starts.entry(step.clone()).and_modify(|count| *count += 1).or_insert(1) {
        1 => step,
        count => format!("{step}-{count}"),
    }
}

/// The time, but never the same twice, since it orders the jobs that share a name.
fn next_time() -> u64 {
    static LAST: Mutex<u64> = Mutex::new(0);
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    *last = crate::ending::now().max(*last + 1);
    *last
}

/// After an edit, the same payload names other code.
fn program_identity() -> io::Result<String> {
    let mut program = BufReader::with_capacity(1 << 18, File::open(env::current_exe()?)?);
    let (mut sum, mut length) = (crc32fast::Hasher::new(), 0);
    while let piece @ [_, ..] = program.fill_buf()? {
        sum.update(piece);
        let count = piece.len();
        program.consume(count);
        length += count;
    }
    Ok(format!("{length}-{:08x}", sum.finalize()))
}

fn random_hex(bytes: usize) -> io::Result<String> {
    let mut random = vec![0; bytes];
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    Ok(random.iter().map(|byte| format!("{byte:02x}")).collect())
}
