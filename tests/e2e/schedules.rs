//! Schedules without a cluster: refusals, `--dry-run`, and KFP's recurring runs on its stand-in.

use kale_engines::settings::{Settings, Store};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::Project;
use crate::support::kfp_stand_in::KfpStandIn;
use crate::support::schedules::{RISKY, create, project, request};

#[test]
fn a_schedule_that_cannot_work_is_refused_before_the_build() {
    let project = project();
    let create = |cron, more: &[&str]| {
        project.kale(&[&["schedule", "create", "nb.ipynb", "--cron", cron], more].concat())
    };
    let refused = create("@daily", &["--on", "local", "--json"]);
    assert_eq!(refused.failure(&["--on kubernetes", "systemd timer"]).json()["id"], Value::Null);
    create("0 0 2 * * *", &["--on", "kfp"]).failure(&["five fields"]);
    create("@daily", &["--on", "argo", "--timezone", "Paris"]).failure(&["Europe/Paris"]);
    create("@daily", &["--on", "argo", "--name", "My Run"]).failure(&["`my-run`"]);
    create("@daily", &["--on", "argo", "--timezone", "UTC", "-p", "m=1"]).failure(&["`m`"]);
    project.kale(&["schedule", "list"]).failure(&["no cluster is set up"]);
    assert!(!project.path(".kale/schedules").exists());
}

#[test]
fn a_dry_run_shows_the_user_s_zone_the_next_starts_and_the_manifests() {
    let project = project().with_variables([("TZ", "Asia/Tokyo".into())]);
    let text = format!("text={RISKY}");
    let args = ["schedule", "create", "nb.ipynb", "--cron", "0 2 * * SUN", "--dry-run", "--json"];
    for (engine, pointer, cron) in [
        ("kubernetes", "/manifests/1/spec/schedule", "0 2 * * 0"),
        ("argo", "/manifests/0/spec/schedules/0", "0 2 * * 0"),
        ("kfp", "/manifests/0/trigger/cron_schedule/cron", "0 0 17 * * 6"),
    ] {
        let done = project.kale(&[&args[..], &["--on", engine, "-p", &text]].concat()).success();
        let shown = done.says(&["Asia/Tokyo, this machine's", "Next Sun ", "02:00 JST"]).json();
        assert_eq!(shown.pointer(pointer).unwrap(), cron);
        assert!(shown["next"][2].as_str().unwrap().ends_with("T17:00:00Z"));
        let manifests = shown["manifests"].to_string();
        assert!(manifests.contains(&*kale_plan::text::protect(RISKY)), "{manifests}");
        assert!(!manifests.contains("$(HOME)") && !manifests.contains("[[Index]]"));
    }
    assert!(!project.path(".kale/schedules").exists());
}

struct OnKfp {
    server: KfpStandIn,
    settings: Settings,
    store: TempDir,
}

impl OnKfp {
    fn new(version: &str) -> OnKfp {
        let server = KfpStandIn::start(json!({"multi_user": true, "version": version}));
        let store = TempDir::new().unwrap();
        let mut settings = Settings { namespace: Some("team".into()), ..Settings::default() };
        (settings.kfp.host, settings.context) = (Some(server.host.clone()), Some("none".into()));
        settings.store = Some(Store::Directory(store.path().into()));
        OnKfp { server, settings, store }
    }

    /// A copy of the notebook on a machine that has seen no schedule.
    fn machine(&self) -> Project {
        project().with_variables([
            ("KALE_KFP_HOST", self.server.host.clone()),
            ("KALE_NAMESPACE", "team".into()),
            ("KALE_STORE", self.store.path().display().to_string()),
        ])
    }

    fn create(&self, project: &Project, zone: &str, n: u32) -> Result<(), String> {
        let created = create(project, ("kfp", &self.settings), request("0 3 1 1 *", zone), n);
        created.map(drop).map_err(|error| error.to_string())
    }

