//! A local run and the job that none of its steps waits for.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Project, of_steps};

fn project() -> Project {
    let work = r#"
        fn work(worker: &mut kale::train::Worker, (seconds, fails): (u64, bool)) -> Result<(), String> {
            std::thread::sleep(std::time::Duration::from_secs(seconds));
            if fails && worker.rank() == 1 { Err("out of luck".into()) } else { Ok(()) }
        }"#;
    let start = "let job = kale::distribute_fn(work).arg((seconds, fails)).workers(2).start()?;";
    Project::new(&[
        ("pipeline-parameters", "let seconds: u64 = 1; let fails = false; let stumble = false;"),
        ("functions", work),
        ("step:start", start),
        ("step:after prev:start", r#"assert!(!stumble, "stumbled");"#),
    ])
}

#[test]
fn the_run_waits_for_it_and_takes_its_outcome() {
    let project = project();
    project.kale(&["run", "nb.ipynb"]).success();
    let failed = project.kale(&["run", "nb.ipynb", "--json", "-p", "fails=true"]);
    let run = failed.failure(&["rank 1", "out of luck"]).json();
    assert_eq!(run["status"], "failed");
    assert_eq!(of_steps(&run, "status"), json!(["succeeded", "succeeded"]));
    project.assert_no_process_is_left();
}

#[test]
fn it_ends_with_a_run_that_fails_is_interrupted_or_is_killed() {
    let project = project();
    let args = ["run", "nb.ipynb", "-p", "seconds=3600", "-p", "stumble=true"];
    project.kale(&args).failure(&["stumbled"]);
    project.assert_no_process_is_left();
    for signal in [Signal::INT, Signal::KILL] {
        let mut run = project.start(&args[..4]);
        run.wait_for("no step has waited for it");
        run.signal(signal);
        assert!(!run.wait().status.success());
        project.assert_no_process_is_left();
    }
}

#[test]
fn the_jobs_command_lists_it_and_deletes_it() {
    let project = project();
    project.kale(&["jobs"]).success().says(&["there is no job"]);
    let mut run = project.start(&["run", "nb.ipynb", "-p", "seconds=3600"]);
    run.wait_for("no step has waited for it");
    let listed = &project.kale(&["jobs", "--json"]).success().json()["jobs"][0];
    let facts = json!([listed["name"], listed["kind"], listed["workers"], listed["status"]]);
    assert_eq!(facts, json!(["start", "local", 2, "running"]));
    project.kale(&["jobs", "delete", listed["id"].as_str().unwrap()]).success();
    run.wait();
    project.assert_no_process_is_left();
    assert_eq!(project.kale(&["jobs", "--json"]).success().json(), json!({"jobs": []}));

    project.kale(&["run", "nb.ipynb", "-p", "fails=true"]).failure(&[]);
    let all = project.kale(&["jobs", "--all"]).success().stdout;
    assert!(all.contains("failed: rank 1") && all.contains("stopped: it was deleted"), "{all}");
    let log = project.kale(&["jobs", "logs", "start"]).success().stdout;
    assert!(log.starts_with("[rank 1] ") && log.contains("out of luck"), "{log}");
    project.kale(&["jobs", "logs", "other"]).failure(&["there is no job `other`"]);
}
