//! Resuming, caching, history and sweeps, as every engine must do them.

use std::fs;

use serde_json::{Value, json};

use super::Place;
use crate::support::of_steps;

pub const NOTEBOOK: &str = include_str!("reuse_notebook.rs");

impl Place {
    /// Replaces the suite's notebook with this module's notebook.
    pub fn for_reuse(&self) -> &Place {
        self.write("nb.rs", NOTEBOOK);
        self.write("data.txt", "5");
        self
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.project.path(name), text).unwrap();
    }

    /// Runs to success, and checks the steps' statuses and the score.
    #[track_caller]
    pub fn expect(&self, args: &[&str], statuses: &str, score: f64) -> Value {
        let run = self.run(args).success().json();
        assert_eq!(statuses_of(&run), statuses, "{:#}", of_steps(&run, "reason"));
        assert_eq!(run["metrics"], json!({"score": score}));
        run
    }
}

/// The first letter of each step's status, but `r` for one that ran.
pub fn statuses_of(run: &Value) -> String {
    let letter = |step: &Value| match step["status"].as_str().unwrap() {
        "succeeded" => 'r',
        other => other.chars().next().unwrap(),
    };
    run["steps"].as_array().unwrap().iter().map(letter).collect()
}

pub fn id_of(run: &Value) -> &str {
    run["id"].as_str().unwrap()
}

pub fn a_failed_run_is_resumed_with_its_parameters_values_and_files(place: &Place) {
    let failed = place.for_reuse().run(&["-p", "scale=3", "-p", "fail=true"]);
    let failed = failed.failure(&["asked to fail"]).json();
    let run = place.expect(&["--resume", "-p", "fail=false"], "ccr", 20.0);
    assert_eq!(run["steps"][1]["stdout"], failed["steps"][1]["stdout"]);
    assert_eq!(of_steps(&run, "attempts"), json!([0, 0, 1]));
    assert_eq!(run["steps"][2]["reason"], "it has not finished before");
    assert_eq!(run["resumed"], json!([failed["id"]]));
    assert_eq!(place.project.kale(&["logs", "--json"]).success().json(), run);
    (place.assert_all_is_still)(&place.project);
}

pub fn an_edit_repeats_what_it_touches_and_one_step_can_be_run(place: &Place) {
    place.for_reuse().expect(&[], "rrr", 15.0);
    let edited = NOTEBOOK.replace("number * scale", "number * scale * 10");
    let edited = edited.replace(
        "// %% tags=[\"step:load\"]",
        "// %% [markdown]\n// New.\n\n// %% tags=[\"step:load\"]\n// Also new.",
    );
    place.write("nb.rs", &edited);
    let run = place.expect(&["--resume"], "crr", 105.0);
    let reasons =
        json!([null, "the function `weigh` has changed", "the input `weights` has changed"]);
    assert_eq!(of_steps(&run, "reason"), reasons);

    place.write("data.txt", "7");
    let alone = place.run(&["--step", "train", "-p", "scale=1"]).success();
    let alone =
        alone.says(&["is using its stored result, although the file `data.txt` has changed"]);
    assert_eq!(statuses_of(&alone.json()), "crs");
    let run = place.expect(&["--resume"], "rrr", 77.0);
    assert_eq!(run["steps"][0]["reason"], "the file `data.txt` has changed");
}

pub fn the_cache_is_off_until_asked_for_and_says_why_a_step_runs(place: &Place) {
    place.for_reuse().expect(&[], "rrr", 15.0);
    let second = place.expect(&[], "rrr", 15.0);
    let run = place.expect(&["--cache", "-p", "scale=4"], "crr", 25.0);
    assert_eq!(run["steps"][1]["reason"], "the parameter `scale` has changed");
    let run = place.expect(&["--cache"], "ccc", 15.0);
    assert_eq!(of_steps(&run, "stdout"), of_steps(&second, "stdout"));

    place.write("nb.rs", &NOTEBOOK.replace("\"step:load\"", "\"step:load\", \"cache:enabled\""));
    let run = place.expect(&[], "crr", 15.0);
    assert_eq!(run["steps"][1]["reason"], "caching is off for it");
}

