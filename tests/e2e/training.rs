//! Training on local workers, and the example notebooks.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Project, is_full, of_steps, python, repository, skipped};

const IMPORTS: &str = r#":dep candle-core = "0.11"
:dep candle-nn = "0.11"
use candle_core::{Device, Module, Tensor};
use candle_nn::{VarBuilder, VarMap, func, linear};"#;

fn example(name: &str) -> Project {
    let text = std::fs::read_to_string(repository().join("notebooks").join(name)).unwrap();
    let settings = std::fs::read_to_string(repository().join("notebooks/kale.toml")).unwrap();
    Project::empty().with_file("nb.ipynb", &text).with_file("kale.toml", &settings)
}

fn stdout_of<'a>(run: &'a Value, step: &str) -> &'a str {
    let mut steps = run["steps"].as_array().unwrap().iter();
    steps.find(|each| each["name"] == step).unwrap()["stdout"].as_str().unwrap()
}

fn metric(run: &Value, name: &str) -> f64 {
    run["metrics"][name].as_f64().unwrap_or_else(|| panic!("no {name} in {run:#}"))
}

/// Trains with these parameters, and returns the accuracy on the test images.
fn train_on_fashion_mnist(project: &Project, parameters: &[&str]) -> f64 {
    let run = project.kale(&[&["run", "nb.ipynb", "--json"], parameters].concat()).success().json();
    let steps = ["load_data", "create_model", "model_training", "monitor", "delete", "evaluation"];
    assert_eq!(of_steps(&run, "name").as_array().unwrap()[..6], steps);
    let log = stdout_of(&run, "monitor");
    let checksum = |rank: usize| {
        let mut own = log.lines().filter(|line| line.starts_with(&format!("[rank {rank}]")));
        own.find_map(|line| line.split_once("(checksum ")).unwrap_or_else(|| panic!("{log}")).1
    };
    assert_eq!(checksum(0), checksum(1));
    assert!(metric(&run, "images_per_second") > 0.0);
    project.assert_no_process_is_left();
    metric(&run, "test_accuracy")
}

/// Kubeflow's own parser reads what `compile` writes, and its local orchestrator runs that.
fn run_with_kubeflows_code(project: &Project, parameters: Value) -> Option<String> {
    let shared = std::env::var_os("KALE_TEST_SHARED").filter(|folder| !folder.is_empty());
    let Some(check) = shared.map(|folder| Path::new(&folder).join("kfp/check.py")) else {
        skipped("running a pipeline with Kubeflow's code: KALE_TEST_SHARED is not set");
        return None;
    };
    project.kale(&["compile", "nb.ipynb", "-o", "out"]).success();
    let mut command = python();
    command.arg(check).arg("out/pipeline.yaml").arg("--run").arg(project.path("out/program"));
    command.args(["--parameters", &parameters.to_string()]).current_dir(project.path(""));
    let done = command.env_remove("KUBERNETES_SERVICE_HOST").output().unwrap();
    let said = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
    assert!(done.status.success() && said.contains("valid, and it ran"), "{said}");
    project.assert_no_process_is_left();
    Some(said)
}

#[test]
fn the_quickstart_is_a_diamond_and_runs_under_kubeflows_code() {
    let project = example("quickstart.ipynb");
    let plan = project.kale(&["check", "nb.ipynb", "--json"]).success().json();
    assert_eq!(plan["diagnostics"], json!([]));
    let needs = of_steps(&plan, "needs");
    assert_eq!((&needs[1], &needs[2]), (&json!(["generate"]), &json!(["generate"])));

    let run = project.kale(&["run", "nb.ipynb", "--json"]).success().json();
    assert_eq!(stdout_of(&run, "fit"), "y = 3.00 x + 2.00\n");
    // The line has a variance of 75, and the noise one of 1/12.
    assert!((metric(&run, "r_squared") - 900.0 / 901.0).abs() < 1e-4);

    if let Some(said) = run_with_kubeflows_code(&project, json!({"samples": 50})) {
        assert!(said.contains("made 50 points") && said.contains("R² = 0.99"), "{said}");
    }
}

