//! `check`, `graph`, `compile`, `runs` and `logs`, and what a second build costs.

use std::fs;

use serde_json::{Value, json};

use crate::behaviour::Place;
use crate::support::{Done, Project, ipynb, of_steps};

#[test]
fn check_gives_the_data_flow() {
    let project = Project::new(&[
        ("pipeline-parameters", "let n: u8 = 2;"),
        ("step:load", "let data = vec![n];"),
        ("", "let other = 1;"),
        ("step:show", r#"println!("{data:?}");"#),
    ]);
    let plan = project.kale(&["check", "nb.ipynb", "--json"]).success().json();
    assert_eq!((&plan["name"], &plan["diagnostics"]), (&json!("nb"), &json!([])));
    assert_eq!(plan["parameters"][0]["type"], "u8");
    assert_eq!(of_steps(&plan, "cells"), json!([[2, 3], [4]]));
    assert_eq!(of_steps(&plan, "needs"), json!([[], ["load"]]));
    assert_eq!(of_steps(&plan, "inputs"), json!([["n"], ["data"]]));
    assert_eq!(of_steps(&plan, "outputs"), json!([["data"], []]));

    let text = project.kale(&["check", "--nb", "nb.ipynb", "--pipeline_name", "other"]).stdout;
    assert!(text.starts_with("other: 2 steps") && text.contains("load  2-3"), "{text}");
}

#[test]
fn graph_labels_its_edges_in_every_format() {
    let project = Project::new(&[
        ("step:write", r#"std::fs::write("out.txt", "")?; let size = 0;"#),
        ("step:read", r#"assert_eq!(std::fs::read("out.txt")?.len(), size);"#),
    ]);
    for format in ["terminal", "mermaid", "dot", "svg"] {
        let picture = project.kale(&["graph", "nb.ipynb", "--format", format]).success().stdout;
        assert!(picture.contains("size, out.txt") && picture.contains("provisional"), "{picture}");
    }
    project.kale(&["graph", "nb.ipynb", "-o", "graph.svg"]).success();
    assert!(fs::read_to_string(project.path("graph.svg")).unwrap().starts_with("<svg"));
    project.kale(&["graph", "nb.ipynb", "-o", "graph.png"]).failure(&["--format"]);
    project
        .kale(&["graph", "nb.ipynb", "-f", "dot", "-o", "nb.ipynb"])
        .failure(&["is the notebook"]);
}

fn compiled(done: &Done) -> Vec<&str> {
    done.stderr.lines().filter_map(|line| line.trim().strip_prefix("Compiling ")).collect()
}

#[test]
fn only_an_edit_compiles_and_then_only_the_notebook_s_crate() {
    // No earlier test run can have left these sources' builds in the cache.
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_micros();
    let notebook = |number: u128| {
        let shared = format!("let shared = std::rc::Rc::new({number}u128);");
        ipynb(&[("step:a", &shared), ("step:b", r#"println!("{shared}");"#)])
    };
    let project = Project::empty().with_file("nb.ipynb", &notebook(now));
    let run = |project: &Project| project.kale(&["run", "nb.ipynb", "--json"]).success();
    let first = run(&project);
    assert_ne!(compiled(&first).len(), 0);
    assert_eq!(of_steps(&first.json(), "joined_with"), json!([["b"], ["a"]]));
    assert_eq!(compiled(&run(&project)), Vec::<&str>::new());
    let picture = project.kale(&["graph", "nb.ipynb"]).success().stdout;
    assert!(picture.contains("joined with a") && !picture.contains("provisional"), "{picture}");

    let project = project.with_file("nb.ipynb", &notebook(now + 1));
    assert_eq!(project.kale(&["check", "nb.ipynb", "--json"]).json()["provisional"], true);
    let edited = run(&project);
    assert_eq!(compiled(&edited).len(), 1, "{}", edited.stderr);
    assert_eq!(edited.json()["steps"][1]["stdout"], format!("{}\n", now + 1));
}

#[test]
fn compile_needs_no_settings_and_keeps_other_files() {
    let project = Place::project();
    fs::create_dir(project.path("out")).unwrap();
    let project = project.with_file("out/mine.txt", "mine");
    project.kale(&["compile", "nb.rs", "-o", "out"]).success().says(&["localhost/"]);
    let read = |name: &str| fs::read_to_string(project.path("out").join(name)).unwrap();
    let pipeline = read("pipeline.yaml");
    let parsed: Vec<Value> = serde_saphyr::from_multiple(&pipeline).unwrap();
    assert_eq!(parsed[0]["root"]["dag"]["tasks"].as_object().unwrap().len(), 4);
    assert_eq!(
        serde_saphyr::from_str::<Value>(&read("workflow.yaml")).unwrap()["kind"],
        "Workflow"
    );
    assert!(read("crate/Cargo.toml").contains("[package]"));
    let program = std::process::Command::new(project.path("out/program")).output().unwrap();
    assert!(String::from_utf8_lossy(&program.stderr).contains("compiled notebook"));

    project.kale(&["--nb", "nb.rs", "--output_path", "out"]).success();
    assert_eq!((read("pipeline.yaml"), read("mine.txt")), (pipeline, "mine".into()));
}

#[test]
fn runs_and_logs_find_runs_from_any_folder() {
    let project = Place::project();
    let run = |count| project.kale(&["run", "nb.rs", "--json", "-p", count]).success().json();
    let (older, newer) = (run("count=2"), run("count=4"));
    let older = older["id"].as_str().unwrap();
    fs::create_dir(project.path("below")).unwrap();
    let from_below = |args| {
        let output = project.command(args).current_dir(project.path("below")).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let table = from_below(&["runs", "../nb.rs"]);
    let rows: Vec<&str> = table.lines().skip(1).collect();
    assert!(rows[0].starts_with(newer["id"].as_str().unwrap()), "{table}");
    assert!(rows[1].contains("count=2") && rows[1].ends_with("score=2.5"), "{table}");
    assert_eq!(from_below(&["runs", "--in", "..", "nb.rs"]), table);
    let listed = &project.kale(&["runs", "--json"]).success().json()["runs"][0];
    assert!(newer["seconds"].is_number() && listed["seconds"] == newer["seconds"], "{listed}");
    let args = ["logs", older, "--in", "..", "--step", "report"];
    assert_eq!(from_below(&args), "report | 2.5\nscore = 2.5\n");
    project.kale(&["logs", "--step", "lod"]).failure(&["no step `lod`", "load"]);
}
