//! The training notebook, unchanged, with two worker pods.

use std::collections::BTreeSet;

use crate::cluster::{Namespace, repository};
use crate::support::{Done, Project, is_full};

fn train(namespace: &Namespace, settings: Vec<(&str, String)>, engine: &str) -> Done {
    let notebook = std::fs::read_to_string(repository().join("notebooks/fashion_mnist.ipynb"));
    let project = Project::empty().with_file("fashion_mnist.ipynb", &notebook.unwrap());
    let project = project.with_variables(settings);
    let (shorter, least): (&[&str], _) = match is_full("the whole training on a cluster") {
        true => (&[], 0.78),
        false => (&["-p", "epochs=1", "-p", "steps_per_epoch=30"], 0.4),
    };
    let mut run = project
        .start(&[&["run", "fashion_mnist.ipynb", "--json", "--on", engine], shorter].concat());
    run.wait_for("Submitted");
    let mut workers = BTreeSet::new();
    namespace.wait_until("a TFJob has two pods", || {
        let selector = "--selector=training.kubeflow.org/replica-type=worker";
        let pods = namespace.kubectl(["get", "pods", selector, "--output=name"]);
        workers.extend(pods.lines().map(str::to_owned));
        workers.len() == 2
    });

    let done = run.wait().success();
    assert_eq!(namespace.kubectl(["get", "tfjobs", "--output=name"]), "");
    let accuracy = done.json()["metrics"]["test_accuracy"].as_f64().unwrap();
    assert!(accuracy >= least, "{accuracy}");
    println!("{}", done.stderr);
    namespace.wait_until_nothing_is_left();
    done
}

#[test]
fn it_trains_on_argo_from_a_small_image() {
    let namespace = Namespace::new("fashion");
    let done = train(&namespace, namespace.s3_settings(), "argo");
    let pushed = done.stderr.lines().find(|line| line.contains("@sha256:")).unwrap();
    let (_, sizes) = pushed.split_once(" (").unwrap();
    assert!(sizes.split_once(" MB").unwrap().0.parse::<f64>().unwrap() <= 15.0, "{pushed}");
}

#[test]
fn it_trains_on_kubernetes_with_a_volume() {
    if is_full("the training notebook on the kubernetes engine") {
        let namespace = Namespace::new("fashion");
        train(&namespace, namespace.settings(), "kubernetes");
    }
}
