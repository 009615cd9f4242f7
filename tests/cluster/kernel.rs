//! `distribute()` in a cell of the Jupyter kernel, with its workers on the cluster.

use std::process::Command;

use crate::cluster::{Namespace, repository};
use crate::support::is_full;

#[test]
fn a_cell_trains_on_the_cluster_and_its_jobs_end_with_the_kernel() {
    run("kernel", "test_workers_on_the_cluster");
}

#[test]
fn an_interrupt_leaves_a_job_on_the_cluster_and_keeps_the_variables() {
    run(
        "kernel-interrupt",
        "test_an_interrupt_leaves_a_job_on_the_cluster_and_keeps_the_variables",
    );
}

#[test]
fn a_restart_ends_a_job_on_the_cluster() {
    run("kernel-restart", "test_a_restart_ends_a_job_on_the_cluster");
}

/// The cells are in the kernel's Python tests, which have the driver for a kernel.
fn run(label: &str, test: &str) {
    if !is_full("a kernel's job on the cluster") {
        return;
    }
    let namespace = Namespace::new(label);
    let mut pytest =
        Command::new(std::env::var_os("KALE_TEST_PYTHON").expect("scripts/test sets it"));
    pytest.args(["-m", "pytest", "-p", "no:cacheprovider"]).current_dir(repository());
    pytest.arg(format!("kernel/tests/test_training.py::{test}"));
    pytest.envs(namespace.settings()).env("KALE_TEST_NAMESPACE", &namespace.name);
    assert!(pytest.env("CARGO_NET_OFFLINE", "true").status().unwrap().success());
    namespace.wait_until("the job that was still running has gone", || {
        namespace.get("tfjobs")["items"].as_array().is_some_and(Vec::is_empty)
    });
}
