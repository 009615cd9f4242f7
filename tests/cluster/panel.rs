//! The panel on the cluster, in real JupyterLab and Chromium. The steps are in its Python tests.

use std::collections::BTreeMap;

use crate::cluster::{Namespace, REGISTRY, repository};
use crate::support::{is_full, python, skipped};

fn can_run(what: &str) -> bool {
    let is_built = repository().join("kernel/lab/kale_rs_lab/labextension").exists();
    if !is_built {
        skipped(&format!("{what}: the panel has not been built"));
    }
    is_built && is_full(what)
}

/// Runs `tests` against one Jupyter server, which has `settings` as its variables.
fn pass(tests: &[&str], engine: &str, settings: Vec<(&str, String)>) {
    let file = repository().join("kernel/lab/tests/test_live_training.py");
    let settings = serde_json::to_string(&BTreeMap::from_iter(settings)).unwrap();
    let mut pytest = python();
    pytest.args(["-m", "pytest", "-p", "no:cacheprovider", "-q"]);
    pytest.args(tests.iter().map(|test| format!("{}::test_{test}", file.display())));
    pytest.env("CARGO_NET_OFFLINE", "true").env("KALE_TEST_REGISTRY", format!("{REGISTRY}/test"));
    pytest.env("KALE_TEST_ENGINE", engine).env("KALE_TEST_SETTINGS", settings);
    let output = pytest.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    let all_passed = said.contains(&format!("{} passed", tests.len()));
    assert!(output.status.success() && all_passed, "{said}");
}

#[test]
fn run_cancel_resume_outputs_and_live_curves_work_with_a_claim() {
    if can_run("the panel's Run, Cancel and Resume on a cluster") {
        let namespace = Namespace::new("panel-job");
        let tests =
            ["a_job_is_watched_cancelled_and_resumed", "cancelling_a_sweep_cancels_its_trials"];
        pass(&tests, "kubernetes", namespace.settings());
        namespace.wait_until_nothing_is_left();
    }
}

#[test]
fn one_click_trains_fashion_mnist() {
    if can_run("the panel's one click on a cluster") {
        let namespace = Namespace::new("panel");
        pass(&["one_click_trains_fashion_mnist"], "argo", namespace.s3_settings());
        namespace.wait_until_nothing_is_left();
    }
}

#[test]
fn the_set_up_makes_an_empty_namespace_ready() {
    if can_run("the panel's set-up of a namespace") {
        let namespace = Namespace::empty("panel-setup");
        let mut settings = namespace.settings();
        let kept = ["KUBECONFIG", "KALE_NAMESPACE", "KALE_REGISTRY_PLAIN_HTTP"];
        settings.retain(|(name, _)| kept.contains(name));
        pass(&["the_set_up_makes_an_empty_namespace_ready"], "kubernetes", settings);
        namespace.kubectl(["get", "serviceaccount/kale", "persistentvolumeclaim/kale-store"]);
    }
}
