//! Restarts on local workers, and the files that training writes for other programs.

use std::time::Duration;

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::support::restarts::{
    STEPS, assert_same_training, await_run, await_worker, hold, kill_in_turn, project, random_age,
    release,
};
use crate::support::{Project, is_full, python};

/// Runs the notebook undisturbed, and then again with `disturb`. Returns the second run's log.
fn disturbed(parameters: &[&str], disturb: impl FnOnce(&str)) -> String {
    let project = project();
    let (args, store) =
        ([&["run", "nb.ipynb", "--json"], parameters].concat(), project.path(".kale"));
    let calm = project.kale(&args).success().json();
    hold(&store);
    let run = project.start(&args);
    disturb(&await_run(&store, &[&calm]));
    release(&store);
    let run = run.wait().success();
    assert_same_training(&run.json(), &calm);
    project.assert_no_process_is_left();
    run.stderr
}

#[test]
fn killing_any_worker_at_any_moment_changes_no_bit() {
    let rounds = if is_full("thirty kills of workers") { 5 } else { 1 };
    let ranks = [0, 2, 1, 0, 1, 2].repeat(rounds);
    for form in ["form=fit", "form=own"] {
        let log = disturbed(&["-p", form], |id| _ = kill_in_turn(id, &ranks, random_age));
        assert!(log.contains("restart 1 of 30, since rank 0 was killed"), "{log}");
        assert!(log.contains(&format!("restart {} of 30, since rank 2", ranks.len())), "{log}");
    }
}

#[test]
fn a_stalled_worker_is_named_and_restarted() {
    if is_full("a worker that stalls") {
        let log = disturbed(&["-p", "timeout=8"], |id| {
            let (worker, _) = await_worker(id, 1, 0);
            std::thread::sleep(Duration::from_secs(2));
            kill_process(worker, Signal::STOP).unwrap();
            await_worker(id, 1, 1);
        });
        assert!(log.contains("rank 1 did not take part in"), "{log}");
    }
}

#[test]
fn a_job_fails_when_its_restarts_are_used_up() {
    // Workers that die at once leave no progress, curves or checkpoint.
    for age in [Duration::ZERO, Duration::from_secs(1)] {
        let project = project();
        let store = project.path(".kale");
        hold(&store);
        let run = project.start(&["run", "nb.ipynb", "-p", "restarts=1"]);
        kill_in_turn(&await_run(&store, &[]), &[0, 2], || age);
        run.wait().failure(&["restart 1 of 1", "job `train` failed: rank 2 was killed"]);
        project.assert_no_process_is_left();
    }
}

const READ_WITH_PYTHON: &str = r#"
import json, sys
from safetensors import safe_open
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer
model = safe_open("model.safetensors", "numpy")
board = EventMultiplexer().AddRunsFromDirectory(sys.argv[1]).Reload()
print(json.dumps({
    "card": model.metadata(),
    "shape": model.get_tensor("first.weight").shape,
    "curves": {run: {tag: [[point.step, point.value] for point in board.Scalars(run, tag)]
                     for tag in tags["scalars"]} for run, tags in board.Runs().items()},
}))"#;

fn read_with_python(project: &Project, run: &Value) -> Value {
    let folder = format!(".kale/runs/{}/tensorboard", run["id"].as_str().unwrap());
    let done = python()
        .args(["-c", READ_WITH_PYTHON, &folder])
        .current_dir(project.path(""))
        .output()
        .unwrap();
    assert!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr));
    serde_json::from_slice(&done.stdout).unwrap()
}

#[test]
fn the_model_and_the_curves_open_in_safetensors_and_tensorboard() {
    let project = project();
    let run = project.kale(&["run", "nb.ipynb", "--json"]).success().json();
    let (card, read) = (&run["models"][0], read_with_python(&project, &run));
    let facts = json!([card["name"], card["version"], card["tags"], card["parameter_count"]]);
    assert_eq!(facts, json!(["noise", "2.1", {"owner": "a \"test\""}, 65 * 256 + 512 + 257 * 3]));
    assert_eq!(card["signature"]["inputs"], json!([{"dtype": "f32", "shape": [null, 64]}]));
    assert!(card["history"][5]["validation_top"].is_f64(), "{card}");
    let stored = project.path(".kale").join(card["weights"].as_str().unwrap());
    assert!(
        std::fs::read(stored).unwrap() == std::fs::read(project.path("model.safetensors")).unwrap()
    );

    assert_eq!(
        json!([read["shape"], read["card"]["name"], read["card"]["version"]]),
        json!([[256, 64], "noise", "2.1"])
    );
    let field =
        |name: &str| serde_json::from_str::<Value>(read["card"][name].as_str().unwrap()).unwrap();
    for name in ["signature", "layers", "parameter_count", "tags"] {
        assert_eq!(field(name), card[name]);
    }
    assert_eq!(field("history").as_array().unwrap().len(), 6);

    assert_eq!(read["curves"]["_notebook"], json!({"from a cell": [[7, 0.25]]}));
    assert_eq!(read["curves"]["train"]["loss"].as_array().unwrap().len(), STEPS);
    let [shown, recorded] =
        [&read["curves"]["train"]["epoch/loss"][5][1], &card["history"][5]["loss"]];
    assert_eq!(shown.as_f64().unwrap() as f32, recorded.as_f64().unwrap() as f32);
}
