//! Named series of numbers, such as the loss at each step, and the progress of a loop.
//!
//! Each process collects the curves that it logs. A step emits them as an output of type [`MIME`],
//! so they reach the run's record on every engine. A worker stores them in its job's directory.

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard};

use kale_plan::Output;
use serde::{Deserialize, Serialize};

use crate::lock;
use crate::task::control::{self, Message};

mod live;
mod tensorboard;

pub use live::Sampler;
pub use tensorboard::save_tensorboard;

/// The media type of a JSON list of [`Curve`]s.
pub const MIME: &str = "application/vnd.kale.curves+json";
/// A curve with more points is downsampled evenly when it is exported from its process.
const MOST_POINTS: usize = 10_000;

/// A named series of numbers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Curve {
    /// The job whose worker logged the curve, or `None` if a cell logged it.
    pub job: Option<String>,
    /// The curve's name.
    pub name: String,
    /// The points, in the order in which they were logged.
    pub points: Vec<Point>,
}

/// One point of a curve. In JSON it is `[step, value, time]`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u64, Option<f64>, f64)", into = "(u64, Option<f64>, f64)")]
pub struct Point {
    /// The position on the horizontal axis.
    pub step: u64,
    /// `None` stands for NaN or an infinity.
    pub value: Option<f64>,
    /// When the point was logged, in seconds since 1970.
    pub time: f64,
}

impl Point {
    /// Whether this point was logged after `other`.
    #[doc(hidden)]
    pub fn is_after(&self, other: &Point) -> bool {
        (self.time, self.step) > (other.time, other.step)
    }
}

impl From<(u64, Option<f64>, f64)> for Point {
    fn from((step, value, time): (u64, Option<f64>, f64)) -> Point {
        Point { step, value, time }
    }
}

impl From<Point> for (u64, Option<f64>, f64) {
    fn from(Point { step, value, time }: Point) -> Self {
        (step, value, time)
    }
}

/// The progress of a loop.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The number of completed steps.
    pub done: u64,
    /// The total number of steps, if known.
    pub total: Option<u64>,
    /// A short status, such as `epoch 2/4`.
    pub note: String,
}

struct Logged {
    curves: Vec<Curve>,
    /// The curves of an earlier attempt to which the current attempt has not yet added a point.
    inherited: Vec<String>,
    progress: Option<Progress>,
    changes: u64,
}

fn logged() -> MutexGuard<'static, Logged> {
    static LOGGED: Mutex<Logged> = Mutex::new(Logged {
        curves: Vec::new(),
        inherited: Vec::new(),
        progress: None,
        changes: 0,
    });
    lock(&LOGGED)
}

/// Adds a point to the curve `name`, which goes to the run's record and to TensorBoard. It can be
/// called in any cell and on any worker. `step` may be of any integer type.
///
/// # Panics
///
/// If `step` is negative.
#[track_caller]
pub fn log_curve(name: &str, step: impl TryInto<u64> + Display + Copy, value: impl Into<f64>) {
    let Ok(number) = step.try_into() else {
        panic!("the steps of the curve `{name}` count from 0, so none can be {step}")
    };
    log_point(name, number, value.into());
}

/// The compiler's analysis of effects recognises this function by its name.
#[inline(never)]
fn log_point(name: &str, step: u64, value: f64) {
    let (value, time) = (value.is_finite().then_some(value), crate::now_millis() as f64 / 1000.0);
    logged().add(name, Point { step, value, time });
    live::start_reporting();
}

impl Logged {
    fn add(&mut self, name: &str, point: Point) {
        self.changes += 1;
        let Some(curve) = self.curves.iter_mut().find(|curve| curve.name == name) else {
            return self.curves.push(Curve { job: None, name: name.into(), points: vec![point] });
        };
        if let Some(index) = self.inherited.iter().position(|inherited| inherited == name) {
            self.inherited.swap_remove(index);
            curve.points.retain(|earlier| earlier.step < point.step);
        }
        curve.points.push(point);
    }
}

pub fn set_progress(progress: Progress) {
    let mut logged = logged();
    logged.progress = Some(progress);
    logged.changes += 1;
}

