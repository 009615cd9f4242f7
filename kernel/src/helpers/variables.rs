//! Keeps the variables of earlier cells from breaking the build once their types have changed.
//!
//! evcxr writes each variable's type as text into every later cell, even if that text no longer
//! names a type. evcxr maps errors back by line, so no line may move.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::Value;

use crate::types::{CHECK, KEEP, NAME};

/// What precedes the type in evcxr's statement that loads a variable.
const TAKE: &str = " = evcxr_variable_store.take_variable::<";
/// In a source that is only checked, the variables are the parameters of a function.
const PARAMETERS: (&str, &str) = ("async fn evcxr_analysis_wrapper(\n", "\n) -> ");

/// One of evcxr's statements or parameters that has a variable's type.
struct Mention<'a> {
    variable: &'a str,
    bytes: Range<usize>,
    written: Range<usize>,
    /// Whether this is the first mention of a variable that an earlier cell has stored.
    is_check: bool,
}

fn mentions(source: &str) -> Vec<Mention<'_>> {
    let statement = |(at, before): (usize, &str)| {
        let start = source[..at].rfind('\n')? + 1;
        let written = at + before.len()..at + source[at..].find(NAME)?;
        let rest = &source[written.end + NAME.len()..];
        let (variable, end) =
            (&rest[..rest.find(')')?], source.len() - rest.len() + rest.find(';')?);
        Some(Mention { variable, bytes: start..end + 1, written, is_check: before == CHECK })
    };
    let found = [CHECK, TAKE, KEEP].into_iter().flat_map(|it| source.match_indices(it));
    let mut all = Vec::from_iter(found.filter_map(statement));
    let (open, close) = PARAMETERS;
    if let Some(mut at) = source.rfind(open).map(|at| at + open.len()) {
        let length = source[at - 1..].find(close).unwrap_or(0);
        // Only the later lines of a type that spans several are indented or start with a bracket.
        for line in source[at..at + length].split_inclusive('\n') {
            let end = at + line.trim_end().len();
            match line.split_once(": ").filter(|_| line.starts_with(is_in_name)) {
                Some((binding, _)) => {
                    let (variable, written) =
                        (binding.trim_start_matches("mut "), at + binding.len() + 2..end);
                    all.push(Mention { variable, bytes: at..end, written, is_check: true });
                }
                None => all
                    .last_mut()
                    .into_iter()
                    .for_each(|it| (it.bytes.end, it.written.end) = (end, end)),
            }
            at += line.len();
        }
    }
    all.sort_by_key(|it| it.bytes.start);
    all
}

fn is_in_name(sign: char) -> bool {
    sign.is_alphanumeric() || sign == '_'
}

/// The stored variables in whose types rustc's `messages` report an error.
pub fn mistyped(source: &str, messages: &str) -> BTreeSet<String> {
    let errors = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let spans = errors.flat_map(|error| error["spans"].as_array().cloned().unwrap_or_default());
    let is_own =
        |span: &Value| span["file_name"].as_str().is_some_and(|it| it.ends_with("cell/lib.rs"));
    let primary = spans.filter(|span| span["is_primary"] == true && is_own(span));
    let lines = BTreeSet::from_iter(primary.filter_map(|span| span["line_start"].as_u64()));
    let line_at = |byte: usize| source[..byte].matches('\n').count() as u64 + 1;
    let has_error = |it: &Mention| {
        lines.range(line_at(it.bytes.start)..=line_at(it.bytes.end)).next().is_some()
    };
    let found = mentions(source).into_iter().filter(|it| it.is_check && has_error(it));
    found.map(|it| it.variable.into()).collect()
}

/// Makes evcxr drop the `discarded` variables if the cell compiles, and gives the types of the other
/// variables the paths of `former_imports`.
pub fn adapt(
    source: &str,
    discarded: &BTreeSet<String>,
    former_imports: &BTreeMap<String, String>,
) -> String {
    let mut adapted = source.to_owned();
    for Mention { variable, bytes, written, .. } in mentions(source).into_iter().rev() {
        if !discarded.contains(variable) {
            adapted.replace_range(written.clone(), &qualify(&source[written], former_imports));
            continue;
        }
        let text = &source[bytes.clone()];
        let call = format!("vars_ok &= ::__kale_0::discard({variable:?});");
        let call = if text.starts_with(CHECK) { &call } else { "" };
        adapted.replace_range(bytes, &format!("{call}{}", "\n".repeat(text.matches('\n').count())));
    }
    let unused =
        |source: String, name| source.replace(&format!("\nevcxr_variable_store({name});"), "\n");
    discarded.iter().fold(adapted, unused)
}

fn qualify(written: &str, paths: &BTreeMap<String, String>) -> String {
    let mut qualified = String::new();
    for piece in written.split_inclusive(|sign| !is_in_name(sign)) {
        let name = piece.trim_end_matches(|sign| !is_in_name(sign));
        let path =
            paths.get(name).filter(|_| !qualified.ends_with("::") && !qualified.ends_with('\''));
        qualified.extend([path.map_or(name, String::as_str), &piece[name.len()..]]);
    }
    qualified
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_discarded_or_qualified_and_no_line_moves() {
        let source = format!(
            "\n{CHECK}Vec<\nOld>{NAME}a));\n{CHECK}Map<x::Map, MapOf>{NAME}b));\n\
             let mut a{TAKE}Vec<\nOld>{NAME}a));\n{KEEP}Vec<\nOld>{NAME}a), a);\n\
             {}mut a: Vec<\n    Old,\n>,\nb: Map,{}() {{\nevcxr_variable_store(a);\n",
            PARAMETERS.0, PARAMETERS.1
        );
        let error = |line: usize| {
            let span = serde_json::json!({"file_name": "/cell/lib.rs", "is_primary": true, "line_start": line});
            serde_json::json!({"spans": [span]}).to_string()
        };
        let discarded = BTreeSet::from(["a".to_owned()]);
        assert_eq!(mistyped(&source, &error(3)), discarded);
        assert_eq!(mistyped(&source, &error(11)), discarded);
        assert_eq!(mistyped(&source, &error(7)), BTreeSet::new());
        let adapted = adapt(&source, &discarded, &[("Map".into(), "m::Map".into())].into());
        assert_eq!(adapted.lines().count(), source.lines().count());
        assert!(!adapted.contains("Old") && !adapted.contains("(a)"), "{adapted}");
        for kept in ["discard(\"a\")", "<m::Map<x::Map, MapOf>>", "\nb: m::Map,\n"] {
            assert!(adapted.contains(kept), "{adapted}");
        }
    }
}
