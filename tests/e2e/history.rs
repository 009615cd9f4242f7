//! Which runs belong to a notebook, and what the history reports about them.

use std::fs;

use serde_json::Value;

use crate::behaviour::statuses_of;
use crate::support::{Project, ipynb, is_full};

const CELLS: [(&str, &str); 2] =
    [("pipeline-parameters", "let n = 1;"), ("step:show", "print!(\"{n}\");")];

fn resume(project: &Project, notebook: &str) -> Value {
    project.kale(&["run", notebook, "--resume", "--json"]).success().json()
}

fn count(project: &Project, notebook: &str) -> Value {
    project.kale(&["runs", notebook, "--json"]).success().json()["total"].take()
}

#[test]
fn runs_follow_a_renamed_notebook_and_not_its_name() {
    let project = Project::new(&CELLS);
    project.kale(&["run", "nb.ipynb", "-p", "n=20"]).success();
    fs::rename(project.path("nb.ipynb"), project.path("new.ipynb")).unwrap();
    fs::write(project.path("nb.ipynb"), ipynb(&CELLS)).unwrap();
    assert_eq!([count(&project, "new.ipynb"), count(&project, "nb.ipynb")], [1, 0]);
    let renamed = resume(&project, "new.ipynb");
    assert_eq!((&*statuses_of(&renamed), &renamed["steps"][0]["stdout"]), ("c", &"20".into()));
    assert_eq!(resume(&project, "nb.ipynb")["steps"][0]["stdout"], "1");
}

#[test]
fn a_file_that_an_editor_replaces_keeps_its_runs_and_another_notebook_gets_none() {
    let project = Project::new(&CELLS);
    project.kale(&["run", "nb.ipynb"]).success();
    let unrelated = [("step:other", "2"), ("step:show", "3")];
    for (cells, runs) in [(&[CELLS[0], ("step:show", "n")][..], 1), (&unrelated, 0)] {
        fs::write(project.path("saved"), ipynb(cells)).unwrap();
        fs::rename(project.path("saved"), project.path("nb.ipynb")).unwrap();
        assert_eq!(count(&project, "nb.ipynb"), runs);
    }
}

#[test]
fn a_success_whose_record_cannot_be_replaced_is_listed_as_a_success() {
    // The record's temporary copy cannot be renamed over a directory.
    let block = r#"
        let record = format!(".kale/runs/{}/run.json", std::env::var("KALE_RUN_ID")?);
        std::fs::rename(&record, "record.json")?;
        std::fs::create_dir(&record)?;"#;
    let project = Project::new(&[("step:block", block)]);
    let run = project
        .kale(&["run", "nb.ipynb", "--json"])
        .success()
        .says(&["record is not whole"])
        .json();
    let record = project.path(&format!(".kale/runs/{}/run.json", run["id"].as_str().unwrap()));
    fs::remove_dir(&record).unwrap();
    fs::rename(project.path("record.json"), record).unwrap();
    assert_eq!(
        project.kale(&["runs", "--json"]).success().json()["runs"][0]["status"],
        "succeeded"
    );
}

#[test]
fn a_flood_of_output_is_kept_whole_and_not_in_memory() {
    if !is_full("120 MB of output") {
        return;
    }
    let flood = r#"
        let line = "é".repeat(5000);
        (0..6000).for_each(|_| println!("{line}"));
        (0..6000).for_each(|_| print!("{line}"));"#;
    let measure = r#"
        let status = std::fs::read_to_string(format!("/proc/{}/status", std::os::unix::process::parent_id()))?;
        let peak: f64 = status.lines().find_map(|it| it.strip_prefix("VmHWM:")?.split_whitespace().next()).unwrap().parse()?;"#;
    let project = Project::new(&[
        ("step:flood", flood),
        ("step:measure prev:flood cache:disabled", measure),
        ("pipeline-metrics", "peak"),
    ]);
    for (flag, statuses) in [("--no-cache", "rr"), ("--cache", "cr")] {
        let run = project.kale(&["run", "nb.ipynb", "--json", flag]).success().json();
        assert_eq!(statuses_of(&run), statuses);
        assert_eq!(run["steps"][0]["stdout"].as_str().unwrap().len(), 120_006_000);
        assert!(run["metrics"]["peak"].as_f64().unwrap() < 100_000.0, "{} kB", run["metrics"]);
    }
}
