//! Charts as SVG. They need no style sheet, so they also display in a notebook with any theme.

mod axis;
mod lines;
mod scatter;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kale_core::curves::Curve;
pub use lines::{Series, thinned};
pub use scatter::{Dot, Outcome};

use self::axis::{HEIGHT, WIDTH};
use crate::{Html, html};

const COLOURS: [&str; 8] =
    ["#3b82f6", "#e08a00", "#a855f7", "#06a5c4", "#e255b0", "#a1785c", "#3fa34d", "#e5484d"];
/// A colour that is legible on both white and black.
const GREY: &str = "#78828f";
const GRID: &str = "display: grid; grid-template-columns: repeat(auto-fill, minmax(min(380px, 100%), 1fr)); gap: 20px";
/// Further charts are folded.
const OPEN_CHARTS: usize = 24;
const VALIDATION: &str = "validation_";

/// A chart with its title and legend.
pub struct Figure {
    title: String,
    drawing: Html,
    legend: Html,
}

/// One chart for each curve name, as inline SVG in the colour of the surrounding text.
pub fn charts(curves: &[Curve]) -> Html {
    grid(&of_curves(curves))
}

/// Like [`charts`], but as images, which JupyterLab also shows in a notebook that it does not trust.
pub fn chart_images(curves: &[Curve]) -> Html {
    folded(&of_curves(curves), |figures| figures.iter().map(Figure::image).collect())
}

/// Lays out `figures` as inline SVG.
pub fn grid(figures: &[Figure]) -> Html {
    folded(figures, |figures| {
        html!(
            "<div style='{}'>{}</div>",
            GRID,
            figures.iter().map(Figure::inline).collect::<Html>()
        )
    })
}

fn folded(figures: &[Figure], draw: impl Fn(&[Figure]) -> Html) -> Html {
    match figures.split_at(figures.len().min(OPEN_CHARTS)) {
        ([], _) => Html::default(),
        (open, []) => draw(open),
        (open, rest) => html!(
            "{}<details><summary>{} more charts</summary>{}</details>",
            draw(open),
            rest.len(),
            draw(rest)
        ),
    }
}

/// A validation curve shares the chart of its training curve, if each line then has its own colour.
fn of_curves(curves: &[Curve]) -> Vec<Figure> {
    let mut groups = Vec::new();
    for (title, group) in grouped(curves, |curve| curve.name.replace(VALIDATION, "")) {
        match group.len() > COLOURS.len() || group.iter().all(|it| it.name == group[0].name) {
            true => groups.extend(grouped(group, |curve| curve.name.clone())),
            false => groups.push((title, group)),
        }
    }
    groups.sort_by_key(|(title, _)| !title.contains("loss"));
    groups.iter().map(|(title, group)| figure(title, group)).collect()
}

/// The curves by their titles, in order of appearance.
fn grouped<'a>(
    curves: impl IntoIterator<Item = &'a Curve>,
    title: fn(&Curve) -> String,
) -> Vec<(String, Vec<&'a Curve>)> {
    let (mut groups, mut indices) = (Vec::new(), HashMap::new());
    for curve in curves {
        let index = *indices.entry(title(curve)).or_insert_with_key(|title| {
            groups.push((title.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[index].1.push(curve);
    }
    groups
}

/// Of many curves, those with the lowest, the median and the highest last value are highlighted.
fn figure(title: &str, curves: &[&Curve]) -> Figure {
    let has_several_jobs = BTreeSet::from_iter(curves.iter().map(|curve| &curve.job)).len() > 1;
    let has_several_names = curves.iter().any(|curve| curve.name != title);
    let label = |Curve { job, name, .. }: &Curve| {
        let job = job.as_deref().unwrap_or("notebook");
        match (has_several_jobs, has_several_names) {
            (true, true) => format!("{job}: {name}"),
            (true, false) => job.into(),
            (false, _) => name.clone(),
        }
    };
    let mut series =
        Vec::from_iter(curves.iter().map(|it| Series { label: label(it), points: &it.points }));
    if series.len() > COLOURS.len() {
        let last = |it: &Series<'_>| it.points.last().and_then(|it| it.value).unwrap_or(f64::MAX);
        series.sort_by(|a, b| last(a).total_cmp(&last(b)));
        let (median, highest) = (series.len() / 2, series.len() - 1);
        for (to, from, rank) in [(0, 0, "lowest"), (1, median, "median"), (2, highest, "highest")] {
            series[to..=from].rotate_right(1);
            series[to].label += &format!(" ({rank})");
        }
    }
    Figure::of_lines(title, &series, 3)
}

fn key(colour: &str, text: Html) -> Html {
    html!(
        "<span style='display: inline-block; margin: 0 8px'>\
         <span style='color: {}' aria-hidden='true'>●</span> {}</span>",
        colour,
        text
    )
}

impl Figure {
    fn inline(&self) -> Html {
        let picture = html!(
            "<svg viewBox='0 0 {} {}' role='img' aria-label='A chart of {}'>{}</svg>",
            WIDTH,
            HEIGHT,
            self.title,
            self.drawing
        );
        self.around(picture, "margin: 0; break-inside: avoid")
    }

    /// An image cannot inherit the text's colour.
    fn image(&self) -> Html {
        let svg = html!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {} {}' color='{}' \
             font-family='sans-serif'>{}</svg>",
            WIDTH,
            HEIGHT,
            GREY,
            self.drawing
        );
        // XML forbids most control characters.
        let svg = svg.into_string().replace(char::is_control, " ");
        let picture = html!(
            "<img width='{}' height='{}' alt='A chart of {}' src='data:image/svg+xml;base64,{}'>",
            WIDTH,
            HEIGHT,
            self.title,
            BASE64_STANDARD.encode(svg)
        );
        let style = "display: inline-block; vertical-align: top; margin: 0 20px 12px 0";
        self.around(picture, &format!("{style}; max-width: {WIDTH}px"))
    }

    fn around(&self, picture: Html, style: &str) -> Html {
        html!(
            "<figure style='{}'><figcaption style='font-weight: 600'>{}</figcaption>{}\
             <div style='font-size: 12px; text-align: center'>{}</div></figure>\n",
            style,
            self.title,
            picture,
            self.legend
        )
    }
}
