//! The median rule: a trial is poor if its best value so far is worse than the median value that
//! the successful trials had at the same step.

use std::collections::BTreeMap;

use kale_core::curves;
use kale_plan::Event;
use kale_plan::live::Samples;
use serde::{Deserialize, Serialize};

use crate::Criterion;

/// A median of fewer trials says too little.
const LEAST_PEERS: usize = 3;
/// No trial is judged within the first fifth of a curve.
const WARM_UP_DIVISOR: u64 = 5;
/// How many points of a successful trial's curve are kept.
const KEPT_POINTS: usize = 50;

/// A trial's curves of one name, by the job or the step that logs each.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Curves(BTreeMap<String, Curve>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Curve {
    points: BTreeMap<u64, Option<f64>>,
    /// Whether training is under way. Stopping a trial after its training would save nothing.
    #[serde(skip)]
    is_growing: bool,
}

impl Curves {
    /// Adds the points of the curve `name` that `event` has.
    pub fn observe(&mut self, name: &str, event: &Event) {
        let live = |samples: &Samples| {
            let samples = samples.get(name).into_iter().flatten();
            Vec::from_iter(samples.map(|&(step, value, _)| (step, value)))
        };
        match event {
            Event::Logged { step, curves } => self.add(step, live(curves), true),
            Event::Job { job, curves } => {
                self.add(&job.name, live(curves), !job.status.has_ended());
            }
            Event::Displayed { step, output } => {
                for curve in curves::shown_in([output]).iter().filter(|it| it.name == name) {
                    let points = curve.points.iter().map(|point| (point.step, point.value));
                    self.add(curve.job.as_ref().unwrap_or(step), points.collect(), false);
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, source: &str, points: Vec<(u64, Option<f64>)>, is_growing: bool) {
        if !points.is_empty() || self.0.contains_key(source) {
            let curve = self.0.entry(source.into()).or_default();
            curve.points.extend(points);
            curve.is_growing = is_growing;
        }
    }

    /// Keeps enough points for comparisons, the last among them.
    pub fn thin(&mut self) {
        for Curve { points, .. } in self.0.values_mut() {
            let (mut left, stride) = (points.len(), points.len().div_ceil(KEPT_POINTS));
            points.retain(|_, _| {
                left -= 1;
                left % stride == 0
            });
        }
    }

    /// Why the trial should stop, if all of its curves that can be judged are poor.
    pub fn verdict(&self, criterion: &Criterion, peers: &[&Curves]) -> Option<String> {
        let mut reason = None;
        for (source, curve) in self.0.iter().filter(|(_, curve)| curve.is_growing) {
            let peers = Vec::from_iter(peers.iter().filter_map(|peer| peer.0.get(source)));
            let Some((step, own, median)) = curve.compare(criterion, &peers) else { continue };
            if own <= median {
                return None;
            }
            let [own, median] = [own, median].map(|cost| criterion.cost(Some(cost)) as f32);
            let own = if own.is_finite() { format!("{own} at best") } else { "not finite".into() };
            let name = &criterion.name;
            reason = Some(format!("at step {step}, `{name}` is {own}, and the median is {median}"));
        }
        reason
    }
}

impl Curve {
    /// The last step, this curve's least cost so far, and the median cost of `peers` at that step.
    fn compare(&self, criterion: &Criterion, peers: &[&Curve]) -> Option<(u64, f64, f64)> {
        let (&step, last) = self.points.last_key_value()?;
        let cost_at_step = |peer: &&Curve| {
            let (&end, _) = peer.points.last_key_value()?;
            let (_, value) = peer.points.range(..=step).next_back()?;
            (end.div_ceil(WARM_UP_DIVISOR)..end).contains(&step).then(|| criterion.cost(*value))
        };
        let mut costs = Vec::from_iter(peers.iter().filter_map(cost_at_step));
        if costs.len() < LEAST_PEERS {
            return None;
        }
        // Of two middle values, the worse one counts.
        let middle = costs.len() / 2;
        let median = *costs.select_nth_unstable_by(middle, f64::total_cmp).1;
        // Training that has diverged does not return to its best value.
        let own = self.points.values().filter(|_| last.is_some()).map(|it| criterion.cost(*it));
        Some((step, own.fold(f64::INFINITY, f64::min), median))
    }
}
