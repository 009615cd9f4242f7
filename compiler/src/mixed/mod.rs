//! Pipelines that have both Rust and Python cells.
//!
//! Each front end analyses its own cells, under their numbers in the whole notebook. [`names`]
//! decides which variables cross, and [`merge`] makes one plan of the two.

use std::collections::BTreeMap;

use kale_python::Foreign;

use crate::diagnostic::Diagnostic;
use crate::metadata::{self, Settings};
use crate::notebook::Notebook;
use crate::outline::Outline;
use crate::python::{self, Python};
use crate::{flow, includes, syntax};

mod errors;
pub(crate) mod merge;
mod names;
mod parameters;

pub(crate) use errors::reword;
use names::Names;

/// The two halves of a pipeline.
pub(crate) struct Split {
    /// The notebook as the Rust front end sees it.
    pub view: Notebook,
    pub rust: Outline,
    pub python: Python,
    pub settings: Settings,
}

/// Returns `None` if the notebook is too large to analyse.
pub(crate) fn split(notebook: &mut Notebook, diagnostics: &mut Vec<Diagnostic>) -> Option<Split> {
    let mut view = view_of(notebook, &BTreeMap::new());
    syntax::with_deep_stack(|| includes::rust::adapt(&mut view, diagnostics));
    notebook.parts = view.parts;
    for cell in view.cells.into_iter().filter(|it| it.is_code) {
        notebook.cells[cell.number - 1].source = cell.source;
    }
    python::adapt_tags(notebook);
    let (settings, whole) =
        (metadata::read(notebook, diagnostics), Outline::of(notebook, diagnostics));
    let runs = whole.cells.chunk_by(|a, b| notebook.is_rust(a.0) == notebook.is_rust(b.0));
    let borders = Vec::from_iter(runs.map(|run| run[0].0).filter(|&it| !notebook.is_rust(it)));
    let [rust, of_python] = [true, false].map(|it| half(notebook, &whole, it, &borders));
    let foreign = Foreign { borders, ..Foreign::default() };
    let mut python = Python::new(notebook, settings.clone(), of_python, foreign, diagnostics)?;
    let analyse =
        |view: &Notebook| syntax::with_deep_stack(|| flow::analyse(view, &rust, &mut Vec::new()));

    let mut lets =
        BTreeMap::from_iter(python.foreign.borders.iter().map(|&it| (it, String::new())));
    let first = analyse(&view_of(notebook, &lets));
    let declared = parameters::share(notebook, &first, &python.analysis, diagnostics);
    // What one language may take from the other depends on what that has taken before.
    for rounds_left in (0..=lets.len() + 1).rev() {
        let view = view_of(notebook, &lets);
        let flow = analyse(&view);
        python.foreign.offers = names::offers(&view, &flow);
        python.update(notebook);
        let names = Names { view: &view, flow: &flow, python: &python, declared: &declared };
        let candidates = names.candidates();
        if candidates != lets && rounds_left > 0 {
            lets = candidates;
            continue;
        }
        diagnostics.extend(names.clashes());
        let (used, foreign, copies) = (names.used(), names.foreign(), names.copies());
        let mut view = view_of(notebook, &used);
        for (name, border) in &foreign.offers {
            view.borders.entry(*border).or_default().push(name.clone());
        }
        python.foreign = foreign;
        python.update(notebook);
        python.analysis.copies = copies;
        python.diagnose(diagnostics);
        return Some(Split { view, rust, python, settings });
    }
    unreachable!("the last round returns")
}

/// The Rust cells, with `lets` as the source of each [border](crate::flow::crossings).
fn view_of(notebook: &Notebook, lets: &BTreeMap<usize, String>) -> Notebook {
    let mut cells = notebook.cells.clone();
    for cell in cells.iter_mut().filter(|it| !notebook.is_rust(it.number)) {
        cell.is_code = lets.contains_key(&cell.number);
        (cell.source, cell.tags) =
            (lets.get(&cell.number).cloned().unwrap_or_default(), Vec::new());
    }
    Notebook {
        cells,
        parts: notebook.parts.clone(),
        origins: notebook.origins.clone(),
        borders: lets.keys().map(|&it| (it, Vec::new())).collect(),
        ..Notebook::at(&notebook.path)
    }
}

/// One language's cells. The other's sections stay, so that `prev:` tags and names still agree.
fn half(notebook: &Notebook, whole: &Outline, is_rust: bool, borders: &[usize]) -> Outline {
    let mut half = whole.clone();
    half.cells.retain(|(it, _)| notebook.is_rust(*it) == is_rust || borders.contains(it));
    for it in half.sections.iter_mut().filter(|it| notebook.is_rust(it.first_cell) != is_rust) {
        (it.prev, it.control, it.outputs) = Default::default();
    }
    half
}
