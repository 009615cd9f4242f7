//! The cells that a kernel has run, seen as a notebook.

use std::collections::BTreeSet;
use std::path::Path;

use kale_plan::digest::digest;
use serde_json::json;

use self::definition::Definition;
pub use crate::build::Libraries;
use crate::build::{self, Build, BuildOptions, BuildProgress, Cache, Cuda, Program};
use crate::diagnostic::Diagnostic;
use crate::flow::items::{Item, ItemKind};
use crate::flow::scopes::Scope;
use crate::flow::{self, Flow};
use crate::notebook::{Cell, Notebook};
use crate::outline::Outline;
use crate::syntax::with_deep_stack;

mod completeness;
mod definition;
mod included;
mod kale_crates;
mod ledger;
mod revision;
mod shape;
mod side_files;
mod statics;
#[cfg(test)]
mod tests;

pub use completeness::{Completeness, completeness};
pub use definition::PLACEHOLDER;
pub use included::included_cells;
pub use kale_crates::mirrored_dependency;
pub use ledger::{InForce, Ledger, Origin};
pub use revision::{Revision, call_site};

/// The definitions and dependencies of some cells.
pub struct Session {
    notebook: Notebook,
    flow: Flow,
    /// The items that have been neither replaced nor removed.
    live: BTreeSet<usize>,
    /// The nameless imports that evcxr still writes, although they were removed.
    removed_imports: BTreeSet<String>,
}

impl Session {
    /// Analyses `cells`, which were run in `folder`. A cell that did not compile must be empty.
    pub fn of(folder: &Path, cells: &[String]) -> Session {
        let mut notebook = Notebook::at(&folder.join("session"));
        notebook.label = "kernel".into();
        let cell = |(index, source): (usize, &String)| Cell::new(index + 1, true, source, vec![]);
        notebook.cells = cells.iter().enumerate().map(cell).collect();
        // In a kernel, evcxr reports the errors, so these diagnostics are discarded.
        let ignored = &mut Vec::new();
        let outline = Outline::of(&notebook, ignored);
        let mut flow = with_deep_stack(|| flow::analyse(&notebook, &outline, ignored));
        build::complete_dependencies(&mut flow);
        let live = (0..flow.scopes.items.len()).filter(|&id| flow.scopes.is_live(id)).collect();
        Session { notebook, flow, live, removed_imports: BTreeSet::new() }
    }

    /// Keeps exactly the items that are `in_force`, which the cells alone do not tell.
    pub fn with(mut self, in_force: &InForce) -> Session {
        let key_of = |item: &Item| match item.names.first() {
            Some(name) if item.kind != ItemKind::Opaque => Some(name.trim_end_matches('!').into()),
            _ => Some(Definition::all_in(&syn::parse_str(&item.fingerprint).ok()?).pop()?.key),
        };
        let items = &self.flow.scopes.items;
        let keys: Vec<Option<String>> = with_deep_stack(|| items.iter().map(key_of).collect());
        let mut missing = in_force.keys.clone();
        for (id, key) in keys.iter().enumerate().rev() {
            let Some(key) = key else { continue };
            if !missing.remove(key) {
                self.live.remove(&id);
            } else if items[id].kind != ItemKind::Opaque {
                // What a macro call has defined may since have been replaced by name.
                self.live.insert(id);
            }
        }
        self.removed_imports.clone_from(&in_force.removed_imports);
        self
    }

