//! A directory with a notebook in it, and the `kale-rs` command as a user would start it there.

#![allow(dead_code, reason = "each test uses its own part")]

pub mod kfp_stand_in;
pub mod mlflow;
pub mod real_work;
pub mod restarts;
pub mod schedules;

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Long enough for a first build on a busy machine.
const TIMEOUT: Duration = Duration::from_secs(1800);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The Python that has the packages of `tests/requirements.txt`, under `scripts/test`.
pub fn python() -> Command {
    let mut python = Command::new(std::env::var_os("KALE_TEST_PYTHON").unwrap_or("python3".into()));
    python.env("PYTHONDONTWRITEBYTECODE", "1");
    python
}

/// Reports that a test, or part of one, was skipped. `eprintln!` would be captured.
pub fn skipped(what: &str) {
    use std::io::Write;
    // One write, so that no other test's output splits the line.
    std::io::stderr().write_all(format!("skipped: {what}\n").as_bytes()).unwrap();
}

/// Whether the long tests run. If not, reports `what` as skipped.
pub fn is_full(what: &str) -> bool {
    let full = std::env::var_os("KALE_TEST_FULL").is_some();
    if !full {
        skipped(&format!("{what} runs only under `scripts/test full`"));
    }
    full
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < TIMEOUT, "it never came true that {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

/// The text of an `.ipynb` file. Each cell comes with its tags, separated by spaces.
pub fn ipynb(cells: &[(&str, &str)]) -> String {
    let cell = |&(tags, source): &(&str, &str)| {
        let metadata = json!({"tags": tags.split_whitespace().collect::<Vec<_>>()});
        json!({"cell_type": "code", "metadata": metadata, "source": source, "outputs": []})
    };
    let metadata = json!({"kernelspec": {"name": "rust", "language": "rust"}});
    let cells: Vec<Value> = cells.iter().map(cell).collect();
    json!({"nbformat": 4, "nbformat_minor": 4, "metadata": metadata, "cells": cells}).to_string()
}

/// A temporary directory. Commands in it see none of the user's settings, logins or clusters.
pub struct Project {
    root: TempDir,
    folder: PathBuf,
    variables: Vec<(String, String)>,
}

impl Project {
    pub fn empty() -> Project {
        let root = TempDir::new().unwrap();
        let folder = root.path().canonicalize().unwrap().join("my project");
        fs::create_dir(&folder).unwrap();
        fs::write(root.path().join("kubeconfig"), "").unwrap();
        Project { root, folder, variables: Vec::new() }
    }

    /// A project with `nb.ipynb`, made as by [`ipynb`].
    pub fn new(cells: &[(&str, &str)]) -> Project {
        Project::empty().with_file("nb.ipynb", &ipynb(cells))
    }

    pub fn with_file(self, name: &str, text: &str) -> Project {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
        self
    }

    /// Sets these variables for every command.
    pub fn with_variables<'a>(
        mut self,
        variables: impl IntoIterator<Item = (&'a str, String)>,
    ) -> Project {
        self.variables.extend(variables.into_iter().map(|(name, value)| (name.into(), value)));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kale-rs"));
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            let prefixes = ["KALE_", "KF_PIPELINES_", "KUBERNETES_", "AWS_", "MLFLOW_", "CLICOLOR"];
            if prefixes.iter().any(|prefix| text.starts_with(prefix)) && text != "KALE_DATA_DIR" {
                command.env_remove(&name);
            }
        }
        let own_cache = || Path::new(env!("CARGO_TARGET_TMPDIR")).join("kale-cache").into();
        command.env("KALE_CACHE_DIR", std::env::var_os("KALE_CACHE_DIR").unwrap_or_else(own_cache));
        command.env("KUBECONFIG", self.root.path().join("kubeconfig"));
        command.env("DOCKER_CONFIG", self.root.path());
        command
            .env("KALE_S3_ACCESS_KEY_ID", "test-id")
            .env("KALE_S3_SECRET_ACCESS_KEY", "test-key");
        command.envs(self.variables.iter().cloned()).env("RUST_BACKTRACE", "1");
        command.current_dir(&self.folder).args(args).stdin(Stdio::null());
        command
    }

    /// Runs `kale-rs` to its end.
    pub fn kale(&self, args: &[&str]) -> Done {
        self.start(args).wait()
    }

    /// Starts `kale-rs` in a process group of its own, as a shell does.
    pub fn start(&self, args: &[&str]) -> Running {
        let logs = TempDir::new_in(self.root.path()).unwrap();
        let [stdout, stderr] = ["out", "err"].map(|n| File::create(logs.path().join(n)).unwrap());
        let mut command = self.command(args);
        let child = command.stdout(stdout).stderr(stderr).process_group(0).spawn().unwrap();
        Running { child, logs }
    }

    /// The command lines of the processes in this directory: steps, their children and workers.
    pub fn processes(&self) -> Vec<String> {
        let command_line = |entry: std::io::Result<fs::DirEntry>| {
            let process = entry.ok()?.path();
            fs::read_link(process.join("cwd")).ok().filter(|cwd| cwd.starts_with(&self.folder))?;
            Some(fs::read_to_string(process.join("cmdline")).ok()?.replace('\0', " "))
        };
        fs::read_dir("/proc").unwrap().filter_map(command_line).collect()
    }

    /// Waits first, since a killed process takes a moment to exit.
    #[track_caller]
    pub fn assert_no_process_is_left(&self) {
        let began = Instant::now();
        while !self.processes().is_empty() && began.elapsed() < Duration::from_secs(20) {
            std::thread::sleep(Duration::from_millis(50));
        }
        assert_eq!(self.processes(), Vec::<String>::new());
    }
}

