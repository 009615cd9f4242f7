//! Which variables cross between the languages, and where.
//!
//! A name belongs to the language that last bound or changed it. The other language gets a copy.

use std::collections::{BTreeMap, BTreeSet};

use kale_plan::Part;
use kale_python::{Copied, Foreign, Write};

use crate::diagnostic::{Code, Diagnostic};
use crate::flow::{Flow, Unit, Variable};
use crate::notebook::Notebook;
use crate::python::Python;
use crate::syntax::{with_deep_stack, words};

/// Both analyses, with a `let` at the borders for each variable that Rust may take from Python.
pub(super) struct Names<'a> {
    pub view: &'a Notebook,
    pub flow: &'a Flow,
    pub python: &'a Python,
    /// Rust's declaration of each parameter that it takes from Python.
    pub declared: &'a BTreeMap<String, String>,
}

/// The `let` of a variable.
fn statement<'a>(view: &'a Notebook, flow: &Flow, variable: &Variable) -> &'a str {
    let mut all = flow.units[variable.unit].statements.iter();
    let own = all.find(|it| it.contains(&variable.span.bytes.start));
    own.map_or("", |bytes| &view.cell(variable.span.cell).source[bytes.clone()])
}

/// The variable with the same name that the variable `id` hides.
fn hidden(flow: &Flow, id: usize) -> Option<usize> {
    flow.variables[..id].iter().rposition(|it| it.name == flow.variables[id].name)
}

/// The variable from Python whose type the variable `id` only names, as in `let x: f32 = x;`.
fn typed_by(view: &Notebook, flow: &Flow, id: usize) -> Option<usize> {
    let (new, old) = (&flow.variables[id], hidden(flow, id)?);
    let text = statement(view, flow, new).replace(char::is_whitespace, "");
    let (pattern, _) = text.strip_prefix("let")?.split_once(':')?;
    let is_same = text.ends_with(&format!("={pattern};")) && text.matches('=').count() == 1;
    (is_same && flow.units[flow.variables[old].unit].is_border).then_some(old)
}

/// Each variable that Rust cells bind or change, with the border below them.
pub(super) fn offers(view: &Notebook, flow: &Flow) -> Vec<(String, usize)> {
    let mut offers = BTreeSet::new();
    let may_write = |it: &&Unit| !it.is_border && !matches!(it.part, Part::Element(_));
    for unit in flow.units.iter().filter(may_write) {
        let Some((&border, _)) = view.borders.range(unit.cell..).next() else { break };
        let changed = unit.uses.iter().filter(|(_, it)| it.may_write).map(|(id, _)| id);
        let bound = unit.defines.iter().filter(|&&id| typed_by(view, flow, id).is_none());
        offers.extend(bound.chain(changed).map(|&id| (flow.variables[id].name.clone(), border)));
    }
    offers.into_iter().collect()
}

