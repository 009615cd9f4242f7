//! Writes the one program that holds all of a notebook's cells.

use std::collections::BTreeSet;

use handlebars::Handlebars;
use serde_json::json;

use crate::flow::Flow;
use crate::flow::items::ItemKind;
use crate::notebook::Notebook;
use crate::reach::WORKERS_MARKER;

mod cell;
mod codecs;
mod edits;
mod hand_over;
mod source;
mod store;

pub(crate) use codecs::CODECS;
pub(crate) use edits::source_file;
pub(crate) use source::{Origin, Source};
pub(crate) use store::implementations as store_implementations;

/// evcxr's name for the crate, which `type_name` shows.
pub(crate) const CRATE_NAME: &str = "ctx";
/// The environment variable that tells cargo which source it is building.
pub(crate) const KEY_VARIABLE: &str = "KALE_SOURCE_KEY";
/// The runtime, by a path that also works within the notebook's modules.
const RUNTIME: &str = "::kale::__generated";
const TEMPLATE: &str = include_str!("main.rs.hbs");

/// A correction to the generated program. The program is generated without type information, so it
/// contains guesses. If rustc rejects a guess, the program is regenerated with a repair.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Repair {
    /// The unit has moved the variable.
    Moved { unit: usize, variable: usize },
    /// Another variable of the unit borrows this one until the end of the notebook.
    Borrowed { unit: usize, variable: usize },
    /// This variable, which no later cell uses, borrows a variable that a later cell does use.
    DropEarly(usize),
    /// The `let` of this variable gives it no value.
    NoValue(usize),
    /// This file call does not call the function that its name suggests.
    NoFileCall(usize),
    /// The unit's final expression has no `evcxr_display`.
    PlainDisplay(usize),
    /// This item, a type, cannot be stored.
    NoStore(usize),
    /// This version of a crate is incompatible with its codec.
    NoCodec(&'static str),
    /// This path is not a function that a worker could call.
    NoFunction(String),
    /// The unit needs the numbers in its inputs to have their default types.
    SettleInputs(usize, Number),
    /// The unit needs the numbers in a method's receiver to have their default types. The pair is
    /// the receiver's start and end byte.
    SettleReceiver(usize, (usize, usize), Number),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Number {
    Floats,
    Integers,
}

struct Generator<'a> {
    notebook: &'a Notebook,
    flow: &'a Flow,
    repairs: &'a BTreeSet<Repair>,
    edits: edits::Edits,
    out: Source,
}

pub(crate) fn program(notebook: &Notebook, flow: &Flow, repairs: &BTreeSet<Repair>) -> Source {
    let (edits, out) = Default::default();
    let mut generator = Generator { notebook, flow, repairs, edits, out };
    generator.edit_sites();
    generator.notebook();
    let body = generator.out;
    let head = TEMPLATE.split("{{notebook}}").next().unwrap_or_default();
    let numbers: BTreeSet<usize> = flow.units.iter().map(|unit| unit.cell).collect();
    let cells: Vec<_> = numbers.into_iter().map(|it| (it, &notebook.cell(it).source)).collect();
    let values = json!({
        "cells": format!("{cells:?}"),
        "notebook": body.text,
        "key_variable": KEY_VARIABLE,
        "is_async": flow.units.iter().any(|unit| unit.is_async),
        "runs": format!("{:?}", body.line_runs(notebook, head.lines().count() + 1)),
    });
    let mut templates = Handlebars::new();
    templates.register_escape_fn(handlebars::no_escape);
    let whole = templates.render_template(TEMPLATE, &values).expect("the template is valid");
    body.within(whole, head.len())
}

