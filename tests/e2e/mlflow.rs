//! Local runs, logged to MLflow's real server.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::mlflow::{self, Mlflow, default_metrics, sha256};
use crate::support::{Done, Project, is_full, wait_until};

fn with_uri(project: Project, uri: &str) -> Project {
    project.with_variables([("MLFLOW_TRACKING_URI", uri.into()), ("NO_PROXY", "*".into())])
}

/// A server and the usual notebook, for a long test.
fn start(what: &str, options: Value) -> Option<(Mlflow, Project)> {
    let server = Mlflow::start(is_full(what).then_some(options)?)?;
    let project = with_uri(mlflow::project(), &server.uri);
    Some((server, project))
}

fn run(project: &Project, more: &[&str]) -> Done {
    project.kale(&[&["run", "nb.ipynb", "--json"], more].concat())
}

/// Waits for the background sender. Unlike `runs`, this starts no other sender.
fn wait_until_sent(project: &Project) {
    let unsent = || std::fs::read_dir(project.path(".kale/mlflow/unsent")).unwrap().count();
    wait_until("all runs are sent", || unsent() == 0);
    project.assert_no_process_is_left();
}

#[test]
fn a_run_is_logged_once_and_no_credential_is_kept() {
    let login = json!({"authorization": "Basic YWRhOmhpZEBkZW4=", "file_store": true});
    let Some(mut server) = Mlflow::start(login) else { return };
    let project = with_uri(mlflow::project(), &server.uri.replace("//", "//ada:hid%40den@"));
    let done = run(&project, &["-p", "note=b"]).success();
    wait_until_sent(&project);
    let sent = project.kale(&["runs", "send", "--all", "--json"]).success();

    let [logged] = &server.runs()[..] else { panic!("{:#?}", server.runs()) };
    assert_eq!((&logged["experiment"], &logged["name"]), (&json!("nb"), &done.json()["id"]));
    assert_eq!(logged["status"], "FINISHED");
    assert_eq!(logged["params"], json!({"rate": "0.5", "points": "3", "bytes": "8", "note": "b"}));
    assert_eq!(logged["metrics"], default_metrics());
    let model = sha256(&project, "weights.safetensors");
    assert_eq!(logged["artifacts"], json!({"models/weights.safetensors": model}));

    let logs = project.kale(&["logs", "--json"]).success();
    let url = logs.json()["mlflow"]["url"].as_str().unwrap().to_owned();
    assert!(url.starts_with(&server.uri) && url.ends_with(logged["id"].as_str().unwrap()), "{url}");
    for Done { stdout, stderr, .. } in [done, sent, logs.says(&[&url])] {
        assert!(!(stdout + &stderr).contains("ada:"));
    }
    let mut grep = Command::new("grep");
    grep.args(["-rE", "hid(@|%40)den|YWRhOm"]).arg(project.path(".kale"));
    assert_eq!(grep.status().unwrap().code(), Some(1));
}

#[test]
fn a_tracking_uri_that_names_no_server_is_ignored() {
    let project = with_uri(mlflow::project(), "sqlite:///mlflow.db");
    assert_eq!(run(&project, &[]).success().json()["mlflow"], Value::Null);
    project.kale(&["runs", "send"]).failure(&["no MLflow server is set"]);
}

#[test]
fn runs_of_an_outage_arrive_by_themselves() {
    let Some((mut server, project)) = start("MLflow's outage", json!({})) else { return };
    server.change(json!({"mode": "silent"}));
    assert_eq!(run(&project, &[]).success().json()["mlflow"]["status"], "pending");
    server.change(json!({"mode": "closed"}));
    run(&project, &["-p", "rate=-1"]).failure(&["MLflow"]);
    let cleaned = project.kale(&["clean", "--older-than", "0s", "--json"]).success();
    assert_eq!(cleaned.says(&["stays until MLflow has it"]).json()["removed"], json!([]));

    server.change(json!({"mode": "limited"}));
    wait_until_sent(&project);
    let [failed, first] = &server.runs()[..] else { panic!("{:#?}", server.runs()) };
    assert_eq!((&first["status"], &first["metrics"]), (&json!("FINISHED"), &default_metrics()));
    assert_eq!(failed["status"], "FAILED");
    assert!(failed["tags"]["kale.error"].as_str().unwrap().contains("a is negative"), "{failed}");

    server.change(json!({"mode": "closed"}));
    run(&project, &[]).success().says(&["later", "cannot be reached"]);
    project.kale(&["runs", "send"]).failure(&["cannot be reached"]);
    project.kale(&["runs", "send", "--discard"]).success().says(&["1 run"]);
    wait_until_sent(&project);
    assert_eq!(server.change(json!({"mode": "up"})).len(), 2);
}

