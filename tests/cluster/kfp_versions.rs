//! The Kubeflow Pipelines versions in Kubeflow's releases, and the defaults of their bundled Argo.

use serde_json::{Value, json};

use crate::cluster::Namespace;
use crate::kfp::with_server;
use crate::support::kfp_stand_in::KfpStandIn;
use crate::support::{self, Project, Running, is_full, of_steps};

/// Each attempt leaves a mark in the store, and a file that the next attempt must not find.
const FLAKY: &str = r#"
let store = std::path::PathBuf::from(std::env::var("KALE_RUN_STORE")?);
let tally = store.join(format!("tally-{}", std::env::var("KALE_RUN_ID")?));
let attempt = std::fs::read(&tally).map_or(0, |marks| marks.len()) + 1;
std::fs::write(&tally, "|".repeat(attempt))?;
std::fs::File::create_new("scratch.txt")?;
println!("attempt {attempt} of {}", numbers.len());
if attempt == hang_at {
    std::thread::sleep(std::time::Duration::from_secs(3600));
}
assert!(attempt > failures, "bad luck");"#;

struct Scene {
    project: Project,
    server: KfpStandIn,
    namespace: Namespace,
}

impl Scene {
    fn new(version: &str) -> Scene {
        let namespace = Namespace::new("version");
        let project = Project::new(&[
            ("pipeline-parameters", "let failures: usize = 0;\nlet hang_at: usize = 0;"),
            ("step:load_data", "let numbers = vec![1, 2, 3];"),
            ("step:flaky_step retry:2", FLAKY),
        ]);
        let project = project.with_variables(namespace.settings());
        let (project, server) = with_server(project, &namespace, version);
        Scene { project, server, namespace }
    }

    fn start(&self, more: &[&str]) -> Running {
        self.project.start(&[&["run", "nb.ipynb", "--json", "--on", "kfp"], more].concat())
    }

    /// The number of attempts that pods made in the newest run, read from the run's tally file.
    fn attempts(&self) -> usize {
        let id = self.server.all("runs").pop().unwrap()["run_id"].clone();
        let tally = format!("tally-{}", id.as_str().unwrap());
        std::fs::read(self.namespace.folder_of("kale-store").join(tally)).unwrap().len()
    }
}

fn each_version(in_ci: &str, test: impl Fn(Scene)) {
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    for version in ["2.4.1", "2.5.0", "2.15.0", "2.16.0", "2.17.0"] {
        if version == in_ci || is_full(&format!("{name} on KFP {version}")) {
            test(Scene::new(version));
        }
    }
}

#[test]
fn values_are_handed_on_and_a_step_is_retried_in_a_run_with_its_own_id() {
    each_version("2.4.1", |scene| {
        let run = scene.start(&["-p", "failures=2"]).wait().success().json();
        assert_eq!(of_steps(&run, "stdout"), json!(["", "attempt 3 of 3\n"]));
        assert_eq!((of_steps(&run, "attempts"), scene.attempts()), (json!([1, 3]), 3));
    });
}

#[test]
fn a_step_that_keeps_failing_gets_exactly_its_attempts() {
    each_version("2.17.0", |scene| {
        let run = scene.start(&["-p", "failures=99"]).wait().failure(&["bad luck"]).json();
        assert_eq!((of_steps(&run, "attempts"), scene.attempts()), (json!([1, 3]), 3));
    });
}

#[test]
fn a_pod_that_replaces_a_lost_one_makes_only_the_attempts_that_are_left() {
    if !is_full("a lost pod under KFP") {
        return;
    }
    let scene = Scene::new("2.17.0");
    let mut run = scene.start(&["-p", "failures=99", "-p", "hang_at=2"]);
    run.wait_for("attempt 2 of 3");
    scene.namespace.wait_until("Argo has seen the pod run", || {
        let phases = "--output=jsonpath={.items[*].status.nodes.*.phase}";
        !scene.namespace.kubectl(["get", "workflows", phases]).contains("Pending")
    });
    scene.namespace.kubectl(["delete", "pods", "--field-selector=status.phase=Running", "--force"]);
    let run = run.wait().failure(&["bad luck"]).json();
    assert_eq!((of_steps(&run, "attempts"), scene.attempts()), (json!([1, 3]), 3));
}

