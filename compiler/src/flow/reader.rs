//! Goes through the cells in order, keeping track of the variables and items that exist.

use std::collections::HashMap;
use std::ops::Range;

use kale_plan::Control;
use proc_macro2::{TokenStream, TokenTree};
use syn::Stmt;

use super::effects::{self, CallGraph};
use super::items::{self, ItemKind};
use super::lifted::refusal;
use super::local_macros::LocalMacro;
use super::scopes::Scopes;
use super::unknown::UnknownNames;
use super::{Flow, Unit};
use crate::diagnostic::{Code, Diagnostic};
use crate::notebook::Notebook;
use crate::outline::{Outline, Section, SectionKind};
use crate::scan::Names;
use crate::syntax::commands::CommandState;
use crate::syntax::dependencies::Dependencies;
use crate::syntax::{self, Parsed, name_of, span_of};

pub(super) struct Reader<'a> {
    pub notebook: &'a Notebook,
    pub flow: Flow,
    pub diagnostics: &'a mut Vec<Diagnostic>,
    /// The variable that each name currently refers to.
    pub live: HashMap<String, usize>,
    pub names: Names,
    pub calls: CallGraph,
    pub unknown: UnknownNames,
    pub macros: Vec<LocalMacro>,
    /// For a cell and the bytes of a callee, the index in `Flow::file_sites`.
    pub site_numbers: HashMap<(usize, Range<usize>), usize>,
}

pub(crate) fn analyse(
    notebook: &Notebook,
    outline: &Outline,
    diagnostics: &mut Vec<Diagnostic>,
) -> Flow {
    let mut state = CommandState::new();
    let dependencies = Dependencies::beside(notebook.folder(), diagnostics);
    let flow = Flow {
        folder: notebook.folder().into(),
        dependencies,
        scopes: Scopes::new(),
        ..Flow::default()
    };
    let (live, names, calls, unknown, macros, site_numbers) = Default::default();
    let mut reader =
        Reader { notebook, flow, diagnostics, live, names, calls, unknown, macros, site_numbers };
    reader.read_crate();
    let last_cells: HashMap<_, _> = outline.cells.iter().map(|&(cell, it)| (it, cell)).collect();
    for &(number, section) in &outline.cells {
        if notebook.layout.as_ref().is_some_and(|it| it.is_file(number)) {
            reader.read_dependencies(number);
            reader.flow.units.push(Unit { cell: number, section, ..Unit::default() });
            continue;
        }
        let cell = notebook.cell(number);
        let commands = state.read(cell, &mut reader.flow.dependencies, reader.diagnostics);
        reader.read_dependencies(number);
        if commands.forgets_variables {
            reader.live.clear();
            if !commands.forgets_items {
                reader.diagnostics.extend(reader.flow.check_restart(number));
            }
        }
        if commands.forgets_items {
            reader.flow.scopes.forget_all();
        }
        let (preamble, start) = (commands.preamble, commands.end);
        let is_border = notebook.borders.contains_key(&number);
        let unit = Unit { cell: number, section, preamble, start, is_border, ..Unit::default() };
        match syntax::parse(cell, start) {
            Ok(parsed) if is_border => {
                reader.keep_for_python(number);
                let (unit, lets) =
                    (Unit { is_replayed: true, ..unit }, Vec::from_iter(&parsed.statements));
                reader.statements(unit, &lets, Vec::new(), SectionKind::Step, None);
                reader.take_from_python();
            }
            Ok(parsed) => reader.cell(unit, &parsed, &outline.sections[section], &state.format),
            Err(error) => {
                reader.diagnostics.push(*error);
                reader.unknown.allowed.extend(syntax::words(&cell.source).map(String::from));
                reader.flow.units.push(unit);
            }
        }
        if last_cells[&section] == number {
            reader.keep_outputs(&outline.sections[section]);
        }
    }
    reader.finish_crates();
    let Reader { mut flow, unknown, .. } = reader;
    unknown.report(notebook, &flow, diagnostics);
    state.finish(diagnostics);
    for item in flow.scopes.items.iter().filter(|_| notebook.layout.is_none()) {
        if let ItemKind::ExternCrate(name) = &item.kind {
            flow.dependencies.require(name);
        }
    }
    flow
}

