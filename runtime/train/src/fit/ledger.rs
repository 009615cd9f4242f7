//! Steps whose figures are still on the device.
//!
//! To read a number from a GPU is to wait for all its work. So the figures of many steps are read
//! together, and between two readings the host runs ahead.

use candle_core::{Device, Result, Tensor};
use kale_collective::Reduction;

use super::scoring::{Mean, read};
use crate::{Tally, Worker};

/// How many steps may go unread, and so how late a loss of NaN may be noticed.
const MOST_STEPS: usize = 50;

/// One step, as this worker saw it. It has no means if the worker had no examples.
pub(super) struct Entry {
    pub number: usize,
    pub learning_rate: f64,
    pub examples: usize,
    /// The loss is the first.
    pub means: Vec<Mean>,
}

/// Every worker's has the same steps.
#[derive(Default)]
pub(super) struct Ledger(Vec<Entry>);

impl Ledger {
    pub fn add(&mut self, entry: Entry) {
        self.0.push(entry);
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MOST_STEPS
    }

    /// Moves the figures to `tally`, and gives each step with its loss over all workers. This is collective.
    pub fn settle(&mut self, worker: &mut Worker, tally: &mut Tally) -> Result<Vec<(Entry, f64)>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let mut totals = Vec::new();
        for Entry { examples, means, .. } in &self.0 {
            let means = read(means)?;
            tally.add(*examples, &means);
            let loss = means.first().map_or(0.0, |(_, loss)| *loss);
            totals.extend([loss * *examples as f64, *examples as f64]);
        }
        let totals = Tensor::new(totals, &Device::Cpu)?;
        let totals = worker.reduce("the last steps' losses", &totals, Reduction::Sum)?;
        let totals = totals.to_vec1::<f64>()?;
        Ok(self.0.drain(..).zip(totals.chunks(2).map(|sums| sums[0] / sums[1])).collect())
    }
}
