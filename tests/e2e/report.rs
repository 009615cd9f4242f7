//! `report` beyond the behaviour suite, and the page that a step writes for KFP. The jupyter tier
//! tests the page in a browser.

use std::fs;

use serde_json::Value;

use crate::behaviour::between;
use crate::support::{Project, ipynb, repository};

#[test]
fn a_record_without_its_notebook_gives_only_a_page() {
    let project = Project::empty();
    project.kale(&["report"]).failure(&["there is no run"]);
    let folder = project.path(".kale/runs/20260101-120000-0a1b");
    fs::create_dir_all(&folder).unwrap();
    let sample = repository().join("tests/support/failed_run.json");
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
