//! A cargo shim for evcxr.
//!
//! By default, evcxr builds all dependencies in a new directory at each start, and links a copy of
//! them into each cell. This shim takes them from the notebook cache, and calls rustc directly.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

use kale_compiler::session::Session;
use kale_sources::LOCK_FILE;
use serde_json::json;
use toml::{Table, Value};

use super::layers::{Layers, cannot_run};
use super::libraries::{self, Request};
use super::{analyzer, source, variables};
use crate::folder::Folder;
use crate::link::{Link, Role};
use crate::prepared::may_define_type;
use crate::{Result, gpu, types};

/// A rustup shim. evcxr finds cargo through rustup, and has no other setting for cargo's path.
pub fn rustup(folder: &Folder, args: &[String]) -> Result {
    if args.ends_with(&["which".into(), "cargo".into()]) {
        println!("{}", folder.helper("cargo").display());
        return Ok(());
    }
    let error = folder.command("rustup").args(&args[1..]).exec();
    Err(format!("cannot run rustup: {error}").into())
}

pub fn main(folder: &Folder, args: &[String]) -> Result {
    if Path::new(&args[0]).starts_with(folder.join("home")) {
        return analyzer::main(folder, args);
    }
    let link = Link::open(folder, Role::Builder)?;
    let has = |word: &str| args.iter().any(|arg| arg == word);
    if has("metadata") {
        return describe(folder, &args[1..]);
    }
    if has("clean") {
        return Ok(());
    }
    match compile(folder, &link, has("check"), has("--offline")) {
        Ok(true) => Ok(()),
        Ok(false) => std::process::exit(1),
        Err(error) => {
            // evcxr reads only JSON errors from a check. A JSON error from a build would make evcxr
            // build again.
            if has("check") {
                println!("{}", json!({"level": "error", "message": error.to_string()}));
            }
            Err(error)
        }
    }
}

/// Runs `cargo metadata`, which evcxr uses to validate each `:dep`. rust-analyzer reads the lock
/// file that is left.
fn describe(folder: &Folder, args: &[String]) -> Result {
    let seed = || fs::write("Cargo.lock", LOCK_FILE);
    seed()?;
    let status = folder.command("cargo").args(args).arg("--filter-platform=host-tuple").status();
    seed()?;
    std::process::exit(status?.code().unwrap_or(1))
}

/// Compiles the cell, and returns whether rustc succeeded. rustc's messages go to evcxr.
fn compile(folder: &Folder, link: &Link, only_check: bool, offline: bool) -> Result<bool> {
    let manifest: Value = fs::read_to_string("Cargo.toml")?.parse::<Table>()?.into();
    let dependencies = manifest.get("dependencies").and_then(Value::as_table);
    let mut request =
        Request::new(dependencies.cloned().unwrap_or_default(), offline, &link.kernel_state);
    if request.has_usual_candle() {
        request.cuda = gpu::for_cells(folder, &link.kernel_state)?;
    }
    let mut libraries = libraries::find_or_build(folder, link, &request)?;
    libraries.externs.retain(|(name, _)| name != "kale" || request.features.is_some());
    if !libraries.uncorrected.is_empty() {
        link.kernel_state.session().check_training(&libraries)?;
    }
    let layers = Layers::covering(folder, &request, &libraries)?;

    let (file, output) = (folder.join("cell/lib.rs"), folder.join("cell/libctx.so"));
    let additions = layers.additions(&libraries, link.kernel_state.cells.len(), folder);
    let (written, state) = (fs::read_to_string("src/lib.rs")?, &link.kernel_state);
    let has_types = request.has_local_crates() || state.cells.iter().any(|it| may_define_type(it));
    let may_adapt = Session::may_adapt(&state.cells, &state.in_force);
    let session = (has_types || may_adapt).then(|| state.session());
    let write_without = |discarded: &BTreeSet<String>| -> Result {
        let mut code = variables::adapt(&written, discarded, &state.in_force.former_imports);
        if let Some(session) = &session {
            code = source::guard_variables(code, |written| session.shape_of(written))?;
            if may_adapt {
                code = session.adapt_items(&code, layers.generation, &folder.join("files"))?;
            }
        }
        Ok(fs::write(&file, source::adapt(code, &additions, only_check)?)?)
    };

    let level = &manifest["profile"]["dev"]["opt-level"];
    let level = level.as_str().map_or_else(|| level.to_string(), String::from);
    let mut rustc = layers.rustc(&libraries, layers.len());
    rustc.arg(&file).args(["--crate-name=ctx", "--crate-type=cdylib", "--error-format=json"]);
    rustc.args(["-Awarnings", "-Cdebug-assertions", "-Coverflow-checks", "-Ccodegen-units=16"]);
    rustc.args([format!("-Copt-level={level}"), format!("-Cmetadata={}", layers.generation)]);
    rustc.args(std::env::var("RUSTFLAGS").unwrap_or_default().split_whitespace());
    rustc.arg("--out-dir").arg(folder.join("cell"));
    match only_check {
        true => rustc.arg("--emit=metadata").args(types::WHOLE_TYPES).env("RUSTC_BOOTSTRAP", "ctx"),
        false => rustc.arg(format!("-Cincremental={}", folder.join("cell/incremental").display())),
    };
    for (name, file) in &libraries.externs {
        rustc.arg(format!("--extern={name}={}", file.display()));
    }
    // Procedural macros rely on the environment variables that cargo sets.
    rustc.env("CARGO_MANIFEST_DIR", std::env::current_dir()?).env("CARGO", "cargo");
    rustc.envs([("CARGO_PKG_NAME", "ctx"), ("CARGO_CRATE_NAME", "ctx")]);
    rustc.env("CARGO_PKG_VERSION", "1.0.0").stdin(Stdio::null());
    let mut discarded = BTreeSet::new();
    let (succeeded, messages) = loop {
        write_without(&discarded)?;
        let compiled = rustc.output().map_err(|error| cannot_run(&request.rustc, error))?;
        let messages = String::from_utf8_lossy(&compiled.stderr).into_owned();
        let mistyped = variables::mistyped(&written, &messages);
        if compiled.status.success() || mistyped.is_subset(&discarded) {
            break (compiled.status.success(), messages);
        }
        discarded.extend(mistyped);
    };
    if let Some(advice) = messages.lines().find_map(types::miswritten) {
        return Err(advice.into());
    }
    eprint!("{}", source::without_stray_notes(&written, &messages));
    if succeeded {
        let target = json!({"name": "ctx"});
        println!(
            "{}",
            json!({"reason": "compiler-artifact", "target": target, "filenames": [output]})
        );
    }
    Ok(succeeded)
}
