//! Curves as SVG charts.

use std::fmt::Write;

use kale_core::curves::Curve;

use super::{Html, figure};
use crate::html;

/// The plot's edges within a picture of 440 by 220.
const LEFT: f64 = 62.0;
const RIGHT: f64 = 424.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 186.0;
const COLOURS: usize = 6;
/// A curve with no more points than this shows each as a dot.
const FEW_POINTS: usize = 30;

/// One chart for each name. Validation goes with its training curve, and jobs go together.
pub(super) fn charts(curves: &[Curve]) -> Html {
    let mut groups: Vec<(String, Vec<&Curve>)> = Vec::new();
    for curve in curves {
        let title = curve.name.replace("validation_", "");
        match groups.iter_mut().find(|(other, _)| *other == title) {
            Some((_, group)) => group.push(curve),
            None => groups.push((title, vec![curve])),
        }
    }
    groups.sort_by_key(|(title, _)| !title.contains("loss"));
    let all: Html = groups.iter().map(|(title, group)| chart(title, group)).collect();
    if all.is_empty() { all } else { html!("<div class='charts'>{}</div>", all) }
}

/// A range of values with round ticks.
struct Axis {
    low: f64,
    high: f64,
    tick: f64,
}

impl Axis {
    fn around(values: impl Iterator<Item = f64> + Clone, finest: f64) -> Axis {
        let low = values.clone().reduce(f64::min).unwrap_or(0.0);
        let high = values.reduce(f64::max).unwrap_or(1.0);
        // Each is divided first, since the difference of two large numbers may overflow.
        let wanted = match high / 5.0 - low / 5.0 {
            part if part > high.abs() * 1e-5 && part > f64::MIN_POSITIVE => part,
            _ if high.abs() > 1e-300 => high.abs() / 10.0,
            _ => 1.0,
        };
        let power = 10f64.powf(wanted.log10().floor());
        let round = [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|&it| it >= wanted);
        let tick = round.unwrap_or(10.0 * power).max(finest);
        let (first, last) = ((low / tick).floor(), (high / tick).ceil());
        let margin = if first == last { 1.0 } else { 0.0 };
        Axis { low: first - margin, high: last + margin, tick }
    }

    fn place(&self, value: f64, from: f64, to: f64) -> String {
        let share = (value / self.tick - self.low) / (self.high - self.low);
        format!("{:.1}", from + share * (to - from))
    }

    fn ticks(&self) -> impl Iterator<Item = f64> {
        (self.low as i64..=self.high as i64).map(|count| count as f64 * self.tick)
    }
}

fn chart(title: &str, curves: &[&Curve]) -> Html {
    let points = curves.iter().flat_map(|curve| &curve.points);
    let steps = Axis::around(points.clone().map(|point| point.step as f64), 1.0);
    let values = Axis::around(points.filter_map(|point| point.value), 0.0);
    let x = |step: f64| steps.place(step, LEFT, RIGHT);
    let y = |value: f64| values.place(value, BOTTOM, TOP);

    let level = |value| {
        html!(
            "<path class='grid' d='M{} {}H{}'/><text class='level' x='{}' y='{}'>{}</text>",
            LEFT,
            y(value),
            RIGHT,
            LEFT - 6.0,
            y(value),
            figure(Some(value))
        )
    };
    let mark =
        |step| html!("<text x='{}' y='{}'>{}</text>", x(step), BOTTOM + 15.0, figure(Some(step)));
    let line = |(index, curve): (usize, &&Curve)| {
        let (mut path, mut dots, mut pen) = (String::new(), String::new(), 'M');
        for (at, point) in curve.points.iter().enumerate() {
            // A value that is not finite leaves a gap.
            let Some(value) = point.value else {
                pen = 'M';
                continue;
            };
            let place = format!("{} {}", x(point.step as f64), y(value));
            let is_alone =
                pen == 'M' && curve.points.get(at + 1).is_none_or(|it| it.value.is_none());
            if is_alone || curve.points.len() <= FEW_POINTS {
                let _ = write!(dots, "M{place}h0");
            }
            let _ = write!(path, "{pen}{place}");
            pen = 'L';
        }
        html!(
            "<g class='colour-{}'><path class='line' d='{}'/><path class='line dots' d='{}'/></g>",
            index % COLOURS,
            path,
            dots
        )
    };
    let has_several_jobs = curves.iter().any(|curve| curve.job != curves[0].job);
    let key = |(index, curve): (usize, &&Curve)| {
        let job = curve.job.as_ref().filter(|_| has_several_jobs).map(|job| format!("{job}: "));
        let last = curve.points.last().map(|point| figure(point.value)).unwrap_or_default();
        html!(
            "<li class='colour-{}'>{}{}, last <b>{}</b></li>",
            index % COLOURS,
            job.unwrap_or_default(),
            curve.name,
            last
        )
    };
    html!(
        "<figure><figcaption>{}</figcaption>\
         <svg viewBox='0 0 440 220' role='img' aria-label='The curve {}'>{}{}{}\
         <text x='{}' y='217'>{}</text></svg><ul>{}</ul></figure>\n",
        title,
        title,
        values.ticks().map(level).collect::<Html>(),
        steps.ticks().map(mark).collect::<Html>(),
        curves.iter().enumerate().map(line).collect::<Html>(),
        LEFT.midpoint(RIGHT),
        if title.starts_with("epoch/") { "epoch" } else { "step" },
        curves.iter().enumerate().map(key).collect::<Html>()
    )
}
