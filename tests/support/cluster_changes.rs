//! Changes to the whole cluster, each undone when its guard is dropped.
//!
//! These changes affect every running test, so a test that makes one is `#[ignore]`d, and such
//! tests run one at a time. Create the guard before the test's namespace, so that the guard is
//! dropped last.

use super::{NODES, has_stock_files, kubectl, script, state};

/// Puts the cluster back as it was.
#[must_use = "dropping it undoes the change"]
pub struct Guard(Box<dyn Fn() -> bool>);

impl Drop for Guard {
    fn drop(&mut self) {
        // A second panic would abort the tests.
        assert!((self.0)() || std::thread::panicking(), "the cluster could not be restored");
    }
}

/// Makes the guard first, so that a change that fails halfway is undone too.
fn change(make: impl FnOnce() -> bool, undo: impl Fn() -> bool + 'static) -> Guard {
    let guard = Guard(Box::new(undo));
    assert!(make(), "the cluster could not be changed");
    guard
}

fn administer(args: &[&str]) -> bool {
    kubectl().args(args).output().unwrap().status.success()
}

/// Installs only Trainer 2.1, and Argo 3.7's CRD. Without their files, reports the test as skipped.
pub fn use_release_26_03() -> Option<Guard> {
    has_stock_files("a test on an older Kubeflow")
        .then(|| change(|| script(&["release", "26.03"]), || script(&["release", "newest"])))
}

/// Installs Trainer 2.1 beside the other operators. Without its files, reports the test as skipped.
pub fn use_trainer_2_1() -> Option<Guard> {
    let before = std::fs::read_to_string(state().join("trainer")).unwrap();
    has_stock_files("a test on Trainer 2.1").then(|| {
        change(|| script(&["trainer", "2.1"]), move || script(&["trainer", before.trim()]))
    })
}

/// Makes `local` the default storage class, as on EKS and GKE.
pub fn use_local_storage_by_default() -> Guard {
    let choose = |default: &str| {
        ["shared", "local"].into_iter().all(|class| {
            let mark = format!("storageclass.kubernetes.io/is-default-class={}", class == default);
            administer(&["annotate", "--overwrite", "storageclass", class, &mark])
        })
    };
    change(move || choose("local"), move || choose("shared"))
}

/// Keeps new pods off one of [`NODES`], which is how a test puts them on the other.
pub fn cordon(node: &'static str) -> Guard {
    change(|| administer(&["cordon", node]), move || administer(&["uncordon", node]))
}

/// Crashes the second node: its processes end and its network stops responding.
///
/// After about 30 s the node is not ready, and 10 s later its pods are marked for deletion. With no
/// kubelet to confirm that, they stay, in the phase `Running`, until the node is back or removed.
pub fn lose_node() -> Guard {
    change(|| script(&["node", "lose"]), || script(&["node", "restore"]))
}

/// Deletes the lost node's object, as a cloud does. Its pods are removed within about a minute.
pub fn remove_lost_node() {
    assert!(state().join("node-2/lost").exists(), "no node is lost");
    assert!(administer(&["delete", "node", NODES[1]]));
}

/// Boots the second node again, if it is lost, and waits until pods can run on it.
pub fn restore_node() {
    assert!(script(&["node", "restore"]));
}
