//! Names as Kubernetes, Argo and KFP accept them.

use crate::digest::digest;

/// Converts `text` to at most `length` characters of `a-z`, `0-9` and `-`, starting with a letter.
/// If letters are lost, a hash keeps the results for different texts distinct.
pub fn label(text: &str, prefix: &str, length: usize) -> String {
    let lower = text.to_lowercase();
    let mut words: Vec<&str> =
        lower.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty()).collect();
    if !words.first().is_some_and(|word| word.starts_with(|c: char| c.is_ascii_alphabetic())) {
        words.insert(0, prefix);
    }
    let label = words.join("-");
    if label.len() <= length && text.is_ascii() { label } else { with_hash(&label, text, length) }
}

/// `label`, cut as needed to end in a hash of `text` within `length`.
pub fn with_hash(label: &str, text: &str, length: usize) -> String {
    let kept = label[..label.len().min(length - 7)].trim_end_matches('-');
    format!("{kept}-{}", &digest([text])[..6])
}

/// Whether `text` can name a secret or a claim.
pub fn is_subdomain(text: &str) -> bool {
    text.len() <= 253
        && !text.contains(['_'])
        && text == text.to_lowercase()
        && text.split('.').all(is_word)
}

/// Whether `text` can be a label's value, or the part of a key that follows `/`.
pub fn is_word(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || "-_.".contains(c))
}

/// Whether `text` can be the key of a label or an annotation, or name a resource.
pub fn is_key(text: &str) -> bool {
    match text.split_once('/') {
        Some((domain, word)) => is_subdomain(domain) && is_word(word),
        None => is_word(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_becomes_a_label() {
        assert_eq!(label("Fashion_MNIST (2)", "notebook", 40), "fashion-mnist-2");
        assert_eq!(label("01 intro", "notebook", 40), "notebook-01-intro");
        assert_ne!(label("学习", "step", 30), label("评估", "step", 30));
        assert_eq!(label(&"long".repeat(20), "step", 30).len(), 30);
    }
}
