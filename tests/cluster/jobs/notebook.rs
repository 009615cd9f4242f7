//! The notebook that these tests share, whose parameter selects a fault to inject, and its fixture.

use std::fs;

use serde_json::{Value, json};

use super::kinds::Kind;
use crate::cluster::{MPI_IMAGE, Namespace, REGISTRY};
use crate::support::{Done, Project, Running};

/// How many lines each worker prints.
const LINES: usize = 200;
pub const SECRET: &str = "s3cret $(HOME) {{x}}";
/// A shell script that sets `rank` and `size`. Without a launcher, it also performs the rendezvous
/// with rank 0.
pub const MEET: &str = r#"rank=${OMPI_COMM_WORLD_RANK:-$RANK} size=${OMPI_COMM_WORLD_SIZE:-$WORLD_SIZE}
case $RANK in
  "") ;;
  0) for peer in $(seq $((size - 1))); do nc -l -p $((7000 + peer)); done ;;
  *) until nc $MASTER_ADDR $((7000 + rank)); do sleep 1; done ;;
esac </dev/null >/dev/null 2>&1"#;

const PARAMETERS: &str = r#"let fault = "none";
let missing_image = "";
let ready_made_image = "";
let script = "";"#;

const WORK: &str = r#"use std::time::Duration;

fn work(worker: &mut kale::train::Worker, fault: String) -> Result<String, Box<dyn std::error::Error>> {
    println!("local rank {} on {}", worker.local_rank(), std::env::var("HOSTNAME")?);
    worker.barrier()?;
    for line in 0..200 {
        println!("line {line}");
        std::thread::sleep(Duration::from_millis(if fault == "gate" { 15 } else { 0 }));
    }
    worker.barrier()?;
    match (fault.as_str(), worker.rank()) {
        ("panic", 1) => panic!("the loss is NaN"),
        ("memory", 1) => drop(std::hint::black_box(vec![1u8; 400 << 20])),
        ("gate" | "step" | "retry", _) => while !std::fs::exists("/kale/store/gate")? {
            std::thread::sleep(Duration::from_millis(100));
        },
        _ => {}
    }
    worker.barrier()?;
    Ok(format!("{} workers know {}", worker.size(), std::env::var("TOKEN")?))
}"#;

const TRAIN: &str = r#"if fault == "image" {
    unsafe { std::env::set_var("KALE_WORKER_IMAGE", missing_image) };
}
if fault == "ready-made" {
    let job = kale::image_job(ready_made_image).command(["sh", "-c", &script.to_string()]).launcher_request("cpu", "1m").start()?;
    job.stream_logs()?;
    job.wait()?;
    job.delete()?;
    job.stream_logs()?;
}
let job = kale::distribute_fn(work).arg(fault.to_string()).name("train")
    .limit("memory", "128Mi")
    .launcher_request("cpu", "1m")
    .request("cpu", if fault == "room" { "4096" } else { "1m" })
    .start()?;
if fault == "retry" && std::fs::create_dir("/kale/store/first-attempt").is_ok() {
    panic!("the first attempt fails");
}"#;

const MONITOR: &str = r#"assert!(fault != "step", "the monitor is broken");
job.stream_logs()?;"#;

const DELETE: &str = r#"let result = job.wait()?;
job.delete()?;
println!("{result}");
assert_eq!(job.wait()?, result);"#;

/// The notebook in a directory, with a namespace of its own.
pub struct Bench {
    pub project: Project,
    pub namespace: Namespace,
    pub kind: Kind,
}

