//! `report` beyond the behaviour suite, and the page that a step writes for KFP. The jupyter tier
//! tests the page in a browser.

use std::fs;

use serde_json::{Value, json};

use crate::behaviour::between;
use crate::support::{Project, ipynb, is_full, repository};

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
    let cells = [
        ("step:shown", r#"println!("{}", "<i>"); kale::log_curve("loss", 0, 1.0); 6 * 7"#),
        ("", r#"kale::log_curve("loss", 0, 2.0);"#),
        ("step:quiet report:disabled", "1"),
    ];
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
    assert!(!page.contains("cell-3"));
    let keys = ["shown, cell 1, last <b>1</b>", "shown, cell 2, last <b>2</b>"];
    assert!(keys.iter().all(|key| page.contains(key)), "{page}");
}

#[test]
fn an_older_run_is_not_reported_in_place_of_one_that_did_not_compile() {
    let good = ipynb(&[("step:a", "let x = 1;")]);
    let project = Project::empty().with_file("nb.ipynb", &good).with_file("other.ipynb", &good);
    let run = project.kale(&["run", "nb.ipynb", "--json"]).success().json();
    let id = run["id"].as_str().unwrap();
    fs::write(project.path("nb.ipynb"), ipynb(&[("step:a", "let x = ;")])).unwrap();
    project.kale(&["report"]).success();

    project.kale(&["run", "nb.ipynb"]).failure(&["error"]);
    let advice = ["the last run of nb.ipynb has no report", &format!("`kale-rs report {id}`")];
    project.kale(&["report"]).failure(&advice);
    project.kale(&["report", "nb.ipynb", "--ipynb"]).failure(&advice);
    project.kale(&["report", id]).success();

    fs::write(project.path("nb.ipynb"), good).unwrap();
    project.kale(&["run", "nb.ipynb"]).success();
    project.kale(&["run", "other.ipynb", "-p", "unknown=1"]).failure(&["unknown"]);
    project.kale(&["report"]).failure(&["other.ipynb has no report"]);
    project.kale(&["report", "nb.ipynb"]).success();
}

#[test]
fn jobs_of_one_name_have_a_curve_and_a_tensorboard_folder_each() {
    if !is_full("the curves of jobs that share a name") {
        return;
    }
    let work = r#"fn work(_: &mut kale::train::Worker, rate: f64) -> Result<(), String> {
        Ok((0..3).for_each(|step| kale::log_curve("loss", step, rate)))
    }"#;
    let start = r#"let mut jobs = Vec::new();
        for rate in [0.5, 0.25] {
            jobs.push(kale::distribute_fn(work).arg(rate).name("fit").start()?);
            jobs.last().unwrap().wait()?;
        }"#;
    let again = "for job in &jobs { job.wait()?; }";
    let project = Project::new(&[("functions", work), ("step:a", start), ("step:b", again)]);
    for more in [&[][..], &["--resume"]] {
        let run = project.kale(&[&["run", "nb.ipynb", "--json"], more].concat()).success().json();
        let curves = run["curves"].as_array().unwrap();
        let last = Value::from_iter(curves.iter().map(|curve| curve["points"][2][1].clone()));
        assert_eq!(last, json!([0.5, 0.25]));
        let folder = format!(".kale/runs/{}/tensorboard", run["id"].as_str().unwrap());
        assert_eq!(fs::read_dir(project.path(&folder)).unwrap().count(), 2);
        let page = project.kale(&["report", "-o", "-"]).success().stdout;
        assert_eq!(page.matches("class='curve'").count(), 2);
        let is_listed = page.contains("fit (a-2.1), last") && page.contains("<h2>Jobs</h2>");
        assert_eq!(is_listed, more.is_empty(), "{page}");
    }
}
