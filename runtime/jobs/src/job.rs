//! A notebook's handle to a job.

use std::any::type_name;
use std::io::{self, Read, Write};
use std::marker::PhantomData;

use kale_core::curves;
use kale_core::value::{self, Decoder, Encoder, Store, TypeWalker};

use crate::backend::Record;
use crate::folder::Blob;
use crate::{Error, Handle, JobEvent, Jobs, Result, Status};

/// Workers that have been started. They outlive the step that started them, but never its run.
///
/// Every method can be called again, from any later step, even after [`Job::delete`].
///
/// `T` is the type of the result, and `M` the marker with which it is [stored](Store).
pub struct Job<T = (), M = ()> {
    run: String,
    id: String,
    name: String,
    output: PhantomData<fn() -> (T, M)>,
}

impl<T, M> Job<T, M> {
    pub(crate) fn of(Record { run, id, name, .. }: Record) -> Job<T, M> {
        Job { run, id, name, output: PhantomData }
    }

    /// The job of this run that was last started under `name`. A `Job` without type arguments finds
    /// a job of any result type, and returns no result.
    pub fn find(name: &str) -> Result<Job<T, M>> {
        let _hidden = kale_core::trace::hide();
        let record = Jobs::current()?.find(name)?.record;
        let wanted = type_name::<T>();
        if wanted != type_name::<()>() && wanted != record.output {
            let message = format!("job `{name}` gives a `{}`, not a `{wanted}`", record.output);
            return Err(Error::new(message));
        }
        Ok(Job::of(record))
    }

    /// The name that [`Job::find`] takes. By default it is derived from the step's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The job's status. This method does not wait for the job.
    pub fn status(&self) -> Result<Status> {
        let _hidden = kale_core::trace::hide();
        self.handle()?.status()
    }

    /// The progress that the workers last reported, if any. This method does not wait for the job.
    pub fn progress(&self) -> Result<Option<curves::Progress>> {
        let _hidden = kale_core::trace::hide();
        self.handle()?.progress()
    }

    /// The curves that the workers have logged so far. This method does not wait for the job.
    pub fn curves(&self) -> Result<Vec<curves::Curve>> {
        let _hidden = kale_core::trace::hide();
        self.handle()?.curves()
    }

    /// Prints all workers' logs from the first line until the job ends. A failure of the job is
    /// reported by [`Job::wait`], not by this method.
    pub fn stream_logs(&self) -> Result<()> {
        let _hidden = kale_core::trace::hide();
        let job = self.handle()?;
        follow(&job, true).and_then(|_| job.show_training())
    }

    /// Waits for the job to end, and returns its result.
    ///
    /// If the job has failed, the error names the worker that caused the failure and includes that
    /// worker's last log lines.
    pub fn wait(&self) -> Result<T>
    where
        T: Store<M>,
    {
        let _hidden = kale_core::trace::hide();
        let mut result = await_result(&self.handle()?, type_name::<T>())?;
        value::read(&mut result).map_err(|error| {
            Error::new(format!("cannot read the result of job `{}`: {error}", self.name))
        })
    }

    /// Stops the job if it is still running, and frees its resources. Its logs and result are kept.
    pub fn delete(&self) -> Result<()> {
        let _hidden = kale_core::trace::hide();
        let job = self.handle()?;
        job.delete()?;
        if job.folder.has(Blob::OutcomeConsumed)? { Ok(()) } else { job.show_training() }
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }

    fn handle(&self) -> Result<Handle> {
        Jobs::current()?.of_run(&self.run).open(&self.id)
    }
}

fn follow(job: &Handle, logs: bool) -> Result<Status> {
    crate::in_kernel::show(&job.record.id);
    job.follow(logs, &mut |event| print(&job.record.name, event))
}

fn await_result(job: &Handle, wanted: &str) -> Result<Box<dyn Read + Send>> {
    let outcome = follow(job, false)?;
    job.folder.mark(Blob::OutcomeConsumed)?;
    // The curves of a job that has failed may be what explains the failure.
    job.show_training()?;
    job.require_success(outcome)?;
    kale_core::files::pull()?;
    if wanted == type_name::<()>() {
        let mut nothing = Vec::new();
        value::write::<_, ()>(&(), &mut nothing)?;
        return Ok(Box::new(io::Cursor::new(nothing)));
    }
    job.folder.open(Blob::Result)?.ok_or_else(|| job.folder.missing(Blob::Result))
}

/// Ignores write errors, since a closed pipe must not abort the wait for a job.
fn print(job: &str, event: JobEvent<'_>) {
    let _ = match event {
        JobEvent::Line(line) => writeln!(io::stdout(), "{line}"),
        JobEvent::Waiting(reason) => writeln!(io::stderr(), "job `{job}` is waiting: {reason}"),
    };
}

impl<T, M> Clone for Job<T, M> {
    fn clone(&self) -> Self {
        let Job { run, id, name, output } = self;
        Job { run: run.clone(), id: id.clone(), name: name.clone(), output: *output }
    }
}

impl<T, M> std::fmt::Debug for Job<T, M> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Job({:?})", self.name)
    }
}

impl<T, M, Any> Store<Any> for Job<T, M> {
    fn walk(walker: &mut TypeWalker) {
        // This flag orders the steps that use one job, so `delete` never runs ahead of `wait`.
        walker.traits.changes_when_used = true;
    }

    fn save(&self, out: &mut Encoder<'_>) -> io::Result<()> {
        [&self.run, &self.id, &self.name].into_iter().try_for_each(|text| out.text(text))
    }

    fn load(input: &mut Decoder<'_>) -> io::Result<Self> {
        Ok(Job { run: input.text()?, id: input.text()?, name: input.text()?, output: PhantomData })
    }
}
