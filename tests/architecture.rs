//! The rules of `docs/architecture.md` on which crate may depend on which.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::Command;

use serde_json::Value;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn cargo(folder: impl AsRef<std::path::Path>, args: &str) -> String {
    let output =
        Command::new(env!("CARGO")).args(args.split(' ')).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// For each of our crates: its directory, and all that it depends on, even optionally. Our own
/// crates are named by their directories.
fn workspace() -> BTreeMap<String, BTreeSet<String>> {
    let metadata: Value =
        serde_json::from_str(&cargo(ROOT, "metadata --format-version 1 --no-deps")).unwrap();
    let folder = |path: &str| {
        path.trim_end_matches("Cargo.toml").strip_prefix(ROOT).unwrap().trim_matches('/').to_owned()
            + "/"
    };
    let mut direct = BTreeMap::<_, BTreeSet<_>>::new();
    for package in metadata["packages"].as_array().unwrap() {
        let dependencies =
            package["dependencies"].as_array().unwrap().iter().filter(|it| it["kind"] != "dev");
        let names = dependencies
            .map(|it| it["path"].as_str().map_or(it["name"].as_str().unwrap().into(), folder));
        direct.insert(folder(package["manifest_path"].as_str().unwrap()), names.collect());
    }
    for _ in 0..direct.len() {
        let known = direct.clone();
        for all in direct.values_mut() {
            *all =
                all.iter().filter_map(|it| known.get(it)).flatten().chain(&*all).cloned().collect();
        }
    }
    direct
}

#[test]
fn each_directory_depends_only_on_what_it_may() {
    const NETWORK: &str = "kube k8s-openapi object_store oci-client reqwest rustls";
    let rules = [
        ("plan/", "candle/ compiler/ engines/ kernel/ runtime/ sources/".to_owned()),
        ("runtime/", format!("candle/ compiler/ engines/ kernel/ sources/ {NETWORK}")),
        ("compiler/", format!("engines/ kernel/ {NETWORK}")),
        ("engines/", "candle/ compiler/ kernel/ syn".to_owned()),
        (
            "kernel/",
            format!("engines/agent/ engines/executor/ engines/pod/ engines/records/ {NETWORK}"),
        ),
    ];
    let workspace = workspace();
    assert!(workspace["/"].contains("kube") && workspace["runtime/kale/"].contains("runtime/nn/"));
    for (directory, forbidden) in rules {
        let crates =
            Vec::from_iter(workspace.iter().filter(|(name, _)| name.starts_with(directory)));
        assert!(!crates.is_empty(), "{directory}");
        for (name, dependencies) in crates {
            let is_forbidden =
                |it: &&String| forbidden.split(' ').any(|start| it.starts_with(start));
            assert_eq!(
                dependencies.iter().find(is_forbidden),
                None,
                "{name} must not depend on that"
            );
        }
    }
}

/// `package` and its transitive dependencies, each with its features, for a notebook with these
/// `features` of `kale` and these `:dep`s.
fn below(package: &str, features: &[&str], dependencies: &[&str]) -> BTreeSet<String> {
    let folder = tempfile::tempdir().unwrap();
    let (kale, dependencies) = (format!("{ROOT}/runtime/kale"), dependencies.join("\n"));
    let manifest = format!(
        "package = {{ name = 'notebook', edition = '2024' }}\nlib.path = 'Cargo.toml'\n[workspace]\n\
         [dependencies]\nkale = {{ path = {kale:?}, features = {features:?} }}\n{dependencies}"
    );
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    fs::copy(format!("{ROOT}/Cargo.lock"), folder.path().join("Cargo.lock")).unwrap();
    let tree = cargo(
        &folder,
        &format!("tree --offline --prefix none --format {{p}}:{{f}} --package {package}"),
    );
    tree.lines().map(|line| line.trim_end_matches(" (*)").to_owned()).collect()
}

#[test]
fn a_notebook_links_no_kubernetes_tls_s3_or_html_code() {
    let crates = below("kale", &["train", "serde", "cuda"], &[]);
    assert!(crates.iter().any(|line| line.starts_with("kale-jobs ")), "{crates:?}");
    for word in ["kube", "k8s", "tls", "ssl", "ring v", "object_store", "tokio", "kale-page"] {
        assert_eq!(crates.iter().find(|line| line.split(':').next().unwrap().contains(word)), None);
    }
}

/// Cargo compiles candle again whenever one of its dependencies gains a feature.
#[test]
fn every_notebook_gets_the_same_build_of_candle() {
    let (core, nn) = ("candle-core = '0.11'", "candle-nn = '0.11.1'");
    let plain = below("candle-core", &[], &[core]);
    assert!(plain.iter().any(|line| line.starts_with("gemm ")), "{plain:?}");
    for (features, dependencies) in
        [(&[][..], &[core, nn][..]), (&["train"], &[]), (&["train"], &[core, nn])]
    {
        let other = below("candle-core", features, dependencies);
        let differences: Vec<_> = plain.symmetric_difference(&other).collect();
        assert!(differences.is_empty(), "with {features:?}, these differ: {differences:#?}");
    }
}