impl Reader<'_> {
    fn cell(&mut self, unit: Unit, parsed: &Parsed, section: &Section, format: &str) {
        let kind = section.kind;
        self.note_words(parsed.tokens.clone());
        // The notebook's own lints must not fail on generated code.
        let is_strict =
            |it: &&syn::Attribute| ["deny", "forbid"].iter().any(|n| it.path().is_ident(n));
        let attributes = parsed.attributes.iter().filter(|it| !is_strict(it));
        self.flow.attributes.extend(attributes.map(|attribute| span_of(unit.cell, attribute)));
        let statements = self.take_items(unit.cell, &parsed.statements, kind);
        let ends_cell =
            |last: &&Stmt| parsed.statements.last().is_some_and(|it| std::ptr::eq(*last, it));
        let format = statements.last().is_some_and(ends_cell).then_some(format);
        let macros = self.read_macros(unit.cell, &parsed.statements);
        let (cause, help) = match section.control {
            Some((_, cell)) if cell == unit.cell && !macros.is_empty() => {
                ("it defines a macro".into(), "define the macro in a cell above")
            }
            Some((control, cell)) if cell == unit.cell => {
                let Some(unit) = self.lift(unit, control, &statements, format) else { return };
                return self.statements(unit, &statements, macros, kind, format);
            }
            Some((Control::When, cell))
                if cell < unit.cell && !(statements.is_empty() && unit.preamble.is_empty()) =>
            {
                let cause = format!("cell {}, of the same step, would be skipped too", unit.cell);
                (cause, "give that cell a `step:` tag of its own, or move its code into the `if`")
            }
            _ => return self.statements(unit, &statements, macros, kind, format),
        };
        let refuse = |(control, cell)| refusal(control, &cause).in_cell(cell).help(help);
        self.diagnostics.extend(section.control.map(refuse));
        self.statements(unit, &statements, macros, kind, format);
    }

    /// Defines the items among `statements`, and returns the other statements.
    fn take_items<'s>(
        &mut self,
        cell: usize,
        statements: &'s [Stmt],
        kind: SectionKind,
    ) -> Vec<&'s Stmt> {
        statements.iter().for_each(|statement| items::note_imports(statement, &mut self.names));
        let (mut found, mut others): (Vec<items::Item>, _) = (Vec::new(), Vec::new());
        for statement in statements {
            if let Stmt::Local(local) = statement
                && syntax::cfg::is_on(&local.attrs) == Some(false)
            {
                continue;
            }
            if !items::is_item(statement, &self.names) {
                others.push(statement);
                continue;
            }
            if kind == SectionKind::Parameters
                && matches!(statement, Stmt::Item(syn::Item::Const(_)))
            {
                let warning = Diagnostic::warning(Code::NotAParameter, "a `const` is no parameter");
                self.diagnostics.push(warning.at(&span_of(cell, statement)).help("use `let`"));
            }
            for mut item in items::read(statement, cell, &self.names) {
                self.read_source_files(&mut item.facts);
                self.diagnostics.extend(self.flow.check_late_impl(&item));
                self.diagnostics.extend(self.flow.check_late_glob(&item, &found));
                self.learn(&item);
                found.push(item);
            }
        }
        let placed = self.flow.scopes.add(self.flow.units.len(), found);
        self.calls.learn(&self.flow.scopes, &placed);
        for id in placed {
            let item = &self.flow.scopes.items[id];
            self.diagnostics.extend(self.flow.check_reach(&item.facts, &item.span));
            let (cell, facts) = (item.span.cell, item.facts.clone());
            self.note_sites(cell, &facts, &|this, name| {
                effects::constant(&this.flow.scopes, name, 0)
            });
        }
        others
    }

    pub(super) fn learn(&mut self, item: &items::Item) {
        let names = &mut self.names;
        names.items.extend(item.names.iter().cloned());
        self.flow.function_values.extend(item.facts.function_values.iter().cloned());
        match &item.kind {
            ItemKind::Type => names.define_type(&item.names[0], &item.facts),
            ItemKind::Macro { makes_items } => {
                let name = &item.names[0];
                let binds = |word: &String| word == "let" || names.binding_macros.contains(word);
                if item.facts.mentions.iter().any(binds) {
                    names.binding_macros.insert(name.clone());
                }
                names.item_macros.remove(name);
                names.item_macros.extend(makes_items.then(|| name.clone()));
            }
            ItemKind::Import { is_glob: true, .. } => {
                (names.has_globs, self.unknown.may_be_imported) = (true, true)
            }
            ItemKind::Opaque => {
                let has_only_statics = ["thread_local", "lazy_static"]
                    .iter()
                    .any(|it| item.facts.mentions.contains(&format!("{it}!")));
                self.unknown.may_be_imported |= !has_only_statics;
            }
            _ => {}
        }
    }

    pub(super) fn note_words(&mut self, tokens: TokenStream) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        for (index, token) in tokens.iter().enumerate() {
            let before = &tokens[..index];
            if let [.., TokenTree::Ident(owner), _, _] = before
                && owner == "kale"
                && syntax::ends_with(before, "::")
            {
                let name =
                    if let TokenTree::Group(_) = token { "{".into() } else { token.to_string() };
                self.flow.runtime_names.insert(name);
            }
            match (before.last(), token) {
                (_, TokenTree::Ident(word)) => _ = self.flow.words.insert(name_of(word)),
                (Some(TokenTree::Ident(word)), _) if syntax::is_mark(token, "!") => {
                    self.flow.words.insert(format!("{word}!"));
                }
                (_, TokenTree::Group(group)) => {
                    if syntax::ends_with(before, "#") {
                        let name = group.stream().into_iter().next();
                        self.flow.words.extend(name.map(|name| format!("#{name}")));
                    }
                    self.note_words(group.stream());
                }
                _ => {}
            }
        }
    }
}
