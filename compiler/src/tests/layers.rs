//! Checks that the modules respect the layers in `lib.rs`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use crate::syntax::words;

/// The files of the module whose directory would be `path`, excluding its tests.
fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        _ if path.file_stem().is_some_and(|stem| stem == "tests") => Vec::new(),
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_none() => vec![path.with_extension("rs")],
        Err(_) => vec![path.into()],
    }
}

#[test]
fn a_module_uses_only_the_layers_above_it() {
    let mut layers = BTreeMap::new();
    for (layer, block) in include_str!("../lib.rs").split("\n\n").enumerate() {
        let lines = block.lines().map(|line| line.trim_start_matches("pub "));
        let modules = lines.filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'));
        layers.extend(modules.map(|module| (module, layer)));
    }
    for (&module, &layer) in &layers {
        for file in files(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module)) {
            let text = fs::read_to_string(&file).unwrap();
            for import in text.split("use crate::").skip(1) {
                let import = import.split(';').next().unwrap_or_default();
                let count = if import.starts_with('{') { usize::MAX } else { 1 };
                for used in words(import).take(count).filter(|&used| used != module) {
                    let is_above = layers.get(used).is_none_or(|&other| other < layer);
                    assert!(is_above, "{} uses `{used}`", file.display());
                }
            }
        }
    }
}
