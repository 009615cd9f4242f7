//! The features of job kinds that need no cluster: profiles, launchers and manifests.

use std::net::TcpListener;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Done, Project, of_steps, skipped};

const WORK: &str = r#"fn work(worker: &mut kale::train::Worker, fault: String) -> Result<f32, Box<dyn std::error::Error>> {
    let given = ["OMPI_COMM_WORLD_RANK", "SLURM_PROCID", "RANK"].iter().find_map(|name| std::env::var(name).ok());
    println!("local rank {}, given {given:?}, {}", worker.local_rank(), "long ".repeat(3000));
    worker.barrier()?;
    assert!(fault != "panic" || worker.rank() != 1, "the loss is NaN");
    let own = candle_core::Tensor::new(worker.rank() as f32, worker.device())?;
    Ok(worker.all_reduce(&own, kale::train::Reduction::Sum)?.to_scalar()?)
}"#;

const START: &str = r#"let job = kale::distribute_fn(work).arg(fault.to_string()).kind(kale::JobKind::MpiJob).start()?;
job.stream_logs()?;
println!("sum {}", job.wait()?);"#;

fn project() -> Project {
    let cells = [
        ("pipeline-parameters", r#"let fault = "none";"#),
        ("functions", WORK),
        ("step:train compute:big", START),
    ];
    let profile = "[compute.big]\nworkers = 3\ngpus = 8\nqueue = 'q'\nimage = 'localhost/absent:1'";
    let as_root = ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"];
    Project::new(&cells)
        .with_file("kale.toml", profile)
        .with_variables(as_root.map(|it| (it, "1".into())))
}

fn run(project: &Project, flags: &[&str]) -> Done {
    project.kale(&[&["run", "nb.ipynb", "--json"], flags].concat())
}

fn stdout(done: &Done) -> String {
    of_steps(&done.json(), "stdout").as_array().unwrap().last().unwrap().as_str().unwrap().into()
}

#[test]
fn a_notebook_that_names_a_kind_and_a_profile_runs_locally() {
    let project = project();
    assert!(stdout(&run(&project, &[]).success()).ends_with("sum 3\n"));
    std::fs::remove_file(project.path("kale.toml")).unwrap();
    let alone = run(&project, &[]).success().says(&["kale.toml has no [compute.big]"]);
    assert!(stdout(&alone).ends_with("sum 0\n"));
    let project = project.with_file("kale.toml", "[compute.big]\nworkers = 3\nworkers_per_pod = 2");
    run(&project, &[]).failure(&["kale.toml:1: in [compute.big], 3 workers do not fill pods of 2"]);
}

#[test]
fn a_deleted_local_job_does_not_hide_the_cluster_of_a_kubeconfig() {
    let project = project();
    run(&project, &[]).success();
    assert!(!project.kale(&["jobs"]).success().stderr.contains("warning"));

    // This listener simulates a broken API server by closing every connection.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", server.local_addr().unwrap())}}],
        "users": [{"name": "c", "user": {}}],
    });
    std::thread::spawn(move || server.incoming().for_each(drop));
    let path = project.path("kubeconfig").display().to_string();
    let project =
        project.with_file("kubeconfig", &config.to_string()).with_variables([("KUBECONFIG", path)]);
    let asked = ["only local jobs are known: cannot list jobs"];
    let all = project.kale(&["jobs", "--all", "--json"]).success().says(&asked).json();
    project.kale(&["jobs", "wait", "train"]).success().says(&asked);
    let by_id = project.kale(&["jobs", "wait", all["jobs"][0]["id"].as_str().unwrap()]).success();
    assert!(!by_id.stderr.contains("warning"), "{}", by_id.stderr);
}

fn ranks_come_from(launcher: &str) {
    let project = project();
    let log = stdout(&run(&project, &["--launcher", launcher]).success());
    for rank in 0..3 {
        let line = format!(
            "[rank {rank}] local rank {rank}, given Some(\"{rank}\"), {}",
            "long ".repeat(3000)
        );
        assert!(log.lines().any(|each| each == line), "{log}");
    }
    assert!(log.ends_with("sum 3\n"), "{log}");
    run(&project, &["--launcher", launcher, "-p", "fault=panic"])
        .failure(&["rank 1 panicked", "the loss is NaN"]);
    project.assert_no_process_is_left();
}

#[test]
fn ranks_come_from_mpirun() {
    if Command::new("mpirun").arg("--version").output().is_err() {
        return skipped("workers under mpirun: it is not installed");
    }
    ranks_come_from("mpirun --oversubscribe");
    let project = project();
    run(&project, &["--launcher", "mpirun --oversubscribe --map-by ppr:2:node -x A={pods}"])
        .failure(&["was not started: its launcher starts 2 ranks for 3 workers"]);
    run(&project, &["--launcher", "mpirun --nonsense"])
        .failure(&["its launcher has failed", "--nonsense"]);
    run(&project, &["--launcher", "env"]).failure(&["the launcher has given this process no rank"]);
    run(&project, &["--launcher", "absent"]).failure(&["cannot run `absent`"]);
    project.assert_no_process_is_left();
}

