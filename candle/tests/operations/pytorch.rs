//! The same cases in PyTorch.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use candle_core::{DType, Device, Result, Tensor, Var};
use serde_json::{Value, json};

use crate::check::{array, tensor};
use crate::{Array, Case, Random, operations, seeds};

/// The case, and what candle makes of it.
fn describe(name: &str, case: &Case, random: &mut Random) -> Result<Value> {
    let dtype = if case.has_f64 { DType::F64 } else { DType::F32 };
    let variable = |it| Var::from_tensor(&tensor(it, dtype, &Device::Cpu)?).map(Var::into_inner);
    let inputs = case.inputs.iter().map(variable).collect::<Result<Vec<Tensor>>>()?;
    let output = (case.candle)(&inputs)?.to_dtype(dtype)?;
    let weights = random.array(output.dims());
    let found = (&output * tensor(&weights, dtype, &Device::Cpu)?)?.sum_all()?.backward()?;
    let gradients = inputs.iter().map(|it| array(found.get(it).unwrap_or(&it.zeros_like()?)));
    let plain = |all: &[Array]| Vec::from_iter(all.iter().map(|it| json!([it.dims, it.values])));
    Ok(json!({
        "name": name,
        "expression": case.torch,
        "inputs": plain(&case.inputs),
        "results": plain(&[weights, array(&output)?]),
        "gradients": plain(&gradients.collect::<Result<Vec<_>>>()?),
    }))
}

#[test]
fn results_and_gradients_are_pytorchs() -> Result<()> {
    let Some(python) = env::var_os("KALE_TEST_FULL").and(env::var_os("KALE_TEST_TORCH")) else {
        // `eprintln!` would be captured.
        let line = "skipped: the operations' comparisons need `scripts/test full`, and PyTorch in KALE_TEST_TORCH\n";
        return Ok(std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes())?);
    };
    let (file, mut lines) = (tempfile::NamedTempFile::new()?, String::new());
    for (name, generate) in operations() {
        for seed in seeds().take(100) {
            let random = &mut Random::new(seed);
            lines += &format!("{}\n", describe(name, &generate(random), random)?);
        }
    }
    fs::write(&file, lines)?;
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/operations/pytorch.py");
    assert!(Command::new(python).arg(script).arg(file.path()).status()?.success());
    Ok(())
}
