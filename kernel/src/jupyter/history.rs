//! The inputs since the kernel started.

use serde_json::{Value, json};

use crate::request::Request;

/// The protocol numbers sessions, and this kernel knows only its own.
const SESSION: i64 = 1;

/// Each input, and its result as text. The first has the number 1.
#[derive(Default)]
pub struct History(Vec<(String, Option<String>)>);

impl History {
    pub fn add(&mut self, input: &str) {
        self.0.push((input.into(), None));
    }

    /// The number of the last input.
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn set_result(&mut self, text: Option<&str>) {
        if let Some((_, result)) = self.0.last_mut() {
            *result = text.map(String::from);
        }
    }

    pub fn answer(&self, request: &Request) -> Value {
        let number = |key| request.content[key].as_i64();
        let mut found: Vec<_> = (1..).zip(&self.0).collect();
        match request.text("hist_access_type") {
            "range" => {
                let is_own = matches!(number("session"), None | Some(0 | SESSION));
                let stop = number("stop").filter(|&stop| stop > 0).unwrap_or(i64::MAX);
                found.retain(|(line, _)| {
                    is_own && (number("start").unwrap_or(0)..stop).contains(line)
                });
            }
            "search" => {
                let pattern = request.content["pattern"].as_str().unwrap_or("*");
                let is_last = |line, input| self.0[line as usize..].iter().all(|it| it.0 != input);
                let unique = request.flag("unique", false);
                found.retain(|(line, (input, _))| {
                    matches(pattern, input) && (!unique || is_last(*line, input.as_str()))
                });
            }
            _ => {}
        }
        let count = number("n").and_then(|count| usize::try_from(count).ok());
        let last = &found[found.len().saturating_sub(count.unwrap_or(usize::MAX))..];
        let entries =
            last.iter().map(|(line, (input, output))| match request.flag("output", false) {
                true => json!([SESSION, line, [input, output]]),
                false => json!([SESSION, line, input]),
            });
        json!({"status": "ok", "history": entries.collect::<Vec<_>>()})
    }
}

/// Whether all of `text` matches `pattern`, in which `*` and `?` are wildcards.
fn matches(pattern: &str, text: &str) -> bool {
    let text: Vec<char> = text.chars().collect();
    // For each length, whether the text's prefix of that length matches the pattern so far.
    let mut fits = vec![false; text.len() + 1];
    fits[0] = true;
    for sign in pattern.chars() {
        if sign == '*' {
            (1..fits.len()).for_each(|end| fits[end] |= fits[end - 1]);
        } else {
            for end in (1..fits.len()).rev() {
                fits[end] = fits[end - 1] && (sign == '?' || sign == text[end - 1]);
            }
            fits[0] = false;
        }
    }
    fits[text.len()]
}
