//! A notebook for searches and early stopping, on any engine.

use serde_json::Value;

use crate::support::{Done, Project};

/// The fourth trial is poor, and ends only if it is stopped.
pub const WITH_A_POOR_TRIAL: &str = "--sweep x=1,2,3,99,0.5 --parallel-trials 4 --stop-early loss";
pub const TPE: &str = "--sweep x=log(0.1,9) --trials 9 --parallel-trials 2 --seed 5";

/// `x` is the loss at every step, and above 50 the training hangs half way. With `in_job`, a worker
/// logs the curve.
pub fn project(in_job: bool) -> Project {
    let train = r#"
        fn train(x: f64) -> f64 {
            println!("training with {x}");
            for step in 0..=10 {
                kale::log_curve("loss", step, x);
                if x > 50.0 && step == 5 { std::thread::sleep(std::time::Duration::from_secs(3600)) }
            }
            x
        }"#;
    let job = "fn work(_: &mut kale::train::Worker, x: f64) -> Result<f64, String> { Ok(train(x)) }
               let loss = kale::distribute_fn(work).arg(x).workers(1).start()?.wait()? + shift;";
    Project::new(&[
        ("pipeline-parameters", "let x: f64 = 1.0; let shift: f64 = 0.0;"),
        ("functions", train),
        ("step:fit", if in_job { job } else { "let loss = train(x) + shift;" }),
        ("pipeline-metrics", "loss"),
    ])
}

/// Runs the notebook with `--json` and the flags in `more`.
pub fn run(project: &Project, more: &str) -> Done {
    let args = ["run", "nb.ipynb", "--json"].into_iter().chain(more.split_whitespace());
    project.kale(&Vec::from_iter(args))
}

/// The value of `x` and the status of each trial, in the order of the table.
pub fn outcomes(sweep: &Value) -> Vec<String> {
    let outcome = |run: &Value| {
        let status =
            if run["stopped"].is_string() { "stopped" } else { run["status"].as_str().unwrap() };
        format!("{} {status}", run["parameters"]["x"].as_str().unwrap())
    };
    sweep["trials"].as_array().unwrap().iter().map(outcome).collect()
}

/// Checks the outcome of [`WITH_A_POOR_TRIAL`], and returns the poor trial.
pub fn assert_poor_trial_is_stopped(sweep: &Value) -> &Value {
    let expected = ["0.5 succeeded", "1 succeeded", "2 succeeded", "3 succeeded", "99 stopped"];
    assert_eq!(
        (outcomes(sweep), &sweep["status"]),
        (expected.map(String::from).into(), &"succeeded".into())
    );
    let poor = &sweep["trials"][4];
    let reason = poor["stopped"].as_str().unwrap();
    assert!(reason.starts_with("at step 5, `loss` is 99 at best, and the median is"), "{reason}");
    assert_eq!(poor["curves"][0]["points"][5][1], 99.0, "{poor:#}");
    poor
}
