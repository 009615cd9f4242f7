//! Which kind a job gets, and what a profile does for a step.

use serde_json::{Value, json};

use super::kinds::{INDEXED, MPIJOB, PYTORCHJOB, TFJOB, TRAINJOB};
use super::notebook::{Bench, assert_whole, stdout_of};
use crate::cluster::{MPI_IMAGE, Namespace};
use crate::support::{Project, is_full, of_steps};

/// While this guard exists, the cluster does not serve the resource of this CRD.
struct Without<'a>(&'a Namespace, &'static str);

impl<'a> Without<'a> {
    fn new(namespace: &'a Namespace, crd: &'static str) -> Self {
        let absence = Without(namespace, crd);
        absence.serve(false);
        absence
    }

    fn serve(&self, is_served: bool) {
        let patch =
            json!([{"op": "replace", "path": "/spec/versions/0/served", "value": is_served}]);
        self.0.kubectl(["patch", "crd", self.1, "--type=json", "-p", &patch.to_string()]);
    }
}

impl Drop for Without<'_> {
    fn drop(&mut self) {
        self.serve(true);
    }
}

#[test]
#[ignore = "it takes kinds of job away from every other test"]
fn an_open_choice_is_the_best_that_the_cluster_has() {
    if !is_full("a cluster with fewer kinds of job") {
        return;
    }
    MPIJOB.serve();
    let (explicit, mut absences) = (Bench::new(TFJOB, "asked", &[]), Vec::new());
    for (absent, next, words) in [
        ("tfjobs.kubeflow.org", PYTORCHJOB, "a PyTorchJob"),
        ("pytorchjobs.kubeflow.org", TRAINJOB, "a TrainJob"),
        ("trainjobs.trainer.kubeflow.org", MPIJOB, "an MPIJob"),
        ("mpijobs.kubeflow.org", INDEXED, "an Indexed Job"),
    ] {
        absences.push(Without::new(&explicit.namespace, absent));
        let open = Bench::new(next, "open", &[("KALE_JOB_KIND", "")]);
        let run = open.start_until_gate("kubernetes");
        assert_eq!(open.objects(next.resource).len(), 1);
        open.open_gate();
        run.wait().success().says(&[&format!("has no TFJobs, so job `train` is {words}")]);
    }
    explicit.run("none").failure(&["a TFJob was asked for", "choose from indexed"]);
    assert_eq!(explicit.objects("jobs"), [] as [Value; 0]);
    explicit.project.kale(&["doctor"]).failure(&["`job_kind` does not fit"]);
}

#[test]
fn a_trainjob_that_may_not_bring_a_runtime_uses_the_installed_one() {
    if !is_full("a TrainJob of an installed runtime") {
        return;
    }
    let bench = Bench::new(TRAINJOB, "stock", &[]);
    bench.allow_only_to_get("trainingruntimes");
    let run = bench.start_until_gate("kubernetes");
    assert_eq!(bench.objects("trainjobs")[0]["spec"]["runtimeRef"]["name"], "torch-distributed");
    bench.open_gate();
    assert_whole(&stdout_of(&run.wait().success().says(&["so it uses torch-distributed"]), 1));
    bench.await_no_job();
}

#[test]
fn an_mpijob_says_what_its_image_lacks() {
    if !is_full("an MPIJob with no MPI") {
        return;
    }
    MPIJOB.serve();
    let bench = Bench::new(MPIJOB, "bare", &[("KALE_MPI_IMAGE", "")]);
    bench.run("none").failure(&["an MPIJob needs an image with Open MPI", "`mpi_image`"]);
    let create = ["jobs", "create", "j", "--image", crate::cluster::BASE_IMAGE, "--", "true"];
    bench.project.kale(&create).success();
    bench.project.kale(&["jobs", "wait", "j"]).failure(&["its image has no mpirun"]);
}

#[test]
fn a_step_that_starts_no_job_gets_its_profile_itself() {
    if !is_full("a step with a compute profile") {
        return;
    }
    let namespace = Namespace::new("profile");
    let cell = r#"let mounts = std::fs::read_to_string("/proc/mounts")?;
        assert!(mounts.lines().any(|line| line.contains("/dev/shm") && line.contains("size=24576k")), "{mounts}");
        println!("{}", std::fs::exists("/usr/bin/mpirun")?);"#;
    let profile = format!(
        "[compute.roomy]\nimage = '{MPI_IMAGE}'\nmemory = '200Mi'\nshared_memory = '24Mi'\n\
         tolerations = [{{key = 'spot', operator = 'Exists'}}]\nnode_selector.'kubernetes.io/os' = 'linux'"
    );
    let project =
        Project::new(&[("step:a compute:roomy", cell)]).with_variables(namespace.settings());
    let run = ["run", "nb.ipynb", "--json", "--on"];
    project.kale(&[&run[..], &["argo"]].concat()).failure(&["add [compute.roomy] to kale.toml"]);
    let project = project.with_file("kale.toml", &profile);
    for engine in ["kubernetes", "argo"] {
        let done = project.kale(&[&run[..], &[engine]].concat()).success();
        assert_eq!(of_steps(&done.json(), "stdout"), json!(["true\n"]));
    }
    let elsewhere = profile.replace("'linux'", "'windows'");
    let project = project.with_file("kale.toml", &elsewhere);
    project.kale(&["doctor"]).says(&["in the profile `roomy`, no node has the labels"]);
    for engine in ["kubernetes", "argo"] {
        let args = [&run[..], &[engine, "--start-timeout", "5"]].concat();
        project.kale(&args).failure(&["cannot be scheduled", "selector"]);
    }
}
