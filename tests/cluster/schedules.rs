//! Schedules on a cluster: the objects that it must accept, and the runs that it starts.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use kale_engines::settings::{Settings, Store};
use serde_json::{Value, json};

use crate::cluster::profile::Profile;
use crate::cluster::{self, Namespace};
use crate::support::schedules::{RISKY, create, project, request};
use crate::support::{self, Project, is_full, of_steps, skipped};

fn settings(namespace: &Namespace) -> Settings {
    let store = Some(Store::Volume { claim: "kale-store".into() });
    Settings { namespace: Some(namespace.name.clone()), store, ..Settings::default() }
}

fn items(namespace: &Namespace, kind: &str) -> Vec<Value> {
    namespace.get(kind)["items"].as_array().unwrap().clone()
}

#[test]
fn a_cron_job_is_replaced_in_place_and_takes_its_config_maps_along() {
    let namespace = Namespace::new("cronjob");
    let (project, settings) =
        (project().with_variables(namespace.settings()), settings(&namespace));
    for (cron, n) in [("0 0 29 2 *", 7), ("30 4 29 FEB ?", 8)] {
        create(&project, ("kubernetes", &settings), request(cron, "europe/berlin"), n).unwrap();
    }
    let [cron_job] = &items(&namespace, "cronjobs")[..] else { panic!("there is one CronJob") };
    let fields = ["schedule", "timeZone", "concurrencyPolicy"].map(|key| &cron_job["spec"][key]);
    assert_eq!(json!(fields), json!(["30 4 29 2 *", "Europe/Berlin", "Forbid"]));
    let other = support::schedules::project().with_variables(namespace.settings());
    let again = ["schedule", "create", "nb.ipynb", "--name=nightly", "--cron=@daily"];
    other.kale(&[&again[..], &["--on=kubernetes"]].concat()).failure(&["exists", "--replace"]);
    let deleted = other.kale(&["schedule", "delete", "nightly", "--json"]).success().json();
    assert_eq!(deleted["parameters"], json!({"n": "8", "text": RISKY}));
    namespace.wait_until_nothing_is_left();
}

#[test]
fn a_user_who_may_only_start_runs_is_told_what_is_missing_before_the_build() {
    let Some(profile) = Profile::new("may-not") else { return };
    profile.kubectl(["delete", "rolebinding", "default-editor"]);
    profile.kubectl(["create", "role", "lister", "--verb=list", "--resource=jobs,cronjobs"]);
    let account = format!("--serviceaccount={}:default-editor", profile.name);
    profile.kubectl(["create", "rolebinding", "lister", "--role=lister", &account]);
    let project = project().with_variables(profile.settings());
    let refused =
        project.kale(&["schedule", "create", "nb.ipynb", "--cron=@daily", "--on=kubernetes"]);
    refused.failure(&["create/get/patch/delete cronjobs", "configmaps", "administrator"]);
    project
        .kale(&["schedule", "list", "--on=argo"])
        .failure(&["list CronWorkflows", "administrator"]);
}

/// Validates `spec` by a copy of Argo's own CRD, since the cluster's CRD has no schema.
fn assert_fits_crd(namespace: &Namespace, release: &str, spec: &Value) {
    let name = format!("cluster/crds/{release}/full-argoproj.io_cronworkflows.yaml");
    let shared = std::env::var_os("KALE_TEST_SHARED").unwrap_or_default();
    let Ok(crd) = fs::read_to_string(Path::new(&shared).join(&name)) else {
        return skipped(&format!("validation by {name}, which is not in KALE_TEST_SHARED"));
    };
    let (group, file) =
        (format!("{}.test", namespace.name), tempfile::NamedTempFile::new().unwrap());
    // The copy's names must not clash with `cronworkflows` in other tests' commands.
    let renamed = crd.replace("cronworkflow", "copy");
    fs::write(&file, renamed.replace("argoproj.io\n", &format!("{group}\n"))).unwrap();
    namespace.kubectl(["create", "--validate=false", "-f", file.path().to_str().unwrap()]);
    let crd = format!("crd/copys.{group}");
    // `kubectl wait` fails at once while a new CRD has no conditions.
    let wait = ["wait", &crd, "--for=condition=Established"];
    namespace.wait_until("the CRD is served", || namespace.try_kubectl(wait).status.success());
    let (version, name) = (format!("{group}/v1alpha1"), json!({"name": "copy"}));
    let object =
        json!({"apiVersion": version, "kind": "CronWorkflow", "metadata": name, "spec": spec});
    let applied = namespace.try_apply(&object);
    namespace.kubectl(["delete", &crd, "--wait=false"]);
    assert!(applied.status.success(), "{}", String::from_utf8_lossy(&applied.stderr));
}

