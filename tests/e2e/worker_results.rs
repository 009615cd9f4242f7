//! What reaches a step from a job's workers, beside rank 0's result.

use crate::support::{Project, of_steps};

const IMPORTS: &str = ":dep candle-core = \"0.11\"
:dep candle-nn = \"0.11\"
use candle_core::{DType, Device, Result, Tensor};
use kale::{Directory, train::Worker};";

const FUNCTIONS: &str = r#"
fn write_shards(worker: &mut Worker, folder: Directory) -> Result<Directory> {
    let rank = worker.rank().to_string();
    std::fs::create_dir(folder.join("shards"))?;
    std::fs::write(folder.join("shards").join(&rank), &rank)?;
    std::fs::write(folder.join("same"), "same")?;
    std::fs::write(folder.join("log"), &rank)?;
    Ok(folder)
}

fn write_and_drop(worker: &mut Worker, folder: Directory) -> Result<()> {
    if worker.rank() == 1 {
        std::fs::write(folder.join("given"), "later")?;
    }
    Ok(())
}

fn diverge(worker: &mut Worker) -> Result<()> {
    let weights = candle_nn::VarMap::new();
    let loss = worker.var_builder(&weights).get(1, "w")?.sqr()?.sqrt()?.sum_all()?;
    let mut sgd = kale::train::DistributedOptimizer::new(kale::optim::Sgd::new(&weights, 0.1, 0.)?);
    sgd.backward_step(worker, &loss).map(drop)
}

fn model(weights: candle_nn::VarBuilder) -> Result<candle_nn::Linear> {
    candle_nn::linear_no_bias(1, 2, weights)
}

fn data() -> Result<(Tensor, Tensor)> {
    Ok((Tensor::ones((4, 1), DType::F32, &Device::Cpu)?, Tensor::new(&[0i64, -100, 1, -100], &Device::Cpu)?))
}
"#;

const DIRECTORIES: &str = r#"
let given = || -> std::io::Result<Directory> {
    let folder = Directory::new()?;
    std::fs::write(folder.join("given"), "first").map(|()| folder)
};
let folder = kale::distribute_fn(write_shards).arg(given()?).workers(2).start()?.wait()?;
for name in ["given", "same", "shards/0", "shards/1", "log", "rank-1/log", "rank-1/same", "rank-1/given"] {
    print!("{} ", std::fs::read_to_string(folder.join(name)).unwrap_or("-".into()));
}
eprintln!("{}", kale::distribute_fn(write_and_drop).arg(given()?).workers(2).start()?.wait().unwrap_err());
eprintln!("{}", kale::distribute_fn(diverge).workers(2).start()?.wait().unwrap_err());
"#;

const PRETRAINED: &str = r#"
let zeros = Tensor::zeros((2, 1), DType::F32, &Device::Cpu)?;
let start = ["weight", "pooler.weight"].map(|name| (name.to_string(), zeros.clone()));
let job = kale::distribute(model, data).start_from(start).workers(2).batch_size(2);
let job = job.loss(kale::nn::loss::cross_entropy).ignore_index(-100).class_weights([1, 3]);
let trained = job.optimizer(kale::optim::Method::sgd(0.)).learning_rate(1).start()?.wait()?;
print!("{:.2?}", trained.tensors()?["weight"].flatten_all()?.to_vec1::<f32>()?);
"#;

#[test]
fn files_warnings_and_bad_weights_of_any_rank_reach_the_step() {
    let cells = [
        ("imports", IMPORTS),
        ("functions", FUNCTIONS),
        ("step:directories", DIRECTORIES),
        ("step:pretrained", PRETRAINED),
    ];
    let run = Project::new(&cells).kale(&["run", "nb.ipynb", "--json"]).success().json();
    let (stdout, stderr) = (of_steps(&run, "stdout"), of_steps(&run, "stderr"));
    assert_eq!(stdout[0], "first same 0 1 0 1 - - ");
    assert_eq!(stdout[1], "[-0.25, 0.25]");
    for (step, words) in [
        (0, "`given` was written to a `Directory` of the function's argument"),
        (0, "the weight `w` has values that are NaN or infinite"),
        (1, "match no parameter, and are not used: `pooler.weight`"),
    ] {
        assert!(stderr[step].as_str().unwrap().contains(words), "{stderr:#}");
    }
}
