//! `notebooks/language_model.ipynb`

use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use crate::support::{Project, is_full, of_steps, repository, skipped};

/// Saves the job's initial weights, its first batches and its rates, and prints its losses.
const EXPORT: &str = r#"
fn first_examples(worker: &mut kale::train::Worker, count: usize) -> Result<Vec<u32>> {
    Ok(worker.sampler(count, 12)?.batches(0)[..20].concat())
}
let (inputs, labels) = windows((training, 7))?;
let order = kale::distribute_fn(first_examples).arg(inputs.dim(0)?).start()?.wait()?;
let (order, weights) = (Tensor::new(order, &Device::Cpu)?, candle_nn::VarMap::new());
create_model(nn::seeded_builder(&weights, 0, &Device::Cpu), alphabet.len())?;
let mut given = std::collections::HashMap::new();
given.extend(weights.data().lock().unwrap().iter().map(|(name, it)| (name.clone(), it.as_detached_tensor())));
let curves = job.curves()?;
let curve = |name: &str| Vec::from_iter(curves.iter().find(|it| it.name == name).unwrap().points.iter().map(|it| it.value.unwrap()));
given.insert("inputs".into(), inputs.index_select(&order, 0)?);
given.insert("labels".into(), labels.index_select(&order, 0)?);
given.insert("rates".into(), Tensor::new(curve("learning_rate"), &Device::Cpu)?);
candle_core::safetensors::save(&given, "given.safetensors")?;
curve("loss").iter().for_each(|loss| println!("{loss}"));"#;

fn project(more: Option<&str>) -> Project {
    let read = |name| fs::read_to_string(repository().join("notebooks").join(name)).unwrap();
    let mut notebook: Value = serde_json::from_str(&read("language_model.ipynb")).unwrap();
    let cell = |source| json!({"cell_type": "code", "metadata": {"tags": ["step:export"]}, "source": source});
    notebook["cells"].as_array_mut().unwrap().extend(more.map(cell));
    Project::empty()
        .with_file("nb.ipynb", &notebook.to_string())
        .with_file("opticks.txt", &read("opticks.txt"))
}

#[test]
fn it_learns_and_writes() {
    let is_whole = is_full("all of the language model's training");
    let short = ["-p", "epochs=1", "-p", "steps_per_epoch=60"];
    let args =
        [&["run", "nb.ipynb", "--json"][..], if is_whole { &[][..] } else { &short }].concat();
    let run = project(None).kale(&args).success().json();
    let (metrics, sample) = (&run["metrics"], of_steps(&run, "stdout")[2].take());
    println!("{metrics}\n{sample}");
    // The characters' frequencies alone give a loss of 3.1.
    assert!(metrics["validation_loss"].as_f64().unwrap() < if is_whole { 1.9 } else { 2.9 });
    assert!(metrics["tokens_per_second"].as_f64().unwrap() > 0.0);
    let sample = sample.as_str().unwrap();
    assert!(sample.starts_with("Do not the Rays") && sample.chars().count() > 300);
    assert_eq!(of_steps(&run, "joined_with"), json!([[], [], []]));
}

#[test]
fn the_first_20_losses_are_pytorchs() {
    if !is_full("the language model against PyTorch") {
        return;
    }
    let Some(python) = env::var_os("KALE_TEST_TORCH") else {
        return skipped("the language model against PyTorch: KALE_TEST_TORCH is not set");
    };
    let project = project(Some(EXPORT));
    let args = ["run", "nb.ipynb", "--json", "-p", "epochs=1", "-p", "steps_per_epoch=20"];
    let run = project.kale(&args).success().json();
    let mut pytorch = Command::new(python);
    pytorch.arg(repository().join("tests/e2e/language_model.py")).current_dir(project.path(""));
    let pytorch = pytorch.env("PYTHONPATH", repository().join("bench/training")).output().unwrap();
    assert!(pytorch.status.success(), "{}", String::from_utf8_lossy(&pytorch.stderr));

    let numbers = |text: &str| Vec::from_iter(text.lines().filter_map(|it| it.parse::<f64>().ok()));
    let ours = numbers(of_steps(&run, "stdout")[3].as_str().unwrap());
    let theirs = numbers(&String::from_utf8_lossy(&pytorch.stdout));
    println!("{ours:.6?}\n{theirs:.6?}");
    assert_eq!((ours.len(), theirs.len()), (20, 20));
    assert!(ours.iter().zip(&theirs).all(|(ours, theirs)| (ours - theirs).abs() < 1e-4));
}
