//! Runs that report themselves to MLflow's real server, with no command following them.

use serde_json::{Value, json};

use crate::cluster::Namespace;
use crate::kfp::with_server;
use crate::support::mlflow::{self, Mlflow, default_metrics};
use crate::support::{Project, is_full};

/// This machine's address on the cluster's network.
const ADDRESS: &str = "10.244.0.1";

/// A server with a private CA and a token. Only pods have the token, so only they can send a run.
fn start(project: Project, namespace: &Namespace) -> Option<(Mlflow, Project)> {
    let tls = mlflow::certificate(&project, ADDRESS);
    let options = json!({"address": ADDRESS, "tls": tls, "authorization": "Bearer hidden"});
    let server = Mlflow::start(options)?;
    namespace.apply(&json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "mlflow"},
        "stringData": {"MLFLOW_TRACKING_TOKEN": "hidden\n"},
    }));
    let settings =
        format!("mlflow_uri = '{}'\nmlflow_ca = 'ca.crt'\nmlflow_secret = 'mlflow'", server.uri);
    Some((server, project.with_file("kale.toml", &settings)))
}

fn with_token(project: Project) -> Project {
    project.with_variables([("MLFLOW_TRACKING_TOKEN", "hidden".into())])
}

fn detached_runs_report_themselves(engine: &str) {
    if !is_full("MLflow on a cluster") {
        return;
    }
    let namespace = Namespace::new("mlflow");
    let settings = if engine == "argo" { namespace.settings() } else { namespace.s3_settings() };
    let project = mlflow::project().with_variables(settings);
    let (project, _kfp) = with_server(project, &namespace, "2.16.0");
    let Some((mut server, project)) = start(project, &namespace) else { return };
    let run = |more: &[&str]| {
        project.kale(&[&["run", "nb.ipynb", "--on", engine, "--json"], more].concat()).success()
    };

    // An outage does not fail the run, and the next run's pod sends both.
    server.change(json!({"authorization": "Bearer other", "mode": "silent"}));
    run(&["-p", "note={{a}} $(b)"]).says(&["has not answered in 5 s"]);
    server.change(json!({"authorization": "Bearer hidden", "mode": "up"}));
    run(&["-p", "rate=-1", "--detach"]);
    let [failed, first] = &server.wait_for(2)[..] else { panic!("{:#?}", server.runs()) };
    assert_eq!((&first["status"], &first["metrics"]), (&json!("FINISHED"), &default_metrics()));
    assert_eq!(
        (&first["params"]["note"], &first["params"]["points"]),
        (&json!("{{a}} $(b)"), &json!("3"))
    );
    assert_eq!(failed["status"], "FAILED");
    assert!(failed["tags"]["kale.error"].as_str().unwrap().contains("a is negative"), "{failed}");
    project.kale(&["logs", "--follow"]).failure(&["is in MLflow"]);
    let before = server.runs();
    assert!(before.iter().all(|run| run["artifacts"]["models/weights.safetensors"].is_string()));
    assert!(
        !namespace.kubectl(["get", "pods,jobs,workflows,configmaps", "-oyaml"]).contains("hidden")
    );

    // This machine then finds the same runs, and repeats nothing.
    with_token(project).kale(&["runs", "send", "--all"]).success();
    let results = |runs: Vec<Value>| {
        let keys = ["id", "status", "params", "metrics", "artifacts"];
        Vec::from_iter(runs.iter().map(|run| keys.map(|key| run[key].clone())))
    };
    assert_eq!(results(server.runs()), results(before));
}

#[test]
fn kubernetes_reports_detached_runs() {
    detached_runs_report_themselves("kubernetes");
}

#[test]
fn argo_reports_detached_runs() {
    detached_runs_report_themselves("argo");
}

#[test]
fn kfp_reports_detached_runs() {
    detached_runs_report_themselves("kfp");
}

#[test]
fn a_workflow_that_no_command_started_is_reported_and_so_is_a_sweep() {
    if !is_full("MLflow for a compiled Workflow") {
        return;
    }
    let namespace = Namespace::new("mlflow");
    let project = mlflow::project().with_variables(namespace.s3_settings());
    let Some((mut server, project)) = start(project, &namespace) else { return };
    project.kale(&["compile", "nb.ipynb", "--push", "-o", "out"]).success();
    let workflow = project.path("out/workflow.yaml");

    // The report waits in the bucket, from which this machine can send it.
    server.change(json!({"mode": "closed"}));
    let name = namespace.kubectl(["create", "-oname", "-f", workflow.to_str().unwrap()]);
    let phase = || namespace.get(name.trim())["status"]["phase"].clone();
    namespace.wait_until("the Workflow has succeeded", || phase() == "Succeeded");
    server.change(json!({"mode": "up"}));
    let mut send = project.command(&["runs", "send"]);
    assert!(send.env("MLFLOW_TRACKING_TOKEN", "hidden").status().unwrap().success());
    let [logged] = &server.runs()[..] else { panic!("{:#?}", server.runs()) };
    assert_eq!((&logged["status"], &logged["metrics"]), (&json!("FINISHED"), &default_metrics()));
    server.change(json!({"call": ["delete_run", logged["id"]]}));

    project.kale(&["run", "nb.ipynb", "--on", "kubernetes", "--sweep", "note=a,b"]).success();
    for trial in mlflow::assert_is_sweep(server.runs(), "FINISHED", 2) {
        assert_eq!(trial["metrics"], default_metrics());
    }
}

#[test]
fn a_pod_sends_the_model_of_a_job() {
    if !is_full("training on a cluster, in MLflow") {
        return;
    }
    let namespace = Namespace::new("mlflow");
    let project = mlflow::training_project().with_variables(namespace.s3_settings());
    let Some((mut server, project)) = start(project, &namespace) else { return };
    project.kale(&["run", "nb.ipynb", "--on", "argo"]).success();
    let logged = &server.runs()[0];
    assert_eq!(logged["status"], "FINISHED");
    mlflow::assert_has_training(logged, &project);
}
