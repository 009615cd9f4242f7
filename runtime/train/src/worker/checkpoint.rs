//! Checkpoints: one safetensors file with everything that the workers need to resume exactly.
//!
//! The weights keep their own names, and the optimiser's state has the prefix [`OPTIMIZER`]. The
//! tensor [`STATE`] holds a serialised [`State`]. The metadata has the format's version, the job's
//! id, and a CRC-32 of all tensors. Format 1 has no job id, and different [`Extras`] for the
//! training loop of `distribute`.

use std::collections::{BTreeMap, HashMap};
use std::fs;

use candle_core::{Device, Result, Tensor};
use candle_nn::VarMap;
use kale_core::storage::at;
use kale_macros::RuntimeStore;
use safetensors::{SafeTensors, View};

use super::{Figures, Worker, checkpoint_dir, finite};
use crate::stored::{from_bytes, to_bytes};
use crate::{failure, nn, variables};

const VERSION: u32 = 2;
const VERSION_KEY: &str = "kale_checkpoint";
const CHECKSUM_KEY: &str = "crc32";
pub(super) const JOB_KEY: &str = "job";
const OPTIMIZER: &str = "optimizer/";
const STATE: &str = "kale/state";

#[derive(RuntimeStore)]
#[store(stable)]
struct State {
    position: usize,
    history: Vec<Figures>,
    /// The training loop's state that is the same on all workers.
    shared: Vec<u8>,
    ranks: Vec<OfRank>,
}

/// The state that differs between workers.
#[derive(RuntimeStore)]
#[store(stable)]
struct OfRank {
    dropout: [u64; 4],
    /// The running statistics of batch normalisation.
    statistics: Vec<(String, Tensor)>,
    of_loop: Vec<u8>,
}

/// A training loop's state, other than its variables.
pub(crate) struct Extras {
    pub shared: Vec<u8>,
    pub own: Vec<u8>,
}

/// What was restored from a checkpoint, other than the variables.
pub(crate) struct Restored {
    pub format: u32,
    pub position: usize,
    pub extras: Extras,
}

impl Worker {
    /// Saves rank 0's `weights` and optimiser `state`, and each worker's dropout state and running
    /// statistics. `position` is where the loop will resume, in steps or in epochs.
    ///
    /// The checkpoint is written to the store if the job may restart, and to the directory of
    /// `.checkpoint_dir(…)` if that is set.
    pub fn save_checkpoint(
        &mut self,
        position: usize,
        weights: &VarMap,
        state: &VarMap,
    ) -> Result<()> {
        let steps = self.steps_with_data;
        let extras = || Ok(Extras { shared: Vec::new(), own: to_bytes(&steps)? });
        self.save_with(position, weights, state, extras)
    }

    /// Loads this job's last checkpoint, or else the checkpoint of `.resume_from(…)`, and returns
    /// its position. If neither exists, changes nothing and returns 0.
    pub fn restore_checkpoint(&mut self, weights: &VarMap, state: &VarMap) -> Result<usize> {
        let Some(Restored { position, extras, .. }) = self.restore_with(weights, state)? else {
            return Ok(0);
        };
        // A checkpoint that `distribute` wrote has different extras.
        self.steps_with_data = from_bytes(&extras.own).unwrap_or(0);
        Ok(position)
    }

    pub(crate) fn save_with(
        &mut self,
        position: usize,
        weights: &VarMap,
        state: &VarMap,
        extras: impl FnOnce() -> Result<Extras>,
    ) -> Result<()> {
        let artifacts = self.artifacts.clone().filter(|_| self.may_restart);
        if artifacts.is_none() && self.settings.checkpoints.is_none() {
            return Ok(());
        }
        finite::check(weights)?;
        // Save the curves now, because a resumed job does not log the steps before the checkpoint
        // again.
        artifacts.iter().try_for_each(|artifacts| artifacts.save_curves()).map_err(failure)?;
        let Extras { shared, own } = extras()?;
        let statistics =
            named(weights, "").filter(|(name, _)| variables::is_statistic(name)).collect();
        let own = OfRank { dropout: nn::dropout_state(), statistics, of_loop: own };
        let ranks = self.gather_values(&format!("the checkpoint at {position}"), &own)?;
        if self.rank() > 0 {
            return Ok(());
        }
        let rest = to_bytes(&State { position, history: self.history.clone(), shared, ranks })?;
        let rest = (STATE.to_owned(), Tensor::new(rest, &Device::Cpu)?);
        let file = pack(
            named(weights, "").chain(named(state, OPTIMIZER)).chain([rest]).collect(),
            &self.job_id,
        )?;
        checkpoint_dir::write(&self.settings, &self.job_id, position, &file)?;
        artifacts.iter().try_for_each(|artifacts| artifacts.save_checkpoint(&file)).map_err(failure)
    }