#[test]
fn lost_answers_and_two_senders_duplicate_nothing() {
    for file_store in [false, true] {
        let options = json!({"file_store": file_store, "mode": "lossy"});
        let Some((mut server, project)) = start("MLflow's lost answers", options) else { return };
        run(&project, &["-p", "points=6500", "--mlflow-uri", "off"]).success();
        let send = || project.kale(&["runs", "send", "--all"]).status.success();
        assert!((0..30).position(|_| send()).unwrap() > 7);
        let [logged] = &server.runs()[..] else { panic!("{:#?}", server.runs()) };
        let steps = logged["metrics"]["loss"].as_array().unwrap().iter().map(|it| it[0].clone());
        assert!(steps.eq((0..6500).map(Value::from)));
        assert_eq!(logged["metrics"]["score"], json!([[0, 1.0]]));
        assert_eq!(logged["artifacts"].as_object().unwrap().len(), 1);
    }

    let options = json!({"mode": "racing"});
    let Some((mut server, project)) = start("MLflow's two senders", options) else { return };
    run(&project, &["--sweep", "note=a,b", "--mlflow-uri", "off"]).success();
    let other = with_uri(Project::empty(), &server.uri);
    let mut copy = Command::new("cp");
    assert!(
        copy.arg("-r").arg(project.path(".kale")).arg(other.path("")).status().unwrap().success()
    );
    let senders = [&project, &other].map(|it| it.start(&["runs", "send", "--all"]));
    senders.into_iter().for_each(|sender| drop(sender.wait().success()));
    let trials = mlflow::assert_is_sweep(server.runs(), "FINISHED", 2);
    trials.iter().for_each(|trial| assert_eq!(trial["metrics"], default_metrics()));
}

#[test]
fn trials_are_children_of_their_sweep() {
    let Some((mut server, project)) = start("a sweep in MLflow", json!({})) else { return };
    run(&project, &["--sweep", "rate=1,2,-1"]).failure(&[]);
    wait_until_sent(&project);
    for trial in mlflow::assert_is_sweep(server.runs(), "FAILED", 3) {
        let rate: f64 = trial["params"]["rate"].as_str().unwrap().parse().unwrap();
        let score = if rate < 0.0 { Value::Null } else { json!([[0, rate * 2.0]]) };
        assert_eq!(trial["metrics"]["score"], score);
    }
}

