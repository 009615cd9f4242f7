//! Sweeps on this machine: the cap, the table, shared jobs and files, searches, and bad input.

#[path = "../support/search.rs"]
mod search;

use search::{TPE, WITH_A_POOR_TRIAL, assert_poor_trial_is_stopped, outcomes, run};
use serde_json::{Value, json};

use crate::behaviour::statuses_of;
use crate::support::{Project, is_full, wait_until};

fn project() -> Project {
    let train = r#"
        assert!(lr > 0.0 || forgive, "no rate");
        let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        let began = now();
        std::thread::sleep(std::time::Duration::from_millis(nap));
        print!("{began} {}", now());
        let loss = (lr - 0.02f64).abs() + offset;"#;
    Project::new(&[
        (
            "pipeline-parameters",
            "let lr = 0.1; let batch = 1; let nap: u64 = 0; let forgive = false;",
        ),
        ("step:load", "let offset = 1.0 / f64::from(batch);"),
        ("step:train", train),
        ("pipeline-metrics", "loss"),
    ])
}

fn sweep(project: &Project, more: &str) -> crate::support::Done {
    project.kale(&Vec::from_iter(["run", "nb.ipynb"].into_iter().chain(more.split(' '))))
}

fn trials(done: &crate::support::Done) -> Vec<Value> {
    done.json()["trials"].as_array().unwrap().clone()
}

#[test]
fn the_table_is_sorted_and_a_step_runs_once_for_each_value_that_it_uses() {
    let project = project();
    let done = sweep(&project, "--sweep lr=0.5,0.02 --sweep batch=1,2").success();
    let rows: Vec<Vec<&str>> =
        done.stdout.lines().map(|row| row.split_whitespace().skip(1).collect()).collect();
    assert_eq!(rows[0], ["STATUS", "batch", "lr", "loss"]);
    assert_eq!(Vec::from_iter(rows[1..].iter().map(|row| row[3])), ["0.5", "0.98", "1", "1.48"]);
    let runs = project.kale(&["runs", "--json"]).success().json();
    let loads = runs["runs"].as_array().unwrap().iter().filter(|run| statuses_of(run) == "rr");
    assert_eq!(loads.count(), 2);
}

#[test]
fn no_more_trials_run_at_once_than_the_cap_allows() {
    let done =
        sweep(&project(), "--json --sweep lr=1,2,3,4,5 -p nap=400 --parallel-trials 2").success();
    let span = |run: &Value| {
        let (began, ended) = run["steps"][1]["stdout"].as_str().unwrap().split_once(' ').unwrap();
        began.parse::<f64>().unwrap()..ended.parse().unwrap()
    };
    let spans: Vec<_> = trials(&done).iter().map(span).collect();
    let beside = spans.iter().map(|one| spans.iter().filter(|it| it.contains(&one.start)).count());
    assert!(spans.len() == 5 && beside.max() <= Some(2), "{spans:?}");
}

#[test]
fn a_sweep_is_resumed_trial_by_trial_and_ctrl_c_starts_no_more() {
    let project = project();
    sweep(&project, "--sweep lr=1,0").failure(&["no rate", "1 of 2 trials"]);
    let done = sweep(&project, "--json --sweep lr=1,0 --resume").failure(&["no rate"]);
    assert_eq!(Vec::from_iter(trials(&done).iter().map(statuses_of)), ["cc", "cf"]);

    let args = [
        "run",
        "nb.ipynb",
        "--json",
        "--sweep",
        "lr=1,2,3",
        "-p",
        "nap=3600000",
        "--parallel-trials",
        "2",
    ];
    let mut running = project.start(&args);
    running.wait_for("trial 2 of 3");
    running.press_ctrl_c();
    let done = running.wait();
    assert_eq!((done.status.code(), trials(&done).len()), (Some(130), 2));
    project.assert_no_process_is_left();
}