/// Launchers are not auto-detected, since a detected `srun` would submit to somebody's real
/// cluster.
#[test]
fn ranks_come_from_the_launchers_that_the_tester_names() {
    match std::env::var("KALE_TEST_LAUNCHERS") {
        Ok(launchers) => launchers.split(';').for_each(ranks_come_from),
        Err(_) => skipped("workers under srun and torchrun: KALE_TEST_LAUNCHERS is not set"),
    }
}

fn dry_run(project: &Project, flags: &str) -> Done {
    let words = format!("jobs create j --image a/b:1 --dry-run {flags}");
    project.kale(&Vec::from_iter(words.split_whitespace()))
}

#[test]
fn a_dry_run_prints_each_kind_with_no_settings() {
    let project = Project::empty();
    for (kind, objects, pointer) in [
        ("tfjob", "TFJob", "/tfReplicaSpecs/Worker/replicas"),
        ("pytorchjob", "PyTorchJob", "/pytorchReplicaSpecs/Worker/replicas"),
        ("mpijob", "MPIJob", "/mpiReplicaSpecs/Worker/replicas"),
        ("mpijob-v1", "MPIJob", "/mpiReplicaSpecs/Worker/replicas"),
        ("trainjob", "TrainingRuntime TrainJob", "/trainer/numNodes"),
        ("indexed", "Job Service", "/completions"),
    ] {
        let flags =
            format!("--kind {kind} --workers 6 --workers-per-pod 2 --gpus 2 -- echo $(A) no");
        let text = dry_run(&project, &flags).success().stdout;
        let printed: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
        assert_eq!(
            Vec::from_iter(printed.iter().filter_map(|it| it["kind"].as_str())).join(" "),
            objects
        );
        let pods = printed.iter().find_map(|object| object["spec"].pointer(pointer));
        assert_eq!(pods, Some(&json!(if kind == "pytorchjob" { 2 } else { 3 })), "{text}");
        let all = json!(printed).to_string();
        assert!(
            all.contains(r#"["echo","$$(A)","no"]"#) && all.contains(r#""nvidia.com/gpu":"2""#),
            "{text}"
        );
    }
}

#[test]
fn ready_made_pods_have_their_variables_and_rights() {
    let profile =
        "[compute.strict]\npatch.spec.containers = [{securityContext.capabilities.drop = ['ALL']}]";
    let project = Project::empty().with_file("kale.toml", profile);
    let container = |flags: &str, template: &str| {
        let job = dry_run(&project, &format!("--json {flags}")).success().json()["items"][0].take();
        job.pointer(&format!("/spec{template}/template/spec/containers/0")).unwrap().clone()
    };
    let variables = container("--kind indexed -e A=1 -e A=2", "")["env"].take();
    let values = |name: &str| {
        let named = variables.as_array().unwrap().iter().filter(|each| each["name"] == name);
        Value::from_iter(named.map(|each| each["value"].clone()))
    };
    assert_eq!([values("A"), values("PYTHONUNBUFFERED")], [json!(["2"]), json!(["1"])]);
    let worker = container("--kind mpijob --profile strict -- true", "/mpiReplicaSpecs/Worker");
    let rights = json!({"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]});
    assert_eq!(worker["securityContext"]["capabilities"], rights);
    let launcher =
        container("--kind mpijob --start-timeout 3600 -- true", "/mpiReplicaSpecs/Launcher");
    assert_eq!(launcher["env"], json!([{"name": "KALE_START_TIMEOUT", "value": "3600"}]));
}

#[test]
fn bad_counts_and_quantities_are_refused() {
    let project =
        Project::empty().with_file("kale.toml", "[compute.odd]\npatch.spec.containers = 7");
    for (flags, words) in [
        ("--workers 0", "a job has 1 to 1024 workers, not 0"),
        ("--workers -1", "invalid value '-1' for '--workers"),
        ("--workers 3 --workers-per-pod 2", "3 workers do not fill pods of 2"),
        ("--memory 4GB", "`4GB` is no amount of memory"),
        ("--cpu -1", "`-1` is no amount of cpu"),
        ("--gpus 0.5", "no whole number"),
        ("--kind horovod", "it must be one of tfjob, pytorchjob"),
        ("--kind mpijob", "needs the command that `mpirun` is to run"),
        ("--kind mpijob-v1 --queue q -- true", "Kueue does not know the MPIJob of v1"),
        ("--profile big", "there is no compute profile `big`"),
        ("--profile odd", "the profile's `patch` does not fit a pod"),
    ] {
        assert_eq!(dry_run(&project, flags).failure(&[words]).stdout, "");
    }
}