#[test]
fn a_run_beyond_the_servers_limits_is_logged() {
    let Some((mut server, project)) = start("MLflow's limits", json!({})) else { return };
    let parameters = String::from_iter((0..120).map(|it| format!("let p{it} = {it};\n")));
    let log = r#"
        for name in ["acc@1", "acc_1", "../up", "a//b", "größe", "हि", "", "loss", &"x".repeat(300)] {
            kale::log_curve(name, 0, 1.0);
        }
        kale::log_curve("ends", u64::MAX, f64::INFINITY);
        let loss = f64::NAN;"#;
    let notebook = crate::support::ipynb(&[
        ("pipeline-parameters", &format!("{parameters}let long = \"\"; let empty = \"\";")),
        ("step:log", log),
        ("pipeline-metrics", r#"println!("{loss}");"#),
    ]);
    let project = project.with_file("nb.ipynb", &notebook);
    run(&project, &["-p", &format!("long={}", "ö".repeat(7000))]).success();
    wait_until_sent(&project);
    project.kale(&["runs", "send", "--all"]).success();

    let logged = &server.runs()[0];
    let (params, metrics) = (logged["params"].as_object().unwrap(), &logged["metrics"]);
    assert_eq!((params.len(), params["long"].as_str().unwrap().chars().count()), (122, 6000));
    assert!(logged["artifacts"]["parameters.json"].is_string());
    assert_eq!(metrics.as_object().unwrap().len(), 11, "{metrics}");
    assert_eq!(
        [&metrics["loss"], &metrics["curves/loss"]],
        [&json!([[0, null]]), &json!([[0, 1.0]])]
    );
    assert_eq!(metrics["ends"], json!([[i64::MAX, null]]));
}

#[test]
fn what_the_server_cannot_take_is_explained() {
    let Some((mut server, project)) = start("MLflow's refusals", json!({})) else { return };
    let unproxied = server.folder.path().join("unproxied");
    server.change(json!({"call": ["create_experiment", "nb", unproxied]}));
    server.change(json!({"call": ["delete_experiment", "1"]}));
    run(&project, &[]).success();
    project.kale(&["runs", "send"]).failure(&["`nb` is deleted", "restore -x 1"]);
    project.assert_no_process_is_left();

    server.change(json!({"call": ["restore_experiment", "1"]}));
    project.kale(&["runs"]).success();
    wait_until_sent(&project);
    let small = server.runs().remove(0);
    let model = sha256(&project, "weights.safetensors");
    assert_eq!(small["artifacts"], json!({"models/weights.safetensors": model}));

    server.change(json!({"call": ["delete_run", small["id"]]}));
    run(&project, &["-p", "bytes=11000000"]).success();
    project.kale(&["runs", "send", "--all"]).success().says(&["deleted in MLflow", "10 MiB"]);
    let [large] = &server.runs()[..] else { panic!("{:#?}", server.runs()) };
    assert!(large["tags"]["kale.omitted"].as_str().unwrap().contains("not proxied"), "{large}");

    server.change(json!({"host": "mlflow.example"}));
    project.kale(&["runs", "send", "--all"]).failure(&["--allowed-hosts"]);
}

#[test]
fn doctor_checks_the_ca_and_the_token() {
    if !is_full("MLflow over TLS") {
        return;
    }
    let project = mlflow::project();
    let tls = mlflow::certificate(&project, "127.0.0.1");
    let options = json!({"tls": tls, "authorization": "Bearer hidden", "file_store": true});
    let Some(mut server) = Mlflow::start(options) else { return };
    let project = with_uri(project, &server.uri);
    project.kale(&["doctor"]).says(&["warning mlflow", "`mlflow_ca`"]);
    let project = project.with_variables([("MLFLOW_TRACKING_SERVER_CERT_PATH", "ca.crt".into())]);
    project.kale(&["doctor"]).says(&["warning mlflow", "401", "MLFLOW_TRACKING_TOKEN"]);
    let project = project.with_variables([("MLFLOW_TRACKING_TOKEN", "hidden".into())]);
    project.kale(&["doctor"]).says(&["ok mlflow"]);
    run(&project, &["-p", "bytes=30000000"]).success();
    wait_until_sent(&project);
    let model = sha256(&project, "weights.safetensors");
    assert_eq!(server.runs()[0]["artifacts"]["models/weights.safetensors"], model);
}

#[test]
fn a_cancelled_or_killed_run_gets_its_status_and_curves() {
    let Some((mut server, project)) = start("interrupted runs in MLflow", json!({})) else {
        return;
    };
    let hang = r#"kale::log_curve("loss", 0, 1.0);
        std::thread::sleep(std::time::Duration::from_secs(3600));"#;
    let project = project.with_file("nb.ipynb", &crate::support::ipynb(&[("step:hang", hang)]));
    for (signal, status) in [(Signal::INT, "KILLED"), (Signal::KILL, "FAILED")] {
        let running = project.start(&["run", "nb.ipynb"]);
        wait_until("the run is open", || server.runs().iter().any(|it| it["status"] == "RUNNING"));
        let curves = || project.kale(&["logs", "--json"]).json()["curves"].clone();
        wait_until("the curve is reported", || curves() != json!([]));
        running.signal(signal);
        running.wait();
        project.kale(&["runs"]).success();
        wait_until_sent(&project);
        let logged = &server.runs()[0];
        assert_eq!(
            (&logged["status"], &logged["metrics"]["loss"]),
            (&json!(status), &json!([[0, 1.0]]))
        );
    }
}

#[test]
fn a_jobs_curves_model_and_card_are_logged() {
    let Some((mut server, _)) = start("training in MLflow", json!({})) else { return };
    let project = with_uri(mlflow::training_project(), &server.uri);
    run(&project, &[]).success();
    wait_until_sent(&project);
    mlflow::assert_has_training(&server.runs()[0], &project);
}
