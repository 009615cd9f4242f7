//! Renders a cell with its outputs. HTML outputs are sandboxed, and images cannot run scripts.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kale_plan::{Failure, Output};

use crate::{Html, Piece, html, visible_text};

/// Longer text is truncated to this many bytes from each end.
const SHOWN_BYTES: usize = 50_000;
const FRAME_STYLE: &str = "body { margin: 8px; font: 14px system-ui, sans-serif } \
    table { border-collapse: collapse } td, th { padding: 3px 10px; border-bottom: 1px solid #ddd }";

/// Renders a code cell. `about` follows the cell's number. The lines of `failures` are marked.
pub fn cell(
    number: usize,
    about: Html,
    source: &str,
    failures: &[&Failure],
    outputs: Html,
) -> Html {
    let places = failures.iter().filter_map(|it| it.place).filter(|place| place.cell == number);
    let failed = Vec::from_iter(places.filter_map(|place| place.position).map(|(line, _)| line));
    let line = |(line, text): (usize, &str)| {
        let class = if failed.contains(&line) { "line failed" } else { "line" };
        html!("<span class='{}' id='cell-{}-{}'>{}\n</span>", class, number, line, text)
    };
    html!(
        "<article class='cell' id='cell-{}'><div class='about'>Cell {} {}</div>\n\
         <pre class='source'>{}</pre>{}</article>\n",
        number,
        number,
        about,
        (1..).zip(source.lines()).map(line).collect::<Html>(),
        outputs
    )
}

/// Renders a failure. `cell` is the number and the source of a cell on the page, to which the failure
/// links. `cell_name` is the name of the failure's cell, if users do not know it by its number.
pub fn failure(failure: &Failure, cell: Option<(usize, &str)>, cell_name: Option<&str>) -> Html {
    let place = failure.place.map(|place| match cell_name {
        Some(name) => format!(" at {}", place.in_named(name)),
        None => format!(" at {place}"),
    });
    let mut heading = html!("{} failed{}", failure.step, place.unwrap_or_default());
    if let Some((number, source)) = cell {
        let position =
            failure.place.filter(|place| place.cell == number).and_then(|it| it.position);
        let position = position.filter(|(line, _)| (1..=source.lines().count()).contains(line));
        let line = position.map(|(line, _)| format!("-{line}")).unwrap_or_default();
        heading = html!("<a href='#cell-{}{}'>{}</a>", number, line, heading);
    }
    html!("<pre class='failure'><b>{}</b>\n{}</pre>", heading, visible_text(&failure.message))
}

pub fn pieces<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> Html {
    let draw = |piece: &Piece| match piece {
        Piece::Text { text, stderr } => printed(text, if *stderr { "stderr" } else { "stdout" }),
        Piece::Rich(output) => rich(output),
    };
    pieces.into_iter().map(draw).collect()
}

fn rich(Output { mime, data, .. }: &Output) -> Html {
    let picture = |base64: &str| html!("<img alt='A plot' src='data:{};base64,{}'>", mime, base64);
    match mime.as_str() {
        "text/html" => {
            let page = format!("<!DOCTYPE html><style>{FRAME_STYLE}</style>{data}");
            html!(
                "<div class='frame' style='height: {}px'>\
                 <iframe sandbox='' title='HTML output' srcdoc='{}'></iframe></div>",
                height_of(data),
                page
            )
        }
        "image/svg+xml" => picture(&BASE64_STANDARD.encode(data)),
        "image/png" | "image/jpeg" | "image/gif" | "image/webp" => {
            picture(&data.split_whitespace().collect::<String>())
        }
        "text/plain" => printed(data, "result"),
        _ => html!("<div class='about'>{}</div>{}", mime, printed(data, "result")),
    }
}

/// An estimate, since measuring would need a script. The user can resize the frame.
fn height_of(markup: &str) -> usize {
    let picture = |(at, _): (usize, &str)| {
        let tag = markup[at..].split('>').next().unwrap_or_default();
        let given =
            tag.split_once(" height=").map(|(_, rest)| rest.trim_start_matches(['"', '\'']));
        let digits = given.and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
        digits.and_then(|digits| digits.parse::<u16>().ok()).map_or(400, usize::from)
    };
    let pictures = markup.match_indices("<svg").chain(markup.match_indices("<img")).take(8);
    let breaks = ["<tr", "<li>", "<br", "<p>", "<h1", "<h2", "<h3", "<small"];
    let lines: usize = breaks.iter().map(|tag| markup.matches(tag).count()).sum();
    (pictures.map(picture).sum::<usize>() + 25 * lines + 44).min(800)
}

fn printed(text: &str, class: &str) -> Html {
    let text = visible_text(text);
    let head = text.floor_char_boundary(SHOWN_BYTES);
    let tail = text.ceil_char_boundary(text.len().saturating_sub(SHOWN_BYTES));
    let shown = match tail.saturating_sub(head) {
        0 => html!("{}", text),
        left_out => html!(
            "{}\n<i>[{} bytes are left out; kale-rs logs has them]</i>\n{}",
            &text[..head],
            left_out,
            &text[tail..]
        ),
    };
    // A browser drops the first line break in this element.
    html!("<pre class='{}'>\n{}</pre>", class, shown)
}
