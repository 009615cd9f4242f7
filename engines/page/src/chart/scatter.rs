//! A chart of a metric against a parameter.

use super::axis::{Axis, Plot};
use super::{COLOURS, Figure, GREY, key};
use crate::{Html, format_number, html};

/// One trial in a chart.
pub struct Dot<'a> {
    /// The parameter's value, as it was typed.
    pub parameter: &'a str,
    pub metric: f64,
    /// The id of the element to which a click leads.
    pub target: &'a str,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Best,
    Succeeded,
    /// The trial has the metric, but has failed, was cancelled or is still running.
    Unfinished,
}

impl Figure {
    /// Values that are not all numbers are spaced evenly.
    pub fn of_dots(parameter: &str, metric: &str, dots: &[Dot<'_>]) -> Figure {
        let number =
            |dot: &Dot<'_>| dot.parameter.trim().parse().ok().filter(|it: &f64| it.is_finite());
        let (x, values) = match dots.iter().map(number).collect::<Option<Vec<f64>>>() {
            Some(values) => {
                let finest = if values.iter().all(|it| it.fract() == 0.0) { 1.0 } else { 0.0 };
                let all = values.iter().copied();
                let axis = Axis::logarithmic(all.clone(), 50.0);
                (axis.unwrap_or_else(|| Axis::linear(all, finest)), values)
            }
            None => {
                // Shorter names come first, so that `[64]` precedes `[128]`.
                let mut names = Vec::from_iter(dots.iter().map(|dot| dot.parameter));
                names.sort_by_key(|name| (name.len(), *name));
                names.dedup();
                let index = |dot: &Dot<'_>| names.iter().position(|&name| name == dot.parameter);
                let indices = dots.iter().filter_map(index).map(|index| index as f64).collect();
                (Axis::of_names(&names), indices)
            }
        };
        let metrics = dots.iter().map(|dot| dot.metric);
        let y =
            Axis::logarithmic(metrics.clone(), 1e3).unwrap_or_else(|| Axis::linear(metrics, 0.0));
        let title = format!("{} against {parameter}", y.caption(metric));
        let plot = Plot::new(x, y);
        let (size, opacity) = if dots.len() > 100 { (5, 0.5) } else { (8, 0.75) };
        let draw = |(dot, &x): (&Dot<'_>, &f64)| {
            let (colour, size, opacity) = match dot.outcome {
                Outcome::Best => (COLOURS[1], 11, 1.0),
                Outcome::Succeeded => (COLOURS[0], size, opacity),
                Outcome::Unfinished => (GREY, size, opacity),
            };
            html!(
                "<a href='#{}'><title>{}: {}</title><path d='M{}h0' stroke='{}' stroke-width='{}' \
                 opacity='{}'/></a>",
                dot.target,
                dot.parameter,
                format_number(Some(dot.metric)),
                plot.place(x, dot.metric),
                colour,
                size,
                opacity
            )
        };
        let keys =
            [(Outcome::Best, COLOURS[1], "best"), (Outcome::Unfinished, GREY, "has not succeeded")];
        let keys = keys.into_iter().filter(|key| dots.iter().any(|dot| dot.outcome == key.0));
        let legend = keys.map(|(_, colour, text)| key(colour, html!("{}", text))).collect();
        // The first dot is drawn last, over all others.
        let dots: Html = dots.iter().zip(&values).rev().map(draw).collect();
        let drawing = html!("{}<g stroke-linecap='round'>{}</g>", plot.axes(parameter), dots);
        Figure { title, drawing, legend }
    }
}
