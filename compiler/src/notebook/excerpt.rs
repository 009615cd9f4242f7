//! Locates a diagnostic in a notebook, and renders it in rustc's style.

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::Notebook;
use crate::diagnostic::{Diagnostic, Severity};

impl Notebook {
    /// Fills in `location`, `line` and `column`.
    pub fn locate(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        diagnostic.location.clone_from(&self.label);
        if let Some(cell) = diagnostic.cell {
            diagnostic.location += &format!(": cell {cell}");
        }
        if let Some((span, _)) = diagnostic.labels.first() {
            let (line, column) = self.cell(span.cell).position(span.bytes.start);
            (diagnostic.line, diagnostic.column) = (Some(line), Some(column));
            diagnostic.location += &format!(":{line}:{column}");
        }
        diagnostic
    }

    pub fn render(&self, diagnostic: &Diagnostic, colour: bool) -> String {
        let level = match diagnostic.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
            Severity::Note => Level::NOTE,
        };
        let mut group =
            Group::with_title(level.primary_title(&diagnostic.message).id(&diagnostic.code));
        if diagnostic.labels.is_empty() {
            group = group.element(Origin::path(&diagnostic.location));
        }
        let mut cells = Vec::new();
        for (span, _) in &diagnostic.labels {
            if !cells.contains(&span.cell) {
                cells.push(span.cell);
            }
        }
        for cell in cells {
            let source = &self.cell(cell).source;
            let labels =
                diagnostic.labels.iter().enumerate().filter(|(_, (span, _))| span.cell == cell);
            let annotations = labels.map(|(index, (span, text))| {
                let kind =
                    if index == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
                let [start, end] =
                    [span.bytes.start, span.bytes.end].map(|at| source.floor_char_boundary(at));
                kind.span(start..end).label((!text.is_empty()).then_some(text.as_str()))
            });
            let path = format!("{}: cell {cell}", self.label);
            group = group.element(Snippet::source(source).path(path).annotations(annotations));
        }
        let notes = diagnostic.notes.iter().map(|note| Level::NOTE.message(note));
        let help = diagnostic.help.iter().map(|help| Level::HELP.message(help));
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[group.elements(notes.chain(help))])
    }
}
