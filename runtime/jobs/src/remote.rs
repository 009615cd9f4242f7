//! The cluster backend as a notebook's program sees it: every call is a request to the agent.

use std::io;

use kale_core::agent::{self, Connection, Service};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::backend::{Backend, Place, Record, Update, Watch};
use crate::{Compute, Result};

/// The agent's mode that calls [`serve`].
pub const MODE: &str = "serve-jobs";

/// A method of [`Backend`], with its arguments.
#[derive(Serialize, Deserialize)]
enum Request {
    Place(String, String, Compute),
    Start(Record),
    Watch(Record, bool),
    Log(Record, usize),
    Remove(Record),
}

pub(crate) struct ThroughAgent;

/// A request in progress. Each has an agent of its own, which sees the variables that cells have
/// set, such as `KALE_WORKER_IMAGE`.
struct Call {
    connection: Connection,
    _service: Service,
}

impl Call {
    fn new(request: Request) -> Result<Call> {
        let service = Service::start(&[MODE])?;
        Ok(Call { connection: service.request(&request)?, _service: service })
    }

    fn result<T: DeserializeOwned>(&mut self) -> Result<T> {
        Ok(self.connection.result()?)
    }
}

impl Backend for ThroughAgent {
    fn place(&self, name: &str, unique: &str, compute: &Compute) -> Result<Place> {
        Call::new(Request::Place(name.into(), unique.into(), compute.clone()))?.result()
    }

    fn start(&self, job: &Record) -> Result<()> {
        Call::new(Request::Start(job.clone()))?.result()
    }

    fn watch(&self, job: &Record, logs: bool) -> Result<Box<dyn Watch>> {
        Ok(Box::new(Call::new(Request::Watch(job.clone(), logs))?))
    }

    fn log(&self, job: &Record, host: usize) -> Result<Vec<String>> {
        Call::new(Request::Log(job.clone(), host))?.result()
    }

    fn remove(&self, job: &Record) -> Result<()> {
        Call::new(Request::Remove(job.clone()))?.result()
    }
}

impl Watch for Call {
    fn next(&mut self) -> Result<Update> {
        self.result()
    }
}

/// Serves `backend` to the program that has started this process.
pub fn serve(backend: &dyn Backend) -> io::Result<()> {
    agent::serve(|request, mut program| match request {
        Request::Place(name, unique, compute) => {
            program.reply(backend.place(&name, &unique, &compute))
        }
        Request::Start(job) => program.reply(backend.start(&job)),
        Request::Watch(job, logs) => match backend.watch(&job, logs) {
            Ok(mut watch) => loop {
                program.reply(watch.next())?;
            },
            failed => program.reply(failed.map(drop)),
        },
        Request::Log(job, host) => program.reply(backend.log(&job, host)),
        Request::Remove(job) => program.reply(backend.remove(&job)),
    })
}
