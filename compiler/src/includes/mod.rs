//! `notebook:NAME`: puts the cells of another notebook in the place of the cell that refers to it.
//!
//! [`expand`] works on cells and tags, in any language. [`rust`] then adapts the included code.

use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::diagnostic::{Code, Diagnostic, Span, listed};
use crate::flow::files::absolute;
use crate::metadata;
use crate::notebook::{Cell, MAX_CELLS, Notebook, Origin, Part, read_text};

pub(crate) mod clashes;
mod reference;
pub(crate) mod rust;
mod steps;

use reference::Reference;

const MAX_DEPTH: usize = 8;
const MAX_INCLUDES: usize = 100;

struct Composer<'a> {
    /// The pipeline so far.
    whole: Notebook,
    /// The names of the outermost notebook's volumes.
    volumes: Vec<String>,
    /// Whether a limit has been reported, after which nothing more is included.
    is_full: bool,
    diagnostics: &'a mut Vec<Diagnostic>,
}

/// Replaces each cell that refers to a notebook with that notebook's cells. Returns whether all
/// notebooks could be included.
pub(crate) fn expand(root: &mut Notebook, diagnostics: &mut Vec<Diagnostic>) -> bool {
    if !root.cells.iter().any(reference::is_on) {
        return true;
    }
    let name = root.path.file_name().unwrap_or_default().to_string_lossy().into();
    let parts =
        vec![Part { name, path: root.path.clone(), is_rust: root.names_rust(), ..Part::default() }];
    let (whole, volumes) = (
        Notebook { parts, python_kernel: root.python_kernel.clone(), ..Notebook::at(&root.path) },
        volumes_of(root),
    );
    let mut composer = Composer { whole, volumes, is_full: false, diagnostics };
    composer.add(std::mem::take(&mut root.cells), 0);
    let Notebook { cells, parts, origins, python_kernel, .. } = composer.whole;
    root.python_kernel = python_kernel;
    (root.cells, root.parts, root.origins) = (cells, parts, origins);
    !diagnostics.iter().any(Diagnostic::is_error)
}

fn volumes_of(notebook: &Notebook) -> Vec<String> {
    let volumes = metadata::read(notebook, &mut Vec::new()).metadata.volumes;
    volumes.into_iter().map(|it| it.name).collect()
}