    fn recurring(&self, key: &str) -> Vec<Value> {
        self.server.all("recurring_runs").iter().map(|it| it[key].clone()).collect()
    }
}

#[test]
fn recurring_runs_are_listed_paused_replaced_and_deleted_as_one_schedule() {
    let kfp = OnKfp::new("2.16.0");
    let (project, other) = (kfp.machine(), kfp.machine());
    kfp.create(&project, "Europe/Berlin", 7).unwrap();
    let periods = kfp.recurring("status").len();
    assert!(periods > 5 && kfp.recurring("max_concurrency") == vec![json!("1"); periods]);
    let listed = other.kale(&["schedule", "list", "--json"]).success().json()["schedules"].take();
    let [schedule] = &listed.as_array().unwrap()[..] else { panic!("{listed}") };
    assert_eq!(schedule["parameters"], json!({"n": "7", "text": RISKY}));
    assert!(schedule["next"][0].as_str().unwrap().ends_with("-01-01T02:00:00Z"));

    other.kale(&["schedule", "pause", "nb.ipynb"]).success();
    assert_eq!(kfp.recurring("status"), vec![json!("DISABLED"); periods]);
    kfp.create(&project, "UTC", 8).unwrap();
    assert_eq!(kfp.recurring("status"), ["DISABLED"]);
    assert!(project.kale(&["schedule"]).success().stdout.contains("UTC        paused"));
    other.kale(&["schedule", "resume", "nightly"]).success().says(&["03:00 UTC"]);
    assert_eq!(kfp.recurring("status"), ["ENABLED"]);

    other.kale(&["schedule", "pause", "weekly"]).failure(&["no schedule `weekly`"]);
    let deleted = other.kale(&["schedule", "delete", "nightly", "--json"]).success().json();
    assert_eq!((&deleted["status"], kfp.recurring("status").len()), (&json!("deleted"), 0));
    project.kale(&["runs"]).success();
    assert!(!project.path(".kale/schedules").join(deleted["id"].as_str().unwrap()).exists());
}

#[test]
fn each_run_keeps_the_parameters_of_its_revision_and_an_active_run_is_never_lost() {
    let kfp = OnKfp::new("2.5.0");
    let project = kfp.machine();
    kfp.create(&project, "UTC", 7).unwrap();
    kfp.server.change(json!({"fire": true}));
    assert!(kfp.create(&project, "UTC", 8).unwrap_err().contains("has not ended"));
    project.kale(&["schedule", "delete", "nightly"]).failure(&["would delete it"]);
    project.kale(&["cancel"]).failure(&["only by its id"]);
    let first = kfp.machine().kale(&["runs", "--json"]).success().json()["runs"][0].take();
    assert_eq!((&first["schedule"], &first["status"]), (&json!("nightly"), &json!("running")));
    kfp.machine().kale(&["cancel", first["id"].as_str().unwrap()]).success().says(&["Cancelled"]);

    kfp.server.change(json!({"lose": "/recurringruns"}));
    assert!(kfp.create(&project, "UTC", 9).unwrap_err().contains("cannot be reached"));
    assert_eq!(kfp.recurring("runtime_config")[0]["parameters"]["n"], 7);
    assert_eq!(kfp.recurring("status"), ["ENABLED"]);
    kfp.create(&project, "UTC", 8).unwrap();
    kfp.server.change(json!({"fire": true, "state": "SUCCEEDED"}));
    let runs = || {
        let runs = project.kale(&["runs", "--json"]).success().json()["runs"].take();
        let brief = |run: &Value| format!("{} {}", run["parameters"]["n"], run["status"]);
        let mut all = Vec::from_iter(runs.as_array().unwrap().iter().map(brief));
        all.sort();
        all
    };
    assert_eq!(runs(), [r#""7" "cancelled""#, r#""8" "succeeded""#]);
    project.kale(&["clean", "--older-than", "0s"]).success();
    assert_eq!(runs(), [""; 0]);
}
