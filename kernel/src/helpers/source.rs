//! Changes the source that evcxr writes for a cell, so that the cell reports to the kernel.
//!
//! evcxr maps errors back by line, so no line may move.

const ENTRY: &str = "#[unsafe(no_mangle)]\npub extern \"C\" fn ";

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