/// Continues the curves of an earlier attempt. Steps that are logged again are replaced.
pub fn inherit(curves: Vec<Curve>) {
    let mut logged = logged();
    logged.inherited = curves.iter().map(|curve| curve.name.clone()).collect();
    logged.curves = curves;
}

/// A counter that increases whenever the result of [`snapshot`] changes.
pub fn changes() -> u64 {
    logged().changes
}

/// All curves that this process has logged, and its progress.
pub fn snapshot() -> (Vec<Curve>, Option<Progress>) {
    let logged = logged();
    (logged.curves.iter().map(Curve::thinned).collect(), logged.progress.clone())
}

/// Removes and returns the curves that this process has logged since the last call.
pub fn take() -> Vec<Curve> {
    std::mem::take(&mut logged().curves).iter().map(Curve::thinned).collect()
}

/// Puts `curves` among the outputs of the running step. Outside a step this does nothing.
pub fn show(curves: &[Curve]) {
    if !curves.is_empty() {
        let data = serde_json::to_string(curves).expect("curves are plain data");
        control::send(&Message::Display { mime: MIME.into(), data });
    }
}

/// The curves among `outputs`. Cells append to a curve. A job's curve is always emitted in full, so
/// the last copy replaces earlier copies.
pub fn shown_in<'a>(outputs: impl IntoIterator<Item = &'a Output>) -> Vec<Curve> {
    let shown = outputs.into_iter().filter(|output| output.mime == MIME);
    let mut curves = Vec::<Curve>::new();
    for new in shown.flat_map(|output| serde_json::from_str::<Vec<Curve>>(&output.data)).flatten() {
        match curves.iter_mut().find(|old| (&old.job, &old.name) == (&new.job, &new.name)) {
            Some(old) if old.job.is_none() => old.points.extend(new.points),
            Some(old) => *old = new,
            None => curves.push(new),
        }
    }
    curves
}

impl Curve {
    fn thinned(&self) -> Curve {
        let points = evenly(&self.points, MOST_POINTS).collect();
        Curve { job: self.job.clone(), name: self.name.clone(), points }
    }
}

/// At most `most` evenly spaced points, among them the first and the last.
fn evenly(points: &[Point], most: usize) -> impl Iterator<Item = Point> {
    let kept = points.len().min(most);
    (0..kept).map(move |index| points[index * (points.len() - 1) / (kept - 1).max(1)])
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn curve(job: Option<&str>, steps: std::ops::Range<u64>) -> Curve {
        let points = steps.map(|step| Point { step, value: Some(0.5), time: 1.0 }).collect();
        Curve { job: job.map(String::from), name: "loss".into(), points }
    }

    #[test]
    fn a_long_curve_keeps_its_ends_and_a_short_one_all() {
        for count in [0, 1, 2, 10_000] {
            assert_eq!(curve(None, 0..count).thinned(), curve(None, 0..count));
        }
        let points = curve(None, 0..25_000).thinned().points;
        assert_eq!((points.len(), points[0].step, points[9_999].step), (10_000, 0, 24_999));
    }

    #[test]
    fn cells_add_to_a_curve_and_a_job_replaces_its_own() {
        let job = Some("job");
        let outputs = [(None, 0..2), (job, 0..2), (None, 2..4), (job, 0..3)].map(|(job, steps)| {
            let data = serde_json::to_string(&[curve(job, steps)]).unwrap();
            Output { cell: 1, mime: MIME.into(), data }
        });
        assert_eq!(shown_in(&outputs), [curve(None, 0..4), curve(job, 0..3)]);
    }

    #[test]
    fn a_restart_replaces_the_steps_that_it_repeats() {
        let (curves, inherited) = (vec![curve(None, 0..9)], vec!["loss".into()]);
        let mut logged = Logged { curves, inherited, progress: None, changes: 0 };
        curve(None, 4..6).points.into_iter().for_each(|point| logged.add("loss", point));
        assert_eq!(logged.curves, [curve(None, 0..6)]);
    }
}