impl Names<'_> {
    /// The writes of `name` in the run of Python cells that starts at `border`.
    fn writes(&self, border: usize, name: &str) -> Vec<&Write> {
        let end = self.view.borders.range(border + 1..).next().map_or(usize::MAX, |it| *it.0);
        let all = self.python.analysis.writes.iter();
        all.filter(|it| it.name == name && (border..end).contains(&it.cell)).collect()
    }

    /// The cells that read the variable `id`.
    fn readers(&self, id: usize) -> impl Iterator<Item = usize> {
        let users = self.flow.variables[id].users.iter().map(|&it| &self.flow.units[it]);
        users.filter(move |it| !it.uses[&id].only_drops).map(|it| it.cell)
    }

    /// The variables that Rust cells take from Python.
    fn imports(&self) -> impl Iterator<Item = (usize, &Variable)> {
        let all = self.flow.variables.iter().enumerate();
        all.filter(|(id, it)| self.flow.units[it.unit].is_border && self.readers(*id).count() > 0)
    }

    /// For each border, a `let` for each Python variable whose name is a word of a Rust cell below.
    pub fn candidates(&self) -> BTreeMap<usize, String> {
        let items = BTreeSet::from_iter(self.flow.scopes.items.iter().flat_map(|it| &it.names));
        let lets = |&border: &usize| {
            let below = self.flow.units.iter().filter(|it| it.cell > border && !it.is_border);
            let used =
                BTreeSet::from_iter(below.flat_map(|it| words(&self.view.cell(it.cell).source)));
            let written =
                BTreeSet::from_iter(self.python.analysis.writes.iter().map(|it| &it.name));
            let is_wanted = |name: &&String| {
                used.contains(name.as_str())
                    && !items.contains(name)
                    && syn::parse_str::<syn::Ident>(name).is_ok()
                    && self.writes(border, name).last().is_some_and(|it| it.kind.is_none())
            };
            (
                border,
                written.into_iter().filter(is_wanted).map(|it| self.let_of(border, it)).collect(),
            )
        };
        self.view.borders.keys().map(lets).collect()
    }

    /// A literal gives the type that it would have in Rust. Otherwise the uses decide.
    fn let_of(&self, border: usize, name: &str) -> String {
        if let Some(declaration) = self.declared.get(name) {
            return format!("{declaration}\n");
        }
        let literal = || {
            let [write] = self.writes(border, name)[..] else { return None };
            let code = self.python.analysis.cells.iter().find(|it| it.number == write.cell)?;
            let value = |line| str::strip_prefix(line, name)?.trim_start().strip_prefix('=');
            let text = code.source.lines().find_map(value)?;
            with_deep_stack(|| kale_python::literal_type(text))
        };
        let value = match literal() {
            Some("int") => "0",
            Some("float") => "0.0",
            Some("bool") => "false",
            Some("str") => "::std::string::String::new()",
            _ => "__kale::python::from_python()",
        };
        let own = self.flow.variables.iter().rfind(|it| it.name == name && it.span.cell < border);
        format!(
            "let {}{name} = {value};\n",
            if own.is_some_and(|it| it.is_mut) { "mut " } else { "" }
        )
    }

    /// Like [`Names::candidates`], with only the variables that a cell reads.
    pub fn used(&self) -> BTreeMap<usize, String> {
        let mut lets = BTreeMap::from_iter(self.view.borders.keys().map(|&it| (it, String::new())));
        for (_, it) in self.imports() {
            lets.entry(it.span.cell)
                .or_default()
                .extend([statement(self.view, self.flow, it), "\n"]);
        }
        lets
    }

    /// The Python cell after which the value of an import is final.
    fn exporter(&self, import: &Variable) -> usize {
        self.writes(import.span.cell, &import.name).last().map_or(import.span.cell, |it| it.cell)
    }

    /// The offers that Python reads, and the variables that Rust reads.
    pub fn foreign(&self) -> Foreign {
        let exports =
            Vec::from_iter(self.imports().map(|(_, it)| (it.name.clone(), self.exporter(it))));
        // After a binding in a branch, the exported value may still be Rust's.
        let read = self.python.analysis.arrivals.iter().filter(|it| {
            it.is_read || exports.iter().any(|(name, cell)| *name == it.name && *cell >= it.cell)
        });
        Foreign {
            borders: self.python.foreign.borders.clone(),
            offers: read.map(|it| (it.name.clone(), it.border)).collect(),
            exports: exports.into_iter().collect(),
        }
    }

    /// Where each language has a copy of one value, which Rust still reads below.
    pub fn copies(&self) -> Vec<Copied> {
        let variables = &self.flow.variables;
        let copy = |(id, from): (usize, usize)| {
            let same = (id..variables.len())
                .filter(|&it| it == id || typed_by(self.view, self.flow, it) == Some(id));
            let to = same.flat_map(|it| self.readers(it)).max()?;
            Some(Copied { name: variables[id].name.clone(), from, to })
        };
        let sent = self.foreign().offers.into_iter().filter_map(|(name, border)| {
            let id = variables.iter().rposition(|it| it.name == name && it.span.cell < border)?;
            Some((id, border))
        });
        self.imports()
            .map(|(id, it)| (id, self.exporter(it)))
            .chain(sent)
            .filter_map(copy)
            .collect()
    }

    /// The names that both languages define on their own, and that one then takes from the other.
    pub fn clashes(&self) -> Vec<Diagnostic> {
        let Python { analysis, .. } = self.python;
        let imports = self.imports().filter_map(|(id, it)| {
            let mut above = self.flow.variables[..id].iter();
            let own =
                above.rfind(|old| old.name == it.name && !self.flow.units[old.unit].is_border);
            Some((&it.name, (it.span.cell, 1), self.readers(id).next()?, own.is_some()))
        });
        let arrivals = analysis.arrivals.iter().filter(|it| it.is_read).map(|it| {
            let own = analysis.writes.iter().any(|old| old.name == it.name && old.cell < it.border);
            (&it.name, (it.border, 0), it.cell, own)
        });
        let mut all = Vec::from_iter(imports.chain(arrivals));
        all.sort();
        all.dedup_by_key(|it| it.0);
        let clash = |(name, _, reader, _): (&String, _, usize, _)| {
            Diagnostic::error(Code::NameClash, format!("both Rust and Python define `{name}`"))
                .in_cell(reader)
                .note("this cell would get the value of the other language")
                .help("rename one of the two")
        };
        all.into_iter().filter(|it| it.3).map(clash).collect()
    }
}
