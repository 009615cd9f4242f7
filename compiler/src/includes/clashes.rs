//! Finds the names that an included notebook takes from another notebook by accident.

use std::collections::HashMap;

use crate::diagnostic::{Code, Diagnostic, Span};
use crate::flow::{Flow, Variable};
use crate::notebook::Notebook;
use crate::syntax::words;

struct Checker<'a> {
    notebook: &'a Notebook,
    flow: &'a Flow,
}

pub(crate) fn check(notebook: &Notebook, flow: &Flow, diagnostics: &mut Vec<Diagnostic>) {
    if notebook.parts.iter().any(|it| it.parent.is_some()) {
        let checker = Checker { notebook, flow };
        diagnostics.extend((0..flow.variables.len()).filter_map(|id| checker.variable(id)));
        diagnostics.extend((0..flow.scopes.items.len()).filter_map(|id| checker.item(id)));
        diagnostics.extend(checker.metrics());
    }
}

impl Checker<'_> {
    /// Whether `cell` is in the notebook of the cell `other`, or in one which that includes.
    fn is_with(&self, cell: usize, other: usize) -> bool {
        self.notebook.is_within(self.notebook.part_of(cell), self.notebook.part_of(other))
    }

    fn is_same_file(&self, one: usize, other: usize) -> bool {
        let [one, other] = [one, other].map(|it| &self.notebook.parts[self.notebook.part_of(it)]);
        one.name == other.name
    }

    /// A notebook may update a variable that it receives, and may be included a second time.
    fn variable(&self, id: usize) -> Option<Diagnostic> {
        let (flow, new) = (self.flow, &self.flow.variables[id]);
        if flow.units[new.unit].is_border {
            return None;
        }
        let reads = |id: usize| {
            let uses = flow.variables[id].users.iter().map(move |&it| &flow.units[it].uses[&id]);
            uses.filter(|it| !it.only_drops).map(|it| &it.span)
        };
        let expects_parameter = |it: &&Span| {
            let reader = &self.notebook.parts[self.notebook.part_of(it.cell)];
            reader.shared_parameters.contains(&new.name)
                && !self.is_with(it.cell, new.span.cell)
                && !self.is_with(new.span.cell, it.cell)
        };
        let is_shadowed = |it: &&Variable| it.name == new.name && it.parameter.is_some();
        let parameter = flow.variables[..id].iter().find(is_shadowed);
        if let Some((used, parameter)) = reads(id).find(expects_parameter).zip(parameter) {
            return Some(clash(&new.name, used, &parameter.span, &new.span));
        }
        let used = reads(id).find(|it| !self.is_with(it.cell, new.span.cell))?;
        let old_id = flow.variables[..id]
            .iter()
            .rposition(|it| it.name == new.name && !self.is_with(it.span.cell, new.span.cell))?;
        let old = &flow.variables[old_id];
        let is_meant = self.is_same_file(old.span.cell, new.span.cell)
            || reads(old_id).any(|it| self.is_with(it.cell, new.span.cell));
        (!is_meant || old.parameter.is_some()).then(|| clash(&new.name, used, &old.span, &new.span))
    }

    fn item(&self, id: usize) -> Option<Diagnostic> {
        let items = &self.flow.scopes.items;
        let (new, cell) = (&items[id], items[id].span.cell);
        let name = new.names.first()?;
        let is_outside = |other: usize| !self.is_with(other, cell);
        let old =
            items[..id].iter().rfind(|it| it.names.contains(name) && is_outside(it.span.cell))?;
        if self.is_same_file(old.span.cell, cell) {
            return None;
        }
        // A new item also replaces the old one for the functions above that use it.
        let above = (0..id).find_map(|other| {
            let it = &items[other];
            let is_affected = is_outside(it.span.cell)
                && it.facts.mentions.contains(name)
                && !it.names.contains(name);
            let is_needed = || self.is_with(cell, it.span.cell) || self.is_used_from(other, cell);
            (is_affected && is_needed()).then_some(it)
        });
        let replaced = items[id + 1..].iter().find(|it| it.names.contains(name));
        let end = replaced.map_or(usize::MAX, |it| it.span.cell);
        let mut below =
            self.flow.units.iter().map(|it| it.cell).filter(|it| (cell..end).contains(it));
        let word = name.trim_end_matches('!');
        let used = above.map(|it| it.span.clone()).or_else(|| {
            below.find_map(|other| self.find_word(other, word).filter(|_| is_outside(other)))
        })?;
        Some(clash(name, &used, &old.span, &new.span))
    }

    /// Whether `cell` or a later one may use the item `id`, directly or through other items.
    fn is_used_from(&self, id: usize, cell: usize) -> bool {
        let items = &self.flow.scopes.items;
        let (mut users, mut next) = (vec![id], 0);
        while let Some(user) = users.get(next).map(|&it| &items[it]) {
            let mut below = self.flow.units.iter().filter(|it| it.cell >= cell);
            let is_named_in = |other: usize| {
                user.names
                    .iter()
                    .any(|it| self.find_word(other, it.trim_end_matches('!')).is_some())
            };
            // An `impl` has no name to look for.
            if user.names.is_empty() || below.any(|it| is_named_in(it.cell)) {
                return true;
            }
            for (other, item) in items.iter().enumerate() {
                if !users.contains(&other)
                    && user.names.iter().any(|it| item.facts.mentions.contains(it))
                {
                    users.push(other);
                }
            }
            next += 1;
        }
        false
    }

    /// The first place outside a line comment at which `cell` has `word`.
    fn find_word(&self, cell: usize, word: &str) -> Option<Span> {
        let source = &self.notebook.cell(cell).source;
        let code = source.lines().filter_map(|line| line.split("//").next());
        let found = code.flat_map(words).find(|it| *it == word)?;
        let start = found.as_ptr().addr() - source.as_ptr().addr();
        Some(Span { cell, bytes: start..start + word.len() })
    }

    fn metrics(&self) -> Vec<Diagnostic> {
        let (mut reported, mut warnings) = (HashMap::new(), Vec::new());
        for unit in &self.flow.units {
            for name in unit.metrics.iter().map(|&id| &self.flow.variables[id].name) {
                let earlier = reported.insert(name, unit.cell);
                if let Some(earlier) = earlier.filter(|&it| !self.is_with(it, unit.cell)) {
                    let message = format!("the metric `{name}` replaces that of cell {earlier}");
                    let help = "to keep both, report the first under a name of its own";
                    let warning = Diagnostic::warning(Code::NameClash, message);
                    warnings.push(warning.in_cell(unit.cell).help(help));
                }
            }
        }
        warnings
    }
}

fn clash(name: &str, used: &Span, old: &Span, new: &Span) -> Diagnostic {
    Diagnostic::error(Code::NameClash, format!("two notebooks define `{name}`"))
        .label(used, "this would get the second definition")
        .label(old, "defined first here")
        .label(new, "and again here")
        .help("rename one of the two")
}
