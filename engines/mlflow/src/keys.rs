//! Names and values within MLflow's limits.

use std::collections::BTreeSet;

/// MLflow allows 250 characters, and its file store makes a file of each key. This many bytes leave
/// room for a suffix.
const LONGEST_KEY: usize = 240;
/// The most characters in a parameter's value.
pub(crate) const LONGEST_PARAMETER: usize = 6000;
/// The most characters in a tag's value that older servers take.
pub(crate) const LONGEST_TAG: usize = 5000;

/// A valid key for each of `names`. Keys differ by more than case, which MySQL ignores. A name that
/// is valid as it is has precedence over a name that had to be changed.
pub(crate) fn distinct(names: &[String]) -> Vec<String> {
    let mut keys = Vec::from_iter(names.iter().map(|name| valid(name)));
    let mut order = Vec::from_iter(0..names.len());
    order.sort_by_key(|&index| keys[index] != names[index]);
    let mut taken = BTreeSet::new();
    for index in order {
        let (plain, mut number) = (keys[index].clone(), 1);
        while !taken.insert(keys[index].to_lowercase()) {
            number += 1;
            keys[index] = format!("{plain}-{number}");
        }
    }
    keys
}

/// A key must be a normalised relative path, of letters, digits and `_-. /`.
fn valid(name: &str) -> String {
    let name = String::from_iter(name.chars().map(|c| if is_allowed(c) { c } else { '_' }));
    let parts = name[..name.floor_char_boundary(LONGEST_KEY)].split('/').map(str::trim);
    let part = |part: &str| match part == "." || part.starts_with("..") {
        true => part.replace('.', "_"),
        false => part.into(),
    };
    let key = Vec::from_iter(parts.filter(|it| !it.is_empty()).map(part)).join("/");
    if key.is_empty() { "_".into() } else { key }
}

/// Rust counts combining marks as alphabetic and the server does not, so only scripts without such
/// marks are kept: Latin, Greek, Cyrillic, kana, Han and Hangul.
fn is_allowed(c: char) -> bool {
    let is_known = matches!(c as u32, 0..0x2b0 | 0x370..0x530 | 0x3041..0x30fb)
        || matches!(c as u32, 0x4e00..0x9fa6 | 0xac00..0xd7a4);
    (is_known && c.is_alphanumeric()) || "_-. /".contains(c)
}

/// `text` in at most `most` characters, and without NUL, which PostgreSQL refuses.
pub(crate) fn value(text: &str, most: usize) -> String {
    let is_long = text.chars().count() > most;
    let kept = text.chars().take(most - usize::from(is_long));
    kept.map(|c| if c == '\0' { '\u{fffd}' } else { c }).chain(is_long.then_some('…')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_gets_a_valid_key_of_its_own() {
        let names = ["acc@1", "acc_1", "Loss", "loss", "/a//./b/", "../x", "", "größe", "हि"];
        let keys = ["acc_1-2", "acc_1", "Loss", "loss-2", "a/_/b", "__/x", "_", "größe", "__"];
        assert_eq!(distinct(&names.map(String::from)), keys);
        let long = distinct(&["ö".repeat(300), "ö".repeat(301)]);
        assert!(long[0] != long[1] && long.iter().all(|key| key.len() <= 250));
    }

    #[test]
    fn a_value_is_cut_only_beyond_the_limit() {
        assert_eq!([value("äöü", 3), value("äöüß", 3)], ["äöü", "äö…"]);
    }
}
