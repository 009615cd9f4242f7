//! A cargo shim for rust-analyzer, which hides the crates that cannot affect a cell's types.
//!
//! rust-analyzer reads every crate in the metadata before it infers the first type. candle depends
//! on more than a hundred crates, which would take most of the time after a restart.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

use serde_json::Value;

use crate::Result;
use crate::folder::Folder;

/// The crates that appear in the public API of candle or of the runtime. Their own public APIs use
/// only crates in this list.
const IN_INTERFACES: [&str; 7] =
    ["candle-core", "candle-nn", "cfg-if", "float8", "half", "num-traits", "safetensors"];

pub fn main(folder: &Folder, args: &[String]) -> Result {
    let mut cargo = folder.command("cargo");
    cargo.args(&args[1..]);
    if !args.iter().any(|arg| arg == "metadata") {
        return Err(cargo.exec().into());
    }
    // The standard library's dependencies need a download, and rust-analyzer works without them.
    if args.iter().any(|arg| arg.ends_with("library/Cargo.toml")) {
        return Err("the standard library is read without cargo".into());
    }
    let output = cargo.stderr(Stdio::inherit()).output()?;
    let mut metadata: Value = serde_json::from_slice(&output.stdout)?;
    if let Some(edges) = visible(&metadata, &folder.join("runtime")) {
        let is_kept = |it: &Value| edges.contains_key(text(&it["id"]));
        retain(&mut metadata["packages"], is_kept);
        retain(&mut metadata["resolve"]["nodes"], is_kept);
        for node in metadata["resolve"]["nodes"].as_array_mut().into_iter().flatten() {
            let kept = &edges[text(&node["id"])];
            retain(&mut node["deps"], |it| kept.contains(text(&it["pkg"])));
            retain(&mut node["dependencies"], |id| kept.contains(text(id)));
        }
    }
    println!("{metadata}");
    Ok(())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn retain(list: &mut Value, is_kept: impl Fn(&Value) -> bool) {
    list.as_array_mut().into_iter().for_each(|list| list.retain(&is_kept));
}

/// The ids of the packages to keep, each with the ids of its kept dependencies.
fn visible(metadata: &Value, runtime: &Path) -> Option<BTreeMap<String, BTreeSet<String>>> {
    let by_id = |all| list(all).iter().map(|it| (text(&it["id"]), it)).collect::<BTreeMap<_, _>>();
    let (packages, nodes) = (by_id(&metadata["packages"]), by_id(&metadata["resolve"]["nodes"]));
    let root = metadata["resolve"]["root"].as_str()?;
    let is_known = |id: &str| {
        IN_INTERFACES.contains(&text(&packages[id]["name"]))
            || Path::new(text(&packages[id]["manifest_path"])).starts_with(runtime)
    };
    let is_named = |id: &str| list(&nodes[root]["dependencies"]).iter().any(|it| it == id);
    // evcxr expands no procedural macro, and runs no build script for rust-analyzer.
    let is_macro =
        |id: &str| list(&packages[id]["targets"]).iter().any(|it| it["kind"][0] == "proc-macro");
    let is_linked = |edge: &&Value| list(&edge["dep_kinds"]).iter().any(|it| it["kind"].is_null());
    let (mut edges, mut next) = (BTreeMap::new(), vec![root]);
    while let Some(id) = next.pop() {
        if !edges.contains_key(id) {
            let linked =
                list(&nodes[id]["deps"]).iter().filter(is_linked).map(|it| text(&it["pkg"]));
            let kept = linked
                .filter(|it| !is_macro(id) && (!is_known(id) || is_known(it) || is_named(it)));
            next.extend(kept.clone());
            edges.insert(id.to_owned(), kept.map(String::from).collect());
        }
    }
    Some(edges)
}
