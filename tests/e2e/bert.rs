//! candle-transformers' BERT, fine-tuned on two workers and compared with Hugging Face
//! Transformers.

use std::env;
use std::process::Command;

use crate::support::{Project, is_full, of_steps, repository, skipped};

const IMPORTS: &str = r#":dep candle-core = "0.11"
:dep candle-nn = "0.11"
:dep candle-transformers = "0.11"
:dep serde_json = "1"
use candle_core::{Device, Module, Result, Tensor, safetensors};
use candle_transformers::models::bert::BertModel;"#;

const FUNCTIONS: &str = r#"
fn model(weights: candle_nn::VarBuilder) -> Result<impl Module + use<>> {
    let config = serde_json::from_str(&std::fs::read_to_string("minilm/config.json")?).unwrap();
    let (head, bert) = (candle_nn::linear(384, 3, weights.pp("head"))?, BertModel::load(weights, &config)?);
    Ok(move |tokens: &Tensor| {
        bert.forward(tokens, &tokens.zeros_like()?, Some(&tokens.ne(0i64)?))?.get_on_dim(1, 0)?.apply(&head)
    })
}

fn data() -> Result<kale::train::Data> {
    Ok(kale::train::Data::stream(|_| {
        let given = safetensors::load("given.safetensors", &Device::Cpu)?;
        // Two workers with half a batch each.
        Result::Ok(given["tokens"].chunk(40, 0)?.into_iter().zip(given["labels"].chunk(40, 0)?).map(Result::Ok))
    }))
}"#;

const TRAIN: &str = r#"
let mut start = safetensors::load("minilm/model.safetensors", &Device::Cpu)?;
start.extend(safetensors::load("given.safetensors", &Device::Cpu)?);
let job = kale::distribute(model, data).start_from(start).optimizer(kale::optim::Method::adamw(0.01));
let job = job.learning_rate(1e-4).workers(2).start()?;
job.wait()?;
let losses = job.curves()?.into_iter().find(|curve| curve.name == "loss").unwrap();
losses.points.iter().for_each(|point| println!("{}", point.value.unwrap()));"#;

#[test]
fn the_first_20_losses_are_pytorchs() {
    if !is_full("BERT against PyTorch") {
        return;
    }
    let (Some(model), Some(python)) =
        (env::var_os("KALE_TEST_MINILM"), env::var_os("KALE_TEST_TRANSFORMERS"))
    else {
        return skipped(
            "BERT against PyTorch: KALE_TEST_MINILM or KALE_TEST_TRANSFORMERS is not set",
        );
    };
    let project =
        Project::new(&[("imports", IMPORTS), ("functions", FUNCTIONS), ("step:train", TRAIN)]);
    std::os::unix::fs::symlink(model, project.path("minilm")).unwrap();
    let mut pytorch = Command::new(python);
    let pytorch = pytorch
        .arg(repository().join("tests/e2e/bert.py"))
        .current_dir(project.path(""))
        .output()
        .unwrap();
    assert!(pytorch.status.success(), "{}", String::from_utf8_lossy(&pytorch.stderr));

    let run = project.kale(&["run", "nb.ipynb", "--json"]).success().json();
    let numbers = |text: &str| Vec::from_iter(text.lines().map(|it| it.parse::<f64>().unwrap()));
    let ours = numbers(of_steps(&run, "stdout")[0].as_str().unwrap());
    let theirs = numbers(&String::from_utf8_lossy(&pytorch.stdout));
    println!("{ours:.6?}\n{theirs:.6?}");
    assert_eq!((ours.len(), theirs.len()), (20, 20));
    assert!(ours.iter().zip(&theirs).all(|(ours, theirs)| (ours - theirs).abs() < 1e-4));
    assert!(theirs[19] < theirs[0] / 2.0, "the model learns");
}
