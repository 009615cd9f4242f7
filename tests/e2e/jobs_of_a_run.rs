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
