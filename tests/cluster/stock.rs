//! A notebook's pod that has only what a stock Kubeflow profile gives.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use crate::cluster::profile::notebook_pod::NotebookPod;
use crate::cluster::profile::{ACCOUNT, Profile};
use crate::cluster::{S3_KEYS, repository};
use crate::support::{ipynb, is_full, of_steps, skipped};

#[test]
fn doctor_init_and_run_need_no_settings() {
    if !is_full("commands in a notebook's pod") {
        return;
    }
    let Some(profile) = Profile::empty("terminal") else { return };
    let pod = NotebookPod::start(&profile);
    let default_engine = || pod.run(&["kale-rs", "engines"]).success().json()["default"].take();
    pod.run(&["kale-rs", "doctor"]).failure(&["has no secret mlpipeline-minio-artifact"]);
    assert_eq!(default_engine(), "local");

    let store = profile.add_artifact_store();
    let report = pod.run(&["kale-rs", "doctor"]).success().says(&[
        &format!("{store} can be written and read"),
        &format!("pods start from {}", NotebookPod::IMAGE),
        "default-editor may do all that a run needs",
        "warning kfp: only the engine `kfp` is affected",
    ]);
    println!("{}", report.stderr);
    assert_eq!(default_engine(), "argo");

    let cells = ipynb(&[("step:a", "let x = 6;"), ("step:b", r#"print!("{}", x * 7);"#)]);
    std::fs::write(pod.path("nb.ipynb"), cells).unwrap();
    let run = pod.run(&["kale-rs", "run", "nb.ipynb", "--on", "kubernetes", "--json"]).success();
    assert_eq!(of_steps(&run.json(), "stdout"), json!(["", "42"]));
    assert!(!pod.path("kale.toml").exists());

    let init = pod.run(&["kale-rs", "init", "--yes"]).success();
    assert!(
        !init.stderr.contains("registry") && !init.stderr.contains("Created"),
        "{}",
        init.stderr
    );
}

#[test]
fn one_click_trains_fashion_mnist_on_two_workers() {
    if !is_full("the panel's one click in a notebook's pod") {
        return;
    }
    if !repository().join("kernel/lab/kale_rs_lab/labextension").exists() {
        return skipped("the panel's one click in a notebook's pod: the panel has not been built");
    }
    let Some(profile) = Profile::empty("click") else { return };
    profile.add_artifact_store();
    let (pod, script) =
        (NotebookPod::start(&profile), repository().join("tests/cluster/one_click.py"));
    let mut seen = BTreeMap::<String, Value>::new();
    std::thread::scope(|scope| {
        let click = scope.spawn(|| pod.run(&["python", script.to_str().unwrap()]).success());
        while !click.is_finished() {
            for pod in profile.get("pods")["items"].as_array().unwrap() {
                seen.insert(pod["metadata"]["name"].as_str().unwrap().into(), pod.clone());
            }
            std::thread::sleep(Duration::from_secs(3));
        }
    });

    seen.remove(NotebookPod::NAME);
    let is_worker = |pod: &&Value| pod["metadata"]["labels"]["kale-rs/job"].is_string();
    assert_eq!(seen.values().filter(is_worker).count(), 2, "{:?}", seen.keys());
    for pod in seen.values() {
        let (spec, text) = (&pod["spec"], pod.to_string());
        assert!(
            text.contains(NotebookPod::IMAGE) && spec["serviceAccountName"] == ACCOUNT,
            "{pod}"
        );
        assert!(!text.contains("hostPath") && !text.contains(S3_KEYS.1), "{pod}");
    }
    let runs = |words: &[&str]| {
        pod.run(&[&["kale-rs", "runs"], words, &["--in", "my notebooks"]].concat())
    };
    let outputs = runs(&["get", "fashion_mnist.ipynb"]).success().stdout;
    println!("{outputs}");
    runs(&["get", "fashion_mnist.ipynb", "trained", "-o", "model.safetensors"]).success();
    let weights =
        candle_core::safetensors::load(pod.path("model.safetensors"), &candle_core::Device::Cpu);
    assert!(weights.unwrap().len() >= 4);
}
