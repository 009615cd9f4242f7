//! Reading a checkpoint. Rank 0 relays the file, and each rank takes what it needs.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Cursor, Read};

use candle_core::{Error, Result, Tensor};
use candle_nn::VarMap;
use kale_core::storage::at;
use safetensors::View;

use super::format::{Body, Header, STATE, damaged};
use super::{Item, OPTIONAL, Restored, State, directory};
use crate::optim::Shard;
use crate::stored::from_bytes;
use crate::{Worker, failure, nn, pieces, variables};

/// The most bytes that are relayed at once.
const RELAYED: u64 = 4 << 20;

const STORED: &str = "the job's last checkpoint";

type Source = Box<dyn Read + Send>;

/// A checkpoint that rank 0 has opened.
pub(super) struct Found {
    /// The checkpoint's location, for messages.
    pub place: String,
    header: Header,
    /// What follows the header.
    rest: Source,
}

impl Found {
    fn open(place: String, mut rest: Source) -> Result<Found> {
        let header = Header::read(&mut rest).map_err(|error| cannot_resume(&place, error))?;
        Ok(Found { place, header, rest })
    }

    fn into_parts(self) -> (String, Source) {
        (self.place, Box::new(Cursor::new(self.header.bytes).chain(self.rest)))
    }
}

fn cannot_resume(place: &str, why: impl Display) -> Error {
    failure(format!("cannot resume from {place}: {why}"))
}

impl Worker {
    /// Restores `weights` and `more`, if there is a checkpoint.
    pub(crate) fn restore_with(
        &mut self,
        weights: &VarMap,
        more: Vec<Item>,
    ) -> Result<Option<Restored>> {
        let mut found = None;
        if self.rank() == 0 {
            let stored = self.artifacts.as_ref().map(|it| it.checkpoint().map_err(failure));
            found = self.find_checkpoint(stored.transpose()?.flatten())?;
        }
        let (place, source) = found.map(Found::into_parts).unzip();
        let Some(place) = self.gather_values("the checkpoint's place", &place)?.swap_remove(0)
        else {
            return Ok(None);
        };
        let restored = self.restore(source, place == STORED, weights, more);
        let restored = restored.map_err(|error| cannot_resume(&place, error))?;
        if self.rank() == 0 {
            println!("resuming from {place}, at {}", restored.position);
        }
        Ok(Some(restored))
    }

    /// Chooses the `stored` checkpoint if it fits, or else the one of `.resume_from(…)`.
    pub(super) fn find_checkpoint(&mut self, stored: Option<Source>) -> Result<Option<Found>> {
        let Some(stored) = stored else { return self.given_checkpoint() };
        let stored = Found::open(STORED.into(), stored)?;
        let Some(why) = self.refusal(&stored.header) else { return Ok(Some(stored)) };
        let given = self.given_checkpoint()?;
        // `.resume_from` may name a file of the same job, whose training then does continue.
        if given.as_ref().is_none_or(|it| it.header.job != stored.header.job) {
            self.warn(format!("the earlier job's checkpoint is not used, since {why}"));
        }
        Ok(given)
    }

    /// Why this job must not take over a checkpoint without being asked to.
    fn refusal(&self, header: &Header) -> Option<String> {
        if header.job == self.job_id {
            return None;
        }
        if header.data != self.data_checksum {
            return Some("the examples that were loaded have changed".into());
        }
        header.workers.filter(|_| self.has_own_loop).and_then(|it| self.other_workers(it))
    }

    /// Why a loop of the user's own cannot rely on a position that was reached by these `workers`.
    pub(super) fn other_workers(&self, workers: usize) -> Option<String> {
        (workers != self.size()).then(|| {
            format!(
                "the number of workers has changed from {workers} to {}, and the position in a loop of your own \
                 counts steps of the earlier size",
                self.size()
            )
        })
    }

    /// The checkpoint of `.resume_from(…)`.
    fn given_checkpoint(&self) -> Result<Option<Found>> {
        let Some(given) = &self.settings.resume_from else { return Ok(None) };
        let is_own_directory = directory::is_own(&self.settings, given);
        let path = match directory::newest(given) {
            Some(newest) => newest,
            None if is_own_directory => {
                println!("{} has no checkpoint yet, so the job starts afresh", given.display());
                return Ok(None);
            }
            None if given.is_dir() => {
                return Err(failure(format!(
                    "the folder `{}` of `.resume_from` has no file `checkpoint-POSITION.safetensors`. Name the \
                     `checkpoint_dir` of an earlier job, or one of the folders in its `archive`",
                    given.display()
                )));
            }
            None => given.clone(),
        };
        let file = File::open(&path).map_err(|error| {
            failure(format!(
                "`.resume_from` needs a checkpoint's file or folder: {}",
                at(&path, error)
            ))
        })?;
        let found = Found::open(path.display().to_string(), Box::new(file))?;
        let (old, new) = (&found.header.data, &self.data_checksum);
        if !old.is_empty() && !new.is_empty() && old != new {
            return Err(cannot_resume(
                &found.place,
                "the examples that were loaded have changed. To take only its weights, use `start_from`; \
                 to start from the beginning, remove `.resume_from`",
            ));
        }
        Ok(Some(found))
    }

