//! The local engine: the behaviour suite, signals, the terminal, and jobs that no step waits for.

use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use rustix::process::Signal;
use rustix::pty;
use serde_json::json;

use crate::behaviour::{Place, suite};
use crate::support::{Project, of_steps, wait_until};

fn place() -> Place {
    let assert_all_is_still = Box::new(Project::assert_no_process_is_left);
    Place { project: Place::project(), engine: "local", assert_all_is_still }
}

suite!(place(), slow: false);

#[test]
fn one_step_at_a_time_can_be_asked_for() {
    let done = place().run(&["--parallel", "1"]).success();
    let at = |words| done.stderr.find(words).unwrap();
    assert!(at("Finished left") < at("Started right"), "{}", done.stderr);
}

#[test]
fn a_pipe_gets_plain_lines_with_results_apart_from_progress() {
    let done = Place::project().kale(&["run", "nb.rs"]).success();
    assert!(done.stdout.starts_with("load   | plain\n"), "{}", done.stdout);
    assert!(done.stdout.ends_with("report | 6\nscore = 6\n"), "{}", done.stdout);
    assert!(!done.stderr.contains(['\x1b', '\r']), "{:?}", done.stderr);
    done.says(&["Started load", "right  | a warning", "[text/html", "Succeeded run", "4 steps"]);
}

#[test]
fn a_run_outlasts_the_reader_of_its_output() {
    let place = place();
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = place.project.command(&["run", "nb.rs"]);
    assert!(command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().success());
    assert_eq!(place.newest_run()["metrics"], json!({"score": 6.0}));
}

#[test]
fn a_terminal_gets_a_moving_line_that_is_gone_at_the_end() {
    let terminal = pty::openpt(pty::OpenptFlags::RDWR | pty::OpenptFlags::CLOEXEC).unwrap();
    pty::unlockpt(&terminal).unwrap();
    let name = pty::ptsname(&terminal, Vec::new()).unwrap().into_string().unwrap();
    let screen = File::options().write(true).open(name).unwrap();
    let project = Place::project();
    let mut command = project.command(&["run", "nb.rs", "-p", "nap=1"]);
    command.env("TERM", "xterm").env_remove("NO_COLOR").stdout(Stdio::null()).stderr(screen);
    let mut child = command.spawn().unwrap();
    drop(command);
    let mut bytes = Vec::new();
    // A terminal whose other side has closed gives an error, not an end of file.
    let _ = File::from(terminal).read_to_end(&mut bytes);
    assert!(child.wait().unwrap().success());

    let raw = String::from_utf8(bytes).unwrap();
    let drawn = console::strip_ansi_codes(&raw);
    let moving =
        |line: &str| line.contains("Running") && line.contains("/4") && line.contains("right");
    assert!(drawn.split(['\r', '\n']).any(moving), "{drawn}");
    const ERASE_LINE: &str = "\x1b[2K";
    let left = |line: &str| line.rsplit(ERASE_LINE).next().unwrap().to_owned();
    let screen = raw.lines().map(left).collect::<Vec<_>>().join("\n");
    let screen = console::strip_ansi_codes(&screen);
    assert!(screen.contains("Finished report") && !screen.contains("Running"), "{screen}");
}

/// A project whose step starts a child, and a daemon that has left its process group and its
/// parent.
fn with_children() -> Project {
    let code = r#"
        use std::process::Command;
        Command::new("sleep").arg("3600").spawn()?;
        if daemon { Command::new("setsid").args(["--fork", "sleep", "3600"]).status()?; }
        println!("all are up");
        std::thread::sleep(std::time::Duration::from_secs(nap));"#;
    let parameters = "let daemon = false; let nap: u64 = 3600;";
    Project::new(&[("pipeline-parameters", parameters), ("step:serve", code)])
}

