//! A chart of several curves.

use std::collections::BTreeSet;
use std::fmt::Write;

use kale_core::curves::Point;

use super::axis::{Axis, Plot};
use super::{COLOURS, Figure, GREY, key};
use crate::{Html, format_number, html};

/// A curve with at most this many points shows each point as a dot.
const FEW_POINTS: usize = 30;
/// The most columns for downsampling one curve: about the plot's width.
const COLUMNS: usize = 360;
/// The columns that all curves of a chart share, which limits the size of a page.
const ALL_COLUMNS: usize = 20_000;

/// One line of a chart.
pub struct Series<'a> {
    pub label: String,
    pub points: &'a [Point],
}

impl Series<'_> {
    fn about(&self) -> Html {
        let last = self.points.last().map(|point| format_number(point.value)).unwrap_or_default();
        html!("{}, last <b>{}</b>", self.label, last)
    }
}

impl Figure {
    /// A chart of the curves that are called `name`. If there are more series than colours, only
    /// the first `highlighted` have a colour of their own.
    pub fn of_lines(name: &str, series: &[Series<'_>], highlighted: usize) -> Figure {
        let points = series.iter().flat_map(|series| series.points);
        let plot = Plot::new(
            Axis::linear(points.clone().map(|point| point.step as f64), 1.0),
            Axis::linear(points.filter_map(|point| point.value), 0.0),
        );
        let count = if series.len() > COLOURS.len() { highlighted } else { series.len() };
        let (coloured, others) = series.split_at(count.min(COLOURS.len()));
        let opacity = (3.0 / (others.len() as f64).sqrt()).clamp(0.12, 0.5);
        let grey = others.iter().map(|it| {
            let look = html!("stroke='{}' stroke-opacity='{}'", GREY, format!("{opacity:.2}"));
            line(&plot, it, &thinned(it.points, series.len()), false, look)
        });
        // The first series is drawn last, over all others.
        let lines = coloured.iter().zip(COLOURS).rev().map(|(it, colour)| {
            let has_dots = it.points.len() <= FEW_POINTS;
            line(&plot, it, &thinned(it.points, 1), has_dots, html!("stroke='{}'", colour))
        });
        let axes = plot.axes(if name.contains("epoch/") { "epoch" } else { "step" });
        let keys = coloured.iter().zip(COLOURS).map(|(it, colour)| key(colour, it.about()));
        let list = others.iter().map(|it| html!("<div>{}</div>", it.about()));
        let list = (!others.is_empty()).then(|| {
            html!(
                "<details><summary>{} more, in grey</summary>\
                 <div style='max-height: 12em; overflow: auto'>{}</div></details>",
                others.len(),
                list.collect::<Html>()
            )
        });
        Figure {
            title: name.into(),
            drawing: [axes].into_iter().chain(grey).chain(lines).collect(),
            legend: keys.chain(list).collect(),
        }
    }
}

fn line(plot: &Plot, series: &Series<'_>, points: &[Point], has_dots: bool, look: Html) -> Html {
    let (mut path, mut dots) = (String::new(), String::new());
    // A value that is not finite leaves a gap, and so does a return to an earlier step.
    let is_stroke = |a: &Point, b: &Point| a.value.and(b.value).is_some() && a.step <= b.step;
    for stroke in points.chunk_by(is_stroke) {
        let places = stroke.iter().filter_map(|it| Some(plot.place(it.step as f64, it.value?)));
        for (index, place) in places.enumerate() {
            let _ = write!(path, "{}{place}", if index == 0 { 'M' } else { 'L' });
            if has_dots || stroke.len() == 1 {
                let _ = write!(dots, "M{place}h0");
            }
        }
    }
    html!(
        "<g class='curve' fill='none' {} stroke-linecap='round' stroke-linejoin='round'>\
         <title>{}</title><path d='{}' stroke-width='1.5'/><path d='{}' stroke-width='6'/></g>",
        look,
        series.label,
        path,
        dots
    )
}

/// The points that matter for drawing one of `curves` curves in a chart.
pub fn thinned(points: &[Point], curves: usize) -> Vec<Point> {
    let columns = (ALL_COLUMNS / curves.max(1)).clamp(10, COLUMNS);
    if points.len() <= 2 * columns + 2 {
        return points.to_vec();
    }
    let width = points.len().div_ceil(columns);
    points.chunk_by(|a, b| a.step <= b.step).flat_map(|pass| extremes(pass, width)).collect()
}

/// Both ends of `points`, and the minimum, maximum and first gap of every `width` points. A mean
/// would hide a spike.
fn extremes(points: &[Point], width: usize) -> impl Iterator<Item = Point> {
    let mut kept = BTreeSet::from([0, points.len() - 1]);
    for start in (0..points.len()).step_by(width) {
        let mut column = start..points.len().min(start + width);
        let finite = column.clone().filter_map(|at| Some((at, points[at].value?)));
        let order = |a: &(usize, f64), b: &(usize, f64)| a.1.total_cmp(&b.1);
        let extremes = [finite.clone().min_by(order), finite.max_by(order)];
        kept.extend(extremes.into_iter().flatten().map(|(at, _)| at));
        kept.extend(column.find(|&at| points[at].value.is_none()));
    }
    kept.into_iter().map(|at| points[at])
}
