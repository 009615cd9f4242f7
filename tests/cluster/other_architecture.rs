//! An arm64 image, built locally and run in pods, where Linux runs its program through QEMU.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::cluster::Namespace;
use crate::support::{self, Project, of_steps};

const WORK: &str = r#"
use candle_core::{Result, Tensor};

fn work(worker: &mut kale::train::Worker) -> Result<(String, Vec<f32>)> {
    let mine = Tensor::new(&[[worker.rank() as f32 + 1.0, 2.0]], worker.device())?;
    let sum = worker.all_reduce(&mine.matmul(&mine.t()?)?, kale::train::Reduction::Sum)?;
    Ok((std::env::consts::ARCH.into(), sum.flatten_all()?.to_vec1()?))
}"#;

fn can_build_and_run_arm64() -> bool {
    let says = |program: &str, args: &[&str], text: &str| {
        let output = Command::new(program).args(args).output();
        output.is_ok_and(|output| String::from_utf8_lossy(&output.stdout).contains(text))
    };
    Path::new("/proc/sys/fs/binfmt_misc/qemu-aarch64").exists()
        && says("cargo-zigbuild", &["--version"], "zigbuild")
        && says("rustup", &["target", "list", "--installed"], "aarch64-unknown-linux-musl")
}

#[test]
fn steps_and_workers_run_from_an_image_for_arm64() {
    if !support::is_full("a run of an image for arm64") {
        return;
    }
    if !can_build_and_run_arm64() {
        return support::skipped(
            "a run of an image for arm64: it needs cargo-zigbuild, Rust's target \
             aarch64-unknown-linux-musl, and qemu-aarch64 in binfmt_misc",
        );
    }
    let namespace = Namespace::new("arm64");
    let notebook = support::ipynb(&[
        ("imports", ":dep candle-core"),
        ("functions", WORK),
        ("step:train", "let found = kale::distribute_fn(work).workers(2).start()?.wait()?;"),
        ("step:show", r#"println!("{} {found:?}", std::env::consts::ARCH);"#),
    ]);
    let project = Project::empty().with_file("nb.ipynb", &notebook);
    let project = project.with_variables(namespace.s3_settings());
    let args = ["run", "nb.ipynb", "--on", "kubernetes", "--architecture", "arm64", "--json"];
    let run = project.kale(&args).success().json();
    assert_eq!(of_steps(&run, "stdout")[1], json!("aarch64 (\"aarch64\", [13.0])\n"));
    namespace.wait_until_nothing_is_left();
}
