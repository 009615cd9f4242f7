//! Starts MLflow's real server, behind `tests/stand_ins/mlflow_gateway.py`.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Project, repository, skipped};

pub struct Mlflow {
    pub uri: String,
    pub folder: TempDir,
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Mlflow {
    /// Starts a server, unless none is installed. The top of the script documents `options`.
    pub fn start(mut options: Value) -> Option<Mlflow> {
        let Some(python) = std::env::var_os("KALE_TEST_MLFLOW") else {
            skipped("a test with MLflow: KALE_TEST_MLFLOW names no Python that has it");
            return None;
        };
        let folder = TempDir::new().unwrap();
        options["folder"] = json!(folder.path());
        options["address"] = json!(options["address"].as_str().unwrap_or("127.0.0.1"));
        let mut command = Command::new(python);
        command
            .arg(repository().join("tests/stand_ins/mlflow_gateway.py"))
            .arg(options.to_string());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut answers, mut uri) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        assert_ne!(answers.read_line(&mut uri).unwrap(), 0, "MLflow has not started");
        Some(Mlflow { uri: uri.trim().into(), folder, child, answers })
    }

    /// Changes some of the gateway's options, and returns all runs.
    pub fn change(&mut self, options: Value) -> Vec<Value> {
        writeln!(self.child.stdin.as_ref().unwrap(), "{options}").unwrap();
        serde_json::from_str(&(&mut self.answers).lines().next().unwrap().unwrap()).unwrap()
    }

    pub fn runs(&mut self) -> Vec<Value> {
        self.change(json!({}))
    }

    /// Waits until the server has `count` runs that have ended, and returns all runs.
    #[track_caller]
    pub fn wait_for(&mut self, count: usize) -> Vec<Value> {
        let began = Instant::now();
        loop {
            let runs = self.runs();
            if runs.iter().filter(|run| run["has_ended"] == true).count() >= count {
                return runs;
            }
            assert!(began.elapsed().as_secs() < 400, "{count} runs have not arrived: {runs:#?}");
            std::thread::sleep(Duration::from_secs(1));
        }
    }
}

impl Drop for Mlflow {
    fn drop(&mut self) {
        // `wait` closes the server's standard input, which ends the server.
        let _ = self.child.wait();
    }
}

/// Makes a CA and a certificate for `address` in the project. Returns the gateway's option `tls`.
pub fn certificate(project: &Project, address: &str) -> [PathBuf; 2] {
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let leaf = format!("-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{address}");
    for args in [
        format!("{new} -subj /CN=ca -keyout ca.key -out ca.crt"),
        format!(
            "{new} -subj /CN=mlflow -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key {leaf}"
        ),
    ] {
        let mut openssl = Command::new("openssl");
        let made = openssl.args(args.split(' ')).current_dir(project.path("")).output().unwrap();
        assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
    }
    ["tls.crt", "tls.key"].map(|name| project.path(name))
}

/// A notebook with a curve of `points` points, a metric and a model of `bytes` bytes. It fails if
/// `rate` is negative.
pub fn project() -> Project {
    let parameters =
        r#"let rate = 0.5; let points: u32 = 3; let bytes: usize = 8; let note = "a";"#;
    let fit = r#"
        (0..points).for_each(|step| kale::log_curve("loss", step, rate / f64::from(step + 1)));
        std::fs::write("weights.safetensors", vec![7; bytes])?;"#;
    let score = r#"assert!(rate >= 0.0, "{note} is negative"); let score = rate * 2.0;"#;
    Project::new(&[
        ("pipeline-parameters", parameters),
        ("step:fit", fit),
        ("step:score prev:fit", score),
        ("pipeline-metrics", r#"println!("{score}");"#),
    ])
}

/// The metrics of that notebook with its default parameters.
pub fn default_metrics() -> Value {
    json!({"score": [[0, 1.0]], "loss": [[0, 0.5], [1, 0.25], [2, 0.5 / 3.0]]})
}

/// A notebook that trains a model on two workers.
pub fn training_project() -> Project {
    let imports = ":dep candle-core = \"0.11\"\n:dep candle-nn = \"0.11\"\n\
                   use candle_core::{Device, Result, Tensor};";
    let functions = r#"
        fn line(weights: candle_nn::VarBuilder) -> Result<candle_nn::Linear> {
            candle_nn::linear(1, 1, weights)
        }
        fn pairs() -> Result<(Tensor, Tensor)> {
            let x = Tensor::arange(0f32, 8., &Device::Cpu)?.unsqueeze(1)?;
            Ok((x.clone(), x))
        }"#;
    let train = r#"let job = kale::distribute(line, pairs).name("line").workers(2).batch_size(2);
        let trained = job.epochs(2).loss(candle_nn::loss::mse).start()?.wait()?;"#;
    Project::new(&[("imports", imports), ("functions", functions), ("step:train", train)])
}

/// Asserts that `run` has the curves, the model and the card of that notebook's last run.
pub fn assert_has_training(run: &Value, project: &Project) {
    let record = project.kale(&["logs", "--follow", "--json"]).success().json();
    let curves = record["curves"].as_array().unwrap();
    assert!(!curves.is_empty());
    for curve in curves {
        let sent = run["metrics"][curve["name"].as_str().unwrap()].as_array();
        assert_eq!(sent.map(Vec::len), curve["points"].as_array().map(Vec::len), "{curve}\n{run}");
    }
    let id = record["id"].as_str().unwrap();
    project.kale(&["runs", "get", id, "line", "-o", "line.safetensors"]).success();
    let hash = sha256(project, "line.safetensors");
    assert_eq!(run["artifacts"]["models/line.safetensors"], hash, "{run}");
    assert!(run["artifacts"]["models/line.safetensors.json"].is_string(), "{run}");
}

pub fn sha256(project: &Project, name: &str) -> String {
    let mut hashing = kale_core::digest::Hashing::new(std::io::sink());
    hashing.write_all(&std::fs::read(project.path(name)).unwrap()).unwrap();
    hashing.finish().sha256
}

/// Asserts that `runs` are one parent and its `count` trials, and returns the trials.
#[track_caller]
pub fn assert_is_sweep(runs: Vec<Value>, status: &str, count: usize) -> Vec<Value> {
    let (parents, trials): (Vec<_>, Vec<_>) =
        runs.into_iter().partition(|run| run["name"].as_str().unwrap().starts_with("sweep-"));
    let [parent] = &parents[..] else { panic!("{parents:#?}") };
    assert_eq!((&parent["status"], trials.len()), (&json!(status), count), "{trials:#?}");
    trials.iter().for_each(|trial| assert_eq!(trial["tags"]["mlflow.parentRunId"], parent["id"]));
    trials
}
