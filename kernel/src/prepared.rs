//! A cell as it is passed to evcxr, with the added lines that make `kale::…` work.

use evcxr::{Error, EvalOutputs};

use crate::types::line_of;

/// The byte offset at which a cell's commands end and its Rust code begins, by evcxr's rule.
pub fn rust_of(code: &str) -> usize {
    let is_above_rust = |line: &&str| {
        line.starts_with('!')
            || line.starts_with("//")
            || line.trim().is_empty()
            || line.trim_start_matches(' ').starts_with(':')
    };
    code.split_inclusive('\n').take_while(is_above_rust).map(str::len).sum()
}

pub fn has_command(code: &str, command: &str) -> bool {
    code[..rust_of(code)].lines().any(|line| line.split_whitespace().next() == Some(command))
}

/// A quick keyword test for a type definition, which may give false positives.
pub fn may_define_type(code: &str) -> bool {
    has_any(code, &["struct", "enum", "union", "trait", "mod"])
}

/// Whether `code` may leave more behind than variables: an item, a setting or a use of the runtime.
pub fn may_define_anything(code: &str) -> bool {
    let words = ["fn", "use", "const", "static", "type", "impl", "macro", "extern", "kale"];
    let has_command_or_attribute = code[..rust_of(code)].contains(':') || code.contains("#!");
    may_define_type(code) || has_any(code, &words) || has_command_or_attribute
}

fn has_any(code: &str, words: &[&str]) -> bool {
    code.split(|sign: char| !sign.is_alphanumeric()).any(|word| words.contains(&word))
}

/// The code to add to a cell, in whole lines.
#[derive(Default)]
pub struct Additions {
    pub commands: String,
    pub statements: String,
    /// Lines for given bytes of the cell, in ascending order and above its final expression.
    pub placed: Vec<(usize, String)>,
    /// The implementations of `Store`, if the cells use the runtime.
    pub implementations: Option<Vec<String>>,
}

pub struct Prepared {
    /// What the user wrote.
    pub source: String,
    pub text: String,
    /// For each line of `text`, the corresponding line of `source`, both counted from 0.
    origins: Vec<Option<usize>>,
    implementations: Vec<String>,
}

impl Prepared {
    pub fn plain(code: &str) -> Prepared {
        let origins = (0..code.split('\n').count()).map(Some).collect();
        Prepared { source: code.into(), text: code.into(), origins, implementations: Vec::new() }
    }

    /// Inserts the commands after the cell's own, and the statements before its final expression.
    pub fn with(code: &str, additions: Additions, final_expression: Option<usize>) -> Prepared {
        let Additions { commands, statements: mut items, placed, implementations } = additions;
        let (mut this, start) = (Prepared::plain(code), rust_of(code));
        if let Some(lines) = implementations {
            // Each cell replaces the module, since the cell may redefine a type.
            items += &format!("mod __kale_stored {{ use super::*;\n{}\n}}\n", lines.join("\n"));
            this.implementations = lines;
        }
        if start < code.len() || !placed.is_empty() {
            this.insert(final_expression.unwrap_or(code.len()).max(start), &items);
        }
        placed.iter().rev().for_each(|(at, lines)| this.insert(*at, lines));
        this.insert(start, &commands);
        this
    }

    /// Inserts whole lines at byte `at`. The rest of the split line keeps its columns.
    fn insert(&mut self, at: usize, lines: &str) {
        if lines.is_empty() {
            return;
        }
        let before = &self.text[..at];
        let line = before.matches('\n').count();
        let column = before.chars().rev().take_while(|&it| it != '\n').count();
        let added = std::iter::repeat_n(None, lines.lines().count());
        let origins: Vec<_> = added.chain([self.origins[line]]).collect();
        self.origins.splice(line + 1..line + 1, origins);
        self.text.insert_str(at, &format!("\n{lines}{}", " ".repeat(column)));
    }

    /// The byte of `source` at a line and a column of `text`, both counted from 1.
    pub fn byte_at(&self, line: usize, column: usize) -> Option<usize> {
        let mut lines = self.source.split_inclusive('\n');
        let origin = (*self.origins.get(line.checked_sub(1)?)?)?;
        let start: usize = lines.by_ref().take(origin).map(str::len).sum();
        let text = lines.next().unwrap_or_default().trim_end_matches('\n');
        let found = text.char_indices().nth(column.saturating_sub(1));
        Some(start + found.map_or(text.len(), |(at, _)| at))
    }

    /// The implementations in which rustc has found an error.
    pub fn refused_in(&self, outputs: &Result<EvalOutputs, Error>) -> Vec<String> {
        let Err(Error::CompilationErrors(errors)) = outputs else { return Vec::new() };
        let spans = errors.iter().filter_map(|error| error.json["spans"].as_array()).flatten();
        let primary = spans.filter(|span| span["is_primary"] == true);
        let lines = primary.map(line_of);
        lines
            .filter(|line| self.implementations.iter().any(|it| it == line))
            .map(String::from)
            .collect()
    }
}
