//! The decisions of a sweep: which trials it runs, when each may start, and which are stopped.
//!
//! This crate does no I/O. The `kale-rs` command and the sweep controller in a pod both drive a
//! [`Sweep`]: they start the trials that it names, and report the trials' events to it.

mod median;
mod sampler;
mod sharing;
mod space;
mod sweep;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
pub use space::{Axis, Domain, Range};
pub use sweep::{Stage, Start, Sweep, Trial};

pub const MOST_TRIALS: usize = 1000;
const USUAL_TRIALS: usize = 20;
const USUAL_PARALLEL: usize = 4;

/// The text of each swept parameter in one trial.
pub type Point = BTreeMap<String, String>;

/// What the user has asked a sweep to do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Search {
    pub axes: Vec<Axis>,
    pub algorithm: Algorithm,
    pub seed: u64,
    /// The most trials. By default a grid is run whole.
    pub trials: Option<usize>,
    /// The most trials that run at once.
    pub parallel: usize,
    /// Whether trials run in parallel even if they may change the same file or server.
    pub ignores_clashes: bool,
    /// The metric that ranks the trials.
    pub objective: Option<Criterion>,
    /// No trial starts once the objective has reached this value.
    pub goal: Option<f64>,
    /// No trial starts once this many have failed.
    pub max_failures: Option<usize>,
    /// The curve by which poor trials are stopped.
    pub stop_by: Option<Criterion>,
    /// The first trials, as the sweep that is resumed has chosen them.
    pub chosen: Vec<Point>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    Grid,
    Random,
    /// The tree-structured Parzen estimator.
    Tpe,
}

/// A metric or a curve, and its better direction.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Criterion {
    pub name: String,
    pub minimizes: bool,
}

impl Criterion {
    /// `value` on a scale where less is better. `None` stands for NaN, which is worst.
    pub fn cost(&self, value: Option<f64>) -> f64 {
        value.map_or(f64::INFINITY, |value| if self.minimizes { value } else { -value })
    }
}

impl Search {
    pub fn new(axes: Vec<Axis>, algorithm: Algorithm) -> Search {
        Search {
            axes,
            algorithm,
            seed: 0,
            trials: None,
            parallel: USUAL_PARALLEL,
            ignores_clashes: false,
            objective: None,
            goal: None,
            max_failures: None,
            stop_by: None,
            chosen: Vec::new(),
        }
    }

    /// Fails if the search cannot be run.
    pub fn check(&self) -> Result<(), String> {
        let mut names = BTreeSet::new();
        for Axis { name, domain } in &self.axes {
            let repeats =
                matches!(domain, Domain::List(all) if BTreeSet::from_iter(all).len() < all.len());
            if !names.insert(name) || repeats {
                return Err(format!("sweep `{name}` once, with each value once"));
            }
            if self.algorithm == Algorithm::Grid && domain.count().is_none() {
                return Err(format!(
                    "a grid cannot cover the range of `{name}`; give the range a step, \
                     or use `--search random` or `--search tpe`"
                ));
            }
        }
        if self.count() > MOST_TRIALS {
            return Err(format!("a sweep has at most {MOST_TRIALS} trials; see --trials"));
        }
        if self.objective.is_none() && (self.algorithm == Algorithm::Tpe || self.goal.is_some()) {
            return Err("the notebook has no metric to optimise; \
                        read one in a cell tagged `pipeline-metrics`"
                .into());
        }
        Ok(())
    }

    /// The number of trials, unless the sweep ends early. No two trials have the same values.
    pub fn count(&self) -> usize {
        let usual = if self.algorithm == Algorithm::Grid { usize::MAX } else { USUAL_TRIALS };
        self.trials.unwrap_or(usual).min(space::size(&self.axes))
    }

    pub fn sweeps(&self, parameter: &str) -> bool {
        self.axes.iter().any(|axis| axis.name == parameter)
    }

    /// Whether `other` chooses its trials in the same way, so that it can continue this search.
    pub fn is_like(&self, other: &Search) -> bool {
        let has_same_axes = self.axes.len() == other.axes.len()
            && self.axes.iter().all(|axis| other.axes.contains(axis));
        has_same_axes
            && (self.algorithm, self.seed) == (other.algorithm, other.seed)
            && (self.algorithm != Algorithm::Tpe || self.objective == other.objective)
    }

    /// Points that hold every listed value and the ends of every range, in all combinations unless
    /// those are too many. A build that suits these points suits every trial.
    pub fn corners(&self) -> Vec<Point> {
        let axes = Vec::from_iter(self.axes.iter().map(Axis::corners));
        match space::size(&axes) {
            size @ ..=MOST_TRIALS => (0..size).map(|index| space::nth(&axes, index)).collect(),
            _ => {
                let longest = axes.iter().filter_map(|axis| axis.domain.count()).max();
                let point = |index| axes.iter().map(|axis| axis.nth(index)).collect();
                (0..longest.unwrap_or(0)).map(point).collect()
            }
        }
    }
}
