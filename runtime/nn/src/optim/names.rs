//! Patterns that select parameters by name.

use std::collections::HashSet;

use candle_core::Result;

use crate::failure;

/// The most names that an error lists.
const MOST_LISTED: usize = 40;

/// One or more patterns for parameters' names, from a string or a list of strings.
///
/// A pattern matches a whole name, or a prefix that ends before a dot. `*` stands for any text. A
/// pattern that starts with `!` excludes its matches, and the last pattern that matches decides.
#[derive(Clone, Debug, Default, PartialEq, kale_macros::RuntimeStore)]
pub struct Names(Vec<String>);

impl Names {
    /// Whether the patterns include or exclude `name`. `None` if no pattern matches it.
    #[doc(hidden)]
    pub fn decide(&self, name: &str) -> Option<bool> {
        let last = self.0.iter().rfind(|pattern| matches(pattern, name))?;
        Some(!last.starts_with('!'))
    }

    /// Whether the patterns select `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.decide(name) == Some(true)
    }

    /// Appends the patterns of `more`.
    #[doc(hidden)]
    pub fn extend(&mut self, more: Names) {
        self.0.extend(more.0);
    }

    /// Fails if a pattern matches none of `names`. `place` says where the patterns were given, and
    /// `kind` what the names stand for.
    #[doc(hidden)]
    pub fn check(&self, place: &str, kind: &str, names: &[String]) -> Result<()> {
        let is_idle = |pattern: &&String| !names.iter().any(|name| matches(pattern, name));
        let Some(pattern) = self.0.iter().find(is_idle) else { return Ok(()) };
        // Of names that differ only in their numbers, one is enough.
        let mut seen = HashSet::new();
        let distinct = names.iter().filter(|it| seen.insert(it.replace(char::is_numeric, "")));
        let listed = Vec::from_iter(distinct.take(MOST_LISTED).map(|name| format!("`{name}`")));
        let more = match names.len() - listed.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        Err(failure(format!(
            "`{pattern}` in {place} matches no {kind}. A pattern is a whole name or its first parts, \
             and `*` stands for any text. The names are {}{more}",
            listed.join(", ")
        )))
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let pattern = pattern.strip_prefix('!').unwrap_or(pattern);
    let mut ends = name.match_indices('.').map(|(at, _)| at).chain([name.len()]);
    ends.any(|end| matches_all_of(pattern, &name[..end]))
}

fn matches_all_of(pattern: &str, text: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(first).and_then(|text| text.strip_suffix(last));
    middle.split('*').fold(between, |text, part| Some(text?.split_once(part)?.1)).is_some()
}

impl From<&str> for Names {
    fn from(pattern: &str) -> Names {
        [pattern].into()
    }
}

impl From<String> for Names {
    fn from(pattern: String) -> Names {
        [pattern].into()
    }
}

impl<S: Into<String>, const N: usize> From<[S; N]> for Names {
    fn from(patterns: [S; N]) -> Names {
        Vec::from(patterns).into()
    }
}

impl<S: Into<String>> From<Vec<S>> for Names {
    fn from(patterns: Vec<S>) -> Names {
        Names(patterns.into_iter().map(S::into).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: [&str; 5] =
        ["head.bias", "layer.1.key.bias", "layer.1.key.weight", "layer.10.key.weight", "scale"];

    #[test]
    fn patterns_select_whole_parts_of_names() {
        for (patterns, expected) in [
            (vec!["layer.1"], vec![1, 2]),
            (vec!["layer.1*"], vec![1, 2, 3]),
            (vec!["*.bias", "scale"], vec![0, 1, 4]),
            (vec!["*.key"], vec![1, 2, 3]),
            (vec!["l*.1*.k*.weight"], vec![2, 3]),
            (vec!["key", "lay", "scale*e"], vec![]),
            (vec!["*", "!layer", "layer.10"], vec![0, 3, 4]),
        ] {
            let names = Names::from(patterns);
            let found = Vec::from_iter((0..ALL.len()).filter(|&at| names.contains(ALL[at])));
            assert_eq!(found, expected, "{names:?}");
        }
    }

    #[test]
    fn a_pattern_without_a_match_gets_the_real_names() {
        let check = |names: Names| names.check("a group", "parameter", &ALL.map(String::from));
        check(["head", "!scale"].into()).unwrap();
        let error = check(["head", "!key"].into()).unwrap_err().to_string();
        assert!(error.starts_with("`!key` in a group matches no parameter."), "{error}");
        assert!(error.ends_with("`layer.1.key.weight`, `scale` and 1 more"), "{error}");
    }
}
