//! The sources that kale-rs compiles on the user's machine: the runtime, which every notebook's
//! program links, and the agent.

pub mod memory;

use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, io};

use kale_core::storage::update_file;
use toml::Table;

/// A hash that identifies this version of the runtime.
pub const RUNTIME_VERSION: &str = env!("RUNTIME_HASH");
/// A hash that identifies this version of the compiler and the runtime.
pub const COMPILER_VERSION: &str = env!("COMPILER_HASH");
/// A hash that identifies this version of the agent.
pub const AGENT_VERSION: &str = env!("AGENT_HASH");
/// The versions of other crates that kale-rs was tested with.
pub const LOCK_FILE: &str = include_str!("../../Cargo.lock");
/// rustc's flags for a static executable that resolves host names without glibc's shared libraries.
pub const STATIC_GLIBC_FLAGS: [&str; 3] = [
    "--cfg=kale_wraps_getaddrinfo",
    "-Clink-arg=-Wl,--wrap=getaddrinfo",
    // conda's compiler gives a static PIE a run path, on which glibc aborts at start-up.
    "-Crelocation-model=static",
];
/// Each file's path in the workspace, and its text.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/files.rs"));
/// The variables that `cargo run` sets for kale-rs itself. If cargo inherited them, build scripts
/// that watch them would rerun.
const INHERITED: &[&str] =
    &["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_BIN_", "CARGO_CRATE_", "OUT_DIR"];

/// A `cargo rustc` command. rustc alone cannot link for another `target`, so zig does that.
pub fn cargo_rustc(target: Option<&str>) -> Command {
    let mut command = Command::new(if target.is_some() { "cargo-zigbuild" } else { "cargo" });
    command.args(["rustc", "--color=never"]).args(target.iter().flat_map(|it| ["--target", it]));
    for (name, _) in env::vars_os() {
        if INHERITED.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes())) {
            command.env_remove(name);
        }
    }
    if env::var_os("CARGO_BUILD_JOBS").is_none() {
        command.envs(memory::jobs().map(|jobs| ("CARGO_BUILD_JOBS", jobs.to_string())));
    }
    command.stdin(Stdio::null());
    command
}

/// Writes the runtime's crates as a workspace of their own, in `folder`.
///
/// If `folder` holds another version, only the files that differ are written, so cargo rebuilds
/// only what has changed.
pub fn write_runtime(folder: &Path) -> io::Result<()> {
    write(folder, &["plan/", "runtime/"], "runtime/kale", "")
}

/// Like [`write_runtime`], for the copy that a user's crate depends on.
pub fn write_for_crate(folder: &Path) -> io::Result<()> {
    // This dependency is never built. It keeps the crate's patch of candle in use, and the tested
    // versions in its lock file, for the day on which the crate starts to train.
    let unbuilt = "\n[target.'cfg(any())'.dependencies]\nkale-train.workspace = true\n";
    write(folder, &["plan/", "runtime/"], "runtime/kale", unbuilt)?;
    update_file(&folder.join(".gitignore"), "*\n")?;
    // `cargo fmt --all` also formats path dependencies.
    update_file(&folder.join("rustfmt.toml"), "disable_all_formatting = true\n")
}

/// Like [`write_runtime`], for the agent. The workspace has a lock file and the profile `agent`.
pub fn write_agent(folder: &Path) -> io::Result<()> {
    write(folder, &["plan/", "runtime/", "engines/", "Cargo.lock"], "engines/agent", "")
}

/// `addition` is appended to the manifest of the workspace's only `member`.
fn write(folder: &Path, prefixes: &[&str], member: &str, addition: &str) -> io::Result<()> {
    // The path may lead through a new directory and `..`, and would then seem to hold no old files.
    fs::create_dir_all(folder)?;
    let mut files = FILES.iter().filter(|(path, _)| prefixes.iter().any(|it| path.starts_with(it)));
    for package in files.clone().filter_map(|(path, _)| path.strip_suffix("/Cargo.toml")) {
        remove_outdated(folder, &Path::new(package).join("src"))?;
    }
    let mut root: Table = embedded("Cargo.toml").parse().expect("cargo has read it");
    root.retain(|key, _| ["workspace", "profile"].contains(&key));
    root["workspace"]["members"] = vec![member].into();
    root["profile"].as_table_mut().into_iter().for_each(|all| all.retain(|key, _| key == "agent"));
    update_file(&folder.join("Cargo.toml"), root.to_string())?;
    files.try_for_each(|(path, text)| {
        let is_extended = path.strip_suffix("/Cargo.toml") == Some(member);
        update_file(&folder.join(path), [*text, if is_extended { addition } else { "" }].concat())
    })
}

fn embedded(name: &str) -> &'static str {
    FILES.iter().find(|(path, _)| *path == name).map_or("", |(_, text)| text)
}

/// Removes stale files, since rustc rejects an old `a.rs` beside a new `a/mod.rs`.
fn remove_outdated(root: &Path, folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(root.join(folder)).into_iter().flatten() {
        let entry = entry?;
        let path = folder.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            remove_outdated(root, &path)?;
        } else if !FILES.iter().any(|(ours, _)| path == Path::new(ours)) {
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

        write_runtime(&folder.path().join("new/..")).unwrap();

        assert!(!sources.join("value.rs").exists());
        let library = fs::read_to_string(sources.join("lib.rs")).unwrap();
        assert_eq!(library, embedded("runtime/core/src/lib.rs"));
        assert_eq!(modified("storage.rs"), before);
    }
}
