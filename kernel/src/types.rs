//! Gets a variable's type from rustc when rust-analyzer cannot infer it.
//!
//! evcxr must write out a variable's type in order to store the variable. rust-analyzer gets some
//! types wrong, such as a job's, and omits the path in a `dyn Trait`, as in candle's `VarBuilder`.
//! rustc prints the correct type in its error for a mismatched pattern.

use evcxr::{CompilationError, Error, EvalOutputs};
use serde_json::Value;

/// Makes rustc write types with their paths, and never shorten them.
pub const WHOLE_TYPES: [&str; 2] = ["-Ztrim-diagnostic-paths=no", "-Zwrite-long-types-to-disk=no"];
/// The start of evcxr's error message for an unknown type.
const UNKNOWN: &str = "Couldn't automatically determine type of variable `";
/// The start of evcxr's line that stores a variable. The type follows.
pub const KEEP: &str = "evcxr_variable_store.put_variable::<";
/// The start of evcxr's line that checks a variable from an earlier cell. The type follows.
pub const CHECK: &str = "vars_ok &= evcxr_variable_store.check_variable::<";
/// The text between the type and the variable's name in those lines.
pub const NAME: &str = ">(stringify!(";

/// The source line on which a rustc span begins.
pub fn line_of(span: &Value) -> &str {
    span["text"][0]["text"].as_str().unwrap_or_default()
}

/// Whether a rustc span is in evcxr's code that formats a final expression.
pub fn shows_result(span: &Value) -> bool {
    line_of(span).contains("evcxr_send_text_plain(&format!(")
}

/// If a rustc message is about a type that evcxr has written, returns the error to show instead.
pub fn miswritten(message: &str) -> Option<String> {
    let message: Value = serde_json::from_str(message).ok()?;
    let (code, text) = (message["code"]["code"].as_str()?, message["message"].as_str()?);
    let span = message["spans"].as_array()?.iter().find(|span| span["is_primary"] == true)?;
    let (written, rest) = line_of(span).strip_prefix(KEEP)?.split_once(NAME)?;
    let (name, column) = (rest.split(')').next()?, span["column_start"].as_u64()? as usize);
    let is_in_type = (KEEP.len() + 1..=KEEP.len() + written.len()).contains(&column);
    let advice = "Please give it an explicit type, or put it in a block: `{ … }`.";
    // evcxr itself explains E0562 (`impl Trait`). E0308 is "mismatched types".
    (code != "E0562" && (is_in_type || code == "E0308"))
        .then(|| format!("{UNKNOWN}{name}` ({text}).\n{advice}"))
}

/// The name of the variable whose unknown type has made a cell fail.
pub fn unknown_in(outputs: &Result<EvalOutputs, Error>) -> Option<String> {
    let Err(Error::Message(text)) = outputs else { return None };
    Some(text.split_once(UNKNOWN)?.1.split('`').next()?.into())
}

/// A statement that rustc rejects with an error that names the variable's type.
pub fn probe(name: &str) -> String {
    format!("let ((), (), [[()]]) = {name};\n")
}

/// A statement that rebinds the variable of `cell`, with the type that the `errors` of its
/// [`probe`] report.
pub fn annotation(name: &str, cell: &str, errors: &[CompilationError]) -> Option<String> {
    let spans = errors.iter().filter_map(|error| error.json["spans"].as_array()).flatten();
    let labels = spans.filter(|span| line_of(span).trim() == probe(name).trim());
    let mut labels = labels.filter_map(|span| span["label"].as_str());
    let found =
        labels.find_map(|it| it.strip_prefix("this expression has type `")?.strip_suffix('`'))?;
    let written = found.replace("{integer}", "i32").replace("{float}", "f64");
    let words = cell.split(|sign: char| !sign.is_alphanumeric() && sign != '_' && sign != '&');
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    let binding =
        if words.windows(2).any(|pair| pair == ["mut", name]) { "let mut" } else { "let" };
    (!written.contains('{')).then(|| format!("{binding} {name}: {written} = {name};\n"))
}
