//! What remains of a training whose pods a cancellation has deleted.

use serde_json::{Value, json};

use crate::cluster::Namespace;
use crate::support::{Project, is_full, of_steps};

const TRAIN: &str = r#"
fn train(name: &str) {
    (0..3).for_each(|step| kale::log_curve(name, step, 0.5));
    std::thread::sleep(std::time::Duration::from_secs(3600));
}
fn work(_: &mut kale::train::Worker) -> Result<(), String> { Ok(train("loss")) }"#;

const START: &str = r#"
let job = kale::distribute_fn(work).workers(2).request("cpu", "1m").start()?;
println!("started");
train("own");"#;

#[test]
fn a_cancelled_run_that_nobody_followed_keeps_its_output_its_curves_and_its_job() {
    if !is_full("the curves of a cancelled job on a cluster") {
        return;
    }
    for engine in ["kubernetes", "argo"] {
        let namespace = Namespace::new("cancelled");
        let project = Project::new(&[("functions", TRAIN), ("step:fit", START)])
            .with_variables(namespace.settings());
        project.kale(&["run", "nb.ipynb", "--on", engine, "--detach"]).success();
        let run = || project.kale(&["logs", "--json"]).json();
        let curves = |run: Value| {
            let all = run["curves"].as_array().unwrap().iter();
            Value::from_iter(
                all.map(|it| json!([it["name"], it["points"].as_array().unwrap().len()])),
            )
        };
        let expected = json!([["own", 3], ["loss", 3]]);
        namespace.wait_until("the curves are reported", || curves(run()) == expected);
        project.kale(&["cancel"]).success();
        namespace.wait_until_nothing_is_left();

        let run = run();
        assert_eq!(of_steps(&run, "status"), json!(["cancelled"]));
        assert_eq!(of_steps(&run, "stdout"), json!(["started\n"]));
        assert_eq!(run["jobs"][0]["status"], "stopped");
        assert_eq!(curves(run), expected);
        let page = project.kale(&["report", "-o", "-"]).success().stdout;
        assert_eq!(page.matches("class='curve'").count(), 2);
    }
}