/// Creates a schedule under this version of Argo's stand-in, and returns its CronWorkflow's spec.
fn cron_workflow(version: &str) -> (Namespace, Value) {
    let namespace = Namespace::empty("cronworkflow");
    let annotation = format!("kale.test/argo-version={version}");
    namespace.kubectl(["annotate", "namespace", &namespace.name, &annotation]);
    let request = request("0 0 29 2 *", "Europe/Berlin");
    create(&project(), ("argo", &settings(&namespace)), request, 7).unwrap();
    let [only] = &items(&namespace, "cronworkflows")[..] else { panic!("a probe is left") };
    (namespace, only["spec"].clone())
}

#[test]
fn a_cron_workflow_fits_argo_s_crds() {
    let (namespace, spec) = cron_workflow("4");
    assert_eq!((&spec["schedules"], &spec["schedule"]), (&json!(["0 0 29 2 *"]), &Value::Null));
    assert_fits_crd(&namespace, "argo", &spec);
    let mut workflow = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow"});
    (workflow["metadata"], workflow["spec"]) = (json!({"name": "w"}), spec["workflowSpec"].clone());
    namespace.apply(&workflow);
}

#[test]
fn older_versions_of_argo_get_the_field_that_they_read() {
    if !is_full("schedules under Argo 3") {
        return;
    }
    let (namespace, spec) = cron_workflow("3.7");
    assert_eq!((&spec["schedules"], &spec["schedule"]), (&json!(["0 0 29 2 *"]), &Value::Null));
    assert_fits_crd(&namespace, "argo-3.7", &spec);
    if cluster::uses_stand_in("workflows") {
        let (_namespace, spec) = cron_workflow("3.5");
        assert_eq!((&spec["schedules"], &spec["schedule"]), (&Value::Null, &json!("0 0 29 2 *")));
    }
}

const CELLS: [(&str, &str); 5] = [
    ("pipeline-parameters", r#"let n: u64 = 1; let text = "plain";"#),
    (
        "functions",
        "fn work(worker: &mut kale::train::Worker, n: u64) -> Result<u64, String> {
            Ok(n * 10 + worker.rank() as u64)
        }",
    ),
    (
        "step:load output:greeting",
        r#"let own = std::fs::read_dir("/scratch")?.count();
        std::fs::write("/scratch/used", "")?;
        let greeting = format!("{} {text} {own}", std::fs::read_to_string("greeting.txt")?);
        println!("waiting: {greeting}");
        while !std::fs::exists("/gate/open")? {
            std::thread::sleep(std::time::Duration::from_millis(500));
        }"#,
    ),
    (
        "step:train prev:load",
        r#"let job = kale::distribute_fn(work).arg(n).workers(1).request("cpu", "1m").start()?;
        let score = job.wait()? as f64;"#,
    ),
    ("pipeline-metrics", r#"println!("{score}");"#),
];

/// A notebook with a job, an input file and a volume of its own, whose first step waits at a gate.
fn gated_project(variables: &[(&'static str, String)]) -> Project {
    let mut notebook: Value = serde_json::from_str(&support::ipynb(&CELLS)).unwrap();
    notebook["metadata"]["kubeflow_notebook"] = json!({"volumes": [
        {"name": "gate", "mount_point": "/gate", "type": "pvc"},
        {"name": "scratch", "mount_point": "/scratch", "type": "new_pvc", "size": 1, "size_type": "Gi"},
    ]});
    let project = Project::empty().with_file("nb.ipynb", &notebook.to_string());
    project.with_file("greeting.txt", "hello").with_variables(variables.iter().cloned())
}

fn runs(project: &Project) -> Vec<Value> {
    project.kale(&["runs", "--json"]).success().json()["runs"].as_array().unwrap().clone()
}

/// Polls slowly, since each wait is for a minute to begin or for a run to end.
fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed().as_secs() < 600, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_secs(4));
    }
}

fn seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Returns once a start after `time` is overdue. Argo and KFP may take 10 s to notice a start.
fn pass_a_start_after(time: u64) {
    std::thread::sleep(Duration::from_secs((time / 60 * 60 + 75).saturating_sub(seconds())));
}

