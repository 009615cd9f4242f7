//! Parses the text after an option's key. `None` means that the text is malformed.

use kale_plan::{SecretKey, names, quantity};

pub(super) fn pair(text: &str) -> Option<(String, String)> {
    let (key, value) = text.split_once(':')?;
    names::is_key(key.trim()).then(|| (key.trim().into(), value.trim().into()))
}

pub(super) fn resource(text: &str) -> Option<(String, String)> {
    let (name, amount) = pair(text).map(|(name, amount)| (name.to_lowercase(), amount))?;
    let is_whole = quantity::parse(&amount)?.fract() == 0.0;
    let is_fit = quantity::is_resource(&name) && (is_whole || !quantity::is_exclusive(&name));
    is_fit.then_some((name, amount))
}

pub(super) fn secret(text: &str) -> Option<(String, SecretKey)> {
    let parts: Vec<&str> = text.split(':').map(str::trim).collect();
    let [secret, key, variable] = parts[..] else { return None };
    let valid = names::is_subdomain(secret)
        && made_of(key, "-_.")
        && made_of(variable, "_")
        && !variable.starts_with(|c: char| c.is_ascii_digit());
    valid.then(|| (variable.into(), SecretKey { secret: secret.into(), key: key.into() }))
}

pub(super) fn switch(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "enabled" => Some(true),
        "disabled" => Some(false),
        _ => None,
    }
}

pub(super) fn label(text: &str) -> Option<(String, String)> {
    pair(text).filter(|(_, value)| value.is_empty() || names::is_word(value))
}

pub(super) fn image(text: &str) -> Option<String> {
    made_of(text, "-_./:@").then(|| text.into())
}

pub(super) fn word(text: &str) -> Option<String> {
    names::is_word(text).then(|| text.into())
}

pub(super) fn retries(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&count| count <= 100)
}

pub(super) fn seconds(text: &str) -> Option<u64> {
    text.parse::<i32>().ok().filter(|&seconds| seconds > 0)?.try_into().ok()
}

/// Whether `text` is one or more letters, digits and characters of `more`.
fn made_of(text: &str, more: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
}
