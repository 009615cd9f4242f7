//! From the same initial weights, each benchmark network with each optimiser matches PyTorch's
//! losses.

use std::collections::HashMap;
use std::env;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use candle_core::{DType, Device};
use candle_nn::VarMap;
use kale_nn as kale;
use kale_nn::optim::Optimizer;

use crate::distinct;

include!("../../../../bench/training/networks.rs");

const STEPS: usize = 20;
const BATCH: usize = 16;

/// Returns the loss at each step, and then in evaluation mode. Writes everything that PyTorch needs
/// to repeat the run to `file`.
fn losses(name: &str, method: &str, seed: u64, file: &Path) -> Result<Vec<f64>> {
    let weights = VarMap::new();
    let model = network(name, nn::seeded_builder(&weights, seed, &Device::Cpu))?;
    let (method, rate) = optimiser(method)?;
    let mut optimiser = Optimizer::new(&weights, method, rate)?;
    let mut given = HashMap::new();
    for (name, variable) in kale::variables::sorted(&weights) {
        given.insert(format!("weights.{name}"), variable.copy()?);
    }
    // Four batches in turn, so that the loss falls.
    let all = shaped_for(name, distinct((4 * BATCH, 1, 28, 28))?.abs()?.to_dtype(DType::F32)?)?;
    let mut losses = Vec::new();
    for step in 0..=STEPS {
        let images = all.narrow(0, step % 4 * BATCH, BATCH)?;
        let labels = Tensor::from_iter(
            (0..BATCH).map(|index| (index * (step % 4 + 1) % 10) as i64),
            &Device::Cpu,
        )?;
        nn::seed_dropout(1, 0, step as u64);
        let loss = nn::loss::cross_entropy(&model.forward_t(&images, step < STEPS)?, &labels)?;
        optimiser.backward_step(&loss)?;
        losses.push(loss.to_scalar::<f32>()?.into());
        given.extend([(format!("images.{step}"), images), (format!("labels.{step}"), labels)]);
        nn::seed_dropout(1, 0, step as u64);
        for (layer, width, probability) in
            [("drop1", 9216, 0.25), ("drop2", 128, 0.5)].into_iter().filter(|_| name == "B")
        {
            let ones = Tensor::ones((BATCH, width), DType::F32, &Device::Cpu)?;
            given.insert(format!("{layer}.{step}"), nn::dropout(&ones, probability)?);
        }
    }
    candle_core::safetensors::save(&given, file)?;
    Ok(losses)
}

/// Trains each network with its optimiser here and in PyTorch, and gives the pairs whose losses
/// differ.
fn differing<'a>(python: &OsStr, pairs: Vec<[&'a str; 2]>, seed: u64) -> Result<Vec<[&'a str; 2]>> {
    let (folder, here) = (tempfile::tempdir()?, Path::new(env!("CARGO_MANIFEST_DIR")));
    let (mut pytorch, mut ours) = (Command::new(python), Vec::new());
    pytorch.arg(here.join("tests/layers/pytorch.py"));
    pytorch
        .env("PYTHONPATH", here.join("../../bench/training"))
        .env("PYTHONDONTWRITEBYTECODE", "1");
    for [name, method] in &pairs {
        let file = folder.path().join(format!("{name}-{method}"));
        ours.push(losses(name, method, seed, &file)?);
        pytorch.arg(file);
    }
    let output = pytorch.output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let numbers = String::from_utf8_lossy(&output.stdout);
    let numbers: Vec<f64> =
        numbers.split_whitespace().map(|number| number.parse().unwrap()).collect();
    assert_eq!(numbers.len(), ours.len() * 2 * (STEPS + 1));
    let furthest = |a: &[f64], b: &[f64]| {
        a.iter().zip(b).map(|(a, b)| ((a - b) / b.max(1.0)).abs()).max_by(f64::total_cmp).unwrap()
    };
    let mut differing = Vec::new();
    for ((pair, ours), theirs) in pairs.into_iter().zip(ours).zip(numbers.chunks(2 * (STEPS + 1))) {
        let (single, double) = theirs.split_at(STEPS + 1);
        let (apart, rounding) = (furthest(&ours, single), furthest(single, double));
        println!(
            "{pair:?}, seed {seed}: {apart:.1e} from PyTorch, whose f64 is {rounding:.1e} from it"
        );
        // Training amplifies rounding errors. The gap between PyTorch's own two precisions measures
        // by how much.
        differing.extend((apart.is_nan() || apart > 1e-5 + 10.0 * rounding).then_some(pair));
    }
    Ok(differing)
}

#[test]
fn twenty_steps_have_pytorchs_losses() -> Result<()> {
    let Some(python) = env::var_os("KALE_TEST_FULL").and(env::var_os("KALE_TEST_TORCH")) else {
        // `eprintln!` would be captured.
        let line = "skipped: the layers' comparisons need `scripts/test full`, and PyTorch in KALE_TEST_TORCH\n";
        return Ok(std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes())?);
    };
    let with_each = |name| ["SGD", "Adam", "AdamW", "Adadelta"].map(|method| [name, method]);
    let mut pairs = ["A", "B", "C", "MLP", "ResNet"].map(with_each).concat();
    // Occasionally rounding flips a ReLU or an argmax, and the two runs diverge. A bug would make
    // them diverge for every seed, so retrying with another seed is a stricter test than a wider
    // tolerance.
    for seed in 1..=4 {
        pairs = differing(&python, pairs, seed)?;
        if pairs.is_empty() {
            return Ok(());
        }
    }
    panic!("these differ from PyTorch: {pairs:?}")
}
