//! The parts of a report, which a step's pod, `kale-rs report` and the kernel put together.
//!
//! The agent, which every image holds, links this crate, so the crate uses no template engine.

mod cell;
mod chart;
mod html;
mod model;
mod outputs;
mod table;
mod terminal;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use cell::{cell, failure, pieces};
pub use chart::{Dot, Figure, Outcome, Series, chart_images, charts, grid, thinned};
pub use html::{Content, Html, escape};
use kale_core::curves::Curve;
use kale_core::model::Card;
use kale_plan::Event;
use kale_plan::live::JobState;
pub use outputs::{Outputs, Piece};
pub use table::{badge, jobs, short_table, table};
pub use terminal::visible_text;

const STYLE: &str = include_str!("style.css");
/// The content security policy: no scripts and no fetches. The frames of HTML outputs inherit it.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; \
                      font-src data:; media-src data:; base-uri 'none'; form-action 'none'";

/// A whole page that needs no other file.
pub fn document(title: &str, body: Html) -> String {
    html!(
        "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n\
         <meta http-equiv='Content-Security-Policy' content='{}'>\n\
         <meta name='viewport' content='width=device-width, initial-scale=1'>\n\
         <title>{}</title>\n<style>\n{}</style></head>\n<body><main>\n{}</main></body></html>\n",
        POLICY,
        title,
        Html::trusted(STYLE),
        body
    )
    .into_string()
}

/// A part of a page under its heading, or nothing if `body` is empty.
pub fn section(title: &str, body: Html) -> Html {
    if body.is_empty() { body } else { html!("<section><h2>{}</h2>\n{}</section>\n", title, body) }
}

/// A table of names and values.
pub fn facts<N: Content, V: Content>(facts: impl IntoIterator<Item = (N, V)>) -> Html {
    let row = |(name, value): (N, V)| html!("<dt>{}</dt><dd>{}</dd>", name, value);
    let rows: Html = facts.into_iter().map(row).collect();
    if rows.is_empty() { rows } else { html!("<dl class='facts'>{}</dl>\n", rows) }
}

pub fn metrics(metrics: &BTreeMap<String, Option<f64>>) -> Html {
    let tile = |(name, &value): (&String, &Option<f64>)| {
        let exact = value.map(|value| value.to_string()).unwrap_or_default();
        html!("<div><dt>{}</dt><dd title='{}'>{}</dd></div>", name, exact, format_number(value))
    };
    let tiles: Html = metrics.iter().map(tile).collect();
    if tiles.is_empty() { tiles } else { html!("<dl class='tiles'>{}</dl>", tiles) }
}

/// What a run, or one of its tasks, has trained.
#[derive(Default)]
pub struct Training<'a> {
    pub curves: &'a [Curve],
    pub jobs: &'a [JobState],
    pub models: &'a [Card],
}

impl Training<'_> {
    /// The sections of a page. The jobs have the heading `jobs_title`.
    pub fn sections(&self, jobs_title: &str) -> Html {
        let models = section("Models", self.models.iter().map(model::card).collect());
        let curves = section("Curves", charts(self.curves));
        html!("{}{}{}", curves, section(jobs_title, jobs(self.jobs)), models)
    }
}

/// Formats a number to five significant digits, but never rounds the digits before the point.
pub fn format_number(value: Option<f64>) -> String {
    let Some(value) = value else { return "not finite".into() };
    if value.abs() < 1e15 && (value.fract() == 0.0 || value.abs() >= 1e4) {
        return if value.fract() == 0.0 { value.to_string() } else { format!("{value:.1}") };
    }
    let rounded: f64 = format!("{value:.4e}").parse().unwrap_or(value);
    if (1e-4..1e9).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}

/// The page of a task that has ended. `sources` has the number and the text of each cell.
pub fn of_task(
    parameters: &BTreeMap<String, String>,
    events: &[Event],
    sources: &BTreeMap<usize, String>,
    training: &Training<'_>,
) -> String {
    let (mut outputs, mut reported) = (Outputs::default(), BTreeMap::new());
    let (mut cells, mut failures) = (BTreeMap::new(), Vec::new());
    for event in events {
        outputs.add(event);
        match event {
            Event::Cell { step, cell } => _ = cells.insert(*cell, &**step),
            Event::Metric { name, value } => _ = reported.insert(name.clone(), *value),
            Event::Failed { failure, .. } => failures.push(failure),
            _ => {}
        }
    }
    // A panic in a function is located in a cell that the task has not run.
    for place in failures.iter().filter_map(|it| it.place) {
        if sources.contains_key(&place.cell) {
            cells.entry(place.cell).or_default();
        }
    }
    let source = |number| sources.get(&number).map(|source| (number, source.as_str()));
    let shown = cells.iter().map(|(&number, step)| {
        let source = source(number).unwrap_or_default().1;
        cell(number, html!("{}", step), source, &failures, pieces(outputs.of_cell(number)))
    });
    let causes =
        failures.iter().map(|it| failure(it, it.place.and_then(|at| source(at.cell)), None));
    let title = outputs.steps().collect::<Vec<_>>().join(" + ");
    let body = [
        html!("<header><h1>{}</h1></header>", title),
        causes.collect(),
        section("Metrics", metrics(&reported)),
        section("Parameters", facts(parameters)),
        training.sections("Jobs when the step ended"),
        section("Cells", [pieces(outputs.of_cell(0))].into_iter().chain(shown).collect()),
    ];
    document(&title, body.into_iter().collect())
}