pub fn outputs_are_fetched_compared_loaded_and_cleaned(place: &Place) {
    let (first, project) = (place.for_reuse().expect(&[], "rrr", 15.0), &place.project);
    let in_store = if place.engine == "kfp" { &first["remote"]["id"] } else { &first["id"] };
    let earlier = format!("earlier={}", in_store.as_str().unwrap());
    let second = place.expect(&["-p", &earlier, "-p", "scale=3"], "rrr", 30.0);
    let (a, b) = (id_of(&first), id_of(&second));

    let folder = project.path(".kale/runs").join(a);
    assert_eq!(fs::read_to_string(folder.join("notebook.rs")).unwrap(), NOTEBOOK);
    assert!(fs::read_to_string(folder.join("Cargo.lock")).unwrap().contains("kale-core"));
    let has_image = first["image"].as_str().is_some_and(|image| image.contains("@sha256:"));
    assert_eq!(has_image, place.engine != "local");
    assert!(first["steps"][1]["started"].is_string());

    project.kale(&["runs", "get", b, "weights", "-o", "w.json"]).success();
    assert_eq!(fs::read_to_string(project.path("w.json")).unwrap(), "[15]");
    assert_eq!(project.kale(&["runs", "get", b, "weights", "-o", "-"]).success().stdout, "[15]");
    project.kale(&["runs", "get", b, "weights", "-o", "nb.rs"]).failure(&["is the notebook"]);
    project
        .kale(&["runs", "get", b, "wights", "-o", "w"])
        .failure(&["it has load.number, train.weights"]);
    let compared = project.kale(&["runs", "compare", a, b, "--json"]).success().json();
    let differences = compared["differences"].as_array().unwrap();
    assert!(
        differences.contains(&json!({"kind": "metric", "name": "score", "values": [15.0, 30.0]}))
    );
    let outputs = differences.iter().filter(|it| it["kind"] == "output" || it["kind"] == "code");
    assert_eq!(Vec::from_iter(outputs.map(|it| &it["name"])), ["train.weights"]);

    let clean =
        |limit: &[&str]| project.kale(&[&["clean", "--json"], limit].concat()).success().json();
    assert_eq!(clean(&["--older-than", "1d"])["removed"], json!([]));
    let most = (clean(&[])["left_bytes"].as_u64().unwrap() - 1).to_string();
    assert_eq!(clean(&["--max-size", &most])["removed"], json!([a]));
    let run = place.run(&["--cache", "-p", &earlier]).failure(&["has no results of a run"]).json();
    assert_eq!(statuses_of(&run), "crf");
    (place.assert_all_is_still)(&place.project);
}

pub fn a_sweep_computes_shared_steps_once_and_outlasts_a_failure(place: &Place) {
    let grid = ["--sweep", "scale=2,13,3", "--sweep", "offset=0,100", "--parallel-trials", "3"];
    let done = place.for_reuse().run(&[&grid[..], &["--maximize", "score"]].concat());
    let sweep = done.failure(&["unlucky", "4 of 6 trials succeeded"]).json();
    let trials = sweep["trials"].as_array().unwrap();
    let scores: Vec<_> = trials.iter().map(|run| run["metrics"]["score"].as_f64()).collect();
    assert_eq!(scores, [Some(120.0), Some(115.0), Some(20.0), Some(15.0), None, None]);
    let statuses: Vec<String> = trials.iter().map(statuses_of).collect();
    assert_eq!(statuses, ["ccr", "ccr", "crr", "rrr", "cfs", "cfs"]);
    assert!(trials.iter().all(|run| run["sweep"] == sweep["id"]));
    (place.assert_all_is_still)(&place.project);
}
