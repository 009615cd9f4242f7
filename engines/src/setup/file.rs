//! Edits `kale.toml`, and preserves its other content, including comments.

use std::io::ErrorKind;
use std::path::Path;

use toml::Value;
use toml::de::DeTable;

use crate::settings::{KEYS, LIST_KEYS};
use crate::{Error, Result};

/// Sets `values` in `file`, which is created if it does not exist.
pub fn write_settings(file: &Path, values: &[(&str, String)]) -> Result<()> {
    let old = match std::fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        other => other.map_err(Error::at(file))?,
    };
    let new = values.iter().try_fold(old.clone(), |text, (key, value)| with(text, key, value));
    let new =
        new.map_err(|error| Error::new(format!("{}: {}", file.display(), error.message())))?;
    if new != old {
        std::fs::write(file, new).map_err(Error::at(file))?;
    }
    Ok(())
}

fn with(mut text: String, key: &str, value: &str) -> std::result::Result<String, toml::de::Error> {
    let value = match value {
        _ if LIST_KEYS.contains(&key) => {
            Value::from(value.split(',').map(str::trim).collect::<Vec<_>>())
        }
        "true" | "false" => Value::from(value == "true"),
        _ => Value::from(value),
    };
    let table = DeTable::parse(&text)?.into_inner();
    let place = table.iter().find(|(name, _)| name.get_ref() == key).map(|(_, old)| old.span());
    let starts =
        table.keys().map(|key| text[..key.span().start].rfind('\n').map_or(0, |end| end + 1));
    let first_heading = starts.filter(|&start| text[start..].trim_start().starts_with('[')).min();
    drop(table);
    if let Some(place) = place {
        text.replace_range(place, &value.to_string());
        return Ok(text);
    }
    // A key below a table header would belong to that table.
    let tables =
        first_heading.map_or(String::new(), |start| format!("\n{}", text.split_off(start)));
    if !text.is_empty() {
        text += if text.ends_with('\n') { "\n" } else { "\n\n" };
    }
    for (_, help) in KEYS.iter().filter(|(known, _)| *known == key) {
        text += &format!("# {help}\n");
    }
    Ok(text + &format!("{key} = {value}\n{tables}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_key_goes_above_the_profiles() {
        let text = with("[compute.a]\ncpu = 1\n[compute.b]\n".into(), "namespace", "n").unwrap();
        let table: toml::Table = text.parse().unwrap();
        assert_eq!(table["namespace"].as_str(), Some("n"), "{text}");
        assert_eq!(table["compute"]["a"]["cpu"].as_integer(), Some(1));
    }

    #[test]
    fn other_lines_are_kept_and_values_stay_text() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("kale.toml");
        std::fs::write(&file, "# ours\nnamespace = 'old' # why\nstore = 'values'").unwrap();
        let values = [("namespace", "new"), ("context", "a\"\nb = 1"), ("pull_secrets", "a, b")];
        write_settings(&file, &values.map(|(key, value)| (key, value.into()))).unwrap();

        let text = std::fs::read_to_string(&file).unwrap();
        assert!(
            text.starts_with("# ours\nnamespace = \"new\" # why\nstore = 'values'\n"),
            "{text}"
        );
        let table: toml::Table = text.parse().unwrap();
        assert_eq!(table.len(), 4);
        assert_eq!(table["context"].as_str(), Some("a\"\nb = 1"));
        assert_eq!(table["pull_secrets"], Value::from(vec!["a", "b"]));
    }
}
