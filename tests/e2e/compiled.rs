//! `run DIR`, on what `compile` has written.

use std::fs;

use serde_json::json;

use crate::support::{Project, of_steps};

const CELLS: [(&str, &str); 4] = [
    ("pipeline-parameters", "let factor: u8 = 2;"),
    (
        "step:load",
        r#"mod data { #[derive(kale::Store)] pub struct Table { pub rows: Vec<u32> } }
        let text = std::fs::read_to_string("data/rows.txt")?;
        let table = data::Table { rows: text.lines().map(|it| it.parse().unwrap()).collect() };"#,
    ),
    (
        "step:sum",
        r#"let total = table.rows.iter().sum::<u32>() * u32::from(factor);
        std::fs::write("total.txt", total.to_string())?;"#,
    ),
    ("pipeline-metrics", "total"),
];

/// A project that has only the directory `out` of `source`, no cargo, and an empty build cache.
fn elsewhere(source: &Project) -> Project {
    let project = Project::empty();
    fs::rename(source.path("out"), project.path("out")).unwrap();
    let nowhere = project.path("nowhere").display().to_string();
    project.with_variables([("PATH", nowhere.clone()), ("KALE_CACHE_DIR", nowhere)])
}

#[test]
fn a_compiled_pipeline_runs_with_no_notebook_and_no_cargo() {
    let source = Project::new(&CELLS).with_file("data/rows.txt", "1\n2\n");
    source.kale(&["compile", "nb.ipynb", "-o", "out"]).success();
    let project = elsewhere(&source);
    drop(source);

    let run = project.kale(&["run", "out", "-p", "factor=5", "--json"]).success().json();
    assert_eq!(run["metrics"], json!({"total": 15.0}));
    assert_eq!(of_steps(&run, "joined_with"), json!([[], []]));
    assert_eq!(fs::read_to_string(project.path("out/workdir/total.txt")).unwrap(), "15");
    let resumed = project.kale(&["run", "out", "--resume", "--json"]).success().json();
    assert_eq!(of_steps(&resumed, "status"), json!(["cached", "cached"]));
    assert!(project.kale(&["runs", "out"]).success().stdout.contains(run["id"].as_str().unwrap()));
    let page = project.kale(&["report", "out", "-o", "-"]).success().stdout;
    assert!(page.contains("id='cell-2-1'") && page.contains("<a class='cached'"), "{page}");
    project.kale(&["report", "out", "--ipynb"]).failure(&["has no notebook"]);

    project.kale(&["run", "out", "-p", "factor=256"]).failure(&["cannot be `256`", "0 to 255"]);
    project.kale(&["run", "out", "-p", "fact=1"]).failure(&["no parameter `fact`; it has factor"]);
    project.kale(&["run", "out", "--pipeline-name", "x"]).failure(&["to `compile`"]);
    fs::write(project.path("out/plan.json"), r#"{"version":2}"#).unwrap();
    project.kale(&["run", "out"]).failure(&["plan.json", "has format 2", "upgrade"]);
    assert!(!project.path("nowhere").exists());
}

#[test]
fn compiling_again_updates_the_inputs_and_loses_no_other_file() {
    let project =
        Project::new(&CELLS).with_file("data/rows.txt", "1\n").with_file("data/old.txt", "");
    let compile = |folder| project.kale(&["compile", "nb.ipynb", "-o", folder, "--files", "."]);
    compile("out").success();
    fs::write(project.path("out/workdir/result.txt"), "").unwrap();
    fs::write(project.path("data/rows.txt"), "7\n").unwrap();
    fs::remove_file(project.path("data/old.txt")).unwrap();
    compile("out").success();
    assert_eq!(project.kale(&["run", "out", "--json"]).success().json()["metrics"]["total"], 14.0);
    let exists = |name| project.path("out/workdir").join(name).exists();
    assert_eq!(["result.txt", "data/old.txt", "out"].map(exists), [true, false, false]);

    fs::write(project.path("out/workdir/data/rows.txt"), "8\n").unwrap();
    assert!(compile("out").success().stderr.contains("rows.txt, so it is kept"));
    fs::remove_file(project.path("data/rows.txt")).unwrap();
    compile("out").success();
    assert_eq!(fs::read_to_string(project.path("out/workdir/data/rows.txt")).unwrap(), "8\n");

    let project = project.with_file("mine/plan.json", "my plan");
    project.kale(&["compile", "nb.ipynb", "-o", "mine"]).failure(&["would be overwritten"]);
    assert_eq!(fs::read_to_string(project.path("mine/plan.json")).unwrap(), "my plan");
}

#[test]
fn the_build_for_a_cluster_compiles_no_dependency_after_a_local_run() {
    let unique = format!("let seed = {}u64; seed", kale_core::random_number());
    let project = Project::new(&[("imports", ":dep either = \"1\""), ("step:a", &unique)]);
    project.kale(&["agent"]).success();
    project.kale(&["run", "nb.ipynb"]).success();
    let done = project.kale(&["compile", "nb.ipynb"]).success();
    let compiled = done.stderr.lines().filter_map(|line| line.trim().strip_prefix("Compiling "));
    assert_eq!(Vec::from_iter(compiled), ["the notebook"]);
}

#[test]
fn a_pipeline_is_not_replaced_while_it_runs() {
    let cell = r#"std::fs::write("started", "")?;
        while std::fs::exists("started")? { std::thread::sleep(std::time::Duration::from_millis(5)); }"#;
    let project = Project::new(&[("step:a", cell)]);
    let compile = || project.kale(&["compile", "nb.ipynb", "-o", "out"]);
    compile().success();
    std::thread::scope(|scope| {
        scope.spawn(|| project.kale(&["run", "out"]).success());
        let started = project.path("out/workdir/started");
        crate::support::wait_until("the step has started", || started.exists());
        let refused = compile();
        fs::remove_file(started).unwrap();
        refused.failure(&["a run is using this directory"]);
    });
}
