//! `--resume` continues a job from its checkpoint, but only if it is the same job.

use std::fs;

use serde_json::Value;

use crate::support::restarts::assert_same_training;
use crate::support::{Done, Project, ipynb};

const IMPORTS: &str = r#":dep candle-core = "0.11"
:dep candle-nn = "0.11"
use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{VarBuilder, VarMap};
use kale::train::{DistributedOptimizer, Tally, Trained, Worker};"#;

const PARAMETERS: &str = "let own = false; let rate = 0.01; let workers = 2; let noise = 0.0;";

/// A file in the store, which is no input of the job, makes the training hang or fail.
const FUNCTIONS: &str = r#"
fn gate(epochs: f64) -> f64 {
    let has = |name| std::path::Path::new(&std::env::var("KALE_RUN_STORE").unwrap()).join(name).exists();
    while epochs >= 2.5 && has("hang") {
        println!("hanging");
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    assert!(epochs < 4.5 || !has("fail"), "a planned failure");
    0.9f64.powf(epochs)
}
fn load_data(noise: f64) -> Result<(Tensor, Tensor)> {
    let scale = std::fs::read_to_string("scale.txt")?.len() + std::env::var("SHIFT").map_or(0, |it| it.len());
    let inputs = (Tensor::arange(0f32, 800.0, &Device::Cpu)? * scale as f64)?.sin()?;
    let inputs = (inputs.rand_like(0.0, 1.0)? * noise + inputs)?;
    Ok((inputs.reshape((100, 8))?, Tensor::from_iter((0..100u32).map(|i| i % 3), &Device::Cpu)?))
}
fn create_model(weights: VarBuilder) -> Result<impl Module + use<>> {
    kale::nn::linear(8, 3, weights)
}
fn own_loop(worker: &mut Worker) -> Result<Trained> {
    let ((inputs, labels), weights) = (load_data(0.0)?, VarMap::new());
    let model = create_model(worker.var_builder(&weights))?;
    let mut adam = DistributedOptimizer::new(kale::optim::Adam::new(&weights, 0.01)?).warm_up(100);
    for epoch in worker.restore_checkpoint(&weights, &adam.state())?..6 {
        for step in epoch * 20..epoch * 20 + 20 {
            gate(step as f64 / 20.0);
            let loss = kale::nn::loss::cross_entropy(&inputs.apply(&model)?, &labels)?;
            kale::log_curve("loss", step, adam.backward_step(worker, &loss)?);
        }
        worker.end_epoch(Tally::start())?;
        worker.save_checkpoint(epoch + 1, &weights, &adam.state())?;
    }
    worker.trained(&weights, &model, &inputs)
}"#;

const TRAIN: &str = r#"let trained: Trained = if own {
    let job = kale::distribute_fn(own_loop).workers(workers).start()?;
    job.stream_logs()?;
    job.wait()?
} else {
    let job = kale::distribute(create_model, load_data).data_arg(noise).schedule_fn(gate)
        .epochs(6).steps_per_epoch(20).learning_rate(rate).workers(workers).start()?;
    job.stream_logs()?;
    job.delete()?;
    job.wait()?
};
println!("ended with {}", trained.checksums[0]);"#;

fn notebook(functions: &str, train: &str) -> String {
    ipynb(&[
        ("imports", IMPORTS),
        ("pipeline-parameters", PARAMETERS),
        ("functions", functions),
        ("step:train", train),
    ])
}

fn project() -> Project {
    Project::empty().with_file("nb.ipynb", &notebook(FUNCTIONS, TRAIN)).with_file("scale.txt", "1")
}

fn run(project: &Project, more: &[&str]) -> Done {
    project.kale(&[&["run", "nb.ipynb", "--json"], more].concat())
}

/// Runs until the failure in the fifth epoch.
fn fail(project: &Project, more: &[&str]) -> Done {
    fs::create_dir_all(project.path(".kale")).unwrap();
    fs::write(project.path(".kale/fail"), "").unwrap();
    let done = run(project, more).failure(&["a planned failure"]);
    fs::remove_file(project.path(".kale/fail")).unwrap();
    done
}