    fn restore(
        &mut self,
        source: Option<Source>,
        is_stored: bool,
        weights: &VarMap,
        more: Vec<Item>,
    ) -> Result<Restored> {
        let items = Vec::from_iter(Item::all("", weights).into_iter().chain(more));
        let shard @ Shard { rank, size } = self.shard();
        let mut file = Relay { worker: self, source, piece: Cursor::default() };
        let header = Header::read(&mut file)?;
        let missing = compare(&header, &items)?;
        let state = read_tensors(&header, &mut file, &items, shard)?;
        let State { position, history, shared, ranks } = from_bytes(&state)?;

        // A rank that did not exist starts with the running statistics of one that did.
        let workers = ranks.len();
        let like = rank.checked_rem(workers).map(|at| &ranks[at]).ok_or_else(damaged)?;
        let mut dropout = like.dropout;
        if rank >= workers {
            dropout[1] = rank as u64;
        }
        nn::set_dropout_state(dropout);
        for (name, variable) in variables::sorted(weights) {
            if let Some((_, saved)) = like.statistics.iter().find(|it| it.0 == name) {
                variable.set(&saved.to_device(variable.device())?)?;
            }
        }
        (self.history, self.held) = (history, header.held);
        self.parent =
            if header.job == self.job_id { header.parent } else { Some((header.job, position)) };
        let own = ranks.into_iter().skip(rank).step_by(size).map(|it| it.of_loop).collect();
        Ok(Restored { format: header.format, is_stored, position, workers, shared, own, missing })
    }
}

/// Fails unless the file has the variables of `items`. Returns the optional ones that it lacks.
fn compare(header: &Header, items: &[Item]) -> Result<Vec<Tensor>> {
    let mut saved: HashMap<_, _> = header.tensors.iter().map(|(name, it)| (name, it)).collect();
    let mut missing = Vec::new();
    for Item { name, shape, values, .. } in items {
        match saved.remove(name) {
            Some(it) if it.shape == shape.dims() && it.dtype == View::dtype(values) => {}
            None if name.starts_with(OPTIONAL) => missing.push(values.clone()),
            _ => {
                return Err(failure(format!(
                    "it has no `{name}` of shape {:?} and type {:?}, so {OF_ANOTHER}",
                    shape.dims(),
                    values.dtype()
                )));
            }
        }
    }
    match saved.keys().filter(|name| !name.starts_with(OPTIONAL)).min() {
        Some(name) => Err(failure(format!("it has a `{name}`, so {OF_ANOTHER}"))),
        None => Ok(missing),
    }
}

const OF_ANOTHER: &str = "it is of another model or optimiser, or other parameters were trained. \
    To take only its weights, use `start_from`";

/// Sets the variables of `items`, and returns the serialised [`State`].
fn read_tensors(
    header: &Header,
    file: &mut dyn Read,
    items: &[Item],
    shard: Shard,
) -> Result<Vec<u8>> {
    let items: HashMap<_, _> = items.iter().map(|item| (&item.name, item)).collect();
    let (mut body, mut state) = (Body::new(header, file), Vec::new());
    for (name, info) in &header.tensors {
        let Some(item) = items.get(name) else {
            for piece in pieces::split(info.data_offsets.0..info.data_offsets.1) {
                let bytes = body.read(name, piece.len())?;
                state.extend(bytes.iter().filter(|_| name == STATE));
            }
            continue;
        };
        let (count, width) = (item.shape.elem_count(), item.values.dtype().size_in_bytes());
        let own = if item.is_sharded { shard.range(count) } else { 0..count };
        for piece in [0..own.start, own.clone(), own.end..count].into_iter().flat_map(pieces::split)
        {
            let bytes = body.read(name, piece.len() * width)?;
            if own.contains(&piece.start) {
                pieces::write(&item.values, piece.start - own.start, &bytes)?;
            }
        }
    }
    body.finish().map(|()| state)
}

/// Gives every rank the bytes of rank 0's `source`. All ranks must make the same reads.
struct Relay<'a> {
    worker: &'a mut Worker,
    source: Option<Source>,
    piece: Cursor<Vec<u8>>,
}

impl Relay<'_> {
    fn next_piece(&mut self) -> Result<Vec<u8>> {
        const WHAT: &str = "the checkpoint";
        let mut piece = Vec::new();
        if let Some(source) = &mut self.source {
            source.take(RELAYED).read_to_end(&mut piece)?;
        }
        piece.resize(self.worker.gather_values(WHAT, &piece.len())?[0], 0);
        self.worker.collective(|group| group.broadcast(WHAT, &mut piece, 0)).map(|()| piece)
    }
}

impl Read for Relay<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 {
            let piece = self.next_piece().map_err(|error| io::Error::other(error.to_string()))?;
            self.piece = Cursor::new(piece);
        }
        self.piece.read(buffer)
    }
}
