//! Adapts the Rust code of included cells, so that it can run among the other notebooks' cells.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use kale_plan::Parameter;
use syn::spanned::Spanned;
use syn::visit::Visit;

use crate::codegen;
use crate::diagnostic::{Code, Diagnostic, Span};
use crate::flow::parameters::{self, Declaration};
use crate::flow::sites::SourceSite;
use crate::notebook::{Notebook, blank};
use crate::outline::{Outline, SectionKind};
use crate::scan::{Names, Scanner};
use crate::syntax::commands::CommandState;
use crate::syntax::dependencies::Dependencies;
use crate::syntax::{self, Parsed};

/// Removes each declaration of a parameter that another notebook has declared above, and makes the
/// paths of source files and crates independent of the included notebook's directory.
pub(crate) fn adapt(notebook: &mut Notebook, diagnostics: &mut Vec<Diagnostic>) {
    if notebook.parts.is_empty() {
        return;
    }
    // A pipeline gives this function only its Rust cells, but a kernel would run all.
    if notebook.python_kernel.is_some() {
        let cells = notebook.cells.iter().filter(|it| it.is_code && !notebook.is_rust(it.number));
        let parts = BTreeMap::from_iter(cells.map(|it| (notebook.root_cell(it.number), it.number)));
        let refusal = Diagnostic::error(Code::Unsupported, "a Rust kernel cannot run Python cells")
            .help("run the notebook as a pipeline, with `kale-rs run` or the panel");
        diagnostics.extend(parts.into_values().map(|cell| refusal.clone().in_cell(cell)));
    }
    let (outline, ignored) = (Outline::of(notebook, &mut Vec::new()), &mut Vec::new());
    let mut declared: Vec<(Parameter, Span)> = Vec::new();
    for &(number, section) in &outline.cells {
        let (cell, folder) = (notebook.cell(number), notebook.folder_of(number));
        let declares = outline.sections[section].kind == SectionKind::Parameters;
        let is_elsewhere = folder != notebook.folder();
        if !declares && !is_elsewhere {
            continue;
        }
        let mut dependencies = Dependencies::beside(folder, ignored);
        let start = CommandState::new().read(cell, &mut dependencies, ignored).end;
        let Ok(parsed) = syntax::parse(cell, start) else { continue };
        let mut paths = absolute_paths(&parsed, &dependencies, folder);
        paths.retain(|_| is_elsewhere);
        for statement in parsed.statements.iter().filter(|_| declares) {
            let Some(Declaration { parameter, name_bytes, .. }) = parameters::read(statement)
            else {
                continue;
            };
            let new = (parameter, Span { cell: number, bytes: name_bytes });
            let is_foreign = |it: &&(Parameter, Span)| {
                it.0.name == new.0.name && notebook.part_of(it.1.cell) != notebook.part_of(number)
            };
            match declared.iter().find(is_foreign).map(|old| conflict(notebook, old, &new)) {
                Some(None) => {
                    blank(&mut notebook.cells[number - 1].source, statement.span().byte_range());
                    let part = notebook.part_of(number);
                    notebook.parts[part].shared_parameters.push(new.0.name);
                }
                Some(Some(error)) => diagnostics.push(error),
                None => declared.push(new),
            }
        }
        paths.sort_by_key(|(bytes, _)| std::cmp::Reverse(bytes.start));
        paths.dedup();
        for (bytes, text) in paths {
            notebook.cells[number - 1].source.replace_range(bytes, &text);
        }
    }
}

/// The error, unless the `old` declaration can serve in the place of the `new` one.
fn conflict(
    notebook: &Notebook,
    (old, old_span): &(Parameter, Span),
    (new, span): &(Parameter, Span),
) -> Option<Diagnostic> {
    let (old_part, part) = (notebook.part_of(old_span.cell), notebook.part_of(span.cell));
    let is_same = (&old.default, &old.type_name) == (&new.default, &new.type_name);
    if is_same || notebook.is_within(part, old_part) {
        return None;
    }
    let help = match notebook.is_within(old_part, part) {
        true => "move this cell above the cell that includes that notebook",
        false => "declare it above both in the notebook that includes them, or rename one",
    };
    let message = format!("two notebooks give the parameter `{}` different defaults", new.name);
    let error = Diagnostic::error(Code::NameClash, message).at(span);
    Some(error.label(old_span, "declared first here").help(help))
}

/// The replacements that make each path of a crate or a source file absolute.
fn absolute_paths(
    parsed: &Parsed,
    dependencies: &Dependencies,
    folder: &Path,
) -> Vec<(Range<usize>, String)> {
    let crates = dependencies.crates.iter().filter(|(_, it)| it.is_local());
    let lines = crates.filter_map(|(name, it)| {
        let source = toml::Value::from(it.source.clone());
        Some((it.span.clone()?.bytes, format!(":dep {name} = {source}")))
    });
    let names = Names::default();
    let facts =
        Scanner::facts_of(&names, |it| parsed.statements.iter().for_each(|s| it.visit_stmt(s)));
    let sites = facts.sources.iter().map(|source| SourceSite::new(0, source, folder));
    lines.chain(sites.map(|site| codegen::source_file(&site).into_change())).collect()
}