impl Generator<'_> {
    /// Writes `line` unless `repair` has been applied.
    fn guess(&mut self, repair: Repair, line: impl AsRef<str>) {
        if !self.repairs.contains(&repair) {
            self.out.line_for(Origin::Guess(repair), line);
        }
    }

    fn notebook(&mut self) {
        let flow = self.flow;
        flow.attributes.iter().for_each(|span| self.copy(span.cell, span.bytes.clone()));
        self.items(0);
        for &codecs::Codec { package, store, .. } in CODECS {
            if let Some(name) = flow.dependencies.name_of_package(package) {
                let line = format!("::kale::__generated::{store}!(crate::__KaleMarker, {name});");
                self.guess(Repair::NoCodec(package), line);
            }
        }
        self.out.line("fn __kale_notebook(__kale_program: &mut __kale::Program) {");
        flow.slotted()
            .for_each(|id| self.out.line(format!("let __kale_{id} = __kale::Slot::empty();")));
        self.register_functions(0);
        let mut open = 1;
        for index in 0..flow.units.len() {
            if flow.scopes.scopes.get(open).is_some_and(|scope| scope.first_unit == index) {
                self.out.line("{");
                self.items(open);
                self.register_functions(open);
                open += 1;
            }
            self.unit(index);
        }
        flow.setups.iter().for_each(|(_, span)| self.setup(span));
        self.out.line("}".repeat(open - 1));
        flow.slotted().for_each(|id| self.describe_slot(id));
        self.out.line("__kale_program.environment_slot();\n}");
    }

    fn items(&mut self, scope: usize) {
        let scopes = &self.flow.scopes;
        let mut ids = scopes.scopes[scope].items.clone();
        // A macro is in scope only below its definition.
        ids.sort_by_key(|&id| !matches!(scopes.items[id].kind, ItemKind::Macro { .. }));
        for &id in &ids {
            let item = &scopes.items[id];
            match &item.kind {
                ItemKind::Import { source, .. } => {
                    self.out.line_for(Origin::StandsFor(item.span.clone()), source)
                }
                _ => self.copy(item.span.cell, item.span.bytes.clone()),
            }
        }
        ids.retain(|&id| scopes.items[id].kind == ItemKind::Type);
        let texts: Vec<&str> =
            ids.iter().map(|&id| self.notebook.text(&scopes.items[id].span)).collect();
        for (id, implementation) in ids.into_iter().zip(store::implementations(&texts)) {
            implementation.into_iter().for_each(|line| self.guess(Repair::NoStore(id), line));
        }
    }

    /// Registers a scope's functions in the table in which workers look them up.
    fn register_functions(&mut self, index: usize) {
        let (flow, scope) = (self.flow, &self.flow.scopes.scopes[index]);
        if !flow.trains() {
            return;
        }
        for path in &flow.function_values {
            let first = path.split("::").next().unwrap_or(path);
            let leads_to_function = |&id: &usize| {
                let item = &flow.scopes.items[id];
                item.names.iter().any(|name| name == first)
                    && match item.kind {
                        ItemKind::Function { is_generic } => !is_generic,
                        ItemKind::Type | ItemKind::Module => first != path,
                        ItemKind::Import { .. } => first == path,
                        _ => false,
                    }
            };
            if scope.items.iter().any(leads_to_function) {
                let cell = flow.units.get(scope.first_unit).filter(|_| index > 0);
                let name = cell.map_or(path.clone(), |unit| format!("{path}@{}", unit.cell));
                let line = format!(
                    "__kale_program.functions.add({name:?}, &{path}); \
                     ::kale::__function!(&mut __kale_program.functions, {name:?}, {path}); \
                     {{ #[inline(never)] fn __kale_worker() {{ {RUNTIME}::__mark!({WORKERS_MARKER}0); \
                     ::core::hint::black_box({path} as *const ()); }} __kale_worker(); }}"
                );
                self.guess(Repair::NoFunction(name), line);
            }
        }
    }

    fn describe_slot(&mut self, id: usize) {
        let variable = &self.flow.variables[id];
        let probe = format!("__kale_{id}.probe::<__KaleMarker>()");
        let metric = if variable.is_metric {
            &format!("{probe}.metric()")
        } else {
            "::core::option::Option::None"
        };
        let name = &variable.name;
        let line = format!(
            "__kale_program.slot({name:?}, __kale_{id}.kind(), {probe}.codec(), {metric});"
        );
        self.out.line_for(Origin::StandsFor(variable.span.clone()), line);
    }
}
