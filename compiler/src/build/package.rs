//! The crate around a notebook's program, and the runtime that it depends on.

use std::path::Path;
use std::{fs, io};

use toml::{Table, toml};

use super::cache::update;
use super::{BuildOptions, cuda};
use crate::codegen::CRATE_NAME;
use crate::flow::Flow;
use crate::names;
use crate::syntax::dependencies::{Dependencies, add_feature};

/// Each file's path in the workspace, and its text.
const RUNTIME: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/runtime_files.rs"));

pub(super) const PROFILE: &str = "notebook";

pub(super) fn embedded(name: &str) -> &'static str {
    RUNTIME.iter().find(|(path, _)| *path == name).map_or("", |(_, text)| text)
}

fn workspace() -> Table {
    let mut root: Table = embedded("Cargo.toml").parse().expect("cargo has read it");
    root.remove("workspace").and_then(|it| it.try_into().ok()).expect("it has a workspace")
}

/// Writes the runtime's crates as a workspace of their own, in `folder`.
///
/// Over another version, only what differs is written, so cargo builds only that again.
pub fn write_runtime(folder: &Path) -> io::Result<()> {
    let mut workspace = workspace();
    let mut sources = RUNTIME.iter().filter(|(path, _)| path.starts_with("runtime"));
    let members = sources.clone().filter_map(|(path, _)| path.strip_suffix("/Cargo.toml"));
    for member in members.clone() {
        remove_outdated(folder, &Path::new(member).join("src"))?;
    }
    workspace.insert("members".into(), members.collect::<Vec<_>>().into());
    update(
        &folder.join("Cargo.toml"),
        &Table::from_iter([("workspace".into(), workspace.into())]).to_string(),
    )?;
    sources.try_for_each(|(path, text)| update(&folder.join(path), text))
}

/// rustc would refuse another version's `a.rs` beside this one's `a/mod.rs`.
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

/// Adds the crates that generated code needs beside those that the notebook asks for.
pub(crate) fn complete_dependencies(flow: &mut Flow) {
    let (trains, is_async) = (flow.trains(), flow.units.iter().any(|unit| unit.is_async));
    let dependencies: &mut Dependencies = &mut flow.dependencies;
    let uses_candle = trains || dependencies.crates.keys().any(|name| name.starts_with("candle"));
    if uses_candle && dependencies.name_of_package("candle-core").is_none() {
        // The lock file then picks the version that the other crates use.
        dependencies.require("candle-core");
    }
    for (name, dependency) in &mut dependencies.crates {
        if dependency.package(name) == "polars" {
            add_feature(&mut dependency.source, "ipc");
            add_feature(&mut dependency.source, "dtype-categorical");
        }
    }
    if is_async {
        dependencies.require("tokio");
        let tokio = dependencies.crates.get_mut("tokio");
        tokio.into_iter().for_each(|tokio| add_feature(&mut tokio.source, "rt-multi-thread"));
    }
}

/// A manifest, and a name that no other manifest has.
pub(super) struct Package {
    pub name: String,
    pub manifest: String,
}

impl Package {
    /// The manifest finds the runtime in `runtime`, which is relative to it.
    pub fn new(flow: &Flow, options: &BuildOptions, runtime: &str) -> Package {
        let (mut asked, more_features) = (flow.dependencies.clone(), &options.features);
        if options.cuda.is_some() {
            cuda::enable(&mut asked, flow.trains());
        }
        let crates = &asked.crates;
        let mut dependencies: Table =
            crates.iter().map(|(name, it)| (name.clone(), it.source.clone().into())).collect();
        let mut kale =
            Table::from_iter([("path".to_string(), format!("{runtime}/runtime/kale").into())]);
        let has = |package| flow.dependencies.name_of_package(package).is_some();
        let wanted = [
            ("train", flow.trains()),
            ("pins", has("candle-core")),
            ("polars-pins", has("polars")),
            ("transformers-pins", has("candle-transformers")),
            ("cuda", options.cuda.is_some()),
            ("serde", flow.says_any(&["store_with_serde"])),
        ];
        let wanted = wanted.into_iter().filter(|(_, is_wanted)| *is_wanted).map(|(name, _)| name);
        wanted
            .chain(more_features.iter().map(String::as_str))
            .for_each(|it| add_feature(&mut kale, it));
        let identity = [
            env!("KALE_RUNTIME_HASH").into(),
            dependencies.to_string(),
            format!("{:?}", kale.get("features")),
        ];
        let name = format!("notebook-{}", names::digest(identity, 16));
        dependencies.insert("kale".into(), kale.into());

        // The notebook's own code is checked as in evcxr. Published crates are built for speed.
        let own = toml! {
            opt-level = 2
            overflow-checks = true
            debug-assertions = true
            incremental = true
            codegen-units = 256
            strip = "symbols"
        };
        let local = crates.iter().filter(|(_, it)| it.source.contains_key("path"));
        let local = local.map(|(name, it)| it.package(name));
        let mut by_package: Table =
            local.chain([name.as_str()]).map(|it| (it.into(), own.clone().into())).collect();
        // These only wait for the network, and their speed is not worth a minute of compiling.
        for (feature, client) in [("kubernetes", "kale-cluster"), ("conductor", "kale-conductor")] {
            if more_features.iter().any(|it| it == feature || it == "conductor") {
                by_package.insert(client.into(), toml! { opt-level = 0 }.into());
            }
        }
        let package = name.clone();
        let excluded = vec![runtime];
        let manifest = toml! {
            [package]
            name = package
            version = "0.0.0"
            edition = "2024"
            publish = false

            [[bin]]
            name = CRATE_NAME
            path = "src/main.rs"

            [workspace]
            exclude = excluded

            [profile.notebook]
            inherits = "release"
            opt-level = 3
            lto = false
            panic = "unwind"
            debug = false
            strip = "symbols"
            package = by_package
        };
        let manifest = Table::from_iter(
            manifest.into_iter().chain([("dependencies".into(), dependencies.into())]),
        );
        Package { name, manifest: manifest.to_string() }
    }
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
