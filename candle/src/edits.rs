//! The format of `edits.toml`, which holds positions in candle's files and none of their text.
//!
//! Each table is a file, with the checksum of the original and a list of edits. An edit puts its
//! `text` either `before` each of some lines, or in place of the range `replace`, which includes
//! both ends. Lines count from 1, in the original. `{runtime}` in a text stands for the folder of
//! kale-rs's runtime crates.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use serde::Deserialize;

pub type Edits = BTreeMap<PathBuf, File>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    sha256: String,
    edits: Vec<Edit>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Edit {
    #[serde(default)]
    before: Vec<usize>,
    replace: Option<(usize, usize)>,
    text: String,
}

impl File {
    pub fn apply(&self, original: &str) -> io::Result<String> {
        if crate::sha256(original.as_bytes()) != self.sha256 {
            return Err(io::Error::other("it differs from the published file"));
        }
        let mut edited = String::new();
        for (number, line) in (1..).zip(original.split_inclusive('\n')) {
            let mut is_replaced = false;
            for Edit { before, replace, text } in &self.edits {
                if before.contains(&number) || replace.is_some_and(|(first, _)| first == number) {
                    edited.extend([text.trim_end(), "\n"]);
                }
                is_replaced |=
                    replace.is_some_and(|(first, last)| (first..=last).contains(&number));
            }
            edited.push_str(if is_replaced { "" } else { line });
        }
        Ok(edited)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_apply_only_to_the_file_that_they_were_made_for() {
        let original = "a\nb\nc\nd\n";
        let edits = "[{before = [1, 4], text = 'x'}, {replace = [2, 3], text = 'y'}]";
        let table = format!("sha256 = '{}'\nedits = {edits}", crate::sha256(original.as_bytes()));
        let file: File = toml::from_str(&table).unwrap();
        assert_eq!(file.apply(original).unwrap(), "x\na\ny\nx\nd\n");
        assert!(file.apply("a\nb\nc\ne\n").unwrap_err().to_string().contains("differs"));
    }
}
