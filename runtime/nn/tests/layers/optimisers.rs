//! The optimisers. `pytorch.rs` checks their formulas against PyTorch.

use candle_core::backprop::GradStore;
use candle_core::{DType, Result, Tensor, Var};
use candle_nn::{Optimizer as _, ParamsAdamW, VarMap};
use kale_nn::optim::{Adam, AdamW, Group, Method, Optimizer, clip_gradient_norm};
use kale_nn::{to_vec, variables};

use crate::{assert_close, distinct, variable};

const METHODS: [Method; 6] = [
    Method::Sgd { momentum: 0.0, weight_decay: 0.1, nesterov: false },
    Method::Sgd { momentum: 0.5, weight_decay: 0.0, nesterov: false },
    Method::Sgd { momentum: 0.9, weight_decay: 0.1, nesterov: true },
    Method::Adam { beta1: 0.8, beta2: 0.9, eps: 1e-3, weight_decay: 0.1 },
    Method::AdamW { beta1: 0.9, beta2: 0.999, eps: 1e-8, weight_decay: 0.1 },
    Method::Adadelta { rho: 0.9, eps: 1e-3, weight_decay: 0.1 },
];

fn model(dtype: DType) -> Result<(VarMap, Tensor)> {
    let (weights, weight) = (VarMap::new(), variable(&distinct(37)?, dtype)?);
    variables::insert(&weights, "w", Var::from_tensor(&weight)?);
    Ok((weights, weight))
}

fn gradients(weight: &Tensor) -> Result<GradStore> {
    (weight.sqr()? + weight.sin()?)?.sum_all()?.backward()
}

#[test]
fn steps_are_the_same_in_every_type() -> Result<()> {
    for method in METHODS {
        let trained = |dtype| {
            let (weights, weight) = model(dtype)?;
            let mut optimiser = Optimizer::new(&weights, method, 0.05)?;
            (0..20).try_for_each(|_| optimiser.step(&gradients(&weight)?)).map(|()| weight)
        };
        let exact = trained(DType::F64)?;
        assert_close(&trained(DType::F32)?, &exact, 1e-5);
        assert_close(&trained(DType::F16)?, &exact, 0.02);
        assert!((exact - distinct(37)?)?.abs()?.max_all()?.to_scalar::<f64>()? > 0.1);
    }
    Ok(())
}

#[test]
fn steps_are_those_of_candles_adamw() -> Result<()> {
    let ((our_weights, ours), (their_weights, theirs)) = (model(DType::F32)?, model(DType::F32)?);
    // A variable with two names is still updated only once per step.
    variables::insert(&our_weights, "tied", Var::from_tensor(&ours)?);
    let mut adam = AdamW::new(&our_weights, 1.0, 0.2)?;
    adam.learning_rate = 0.05;
    let settings = ParamsAdamW { lr: 0.05, weight_decay: 0.2, ..Default::default() };
    let mut reference = candle_nn::AdamW::new(their_weights.all_vars(), settings)?;
    for _ in 0..20 {
        adam.step(&gradients(&ours)?)?;
        reference.step(&gradients(&theirs)?)?;
    }
    assert_close(&ours, &theirs, 1e-5);
    Ok(())
}

#[test]
fn saved_state_continues_bit_for_bit() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for method in METHODS {
        let ((first_weights, first), (mut second_weights, second)) =
            (model(DType::F32)?, model(DType::F32)?);
        let mut optimiser = Optimizer::new(&first_weights, method, 0.05)?;
        let mut resumed = Optimizer::new(&second_weights, method, 0.05)?;
        (0..3).try_for_each(|_| optimiser.step(&gradients(&first)?))?;
        first_weights.save(folder.path().join("weights"))?;
        optimiser.state().save(folder.path().join("state"))?;
        second_weights.load(folder.path().join("weights"))?;
        resumed.state().load(folder.path().join("state"))?;
        optimiser.step(&gradients(&first)?)?;
        resumed.step(&gradients(&second)?)?;
        assert_eq!(first.to_vec1::<f32>()?, second.to_vec1::<f32>()?);
    }
    Ok(())
}

#[test]
fn a_step_that_is_refused_changes_nothing() -> Result<()> {
    let (weights, weight) = model(DType::F32)?;
    variables::insert(&weights, "x", Var::from_tensor(&weight.zeros_like()?)?);
    let (mut adam, before) = (Adam::new(&weights, 0.1)?, to_vec::<f32>(&weight)?);
    let error = adam.step(&gradients(&weight)?).unwrap_err().to_string();
    assert!(error.starts_with("no gradient reaches `x`."), "{error}");
    assert_eq!(to_vec::<f32>(&weight)?, before);
    Ok(())
}

#[test]
fn each_setting_comes_from_the_last_group_that_has_it() -> Result<()> {
    let (all, mut alone) = (VarMap::new(), Vec::new());
    for (name, rate, decay) in
        [("body.bias", 0.01, 0.0), ("body.w", 0.01, 0.3), ("head.w", 0.1, 0.2)]
    {
        let (weights, weight) = model(DType::F32)?;
        let grouped = Var::from_tensor(&weight.detach())?;
        variables::insert(&all, name, grouped.clone());
        alone.push((AdamW::new(&weights, rate, decay)?, weight, grouped));
    }
    let mut together = AdamW::new(&all, 0.1, 0.2)?;
    together.add_group(&Group::new("body").learning_rate(0.01).weight_decay(0.3))?;
    together.add_group(&Group::new("*.bias").weight_decay(0))?;
    for _ in 0..5 {
        let mut found = GradStore::default();
        for (optimiser, weight, grouped) in &mut alone {
            optimiser.step(&gradients(weight)?)?;
            optimiser.learning_rate *= 0.5;
            found.extend(gradients(grouped)?)?;
        }
        together.step(&found)?;
        together.learning_rate *= 0.5;
    }
    alone.iter().for_each(|(_, weight, grouped)| assert_close(grouped, weight, 1e-6));
    let error = together.add_group(&Group::new("tail").weight_decay(0)).unwrap_err().to_string();
    assert!(error.contains("The names are `body.bias`, `body.w`, `head.w`"), "{error}");
    Ok(())
}

#[test]
fn clipping_scales_only_large_gradients() -> Result<()> {
    for (dtype, limit) in [(DType::F32, 1.0), (DType::F32, 100.0), (DType::F64, 1.0)] {
        let (weights, weight) = model(dtype)?;
        let mut found = gradients(&weight)?;
        let before = found.get(&weight).unwrap().to_dtype(DType::F64)?;
        let norm = before.sqr()?.sum_all()?.to_scalar::<f64>()?.sqrt();
        assert!((clip_gradient_norm(&weights, &mut found, limit)? - norm).abs() < 1e-9);
        assert_close(found.get(&weight).unwrap(), &(before * (limit / norm).min(1.0))?, 1e-6);
    }
    Ok(())
}