impl Composer<'_> {
    /// Appends the `cells` of the notebook `part`, and of the notebooks that they refer to.
    fn add(&mut self, mut cells: Vec<Cell>, part: usize) {
        let mut references = Vec::from_iter(cells.iter_mut().map(Reference::take));
        let numbers = (1..).zip(&references).filter(|(_, it)| it.is_some()).map(|it| it.0);
        steps::name_all(&mut cells, &Vec::from_iter(numbers));
        let (first, mut taken) = (self.whole.cells.len(), steps::names(&cells));
        let mut groups = Vec::new();
        for (cell, reference) in cells.into_iter().zip(&mut references) {
            let number = self.whole.cells.len() + 1;
            self.whole.origins.push(Origin::Cell { part, number: cell.number });
            self.whole.cells.push(Cell { number, ..cell });
            let Some(reference) = reference.take().filter(|_| !self.is_full) else { continue };
            let report = |it: Diagnostic| it.in_cell(number);
            self.diagnostics.extend(reference.problems.iter().cloned().map(report));
            let included = match self.include(&reference, number) {
                Ok(included) => included,
                Err(error) => {
                    self.diagnostics.push(report(*error));
                    continue;
                }
            };
            let steps = steps::names(&self.whole.cells[included]);
            let mut new = std::iter::once(&reference.name).chain(&steps);
            if let Some(name) = new.find(|&name| taken.contains(name)) {
                let message = format!("{reference} needs the name `{name}`, which is taken");
                let help = "give the notebook another name in its tag, or rename the other step";
                self.diagnostics
                    .push(report(Diagnostic::error(Code::NameClash, message).help(help)));
            }
            taken.extend(steps.iter().chain([&reference.name]).cloned());
            groups.push((reference.name, steps));
        }
        steps::wait_for_groups(&mut self.whole.cells[first..], &groups);
    }

    /// Appends the notebook that the cell `number` refers to, and returns the indices of its cells.
    fn include(
        &mut self,
        reference: &Reference,
        number: usize,
    ) -> Result<Range<usize>, Box<Diagnostic>> {
        if let Some(bytes) = reference.code.clone() {
            let error =
                Diagnostic::error(Code::BadInclude, format!("{reference} is on a cell with code"));
            let help = "such a cell has only comments: move the code to a cell of its own";
            return Err(error.at(&Span { cell: number, bytes }).help(help).into());
        }
        let parent = self.whole.part_of(number);
        let written = reference.find(self.whole.folder_of(number))?;
        let beside = Path::new(&self.whole.parts[parent].name).with_file_name(&written);
        let name = absolute(&beside.to_string_lossy(), "".as_ref()).display().to_string();
        let mut child = Notebook::at(&self.whole.folder_of(number).join(&written));
        self.check_chain(reference, parent, &child.path)?;
        let parsed = read_text(&child.path).and_then(|text| child.parse(&text));
        parsed.map_err(|error| Diagnostic {
            message: format!("{name}: {}", error.message),
            ..*error
        })?;
        self.check_size(reference, child.cells.len())?;
        self.whole.python_kernel = self.whole.python_kernel.take().or(child.python_kernel.clone());
        let mut problems = Vec::new();
        let defaults = metadata::step_tags(&child, &mut problems);
        let mut missing = volumes_of(&child);
        missing.retain(|it| !self.volumes.contains(it));
        if !missing.is_empty() {
            let message = format!("a run does not mount the volumes {}", listed(missing));
            let help = format!("add them to the metadata of {}", self.whole.parts[0].name);
            problems.push(Diagnostic::warning(Code::Unsupported, message).help(help));
        }
        let of_child = |it: Diagnostic| it.in_cell(number).note(format!("this is about {name}"));
        self.diagnostics.extend(problems.into_iter().map(of_child));

        self.whole.cells[number - 1].source = format!("The next cells are those of `{name}`.");
        let (is_rust, path, root_cell) =
            (child.names_rust(), child.path, self.whole.root_cell(number));
        self.whole.parts.push(Part {
            name,
            path,
            is_rust,
            parent: Some(parent),
            root_cell,
            ..Part::default()
        });
        self.add(child.cells, self.whole.parts.len() - 1);
        steps::adopt(&mut self.whole.cells[number..], reference, &defaults);
        Ok(number..self.whole.cells.len())
    }

    /// Refuses a cycle, and nesting past the limit.
    fn check_chain(
        &self,
        reference: &Reference,
        parent: usize,
        path: &Path,
    ) -> Result<(), Box<Diagnostic>> {
        let parts = &self.whole.parts;
        let above = std::iter::successors(Some(&parts[parent]), |it| Some(&parts[it.parent?]));
        let mut chain = Vec::from_iter(above);
        chain.reverse();
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| PathBuf::from(path));
        let error = if let Some(at) = chain.iter().position(|it| real(&it.path) == real(path)) {
            let names = Vec::from_iter(chain[at..].iter().chain([&chain[at]]).map(|it| &*it.name));
            let message = format!("the notebooks include each other: {}", names.join(" → "));
            Diagnostic::error(Code::BadInclude, message).help(format!("remove the tag {reference}"))
        } else if chain.len() > MAX_DEPTH {
            Diagnostic::error(Code::TooLarge, format!("{reference} is nested too deeply"))
                .help(format!("the limit is {MAX_DEPTH} levels: include it from an outer notebook"))
        } else {
            return Ok(());
        };
        Err(error.into())
    }

    fn check_size(&mut self, reference: &Reference, cells: usize) -> Result<(), Box<Diagnostic>> {
        self.is_full =
            self.whole.parts.len() > MAX_INCLUDES || self.whole.cells.len() + cells > MAX_CELLS;
        if !self.is_full {
            return Ok(());
        }
        let help =
            format!("the limits are {MAX_INCLUDES} included notebooks and {MAX_CELLS} cells");
        let message = format!("{reference} makes the pipeline too large");
        Err(Diagnostic::error(Code::TooLarge, message).help(help).into())
    }
}