impl Bench {
    pub fn new(kind: Kind, label: &str, variables: &[(&'static str, &str)]) -> Bench {
        let namespace = Namespace::new(&format!("{}-{label}", kind.key));
        namespace.apply(&json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hub"},
            "stringData": {"token": SECRET},
        }));
        let project = Project::new(&[
            ("pipeline-parameters", PARAMETERS),
            ("functions", WORK),
            ("step:train retry:1 secret:hub:token:TOKEN label:team:vision compute:bench", TRAIN),
            ("step:monitor", MONITOR),
            ("step:delete", DELETE),
        ]);
        let mpi_image = if kind.is_mpi() { MPI_IMAGE } else { "" };
        let own = [("KALE_JOB_KIND", kind.key), ("KALE_MPI_IMAGE", mpi_image)];
        let project = (project.with_variables(namespace.settings()))
            .with_variables(own.iter().chain(variables).map(|&(name, value)| (name, value.into())));
        Bench { project, namespace, kind }.with_profile("workers = 2")
    }

    /// Gives the job's compute profile these lines.
    pub fn with_profile(self, lines: &str) -> Bench {
        Bench {
            project: self.project.with_file("kale.toml", &format!("[compute.bench]\n{lines}")),
            ..self
        }
    }

    /// Removes every verb but `get` from the rule for `resource` in the pods' role.
    pub fn allow_only_to_get(&self, resource: &str) {
        let rules = self.namespace.get("role/kale")["rules"].clone();
        let mut rules = rules.as_array().unwrap().iter();
        let index =
            rules.position(|rule| rule["resources"].as_array().unwrap().contains(&resource.into()));
        let path = format!("/rules/{}/verbs", index.unwrap());
        let patch = json!([{"op": "replace", "path": path, "value": ["get"]}]).to_string();
        self.namespace.kubectl(["patch", "role/kale", "--type=json", "-p", &patch]);
    }

    pub fn start(&self, engine: &str, fault: &str) -> Running {
        let (fault, image) = (format!("fault={fault}"), format!("missing_image={REGISTRY}/none:1"));
        let ready_made = format!("ready_made_image={MPI_IMAGE}");
        let script = format!("script={MEET}; echo $rank knows \"$TOKEN\"");
        let parameters = ["-p", &fault, "-p", &image, "-p", &ready_made, "-p", &script];
        self.project
            .start(&[&["run", "nb.ipynb", "--json", "--on", engine], &parameters[..]].concat())
    }

    pub fn run(&self, fault: &str) -> Done {
        self.start("kubernetes", fault).wait()
    }

    /// Starts a run, and returns when both workers have printed all their lines and wait at the
    /// gate.
    pub fn start_until_gate(&self, engine: &str) -> Running {
        let mut run = self.start(engine, "gate");
        (0..2).for_each(|rank| run.wait_for(&format!("[rank {rank}] line {}", LINES - 1)));
        run
    }

    pub fn open_gate(&self) {
        fs::write(self.namespace.folder_of("kale-store").join("gate"), "").unwrap();
    }

    /// The job's objects of one kind, such as `pods`.
    pub fn objects(&self, kinds: &str) -> Vec<Value> {
        let list = self.namespace.kubectl(["get", kinds, "--selector=kale-rs/job", "-o", "json"]);
        serde_json::from_str::<Value>(&list).unwrap()["items"].as_array().unwrap().clone()
    }

    pub fn await_no_job(&self) {
        let kinds = format!("{},pods,services,trainingruntimes", self.kind.resource);
        let is_gone = || self.objects(&kinds).is_empty();
        self.namespace.wait_until("nothing of the job is left", is_gone);
    }
}

/// Asserts that the log has all of each worker's lines, once and in order.
#[track_caller]
pub fn assert_whole(log: &str) {
    for rank in 0..2 {
        let mark = format!("[rank {rank}] line ");
        let numbers = log.lines().filter_map(|line| line.strip_prefix(&mark)?.parse().ok());
        assert_eq!(numbers.collect::<Vec<usize>>(), Vec::from_iter(0..LINES), "rank {rank}");
    }
}

pub fn stdout_of(run: &Done, step: usize) -> String {
    run.json()["steps"][step]["stdout"].as_str().unwrap().into()
}
