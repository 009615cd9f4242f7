//! Tests of local jobs. Each call is made from a separate process, as in a pipeline's steps.

use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};

/// A run, whose owner is a process that the test can end.
struct Run {
    folder: tempfile::TempDir,
    owner: Child,
}

impl Run {
    /// Starts a job, whose workers print their lines and then wait for [`Run::release`].
    fn with_job(workers: usize, behaviour: &str) -> Run {
        let owner = Command::new("sleep").arg("600").spawn().unwrap();
        let run = Run { folder: tempfile::tempdir().unwrap(), owner };
        fs::create_dir(run.folder.path().join("tmp")).unwrap();
        run.succeeds(&["do", "start", &workers.to_string(), behaviour]);
        eventually("all workers have started", || run.processes().len() == 3 * workers);
        run
    }

    fn command(&self, args: &[&str]) -> Command {
        let program = env::current_exe().unwrap().with_file_name("../examples/stand-in-program");
        assert!(program.exists(), "run `cargo test -p kale-agent` with no `--test`");
        let mut command = Command::new(program);
        command.args(args).env("KALE_RUN_ID", "run").env("KALE_RUN_STORE", self.folder.path());
        command.env("KALE_AGENT", env!("CARGO_BIN_EXE_kale-agent"));
        command.env("KALE_RUN_OWNER_PID", self.owner.id().to_string());
        command.env("TMPDIR", self.folder.path().join("tmp")).env_remove("KALE_POD_NAME");
        command.env_remove("KUBERNETES_SERVICE_HOST").env_remove("KUBERNETES_SERVICE_PORT");
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Reads both pipes to their end, so this call hangs if a job keeps either pipe open.
    fn output(&self, args: &[&str]) -> Output {
        finish(self.command(args).spawn().unwrap())
    }

    fn succeeds(&self, args: &[&str]) -> String {
        let Output { status, stdout, stderr } = self.output(args);
        assert!(status.success(), "{args:?}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    fn fails(&self, args: &[&str]) -> String {
        let output = self.output(args);
        assert!(!output.status.success(), "{args:?} has succeeded");
        String::from_utf8(output.stderr).unwrap()
    }

    fn release(&self) {
        fs::write(self.folder.path().join("gate"), "").unwrap();
    }

    /// Three process ids for each worker: the supervisor, the worker and the worker's child.
    fn processes(&self) -> Vec<i32> {
        let files = fs::read_dir(self.folder.path().join("processes")).into_iter().flatten();
        let mut files: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
        files.retain(|path| path.extension().is_none_or(|end| end != "kale-partial"));
        files.sort();
        let texts: Vec<_> = files.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
        texts.iter().flat_map(|text| text.split(' ')).map(|id| id.parse().unwrap()).collect()
    }

    fn assert_nothing_is_left(&self) {
        eventually("no process is left", || !self.processes().into_iter().any(is_alive));
        eventually("no file is left", || is_empty(&self.folder.path().join("tmp")));
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = (self.owner.kill(), self.owner.wait());
    }
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).unwrap().next().is_none()
}

/// A zombie counts as dead, since a container's PID 1 may never reap it.
fn is_alive(id: i32) -> bool {
    let state = fs::read_to_string(format!("/proc/{id}/stat")).unwrap_or_default();
    test_kill_process(Pid::from_raw(id).unwrap()).is_ok() && !state.contains(") Z ")
}

fn kill(id: i32) {
    kill_process(Pid::from_raw(id).unwrap(), Signal::KILL).unwrap();
}

fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "timed out until {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

fn finish(step: Child) -> Output {
    let reader = thread::spawn(|| step.wait_with_output().unwrap());
    eventually("the step has ended", || reader.is_finished());
    reader.join().unwrap()
}

fn lines_of(rank: usize, log: &str) -> Vec<String> {
    let mark = format!("[rank {rank}] ");
    log.lines().filter_map(|line| line.strip_prefix(&mark)).map(String::from).collect()
}

#[test]
fn every_call_can_be_repeated_even_after_deletion() {
    let run = Run::with_job(3, "succeed");
    assert_eq!(run.succeeds(&["do", "status"]), "running\n");
    let follower = run.command(&["do", "logs"]).spawn().unwrap();
    run.release();
    let live = String::from_utf8(finish(follower).stdout).unwrap();
    let mut expected: Vec<_> = (0..100).map(|line| format!("line {line}")).collect();
    expected.push("no line break".into());
    (0..3).for_each(|rank| assert_eq!(lines_of(rank, &live), expected));

    for _ in 0..2 {
        assert_eq!(run.succeeds(&["do", "wait"]), "3\n");
        assert_eq!(run.succeeds(&["do", "logs"]), live);
        assert_eq!(run.succeeds(&["do", "status"]), "succeeded\n");
        run.succeeds(&["do", "delete"]);
    }
    run.assert_nothing_is_left();
}

#[test]
fn a_failing_worker_is_named_with_its_last_lines_and_ends_the_others() {
    for (behaviour, cause, last) in [
        ("panic", "rank 1 panicked", "the loss is NaN"),
        ("abort", "rank 1 crashed", "line 99"),
        ("blame", "rank 1 ended with an error", "the file is missing"),
    ] {
        let run = Run::with_job(3, behaviour);
        run.release();
        let error = run.fails(&["do", "wait"]);
        assert!(error.starts_with(&format!("job `job` failed: {cause}")), "{error}");
        assert!(error.contains(last) && !error.contains("line 50"), "{error}");
        run.assert_nothing_is_left();
        run.succeeds(&["do", "delete"]);
        assert_eq!(run.fails(&["do", "wait"]), error);
        assert_eq!(lines_of(2, &run.succeeds(&["do", "logs"])).len(), 100);
    }
}

#[test]
fn an_exit_without_a_result_is_no_success() {
    let run = Run::with_job(1, "exit");
    run.release();
    assert!(run.fails(&["do", "wait"]).contains("rank 0 exited before its function had returned"));
}

#[test]
fn a_killed_worker_or_supervisor_fails_the_job() {
    for (process, cause) in [(4, "rank 1 was killed"), (0, "rank 0 was lost")] {
        let run = Run::with_job(2, "hang");
        kill(run.processes()[process]);
        let error = run.fails(&["do", "wait"]);
        assert!(error.contains(cause), "{error}");
        run.assert_nothing_is_left();
    }
}

#[test]
fn deleting_a_running_job_stops_it_and_wakes_its_followers() {
    let run = Run::with_job(2, "hang");
    let waiter = run.command(&["do", "wait"]).spawn().unwrap();
    run.succeeds(&["do", "delete"]);
    let error = String::from_utf8(finish(waiter).stderr).unwrap();
    assert_eq!(error, "job `job` was stopped before it finished: it was deleted\n");
    assert_eq!(lines_of(1, &run.succeeds(&["do", "logs"])).len(), 100);
    run.assert_nothing_is_left();
}

#[test]
fn a_job_ends_with_its_run() {
    let mut run = Run::with_job(2, "hang");
    run.owner.kill().unwrap();
    run.assert_nothing_is_left();
    assert_eq!(run.succeeds(&["do", "status"]), "stopped: its run has ended\n");

    let run = Run::with_job(2, "hang");
    run.succeeds(&["do", "end-all"]);
    run.assert_nothing_is_left();
}

#[test]
fn a_run_takes_the_outcome_of_a_job_that_no_step_waited_for() {
    let run = Run::with_job(2, "panic");
    run.release();
    assert!(run.fails(&["do", "wait-all"]).contains("rank 1 panicked"));
    // A step that has received the failure may have handled it.
    run.fails(&["do", "wait"]);
    run.succeeds(&["do", "wait-all"]);
}

#[test]
fn a_retried_step_takes_up_only_the_same_job_and_only_if_it_has_not_failed() {
    let run = Run::with_job(2, "panic");
    let first = run.processes();
    let again = run.output(&["do", "start", "2", "panic"]);
    assert!(String::from_utf8_lossy(&again.stderr).contains("is reused"));
    run.release();
    run.fails(&["do", "wait"]);
    assert_eq!(run.processes(), first);

    run.succeeds(&["do", "start", "2", "panic"]);
    run.fails(&["do", "wait"]);
    assert!(run.processes().len() > first.len());
    run.succeeds(&["do", "start", "2", "succeed"]);
    assert_eq!(run.succeeds(&["do", "wait"]), "2\n");
}

#[test]
fn a_pod_never_falls_back_on_local_workers() {
    let run = Run::with_job(1, "hang");
    let step = run.command(&["do", "start", "2", "hang"]).env("KALE_POD_NAME", "pod").spawn();
    let error = String::from_utf8(finish(step.unwrap()).stderr).unwrap();
    assert!(error.contains("this pod cannot reach the Kubernetes API"), "{error}");
}
