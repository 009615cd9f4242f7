//! Starts `tests/stand_ins/kfp_server.py`.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};
use std::sync::{Mutex, Once};

use serde_json::{Value, json};

use super::{python, repository, skipped};

/// A stand-in for the REST API of Kubeflow Pipelines, on a port of its own.
///
/// When dropped, it fails the test if a request or a response has violated KFP's swagger.
pub struct KfpStandIn {
    /// The value of the setting `kfp_host`.
    pub host: String,
    process: Mutex<(Child, BufReader<ChildStdout>)>,
}

impl KfpStandIn {
    /// Starts the server. The top of the script documents `options`.
    pub fn start(mut options: Value) -> KfpStandIn {
        static SAID: Once = Once::new();
        let swagger = "kfp/swagger/kfp_api_single_file.swagger.json";
        let swagger = std::env::var_os("KALE_TEST_SHARED").map(|at| Path::new(&at).join(swagger));
        match swagger.filter(|file| file.exists()) {
            Some(file) => options["swagger"] = json!(file),
            None => SAID.call_once(|| skipped("KFP's swagger is not in KALE_TEST_SHARED")),
        }
        let mut command = python();
        command.arg(repository().join("tests/stand_ins/kfp_server.py")).arg(options.to_string());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut answers = BufReader::new(child.stdout.take().unwrap());
        let mut host = String::new();
        assert_ne!(
            answers.read_line(&mut host).unwrap(),
            0,
            "the stand-in for KFP has not started"
        );
        KfpStandIn { host: host.trim().into(), process: Mutex::new((child, answers)) }
    }

    /// Changes some of the server's options, and returns the server's whole state.
    pub fn change(&self, options: Value) -> Value {
        let (child, answers) = &mut *self.process.lock().unwrap();
        writeln!(child.stdin.as_ref().unwrap(), "{options}").unwrap();
        serde_json::from_str(&answers.lines().next().unwrap().unwrap()).unwrap()
    }

    /// The server's `pipelines`, `pipeline_versions`, `experiments` or `runs`.
    pub fn all(&self, collection: &str) -> Vec<Value> {
        self.change(json!({}))[collection].as_array().unwrap().clone()
    }
}

impl Drop for KfpStandIn {
    fn drop(&mut self) {
        let faults = if std::thread::panicking() { Vec::new() } else { self.all("faults") };
        if let Ok((child, _)) = self.process.get_mut() {
            // `wait` closes the server's standard input, which ends the server.
            let _ = child.wait();
        }
        assert_eq!(faults, Vec::<Value>::new());
    }
}
