//! The runtime's sources, which are embedded in the compiler.

use std::path::Path;
use std::{fs, io};

use kale_core::storage::update_file;
use toml::Table;

/// A hash that identifies this version of the runtime.
pub const RUNTIME_VERSION: &str = env!("KALE_RUNTIME_HASH");
/// The versions of other crates that kale-rs was tested with.
pub const LOCK_FILE: &str = include_str!("../../../Cargo.lock");
/// Each file's path in the workspace, and its text.
const RUNTIME: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/runtime_files.rs"));

fn embedded(name: &str) -> &'static str {
    RUNTIME.iter().find(|(path, _)| *path == name).map_or("", |(_, text)| text)
}

fn workspace() -> Table {
    let mut root: Table = embedded("Cargo.toml").parse().expect("cargo has read it");
    root.remove("workspace").and_then(|it| it.try_into().ok()).expect("it has a workspace")
}

/// Writes the runtime's crates as a workspace of their own, in `folder`.
///
/// If `folder` holds another version, only the files that differ are written, so cargo rebuilds
/// only what has changed.
pub fn write_runtime(folder: &Path) -> io::Result<()> {
    let mut workspace = workspace();
    let mut sources = RUNTIME.iter().filter(|(path, _)| path.starts_with("runtime"));
    let members = sources.clone().filter_map(|(path, _)| path.strip_suffix("/Cargo.toml"));
    for member in members.clone() {
        remove_outdated(folder, &Path::new(member).join("src"))?;
    }
    workspace.insert("members".into(), members.collect::<Vec<_>>().into());
    update_file(
        &folder.join("Cargo.toml"),
        Table::from_iter([("workspace".into(), workspace.into())]).to_string(),
    )?;
    sources.try_for_each(|(path, text)| update_file(&folder.join(path), text))
}

/// Removes stale files, since rustc rejects an old `a.rs` beside a new `a/mod.rs`.
fn remove_outdated(root: &Path, folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(root.join(folder)).into_iter().flatten() {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            remove_outdated(root, &path)?;
        } else if !RUNTIME.iter().any(|(ours, _)| path == Path::new(ours)) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runtime_replaces_another_version_and_leaves_what_is_the_same() {
        let folder = tempfile::tempdir().unwrap();
        let sources = folder.path().join("runtime/core/src");
        let modified = |name| fs::metadata(sources.join(name)).unwrap().modified().unwrap();
        write_runtime(folder.path()).unwrap();
        let before = modified("storage.rs");
        fs::write(sources.join("value.rs"), "// since become a folder").unwrap();
        fs::write(sources.join("lib.rs"), "// older").unwrap();

        write_runtime(folder.path()).unwrap();

        assert!(!sources.join("value.rs").exists());
        let library = fs::read_to_string(sources.join("lib.rs")).unwrap();
        assert_eq!(library, embedded("runtime/core/src/lib.rs"));
        assert_eq!(modified("storage.rs"), before);
    }
}
