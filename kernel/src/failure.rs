//! A cell's failure, rendered in rustc's style with its location in the cells.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use evcxr::{CompilationError, Error};
use kale_compiler::session::Session;

use crate::link::CellFailure;
use crate::prepared::Prepared;
use crate::types::shows_result;

const LOST: &str = "The variables are lost; functions, types and imports are kept.";
/// evcxr's prefix for a build error that does not come from rustc.
const BUILD_FAILED: &str = "Compilation failed, but no parsable errors were found. STDERR:";
const UNSHOWABLE: &str = "the cell's final expression cannot be shown";
const ENDED: &str = "ProcessEnded";

pub struct Failure {
    /// The error's name, which Jupyter calls `ename`.
    pub kind: &'static str,
    pub message: String,
    /// The rendered text that a front end shows.
    pub report: String,
}

impl Failure {
    pub fn plain(kind: &'static str, message: impl Into<String>) -> Failure {
        let message = message.into();
        Failure {
            kind,
            report: draw(Group::with_title(Level::ERROR.primary_title(&message))),
            message,
        }
    }

    /// `effect` is the failure that the interrupt has caused, if any.
    pub fn interrupted(effect: Option<Failure>) -> Failure {
        let lost = effect.filter(|effect| effect.kind == ENDED).map(|_| format!(". {LOST}"));
        Failure::plain("KeyboardInterrupt", format!("interrupted{}", lost.unwrap_or_default()))
    }

    /// What the report quotes, which includes the names that rustc has not found.
    pub fn subjects(&self) -> String {
        let lines = self.report.lines().filter(|line| !line.starts_with("note: "));
        Vec::from_iter(lines.flat_map(|line| line.split('`').skip(1).step_by(2))).join(" ")
    }

    pub fn add_notes(&mut self, notes: Vec<String>) {
        self.report.extend(notes.iter().map(|note| format!("\nnote: {note}")));
    }

    pub fn cannot_start(error: Error) -> Failure {
        let help = "`kale-rs doctor` checks the toolchain; run the cell again once that is fixed";
        Failure::plain("KernelError", format!("cannot start evcxr: {error}\n{help}"))
    }

    /// `ended` says how the cells' process has ended, if it has.
    pub fn of_evcxr(
        error: Error,
        ended: Option<String>,
        cell: &Prepared,
        number: usize,
    ) -> Failure {
        match error {
            Error::CompilationErrors(errors) => {
                let mut reports: Vec<_> = errors
                    .iter()
                    .map(|it| {
                        unshowable(it, cell, number)
                            .unwrap_or_else(|| compilation(it, cell, number))
                    })
                    .collect();
                reports.dedup();
                let message = errors.first().map(CompilationError::message).unwrap_or_default();
                Failure { kind: "CompileError", message, report: reports.join("\n\n") }
            }
            Error::SubprocessTerminated(said) => Failure::plain(
                ENDED,
                format!("the cell's process has ended ({}). {LOST}", ended.unwrap_or(said)),
            ),
            Error::Message(ref text) if let Some(said) = text.strip_prefix(BUILD_FAILED) => {
                let said = said.rsplit_once("STDOUT:").map_or(said, |(stderr, _)| stderr);
                Failure::plain("BuildError", said.trim())
            }
            other => Failure::plain("CompileError", other.to_string()),
        }
    }

    /// `compiled` is the source to which the failure's position refers.
    pub fn of_failure(
        CellFailure { is_panic, message, position }: CellFailure,
        compiled: &str,
        cells: &[String],
    ) -> Failure {
        let title = if is_panic { format!("panicked: {message}") } else { message.clone() };
        let place = position.and_then(|position| find(compiled, position, cells));
        let snippet = place.map(|(index, bytes)| {
            let annotation = AnnotationKind::Primary.span(bytes);
            Snippet::source(&cells[index])
                .path(format!("cell {}", index + 1))
                .annotation(annotation)
        });
        let report = draw(Group::with_title(Level::ERROR.primary_title(&title)).elements(snippet));
        Failure { kind: if is_panic { "Panic" } else { "Error" }, message, report }
    }
}

fn draw(group: Group<'_>) -> String {
    Renderer::styled().render(&[group])
}

