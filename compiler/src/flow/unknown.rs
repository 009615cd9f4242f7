//! Names that nothing defines, found without a build.

use std::collections::HashSet;

use super::Flow;
use crate::diagnostic::{Code, Diagnostic, Span, closest};
use crate::notebook::Notebook;
use crate::syntax::words;

const PRELUDE: &[&str] = &["drop", "size_of", "size_of_val", "align_of", "align_of_val", "self"];
/// Each suggestion is compared with every variable, so errors beyond this count get no suggestion.
const MOST_SUGGESTIONS: usize = 50;

#[derive(Default)]
pub(super) struct UnknownNames {
    /// Whether a glob or a macro may define names that the compiler cannot see.
    pub may_be_imported: bool,
    /// The words of cells that do not parse.
    pub allowed: HashSet<String>,
    seen: HashSet<(String, usize)>,
    found: Vec<Unknown>,
}

struct Unknown {
    name: String,
    span: Span,
    near: Option<String>,
    is_certain: bool,
}

impl UnknownNames {
    pub fn add<'a>(&mut self, name: &str, span: Span, known: impl Iterator<Item = &'a String>) {
        // Variants, constants and types are left to rustc.
        let is_other = name.starts_with(char::is_uppercase) || PRELUDE.contains(&name);
        if is_other || self.allowed.contains(name) || !self.seen.insert((name.into(), span.cell)) {
            return;
        }
        let known = known.map(String::as_str).filter(|&known| known != name);
        let near = (self.found.len() < MOST_SUGGESTIONS).then(|| closest(name, known)).flatten();
        let (name, near) = (name.into(), near.map(String::from));
        self.found.push(Unknown { name, span, near, is_certain: !self.may_be_imported });
    }

    pub fn report(self, notebook: &Notebook, flow: &Flow, diagnostics: &mut Vec<Diagnostic>) {
        for Unknown { name, span, near, is_certain } in self.found {
            let is_call = notebook.cell(span.cell).source[span.bytes.end..].starts_with(['(', ':']);
            let diagnostic = if is_certain {
                Diagnostic::error(Code::UnknownVariable, format!("cannot find `{name}`"))
            } else if !is_call && near.is_some() {
                let message =
                    format!("cannot find `{name}`, unless a `*` import or a macro defines it");
                Diagnostic::warning(Code::UnknownVariable, message)
            } else {
                continue;
            };
            let help = match (near, defined_elsewhere(&name, span.cell, notebook, flow)) {
                (_, Some(help)) => help,
                (Some(near), None) => format!("did you mean `{near}`?"),
                (None, None) => format!("define `{name}` in this cell or one above it"),
            };
            diagnostics.push(diagnostic.label(&span, "not defined above").help(help));
        }
    }
}

fn defined_elsewhere(name: &str, cell: usize, notebook: &Notebook, flow: &Flow) -> Option<String> {
    let variables = flow.variables.iter().filter(|it| it.name == name).map(|it| it.span.cell);
    let items = flow.scopes.items.iter().filter(|item| item.names.iter().any(|it| it == name));
    if let Some(below) = variables.chain(items.map(|item| item.span.cell)).find(|&it| it > cell) {
        return Some(format!(
            "cell {below} defines it, but cells run top to bottom: move that one up"
        ));
    }
    let is_run = |number| flow.units.binary_search_by_key(&number, |unit| unit.cell).is_ok();
    let mut skipped = notebook.cells[..cell].iter().filter(|it| it.is_code && !is_run(it.number));
    let skipped = skipped.find(|it| words(&it.source).any(|word| word == name))?;
    Some(format!("cell {} has it, but is tagged `skip`", skipped.number))
}
