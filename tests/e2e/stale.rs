//! Attempts to get a stale result out of an earlier run. Each must give what a fresh run would.

use std::fs;

use serde_json::{Value, json};

use crate::behaviour::statuses_of;
use crate::support::{Project, ipynb, is_full, of_steps};

/// Runs with `--resume`, and returns the steps' statuses, output and reasons for running.
#[track_caller]
fn resume(project: &Project, more: &[&str]) -> (String, String, Value) {
    let run = project.kale(&[&["run", "nb.ipynb", "--resume", "--json"], more].concat());
    let run = run.success().json();
    let steps = run["steps"].as_array().unwrap().iter();
    let printed = steps.map(|step| step["stdout"].as_str().unwrap()).collect();
    (statuses_of(&run), printed, of_steps(&run, "reason"))
}

#[track_caller]
fn expect(project: &Project, more: &[&str], statuses: &str, printed: &str) -> Value {
    let found = resume(project, more);
    assert_eq!((&*found.0, &*found.1), (statuses, printed), "{}", found.2);
    found.2
}

fn write(project: &Project, name: &str, text: &str) {
    fs::create_dir_all(project.path(name).parent().unwrap()).unwrap();
    fs::write(project.path(name), text).unwrap();
}

#[test]
fn a_file_that_is_changed_in_place_is_not_taken_for_its_result() {
    let double = r#"
        let n: i32 = std::fs::read_to_string("n.txt")?.parse()?;
        std::fs::write("n.txt", (n * 2).to_string())?;"#;
    let project = Project::new(&[
        ("pipeline-parameters", "let start = 1;"),
        ("step:write", r#"std::fs::write("n.txt", start.to_string())?;"#),
        ("step:double", double),
        ("step:show", r#"print!("{}", std::fs::read_to_string("n.txt")?);"#),
    ]);
    expect(&project, &[], "rrr", "2");
    // `write` now produces exactly the bytes that `double` produced before.
    expect(&project, &["-p", "start=2"], "rrr", "4");
    expect(&project, &[], "rrc", "4");
}

#[test]
fn files_count_however_they_are_reached_but_a_later_steps_own_do_not() {
    let train = r#"
        fn read(path: String) -> String { std::fs::read_to_string(path).unwrap() }
        let text: String = names.iter().map(|name| read(name.clone())).collect();
        std::fs::create_dir_all("out")?;
        std::fs::write("out/model.txt", &text)?;"#;
    let list = r#"
        let entries = std::fs::read_dir(folder)?.map(|it| it.unwrap().path().display().to_string());
        let names = std::collections::BTreeSet::from_iter(entries);"#;
    let report = r#"
        std::fs::write("out/report.txt", format!("{note} {text}"))?;
        print!("{note}{}", std::fs::read_to_string("out/model.txt")?);"#;
    let project = Project::new(&[
        ("pipeline-parameters", r#"let folder = "../outside"; let note = 0;"#),
        ("step:list", list),
        ("step:train", train),
        ("step:report", report),
    ]);
    write(&project, "../outside/a", "a");
    expect(&project, &[], "rrr", "0a");
    expect(&project, &["-p", "note=1"], "ccr", "1a");
    project.kale(&["report"]).success();
    expect(&project, &["-p", "note=2"], "ccr", "2a");
    // Neither the list of names nor the file's size changes.
    write(&project, "../outside/a", "b");
    expect(&project, &[], "crr", "2b");
    write(&project, "../outside/c", "c");
    assert_eq!(expect(&project, &[], "rrr", "2bc")[0], "the folder `../outside` has changed");
    write(&project, "../outside/c", "c");
    expect(&project, &[], "ccc", "2bc");
    fs::remove_file(project.path("out/model.txt")).unwrap();
    assert_eq!(expect(&project, &[], "crc", "2bc")[1], "its output `out/model.txt` is gone");
    write(&project, "out/model.txt", "tampered");
    expect(&project, &[], "crc", "2bc");
}

#[test]
fn variables_processes_and_prev_tags_count() {
    let cells = [
        ("pipeline-parameters", "let row = 1;"),
        ("step:read", r#"let word = std::env::var("WORD").unwrap_or_default(); print!("{word}");"#),
        ("step:shell", "!cat .hidden"),
        ("step:insert", r#"print!("{row}");"#),
        ("step:query prev:insert", r#"print!("?");"#),
    ];
    let project = Project::new(&cells).with_file(".hidden", "a");
    expect(&project, &[], "rrrr", "a1?");
    write(&project, ".hidden", "b");
    expect(&project, &[], "crcc", "b1?");
    let project = project.with_variables([("WORD", "w".into())]);
    let reasons = expect(&project, &["-p", "row=2"], "rcrr", "wb2?");
    assert_eq!(reasons[0], "the environment variable `WORD` has changed");
    // The newer execution of `insert` may have undone the older execution's side effect.
    expect(&project, &["-p", "row=1"], "ccrr", "wb1?");
}

#[test]
fn a_folder_in_a_variable_and_a_variable_that_was_set_already_count() {
    let project = Project::new(&[
        ("step:name", r#"let folder = "images"; unsafe { std::env::set_var("WORD", "set") };"#),
        ("step:copy", "let copy = kale::Directory::copy_of(folder)?;"),
        ("step:count", r#"print!("{}", copy.read_dir()?.count());"#),
        ("step:read", r#"print!(" {}", std::env::var("WORD")?);"#),
    ]);
    write(&project, "images/a", "");
    let project = project.with_variables([("WORD", "set".into())]);
    expect(&project, &[], "rrrr", "1 set");
    let project = project.with_variables([("WORD", "other".into())]);
    assert_eq!(resume(&project, &[]).1, "1 set");
    write(&project, "images/b", "");
    assert_eq!(resume(&project, &[]).1, "2 set");
}

#[test]
fn tags_and_metadata_choose_the_steps_that_are_cached() {
    let cells =
        [("step:a cache:enabled", "let a = 1;"), ("step:b", "a"), ("step:c cache:disabled", "a")];
    let project = Project::new(&cells);
    let run = |more: &[&str]| {
        let done = project.kale(&[&["run", "nb.ipynb", "--json"], more].concat()).success();
        assert!(!done.stderr.contains("warning"), "{}", done.stderr);
        statuses_of(&done.json())
    };
    assert_eq!(
        [run(&[]), run(&[]), run(&["--no-cache"]), run(&["--cache"])],
        ["rrr", "crr", "rrr", "ccr"]
    );
    let mut notebook: Value = serde_json::from_str(&ipynb(&cells)).unwrap();
    notebook["metadata"]["kubeflow_notebook"] = json!({"enable_caching": true});
    write(&project, "nb.ipynb", &notebook.to_string());
    assert_eq!(run(&[]), "ccr");
}

/// Each edit replaces the first text with the second in every cell. Edits accumulate.
fn edit(project: &Project, cells: &[(&str, &str)], edits: &[(&str, &str, &str, &str)]) {
    let mut sources: Vec<String> = cells.iter().map(|cell| cell.1.into()).collect();
    for &(old, new, statuses, printed) in edits {
        assert!(sources.iter().any(|source| source.contains(old)), "{old}");
        sources.iter_mut().for_each(|source| *source = source.replace(old, new));
        let now: Vec<_> = cells.iter().zip(&sources).map(|(cell, it)| (cell.0, &**it)).collect();
        write(project, "nb.ipynb", &ipynb(&now));
        expect(project, &[], statuses, printed);
    }
}

#[test]
fn types_statics_and_joins_count() {
    if !is_full("editing types, statics and joined steps") {
        return;
    }
    let items = "
        struct Point { x: i32, y: i32 }
        impl std::fmt::Display for Point {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                write!(f, \"{}/{} \", self.x, self.y)
            }
        }
        static COUNT: std::sync::Mutex<i32> = std::sync::Mutex::new(10);";
    let cells = [
        ("functions", items),
        ("step:make", "let point = Point { x: 1, y: 2 }; let spare = 5; let wide = 1 << 6;"),
        ("step:show", "print!(\"{point}\");"),
        ("step:count", "*COUNT.lock().unwrap() += 1; unsafe { std::env::set_var(\"V\", \"v\") };"),
        ("step:tell", "print!(\"{}\", COUNT.lock().unwrap());"),
        ("step:last", "print!(\" {}{wide}\", std::env::var(\"V\")?);"),
    ];
    edit(
        &Project::empty(),
        &cells,
        &[
            ("", "", "rrrrr", "1/2 11 v64"),
            ("x: i32, y: i32", "y: i32, x: i32", "rrccc", "1/2 11 v64"),
            ("{}/{} ", "{}|{} ", "rrccc", "1|2 11 v64"),
            ("new(10)", "new(20)", "ccrrc", "1|2 21 v64"),
            ("\"v\"", "\"w\"", "ccrrr", "1|2 21 w64"),
            ("{wide}", "{spare}", "rcccr", "1|2 21 w5"),
            ("{spare}", "!", "ccccr", "1|2 21 w!"),
            ("{}!", "{}{spare}.", "ccccr", "1|2 21 w5."),
        ],
    );
}

#[test]
fn a_cell_that_is_put_in_above_repeats_no_untagged_step() {
    let project = Project::new(&[("", "let a = 1;"), ("", "let b = a + 1; b")]);
    expect(&project, &[], "rr", "");
    write(
        &project,
        "nb.ipynb",
        &ipynb(&[("", "0"), ("", "// One.\nlet a = 1;"), ("", "let b = a + 1; b")]),
    );
    expect(&project, &[], "rcc", "");
    let run = project.kale(&["logs", "--json"]).success().json();
    assert_eq!(run["steps"][2]["outputs"], json!([{"cell": 3, "mime": "text/plain", "data": "2"}]));
}

#[test]
fn path_dependencies_and_included_files_count() {
    if !is_full("editing a path dependency") {
        return;
    }
    let project = Project::empty();
    let manifest = |name, more| {
        format!("[package]\nname = {name:?}\nversion = \"0.1.0\"\nedition = \"2024\"\n{more}")
    };
    write(
        &project,
        "outer/Cargo.toml",
        &manifest("outer", "[dependencies]\ninner.path = \"../inner\""),
    );
    write(&project, "outer/src/lib.rs", "pub use inner::*;");
    write(&project, "inner/Cargo.toml", &manifest("inner", ""));
    write(
        &project,
        "inner/src/lib.rs",
        "pub fn word() -> &'static str { include_str!(\"../../word\") }",
    );
    write(&project, "word", "a");
    let cells = [
        ("imports", ":dep outer = { path = \"outer\" }"),
        ("step:plain", "print!(\"1\");"),
        ("step:uses", "print!(\"{}\", outer::word());"),
        ("step:late", "print!(\"x\");"),
    ];
    edit(&project, &cells, &[("", "", "rrr", "1ax"), ("\"x\"", "\"y\"", "ccr", "1ay")]);
    write(&project, "word", "b");
    expect(&project, &[], "crc", "1by");
    write(&project, "inner/src/lib.rs", "pub fn word() -> char { 'c' }");
    expect(&project, &[], "crc", "1cy");
}

fn with_job() -> Project {
    let work = r#"
        fn work(_: &mut kale::train::Worker, (n, how): (i32, u8)) -> std::io::Result<i32> {
            if how == 2 { return Err(std::io::Error::other("broken")) }
            if how == 1 { std::thread::sleep(std::time::Duration::from_secs(3600)) }
            std::fs::write("weights.txt", n.to_string())?;
            Ok(n)
        }"#;
    let finish = r#"
        if how == 1 { job.delete()? }
        let result = job.wait().unwrap_or(-1);
        job.delete()?;"#;
    let show = r#"
        let found = kale::Job::<()>::find("start")?.status()?.word();
        let weights = std::fs::read_to_string("weights.txt").unwrap_or_default();
        print!("{result} {found} {weights} {note}");"#;
    Project::new(&[
        ("pipeline-parameters", "let n = 1; let how: u8 = 0; let note = 0;"),
        ("functions", work),
        ("step:start", "let job = kale::distribute_fn(work).arg((n, how)).workers(1).start()?;"),
        ("step:finish", finish),
        ("step:show", show),
    ])
}

#[test]
fn a_job_is_reused_only_if_it_has_succeeded_and_is_whole() {
    let project = with_job();
    expect(&project, &[], "rrr", "1 succeeded 1 0");
    expect(&project, &["-p", "note=1"], "ccr", "1 succeeded 1 1");
    // The second run only reused the first run's job, so `clean` keeps the first run.
    let clean = |more: &[&str]| project.kale(&[&["clean", "--json"], more].concat()).success();
    let most = (clean(&[]).json()["left_bytes"].as_u64().unwrap() - 1).to_string();
    assert_eq!(clean(&["--max-size", &most]).says(&["needs it"]).json()["removed"], json!([]));
    expect(&project, &["-p", "n=2"], "rrr", "2 succeeded 2 1");
    // The first job has succeeded, but the second has replaced its file.
    expect(&project, &["-p", "n=1", "--cache"], "rrr", "1 succeeded 1 1");

    let last = project.kale(&["runs", "--json"]).success().json()["runs"][0]["id"].clone();
    let result = format!(".kale/runs/{}/jobs/start.1/result", last.as_str().unwrap());
    write(&project, &result, "KALEVAL, cut short");
    let reasons = expect(&project, &[], "rrr", "1 succeeded 1 1");
    assert!(reasons[0].as_str().unwrap().contains("is damaged"), "{reasons}");

    for (how, printed) in [("how=1", "-1 stopped 1 1"), ("how=2", "-1 failed 1 1")] {
        expect(&project, &["-p", how], "rrr", printed);
        let reasons = expect(&project, &["--cache"], "rrr", printed);
        assert!(reasons[0].as_str().unwrap().contains("has not succeeded"), "{reasons}");
    }
    project.assert_no_process_is_left();
}

#[test]
fn the_checkpoints_that_workers_write_do_not_repeat_the_training() {
    if !is_full("resuming a training that writes checkpoints") {
        return;
    }
    let notebook = include_str!("../fixtures/0.1.0/notebook.rs");
    let notebook = notebook.replace(".workers(1)", ".workers(1).checkpoint_dir(\"kept\")");
    let project = Project::empty().with_file("nb.rs", &notebook);
    let run =
        || statuses_of(&project.kale(&["run", "nb.rs", "--resume", "--json"]).success().json());
    assert_eq!([run(), run()], ["rrr", "ccc"]);
    fs::remove_dir_all(project.path("kept")).unwrap();
    assert!(run().starts_with('r') && project.path("kept").exists());
}
