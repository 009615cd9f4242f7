//! The panel's Run button, in real JupyterLab and Chromium.

use std::collections::BTreeMap;

use crate::cluster::{Namespace, repository};
use crate::support::{is_full, python, skipped};

#[test]
fn one_click_trains_fashion_mnist() {
    if !is_full("the panel's one click on a cluster") {
        return;
    }
    if !repository().join("kernel/lab/kale_rs_lab/labextension").exists() {
        return skipped("the panel's one click on a cluster: the panel has not been built");
    }
    let namespace = Namespace::new("panel");
    let settings = BTreeMap::from_iter(namespace.s3_settings());
    let mut pytest = python();
    pytest.args(["-m", "pytest", "-p", "no:cacheprovider", "-q", "-k", "on_a_cluster"]);
    pytest.env("CARGO_NET_OFFLINE", "true");
    pytest.arg(repository().join("kernel/lab/tests"));
    pytest.env("KALE_TEST_SETTINGS", serde_json::to_string(&settings).unwrap());
    let output = pytest.output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
    namespace.wait_until_nothing_is_left();
}
