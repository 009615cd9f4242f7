//! Changes the source that evcxr writes for a cell, so that the cell reports to the kernel.
//!
//! evcxr maps errors back by line, so no line may move.

use kale_compiler::session::{PLACEHOLDER, call_site};
use serde_json::Value;

use crate::Result;
use crate::types::{CHECK, KEEP, NAME, shows_result};

const ENTRY: &str = "#[unsafe(no_mangle)]\npub extern \"C\" fn ";

#[derive(Default)]
pub struct Additions {
    /// Items to append to the source.
    pub items: String,
    /// Statements to run before the cell.
    pub before: String,
    /// Statements to run after the cell.
    pub after: String,
}

fn unexpected(anchor: &str) -> Box<dyn std::error::Error + Send + Sync> {
    format!(
        "the source that evcxr has written lacks `{}`; this is a bug in kale-rs, please report it",
        anchor.trim()
    )
    .into()
}

/// Rewrites evcxr's source for a cell. A source that is `only_checked` has no entry point.
pub fn adapt(
    source: String,
    Additions { items, before, after }: &Additions,
    only_checked: bool,
) -> Result<String> {
    // rustc would mention a placeholder in its error about the item that the placeholder removes.
    let lines = source.split_inclusive('\n');
    let mut source: String =
        lines.map(|line| if line.starts_with(PLACEHOLDER) { "\n" } else { line }).collect();
    // evcxr emits each `anchor` only for a cell that needs it, and then also emits `user`.
    let mut replace = |user: &str, anchor: &str, changes: &[(&str, &str)]| -> Result {
        let Some(at) = source.rfind(anchor) else {
            return if source.contains(user) && !only_checked {
                Err(unexpected(anchor))
            } else {
                Ok(())
            };
        };
        let mut rest = source.split_off(at);
        for (old, new) in changes {
            let at = rest.find(old).ok_or_else(|| unexpected(old))?;
            rest.replace_range(at..at + old.len(), new);
        }
        source += &rest;
        Ok(())
    };
    // The cells may have a `Result` of their own.
    replace(
        "fn evcxr_analysis_wrapper",
        ") -> Result<(), EvcxrUserCodeError> {",
        &[("Result", "::core::result::Result")],
    )?;
    replace(
        "evcxr_send_text_plain(",
        "fn evcxr_send_text_plain",
        &[("text/plain", "kale/result")],
    )?;
    replace(
        "EvcxrUserCodeError>",
        "struct EvcxrUserCodeError {}",
        &[
            ("fn from(", "#[track_caller] fn from("),
            ("eprintln!(", "::__kale_0::fail(::core::format_args!("),
            (", error);", ", error));"),
        ],
    )?;
    let entry = source.rfind(&format!("{ENTRY}run_user_code_")).and_then(|at| {
        let name = source[at + ENTRY.len()..].split_once('(')?.0.to_owned();
        Some((at..at + ENTRY.len() + name.len(), name))
    });
    if entry.is_none() && !only_checked && source.contains("run_user_code_") {
        return Err(unexpected(ENTRY));
    }
    source.extend(["\n", items]);
    if let Some((bytes, name)) = entry {
        source.replace_range(bytes, "\nextern \"C\" fn __kale_cell");
        source += &format!(
            "{ENTRY}{name}(__kale_variables: *mut u8) -> *mut u8 {{
                ::__kale_0::enter(); {before}
                let __kale_variables = __kale_cell(__kale_variables.cast()).cast();
                {after} ::__kale_0::leave();
                __kale_variables
            }}"
        );
    }
    Ok(source)
}

/// rustc's `messages`, without the notes of those that are about evcxr's code for showing a final
/// expression. evcxr has no source map for that code. If a note points into another cell, evcxr
/// reports the note alone, as in "function defined here".
pub fn without_stray_notes(source: &str, messages: &str) -> String {
    // evcxr first tries `(…).evcxr_display()`, and after an error formats the expression instead.
    let lines = Vec::from_iter(source.lines());
    let last = lines.iter().rposition(|line| *line == ").evcxr_display();");
    let first = last.and_then(|last| lines[..last].iter().rposition(|line| *line == "("));
    let is_within = |span: &Value| {
        let line = call_site(span)["line_start"].as_u64().unwrap_or(0) as usize;
        let is_tried =
            first.zip(last).is_some_and(|(from, to)| (from + 1..=to + 1).contains(&line));
        span["is_primary"] == true && (is_tried || shows_result(span))
    };
    let bare = |message: &str| {
        let mut error: Value = serde_json::from_str(message).ok()?;
        error["spans"].as_array()?.iter().any(is_within).then_some(())?;
        error["children"] = Value::Array(Vec::new());
        Some(error.to_string())
    };
    messages.lines().map(|line| bare(line).unwrap_or_else(|| line.into()) + "\n").collect()
}

/// Makes evcxr drop a variable when the shape of its type, given by `shape_of`, has changed.
///
/// evcxr compares only `TypeId`s, which ignore the types of fields. It would read the bytes of an
/// old `Model(i32)` as a new `Model(f32)`.
pub fn guard_variables(
    mut source: String,
    shape_of: impl Fn(&str) -> Option<String>,
) -> Result<String> {
    for (method, start, call) in [
        (".check_variable::<", CHECK, " && ::__kale_0::has_shape"),
        (".put_variable::<", KEEP, "; ::__kale_0::note_shape"),
    ] {
        let start = format!("\n{start}");
        let guard = |piece: &str| {
            let (written, rest) = piece.split_once(NAME)?;
            let (arguments, below) = rest.split_once(';')?;
            let Some(shape) = shape_of(written) else { return Some(piece.into()) };
            let name = arguments.split(')').next()?;
            Some(format!("{written}{NAME}{arguments}{call}({name:?}, {shape:?});{below}"))
        };
        let mut pieces: Vec<String> = source.split(&start).map(String::from).collect();
        if pieces.len() == 1 && source.contains(method) {
            return Err(unexpected(&start));
        }
        for piece in &mut pieces[1..] {
            *piece = guard(piece).ok_or_else(|| unexpected(NAME))?;
        }
        source = pieces.join(&start);
    }
    Ok(source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_that_lacks_an_anchor_is_an_error() {
        let adapted = |source: &str| adapt(source.into(), &Additions::default(), false);
        let entry = format!("{ENTRY}run_user_code_1() {{}}");
        assert!(adapted(&entry).unwrap().contains("__kale_cell"));
        assert!(adapted("#[no_mangle] fn run_user_code_1() {}").is_err());
        assert!(adapted(&format!("fn evcxr_send_text_plain() {{}}{entry}")).is_err());
        assert!(guard_variables("store.put_variable::<u8>(\"x\", x);".into(), |_| None).is_err());
    }
}
