//! Puts a diagnostic at its place in a notebook, and draws it as rustc would.

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::{Diagnostic, Severity};
use crate::notebook::Notebook;

impl Diagnostic {
    /// Fills in `location`, `line` and `column`.
    pub(crate) fn located(mut self, notebook: &Notebook) -> Self {
        self.location.clone_from(&notebook.label);
        if let Some(cell) = self.cell {
            self.location += &format!(": cell {cell}");
        }
        if let Some((span, _)) = self.labels.first() {
            let (line, column) = notebook.cell(span.cell).position(span.bytes.start);
            (self.line, self.column) = (Some(line), Some(column));
            self.location += &format!(":{line}:{column}");
        }
        self
    }

    pub(crate) fn render(&self, notebook: &Notebook, colour: bool) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
            Severity::Note => Level::NOTE,
        };
        let mut group = Group::with_title(level.primary_title(&self.message).id(&self.code));
        if self.labels.is_empty() {
            group = group.element(Origin::path(&self.location));
        }
        let mut cells = Vec::new();
        for (span, _) in &self.labels {
            if !cells.contains(&span.cell) {
                cells.push(span.cell);
            }
        }
        for cell in cells {
            let source = &notebook.cell(cell).source;
            let labels = self.labels.iter().enumerate().filter(|(_, (span, _))| span.cell == cell);
            let annotations = labels.map(|(index, (span, text))| {
                let kind =
                    if index == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
                let [start, end] =
                    [span.bytes.start, span.bytes.end].map(|at| source.floor_char_boundary(at));
                kind.span(start..end).label((!text.is_empty()).then_some(text.as_str()))
            });
            let path = format!("{}: cell {cell}", notebook.label);
            group = group.element(Snippet::source(source).path(path).annotations(annotations));
        }
        let notes = self.notes.iter().map(|note| Level::NOTE.message(note));
        let help = self.help.iter().map(|help| Level::HELP.message(help));
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[group.elements(notes.chain(help))])
    }
}