    /// The features of the `kale` crate that the cells need, if they use it at all.
    pub fn runtime_features(&self) -> Option<Vec<&'static str>> {
        let flow = &self.flow;
        // Enabling a feature later would discard values of the cells' types, such as a model.
        let trains = flow.trains() || flow.dependencies.name_of_package("candle-core").is_some();
        let wanted = [("train", trains), ("serde", flow.mentions_any(&["store_with_serde"]))];
        let is_used = !flow.runtime_names.is_empty() && flow.scopes.named("kale").is_none();
        is_used.then(|| wanted.iter().filter(|it| it.1).map(|it| it.0).collect())
    }

    /// Whether the cells get candle-core without having named a version of it.
    pub fn implies_candle(&self) -> bool {
        let candle = self.flow.dependencies.crates.get("candle-core");
        candle.is_some_and(|it| it.span.is_none() && it.source.get("version") == Some(&"*".into()))
    }

    /// `cuda`, with the kernels that the cells need.
    pub fn cuda_for_cells(&self, cuda: &Cuda) -> Cuda {
        cuda.for_code(&self.flow)
    }

    /// The byte at which the last cell's final expression starts.
    pub fn final_expression(&self) -> Option<usize> {
        let unit = self.flow.units.last().filter(|it| it.cell == self.notebook.cells.len())?;
        Some(unit.result.as_ref()?.0.start)
    }

    /// A `Store` implementation for each of the cells' own types, one line each, so that values can
    /// be sent to a worker and back.
    pub fn store_implementations(&self) -> Vec<String> {
        let types = self.items().filter(|(_, item)| item.kind == ItemKind::Type);
        let texts: Vec<&str> = types.map(|(_, item)| self.notebook.text(&item.span)).collect();
        with_deep_stack(|| kale_store_impl::implementations(&texts)).into_iter().flatten().collect()
    }

    /// The items that have not been replaced. A program has its own `main`.
    fn items(&self) -> impl Iterator<Item = (usize, &Item)> {
        let items = self.flow.scopes.items.iter().enumerate();
        items.filter(|(id, item)| self.live.contains(id) && item.names != ["main"])
    }

    /// Builds a program that contains the current items, runs no cell, and lets its workers call
    /// `functions`.
    pub fn build_workers(
        mut self,
        functions: BTreeSet<String>,
        cuda: Option<Cuda>,
        progress: &mut dyn FnMut(BuildProgress),
    ) -> Result<Program, String> {
        let placed = |(_, it): (usize, &Item)| format!("{:?} {}", it.span, it.fingerprint);
        let mut identity: Vec<String> = self.items().map(placed).collect();
        let items = self.items().map(|(id, _)| id).collect();
        let Session { notebook, flow, .. } = &mut self;
        flow.scopes.scopes = vec![Scope { first_unit: 0, items }];
        flow.units.clear();
        flow.variables.clear();
        flow.setups.clear();
        identity.extend(flow.attributes.iter().map(|span| notebook.text(span).into()));
        identity.extend([build::key_of(notebook, flow), format!("{functions:?}")]);
        flow.function_values = functions;
        let key = &digest(identity);
        let mut build = Build { notebook, flow, key, progress, cache: Cache::of_user() };
        let built = build.run(&BuildOptions { cuda, ..BuildOptions::default() });
        built.map(|(program, _)| program).map_err(|errors| self.render(errors))
    }

    /// Builds the cells' dependencies as a pipeline would, so that the kernel and pipelines share
    /// the compiled crates.
    ///
    /// `recorder` is a program that wraps rustc and calls [`Libraries::record`].
    pub fn build_libraries(
        mut self,
        features: &[String],
        cuda: Option<Cuda>,
        recorder: &Path,
        progress: &mut dyn FnMut(BuildProgress),
    ) -> Result<Libraries, String> {
        let Session { notebook, flow, .. } = &mut self;
        let mut build = Build { notebook, flow, key: "", progress, cache: Cache::of_user() };
        build.libraries(features, cuda, recorder).map_err(plain_text)
    }

    /// Fails if the cells train, and would do so with a candle that lacks our corrections.
    pub fn check_training(&self, libraries: &Libraries) -> Result<(), String> {
        build::refusal(&self.flow, &libraries.uncorrected)
            .map_or(Ok(()), |it| Err(plain_text(vec![it])))
    }

    /// An `.ipynb` file with the current items, and one step that runs `code`.
    pub fn notebook_with_step(&self, name: &str, code: &str) -> String {
        let dependencies = &self.flow.dependencies;
        let mut lines = vec![format!(":offline {}", u8::from(dependencies.offline))];
        let variables = dependencies.build_variables.iter();
        lines.extend(variables.map(|(name, value)| format!(":build_env {name}={value}")));
        let source = |it: &toml::Table| toml::Value::from(it.clone());
        let crates = dependencies.crates.iter();
        lines.extend(crates.map(|(name, it)| format!(":dep {name} = {}", source(&it.source))));
        lines.extend(self.flow.attributes.iter().map(|span| self.notebook.text(span).into()));
        lines.extend(self.items().map(|(_, item)| match &item.kind {
            ItemKind::Import { source, .. } => source.clone(),
            _ => self.notebook.text(&item.span).into(),
        }));
        let cell = |tag: &str, source: &str| json!({"cell_type": "code", "metadata": {"tags": [tag]}, "source": source});
        let cells = [cell("imports", &lines.join("\n")), cell(&format!("step:{name}"), code)];
        let metadata = json!({"kubeflow_notebook": {"pipeline_name": "kernel-job"}});
        json!({"nbformat": 4, "nbformat_minor": 4, "metadata": metadata, "cells": cells})
            .to_string()
    }

    fn render(&self, errors: Vec<Diagnostic>) -> String {
        let draw = |error| self.notebook.render(&self.notebook.locate(error), false);
        errors.into_iter().map(draw).collect::<Vec<_>>().join("\n")
    }
}

fn plain_text(errors: Vec<Diagnostic>) -> String {
    let lines = |it: Diagnostic| [it.message].into_iter().chain(it.notes).chain(it.help);
    errors.into_iter().flat_map(lines).collect::<Vec<_>>().join("\n")
}