#[test]
fn fashion_mnist_learns_on_two_workers_and_runs_under_kubeflows_code() {
    let project = example("fashion_mnist.ipynb");
    let accuracy =
        train_on_fashion_mnist(&project, &["-p", "epochs=1", "-p", "steps_per_epoch=15"]);
    assert!(accuracy > 0.5, "{accuracy}");
    let few_steps = json!({"epochs": 1, "steps_per_epoch": 2});
    if let Some(said) = run_with_kubeflows_code(&project, few_steps) {
        assert!(said.contains("[rank 1] all 2 workers hold identical weights"), "{said}");
        assert!(said.contains("test accuracy 0."), "{said}");
        // This is how Kubeflow prints an artifact's metadata.
        assert!(said.contains("'parameter_count': 93322"), "{said}");
    }
    if is_full("all of the training on Fashion-MNIST") {
        let accuracy = train_on_fashion_mnist(&project, &[]);
        assert!(accuracy >= 0.78, "{accuracy}");
    }
}

/// `scripts/test` fetches MNIST for the long tests. No test downloads it.
fn has_mnist(what: &str) -> bool {
    let folder = std::env::var_os("KALE_DATA_DIR").unwrap_or_default();
    let is_there = Path::new(&folder).join("mnist").exists();
    if !is_there {
        skipped(&format!("{what}: KALE_DATA_DIR has no mnist/"));
    }
    is_there
}

fn run_example(project: &Project) -> Value {
    let plan = project.kale(&["check", "nb.ipynb", "--json"]).success().json();
    assert_eq!(plan["diagnostics"], json!([]));
    let run = project.kale(&["run", "nb.ipynb", "--json"]).success().json();
    assert!(metric(&run, "images_per_second") > 0.0);
    project.assert_no_process_is_left();
    run
}

#[test]
fn the_same_functions_train_on_one_process_and_on_two() {
    if is_full("single_to_distributed.ipynb") && has_mnist("single_to_distributed.ipynb") {
        let project = example("single_to_distributed.ipynb");
        let run = run_example(&project);
        assert!(metric(&run, "test_accuracy") >= 0.972, "{}", run["metrics"]);
        assert!(metric(&run, "distributed_test_accuracy") >= 0.96, "{}", run["metrics"]);
        assert_eq!(std::fs::read_dir(project.path("checkpoints")).unwrap().count(), 5);
        println!("{}", run["metrics"]);
    }
}

#[test]
fn a_custom_loops_loss_falls_and_its_ranks_agree() {
    if is_full("custom_loop_mpi.ipynb") && has_mnist("custom_loop_mpi.ipynb") {
        let run = run_example(&example("custom_loop_mpi.ipynb"));
        let losses = run["curves"][0]["points"].as_array().unwrap();
        let [first, last] = [0, 49].map(|index| losses[index][1].as_f64().unwrap());
        assert!(losses.len() == 50 && last < first / 5.0, "{losses:?}");
        assert!(stdout_of(&run, "training").contains("[rank 1] all 2 workers hold identical"));
        assert!(metric(&run, "test_accuracy") > 0.95, "{}", run["metrics"]);
        println!("{}", run["metrics"]);
    }
}

#[test]
fn one_function_trains_on_three_workers() {
    if is_full("train_function.ipynb") {
        let run = run_example(&example("train_function.ipynb"));
        assert!(metric(&run, "test_accuracy") >= 0.66, "{}", run["metrics"]);
        assert_eq!(run["models"][0]["history"][2]["examples"], 60_000.0);
        println!("{}", run["metrics"]);
    }
}

