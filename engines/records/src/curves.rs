//! Assembles a run's curves from its steps' outputs and from the points that were reported live.
//!
//! Each step, each job and each pass of a loop has its own curve, whatever the curve's name.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;

use kale_core::curves::{self, Curve, Point};
use kale_plan::Output;
use kale_plan::live::JobState;

use super::{Record, StepRecord};

/// A curve, and where it comes from.
#[derive(Clone, Debug, PartialEq)]
pub struct PlacedCurve {
    pub curve: Curve,
    /// The step, or the part of a step, that has logged the curve or started its job.
    pub step: String,
    /// The cell that has logged the curve's last point, or has waited for its job; 0 if unknown.
    pub cell: usize,
}

/// The curves of one job.
struct JobCurves<'a> {
    name: String,
    /// The job's state, unless the job belongs to the run from which a step was cached.
    state: Option<&'a JobState>,
    step: &'a str,
    cell: usize,
    curves: Vec<Curve>,
}

impl Record {
    /// The curves that the run's cells and jobs have logged, those of unfinished training included.
    /// No two have the same `name` and `job`: where a name repeats, `job` tells the curves apart.
    pub fn curves(&self) -> Vec<Curve> {
        self.placed_curves().into_iter().map(|placed| placed.curve).collect()
    }

    /// [`Record::curves`], each with its place.
    pub fn placed_curves(&self) -> Vec<PlacedCurve> {
        let parts = Vec::from_iter(self.steps.iter().flat_map(StepRecord::parts));
        let jobs = self.curves_of_jobs(&parts);
        let job_names = counts(jobs.iter().map(|job| job.name.clone()));
        let mut all = Vec::from_iter(parts.iter().flat_map(|part| part.curves_of_cells()));

        let names = counts(all.iter().map(|it| it.curve.name.clone()));
        for own in all.chunk_by_mut(|a, b| a.step == b.step) {
            if own.iter().all(|it| names[&it.curve.name] == 1) {
                continue;
            }
            let places = BTreeSet::from_iter(own.iter().map(|it| (&it.curve.name, it.cell)));
            let names_cells = job_names.contains_key(&own[0].step)
                || counts(places.iter().map(|(name, _)| name)).len() < places.len();
            for PlacedCurve { curve, step, cell } in own {
                curve.job =
                    Some(if names_cells { format!("{step}, cell {cell}") } else { step.clone() });
            }
        }
        for JobCurves { name, state, step, cell, curves } in jobs {
            let state = state.filter(|_| job_names[&name] > 1);
            let job = Some(state.map_or(name, |state| format!("{} ({})", state.name, state.id)));
            for Curve { name, points, .. } in curves {
                let curve = |points| Curve { job: job.clone(), name: name.clone(), points };
                let place = |points| PlacedCurve { curve: curve(points), step: step.into(), cell };
                all.extend(passes(points).into_iter().map(place));
            }
        }
        number_repeats(&mut all);
        all
    }

    /// An output names its job but has no id, so outputs and live reports are matched by their points.
    fn curves_of_jobs<'a>(&'a self, parts: &[&'a StepRecord]) -> Vec<JobCurves<'a>> {
        let mut jobs = Vec::<JobCurves<'a>>::new();
        for part in parts {
            for (cell, curves) in part.outputs(curves::MIME).map(parse) {
                let Some(name) = curves.first().and_then(|curve| curve.job.clone()) else {
                    continue;
                };
                // Each step that waits for a job shows that job's curves once.
                let is_same = |job: &&mut JobCurves<'_>| {
                    let continues = |(old, new): (&Curve, &Curve)| {
                        old.name == new.name && new.points.starts_with(&old.points)
                    };
                    job.name == name
                        && job.step != part.name
                        && job.curves.iter().zip(&curves).all(continues)
                };
                match jobs.iter_mut().find(is_same) {
                    Some(job) => job.curves = curves,
                    None => {
                        jobs.push(JobCurves { name, state: None, step: &part.name, cell, curves })
                    }
                }
            }
        }
        for state in &self.jobs {
            let (Some(live), mut reported) = (self.job_curves.get(&state.id), Vec::new()) else {
                continue;
            };
            live.extend(&mut reported, None);
            let is_same = |job: &JobCurves<'_>| {
                let begins = |shown: &Curve| {
                    let same = reported.iter().find(|it| it.name == shown.name);
                    same.zip(shown.points.first()).is_some_and(|(it, first)| has(&it.points, first))
                };
                job.state.is_none() && job.name == state.name && job.curves.iter().any(begins)
            };
            let index = match jobs.iter().position(is_same) {
                Some(index) => index,
                None if reported.is_empty() => continue,
                None => {
                    let cell = self.part(&state.step).map_or(0, |part| part.shown.cell);
                    let (name, curves) = (state.name.clone(), Vec::new());
                    jobs.push(JobCurves { name, state: None, step: "", cell, curves });
                    jobs.len() - 1
                }
            };
            (jobs[index].state, jobs[index].step) = (Some(state), &state.step);
            live.extend(&mut jobs[index].curves, Some(&state.name));
        }
        jobs
    }
}

