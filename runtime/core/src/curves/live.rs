//! Reports curves while they grow, so that they can be watched, and survive a killed process.

use std::collections::BTreeMap;
use std::sync::Once;
use std::thread;
use std::time::{Duration, Instant};

use kale_plan::live::Samples;

use super::{Curve, Point, evenly, logged};
use crate::task::control::{self, Message};
use crate::{context, trace};

/// The most points of one curve in one report.
const MOST_SAMPLES: usize = 50;

/// Chooses the points of each report.
pub struct Sampler {
    began: Instant,
    /// The last point that was reported, by the name of its curve.
    last: BTreeMap<String, Point>,
}

impl Default for Sampler {
    fn default() -> Self {
        Sampler { began: Instant::now(), last: BTreeMap::new() }
    }
}

impl Sampler {
    /// Some of the points that were added to `curves` since the last call, with the newest.
    pub fn sample(&mut self, curves: &[Curve]) -> Samples {
        let new = |Curve { name, points, .. }: &Curve| {
            let last = self.last.insert(name.clone(), *points.last()?);
            let is_new = |point: &&Point| last.is_none_or(|last| point.is_after(&last));
            let count = points.iter().rev().take_while(is_new).count();
            let chosen = evenly(&points[points.len() - count..], MOST_SAMPLES);
            (count > 0).then(|| (name.clone(), chosen.map(Into::into).collect()))
        };
        curves.iter().filter_map(new).collect()
    }

    /// The time until the next report. It grows, so that days of training give a small record.
    pub fn pause(&self) -> Duration {
        (self.began.elapsed() / 100).clamp(Duration::from_secs(1), Duration::from_secs(30))
    }
}

/// In a task's process, starts the thread that reports the points which cells log.
pub(super) fn start_reporting() {
    static STARTED: Once = Once::new();
    if crate::program::current_task().is_some() {
        STARTED.call_once(|| {
            let _hidden = trace::hide();
            // Without the thread, the curves still arrive when their cell ends.
            let _ = thread::Builder::new().name("kale-curves".into()).spawn(report);
        });
    }
}

fn report() {
    let (_hidden, mut sampler) = (trace::hide(), Sampler::default());
    loop {
        thread::sleep(sampler.pause());
        // While the lock is held, the cell that has logged these points cannot end.
        let logged = logged();
        let (step, curves) = (context::current_step(), sampler.sample(&logged.curves));
        drop(logged);
        if let Some(step) = step.filter(|_| !curves.is_empty()) {
            control::send_unordered(&Message::Logged { step, curves });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::curve;
    use super::*;

    #[test]
    fn a_report_has_only_new_points_and_always_the_newest() {
        let mut sampler = Sampler::default();
        let mut steps = |end| {
            let samples = sampler.sample(&[curve(None, 0..end)]);
            Vec::from_iter(samples.into_values().flatten().map(|(step, ..)| step))
        };
        assert_eq!((steps(0), steps(2), steps(2), steps(3)), (vec![], vec![0, 1], vec![], vec![2]));
        let many = steps(9000);
        assert_eq!((many.len(), many[0], many[49]), (MOST_SAMPLES, 3, 8999));
    }
}
