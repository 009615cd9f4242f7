//! Goes through the cells in order, keeping track of the variables and items that exist.

use std::collections::{BTreeSet, HashMap};

use proc_macro2::{TokenStream, TokenTree};
use syn::Stmt;

use super::effects::CallGraph;
use super::items::{self, ItemKind};
use super::scopes::Scopes;
use super::unknown::UnknownNames;
use super::{Flow, Unit};
use crate::diagnostic::{Code, Diagnostic, Span};
use crate::notebook::Notebook;
use crate::outline::{Outline, SectionKind};
use crate::scan::{Deed, Facts, Names, name_of};
use crate::syntax::commands::Session;
use crate::syntax::{self, Parsed, span_of};

pub(super) struct Reader<'a> {
    pub notebook: &'a Notebook,
    pub flow: Flow,
    pub diagnostics: &'a mut Vec<Diagnostic>,
    /// The variable that each name now means.
    pub live: HashMap<String, usize>,
    pub names: Names,
    pub calls: CallGraph,
    pub unknown: UnknownNames,
}

pub(crate) fn analyse(
    notebook: &Notebook,
    outline: &Outline,
    diagnostics: &mut Vec<Diagnostic>,
) -> Flow {
    let mut session = Session::new(notebook, diagnostics);
    let flow = Flow {
        units: Vec::new(),
        variables: Vec::new(),
        scopes: Scopes::new(),
        dependencies: Default::default(),
        attributes: Vec::new(),
        words: BTreeSet::new(),
        runtime_names: BTreeSet::new(),
        function_values: BTreeSet::new(),
        setups: Vec::new(),
        has_destructors: false,
    };
    let (live, names, calls, unknown) = Default::default();
    let mut reader = Reader { notebook, flow, diagnostics, live, names, calls, unknown };
    for &(number, section) in &outline.cells {
        let cell = notebook.cell(number);
        let commands = session.read(cell, reader.diagnostics);
        if commands.forgets_variables {
            reader.live.clear();
            if !commands.forgets_items {
                reader.warn_of_restart(number);
            }
        }
        if commands.forgets_items {
            reader.flow.scopes.forget_all();
        }
        let (preamble, start) = (commands.preamble, commands.end);
        let unit = Unit { cell: number, section, preamble, start, ..Unit::default() };
        match syntax::parse(cell, start) {
            Ok(parsed) => {
                reader.cell(unit, &parsed, outline.sections[section].kind, &session.format)
            }
            Err(error) => {
                reader.diagnostics.push(*error);
                reader.unknown.excuse_words_of(&cell.source);
                reader.flow.units.push(unit);
            }
        }
    }
    let Reader { mut flow, unknown, .. } = reader;
    unknown.report(notebook, &flow, diagnostics);
    diagnostics.extend(flow.units.iter().filter_map(|unit| flow.loose_thread(unit)));
    flow.dependencies = session.finish(diagnostics);
    for item in &flow.scopes.items {
        if let ItemKind::ExternCrate(name) = &item.kind {
            flow.dependencies.require(name);
        }
    }
    flow
}