#[test]
fn ctrl_c_and_sigterm_leave_no_process_behind() {
    let project = with_children();
    for code in [130, 143] {
        let mut run = project.start(&["run", "nb.ipynb", "--json", "-p", "daemon=true"]);
        run.wait_for("all are up");
        assert_eq!(project.processes().len(), 4, "{:?}", project.processes());
        if code == 130 {
            run.press_ctrl_c()
        } else {
            run.signal(Signal::TERM)
        }
        let done = run.wait();
        assert_eq!((done.status.code(), &done.json()["status"]), (Some(code), &json!("cancelled")));
        project.assert_no_process_is_left();
    }
}

#[test]
fn a_killed_run_takes_its_steps_along_and_is_listed_as_failed() {
    let project = with_children();
    let mut run = project.start(&["run", "nb.ipynb"]);
    run.wait_for("all are up");
    run.signal(Signal::KILL);
    run.wait();
    project.assert_no_process_is_left();
    let run = project.kale(&["logs", "--json"]).success().says(&["was killed"]).json();
    assert_eq!(run["status"], "failed");
    assert_eq!(of_steps(&run, "stdout"), json!(["all are up\n"]));
}

#[test]
fn what_a_cell_leaves_running_ends_with_the_run() {
    let project = with_children();
    project.kale(&["run", "nb.ipynb", "-p", "nap=0"]).success();
    project.assert_no_process_is_left();
}

#[test]
fn sigterm_during_a_build_ends_the_build() {
    // A stand-in for cargo, which never finishes.
    let project = Project::new(&[("", "1")]);
    let (folder, cargo) = (project.path(""), project.path("cargo"));
    std::os::unix::fs::symlink(
        crate::support::repository().join("tests/stand_ins/cargo.sh"),
        &cargo,
    )
    .unwrap();
    let project = project.with_variables([
        ("CARGO", cargo.display().to_string()),
        ("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap())),
        ("KALE_CACHE_DIR", folder.join("cache").display().to_string()),
    ]);
    let run = project.start(&["run", "nb.ipynb"]);
    wait_until("cargo runs", || project.processes().iter().any(|line| line.starts_with("sleep")));
    run.signal(Signal::TERM);
    assert_eq!(run.wait().status.code(), Some(143));
    project.assert_no_process_is_left();
}

#[test]
fn a_detached_run_outlives_its_command_and_can_be_cancelled() {
    let project = with_children();
    let run = project.kale(&["run", "nb.ipynb", "--detach", "--json"]).success().json();
    assert_eq!(run["status"], "running");
    let id = run["id"].as_str().unwrap();
    project.start(&["logs", "--follow", id]).wait_for("all are up");
    let run = project.kale(&["cancel", id, "--json"]).success().json();
    assert_eq!(run["status"], "cancelled");
    assert_eq!(of_steps(&run, "stdout"), json!(["all are up\n"]));
    project.assert_no_process_is_left();
}

#[test]
fn a_directory_is_handed_on_with_what_each_step_has_put_in_it() {
    let make = r#"
        let dir = kale::Directory::new()?;
        std::fs::create_dir_all(dir.join("empty"))?;
        std::fs::write(dir.join("a b.txt"), "one")?;
        eprint!("{}", dir.display());"#;
    let read = r#"
        let text = |name| std::fs::read_to_string(dir.join(name)).unwrap();
        print!("{} {} {}", text("a b.txt"), text("c"), dir.join("empty").is_dir());"#;
    let add = r#"std::fs::write(dir.join("c"), "two")?;"#;
    let project = Project::new(&[("step:make", make), ("step:add", add), ("step:read", read)]);
    let run = project.kale(&["run", "nb.ipynb", "--json"]).success().json();
    assert_eq!(of_steps(&run, "joined_with"), json!([[], [], []]));
    assert_eq!(run["steps"][2]["stdout"], "one two true");
    assert!(!std::path::Path::new(run["steps"][0]["stderr"].as_str().unwrap()).exists());
}
