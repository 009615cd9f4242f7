//! Macros whose rules use a cell's variables.
//!
//! Such a macro works only if it is defined after those variables. So each cell that calls the
//! macro takes the variables, and repeats the macro's definition.

use std::collections::BTreeSet;

use syn::Stmt;
use syn::parse::Parser;
use syn::visit::Visit;

use super::reader::Reader;
use super::{Unit, item_macros};
use crate::diagnostic::Span;
use crate::scan::{Facts, Reference, Scanner};
use crate::syntax::{name_of, span_of};

pub(super) struct LocalMacro {
    /// The macro's name, including the `!`.
    name: String,
    span: Span,
    /// The names of the variables and the macros that its rules use.
    mentions: BTreeSet<String>,
    /// The variables that those names referred to in the macro's own cell.
    variables: Vec<usize>,
}

impl Reader<'_> {
    /// The `macro_rules!` among a cell's statements.
    pub(super) fn read_macros(&self, cell: usize, statements: &[Stmt]) -> Vec<LocalMacro> {
        let read = |statement: &Stmt| {
            let Stmt::Item(syn::Item::Macro(item)) = statement else { return None };
            let name = format!("{}!", name_of(item.ident.as_ref()?));
            let mut mentions = BTreeSet::new();
            for body in item_macros::samples(item.mac.tokens.clone()) {
                let statements = syn::Block::parse_within.parse2(body).unwrap_or_default();
                let facts = Scanner::facts_of(&self.names, |it| {
                    statements.iter().for_each(|s| it.visit_stmt(s))
                });
                mentions.extend(
                    facts.references.into_iter().filter(|it| it.is_certain).map(|it| it.name),
                );
                mentions.extend(facts.mentions.into_iter().filter(|it| it.ends_with('!')));
            }
            Some(LocalMacro {
                name,
                span: span_of(cell, statement),
                mentions,
                variables: Vec::new(),
            })
        };
        statements.iter().filter_map(read).collect()
    }

    /// Adds the variables of the macros that `unit` calls to its references. `own` are the macros
    /// that `unit` defines.
    pub(super) fn call_macros(&self, unit: &mut Unit, own: &[LocalMacro], facts: &mut Facts) {
        let mut called = facts.mentions.clone();
        for found in self.macros.iter().chain(own).rev() {
            let is_own = found.span.cell == unit.cell;
            let is_current = |id: &usize| self.live.get(&self.flow.variables[*id].name) == Some(id);
            if !called.contains(&found.name) || !found.variables.iter().all(is_current) {
                continue;
            }
            called.extend(found.mentions.iter().filter(|it| it.ends_with('!')).cloned());
            let is_captured = |name: &&String| {
                self.live.get(*name).is_some_and(|id| is_own || found.variables.contains(id))
            };
            let bytes = unit.statements.first().cloned().unwrap_or_default();
            let reference = |name: &String| Reference {
                name: name.clone(),
                bytes: bytes.clone(),
                may_write: true,
                is_certain: false,
                is_file_argument: false,
                may_rebind: false,
            };
            facts.references.extend(found.mentions.iter().filter(is_captured).map(reference));
            if !is_own {
                unit.macros.insert(0, found.span.clone());
            }
        }
    }

    /// Records the macros of `unit` that use a variable. Call it after defining its variables.
    pub(super) fn keep_macros(&mut self, unit: &mut Unit, own: Vec<LocalMacro>) {
        for mut found in own {
            self.macros.retain(|older| older.name != found.name);
            let is_above = |id: &usize| {
                let span = &self.flow.variables[*id].span;
                (span.cell, span.bytes.start) < (found.span.cell, found.span.bytes.start)
            };
            found.variables = found
                .mentions
                .iter()
                .filter_map(|it| self.live.get(it).copied())
                .filter(is_above)
                .collect();
            if found.variables.is_empty()
                && !self.macros.iter().any(|it| found.mentions.contains(&it.name))
            {
                continue;
            }
            if unit.has_code() {
                unit.statements.push(found.span.bytes.clone());
                unit.statements.sort_by_key(|bytes| bytes.start);
            }
            self.macros.push(found);
        }
    }
}