impl Reader<'_> {
    fn cell(&mut self, unit: Unit, parsed: &Parsed, kind: SectionKind, format: &str) {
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
        self.statements(unit, &statements, kind, format);
    }

    /// Defines the items among `statements`, and gives the others.
    fn take_items<'s>(
        &mut self,
        cell: usize,
        statements: &'s [Stmt],
        kind: SectionKind,
    ) -> Vec<&'s Stmt> {
        statements.iter().for_each(|statement| items::note_imports(statement, &mut self.names));
        let (mut found, mut others): (Vec<items::Item>, _) = (Vec::new(), Vec::new());
        for statement in statements {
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
            for item in items::read(statement, cell, &self.names) {
                self.diagnostics.extend(self.flow.check_late_impl(&item));
                self.learn(&item);
                found.push(item);
            }
        }
        let placed = self.flow.scopes.add(self.flow.units.len(), found);
        self.calls.learn(&self.flow.scopes, &placed);
        for id in placed {
            let item = &self.flow.scopes.items[id];
            self.diagnostics.extend(self.flow.check_reach(&item.facts, &item.span));
        }
        others
    }

    fn learn(&mut self, item: &items::Item) {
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
                names.item_macros.retain(|other| other != name);
                names.item_macros.extend(makes_items.then(|| name.clone()));
            }
            ItemKind::Import { is_glob: true, .. } => {
                (names.has_globs, self.unknown.may_be_imported) = (true, true)
            }
            ItemKind::Opaque => self.unknown.may_be_imported |= item.names.is_empty(),
            ItemKind::Impl { trait_name: Some(name), .. } => {
                self.flow.has_destructors |= name == "Drop"
            }
            _ => {}
        }
    }

    /// evcxr starts a new process there, and a pipeline cannot.
    fn warn_of_restart(&mut self, cell: usize) {
        let leaves_state = |unit: &Unit| {
            let deeds = [Deed::SetsEnvironment, Deed::ChangesDirectory];
            !unit.effects.statics.is_empty()
                || deeds.iter().any(|it| unit.effects.deeds.contains(it))
        };
        if self.flow.units.iter().any(leaves_state) {
            let message = "`:restart` forgets the variables, but not `static`s or the environment";
            let warning = Diagnostic::warning(Code::IgnoredCommand, message).in_cell(cell);
            self.diagnostics.push(warning.help("reset those in this cell"));
        }
    }

    fn note_words(&mut self, tokens: TokenStream) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        for (index, token) in tokens.iter().enumerate() {
            if let [.., TokenTree::Ident(owner), _, _] = &tokens[..index]
                && owner == "kale"
                && syntax::ends_with(&tokens[..index], "::")
            {
                let name =
                    if let TokenTree::Group(_) = token { "{".into() } else { token.to_string() };
                self.flow.runtime_names.insert(name);
            }
            let follows_word = matches!(tokens[..index].last(), Some(TokenTree::Ident(_)));
            match token {
                TokenTree::Ident(word) => _ = self.flow.words.insert(name_of(word)),
                TokenTree::Punct(mark) if mark.as_char() == '!' && follows_word => {
                    self.flow.words.insert(format!("{}!", tokens[index - 1]));
                }
                TokenTree::Group(group) => self.note_words(group.stream()),
                _ => {}
            }
        }
    }
}

impl Flow {
    /// Warns of a thread that nothing below can wait for. In a kernel it would go on.
    fn loose_thread(&self, unit: &Unit) -> Option<Diagnostic> {
        let has = |deed| unit.effects.deeds.contains(&deed);
        let is_used_below = |&id: &usize| {
            let mut uses = self.variables[id].users.iter().map(|&user| &self.units[user]);
            uses.any(|user| user.cell > unit.cell && !user.uses[&id].only_drops)
        };
        let is_held = unit.defines.iter().chain(unit.uses.keys()).any(is_used_below);
        (has(Deed::SpawnsThread) && !has(Deed::WaitsForThread) && !is_held).then(|| {
            Diagnostic::warning(
                Code::Unsupported,
                "a thread that is never joined ends with its step",
            )
            .in_cell(unit.cell)
            .help("keep its handle, and call `join` in the last cell that needs it")
        })
    }

    /// Refuses code that would reach an item's old definition through `crate` or `super`.
    pub(super) fn check_reach(&self, facts: &Facts, span: &Span) -> Option<Diagnostic> {
        let name = self.scopes.unreachable(facts)?;
        let message = format!("`{name}` is defined anew, so `crate` or `super` cannot reach it");
        let help =
            format!("keep one definition of `{name}` and of what it uses, or rename the new one");
        Some(Diagnostic::error(Code::RedefinedType, message).at(span).help(help))
    }
}
