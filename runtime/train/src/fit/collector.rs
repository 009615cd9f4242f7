//! Metrics that are not known to be means, such as recall or an F1 score.
//!
//! Averaging such a metric over batches would be wrong. An epoch's outputs are therefore kept, and
//! each metric is computed once on the outputs of all workers. Outputs that are too large for this,
//! or that differ in shape, are scored in chunks, and each chunk is used to check that the metric
//! is a mean.

use candle_core::{Device, Result};
use kale_macros::RuntimeStore;

use super::predictions::Predictions;
use super::scoring::{adds_up, describe, share, value};
use crate::roles::Score;
use crate::{Tally, Worker, failure};

/// The limit on the kept outputs of all workers together.
pub(super) const MOST_BYTES: usize = 256 << 20;

pub(super) struct Collector {
    scores: Vec<(String, Score)>,
    /// A validation metric that cannot be computed exactly is an error. A training metric becomes
    /// NaN.
    is_validation: bool,
    /// This worker's share of the limit.
    most_bytes: usize,
    pub kept: Kept,
    /// One example from the previous chunk, which is checked together with the next chunk.
    sample: Option<Predictions>,
}

#[derive(Clone, Default, RuntimeStore)]
#[store(stable)]
pub(super) struct Kept {
    /// All batches have the same `Form`.
    batches: Vec<Predictions>,
    bytes: usize,
    /// Whether earlier batches of this epoch have been scored already.
    is_partial: bool,
}

impl Kept {
    /// An empty set of batches. `is_partial` says whether earlier batches of the epoch may have
    /// been scored already.
    pub fn after_earlier_batches(is_partial: bool) -> Kept {
        Kept { is_partial, ..Kept::default() }
    }
}

impl Collector {
    pub fn new(scores: Vec<(String, Score)>, is_validation: bool, most_bytes: usize) -> Collector {
        Collector { scores, is_validation, most_bytes, kept: Kept::default(), sample: None }
    }

    pub fn add(&mut self, batch: &Predictions, device: &Device, tally: &mut Tally) -> Result<()> {
        if self.scores.is_empty() {
            return Ok(());
        }
        let fits = |last: &Predictions| {
            let has_room = self.kept.bytes + batch.bytes() <= self.most_bytes;
            has_room && batch.form().is_some() && batch.form() == last.form()
        };
        if !self.kept.batches.last().is_none_or(fits) {
            self.score_piece(device, tally)?;
        }
        self.kept.bytes += batch.bytes();
        self.kept.batches.push(batch.copied_to(&Device::Cpu)?);
        Ok(())
    }

    /// Adds the batches that a worker had kept when a checkpoint was taken.
    pub fn take_over(&mut self, kept: Kept, device: &Device, tally: &mut Tally) -> Result<()> {
        self.kept.is_partial |= kept.is_partial;
        kept.batches.iter().try_for_each(|batch| self.add(batch, device, tally))
    }

    /// Adds the epoch's metrics to `tally`. This call is collective.
    pub fn finish(&mut self, worker: &mut Worker, tally: &mut Tally) -> Result<()> {
        if self.scores.is_empty() {
            return Ok(());
        }
        let Kept { batches, is_partial, .. } = &self.kept;
        let own = if *is_partial { Some(None) } else { batches.first().map(Predictions::form) };
        let forms = Vec::from_iter(
            worker.gather_values("the outputs' shapes", &own)?.into_iter().flatten(),
        );
        if forms.iter().any(|form| form.is_none() || *form != forms[0]) {
            self.score_piece(worker.device(), tally)?;
        } else if !forms.is_empty() {
            let all = worker.gather_values("the epoch's outputs", batches)?;
            if worker.rank() == 0 {
                let all =
                    Predictions::joined(&in_order_of_steps(all))?.copied_to(worker.device())?;
                for (name, score) in &self.scores {
                    tally.add_weighted(&self.figure(name), value(name, score, &all)?, 1.0);
                }
            }
        }
        self.kept = Kept::default();
        Ok(())
    }

    fn score_piece(&mut self, device: &Device, tally: &mut Tally) -> Result<()> {
        let Kept { batches, .. } =
            std::mem::replace(&mut self.kept, Kept::after_earlier_batches(true));
        let piece = match &batches[..] {
            [] => return Ok(()),
            [only] => only.copied_to(device)?,
            several => Predictions::joined(several)?.copied_to(device)?,
        };
        let mut splits = Vec::new();
        if piece.form().is_some() {
            let (all, first) = (piece.examples(), piece.examples().div_ceil(3));
            if all > 1 {
                splits.push(vec![piece.part(0, first)?, piece.part(first, all - first)?]);
            }
            let earlier = self.sample.replace(piece.part(all - 1, 1)?.copied_to(device)?);
            splits.extend(earlier.and_then(|it| Predictions::cropped_alike(&[it, piece.clone()])));
        }
        for (name, score) in &self.scores {
            let mut whole = value(name, score, &piece)?;
            if whole.is_finite() && !splits.iter().all(|parts| is_mean(name, score, parts)) {
                let cause = format!(
                    "{} is not a mean over examples, and the outputs differ in shape or exceed {} MiB, so it cannot \
                     be computed over all of them. If it is a mean over something else, return `(value, weight)`",
                    describe(name),
                    MOST_BYTES >> 20
                );
                if self.is_validation {
                    return Err(failure(format!("{cause}. Otherwise validate on fewer examples")));
                }
                if !tally.is_nan(name) {
                    println!("note: the training metric is NaN, because {cause}");
                }
                whole = f64::NAN;
            }
            tally.add_weighted(&self.figure(name), whole, piece.examples() as f64);
        }
        Ok(())
    }

    fn figure(&self, name: &str) -> String {
        if self.is_validation { format!("validation_{name}") } else { name.into() }
    }
}

/// Sorts the batches into the order in which a single worker would have seen them.
fn in_order_of_steps(of_ranks: Vec<Vec<Predictions>>) -> Vec<Predictions> {
    let mut numbered =
        Vec::from_iter(of_ranks.into_iter().flat_map(|own| own.into_iter().enumerate()));
    numbered.sort_by_key(|(step, _)| *step);
    numbered.into_iter().map(|(_, batch)| batch).collect()
}

/// Whether the value of `parts` together is the mean of their own values.
fn is_mean(name: &str, score: &Score, parts: &[Predictions]) -> bool {
    let Ok(all) = Predictions::joined(parts) else { return true };
    let whole = value(name, score, &all);
    let sum: Result<f64> = parts.iter().map(|part| share(name, score, part, all.examples())).sum();
    matches!((sum, whole), (Ok(sum), Ok(whole)) if adds_up(sum, whole, all.tolerance(1e-4)))
}
