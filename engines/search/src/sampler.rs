//! Chooses the values of a sweep's next trial.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tpe::TpeOptimizerBuilder;

use crate::{Algorithm, Axis, Domain, Point, Search, Stage, Trial, space};

/// The model needs this many results. Until it has them, trials are random.
const LEAST_RESULTS: usize = 6;
/// The share of the results that the model takes as good.
const GOOD_SHARE: f64 = 0.15;
/// How often the model, and then chance, may repeat an earlier trial.
const ATTEMPTS: [usize; 2] = [10, 100];

impl Search {
    /// The trial after `earlier`, or `None` while the results that it depends on are missing.
    ///
    /// The model ignores the last `parallel - 1` trials, which may still be running. So the choice
    /// does not depend on the order in which trials end.
    pub(crate) fn next_point(&self, earlier: &[Trial]) -> Option<Point> {
        let index = earlier.len();
        if self.algorithm == Algorithm::Grid {
            return Some(space::nth(&self.axes, index));
        }
        if let Some(point) = self.chosen.get(index) {
            return Some(point.clone());
        }
        let known = &earlier[..(index + 1).saturating_sub(self.parallel)];
        let has_model = self.algorithm == Algorithm::Tpe && known.len() >= LEAST_RESULTS;
        if has_model && !known.iter().all(|trial| trial.stage.has_ended()) {
            return None;
        }
        // Unlike `StdRng`, this generator gives the same numbers in every version of `rand`.
        let stream: u64 = Xoshiro256PlusPlus::seed_from_u64(self.seed).random();
        let rng = &mut Xoshiro256PlusPlus::seed_from_u64(stream.wrapping_add(index as u64));
        let mut axes = Vec::from_iter(&self.axes);
        axes.sort_by_key(|axis| &axis.name);
        let draws = (0..ATTEMPTS.iter().sum()).map(|attempt: usize| {
            let value = |axis: &&Axis| {
                let position = match has_model && attempt < ATTEMPTS[0] {
                    true => self.promising_position(axis, known, rng),
                    false => rng.random(),
                };
                (axis.name.clone(), value_at(axis, position))
            };
            axes.iter().map(value).collect()
        });
        // Chance rarely finds the last few points of a small space.
        let mut points = draws.chain((0..=index).map(|index| space::nth(&self.axes, index)));
        let new = points.find(|point| earlier.iter().all(|trial| trial.values != *point));
        new.or_else(|| Some(space::nth(&self.axes, index)))
    }

    /// A position from 0 to 1 that is common among the good `results`, and rare among the others.
    fn promising_position(
        &self,
        axis: &Axis,
        results: &[Trial],
        rng: &mut Xoshiro256PlusPlus,
    ) -> f64 {
        let (estimator, width) = match &axis.domain {
            Domain::List(values) => (tpe::histogram_estimator(), values.len() as f64),
            Domain::Range(_) => (tpe::parzen_estimator(), 1.0),
        };
        let range = tpe::range(0.0, width).expect("a list is not empty");
        let model = TpeOptimizerBuilder::new().gamma(GOOD_SHARE).build(estimator, range);
        let mut model = model.expect("the share is below 1");
        for trial in results {
            let text = trial.values.get(&axis.name).map_or("", String::as_str);
            let coordinate = match &axis.domain {
                Domain::List(values) => values.iter().position(|it| it == text).map(|it| it as f64),
                Domain::Range(range) => range.position(text),
            };
            let cost = match (trial.stage, &self.objective) {
                (Stage::Succeeded, Some(objective)) => objective.cost(trial.objective),
                (Stage::Stopped, _) => f64::MAX,
                _ => f64::INFINITY,
            };
            // The only errors are for NaN and for values outside the range, which teach nothing.
            let _ = model.tell(coordinate.unwrap_or(f64::NAN), cost);
        }
        match (model.ask(rng), &axis.domain) {
            (Ok(index), Domain::List(_)) => (index + 0.5) / width,
            (Ok(position), Domain::Range(_)) => position,
            (Err(_), _) => rng.random(),
        }
    }
}

fn value_at(axis: &Axis, position: f64) -> String {
    match &axis.domain {
        Domain::List(values) => axis.nth((position * values.len() as f64) as usize).1,
        Domain::Range(range) => range.at(position),
    }
}