impl StepRecord {
    /// A cell continues the curve of an earlier cell if it begins at a later step.
    fn curves_of_cells(&self) -> Vec<PlacedCurve> {
        let mut all = Vec::<PlacedCurve>::new();
        let add = |all: &mut Vec<PlacedCurve>, cell, Curve { name, points, .. }| {
            for points in passes(points) {
                let is_earlier = |it: &&mut PlacedCurve| {
                    it.curve.points.last().is_some_and(|last| last.step < points[0].step)
                };
                match all.iter_mut().rfind(|it| it.curve.name == name).filter(is_earlier) {
                    Some(earlier) => {
                        earlier.curve.points.extend(points);
                        earlier.cell = cell;
                    }
                    None => {
                        let curve = Curve { job: None, name: name.clone(), points };
                        all.push(PlacedCurve { curve, step: self.name.clone(), cell });
                    }
                }
            }
        };
        let mut last_shown = HashMap::new();
        for (cell, curves) in self.outputs(curves::MIME).map(parse) {
            for curve in curves.into_iter().filter(|curve| curve.job.is_none()) {
                last_shown.insert(curve.name.clone(), curve.points.clone());
                add(&mut all, cell, curve);
            }
        }
        let mut reported = Vec::new();
        self.shown.curves.extend(&mut reported, None);
        for mut curve in reported {
            if let Some(shown @ [.., last]) = last_shown.get(&curve.name).map(Vec::as_slice) {
                curve.points.retain(|point| point.time > last.time - INSTANT && !has(shown, point));
            }
            add(&mut all, self.shown.cell, curve);
        }
        all
    }
}

/// Half of the resolution of a point's time. A smaller difference is an error of JSON's parser.
const INSTANT: f64 = 0.0005;

fn parse(output: Output) -> (usize, Vec<Curve>) {
    (output.cell, serde_json::from_str(&output.data).unwrap_or_default())
}

/// Whether `points`, which are in order of time, contain `point`.
fn has(points: &[Point], point: &Point) -> bool {
    let from = points.partition_point(|it| it.time < point.time - INSTANT);
    let rounded = |point: &Point| (point.step, point.value.map(|value| value as f32));
    let mut same_time = points[from..].iter().take_while(|it| it.time < point.time + INSTANT);
    same_time.any(|it| rounded(it) == rounded(point))
}

/// Splits `points` wherever they return to an earlier step, as in a loop over folds. Points that were
/// only logged out of order, as by a parallel loop, are sorted instead.
fn passes(mut points: Vec<Point>) -> Vec<Vec<Point>> {
    let ascends = |a: &Point, b: &Point| a.step <= b.step;
    if points.chunk_by(ascends).count() * 3 > points.len()
        && counts(points.iter().map(|point| point.step)).len() == points.len()
    {
        points.sort_by_key(|point| point.step);
    }
    points.chunk_by(ascends).map(Vec::from).collect()
}

/// Adds `#1`, `#2` and so on to the `job` of curves that nothing else tells apart.
fn number_repeats(all: &mut [PlacedCurve]) {
    let key = |it: &PlacedCurve| (it.curve.job.clone(), it.curve.name.clone());
    let (totals, mut seen) = (counts(all.iter().map(key)), HashMap::new());
    for placed in all.iter_mut().filter(|it| totals[&key(it)] > 1) {
        let number = seen.entry(key(placed)).and_modify(|count| *count += 1).or_insert(1);
        placed.curve.job.iter_mut().for_each(|job| *job += &format!(" #{number}"));
    }
}

fn counts<T: Hash + Eq>(items: impl Iterator<Item = T>) -> HashMap<T, usize> {
    let mut counts = HashMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}
