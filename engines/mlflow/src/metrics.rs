//! Sends the metrics and the points that a run lacks.

use std::collections::{BTreeMap, BTreeSet};

use kale_core::curves::Point;
use serde_json::{Value, json};

use crate::client::{all_pages, integer};
use crate::runs::Run;
use crate::{Client, Report, Result};

const PAGE: &str = "5000";

impl Client {
    pub(crate) fn send_numbers(&self, run: &Run, report: &Report) -> Result<()> {
        let mut missing = Vec::new();
        for (key, &value) in &report.metrics {
            // The time is the same for every sender, so that the server recognises a repetition.
            let place = match run.entry("metrics", key) {
                None => (0, run.time("start_time")),
                Some(latest) if latest["value"].as_f64() == value => continue,
                // A run that is retried in KFP's UI keeps its id.
                Some(latest) => (integer(&latest["step"]), integer(&latest["timestamp"]) + 1),
            };
            missing.push(entry(key, value, place));
        }
        for (key, points) in &report.curves {
            // A database ignores a repeated point, but MLflow's file store would keep both.
            let known = match run.entry("metrics", key) {
                Some(_) => self.history(run, key)?,
                None => Vec::new(),
            };
            missing.extend(lacking(points, &known).map(|it| entry(key, it.value, place_of(it))));
        }
        self.log(run, "metrics", &missing)
    }

    fn history(&self, run: &Run, key: &str) -> Result<Vec<Value>> {
        all_pages("metrics", |token| {
            let mut query = vec![("run_id", run.id()), ("metric_key", key), ("max_results", PAGE)];
            query.extend((!token.is_empty()).then_some(("page_token", token)));
            self.get("metrics/get-history", &query)
        })
    }
}

/// The step, and the time in milliseconds.
fn place_of(point: &Point) -> (i64, i64) {
    (point.step.try_into().unwrap_or(i64::MAX), (point.time * 1e3).round().max(0.0) as i64)
}

fn entry(key: &str, value: Option<f64>, (step, time): (i64, i64)) -> Value {
    let value = value.map_or(json!("NaN"), Value::from);
    json!({"key": key, "value": value, "step": step, "timestamp": time})
}

/// Values are not compared, since a database may round them. Points are sent in order, so of several
/// at one place, the server has the first ones.
fn lacking<'a>(points: &'a [Point], known: &[Value]) -> impl Iterator<Item = &'a Point> + use<'a> {
    let (mut counts, mut seen) = (BTreeMap::<_, isize>::new(), BTreeSet::new());
    for point in known {
        *counts.entry((integer(&point["step"]), integer(&point["timestamp"]))).or_default() += 1;
    }
    points.iter().filter(move |point| {
        let is_new = seen.insert((place_of(point), point.value.map(f64::to_bits)));
        let count = counts.entry(place_of(point)).or_default();
        *count -= isize::from(is_new);
        is_new && *count < 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_points_that_the_server_lacks_are_sent() {
        let points = [(0, 1.0), (1, 2.0), (1, 2.0), (1, 3.0), (2, 4.0)];
        let points = points.map(|(step, value)| Point { step, value: Some(value), time: 1.001 });
        let known = [json!({"timestamp": 1001}), json!({"step": "1", "timestamp": "1001"})];
        let values = lacking(&points, &known).filter_map(|point| point.value);
        assert_eq!(Vec::from_iter(values), [3.0, 4.0]);
    }
}