/// A command that has been started. It is killed when dropped.
pub struct Running {
    child: Child,
    logs: TempDir,
}

impl Running {
    /// Waits until standard output or standard error contains `words`.
    #[track_caller]
    pub fn wait_for(&mut self, words: &str) {
        wait_until(words, || {
            let ended = self.child.try_wait().unwrap();
            let both = self.read("out") + &self.read("err");
            assert!(both.contains(words) || ended.is_none(), "it ended without {words:?}:\n{both}");
            both.contains(words)
        });
    }

    /// As a terminal does, this signals the command's whole process group.
    pub fn press_ctrl_c(&self) {
        rustix::process::kill_process_group(Pid::from_child(&self.child), Signal::INT).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(mut self) -> Done {
        wait_until("the command ends", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        Done { status, stdout: self.read("out"), stderr: self.read("err") }
    }

    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path().join(stream)).unwrap()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A command that has ended.
pub struct Done {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Done {
    #[track_caller]
    pub fn success(self) -> Done {
        assert!(self.status.success(), "{}:\n{}\n{}", self.status, self.stdout, self.stderr);
        self
    }

    /// Asserts that the command failed cleanly, with each of `words` in its messages.
    #[track_caller]
    pub fn failure(self, words: &[&str]) -> Done {
        let Done { status, stdout, stderr } = &self;
        assert!(matches!(status.code(), Some(1 | 2)), "{status}:\n{stdout}\n{stderr}");
        assert!(!stderr.contains("backtrace"), "{stderr}");
        self.says(words)
    }

    #[track_caller]
    pub fn says(self, words: &[&str]) -> Done {
        for words in words {
            assert!(self.stderr.contains(words), "{words:?} is not in:\n{}", self.stderr);
        }
        self
    }

    /// All of standard output, which must be one document.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.stdout, self.stderr))
    }
}

/// One key of every step in a JSON document, as an array.
pub fn of_steps(document: &Value, key: &str) -> Value {
    document["steps"].as_array().unwrap().iter().map(|step| step[key].clone()).collect()
}