/// The first epoch that the run has trained.
fn first_epoch(done: &Done) -> usize {
    let run: Value = done.json();
    let log = run["steps"][0]["stdout"].as_str().unwrap();
    log.split_once("] epoch ").unwrap_or_else(|| panic!("{log}")).1[..1].parse().unwrap()
}

#[test]
fn a_job_continues_after_ctrl_c_and_after_a_failure() {
    for form in ["own=false", "own=true"] {
        let project = project();
        let calm = run(&project, &["-p", form]).success().json();
        fs::write(project.path(".kale/hang"), "").unwrap();
        let mut interrupted = project.start(&["run", "nb.ipynb", "-p", form]);
        interrupted.wait_for("[rank 0] hanging");
        interrupted.press_ctrl_c();
        interrupted.wait();
        fs::remove_file(project.path(".kale/hang")).unwrap();

        assert_eq!(first_epoch(&fail(&project, &["--resume"])), 3);
        let resumed = run(&project, &["--resume"]).success().says(&["takes over its checkpoint"]);
        assert_eq!(first_epoch(&resumed), 5);
        assert_same_training(&resumed.json(), &calm);
        let job = format!(".kale/runs/{}/jobs/train.1", resumed.json()["id"].as_str().unwrap());
        assert!(!project.path(&job).join("checkpoint.safetensors").exists());
        assert_eq!(run(&project, &["--resume"]).success().json()["steps"][0]["status"], "cached");
        project.assert_no_process_is_left();
    }
}

#[test]
fn only_the_same_job_continues() {
    let project = project();
    let resume = |project: &Project, more: &[&str], epoch, message: &str| {
        let done = run(project, &[&["--resume"], more].concat()).success().says(&[message]);
        assert_eq!(first_epoch(&done), epoch, "{message}");
    };
    fail(&project, &[]);
    assert_eq!(first_epoch(&fail(&project, &[])), 1);
    resume(&project, &["-p", "rate=0.02"], 1, "its arguments or settings have changed");

    fail(&project, &[]);
    resume(
        &project,
        &["-p", "workers=3"],
        5,
        "took 256 examples before the checkpoint, and takes 384",
    );

    fail(&project, &["-p", "noise=0.1"]);
    resume(&project, &[], 1, "the examples that were loaded have changed");

    fail(&project, &["-p", "own=true"]);
    fs::write(project.path("scale.txt"), "22").unwrap();
    resume(&project, &[], 1, "the file `scale.txt` has changed");

    fail(&project, &["-p", "own=true"]);
    let project = project.with_variables([("SHIFT", "1".into())]);
    resume(&project, &[], 1, "the environment variable `SHIFT` has changed");

    // The step's own statements do not run on the workers.
    let train = TRAIN.replace(".epochs(6)", ".shard_optimizer(true).epochs(6)");
    fail(&project, &[]);
    let project = project.with_file("nb.ipynb", &notebook(FUNCTIONS, &train));
    resume(&project, &[], 5, "takes over its checkpoint");

    fail(&project, &[]);
    let project =
        project.with_file("nb.ipynb", &notebook(&FUNCTIONS.replace("0.9f64", "0.8f64"), &train));
    resume(&project, &[], 1, "its code or its crates have changed");
}

#[test]
fn a_checkpoint_directory_is_no_input_of_its_job() {
    let train =
        TRAIN.replace(".epochs(6)", ".checkpoint_dir(\"kept\").resume_from(\"kept\").epochs(6)");
    let project = project().with_file("nb.ipynb", &notebook(FUNCTIONS, &train));
    assert_eq!(first_epoch(&fail(&project, &[])), 1);
    let resumed = run(&project, &["--resume"]).success().says(&["takes over its checkpoint"]);
    assert_eq!(first_epoch(&resumed), 5);
    assert_eq!(fs::read_dir(project.path("kept")).unwrap().count(), 6);
}
