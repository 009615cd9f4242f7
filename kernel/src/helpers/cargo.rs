//! Stands where evcxr expects cargo.
//!
//! Left to itself, evcxr has cargo build all dependencies in a new folder at each start, and link
//! a copy of them into each cell. This takes them from the notebook cache, and calls rustc itself.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use kale_compiler::session::LOCK_FILE;
use serde_json::json;
use toml::{Table, Value};

use super::layers::Layers;
use super::libraries::{self, Request};
use super::source;
use crate::Result;
use crate::folder::Folder;
use crate::link::{Link, Role};

/// evcxr asks rustup where cargo is, and can be told in no other way.
pub fn rustup(folder: &Folder, args: &[String]) -> Result {
    if args.ends_with(&["which".into(), "cargo".into()]) {
        println!("{}", folder.helper("cargo").display());
        return Ok(());
    }
    let error = Command::new("rustup").args(&args[1..]).env("PATH", folder.users_path()).exec();
    Err(format!("cannot run rustup: {error}").into())
}

pub fn main(folder: &Folder, args: &[String]) -> Result {
    let link = Link::open(folder, Role::Builder)?;
    let has = |word: &str| args.iter().any(|arg| arg == word);
    if has("metadata") {
        return describe(&args[1..]);
    }
    if has("clean") {
        return Ok(());
    }
    match compile(folder, &link, has("check"), has("--offline")) {
        Ok(true) => Ok(()),
        Ok(false) => std::process::exit(1),
        Err(error) => {
            println!("{}", json!({"level": "error", "message": error.to_string()}));
            Err(error)
        }
    }
}

/// evcxr tries each `:dep` in this way, and rust-analyzer reads the lock file that is left.
fn describe(args: &[String]) -> Result {
    let seed = || fs::write("Cargo.lock", LOCK_FILE);
    seed()?;
    let status = Command::new("cargo").args(args).arg("--filter-platform=host-tuple").status();
    seed()?;
    std::process::exit(status?.code().unwrap_or(1))
}

/// Tells whether rustc has succeeded. Its messages go to evcxr.
fn compile(folder: &Folder, link: &Link, only_check: bool, offline: bool) -> Result<bool> {
    let manifest: Value = fs::read_to_string("Cargo.toml")?.parse::<Table>()?.into();
    let dependencies = manifest.get("dependencies").and_then(Value::as_table);
    let request = Request::new(dependencies.cloned().unwrap_or_default(), offline, &link.briefing);
    let mut libraries = libraries::find_or_build(folder, link, &request)?;
    libraries.externs.retain(|(name, _)| request.names(name));
    let layers = Layers::covering(folder, &request.rustc, &libraries)?;

    let (file, output) = (folder.join("cell/lib.rs"), folder.join("cell/libctx.so"));
    let additions = layers.additions(&libraries, link.briefing.cells.len(), folder);
    fs::write(&file, source::adapt(fs::read_to_string("src/lib.rs")?, &additions))?;

    let level = &manifest["profile"]["dev"]["opt-level"];
    let level = level.as_str().map_or_else(|| level.to_string(), String::from);
    let mut rustc = layers.rustc(&libraries, layers.len());
    rustc.arg(&file).args(["--crate-name=ctx", "--crate-type=cdylib", "--error-format=json"]);
    rustc.args(["-Awarnings", "-Cdebug-assertions", "-Coverflow-checks", "-Ccodegen-units=16"]);
    rustc.args([format!("-Copt-level={level}"), format!("-Cmetadata={}", layers.generation())]);
    rustc.args(std::env::var("RUSTFLAGS").unwrap_or_default().split_whitespace());
    rustc.arg("--out-dir").arg(folder.join("cell"));
    match only_check {
        true => rustc.arg("--emit=metadata"),
        false => rustc.arg(format!("-Cincremental={}", folder.join("cell/incremental").display())),
    };
    for (name, file) in &libraries.externs {
        rustc.arg(format!("--extern={name}={}", file.display()));
    }
    // Procedural macros count on what cargo sets.
    rustc.env("CARGO_MANIFEST_DIR", std::env::current_dir()?).env("CARGO", "cargo");
    rustc.envs([("CARGO_PKG_NAME", "ctx"), ("CARGO_CRATE_NAME", "ctx")]);
    rustc.env("CARGO_PKG_VERSION", "1.0.0").stdin(Stdio::null());
    let succeeded = rustc.status().map_err(|error| cannot_run(&request.rustc, error))?.success();
    if succeeded {
        let target = json!({"name": "ctx"});
        println!(
            "{}",
            json!({"reason": "compiler-artifact", "target": target, "filenames": [output]})
        );
    }
    Ok(succeeded)
}

pub fn cannot_run(program: &Path, error: std::io::Error) -> String {
    format!("cannot run {}: {error}", program.display())
}
