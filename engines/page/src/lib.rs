//! The parts of a report, which a step's pod, `kale-rs report` and the kernel put together.
//!
//! The agent, which every image holds, links this crate, so the crate uses no template engine.

mod cell;
mod chart;
mod html;
mod model;
mod outputs;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use cell::{cell, pieces};
pub use chart::charts;
pub use html::{Content, Html, escape};
use kale_plan::{Event, Failure, Output};
pub use outputs::{Outputs, Piece};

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
    section(
        "Metrics",
        if tiles.is_empty() { tiles } else { html!("<dl class='tiles'>{}</dl>", tiles) },
    )
}

/// The sections with the curves and the models' cards that are among `outputs`.
pub fn training(outputs: &[&Output]) -> Html {
    let curves = kale_core::curves::shown_in(outputs.iter().copied());
    let cards = kale_core::model::shown_in(outputs.iter().copied());
    let models = section("Models", cards.iter().map(model::card).collect());
    html!("{}{}", section("Curves", charts(&curves)), models)
}

pub fn failure(failure: &Failure) -> Html {
    let place = failure.place.map(|place| format!(" at {place}")).unwrap_or_default();
    html!("<pre class='failure'><b>{} failed{}</b>\n{}</pre>", failure.step, place, failure.message)
}

/// Formats a number to five significant digits, or an integer in full.
pub fn format_number(value: Option<f64>) -> String {
    let Some(value) = value else { return "not finite".into() };
    if value.fract() == 0.0 && value.abs() < 1e15 {
        return value.to_string();
    }
    let rounded: f64 = format!("{value:.4e}").parse().unwrap_or(value);
    if (1e-4..1e9).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}

/// The page of a task that has ended. `sources` has the number and the text of each cell.
pub fn of_task(
    parameters: &BTreeMap<String, String>,
    events: &[Event],
    sources: &BTreeMap<usize, String>,
) -> String {
    let (mut outputs, mut reported) = (Outputs::default(), BTreeMap::new());
    let (mut cells, mut failures) = (BTreeMap::new(), Vec::new());
    for event in events {
        outputs.add(event);
        match event {
            Event::Cell { step, cell } => _ = cells.insert(*cell, step),
            Event::Metric { name, value } => _ = reported.insert(name.clone(), *value),
            Event::Failed { failure: cause, .. } => failures.push(failure(cause)),
            _ => {}
        }
    }
    let shown = cells.iter().map(|(&number, step)| {
        let source = sources.get(&number).map_or("", String::as_str);
        cell(number, html!("{}", step), source, pieces(outputs.of_cell(number)))
    });
    let title = outputs.steps().collect::<Vec<_>>().join(" + ");
    let body = [
        html!("<header><h1>{}</h1></header>", title),
        failures.into_iter().collect(),
        metrics(&reported),
        section("Parameters", facts(parameters)),
        training(&outputs.rich()),
        section("Cells", [pieces(outputs.of_cell(0))].into_iter().chain(shown).collect()),
    ];
    document(&title, body.into_iter().collect())
}
