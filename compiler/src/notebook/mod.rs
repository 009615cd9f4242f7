//! Reading a notebook file into cells.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use crate::diagnostic::{Code, Diagnostic, Span};

mod excerpt;
mod ipynb;
mod layout;
mod origin;
mod percent;
mod python;
mod standalone;
mod wording;

pub(crate) use layout::{Layout, Module, Package};
pub(crate) use origin::{Excerpt, Origin, Part};

const MAX_FILE_BYTES: u64 = 1 << 30;
pub(crate) const MAX_CELLS: usize = 10_000;

/// A notebook's cells and Kale metadata, whichever format it was saved in.
#[derive(Debug, Default)]
pub(crate) struct Notebook {
    /// The path as the user gave it, for messages.
    pub label: String,
    /// The absolute path.
    pub path: PathBuf,
    /// The file as it was read.
    pub file: String,
    /// The name of the kernel, if any cells are Python.
    pub python_kernel: Option<String>,
    pub cells: Vec<Cell>,
    pub kale_metadata: serde_json::Value,
    /// The files that the cells come from. Empty if all cells are this file's own.
    pub parts: Vec<Part>,
    /// Where each cell comes from, if there are `parts`.
    pub origins: Vec<Origin>,
    /// Set if the cells come from a crate.
    pub layout: Option<Layout>,
    /// In the Rust view of a pipeline with both languages: the first cell of each run of Python
    /// cells, with the Rust variables that Python takes there.
    pub borders: BTreeMap<usize, Vec<String>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Cell {
    /// Counts every cell from 1.
    pub number: usize,
    /// Whether the cell is neither Markdown nor raw.
    pub is_code: bool,
    /// The text, with `\n` for every line break.
    pub source: String,
    pub tags: Vec<String>,
    /// The file that a `notebook:` tag refers to.
    pub notebook_path: Option<String>,
}

impl Notebook {
    /// A notebook with no cells yet, which gives a location even to a failure to read the file.
    pub fn at(path: &Path) -> Notebook {
        let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
        Notebook { label: path.display().to_string(), path: absolute, ..Notebook::default() }
    }

    pub fn parse(&mut self, text: &str) -> Result<(), Box<Diagnostic>> {
        self.file = text.into();
        let text = text.trim_start_matches('\u{feff}');
        let is_script = is_script(&self.path);
        let parsed = match is_script {
            true => percent::parse(text),
            false if self.is_python_script() => python::parse(text, &mut self.python_kernel),
            false => ipynb::parse(text, &mut self.python_kernel),
        };
        // A script with conflict markers still parses, so scripts are always checked for them.
        if parsed.is_err() || is_script || self.is_python_script() {
            recognise_damage(text)?;
        }
        (self.cells, self.kale_metadata) = parsed?;
        if self.cells.len() > MAX_CELLS {
            let message = format!("the notebook has {} cells", self.cells.len());
            self.cells.clear();
            let help = format!("the limit is {MAX_CELLS}: split it into several notebooks");
            return Err(Diagnostic::error(Code::TooLarge, message).help(help).into());
        }
        Ok(())
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn cell(&self, number: usize) -> &Cell {
        &self.cells[number - 1]
    }

    pub fn text(&self, span: &Span) -> &str {
        &self.cell(span.cell).source[span.bytes.clone()]
    }
}

impl Cell {
    pub(crate) fn new(number: usize, is_code: bool, source: &str, tags: Vec<String>) -> Cell {
        let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        Cell { number, is_code, source, tags, notebook_path: None }
    }

    /// The line and the column in characters of a byte, both from 1.
    pub(crate) fn position(&self, byte: usize) -> (usize, usize) {
        let before = &self.source[..self.source.floor_char_boundary(byte)];
        let line_start = before.rfind('\n').map_or(0, |at| at + 1);
        (before.matches('\n').count() + 1, before[line_start..].chars().count() + 1)
    }

    /// The text from a [`Cell::position`] to the end of its line.
    pub(crate) fn rest_of_line(&self, (line, column): (usize, usize)) -> Option<Span> {
        let mut lines = self.source.split_inclusive('\n');
        let start: usize = lines.by_ref().take(line.checked_sub(1)?).map(str::len).sum();
        let text = lines.next()?.trim_end();
        let (offset, _) = text.char_indices().nth(column.checked_sub(1)?)?;
        Some(Span { cell: self.number, bytes: start + offset..start + text.len() })
    }
}

fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|end| end.eq_ignore_ascii_case("rs"))
}

/// Replaces the text at `bytes` with spaces, so that all other text keeps its offset and line.
pub(crate) fn blank(source: &mut String, bytes: std::ops::Range<usize>) {
    let spaces = source[bytes.clone()].bytes().map(|byte| if byte == b'\n' { '\n' } else { ' ' });
    let spaces = String::from_iter(spaces);
    source.replace_range(bytes, &spaces);
}

pub(crate) fn read_text(path: &Path) -> Result<String, Box<Diagnostic>> {
    let too_large = || io::Error::from(ErrorKind::FileTooLarge);
    let read = || {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        if size > MAX_FILE_BYTES {
            return Err(too_large());
        }
        let mut text = String::with_capacity(size as usize);
        let read = file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)?;
        if read as u64 > MAX_FILE_BYTES { Err(too_large()) } else { Ok(text) }
    };
    read().map_err(|error| {
        Box::new(match error.kind() {
            ErrorKind::FileTooLarge => Diagnostic::error(Code::TooLarge, "the file is too large")
                .help("the limit is 1 GiB: clear the cells' outputs and save it again"),
            ErrorKind::InvalidData => {
                Diagnostic::error(Code::NotANotebook, "not a notebook: the file is not UTF-8 text")
                    .help("if it is a notebook in another encoding, save it as UTF-8")
            }
            _ => Diagnostic::error(Code::UnreadableFile, format!("cannot read the file: {error}"))
                .help(
                    "give the path of a notebook (`.ipynb`, `.rs` or `.py`), or a crate's directory",
                ),
        })
    })
}

/// Reports a Git LFS pointer or merge conflict markers in place of a notebook.
fn recognise_damage(text: &str) -> Result<(), Box<Diagnostic>> {
    let (message, help) = if text.starts_with("version https://git-lfs") {
        ("this is a Git LFS pointer, not the notebook itself".into(), "run `git lfs pull`")
    } else if let Some(line) = text.lines().position(|line| line.starts_with("<<<<<<< ")) {
        let message = format!("the file has a merge conflict marker on line {}", line + 1);
        (message, "resolve the conflict, for instance with `git mergetool`")
    } else {
        return Ok(());
    };
    Err(Diagnostic::error(Code::NotANotebook, message).help(help).into())
}
