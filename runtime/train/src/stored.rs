//! Serialisation of arguments, results and checkpoints.

use std::io::{self, Read};

use candle_core::Result;
use kale_core::value::{self, Store};
use kale_jobs::Spec;

use crate::{Worker, failure};

/// The marker type under which arguments and results are serialised.
pub struct Travels;

kale_core::store_candle!(Travels, candle_core, leaves_gpu = true);

pub(crate) fn to_bytes<T: Store<Travels>>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    value::write(value, &mut bytes)?;
    Ok(bytes)
}

pub(crate) fn from_bytes<T: Store<Travels>>(mut bytes: &[u8]) -> Result<T> {
    Ok(value::read(&mut bytes)?)
}

/// A value that the job's folder holds, so that a worker can decode it from a stream.
#[derive(Clone, kale_macros::RuntimeStore)]
pub(crate) struct Argument {
    sha256: String,
}

impl Argument {
    /// Adds `value` to the arguments of `job`.
    pub fn add(value: &impl Store<Travels>, job: &mut Spec) -> Result<Argument> {
        let bytes = to_bytes(value)?;
        let sha256 = kale_core::digest::copy(&bytes[..], io::sink())?.sha256;
        job.arguments.insert(sha256.clone(), bytes);
        Ok(Argument { sha256 })
    }

    pub fn open(&self, worker: &Worker) -> Result<Box<dyn Read + Send>> {
        let job = worker.artifacts.as_ref().ok_or_else(|| failure("only a job has arguments"))?;
        job.argument(&self.sha256).map_err(failure)
    }
}
