//! `report`, and the page that a step writes for KFP. The browser's view is in the jupyter tier.

use std::fs;

use serde_json::{Value, json};

use crate::behaviour::Place;
use crate::support::{Project, ipynb, repository};

const MARKUP: &str = "<b>\"x\"</b>";

fn notebook(project: &Project) -> Vec<Value> {
    let written = project.kale(&["report", "--ipynb", "-o", "-"]).success().json();
    written["cells"].as_array().unwrap().clone()
}

fn between<'a>(text: &'a str, from: &str, to: &str) -> &'a str {
    text.split_once(from).and_then(|(_, rest)| rest.split(to).next()).expect(text)
}

#[test]
fn the_page_shows_the_run_as_it_was() {
    let project = Place::project();
    let text = format!("text={MARKUP}");
    project.kale(&["run", "nb.rs", "-p", "failures=1", "-p", &text]).success();
    let project = project.with_file("nb.rs", "// %%\nlet edited_since = 1;");
    let name = project.kale(&["report"]).success().stdout;
    let page = fs::read_to_string(project.path(name.trim())).unwrap();

    assert!(
        !page.contains("edited_since") && !page.contains("<b>\"x") && !page.contains("<script")
    );
    assert!(page.contains("<dt>score</dt><dd title='6'>6</dd>"), "{page}");
    assert_eq!(between(&page, "<svg", "</svg>").matches("<a class='succeeded'").count(), 4);
    let bars = between(between(&page, "<span>left</span>", "\n"), "'track'>", "</div>");
    assert!(
        bars.starts_with("<span class='failed'") && bars.contains("class='succeeded'"),
        "{bars}"
    );
    let cell = |number| between(&page, &format!("id='cell-{number}'"), "</article>");
    assert!(cell(2).contains("'stdout'>\n&lt;b&gt;&quot;x&quot;&lt;/b&gt;\n"), "{}", cell(2));
    assert!(cell(3).contains("attempt 2\n") && !cell(3).contains("attempt 1\n"));
    assert!(cell(4).contains("<iframe sandbox=''") && cell(4).contains("&lt;b&gt;6&lt;/b&gt;"));
    assert!(cell(6).contains("'stdout'>\n6\n") && !cell(5).contains("'stdout'"));

    project.kale(&["report", "-o", "nb.rs"]).failure(&["is the notebook itself"]);
    project.kale(&["report", "-o", "none/report.html"]).failure(&["none/report.html"]);
}

#[test]
fn the_executed_notebook_has_outputs_parameters_and_the_failure() {
    let project = Place::project();
    project.kale(&["run", "nb.rs", "-p", "failures=9", "-p", "text=a\"b"]).failure(&["bad luck"]);
    let cells = notebook(&project);
    let of_cells = |key: &str| Value::from_iter(cells.iter().map(|cell| cell[key].clone()));
    assert_eq!(of_cells("execution_count"), json!([1, 2, 3, 4, 5, null, null]));
    let injected = cells[1]["source"].as_str().unwrap();
    assert!(injected.ends_with("let text = \"a\\\"b\";\nlet failures: u32 = 9;"), "{injected}");
    let kinds = |cell: usize| -> Vec<&str> {
        let outputs = cells[cell]["outputs"].as_array().unwrap().iter();
        outputs.map(|output| output["output_type"].as_str().unwrap()).collect()
    };
    assert_eq!(kinds(3).last(), Some(&"error"));
    assert!(kinds(4).contains(&"display_data") && kinds(4).contains(&"execute_result"));

    // A cached step has the output of the run that it comes from.
    project.kale(&["run", "nb.rs", "--resume", "-p", "failures=0"]).success();
    assert_eq!(notebook(&project)[2]["outputs"], cells[2]["outputs"]);
}

#[test]
fn a_record_of_the_first_format_gives_a_page_but_no_notebook() {
    let project = Project::empty();
    project.kale(&["report"]).failure(&["there is no run"]);
    let folder = project.path(".kale/runs/20260101-120000-0a1b");
    fs::create_dir_all(&folder).unwrap();
    let sample = repository().join("engines/src/record/sample_v1.json");
    fs::copy(sample, folder.join("run.json")).unwrap();
    let page = project.kale(&["report", "-o", "-"]).success().stdout;
    assert!(page.contains("train failed at cell 3:2:14") && page.contains("not finite"), "{page}");
    project.kale(&["report", "--ipynb"]).failure(&["no readable copy of its notebook"]);
}

#[test]
fn under_kfp_each_step_writes_its_page() {
    let cells =
        [("step:shown", r#"println!("{}", "<i>"); 6 * 7"#), ("step:quiet report:disabled", "1")];
    let project = Project::empty().with_file("nb.ipynb", &ipynb(&cells));
    project.kale(&["compile", "nb.ipynb", "-o", "out"]).success();
    let pipeline = fs::read_to_string(project.path("out/pipeline.yaml")).unwrap();
    let spec: Vec<Value> = serde_saphyr::from_multiple(&pipeline).unwrap();
    let outputs = |step: &str| &spec[0]["components"][format!("comp-{step}")]["outputDefinitions"];
    let page = &outputs("shown")["artifacts"]["step-report"];
    assert_eq!(page["artifactType"]["schemaTitle"], "system.HTML");
    assert_eq!(outputs("quiet")["artifacts"], Value::Null);

    let args = &spec[0]["deploymentSpec"]["executors"]["shown"]["container"]["args"];
    let filled = |arg: &Value| {
        arg.as_str().unwrap().replace("{{$.outputs.artifacts['step-report'].path}}", "new/page")
    };
    let mut step = std::process::Command::new(project.path("out/program"));
    step.args(args.as_array().unwrap().iter().map(filled)).current_dir(project.path("out"));
    assert!(step.output().unwrap().status.success());
    let page = fs::read_to_string(project.path("out/new/page")).unwrap();
    let cell = between(&page, "id='cell-1'", "</article>");
    assert!(["6 * 7", "\n&lt;i&gt;\n", "\n42<"].iter().all(|it| cell.contains(it)), "{cell}");
    assert!(!page.contains("cell-2"));
}