    pub(crate) fn restore_with(
        &mut self,
        weights: &VarMap,
        state: &VarMap,
    ) -> Result<Option<Restored>> {
        let found = if self.rank() == 0 { self.find_checkpoint()? } else { None };
        let (source, mut file) = found.unwrap_or_default();
        let (source, length) =
            self.gather_values("the checkpoint's place", &(source, file.len()))?.swap_remove(0);
        if source.is_empty() {
            return Ok(None);
        }
        file.resize(length, 0);
        self.collective(|group| group.broadcast("the checkpoint", &mut file, 0))?;
        let restored = self.restore(&file, weights, state);
        let restored =
            restored.map_err(|error| failure(format!("cannot resume from {source}: {error}")))?;
        if self.rank() == 0 {
            println!("resuming from {source}, at {}", restored.position);
        }
        Ok(Some(restored))
    }

    /// Returns a description of the checkpoint's location, and its content.
    fn find_checkpoint(&self) -> Result<Option<(String, Vec<u8>)>> {
        if let Some(artifacts) = self.artifacts.as_ref().filter(|_| self.attempt > 0)
            && let Some(file) = artifacts.checkpoint().map_err(failure)?
        {
            return Ok(Some(("the job's last checkpoint".into(), file)));
        }
        let Some(path) = &self.settings.resume_from else { return Ok(None) };
        let file = fs::read(path).map_err(|error| {
            failure(format!("`.resume_from` needs a checkpoint's file: {}", at(path, error)))
        })?;
        Ok(Some((path.display().to_string(), file)))
    }

    fn restore(&mut self, file: &[u8], weights: &VarMap, state: &VarMap) -> Result<Restored> {
        let (format, mut tensors) = unpack(file)?;
        let rest = tensors.remove(STATE).ok_or_else(damaged)?;
        let State { position, history, shared, mut ranks } = from_bytes(&rest.to_vec1()?)?;
        if ranks.len() != self.size() {
            return Err(failure(format!(
                "it is of {} workers, and this job has {}",
                ranks.len(),
                self.size()
            )));
        }
        let own = ranks.swap_remove(self.rank());
        tensors.extend(own.statistics);
        for (prefix, variables) in [("", weights), (OPTIMIZER, state)] {
            for (name, variable) in variables::sorted(variables) {
                let name = format!("{prefix}{name}");
                let saved = tensors.remove(&name).filter(|saved| saved.dims() == variable.dims());
                let saved = saved.ok_or_else(|| {
                    failure(format!(
                        "it has no `{name}` of shape {:?}, so it is of another model or optimiser",
                        variable.dims()
                    ))
                })?;
                variable.set(&saved.to_device(variable.device())?)?;
            }
        }
        if let Some(name) = tensors.keys().min() {
            return Err(failure(format!(
                "it has a `{name}`, so it is of another model or optimiser"
            )));
        }
        nn::set_dropout_state(own.dropout);
        self.history = history;
        Ok(Restored { format, position, extras: Extras { shared, own: own.of_loop } })
    }
}

fn named<'a>(
    variables: &VarMap,
    prefix: &'a str,
) -> impl Iterator<Item = (String, Tensor)> + use<'a> {
    let sorted = variables::sorted(variables).into_iter();
    sorted.map(move |(name, variable)| (format!("{prefix}{name}"), variable.as_detached_tensor()))
}

fn pack(tensors: HashMap<String, Tensor>, job: &str) -> Result<Vec<u8>> {
    let metadata = [
        (VERSION_KEY, VERSION.to_string()),
        (JOB_KEY, job.into()),
        (CHECKSUM_KEY, checksum(&tensors)),
    ];
    Ok(safetensors::serialize(
        tensors,
        Some(metadata.map(|(key, value)| (key.into(), value)).into()),
    )?)
}

/// Returns the format's version and the tensors.
fn unpack(file: &[u8]) -> Result<(u32, HashMap<String, Tensor>)> {
    let (_, header) = SafeTensors::read_metadata(file).map_err(|_| damaged())?;
    let field = |key: &str| header.metadata().as_ref()?.get(key);
    let format = match field(VERSION_KEY).and_then(|version| version.parse::<u32>().ok()) {
        Some(format @ 1..=VERSION) => format,
        Some(version) => {
            return Err(failure(format!(
                "it has format {version}, and this kale-rs reads format {VERSION}: upgrade kale-rs"
            )));
        }
        None => return Err(failure("it holds tensors, but is no checkpoint")),
    };
    let tensors =
        candle_core::safetensors::load_buffer(file, &Device::Cpu).map_err(|_| damaged())?;
    if field(CHECKSUM_KEY) == Some(&checksum(&tensors)) {
        Ok((format, tensors))
    } else {
        Err(damaged())
    }
}

fn checksum(tensors: &HashMap<String, Tensor>) -> String {
    let mut sum = crc32fast::Hasher::new();
    for (name, tensor) in BTreeMap::from_iter(tensors) {
        sum.update(name.as_bytes());
        sum.update(&tensor.data());
    }
    format!("{:08x}", sum.finalize())
}

fn damaged() -> candle_core::Error {
    failure("it is damaged or cut short; use an earlier one")
}
