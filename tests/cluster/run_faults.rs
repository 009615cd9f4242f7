//! Fault injection around a run. Each run must succeed, or report the cause and leave nothing
//! behind.

use serde_json::{Value, json};

use crate::cluster::{self, Namespace};
use crate::support::{Done, Project, Running, is_full, of_steps};

const WORK: &str = r#"
let hoard = std::hint::black_box(vec![1u8; megabytes << 20]);
for tick in 0.. {
    println!("tick {tick}");
    if !wait || std::path::Path::new(&std::env::var("KALE_RUN_STORE")?).join("go").exists() {
        break;
    }
    std::thread::sleep(std::time::Duration::from_millis(100));
}
let size = hoard.len();"#;

struct Scene {
    namespace: Namespace,
    project: Project,
    engine: &'static str,
}

impl Scene {
    fn new(engine: &'static str) -> Self {
        let namespace = Namespace::new("fault");
        let project = Project::new(&[
            ("pipeline-parameters", "let megabytes: usize = 0;\nlet wait = false;"),
            ("step:work limit:memory:100Mi", WORK),
            ("step:after", r#"println!("{size}");"#),
        ]);
        Self { project: project.with_variables(namespace.settings()), namespace, engine }
    }

    fn start(&self, more: &[&str]) -> Running {
        self.project.start(&[&["run", "nb.ipynb", "--json", "--on", self.engine], more].concat())
    }

    /// Starts a run whose first step prints until [`Self::release`].
    fn start_waiting(&self) -> Running {
        let mut run = self.start(&["-p", "wait=true"]);
        run.wait_for("tick 3");
        run
    }

    fn release(&self) {
        std::fs::write(self.namespace.folder_of("kale-store").join("go"), "").unwrap();
    }

    #[track_caller]
    fn fails(&self, run: Running, words: &[&str]) -> Value {
        let run = run.wait().failure(words).json();
        assert_eq!(
            (&run["status"], &run["steps"][1]["status"]),
            (&json!("failed"), &json!("skipped"))
        );
        self.namespace.wait_until_nothing_is_left();
        run
    }

    /// Evicts, as draining a node does, the pod whose name is `wanted`.
    fn evict(&self, wanted: impl Fn(&str) -> bool) {
        let pods = self.namespace.kubectl(["get", "pods", "--output=name"]);
        let name = pods.lines().find(|name| wanted(name)).unwrap().trim_start_matches("pod/");
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let file = self.project.path("eviction.json");
        std::fs::write(&file, eviction.to_string()).unwrap();
        let url = format!("/api/v1/namespaces/{}/pods/{name}/eviction", self.namespace.name);
        self.namespace.kubectl(["create", "--raw", &url, "-f", file.to_str().unwrap()]);
    }
}

/// Runs `test` on `always`, and under `scripts/test full` on the other engine too.
fn on_engines(always: &'static str, test: impl Fn(Scene)) {
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    for engine in ["kubernetes", "argo"] {
        if engine == always || is_full(&format!("{name} on {engine}")) {
            test(Scene::new(engine));
        }
    }
}

#[track_caller]
fn assert_ran_once_and_lost_no_line(done: Done) {
    let run = done.success().json();
    assert_eq!(of_steps(&run, "attempts"), json!([1, 1]));
    let lines: Vec<_> = run["steps"][0]["stdout"].as_str().unwrap().lines().collect();
    assert_eq!(lines, (0..lines.len()).map(|tick| format!("tick {tick}")).collect::<Vec<_>>());
}

#[test]
fn a_step_runs_out_of_memory() {
    on_engines("kubernetes", |scene| {
        scene.fails(scene.start(&["-p", "megabytes=400"]), &["memory"]);
    });
}

#[test]
fn a_step_is_evicted() {
    on_engines("argo", |scene| {
        let run = scene.start_waiting();
        // Argo would replace a pod that it has not yet observed running.
        scene.namespace.wait_until("no workflow has a pending node", || {
            let phases = "--output=jsonpath={.items[*].status.nodes.*.phase}";
            !scene.namespace.kubectl(["get", "workflows", phases]).contains("Pending")
        });
        scene.evict(|pod| pod.contains("-work-"));
        let run = scene.fails(run, &["evicted"]);
        assert!(run["steps"][0]["stdout"].as_str().unwrap().starts_with("tick 0\ntick 1\n"));
    });
}

#[test]
fn the_image_cannot_be_pulled() {
    on_engines("kubernetes", |scene| {
        let registry = format!("{}/{}", cluster::UNPULLABLE_REGISTRY, scene.namespace.name);
        let run = scene.start(&["--registry", &registry, "--start-timeout", "10"]);
        scene.fails(run, &["cannot pull the image", "`pull_secrets`"]);
    });
}

#[test]
fn a_step_cannot_be_scheduled() {
    if !is_full("a step that finds no node") {
        return;
    }
    on_engines("argo", |scene| {
        let limits = json!([{"type": "Container", "defaultRequest": {"cpu": "1000"}}]);
        scene.namespace.apply(&json!({
            "apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "huge"},
            "spec": {"limits": limits},
        }));
        let run = scene.start(&["--start-timeout", "5"]);
        scene.fails(run, &["cannot be scheduled", "Insufficient cpu"]);
    });
}

#[test]
fn the_service_account_does_not_exist() {
    if !is_full("a missing service account") {
        return;
    }
    on_engines("argo", |scene| {
        scene
            .fails(scene.start(&["--service-account", "absent"]), &["absent", "`service_account`"]);
    });
}

#[test]
fn a_permission_is_missing() {
    let scene = Scene::new("kubernetes");
    let run = scene.start(&["--service-account", "default"]);
    scene.fails(run, &["cannot get resource \"jobs\"", "a permission is missing"]);
}

#[test]
fn the_run_is_deleted_behind_our_back() {
    on_engines("argo", |scene| {
        let run = scene.start_waiting();
        scene.namespace.kubectl(["delete", "workflows,jobs", "--all", "--wait=false"]);
        scene.fails(run, &["has been deleted"]);
    });
}

#[test]
fn an_evicted_conductor_is_replaced_and_starts_no_step_twice() {
    if !is_full("an evicted conductor") {
        return;
    }
    let scene = Scene::new("kubernetes");
    let run = scene.start_waiting();
    scene.evict(|pod| !pod.contains("-work-"));
    scene.release();
    assert_ran_once_and_lost_no_line(run.wait());
}

#[test]
fn ctrl_c_only_stops_following() {
    let scene = Scene::new("kubernetes");
    let run = scene.start_waiting();
    run.press_ctrl_c();
    run.wait().says(&["kale-rs cancel"]);
    scene.release();
    assert_ran_once_and_lost_no_line(scene.project.kale(&["logs", "--follow", "--json"]));
}

#[test]
fn what_is_missing_is_said_before_a_build() {
    let Scene { project, .. } = &Scene::new("kubernetes");
    let run = |flags: &[&str]| project.kale(&[&["run", "nb.ipynb", "--on"], flags].concat());
    run(&["kubernetes", "--store", "pvc://absent"]).failure(&["has no volume claim absent"]);
    run(&["argo", "--store", "pvc://absent"]).failure(&["`kale-rs init`"]);
}

/// This test would disturb all other tests, so `scripts/test` runs it after them.
#[test]
#[ignore = "it restarts the API server"]
fn the_api_server_restarts() {
    if !is_full("restarting the API server under two runs") {
        return;
    }
    let scenes = ["kubernetes", "argo"].map(Scene::new);
    let runs = scenes.each_ref().map(Scene::start_waiting);
    let stores = scenes.each_ref().map(|scene| scene.namespace.folder_of("kale-store"));
    cluster::restart("kube-apiserver");
    stores.iter().for_each(|store| std::fs::write(store.join("go"), "").unwrap());
    runs.into_iter().for_each(|run| assert_ran_once_and_lost_no_line(run.wait()));
}
