//! The code paths of a worker on a GPU, as far as a CPU can test them.

use super::*;

#[test]
fn buckets_and_late_figures_change_no_result() -> Result<()> {
    // With 4 workers, some have no example in a pass's last step.
    for (workers, model) in [(1, noisy as Factory), (4, perceptron)] {
        let config = TrainingConfig { epochs: 2, max_grad_norm: Some(0.3), ..sgd(0.5, config(3)) };
        let config =
            TrainingConfig { steps_per_epoch: Some(if workers == 1 { 8 } else { 60 }), ..config };
        let plain = train_with(workers, &config, model, validate)?;
        let late = train_with(workers, &config, model, |worker, parts| {
            as_on_a_device(worker).and_then(|()| validate(worker, parts))
        })?;
        assert_same_weights(&plain, &late)?;
        for name in ["loss", "accuracy", "examples", "validation_loss"] {
            let pairs = late.figure(name)?.into_iter().zip(plain.figure(name)?);
            pairs.for_each(|(late, plain)| assert!((late - plain).abs() < 1e-4, "{name}"));
        }
    }
    Ok(())
}

#[test]
fn a_late_loss_of_nan_names_its_own_step() {
    let trained = train_with(2, &config(4), perceptron, |worker, parts| {
        let (points, labels) = circle(49)?;
        parts.data = ((points * f64::NAN)?, labels).into_data()?;
        as_on_a_device(worker)
    });
    assert_fails(trained, "the loss is NaN in epoch 1/4, at step 1.");
}

#[test]
fn mixed_precision_learns_as_much_and_keeps_f32_weights() -> Result<()> {
    let dense: Factory = |builder| {
        let (first, last) =
            (nn::linear(2, 8, builder.pp("a"))?, nn::linear(8, 3, builder.pp("b"))?);
        Ok(Box::new(func(move |points| points.apply(&first)?.tanh()?.apply(&last))))
    };
    let exact = train(2, &config(6), dense)?;
    let mixed = train_with(2, &config(6), dense, |_, _| {
        nn::set_bf16(true);
        Ok(())
    })?;
    assert_ne!(exact.checksums, mixed.checksums);
    assert!((exact.figure("loss")?[3] - mixed.figure("loss")?[3]).abs() < 0.01);
    assert!(mixed.tensors()?.values().all(|weight| weight.dtype() == DType::F32));
    Ok(())
}
