//! Writing a checkpoint. Rank 0 writes, and the other ranks send it their shards as it goes.

use std::cmp::Reverse;
use std::io;

use candle_core::Result;
use candle_nn::VarMap;
use safetensors::View;

use super::{Extras, Item, OfRank, State, directory, format};
use crate::optim::Shard;
use crate::stored::to_bytes;
use crate::worker::finite;
use crate::{Worker, failure, nn, pieces, variables};

/// Takes the next bytes of a file.
type Out<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// A checkpoint that is ready to be written.
struct Contents {
    position: usize,
    items: Vec<Item>,
    /// The serialised [`State`].
    state: Vec<u8>,
}

impl Worker {
    /// Saves `weights` and `more` in the store and, with `to_directory`, in any `checkpoint_dir`.
    pub(crate) fn save_with(
        &mut self,
        position: usize,
        weights: &VarMap,
        more: Vec<Item>,
        Extras { shared, own }: Extras,
        to_directory: bool,
    ) -> Result<()> {
        finite::check(weights)?;
        let mut artifacts = self.artifacts.clone().filter(|_| self.stores_checkpoints());
        if let Some(store) = &artifacts {
            // A resumed job does not log the steps before the checkpoint again.
            let saved = store
                .save_curves()
                .and_then(|()| store.save_inputs(&|path| directory::holds(&self.settings, path)));
            // Without every worker's inputs, a later job could not tell whether the checkpoint fits.
            if !self.have_all_stored(saved.err().map(|error| error.to_string()))? {
                artifacts = None;
            }
        }
        if artifacts.is_none() && !(to_directory && self.settings.checkpoints.is_some()) {
            return Ok(());
        }
        let mut items = Item::all("", weights);
        let statistics = items.iter().filter(|it| variables::is_statistic(&it.name));
        let statistics = statistics.map(|it| (it.name.clone(), it.values.detach())).collect();
        let own = OfRank { dropout: nn::dropout_state(), statistics, of_loop: own };
        let ranks = self.gather_values(&format!("the checkpoint at {position}"), &own)?;
        items.extend(more);
        // In this order every tensor is aligned, which readers that map the file need.
        items.sort_by_key(|it| Reverse(it.values.dtype().size_in_bytes()));
        if self.rank() > 0 {
            let mut shards = items.iter().filter(|item| item.is_sharded);
            return shards.try_for_each(|item| self.write_item(item, &mut |_| Ok(())));
        }
        let state = to_bytes(&State { position, history: self.history.clone(), shared, ranks })?;
        let contents = Contents { position, items, state };
        let Some(artifacts) = artifacts else {
            return self.write(&contents, to_directory, &mut |_| Ok(()));
        };

        // The other ranks send their shards exactly once, whatever happens to the store.
        let mut written = None;
        let stored = artifacts.save_checkpoint(&mut |blob| {
            let mut stored = Ok(());
            let outcome = written.insert(self.write(&contents, to_directory, &mut |bytes| {
                if stored.is_ok() {
                    stored = blob.write_all(bytes);
                }
                Ok(())
            }));
            if outcome.is_ok() { stored } else { Err(io::ErrorKind::Other.into()) }
        });
        written.unwrap_or_else(|| self.write(&contents, to_directory, &mut |_| Ok(())))?;
        stored.or_else(|error| self.go_on_without_store(&error.to_string()))
    }

    /// Whether no worker has an `error` from the store. This call is collective.
    pub(super) fn have_all_stored(&mut self, error: Option<String>) -> Result<bool> {
        let errors = self.gather_values("whether a checkpoint can be stored", &error)?;
        match errors.into_iter().flatten().next() {
            Some(error) => self.go_on_without_store(&error).map(|()| false),
            None => Ok(true),
        }
    }

    /// Only a job that may restart depends on the store's checkpoint.
    fn go_on_without_store(&mut self, error: &str) -> Result<()> {
        if self.may_restart {
            return Err(failure(error));
        }
        self.warn(format!("a checkpoint for `--resume` was not stored: {error}"));
        Ok(())
    }

    /// Passes the file to `out` and, with `to_directory`, also writes it to any `checkpoint_dir`.
    fn write(&mut self, contents: &Contents, to_directory: bool, out: Out<'_>) -> Result<()> {
        let Some(path) = self.settings.checkpoints.clone().filter(|_| to_directory) else {
            return self.write_file(contents, out);
        };
        let (origin, parent) = ((self.job_id.clone(), contents.position), self.parent.clone());
        let kept = self.settings.checkpoints_kept;
        Ok(directory::write(&path, kept, &origin, parent.as_ref(), &mut |file| {
            let both = &mut |bytes: &[u8]| file.write_all(bytes).map_err(failure).and(out(bytes));
            self.write_file(contents, both).map_err(|error| io::Error::other(error.to_string()))
        })?)
    }

    fn write_file(&mut self, Contents { items, state, .. }: &Contents, out: Out<'_>) -> Result<()> {
        let tensors = items
            .iter()
            .map(|it| (it.name.clone(), View::dtype(&it.values), it.shape.dims().into()));
        let (header, mut sum) =
            (format::header(tensors, state.len(), self)?, crc32fast::Hasher::new());
        let mut summed = |bytes: &[u8]| {
            sum.update(bytes);
            out(bytes)
        };
        summed(&header)?;
        items.iter().try_for_each(|item| self.write_item(item, &mut summed))?;
        summed(state)?;
        out(&sum.finalize().to_le_bytes())
    }

    /// This call is collective if the item is sharded.
    fn write_item(&mut self, item: &Item, out: Out<'_>) -> Result<()> {
        let (count, values) = (item.shape.elem_count(), &item.values);
        if !item.is_sharded {
            return pieces::split(0..count).try_for_each(|it| out(&pieces::read(values, it)?));
        }
        let what = format!("`{}` for a checkpoint", item.name);
        for rank in 0..self.size() {
            for piece in pieces::split(0..Shard { rank, size: self.size() }.range(count).len()) {
                let mut bytes = match rank == self.rank() {
                    true => pieces::read(values, piece)?,
                    false => vec![0; piece.len() * values.dtype().size_in_bytes()],
                };
                if rank > 0 {
                    self.collective(|group| group.broadcast(&what, &mut bytes, rank))?;
                }
                out(&bytes)?;
            }
        }
        Ok(())
    }
}
