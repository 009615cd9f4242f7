//! The command's features for editors such as the panel.

use std::fs::File;

use serde_json::{Value, json};

use crate::behaviour::Place;
use crate::support::{Done, Project, ipynb, of_steps};

#[test]
fn check_takes_unsaved_text_and_parameters() {
    let unsaved = ipynb(&[("pipeline-parameters", "let n: u8 = 1;"), ("step:new", "n")]);
    let project = Project::new(&[("step:old", "1")]).with_file("unsaved", &unsaved);
    let check = |value: &str| -> Value {
        let mut command = project.command(&["check", "nb.ipynb", "--json", "--stdin", "-p", value]);
        let output = command.stdin(File::open(project.path("unsaved")).unwrap()).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap()
    };
    let plan = check("n=2");
    assert_eq!((of_steps(&plan, "name"), &plan["diagnostics"]), (json!(["new"]), &json!([])));
    assert_eq!(check("n=300")["diagnostics"][0]["location"], "nb.ipynb: cell 1:1:5");
}

fn events(done: &Done, kind: &str) -> Vec<Value> {
    let all = done.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    all.filter(|event| event["event"] == kind).collect()
}

#[test]
fn events_tell_a_run_and_tell_it_again() {
    let project = Place::project();
    let run = project.kale(&["run", "nb.rs", "--json", "--events", "-p", "failures=1"]).success();
    let again = project.kale(&["logs", "nb.rs", "--json", "--events", "--follow"]).success();
    assert_eq!(events(&run, "message")[0]["verb"], "Building");
    for done in [&run, &again] {
        let end = &events(done, "end")[0]["run"];
        assert_eq!((&end["status"], &end["metrics"]["score"]), (&json!("succeeded"), &json!(6.0)));
        assert_eq!(events(done, "run")[0]["run"]["id"], end["id"]);
        let failed = &events(done, "failed")[0]["steps"][0];
        assert_eq!((&failed["name"], &failed["status"]), (&json!("left"), &json!("failed")));
        assert!(events(done, "printed").iter().any(|line| line["text"] == "attempt 2\n"));
    }

    let refused = project.kale(&["run", "nb.rs", "--json", "--events", "-p", "count=x"]);
    let end = &events(&refused.failure(&["count"]), "end")[0]["run"];
    assert_eq!((&end["id"], &end["diagnostics"][0]["cell"]), (&Value::Null, &json!(1)));
}

#[test]
fn doctor_examines_one_engine() {
    let project = Project::new(&[("step:a", "1")]);
    let engines = project.kale(&["engines"]).success().json();
    assert_eq!(engines["engines"][0], json!({"name": "local", "title": "This machine"}));
    let doctor = |engine| project.kale(&["doctor", "nb.ipynb", "--json", "--on", engine]);
    assert_eq!(doctor("local").success().json()["findings"][0]["level"], "ok");
    assert_eq!(doctor("kfp").failure(&["kfp_host"]).json()["findings"][0]["level"], "fault");
    doctor("argo").failure(&["no Kubernetes cluster is configured"]);
}
