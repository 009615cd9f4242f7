//! What the analysis knows and finds about the Rust cells between the Python cells.

use serde::Serialize;

/// The input. Each cell is a Python cell.
#[derive(Clone, Debug, Default)]
pub struct Foreign {
    /// The first cell of each run of Python cells. Empty if there are no Rust cells.
    pub borders: Vec<usize>,
    /// Each variable that Rust cells have set, with the border that follows them.
    pub offers: Vec<(String, usize)>,
    /// Each variable that Rust cells read, with the cell whose task stores it.
    pub exports: Vec<(String, usize)>,
}

/// An offer that a cell has taken up.
#[derive(Debug)]
pub struct Arrival {
    pub name: String,
    pub border: usize,
    /// The cell before which the value is loaded.
    pub cell: usize,
    /// `false` if cells only may replace the value.
    pub is_read: bool,
}

/// A cell binds a variable, or changes its object.
#[derive(Debug)]
pub struct Write {
    pub name: String,
    pub cell: usize,
    /// What the value is, if it is known not to be data.
    pub kind: Option<&'static str>,
}

/// A value that the runtime loads from Rust before `cell`, or stores for Rust after its task.
#[derive(Debug, Serialize)]
pub struct Crossing {
    pub name: String,
    pub cell: usize,
    pub is_import: bool,
    /// The value's name in the store.
    pub value: String,
    pub rust_type: String,
}

/// Rust cells use a copy of `name` between these cells, so a change there must cross again.
#[derive(Clone, Debug, Serialize)]
pub struct Copied {
    pub name: String,
    pub from: usize,
    pub to: usize,
}
