//! Changes the source that evcxr writes for a cell, so that the cell reports to the kernel.
//!
//! evcxr maps errors back by line, so no line may move.

use crate::types::{KEEP, NAME};

const ENTRY: &str = "#[unsafe(no_mangle)]\npub extern \"C\" fn ";
/// How evcxr begins the line that checks a variable from an earlier cell. Its type follows.
const CHECK: &str = "vars_ok &= evcxr_variable_store.check_variable::<";

/// What the changed source can call.
#[derive(Default)]
pub struct Additions {
    /// Items.
    pub items: String,
    /// Statements to run before the cell.
    pub before: String,
    /// Statements to run after it.
    pub after: String,
}

pub fn adapt(mut source: String, Additions { items, before, after }: &Additions) -> String {
    let mut replace = |anchor: &str, changes: &[(&str, &str)]| {
        if let Some(at) = source.rfind(anchor) {
            let rest = source.split_off(at);
            source += &changes.iter().fold(rest, |rest, (old, new)| rest.replacen(old, new, 1));
        }
    };
    // The cells may have a `Result` of their own.
    replace(") -> Result<(), EvcxrUserCodeError> {", &[("Result", "::core::result::Result")]);
    replace("fn evcxr_send_text_plain", &[("text/plain", "kale/result")]);
    replace(
        "struct EvcxrUserCodeError {}",
        &[
            ("fn from(", "#[track_caller] fn from("),
            ("eprintln!(", "::__kale_0::fail(::core::format_args!("),
            (", error);", ", error));"),
        ],
    );
    let entry = source.rfind(&format!("{ENTRY}run_user_code_")).and_then(|at| {
        let name = source[at + ENTRY.len()..].split_once('(')?.0.to_owned();
        Some((at..at + ENTRY.len() + name.len(), name))
    });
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
    source
}

/// Makes evcxr give up a variable once `shape_of` its type has changed.
///
/// evcxr compares only `TypeId`s, which ignore the types of fields. It would read the bytes of an
/// old `Model(i32)` as a new `Model(f32)`.
pub fn guard_variables(mut source: String, shape_of: impl Fn(&str) -> Option<String>) -> String {
    for (start, call) in [(CHECK, " && ::__kale_0::has_shape"), (KEEP, "; ::__kale_0::note_shape")]
    {
        let start = format!("\n{start}");
        let guard = |piece: &str| {
            let (written, rest) = piece.split_once(NAME)?;
            let (arguments, below) = rest.split_once(';')?;
            let (name, shape) = (arguments.split(')').next()?, shape_of(written)?);
            Some(format!("{written}{NAME}{arguments}{call}({name:?}, {shape:?});{below}"))
        };
        let mut pieces: Vec<String> = source.split(&start).map(String::from).collect();
        for piece in &mut pieces[1..] {
            *piece = guard(piece).unwrap_or_else(|| piece.clone());
        }
        source = pieces.join(&start);
    }
    source
}