#[test]
fn what_a_version_cannot_do_is_refused_before_the_build() {
    let Scene { project, server, namespace } = Scene::new("2.15.0");
    let refused = |project: &Project, words: &[&str]| {
        let done = project.kale(&["run", "nb.ipynb", "--on", "kfp"]).failure(words);
        assert!(!done.stderr.contains("pushed"), "{}", done.stderr);
    };
    // The gateway's first responses contain no version.
    server.change(json!({"unready": 2}));
    namespace.enforce("restricted");
    refused(&project, &["only from version 2.16, and the server has 2.15", "`--on argo`"]);

    let mut notebook: Value = serde_json::from_str(&support::ipynb(&[("step:a", "1")])).unwrap();
    notebook["metadata"]["kubeflow_notebook"] = json!({"timeout": 60});
    let project = project.with_file("nb.ipynb", &notebook.to_string());
    refused(&project, &["`timeout`", "needs Kubeflow Pipelines 2.17, and the server has 2.15"]);
    assert_eq!(server.all("pipelines"), [] as [Value; 0]);
}

#[test]
fn a_pod_that_a_quota_refuses_is_not_waited_for_in_silence() {
    if !is_full("a full quota under KFP") {
        return;
    }
    let scene = Scene::new("2.16.0");
    scene.namespace.set_quota("100", "100Gi");
    scene.start(&[]).wait().failure(&["must specify", "LimitRange", "`--on argo`"]);

    scene.namespace.give_argo_resources();
    scene.namespace.set_quota("450m", "100Gi");
    let run = scene.start(&["--start-timeout", "15"]);
    run.wait().failure(&["the run waits", "exceeded quota"]);
}

#[test]
fn the_defaults_of_kfp_s_argo_neither_retry_a_step_nor_shorten_a_run_s_life() {
    if !is_full("`--on argo` under the Argo of KFP 2.17") {
        return;
    }
    let namespace = Namespace::new("defaults");
    namespace.use_argo_of_kfp("2.17.0");
    let cell = r#"println!("asleep"); std::thread::sleep(std::time::Duration::from_secs(3600));"#;
    let project = Project::new(&[("step:once", cell)]).with_variables(namespace.settings());
    let mut run = project.start(&["run", "nb.ipynb", "--json", "--on", "argo"]);
    run.wait_for("asleep");
    let workflow = || namespace.get("workflows")["items"][0].clone();
    namespace.wait_until("Argo has seen the pod run", || {
        !workflow()["status"]["nodes"].to_string().contains("Pending")
    });
    let lifetimes = workflow()["spec"]["ttlStrategy"].clone();
    assert_eq!(
        [&lifetimes["secondsAfterSuccess"], &lifetimes["secondsAfterFailure"]],
        [604_800; 2]
    );
    namespace.kubectl(["delete", "pods", "--all", "--force"]);
    assert_eq!(of_steps(&run.wait().failure(&["deleted"]).json(), "attempts"), json!([1]));
}

#[test]
fn a_server_that_may_be_older_than_2_4_gets_requests_only_for_a_quota() {
    let Scene { project, server: _server, namespace } = Scene::new("2.5.0");
    let uploads_requests = || {
        project.kale(&["compile", "nb.ipynb", "--upload", "-o", "out"]).success();
        let file = std::fs::read_to_string(project.path("out/pipeline.yaml")).unwrap();
        file.contains("resourceCpuRequest")
    };
    assert!(!uploads_requests());
    namespace.set_quota("100", "100Gi");
    assert!(uploads_requests());
}
