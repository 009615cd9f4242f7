//! Curves and jobs are reported while they change, so an unfinished run has them too.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Project, wait_until};

#[test]
fn a_running_cancelled_or_killed_training_has_its_curves() {
    let train = r#"
        fn train(name: &str) {
            (0..3).for_each(|step| kale::log_curve(name, step, 0.5));
            std::thread::sleep(std::time::Duration::from_secs(3600));
        }
        fn work(_: &mut kale::train::Worker) -> Result<(), String> { Ok(train("loss")) }"#;
    let start = r#"let job = kale::distribute_fn(work).workers(2).start()?; train("own");"#;
    let project = Project::new(&[("functions", train), ("step:fit", start)]);
    let curves = |id: &str| {
        let run = project.kale(&["logs", id, "--json"]).json();
        let all = run["curves"].as_array().unwrap().iter();
        let lengths = all.map(|it| json!([it["name"], it["points"].as_array().unwrap().len()]));
        (json!(Vec::from_iter(lengths)), run["jobs"][0].clone())
    };
    let expected = json!([["own", 3], ["loss", 3]]);
    for signal in [Signal::INT, Signal::KILL] {
        let mut run = project.start(&["run", "nb.ipynb"]);
        run.wait_for("Started");
        let newest = project.kale(&["runs", "--json"]).success().json();
        let newest = newest["runs"].as_array().unwrap().iter().find(|it| it["status"] == "running");
        let id = newest.unwrap()["id"].as_str().unwrap();
        wait_until("the curves are reported", || curves(id).0 == expected);
        assert_eq!(curves(id).1["hosts"], json!(["running"]));

        run.signal(signal);
        run.wait();
        let (curves, job) = curves(id);
        assert_eq!((&curves, &job["status"]), (&expected, &json!("stopped")));
    }
}