/// The report for a final expression that evcxr's generated code cannot format.
fn unshowable(error: &CompilationError, cell: &Prepared, number: usize) -> Option<String> {
    let message = error.message();
    let (value, missing) = message.split_once(" doesn't implement `")?;
    let spans = error.json["spans"].as_array()?;
    spans.iter().any(shows_result).then_some(())?;
    let session = Session::of(".".as_ref(), std::slice::from_ref(&cell.source));
    let snippet = session.final_expression().map(|start| {
        let annotation = AnnotationKind::Primary.span(start..cell.source.trim_end().len());
        Snippet::source(&cell.source).path(format!("cell {number}")).annotation(annotation)
    });
    let way = if missing.ends_with("Debug`") {
        "add `#[derive(Debug)]` to"
    } else {
        "implement that trait for"
    };
    let help = format!("{way} the type, or end the cell with `;`");
    // A closure's type is its place in the generated code.
    let (title, help) = match value.contains("{closure@") {
        true => (format!("{UNSHOWABLE}: it is a closure"), "end the cell with `;`".into()),
        false => (format!("{UNSHOWABLE}: {message}"), help),
    };
    let group = Group::with_title(Level::ERROR.primary_title(&title)).elements(snippet);
    Some(draw(group.element(Level::HELP.message(help))))
}

fn compilation(error: &CompilationError, cell: &Prepared, number: usize) -> String {
    let annotations = error.spanned_messages().iter().filter_map(|label| {
        let span = label.span?;
        let start = cell.byte_at(span.start_line, span.start_column)?;
        let end = cell.byte_at(span.end_line, span.end_column).unwrap_or(start).max(start);
        let kind = if label.is_primary { AnnotationKind::Primary } else { AnnotationKind::Context };
        // Where rustc gives no label, evcxr repeats the message.
        let text =
            Some(label.label.as_str()).filter(|it| !it.is_empty() && !it.starts_with("error: "));
        Some(kind.span(start..end).label(text))
    });
    let annotations: Vec<_> = annotations.collect();
    let message = error.message();
    if annotations.is_empty() {
        // The error is in an item of an earlier cell, or does not come from rustc.
        let rendered = error.rendered();
        let lines: Vec<_> =
            rendered.lines().filter(|line| !line.trim_start().starts_with("--> ")).collect();
        return if lines.is_empty() { message } else { lines.join("\n") };
    }
    let mut title = Level::ERROR.primary_title(&message);
    if let Some(code) = error.code() {
        title = title.id(code);
    }
    let snippet =
        Snippet::source(&cell.source).path(format!("cell {number}")).annotations(annotations);
    let children = error.json["children"].as_array().into_iter().flatten();
    let notes = children
        .filter(|child| child["level"] == "note")
        .filter_map(|child| child["message"].as_str());
    let help = error
        .help()
        .into_iter()
        .map(|help| help.replace("\n\n", ": "))
        .chain(error.evcxr_extra_hint().map(String::from));
    let group = Group::with_title(title)
        .element(snippet)
        .elements(notes.map(|note| Level::NOTE.message(note)));
    draw(group.elements(help.map(|help| Level::HELP.message(help))))
}

/// Maps a position in the compiled source to a cell's index and the rest of that line in the cell.
///
/// evcxr keeps no source map, but it changes only white space. So the best match is the location
/// whose surrounding text agrees with the position's over the most characters.
fn find(
    compiled: &str,
    (line, column): (usize, usize),
    cells: &[String],
) -> Option<(usize, Range<usize>)> {
    let signs = |text: &str| -> Vec<(usize, char)> {
        text.char_indices().filter(|(_, it)| !it.is_whitespace()).collect()
    };
    let mut lines = compiled.split_inclusive('\n');
    let start: usize = lines.by_ref().take(line.checked_sub(1)?).map(str::len).sum();
    let text = lines.next()?;
    let (offset, _) = text.char_indices().nth(column.checked_sub(1)?)?;
    let (before, after) = (signs(&compiled[..start + offset]), signs(&compiled[start + offset..]));
    let same = |(a, b): &(&(usize, char), &(usize, char))| a.1 == b.1;
    let candidates = cells.iter().enumerate().flat_map(|(index, cell)| {
        let (own, before, after) = (signs(cell), &before, &after);
        (0..own.len()).map(move |at| {
            let forwards = own[at..].iter().zip(after).take_while(same).count();
            let backwards =
                own[..at].iter().rev().zip(before.iter().rev()).take_while(same).count();
            (if forwards == 0 { 0 } else { forwards + backwards }, index, own[at].0)
        })
    });
    let (_, index, at) =
        candidates.max().filter(|(agreement, ..)| *agreement >= signs(text).len())?;
    Some((index, at..at + cells[index][at..].lines().next()?.trim_end().len()))
}
