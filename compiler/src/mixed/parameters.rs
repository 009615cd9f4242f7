//! The parameters that notebooks of both languages declare.

use std::collections::BTreeMap;

use kale_python::Analysis;

use crate::diagnostic::{Code, Diagnostic, Span};
use crate::flow::Flow;
use crate::notebook::{Notebook, blank};

/// Makes each later declaration take the variable of the first. Returns the declarations that it has
/// removed from Rust cells, by name.
pub(super) fn share(
    notebook: &mut Notebook,
    flow: &Flow,
    python: &Analysis,
    diagnostics: &mut Vec<Diagnostic>,
) -> BTreeMap<String, String> {
    // Each span is a whole `let`, or a Python default.
    let of_rust = flow.variables.iter().filter_map(|it| {
        let mut statements = flow.units[it.unit].statements.iter();
        let bytes = statements.find(|bytes| bytes.contains(&it.span.bytes.start))?.clone();
        Some((&it.parameter.as_ref()?.0, Span { cell: it.span.cell, bytes }))
    });
    let of_python = python.cells.iter().flat_map(|code| {
        code.parameters.iter().filter_map(|(name, bytes)| {
            let parameter = python.parameters.iter().find(|it| it.name == *name)?;
            Some((parameter, Span { cell: code.number, bytes: bytes.clone() }))
        })
    });
    let mut all = Vec::from_iter(of_rust.chain(of_python));
    all.sort_by_key(|(_, span)| (span.cell, span.bytes.start));
    let mut removed = BTreeMap::new();
    for (new, span) in all.iter().rev() {
        let Some((old, first)) = all.iter().find(|(it, _)| it.name == new.name) else { continue };
        if notebook.is_rust(span.cell) == notebook.is_rust(first.cell) {
            continue;
        }
        let is_inner =
            notebook.is_within(notebook.part_of(span.cell), notebook.part_of(first.cell));
        if !is_inner && old.default != new.default {
            let message =
                format!("two notebooks give the parameter `{}` different defaults", new.name);
            let error = Diagnostic::error(Code::NameClash, message).in_cell(span.cell);
            diagnostics.push(
                error.help("declare it above both, in the outermost notebook, or rename one"),
            );
        }
        if notebook.is_rust(span.cell) {
            removed.insert(new.name.clone(), notebook.text(span).to_owned());
            blank(&mut notebook.cells[span.cell - 1].source, span.bytes.clone());
        } else if kale_python::is_builtin(&new.name) {
            let message = format!(
                "Python cannot take the parameter `{}` from Rust, since a builtin has that name",
                new.name
            );
            let error = Diagnostic::error(Code::NameClash, message).in_cell(span.cell);
            diagnostics.push(error.help("rename the parameter in both notebooks"));
        } else {
            notebook.cells[span.cell - 1].source.replace_range(span.bytes.clone(), &new.name);
        }
    }
    removed
}
