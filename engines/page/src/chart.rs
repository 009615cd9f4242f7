//! Curves as SVG charts. The charts need no style sheet and inherit the text colour, so they also
//! display in a notebook with any theme.

use std::collections::BTreeSet;
use std::fmt::Write;

use kale_core::curves::{Curve, Point};

use crate::{Html, format_number, html};

/// The plot's edges within a picture of 440 by 220.
const LEFT: f64 = 62.0;
const RIGHT: f64 = 424.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 186.0;
const COLOURS: [&str; 6] = ["#3b82f6", "#e08a00", "#a855f7", "#06a5c4", "#e255b0", "#a1785c"];
/// A curve with at most this many points shows each point as a dot.
const FEW_POINTS: usize = 30;
/// The number of columns for downsampling: about the plot's width.
const COLUMNS: usize = 360;
const GRID: &str = "display: grid; grid-template-columns: repeat(auto-fill, minmax(min(380px, 100%), 1fr)); gap: 20px";

/// One chart for each curve name. A validation curve shares the chart of its training curve, and
/// all jobs share the charts.
pub fn charts(curves: &[Curve]) -> Html {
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
    if all.is_empty() { all } else { html!("<div style='{}'>{}</div>", GRID, all) }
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
        // Divide each bound first, since the difference of two large numbers may overflow.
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
            "<path d='M{} {}H{}' stroke='currentColor' opacity='0.25'/>\
             <text x='{}' y='{}' dy='4' text-anchor='end'>{}</text>",
            LEFT,
            y(value),
            RIGHT,
            LEFT - 6.0,
            y(value),
            format_number(Some(value))
        )
    };
    let mark = |step| {
        html!("<text x='{}' y='{}'>{}</text>", x(step), BOTTOM + 15.0, format_number(Some(step)))
    };
    let place = |step: u64, value: f64| format!("{} {}", x(step as f64), y(value));
    let coloured = || curves.iter().zip(COLOURS.into_iter().cycle());
    let has_several_jobs = curves.iter().any(|curve| curve.job != curves[0].job);
    html!(
        "<figure style='margin: 0; break-inside: avoid'>\
         <figcaption style='font-weight: 600'>{}</figcaption>\
         <svg viewBox='0 0 440 220' role='img' aria-label='The curve {}'>\
         <g fill='currentColor' opacity='0.7' font-size='11' text-anchor='middle'>\
         {}{}<text x='{}' y='217'>{}</text></g>{}</svg>\
         <div style='font-size: 12px; text-align: center'>{}</div></figure>\n",
        title,
        title,
        values.ticks().map(level).collect::<Html>(),
        steps.ticks().map(mark).collect::<Html>(),
        LEFT.midpoint(RIGHT),
        if title.starts_with("epoch/") { "epoch" } else { "step" },
        coloured().map(|(curve, colour)| line(&curve.points, colour, place)).collect::<Html>(),
        coloured().map(|(curve, colour)| key(curve, colour, has_several_jobs)).collect::<Html>()
    )
}

/// `place` gives the coordinates of a step and a value.
fn line(points: &[Point], colour: &str, place: impl Fn(u64, f64) -> String) -> Html {
    let points = discernible(points);
    let (mut path, mut dots, mut pen) = (String::new(), String::new(), 'M');
    for (at, point) in points.iter().enumerate() {
        // A value that is not finite leaves a gap.
        let Some(value) = point.value else {
            pen = 'M';
            continue;
        };
        let place = place(point.step, value);
        let is_alone = pen == 'M' && points.get(at + 1).is_none_or(|it| it.value.is_none());
        if is_alone || points.len() <= FEW_POINTS {
            let _ = write!(dots, "M{place}h0");
        }
        let _ = write!(path, "{pen}{place}");
        pen = 'L';
    }
    html!(
        "<g fill='none' stroke='{}' stroke-linecap='round' stroke-linejoin='round'>\
         <path d='{}' stroke-width='1.5'/><path d='{}' stroke-width='6'/></g>",
        colour,
        path,
        dots
    )
}

/// Downsamples `points` to both ends, plus each column's minimum, maximum and first gap. A mean
/// would hide a spike.
fn discernible(points: &[Point]) -> Vec<Point> {
    let Some(last) = points.len().checked_sub(1) else { return Vec::new() };
    let (width, mut kept) = (points.len().div_ceil(COLUMNS), BTreeSet::from([0, last]));
    for start in (0..=last).step_by(width) {
        let mut column = start..points.len().min(start + width);
        let finite = column.clone().filter_map(|at| Some((at, points[at].value?)));
        let order = |a: &(usize, f64), b: &(usize, f64)| a.1.total_cmp(&b.1);
        let extremes = [finite.clone().min_by(order), finite.max_by(order)];
        kept.extend(extremes.into_iter().flatten().map(|(at, _)| at));
        kept.extend(column.find(|&at| points[at].value.is_none()));
    }
    kept.into_iter().map(|at| points[at]).collect()
}

fn key(curve: &Curve, colour: &str, with_job: bool) -> Html {
    let job = curve.job.as_ref().filter(|_| with_job).map(|job| format!("{job}: "));
    html!(
        "<span style='display: inline-block; margin: 0 8px'>\
         <span style='color: {}' aria-hidden='true'>●</span> {}{}, last <b>{}</b></span>",
        colour,
        job.unwrap_or_default(),
        curve.name,
        curve.points.last().map(|point| format_number(point.value)).unwrap_or_default()
    )
}
