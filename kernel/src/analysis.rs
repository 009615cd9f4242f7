//! Completion and inspection through evcxr.

use std::ops::Range;

use evcxr::Error;

use crate::cell::{Evaluator, guarded};
use crate::commands;
use crate::prepared::rust_of;

/// The byte range that a completion replaces, and each candidate with its kind.
type Completions = (Range<usize>, Vec<(String, &'static str)>);

fn name_at(code: &str, cursor: usize) -> Range<usize> {
    let is_in_name = |sign: char| sign.is_alphanumeric() || sign == '_';
    let (before, after) = code.split_at(cursor);
    before.trim_end_matches(is_in_name).len()
        ..code.len() - after.trim_start_matches(is_in_name).len()
}

impl Evaluator {
    pub fn complete(&mut self, code: &str, cursor: usize) -> Option<Completions> {
        let line = code[..cursor].rfind('\n').map_or(0, |at| at + 1);
        let own = commands::completions(&code[line..cursor]).map(|text| (text, "magic"));
        let own: Vec<_> = own.collect();
        if code[line..cursor].starts_with(":k") {
            return Some((line..cursor, own));
        }
        // evcxr's own range is wrong at the start of a statement.
        let bytes = if cursor <= rust_of(code) { line..cursor } else { name_at(code, cursor) };
        let (code, shift) = self.for_analysis(code)?;
        let context = self.context().ok()?;
        let found = guarded(|| Ok(context.completions(&code, cursor + shift)?)).ok()?;
        let choices = found.completions.into_iter().map(|it| (it.code, it.kind));
        let choices =
            choices.filter(|(text, _)| !text.starts_with("__") && !text.starts_with("Evcxr"));
        Some((bytes, choices.chain(own).collect()))
    }

    /// The documentation of the identifier at `cursor`, as text and as HTML.
    pub fn inspect(&mut self, code: &str, cursor: usize) -> Option<(String, String)> {
        let end = name_at(code, cursor).end;
        // evcxr recognises a method only if the opening parenthesis is included.
        let end = end + usize::from(code[end..].starts_with('('));
        let (code, shift) = self.for_analysis(code)?;
        let context = self.context().ok()?;
        let found = guarded(|| context.hover_at(&code, end + shift).map_err(Error::from)).ok();
        found.filter(|(text, _)| text != "No documentation found")
    }
}
