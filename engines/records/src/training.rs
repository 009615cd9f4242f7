//! Training curves and model cards in a record. Both are stored among the steps' outputs.

use std::collections::BTreeMap;

use kale_core::curves::{self, Curve};
use kale_core::model::{self, Card};
use kale_plan::Output;

use super::{History, Record, StepRecord};
use crate::{Error, Result};

/// The subdirectory of a run that TensorBoard opens.
const TENSORBOARD: &str = "tensorboard";

impl Record {
    /// The curves that the run's cells and jobs have logged, those of unfinished training included.
    /// If several steps log one name, each curve has its step in place of a job.
    pub fn curves(&self) -> Vec<Curve> {
        let (mut of_steps, mut counts) = (Vec::new(), BTreeMap::<String, usize>::new());
        for part in self.parts() {
            let mut own = curves::shown_in(&outputs([part], curves::MIME));
            own.retain(|curve| curve.job.is_none());
            part.shown.curves.extend(&mut own, None);
            own.iter().for_each(|curve| *counts.entry(curve.name.clone()).or_default() += 1);
            of_steps.extend(own.into_iter().map(|curve| (&part.name, curve)));
        }
        let mut of_jobs = curves::shown_in(&outputs(self.parts(), curves::MIME));
        of_jobs.retain(|curve| curve.job.is_some());
        for job in &self.jobs {
            let live = self.job_curves.get(&job.id);
            live.inspect(|live| live.extend(&mut of_jobs, Some(&job.name)));
        }
        let label = |(step, curve): (&String, Curve)| Curve {
            job: (counts[&curve.name] > 1).then(|| step.clone()),
            ..curve
        };
        of_steps.into_iter().map(label).chain(of_jobs).collect()
    }

    /// The cards of the models that the run has trained.
    pub fn models(&self) -> Vec<Card> {
        model::shown_in(&outputs(self.parts(), model::MIME))
    }

    fn parts(&self) -> impl Iterator<Item = &StepRecord> {
        self.steps.iter().flat_map(StepRecord::parts)
    }
}

fn outputs<'a>(parts: impl IntoIterator<Item = &'a StepRecord>, mime: &str) -> Vec<Output> {
    let all = parts.into_iter().flat_map(|part| &part.shown.outputs).filter(|it| it.mime == mime);
    all.map(|it| Output { cell: it.cell, mime: mime.into(), data: it.data.to_string() }).collect()
}

impl History {
    pub(super) fn save_curves(&self, run: &Record) -> Result<()> {
        let folder = self.file(&run.id, TENSORBOARD);
        curves::save_tensorboard(&folder, &run.curves()).map_err(Error::at(&folder))
    }
}
