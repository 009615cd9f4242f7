//! Encodings that keep users' text from being expanded in a manifest.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

/// The prefix of text that [`protect`] has encoded.
pub const ENCODED: &str = "kale-base64:";

/// A parameter's value in a form that no orchestrator changes.
///
/// Argo expands `{{…}}`, Kubernetes `$(…)` and `$$`, and KFP passes a value through both, inside
/// JSON that is quoted again. KFP's server also expands macros such as `[[RunUUID]]`. Plain text
/// stays readable; all other text is base64-encoded.
pub fn protect(text: &str) -> Cow<'_, str> {
    let risky = |c: char| c.is_control() || "{}$\"\\".contains(c);
    if text.contains(risky)
        || text.contains("[[")
        || text.starts_with(ENCODED)
        || text.trim() != text
    {
        format!("{ENCODED}{}", BASE64_STANDARD.encode(text)).into()
    } else {
        text.into()
    }
}

/// Escapes `text` for a container's command or variable, where Kubernetes expands `$(X)` and `$$`.
pub fn escape(text: &str) -> String {
    text.replace('$', "$$")
}

/// Reverses [`protect`].
pub fn unprotect(text: &str) -> Option<String> {
    match text.strip_prefix(ENCODED) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(text.into()),
    }
}
