//! Asks cargo what the slowest crates are built from in each kind of notebook.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

/// `package` and its transitive dependencies, each with its features, for a notebook with these
/// `features` of `kale` and these `:dep`s.
fn below(package: &str, features: &[&str], dependencies: &[&str]) -> BTreeSet<String> {
    let runtime = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let (kale, dependencies) = (runtime.join("kale"), dependencies.join("\n"));
    let manifest = format!(
        "package = {{ name = 'notebook', edition = '2024' }}\nlib.path = 'Cargo.toml'\n[workspace]\n\
         [dependencies]\nkale = {{ path = {kale:?}, features = {features:?} }}\n{dependencies}"
    );
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    fs::copy(runtime.join("../Cargo.lock"), folder.path().join("Cargo.lock")).unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args("tree --offline --prefix none --format {p}:{f} --package".split(' ')).arg(package);
    let tree = cargo.current_dir(&folder).output().unwrap();
    assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
    let lines = String::from_utf8(tree.stdout).unwrap();
    lines.lines().map(|line| line.trim_end_matches(" (*)").to_owned()).collect()
}

#[test]
fn every_notebook_gets_the_same_build_of_candle() {
    let (core, nn) = ("candle-core = '0.11'", "candle-nn = '0.11.1'");
    let plain = below("candle-core", &["pins"], &[core]);
    assert!(plain.iter().any(|line| line.starts_with("gemm ")), "{plain:?}");
    assert_ne!(plain, below("candle-core", &[], &[core]), "the pins have no effect");
    for (features, dependencies) in [
        (&["pins"][..], &[core, nn][..]),
        (&["pins", "s3"], &[core]),
        (&["train"], &[]),
        (&["train", "kubernetes"], &[core, nn]),
        (&["train", "kubernetes", "conductor", "s3"], &[core, nn]),
    ] {
        let other = below("candle-core", features, dependencies);
        let differences: Vec<_> = plain.symmetric_difference(&other).collect();
        assert!(differences.is_empty(), "with {features:?}, pin these: {differences:#?}");
    }
}

#[test]
fn notebooks_with_and_without_candle_get_the_same_cluster_clients() {
    for package in ["kube", "object_store"] {
        let (with, without) =
            (below(package, &["train", "kubernetes"], &[]), below(package, &["conductor"], &[]));
        let differences: Vec<_> = with.symmetric_difference(&without).collect();
        assert!(differences.is_empty(), "below {package}, pin these: {differences:#?}");
    }
}