#[test]
fn a_trial_that_had_not_started_is_resumed_with_the_parameters_of_the_others() {
    let project = project();
    sweep(&project, "--sweep lr=1 -p batch=4").success();
    let done = sweep(&project, "--json --sweep lr=1,2 --resume").success().says(&["batch=4, as"]);
    let outcome = |run: &Value| format!("{} {}", statuses_of(run), run["parameters"]["batch"]);
    assert_eq!(Vec::from_iter(trials(&done).iter().map(outcome)), [r#"cc "4""#, r#"cr "4""#]);
    sweep(&project, "--resume").success().says(&["one trial of a sweep"]);
}

#[test]
fn a_step_is_shared_though_the_parameters_come_from_a_step() {
    let project = Project::new(&[
        ("pipeline-parameters", r#"let size = 3; let n = 1; println!("{size} {n}");"#),
        ("step:load", "let loaded: i32 = size * 2;"),
        ("step:train", "let score: i32 = loaded * n;"),
        ("pipeline-metrics", "score"),
    ]);
    sweep(&project, "--sweep n=int(1,9)").failure(&["`--maximize score` or `--minimize score`"]);
    let done = sweep(&project, "--json --sweep n=1,2").success();
    let outcome = |run: &Value| format!("{} {}", statuses_of(run), run["metrics"]["score"]);
    assert_eq!(Vec::from_iter(trials(&done).iter().map(outcome)), ["rcr 12.0", "rrr 6.0"]);
}

#[test]
fn trials_that_write_one_file_run_in_turn_and_share_a_job() {
    let start = "fn work(_: &mut kale::train::Worker, n: i32) -> Result<i32, String> { Ok(n) }
                 let job = kale::distribute_fn(work).arg(10).workers(1).start()?;";
    let project = Project::new(&[
        ("pipeline-parameters", "let n = 1;"),
        ("step:start", start),
        ("step:save", r#"std::fs::write("n.txt", (job.wait()? * n).to_string())?;"#),
        ("step:load", r#"let score: i32 = std::fs::read_to_string("n.txt")?.parse()?;"#),
        ("pipeline-metrics", "score"),
    ]);
    let done = sweep(&project, "--json --sweep n=1,2,3").success().says(&["one at a time"]);
    let outcome = |run: &Value| format!("{} {}", statuses_of(run), run["metrics"]["score"]);
    assert_eq!(
        Vec::from_iter(trials(&done).iter().map(outcome)),
        ["crr 30.0", "crr 20.0", "rrr 10.0"]
    );
}

#[test]
fn bad_input_is_refused_before_anything_runs() {
    let project = project();
    for (args, words) in [
        ("--sweep lr", "write it as in"),
        ("--sweep rl=1,2", "no parameter `rl`"),
        ("--sweep lr=1,x", "cannot be `x`"),
        ("--sweep lr=1,1", "each value once"),
        ("--sweep lr=1 -p lr=2", "both set and swept"),
        ("--sweep lr=1 --maximize accuracy", "no metric `accuracy`; it has loss"),
        ("--sweep lr=log(0,1)", "must be above 0"),
        ("--sweep batch=uniform(0.5,2)", "takes integers"),
        ("--sweep nap=int(-1,1)", "cannot be `-1`"),
        ("--sweep lr=log(1,2) --sweep forgive=true,maybe", "cannot be `maybe`"),
        ("--sweep lr=log(1,2) --search grid", "give the range a step"),
        ("--sweep lr=log(1,2) --trials 1001", "at most 1000"),
        ("--sweep lr=1,2 --stop-early score", "min:score"),
        ("--sweep lr=1,2 --on kfp --detach", "use `--on argo`"),
        ("--trials 3", "need `--sweep"),
        ("--resume=sweep-1", "has no sweep"),
        ("--step trian", "no step `trian`; it has load, train"),
        ("--step train", "run the whole notebook first"),
        ("--resume=abc", "has no run `abc`"),
    ] {
        sweep(&project, args).failure(&[words]);
    }
    assert!(!project.path(".kale").exists());
}

#[test]
fn a_search_is_repeatable_and_a_poor_trial_stays_stopped() {
    let project = search::project(false);
    let first = run(&project, WITH_A_POOR_TRIAL).success().says(&["1 stopped early"]).json();
    let poor = &assert_poor_trial_is_stopped(&first)["id"];
    let resumed = run(&project, &format!("{WITH_A_POOR_TRIAL} --resume")).success().json();
    assert_eq!(&assert_poor_trial_is_stopped(&resumed)["id"], poor);
    assert!(project.kale(&["runs"]).success().stdout.contains(" stopped "));
    project.assert_no_process_is_left();

    let whole = run(&project, TPE).success().json();
    let part = run(&project, &TPE.replace("--trials 9", "--trials 8")).success().json();
    let rest = format!("--resume={} --trials 9 --events", part["id"].as_str().unwrap());
    let last_line = run(&project, &rest).success().stdout.lines().last().unwrap().to_owned();
    let resumed = serde_json::from_str::<Value>(&last_line).unwrap()["run"].take();
    assert_eq!((outcomes(&resumed), &resumed["search"]), (outcomes(&whole), &json!("tpe")));
    let new = resumed["trials"].as_array().unwrap().iter().filter(|run| statuses_of(run) == "r");
    assert_eq!(new.count(), 1);
}

#[test]
fn a_job_is_stopped_and_runs_again_with_other_parameters() {
    if !is_full("stopping a job early") {
        return;
    }
    let project = search::project(true);
    let first = run(&project, WITH_A_POOR_TRIAL).success().json();
    project.assert_no_process_is_left();
    let other = run(&project, &format!("{WITH_A_POOR_TRIAL} --resume -p shift=1")).success().json();
    assert_ne!(
        assert_poor_trial_is_stopped(&first)["id"],
        assert_poor_trial_is_stopped(&other)["id"]
    );
}

#[test]
fn a_detached_sweep_is_listed_cancelled_and_cleaned() {
    if !is_full("a detached local sweep") {
        return;
    }
    let project = search::project(false);
    let sweep = run(&project, "--sweep x=1,99,2 --parallel-trials 1 --detach").success().json();
    let id = sweep["id"].as_str().unwrap();
    let now = || project.kale(&["logs", id, "--json"]).success().json();
    wait_until("a trial hangs", || outcomes(&now()) == ["1 succeeded", "99 running"]);
    project.kale(&["runs"]).success().says(&[id, "running: 1 of 3 trials"]);
    project.kale(&["cancel", id]).success().says(&["Cancelled"]);
    assert_eq!(outcomes(&now()), ["1 succeeded", "99 cancelled"]);
    project.kale(&["logs", id, "--follow"]).failure(&["1 of 3 trials"]);
    project.assert_no_process_is_left();
    project.kale(&["clean", "--max-size", "0"]).success();
    project.kale(&["logs", id]).failure(&["has no sweep"]);
}

#[test]
fn a_katib_experiment_is_a_sweep() {
    if !is_full("a Katib experiment") {
        return;
    }
    let project = search::project(false);
    let mut notebook: Value =
        serde_json::from_slice(&std::fs::read(project.path("nb.ipynb")).unwrap()).unwrap();
    let space = json!({"min": "1", "max": "9", "step": "0.5"});
    notebook["metadata"]["kubeflow_notebook"] = json!({"katib_run": true, "katib_metadata": {
        "algorithm": {"algorithmName": "grid"},
        "objective": {"objectiveMetricName": "loss", "type": "maximize", "goal": 2},
        "parallelTrialCount": 1,
        "parameters": [{"name": "x", "parameterType": "double", "feasibleSpace": space}],
    }});
    let project = project.with_file("nb.ipynb", &notebook.to_string());
    let sweep = run(&project, "").success().says(&["has reached the goal"]).json();
    assert_eq!(outcomes(&sweep), ["2 succeeded", "1.5 succeeded", "1 succeeded"]);
    assert_eq!(outcomes(&run(&project, "--trials 1").success().json()), ["1 succeeded"]);
    assert_eq!(run(&project, "--no-sweep").success().json()["metrics"]["loss"], 1.0);
    assert_eq!(run(&project, "-p x=7").success().json()["metrics"]["loss"], 7.0);
}
