//! Where the cells come from, in a pipeline that is made of several files.
//!
//! The compiler numbers all cells in the order in which they run. Users know a cell by its file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::Notebook;
use crate::diagnostic::Span;

/// A notebook, once for each time that it is included, or a source file of a crate.
#[derive(Clone, Debug, Default)]
pub(crate) struct Part {
    /// The path from the pipeline's directory.
    pub name: String,
    /// The absolute path.
    pub path: PathBuf,
    /// Whether the notebook says that it is Rust.
    pub is_rust: bool,
    /// The part that includes this notebook.
    pub parent: Option<usize>,
    /// The cell of the outermost notebook that leads to this notebook.
    pub root_cell: Option<usize>,
    /// The parameters that this notebook declares, and takes from a declaration above.
    pub shared_parameters: Vec<String>,
    /// A crate's file as it was written. The file's cell has the same offsets.
    pub text: String,
}

#[derive(Clone, Debug)]
pub(crate) enum Origin {
    /// The cell has this number in the notebook `part`.
    Cell { part: usize, number: usize },
    /// The cell is a whole source file of a crate.
    File { part: usize },
    /// The cell was put together from these places in a crate's files.
    Excerpts(Vec<Excerpt>),
}

#[derive(Clone, Debug)]
pub(crate) struct Excerpt {
    /// The byte of the cell at which the excerpt starts.
    pub at: usize,
    pub span: Span,
    /// Whether the cell has the text of `span` itself, or generated code that represents it.
    pub is_copy: bool,
}

impl Notebook {
    pub(super) fn origin(&self, cell: usize) -> Option<&Origin> {
        self.origins.get(cell.checked_sub(1)?)
    }

    /// Traces a span of a generated cell back to the crate's file.
    pub fn in_file(&self, span: &Span) -> Span {
        let Some(Origin::Excerpts(excerpts)) = self.origin(span.cell) else { return span.clone() };
        let index = excerpts.partition_point(|it| it.at <= span.bytes.start).saturating_sub(1);
        let Excerpt { at, span: whole, is_copy } = &excerpts[index];
        let place =
            |byte: usize| (whole.bytes.start + byte.saturating_sub(*at)).min(whole.bytes.end);
        match is_copy {
            true => {
                Span { cell: whole.cell, bytes: place(span.bytes.start)..place(span.bytes.end) }
            }
            false => whole.clone(),
        }
    }

    /// The index of the cell's part. It is 0 for the outermost notebook.
    pub fn part_of(&self, cell: usize) -> usize {
        match self.origin(cell) {
            Some(Origin::Cell { part, .. } | Origin::File { part }) => *part,
            Some(Origin::Excerpts(excerpts)) => self.part_of(excerpts[0].span.cell),
            None => 0,
        }
    }

    /// Whether the cell is Rust. Beside a Python notebook, one that names no language is Python.
    pub fn is_rust(&self, cell: usize) -> bool {
        self.python_kernel.is_none()
            || self.parts.get(self.part_of(cell)).is_some_and(|it| it.is_rust)
    }

    /// Whether the notebook `part` is `outer`, or is included by `outer` at any depth.
    pub fn is_within(&self, part: usize, outer: usize) -> bool {
        std::iter::successors(Some(part), |&it| self.parts.get(it)?.parent).any(|it| it == outer)
    }

    /// The directory of the cell's file.
    pub fn folder_of(&self, cell: usize) -> &Path {
        let part = self.parts.get(self.part_of(cell));
        part.and_then(|it| it.path.parent()).unwrap_or(self.folder())
    }

    /// The cell of the outermost notebook that is `cell`, or that includes it. A crate has none.
    pub fn root_cell(&self, cell: usize) -> Option<usize> {
        match self.origin(cell) {
            Some(Origin::Cell { part, number }) => self.parts[*part].root_cell.or(Some(*number)),
            Some(_) => None,
            None => Some(cell),
        }
    }

    /// The cell's place, as in `prepare.ipynb: cell 2`, `src/lib.rs` or `src/lib.rs:14`.
    pub fn cell_name(&self, cell: usize) -> Option<String> {
        let file = &self.parts.get(self.part_of(cell))?.name;
        Some(match self.origin(cell)? {
            Origin::Cell { number, .. } => format!("{file}: cell {number}"),
            Origin::File { .. } => file.clone(),
            Origin::Excerpts(excerpts) => {
                let Span { cell, bytes } = &excerpts[0].span;
                format!("{file}:{}", self.cell(*cell).position(bytes.start).0)
            }
        })
    }

    /// Every cell's name, by its number. Empty if all cells come from one notebook.
    pub fn cell_names(&self) -> BTreeMap<usize, String> {
        (1..=self.origins.len()).filter_map(|cell| Some((cell, self.cell_name(cell)?))).collect()
    }

    /// `name`, which starts with a part's name, as a path from where the user named the pipeline.
    pub(super) fn labelled(&self, name: &str) -> String {
        Path::new(&self.label).with_file_name(name).display().to_string()
    }
}