/// `kind` is that of the runs' objects.
fn whole_life(engine: &str, kind: &str, namespace: &Namespace, on: &[(&'static str, String)]) {
    namespace.add_claim("gate", "shared", "ReadWriteMany");
    let (project, gate) = (gated_project(on), namespace.folder_of("gate").join("open"));
    // Each minute of three hours in Tokyo, none of which is near if the zone is ignored.
    let hours = [9, 10, 11].map(|ahead| ((seconds() / 3600 + ahead) % 24).to_string());
    let (cron, text) = (format!("--cron=* {} * * *", hours.join(",")), format!("text={RISKY}"));
    let create = |more: &[&str]| {
        let name = "--name=a-name-of-the-longest-length";
        let args = ["schedule", "create", "nb.ipynb", "--timezone=Asia/Tokyo", &cron, name];
        project.kale(&[&args[..], &["--on", engine, "-p", &text], more].concat())
    };
    create(&["-p", "n=7"]).success().says(&["Created", " JST"]);
    fs::write(project.path("greeting.txt"), "edited").unwrap();
    let waits_with = |greeting: &str| {
        let line = format!("waiting: {greeting} {RISKY} 0");
        wait_until(&line, || project.kale(&["logs"]).stdout.contains(&line));
    };
    waits_with("hello");
    pass_a_start_after(seconds());
    assert_eq!(runs(&project).len(), 1, "runs overlap");

    fs::write(&gate, "").unwrap();
    wait_until("a second run starts", || runs(&project).len() > 1);
    project.kale(&["schedule", "pause", "nb.ipynb"]).success();
    let paused = seconds();
    wait_until("both runs end", || runs(&project).iter().all(|run| run["status"] != "running"));
    pass_a_start_after(paused);
    let both = runs(&project);
    let brief = |run: &Value| json!([run["status"], run["parameters"]["n"], run["metrics"]]);
    let expected = vec![json!(["succeeded", "7", {"score": 70.0}]); 2];
    assert_eq!(Vec::from_iter(both.iter().map(brief)), expected, "{both:#?}");

    namespace.kubectl(["delete", kind, "--all", "--cascade=foreground"]);
    let (other, id) = (gated_project(on), both[1]["id"].as_str().unwrap());
    let first = other.kale(&["logs", id, "--json"]).success().json();
    assert_eq!(of_steps(&first, "stdout")[0], format!("waiting: hello {RISKY} 0\n"));
    assert_eq!(Vec::from_iter(runs(&other).iter().map(brief)), expected);
    assert!(other.kale(&["report", id, "-o", "-"]).success().stdout.contains("/scratch/used"));
    let fetched = other.kale(&["runs", "get", "nb.ipynb", "greeting", "-o", "-"]).success();
    assert!(fetched.stdout.contains(&format!("hello {RISKY} 0")), "{}", fetched.stdout);

    fs::remove_file(&gate).unwrap();
    create(&["-p", "n=8", "--replace"]).success().says(&["Replaced", "stays paused"]);
    other.kale(&["schedule", "resume", "nb.ipynb"]).success();
    waits_with("edited");
    other.kale(&["schedule", "delete", "nb.ipynb"]).success().says(&["continues"]);
    let listed = project.kale(&["schedule", "list", "--json"]).success().json();
    assert_eq!(listed, json!({"schedules": []}));
    // The garbage collector would have removed the run by now.
    std::thread::sleep(Duration::from_secs(5));
    let last = runs(&other).remove(0);
    assert_eq!(brief(&last), json!(["running", "8", {}]));
    other.kale(&["cancel", last["id"].as_str().unwrap()]).success().says(&["Cancelled"]);
    let is_ours = |name: &String| engine != "kfp" || name.starts_with("configmap/kale-");
    let left = || Vec::from_iter(namespace.leftovers().into_iter().filter(is_ours));
    wait_until("nothing is left", || left().iter().all(|it| it == "persistentvolumeclaim/gate"));
}

#[test]
fn whole_life_on_kubernetes() {
    if is_full("a CronJob's runs") {
        let namespace = Namespace::new("schedule");
        whole_life("kubernetes", "jobs", &namespace, &namespace.settings());
    }
}

#[test]
fn whole_life_on_argo() {
    if is_full("a CronWorkflow's runs")
        && let Some(profile) = Profile::new("schedule")
    {
        whole_life("argo", "workflows", &profile, &profile.s3_settings());
    }
}

#[test]
fn whole_life_on_kfp() {
    if is_full("a recurring run's runs") {
        let namespace = Namespace::new("schedule");
        let (_, server) = crate::kfp::with_server(Project::empty(), &namespace, "2.16.0");
        let mut on = namespace.settings();
        on.extend([
            ("KALE_KFP_HOST", server.host.clone()),
            ("KF_PIPELINES_TOKEN", "test-token".into()),
        ]);
        whole_life("kfp", "workflows", &namespace, &on);
    }
}
