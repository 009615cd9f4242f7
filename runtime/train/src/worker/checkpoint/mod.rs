//! Checkpoints: one file with everything that the workers need to resume exactly.
//!
//! Tensors are saved and restored a piece at a time, so no worker holds a second copy of the model.

mod directory;
mod format;
mod restore;
mod save;
#[cfg(test)]
mod tests;

use candle_core::{Result, Shape, Tensor};
use candle_nn::VarMap;
use kale_macros::RuntimeStore;

pub(super) use self::format::Origin;
use super::{Figures, Worker};
use crate::optim::Optimizer;
use crate::stored::{from_bytes, to_bytes};
use crate::variables;

/// The prefix of the optimiser's state.
const OPTIMIZER: &str = "optimizer/";
/// The prefix of the tensors that a checkpoint may lack, and that a job may have no use for.
const OPTIONAL: &str = "kale/";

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

/// A variable of a checkpoint.
pub(crate) struct Item {
    name: String,
    /// The shape in the file.
    shape: Shape,
    values: Tensor,
    /// Whether `values` holds only this worker's shard.
    is_sharded: bool,
}

impl Item {
    /// Each of `variables`, with `prefix` before its name.
    pub fn all(prefix: &str, variables: &VarMap) -> Vec<Item> {
        let sorted = variables::sorted(variables).into_iter();
        sorted.map(|(name, variable)| Item::new(format!("{prefix}{name}"), &variable)).collect()
    }

    /// Like [`Item::all`], for variables that a checkpoint may lack.
    pub fn optional(prefix: &str, variables: &VarMap) -> Vec<Item> {
        Item::all(&format!("{OPTIONAL}{prefix}"), variables)
    }

    /// The optimiser's state. Shards are joined in the file, so any number of workers can read it.
    pub fn of_optimizer(optimizer: &Optimizer) -> Vec<Item> {
        let mut items = Item::all(OPTIMIZER, &optimizer.state());
        for (name, parameter) in optimizer.sharded_state() {
            if let Ok(at) = items.binary_search_by(|it| it.name[OPTIMIZER.len()..].cmp(&name)) {
                (items[at].shape, items[at].is_sharded) = (parameter.shape().clone(), true);
            }
        }
        items.push(Item::new(format!("{OPTIONAL}skipped_steps"), optimizer.skipped()));
        items
    }

    fn new(name: String, values: &Tensor) -> Item {
        Item { name, shape: values.shape().clone(), values: values.clone(), is_sharded: false }
    }
}

/// A training loop's state, other than its variables.
pub(crate) struct Extras {
    pub shared: Vec<u8>,
    pub own: Vec<u8>,
}

/// What was restored from a checkpoint, other than the variables.
pub(crate) struct Restored {
    pub format: u32,
    /// Whether the checkpoint is the store's, rather than a file of `.resume_from(…)`.
    pub is_stored: bool,
    pub position: usize,
    /// The number of workers that wrote the checkpoint.
    pub workers: usize,
    pub shared: Vec<u8>,
    /// The [`Extras::own`] of each of those workers that this worker takes over from.
    pub own: Vec<Vec<u8>>,
    /// The optional variables that the checkpoint lacks.
    pub missing: Vec<Tensor>,
}

impl Worker {
    /// Saves rank 0's `weights` and optimiser `state`, and each worker's dropout state and running
    /// statistics. `position` is where the loop will resume, in steps or in epochs.
    ///
    /// The checkpoint is written to the store, for a restart or a resumed run, and to the directory
    /// of `.checkpoint_dir(…)` if that is set.
    pub fn save_checkpoint(
        &mut self,
        position: usize,
        weights: &VarMap,
        state: &VarMap,
    ) -> Result<()> {
        if !self.stores_checkpoints() && self.settings.checkpoints.is_none() {
            return Ok(());
        }
        let extras = Extras { shared: Vec::new(), own: to_bytes(&self.steps_with_data)? };
        self.save_with(position, weights, Item::all(OPTIMIZER, state), extras, true)
    }

    /// Loads this job's last checkpoint, or else the checkpoint of `.resume_from(…)`, and returns
    /// its position. If neither exists, changes nothing and returns 0. After an error, the variables
    /// may hold a part of the checkpoint.
    ///
    /// A checkpoint of another number of workers is loaded only through `.resume_from(…)`, and
    /// with a warning.
    pub fn restore_checkpoint(&mut self, weights: &VarMap, state: &VarMap) -> Result<usize> {
        let Some(restored) = self.restore_with(weights, Item::all(OPTIMIZER, state))? else {
            return Ok(0);
        };
        if let Some(why) = self.other_workers(restored.workers) {
            self.warn(format!("the resumed job may skip or repeat examples, since {why}"));
        }
        // A checkpoint that `distribute` wrote has different extras.
        let steps = restored.own.iter().map(|own| from_bytes::<usize>(own).unwrap_or(0));
        self.steps_with_data = steps.sum();
        Ok(restored.position)
    }

    /// Whether a restart or a later run may use a checkpoint in the store.
    pub(crate) fn stores_checkpoints(&self) -> bool {
        self.artifacts.as_ref().is_some_and(|it| self.may_restart || it.is_resumable())
    }
}
