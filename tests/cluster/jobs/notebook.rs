//! The one notebook behind these tests, whose parameter picks a fault, and a place to run it.

use std::fs;

use serde_json::{Value, json};

use crate::cluster::{Namespace, REGISTRY};
use crate::support::{Done, Project, Running};

/// How many lines each worker prints.
const LINES: usize = 200;
pub const SECRET: &str = "s3cret $(HOME) {{x}}";

const PARAMETERS: &str = r#"let fault = "none";
let missing_image = "";"#;

const WORK: &str = r#"use std::time::Duration;

fn work(worker: &mut kale::train::Worker, fault: String) -> Result<String, Box<dyn std::error::Error>> {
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
let job = kale::distribute_fn(work).arg(fault.to_string()).workers(2)
    .limit("memory", "128Mi")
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

/// The notebook in a folder, with a namespace of its own.
pub struct Bench {
    pub project: Project,
    pub namespace: Namespace,
}

impl Bench {
    pub fn new(label: &str, variables: &[(&'static str, &str)]) -> Bench {
        let namespace = Namespace::new(&format!("job-{label}"));
        namespace.apply(&json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "hub"},
            "stringData": {"token": SECRET},
        }));
        let project = Project::new(&[
            ("pipeline-parameters", PARAMETERS),
            ("functions", WORK),
            ("step:train retry:1 secret:hub:token:TOKEN label:team:vision", TRAIN),
            ("step:monitor", MONITOR),
            ("step:delete", DELETE),
        ]);
        let project = (project.with_variables(namespace.settings()))
            .with_variables(variables.iter().map(|&(name, value)| (name, value.into())));
        Bench { project, namespace }
    }

    pub fn start(&self, engine: &str, fault: &str) -> Running {
        let (fault, image) = (format!("fault={fault}"), format!("missing_image={REGISTRY}/none:1"));
        self.project
            .start(&["run", "nb.ipynb", "--json", "--on", engine, "-p", &fault, "-p", &image])
    }

    pub fn run(&self, fault: &str) -> Done {
        self.start("kubernetes", fault).wait()
    }

    /// Starts a run, and returns when both workers have printed all and wait at the gate.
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
        let is_gone = || self.objects("tfjobs,jobs,pods,services").is_empty();
        self.namespace.wait_until("nothing of the job is left", is_gone);
    }
}

/// Each worker's lines are all there, once and in order.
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
