//! Searches and early stopping on a cluster, with and without the command that has started them.

#[path = "../support/search.rs"]
mod search;

use search::{TPE, WITH_A_POOR_TRIAL, assert_poor_trial_is_stopped, outcomes, project, run};
use serde_json::Value;

use crate::cluster::Namespace;
use crate::support::{Project, is_full};

/// Starts a detached sweep, and returns its id.
fn detach(project: &Project, engine: &str, flags: &str) -> String {
    let sweep = run(project, &format!("--on {engine} --detach {flags}")).success().json();
    assert_eq!(sweep["status"], "running");
    sweep["id"].as_str().unwrap().into()
}

/// Waits until `holds` accepts the controller's log. The time limit applies to each of its lines.
fn wait_for_log(namespace: &Namespace, id: &str, holds: impl Fn(&str) -> bool) {
    let (job, mut log) = (format!("job/kale-{id}"), String::new());
    while !holds(&log) {
        namespace.wait_until("the sweep has progressed", || {
            let new = String::from_utf8(namespace.try_kubectl(["logs", &job]).stdout).unwrap();
            new != std::mem::replace(&mut log, new.clone()) || holds(&log)
        });
    }
}

fn wait_for_report(namespace: &Namespace, id: &str, words: &str) {
    wait_for_log(namespace, id, |log| log.contains(words));
}

/// No kale-rs command runs meanwhile.
fn wait_for_the_end(namespace: &Namespace, id: &str) {
    let job = format!("job/kale-{id}");
    wait_for_log(namespace, id, |_| namespace.get(&job)["status"]["succeeded"] == 1);
}

fn delete_controller_pod(namespace: &Namespace, id: &str) {
    namespace.kubectl(["delete", "pod", &format!("--selector=job-name=kale-{id}")]);
}

fn logs(project: &Project, id: &str) -> Value {
    project.kale(&["logs", id, "--follow", "--json"]).success().json()
}

#[test]
fn a_detached_sweep_stops_a_poor_job_and_outlasts_its_controller_s_pod() {
    if !is_full("a detached sweep on Argo") {
        return;
    }
    let namespace = Namespace::new("sweep-argo");
    let project = project(true).with_variables(namespace.s3_settings());
    let id = detach(&project, "argo", WITH_A_POOR_TRIAL);
    wait_for_report(&namespace, &id, r#""stage":"succeeded""#);
    delete_controller_pod(&namespace, &id);
    wait_for_the_end(&namespace, &id);
    assert_eq!(namespace.get("workflows")["items"].as_array().unwrap().len(), 4);

    let runs = project.kale(&["runs", "--json"]).success().json();
    assert_eq!((&runs["total"], &runs["sweeps"][0]["id"]), (&5.into(), &id.as_str().into()));
    let poor = assert_poor_trial_is_stopped(&logs(&project, &id))["id"].clone();
    assert!(project.kale(&["report", poor.as_str().unwrap()]).status.success());
    namespace.wait_until_nothing_is_left();
}

#[test]
fn a_detached_search_chooses_the_trials_of_a_local_one_and_is_read_after_its_job_has_expired() {
    if !is_full("a detached search") {
        return;
    }
    let namespace = Namespace::new("sweep-tpe");
    let project = project(false).with_variables(namespace.settings());
    let id = detach(&project, "kubernetes", TPE);
    wait_for_report(&namespace, &id, "trial [7,");
    delete_controller_pod(&namespace, &id);
    wait_for_the_end(&namespace, &id);
    namespace.kubectl(["delete", "job", &format!("kale-{id}")]);
    assert_eq!(outcomes(&logs(&project, &id)), outcomes(&run(&project, TPE).success().json()));
    namespace.wait_until_nothing_is_left();
}

#[test]
fn a_detached_sweep_is_cancelled_with_its_trials_and_resumed() {
    if !is_full("cancelling a detached sweep") {
        return;
    }
    let namespace = Namespace::new("sweep-cancel");
    let project = project(false).with_variables(namespace.settings());
    let id = detach(&project, "kubernetes", "--sweep x=1,99,2 --parallel-trials 1");
    wait_for_report(&namespace, &id, r#"{"x":"99"},"stage":"running""#);
    run(&project, &format!("--resume={id}")).failure(&["has not ended"]);
    let sweep = project.kale(&["cancel", &id, "--json"]).success().says(&["Cancelled"]).json();
    assert_eq!(sweep["status"], "cancelled");
    assert_eq!(outcomes(&sweep), ["1 succeeded", "99 cancelled"]);
    namespace.wait_until_nothing_is_left();

    let id = detach(&project, "kubernetes", &format!("--resume={id} {WITH_A_POOR_TRIAL}"));
    let sweep = logs(&project, &id);
    let poor = assert_poor_trial_is_stopped(&sweep);
    assert_eq!(poor["steps"][0]["stdout"], "training with 99\n");
    assert_eq!(sweep["trials"][1]["steps"][0]["status"], "cached");
}

#[test]
fn a_detached_sweep_names_the_permission_that_it_lacks() {
    if !is_full("a detached sweep without permissions") {
        return;
    }
    let namespace = Namespace::new("sweep-role");
    let project = project(false).with_variables(namespace.settings());
    namespace.kubectl(["delete", "rolebinding", "kale"]);
    let refused = run(&project, "--on argo --detach --sweep x=1,2");
    refused.failure(&["may not create/get/delete workflows", "kale-rs init"]);
}

fn the_command_stops_a_poor_trial(engine: &str) {
    if !is_full(&format!("early stopping under --on {engine}")) {
        return;
    }
    let namespace = Namespace::new("sweep-stop");
    let project = project(false).with_variables(namespace.settings());
    let (project, _server) = crate::kfp::with_server(project, &namespace, "2.16.0");
    let sweep = run(&project, &format!("--on {engine} {WITH_A_POOR_TRIAL}")).success().json();
    assert_poor_trial_is_stopped(&sweep);
}

#[test]
fn the_command_stops_a_poor_trial_on_kubernetes() {
    the_command_stops_a_poor_trial("kubernetes");
}

#[test]
fn the_command_stops_a_poor_trial_on_argo() {
    the_command_stops_a_poor_trial("argo");
}

#[test]
fn the_command_stops_a_poor_trial_on_kfp() {
    the_command_stops_a_poor_trial("kfp");
}
