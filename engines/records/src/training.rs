//! Model cards and TensorBoard's files.

use std::collections::{BTreeMap, BTreeSet};

use kale_core::curves::save_tensorboard;
use kale_core::model::{self, Card};
use kale_plan::Output;

use super::{History, Record, StepRecord};
use crate::{Error, Result};

/// The subdirectory of a run that TensorBoard opens.
const TENSORBOARD: &str = "tensorboard";

impl Record {
    /// The cards of the models that the run has trained.
    pub fn models(&self) -> Vec<Card> {
        let parts = self.steps.iter().flat_map(StepRecord::parts);
        model::shown_in(&Vec::from_iter(parts.flat_map(|part| part.outputs(model::MIME))))
    }
}

impl StepRecord {
    pub(super) fn outputs(&self, mime: &str) -> impl Iterator<Item = Output> {
        let all = self.shown.outputs.iter().filter(move |it| it.mime == mime);
        all.map(|it| Output { cell: it.cell, mime: it.mime.clone(), data: it.data.to_string() })
    }
}

impl History {
    pub(super) fn save_curves(&self, run: &Record) -> Result<()> {
        let (folder, mut curves) = (self.file(&run.id, TENSORBOARD), run.curves());
        // A directory's name keeps only the start of a label, and none of its punctuation.
        let (mut names, mut taken) = (BTreeMap::new(), BTreeSet::new());
        for label in curves.iter_mut().filter_map(|curve| curve.job.as_mut()) {
            let count = names.len();
            let name = names.entry(label.clone()).or_insert_with(|| {
                let start = String::from_iter(label.chars().take(60)).to_lowercase();
                match taken.insert(start.replace(|it: char| !it.is_alphanumeric(), "_")) {
                    true => label.clone(),
                    false => format!("{}-{label}", count + 1),
                }
            });
            label.clone_from(name);
        }
        save_tensorboard(&folder, &curves).map_err(Error::at(&folder))
    }

    /// A killed run has not saved its curves. Its history may be read-only, so errors are ignored.
    pub(super) fn save_missing_curves(&self, run: &Record) {
        if !self.file(&run.id, TENSORBOARD).exists() {
            let _ = self.save_curves(run);
        }
    }
}
