//! Finds or builds the agent's static executable, which every image holds.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use kale_core::cache_directory;
use kale_sources::{AGENT_VERSION, STATIC_GLIBC_FLAGS};

use crate::engine::{Notice, Notify};
use crate::settings::Architecture;
use crate::{Error, Result};

/// The agent for `architecture`: the one beside this command, as a wheel installs it, or else the
/// one in the cache, which is built on first use.
pub fn obtain(architecture: Architecture, notify: Notify<'_>) -> Result<PathBuf> {
    let name = format!("kale-rs-agent-{architecture}-{AGENT_VERSION}");
    let shipped = std::env::current_exe().ok().map(|command| command.with_file_name(&name));
    let folder = cache_directory().join("agent");
    let path = shipped.filter(|path| path.exists()).unwrap_or(folder.join(name));
    if !path.exists() {
        build(&folder, architecture, &path, notify).map_err(|error| {
            Error::new(format!("cannot build the agent, which pods need: {error}"))
        })?;
    }
    Ok(path)
}

fn build(
    folder: &Path,
    architecture: Architecture,
    path: &Path,
    notify: Notify<'_>,
) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let lock = File::create(folder.join("lock"))?;
    lock.lock()?;
    if path.exists() {
        return Ok(());
    }
    let (source, builds) = (folder.join("source"), folder.join("target"));
    kale_sources::write_agent(&source)?;
    let target = (!architecture.is_native()).then(|| architecture.target());
    let mut cargo = kale_sources::cargo_rustc(target);
    cargo.args(["--profile=agent", "--package=kale-agent", "--bin=kale-agent", "--target-dir"]);
    cargo.arg(&builds).args(["--", "-Ctarget-feature=+crt-static"]);
    if target.is_none() && cfg!(target_env = "gnu") {
        cargo.args(STATIC_GLIBC_FLAGS);
    }
    let mut child = cargo.current_dir(source).stderr(Stdio::piped()).spawn().map_err(|error| {
        io::Error::other(format!(
            "{:?} cannot be run ({error}); see `kale-rs doctor`",
            cargo.get_program()
        ))
    })?;
    notify(Notice::Note("building the agent, once for this version of kale-rs".into()));
    let mut log = String::new();
    for line in BufReader::new(child.stderr.take().expect("it is piped")).lines() {
        let line = line?;
        match line.trim_start().strip_prefix("Compiling ").and_then(|it| it.split(' ').next()) {
            Some(name) => notify(Notice::Compiling(name)),
            None => log.extend(["\n", &line]),
        }
    }
    if !child.wait()?.success() {
        return Err(io::Error::other(format!("cargo has failed:{log}")));
    }
    let built = builds.join(target.unwrap_or_default()).join("agent/kale-agent");
    crate::compiled::copy_file(&built, path)
}
