//! The `report` command, for a run on any engine.

use std::fs;

use serde_json::{Value, json};

use super::Place;
use crate::support::Project;

const MARKUP: &str = "<b>\"x\"</b>";

fn notebook(project: &Project) -> Vec<Value> {
    let written = project.kale(&["report", "--ipynb", "-o", "-"]).success().json();
    written["cells"].as_array().unwrap().clone()
}

pub fn between<'a>(text: &'a str, from: &str, to: &str) -> &'a str {
    text.split_once(from).and_then(|(_, rest)| rest.split(to).next()).expect(text)
}

pub fn the_report_shows_the_run_as_it_was(place: &Place) {
    let project = &place.project;
    let text = format!("text={MARKUP}");
    place.run(&["-p", "failures=1", "-p", &text]).success();
    place.write("nb.rs", "// %%\nlet edited_since = 1;");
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

/// The run `id` was cancelled while `right` was logging its ticks.
pub fn the_cancelled_step_has_not_failed_and_keeps_its_curve(place: &Place, id: &str) {
    let project = &place.project;
    let compared = project.kale(&["runs", "compare", id, id]).success().stdout;
    let step = between(&compared, "step right", "\n");
    assert_eq!(Vec::from_iter(step.split_whitespace()), ["cancelled"; 2]);
    let page = project.kale(&["report", id, "-o", "-"]).success().stdout;
    let body = between(&page, "<body>", "</body>");
    assert!(!body.contains("failed") && body.contains("ticks, last <b>1</b>"), "{body}");
    let cell = between(body, "id='cell-4'", "</article>");
    assert!(cell.contains("badge cancelled") && cell.contains("tick 3\n"), "{cell}");
}

pub fn the_executed_notebook_has_outputs_parameters_and_the_failure(place: &Place) {
    let project = &place.project;
    place.run(&["-p", "failures=9", "-p", "text=a\"b"]).failure(&["bad luck"]);
    let cells = notebook(project);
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
    place.run(&["--resume", "-p", "failures=0"]).success();
    assert_eq!(notebook(project)[2]["outputs"], cells[2]["outputs"]);
}
