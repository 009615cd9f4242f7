//! Fault injection for local runs, and the invariants that must hold afterwards.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::behaviour::{id_of, statuses_of};
use crate::support::{Project, is_full, of_steps, skipped, wait_until};

const SUM: f64 = 500_000.0 * 2.0 + 7.0;

/// A project whose values take a while to store. With `job`, one value comes from a job.
fn project(job: bool) -> Project {
    let work = "fn work(_: &mut kale::train::Worker, n: u64) -> Result<u64, String> { Ok(n) }
                let job = kale::distribute_fn(work).arg(7).workers(2).start()?;";
    let add = r#"
        println!("adding");
        std::thread::sleep(std::time::Duration::from_secs(nap));
        let sum = twice.iter().sum::<u64>() + extra;"#;
    Project::new(&[
        ("pipeline-parameters", "let size: usize = 500_000; let nap: u64 = 0;"),
        ("step:make", r#"let ones = vec![1u64; size]; println!("made");"#),
        ("step:start", if job { work } else { "let extra: u64 = 7;" }),
        ("step:double", "let twice: Vec<u64> = ones.iter().map(|it| it * 2).collect();"),
        ("step:wait", if job { "let extra = job.wait()?;" } else { "" }),
        ("step:add", add),
        ("pipeline-metrics", "sum"),
    ])
}

fn run(project: &Project, more: &[&str]) -> Value {
    project.kale(&[&["run", "nb.ipynb", "--json"], more].concat()).success().json()
}

fn listed(project: &Project) -> Vec<Value> {
    let done = project.kale(&["runs", "--json", "-n", "1000"]).success();
    assert_eq!(done.stderr, "");
    done.json()["runs"].as_array().unwrap().clone()
}

fn file_of(project: &Project, run: &Value, name: &str) -> PathBuf {
    project.path(".kale/runs").join(id_of(run)).join(name)
}

/// The ids of the processes in the project's directory, all of which this test has started.
fn pids(project: &Project) -> Vec<Pid> {
    let own = |entry: fs::DirEntry| {
        fs::read_link(entry.path().join("cwd")).ok().filter(|cwd| *cwd == project.path(""))?;
        Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(own).collect()
}

#[test]
fn after_kill_9_at_any_moment_resuming_gives_the_right_result() {
    let project = project(true);
    let first = run(&project, &[]);
    let began = Instant::now();
    run(&project, &[]);
    let length = began.elapsed();
    for round in 0..if is_full("most rounds of kill -9") { 60 } else { 8 } {
        let random = RandomState::new().hash_one(round);
        let (moment, size) = (length.mul_f64((random % 1000) as f64 / 900.0), 500_000 + round);
        let size_is = format!("size={size}");
        let killed = project.start(&["run", "nb.ipynb", "-p", &size_is]);
        std::thread::sleep(moment);
        // Alternately kill the command, and a random process among the command, steps and workers.
        let others = pids(&project);
        match others.get((random >> 32) as usize % others.len().max(1)) {
            Some(&pid) if round % 2 == 1 => _ = kill_process(pid, Signal::KILL),
            _ => killed.signal(Signal::KILL),
        }
        killed.wait();
        project.assert_no_process_is_left();
        assert!(listed(&project).iter().all(|run| run["status"] != "running"));
        let resumed = run(&project, &["--resume", "-p", &size_is]);
        assert_eq!(resumed["metrics"]["sum"], SUM + 2.0 * f64::from(round), "after {moment:?}");
    }
    assert_eq!(project.kale(&["logs", id_of(&first), "--json"]).success().json(), first);
}

#[test]
fn a_run_is_resumed_after_ctrl_c_but_not_while_it_runs() {
    let project = project(false);
    let mut first = project.start(&["run", "nb.ipynb", "-p", "nap=3600"]);
    first.wait_for("adding");
    project.kale(&["run", "nb.ipynb", "--resume"]).failure(&["has not ended"]);
    first.press_ctrl_c();
    first.wait();
    let resumed = run(&project, &["--resume", "-p", "nap=0"]);
    assert_eq!((&*statuses_of(&resumed), &resumed["metrics"]["sum"]), ("ccccr", &json!(SUM)));
}

#[test]
fn a_damaged_truncated_or_missing_part_of_a_result_is_made_again() {
    type Damage = fn(&Path);
    let flip: Damage = |path| {
        let mut bytes = fs::read(path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(path, bytes).unwrap();
    };
    let cut: Damage = |path| fs::write(path, &fs::read(path).unwrap()[..20]).unwrap();
    let remove: Damage = |path| fs::remove_file(path).unwrap();
    let project = project(false);
    let mut last = run(&project, &[]);
    for (name, damage, reason) in [
        ("values/ones_2", flip, "its stored value `ones` is damaged"),
        ("values/ones_2", cut, "its stored value `ones` is damaged"),
        ("values/ones_2", remove, "its stored value `ones` is gone"),
        ("results/make.events", flip, "its stored log is damaged"),
        ("results/make.json", cut, "is damaged"),
    ] {
        damage(&file_of(&project, &last, name));
        if name.starts_with("values") {
            project
                .kale(&["runs", "get", id_of(&last), "ones", "-o", "x"])
                .failure(&["`ones` of the run"]);
            project.kale(&["run", "nb.ipynb", "--step", "double"]).failure(&[reason, "--resume"]);
            assert!(!project.path("x").exists());
        }
        last = run(&project, &["--resume"]);
        assert_eq!((&*statuses_of(&last), &last["metrics"]["sum"]), ("rcccc", &json!(SUM)));
        assert!(last["steps"][0]["reason"].as_str().unwrap().contains(reason), "{last:#}");
    }
}

#[test]
fn two_runs_of_one_notebook_at_once_keep_apart() {
    let project = project(false);
    run(&project, &[]);
    let sizes = [10, 20, 10, 20];
    let start = |size| {
        project.start(&["run", "nb.ipynb", "--json", "--cache", "-p", &format!("size={size}")])
    };
    for _ in 0..2 {
        for (running, size) in sizes.map(start).into_iter().zip(sizes) {
            assert_eq!(running.wait().success().json()["metrics"]["sum"], f64::from(2 * size + 7));
        }
    }
    assert_eq!(listed(&project).len(), 9);
}

#[test]
fn a_file_that_two_runs_wrote_at_once_is_the_result_of_neither() {
    // A hidden file releases the step. Its name appears nowhere in the source.
    let code = r#"
        std::fs::write("model.txt", word)?;
        println!("written");
        while !std::fs::exists(String::from_iter(['.', 'g']))? {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }"#;
    let parameters = r#"let word = "one";"#;
    let project = Project::new(&[("pipeline-parameters", parameters), ("step:write", code)]);
    let both = ["word=one", "word=two"].map(|word| {
        let mut running = project.start(&["run", "nb.ipynb", "-p", word]);
        running.wait_for("written");
        running
    });
    fs::write(project.path(".g"), "").unwrap();
    both.into_iter().for_each(|running| drop(running.wait().success()));
    let again = run(&project, &["--cache"]);
    assert!(again["steps"][0]["reason"].as_str().unwrap().contains("another run"), "{again:#}");
    assert_eq!(fs::read_to_string(project.path("model.txt")).unwrap(), "one");
}

#[test]
fn a_full_disk_loses_nothing_and_the_run_is_resumed_once_there_is_room() {
    let project = project(false);
    // A small file system in its own mount namespace, which `.kale` links into.
    let disk = tempfile::tempdir().unwrap();
    let script = "mount -t tmpfs -o size=24m none \"$0\" && touch \"$0/ready\" && cat";
    let mut holder = Command::new("unshare");
    holder.args(["-Urm", "sh", "-c", script]).arg(disk.path()).stdin(Stdio::piped());
    let Ok(mut holder) = holder.spawn() else { return skipped("a full disk: no `unshare`") };
    let inside = PathBuf::from(format!("/proc/{}/root{}", holder.id(), disk.path().display()));
    wait_until("it is mounted", || {
        inside.join("ready").exists() || holder.try_wait().unwrap().is_some()
    });
    if holder.try_wait().unwrap().is_some() {
        return skipped("a full disk: a mount namespace cannot be made");
    }
    std::os::unix::fs::symlink(&inside, project.path(".kale")).unwrap();
    let first = run(&project, &["-p", "size=10"]);

    // Free space grows from zero, so that each value in turn is the one that does not fit.
    let mut causes = String::new();
    for room in [0, 8 << 10, 40 << 10, 60 << 10, 1 << 20, 5 << 20] {
        fs::write(inside.join("spare"), vec![1; room]).unwrap();
        assert!(fs::write(inside.join("filler"), vec![1; 24 << 20]).is_err());
        fs::remove_file(inside.join("spare")).unwrap();
        causes += &project.kale(&["run", "nb.ipynb"]).failure(&["No space left"]).stderr;
        assert!(listed(&project).iter().all(|run| run["status"] != "running"));
        assert_eq!(project.kale(&["logs", id_of(&first), "--json"]).success().json(), first);

        fs::remove_file(inside.join("filler")).unwrap();
        let resumed = run(&project, &["--resume", "-p", "size=500000"]);
        assert_eq!(resumed["metrics"]["sum"], SUM);
        for run in listed(&project).iter().filter(|run| run["id"] != first["id"]) {
            fs::remove_dir_all(file_of(&project, run, "")).unwrap();
        }
    }
    for cause in ["cannot be recorded", "cannot store `ones`", "cannot store `twice`"] {
        assert!(causes.contains(cause), "{cause} is not in:\n{causes}");
    }
    drop(holder.stdin.take());
    holder.wait().unwrap();
}

#[test]
fn clean_spares_a_live_run_and_the_one_that_it_resumes() {
    let project = project(false);
    let [old, resumed] = [(); 2].map(|()| run(&project, &[]));
    let mut live = project.start(&["run", "nb.ipynb", "--resume", "-p", "nap=3600"]);
    live.wait_for("adding");
    let clean = |more: &[&str]| {
        project.kale(&[&["clean", "--json", "--max-size", "0"], more].concat()).success()
    };
    assert_eq!(clean(&["--dry-run"]).json()["removed"], json!([old["id"]]));
    assert_eq!(listed(&project).len(), 3);
    assert_eq!(
        clean(&[]).says(&["it is running", "needs it"]).json()["removed"],
        json!([old["id"]])
    );
    assert!(file_of(&project, &resumed, "values/ones_2").exists());
    project.kale(&["cancel"]).success();
    live.wait();

    assert_eq!(clean(&["--older-than", "0s"]).json()["left_bytes"], 0);
    assert_eq!(fs::read_dir(project.path(".kale/cache/keys")).unwrap().count(), 0);
    assert_eq!(statuses_of(&run(&project, &["--cache"])), "rrrrr");
    project.kale(&["clean", "--older-than", "soon"]).failure(&["such as 30d"]);
}

#[test]
fn a_time_out_ends_the_whole_tree_and_each_retry_waits_longer() {
    let hang = r#"
        std::process::Command::new("setsid").args(["--fork", "sleep", "3600"]).status()?;
        std::process::Command::new("sleep").arg("3600").status()?;"#;
    let other = "std::thread::sleep(std::time::Duration::from_secs(3600));";
    let project = Project::new(&[("step:hang timeout:1 retry:2", hang), ("step:other", other)]);
    let mut running = project.start(&["run", "nb.ipynb", "--json"]);
    running.wait_for("again in 2 s");
    // The run is still active, so only the timeout can have ended the step's processes.
    wait_until("the third attempt has timed out", || {
        let step = &project.kale(&["logs", "--json"]).json()["steps"][0];
        step["attempts"] == 3 && step["status"] == "failed"
    });
    wait_until("no `sleep` is left", || {
        project.processes().iter().all(|it| !it.starts_with("sleep"))
    });
    running.press_ctrl_c();
    let done = running.wait().says(&["again in 1 s", "timed out after 1 s"]);
    assert_eq!(of_steps(&done.json(), "attempts"), json!([3, 1]));
}