/// The tests below share one notebook, since each notebook takes a while to build.
fn small_jobs() -> Project {
    let functions = r#"
        fn load_data() -> candle_core::Result<(Tensor, Tensor)> {
            let pixels = Tensor::arange(0f32, 50.0 * 49.0, &Device::Cpu)?.sqr()?.sin()?;
            let labels = Tensor::from_iter((0..50u32).map(|index| index % 3), &Device::Cpu)?;
            Ok((pixels.reshape((50, 1, 7, 7))?, labels))
        }
        fn create_model(weights: VarBuilder, filters: usize) -> candle_core::Result<impl Module> {
            let conv = kale::nn::conv2d(1, filters, 3, Default::default(), weights.pp("conv"))?;
            let scores = linear(filters * 4, 3, weights.pp("scores"))?;
            Ok(func(move |images| {
                kale::nn::max_pool2d(&images.apply(&conv)?, 2)?.tanh()?.flatten_from(1)?.apply(&scores)
            }))
        }
        fn fit_line(worker: &mut kale::train::Worker, fault: String) -> candle_core::Result<Tensor> {
            println!("{} threads", kale::nn::threads());
            let weights = VarMap::new();
            let line = linear(1, 1, worker.var_builder(&weights))?;
            let mut adam = kale::optim::Adam::new(&weights, 0.1)?;
            let x = Tensor::new(&[[worker.rank() as f32]], worker.device())?;
            for step in 0..300 {
                if worker.rank() == 1 && step == 7 {
                    println!("reached step {step}");
                    match &*fault {
                        "panic" => panic!("out of cheese"),
                        "error" => candle_core::bail!("no more data"),
                        "abort" => std::process::abort(),
                        _ => {}
                    }
                }
                let loss = candle_nn::loss::mse(&x.apply(&line)?, &x.affine(3.0, 2.0)?)?;
                let mut gradients = loss.backward()?;
                worker.average_gradients(&weights, &mut gradients)?;
                adam.step(&gradients)?;
            }
            worker.check_identical(&weights)?;
            Ok(line.weight().detach())
        }"#;
    let fit = |name: &str, workers: usize| {
        format!(
            "let {name} = kale::distribute(create_model, load_data).model_arg(4).epochs(5)
                 .learning_rate(0.02).workers({workers}).batch_size({}).start()?.wait()?;",
            16 / workers
        )
    };
    let compare = r#"
        let mut difference = 0f32;
        for (name, weight) in alone.tensors()? {
            let gap = (&together.tensors()?[&name] - weight)?.abs()?.max_all()?;
            difference = difference.max(gap.to_scalar::<f32>()?);
        }
        let progress: f64 = together.history[0].loss - together.history[4].loss;"#;
    let line = "let job = kale::distribute_fn(fit_line).arg(fault.to_string()).workers(3).start()?;
                if fault == \"none\" { job.stream_logs()?; }
                let slope: f32 = job.wait()?.sum_all()?.to_scalar()?;";
    Project::new(&[
        ("imports", IMPORTS),
        ("pipeline-parameters", r#"let fault = "none";"#),
        ("functions", functions),
        ("step:line", line),
        ("step:alone prev:line", &fit("alone", 1)),
        ("step:together prev:line", &fit("together", 2)),
        ("step:compare", compare),
        ("pipeline-metrics", r#"println!("{difference} {progress} {slope}");"#),
    ])
}

#[test]
fn two_workers_on_half_a_batch_each_take_the_steps_of_one() {
    let run = small_jobs().kale(&["run", "nb.ipynb", "--json"]).success().json();
    assert!(metric(&run, "progress") > 0.1, "{run:#}");
    assert!(metric(&run, "difference") < 1e-4, "{run:#}");
    // No single worker, with its one point, could find the line.
    assert!((metric(&run, "slope") - 3.0).abs() < 1e-2, "{run:#}");
    let share = (std::thread::available_parallelism().unwrap().get() / 3).max(1).to_string();
    let threads = std::env::var("RAYON_NUM_THREADS").unwrap_or(share);
    assert!(stdout_of(&run, "line").contains(&format!("[rank 2] {threads} threads")), "{run:#}");
}

#[test]
fn a_failing_worker_ends_the_job_with_its_rank_and_last_lines() {
    let project = small_jobs();
    for (fault, cause) in
        [("panic", "out of cheese"), ("error", "no more data"), ("abort", "SIGABRT")]
    {
        let run = project.kale(&["run", "nb.ipynb", "-p", &format!("fault={fault}")]);
        let run = run.failure(&["rank 1", "reached step 7", cause]);
        assert!(
            !run.stderr.contains("rank 0 ") && !run.stderr.contains("rank 2 "),
            "{}",
            run.stderr
        );
        project.assert_no_process_is_left();
    }
}
