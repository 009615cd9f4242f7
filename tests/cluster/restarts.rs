//! Restarts of a job whose workers are pods.

use crate::cluster::Namespace;
use crate::support::is_full;
use crate::support::restarts::{
    assert_same_training, await_run, await_worker, hold, kill_in_turn, project, random_age, release,
};

/// Kills two workers and then, for each of `lost`, that rank's whole pod.
fn ends_as_if_undisturbed(kind: &str, form: &str, lost: &[u64]) {
    let namespace = Namespace::new("restarts");
    let project = project()
        .with_variables(namespace.settings())
        .with_variables([("KALE_JOB_KIND", kind.into())]);
    let calm = project.kale(&["run", "nb.ipynb", "--json", "-p", form]).success().json();

    let store = namespace.folder_of("kale-store");
    hold(&store);
    let run = project.start(&["run", "nb.ipynb", "--json", "-p", form, "--on", "kubernetes"]);
    let id = await_run(&store, &[]);
    let mut attempt = kill_in_turn(&id, &[1, 0], random_age);
    for &rank in lost {
        let (worker, found) = await_worker(&id, rank, attempt);
        let variables =
            std::fs::read_to_string(format!("/proc/{}/environ", worker.as_raw_nonzero())).unwrap();
        let pod = variables.split('\0').find_map(|each| each.strip_prefix("HOSTNAME=")).unwrap();
        let pods = namespace.kubectl(["get", "pods", "--output=name"]);
        // The name of an Indexed Job's pod is its host name plus a random suffix.
        namespace.kubectl([
            "delete",
            pods.lines().find(|name| name.contains(pod)).unwrap(),
            "--wait=false",
        ]);
        attempt = found + 1;
    }
    (0..3).for_each(|rank| _ = await_worker(&id, rank, attempt));
    release(&store);
    let run = run.wait().success().says(&["restart 2 of 30"]);
    assert_same_training(&run.json(), &calm);
    namespace.wait_until_nothing_is_left();
}

#[test]
fn a_tfjob_loses_workers_and_rank_0s_pod() {
    ends_as_if_undisturbed("tfjob", "form=fit", &[0]);
}

#[test]
fn an_indexed_job_loses_workers_and_pods() {
    if is_full("restarts of an Indexed Job") {
        ends_as_if_undisturbed("indexed", "form=own", &[2, 0]);
    }
}

#[test]
fn a_pytorchjob_loses_workers_and_pods() {
    if is_full("restarts of a PyTorchJob") {
        ends_as_if_undisturbed("pytorchjob", "form=own", &[0, 1]);
    }
}
