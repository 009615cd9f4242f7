//! `distribute()` in a cell of the Jupyter kernel, with its workers on the cluster.

use std::process::Command;

use crate::cluster::{Namespace, repository};
use crate::support::is_full;

/// The cells are in the kernel's Python tests, which have the driver for a kernel.
#[test]
fn a_cell_trains_on_the_cluster_and_its_jobs_end_with_the_kernel() {
    if !is_full("a kernel's job on the cluster") {
        return;
    }
    let namespace = Namespace::new("kernel");
    let mut pytest =
        Command::new(std::env::var_os("KALE_TEST_PYTHON").expect("scripts/test sets it"));
    pytest.args(["-m", "pytest", "-p", "no:cacheprovider"]).current_dir(repository());
    pytest.arg("kernel/tests/test_training.py::test_workers_on_the_cluster");
    pytest.envs(namespace.settings()).env("KALE_TEST_NAMESPACE", &namespace.name);
    assert!(pytest.env("CARGO_NET_OFFLINE", "true").status().unwrap().success());
    namespace.wait_until("the job that was still running has gone", || {
        namespace.get("tfjobs")["items"].as_array().is_some_and(Vec::is_empty)
    });
}
