//! The builder methods for fine-tuning, and named tensors, in a notebook.

use crate::support::{Project, of_steps};

const IMPORTS: &str = r#":dep candle-core = "0.11"
:dep candle-nn = "0.11"
use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{VarBuilder, VarMap};
use kale::optim::{Group, Method};
use kale::train::{Batch, BatchModel, Data, Lora, Tally, Validation, Worker, batch_func};"#;

const FUNCTIONS: &str = r#"
fn tagger(weights: VarBuilder) -> Result<impl BatchModel + use<>> {
    let embedding = candle_nn::embedding(7, 16, weights.pp("body.embedding"))?;
    let dense = kale::nn::linear(16, 16, weights.pp("body.dense"))?;
    let head = candle_nn::linear(16, 7, weights.pp("head"))?;
    weights.get(1, "spare")?;
    Ok(batch_func(move |batch, _train| {
        let states = batch["ids"].apply(&embedding)?.broadcast_mul(&batch["mask"].unsqueeze(2)?)?;
        states.apply(&dense)?.tanh()?.apply(&head)
    }))
}
fn load(examples: Vec<Batch>) -> Result<Data> {
    Data::padded(examples, [("ids", 0), ("mask", 0), ("labels", -100)])
}
fn evaluate(worker: &mut Worker, (trained, examples): (kale::train::Trained, Vec<Batch>)) -> Result<f64> {
    let mut validation = Validation::new(worker, load(examples)?, 4)?.classes(kale::nn::loss::Classes::ignoring(-100));
    let mut tally = Tally::start();
    validation.run(worker, &tagger(trained.var_builder()?)?, &mut tally)?;
    Ok(worker.end_epoch(tally)?["validation_loss"])
}"#;

const PREPARE: &str = r#"
let mut examples = Vec::new();
for at in 0..20u32 {
    let ids = Tensor::from_iter((at..=at + at % 5).map(|it| it % 7), &Device::Cpu)?;
    let labels = (6.0 - ids.to_dtype(DType::I64)?)?;
    examples.push(Batch::from([("mask", ids.ones_like()?.to_dtype(DType::F32)?), ("labels", labels), ("ids", ids)]));
}
let pretrained = {
    let weights = VarMap::new();
    tagger(kale::nn::seeded_builder(&weights, 5, &Device::Cpu))?;
    let all = weights.data().lock().unwrap().clone().into_iter().filter(|it| it.0.starts_with("body"));
    Vec::from_iter(all.map(|(name, weight)| (name, weight.as_detached_tensor())))
};"#;

const TRAIN: &str = r#"
let trained = kale::distribute(tagger, load).data_arg(examples.clone()).validation_with(load, examples.clone())
    .start_from(pretrained.clone()).lora(Lora::new("body.dense", 2).alpha(4)).freeze(["head.bias"])
    .optimizer(Method::adamw(0.01)).learning_rate(0.01).group(Group::new("head").learning_rate(0.05))
    .allow_unused("spare").ignore_index(-100).batch_size(2).accumulate_gradients(2)
    .shard_optimizer(true).epochs(12).workers(2).start()?.wait()?;
let tensors = trained.tensors()?;
let mut changed = Vec::new();
for (name, old) in &pretrained {
    if (old - &tensors[name])?.abs()?.sum_all()?.to_scalar::<f32>()? > 0.0 { changed.push(name) }
}
println!("{changed:?} of {}, {} tokens", tensors.len(), trained.figure("tokens")?[0]);"#;

const EVALUATE: &str = r#"
let again = kale::distribute_fn(evaluate).arg((trained.clone(), examples.clone())).workers(3).start()?.wait()?;
let (loss, speed) = (trained.figure("validation_loss")?[11], trained.tokens_per_second()?);"#;

#[test]
fn padded_examples_fine_tune_a_frozen_model_through_adapters() {
    let project = Project::new(&[
        ("imports", IMPORTS),
        ("functions", FUNCTIONS),
        ("step:prepare", PREPARE),
        ("step:train", TRAIN),
        ("step:evaluate", EVALUATE),
        ("pipeline-metrics", "println!(\"{again} {loss} {speed}\");"),
    ]);
    let done = project.kale(&["run", "nb.ipynb", "--json"]).success();
    let done = done.says(&["job `train`: in 36 steps, no gradient reaches `spare`"]);
    assert!(!done.stderr.contains("K40"), "the steps are not joined: {}", done.stderr);
    let run = done.json();
    let printed = of_steps(&run, "stdout")[1].as_str().unwrap().trim().to_owned();
    assert_eq!(printed, r#"["body.dense.weight"] of 6, 60 tokens"#);
    let [again, loss, speed] =
        ["again", "loss", "speed"].map(|name| run["metrics"][name].as_f64().unwrap());
    assert!(loss < 0.1 && (again - loss).abs() < 1e-5 && speed > 0.0, "{}", run["metrics"]);
}
