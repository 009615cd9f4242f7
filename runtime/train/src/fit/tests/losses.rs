//! Several workers take the same steps as one worker, whatever the loss averages over.

use super::*;

type Change = fn(&mut Parts);

/// With batches of 3, the last step has one example, and some shards have only ignored labels.
fn on(workers: usize, change: Change) -> Result<Trained> {
    train_with(workers, &sgd(0.1, config(12 / workers)), perceptron, |worker, parts| {
        change(parts);
        validate(worker, parts)
    })
}

/// 1 for each label that is not masked.
fn mask(labels: &Tensor) -> Result<Tensor> {
    labels.eq(1u8)?.to_dtype(DType::F32)
}

fn squares(scores: &Tensor) -> Result<Tensor> {
    (scores - 1.0)?.sqr()?.sum(1)
}

fn masked_mean(scores: &Tensor, labels: &Tensor) -> Result<Tensor> {
    (squares(scores)? * mask(labels)?)?.sum_all()? / mask(labels)?.sum_all()?.maximum(1.0)?
}

/// The mean is NaN if all labels are masked.
fn masked_mean_and_count(scores: &Tensor, labels: &Tensor) -> Result<(Tensor, Tensor)> {
    let count = mask(labels)?.sum_all()?;
    Ok((((squares(scores)? * mask(labels)?)?.sum_all()? / &count)?, count))
}

fn contrastive(scores: &Tensor, _: &Tensor) -> Result<Tensor> {
    let own = Tensor::arange(0, scores.dim(0)? as u32, scores.device())?;
    nn::loss::cross_entropy(&scores.matmul(&scores.t()?)?, &own)
}

fn sum(scores: &Tensor, _: &Tensor) -> Result<Tensor> {
    squares(scores)?.sum_all()? / 20.0
}

#[test]
fn any_loss_gives_the_steps_and_figures_of_one_worker() -> Result<()> {
    let changes: [Change; 8] = [
        |it| it.scoring.classes = Classes::ignoring(0),
        |it| it.scoring.classes = Classes::weighted([0.0, 1.0, 7.5]),
        |it| it.scoring.classes = Classes { ignore_index: Some(2), ..Classes::weighted([1, 3, 9]) },
        |it| it.scoring.loss = Loss::Other(masked_mean.erase()),
        |it| it.scoring.loss = Loss::Other(masked_mean_and_count.erase()),
        |it| it.scoring.loss = Loss::Other(contrastive.erase()),
        |it| it.scoring.loss = Loss::Other(sum.erase()),
        |it| (it.scoring.loss, it.limits) = (Loss::Other(nn::loss::cross_entropy.erase()), (0, 0)),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let alone = on(1, change)?;
        for workers in [2, 4] {
            let together = on(workers, change)?;
            assert_same_weights(&alone, &together)?;
            for name in ["loss", "accuracy", "validation_loss", "validation_accuracy"] {
                let pairs = together.figure(name)?.into_iter().zip(alone.figure(name)?);
                pairs.for_each(|(a, b)| assert!((a - b).abs() < 1e-4, "{index}, {name}: {a}, {b}"));
            }
        }
    }
    Ok(())
}

#[test]
fn a_loss_that_is_no_mean_stops_the_job_if_the_outputs_cannot_be_exchanged() {
    let changes: [Change; 3] = [
        |it| (it.scoring.loss, it.limits.0) = (Loss::Other(masked_mean.erase()), 0),
        |it| (it.scoring.loss, it.limits.0) = (Loss::Other(contrastive.erase()), 0),
        |it| (it.scoring.loss, it.limits.0) = (Loss::Other(sum.erase()), 0),
    ];
    changes
        .into_iter()
        .for_each(|it| assert_fails(on(2, it), "the loss is not a mean over examples"));
}

#[test]
fn a_step_in_which_no_label_counts_changes_nothing() -> Result<()> {
    let points = circle(2)?.0;
    let run = |workers, labels: &[i64]| {
        let (labels, points) = (Tensor::new(labels, &Device::Cpu)?, points.get(0)?);
        let batch = move |at| Result::Ok((points.unsqueeze(0)?, labels.narrow(0, at, 1)?));
        let batches = Vec::from_iter((0..).map_while(|at| batch(at).ok()));
        train_with(workers, &config(1), perceptron, |_, parts| {
            let batches = batches.clone();
            parts.data =
                Data::stream(move |_| Result::Ok(batches.clone().into_iter().map(Result::Ok)));
            parts.scoring.classes = Classes::ignoring(-100);
            Ok(())
        })
    };
    let plain = run(1, &[2, 1])?;
    assert_same_weights(&plain, &run(1, &[2, -100, 1])?)?;
    assert_same_weights(&plain, &run(2, &[-100, 2, -100, -100, 1])?)
}

/// Sequences of 1 to 4 points, one in each batch. All labels of a sequence are alike.
pub fn sequences() -> Data {
    Data::stream(|_| {
        let all = circle(49)?;
        Result::Ok((0..12).map(move |at| {
            let part = |it: &Tensor| it.narrow(0, at * 4, 1 + at % 4)?.unsqueeze(0);
            Result::Ok((part(&all.0)?, part(&all.1)?))
        }))
    })
}

#[test]
fn single_examples_of_different_lengths_are_checked_together() {
    let run = |loss: Score| {
        train_with(2, &TrainingConfig { epochs: 40, ..config(1) }, perceptron, |_, parts| {
            (parts.data, parts.scoring.loss) = (sequences(), Loss::Other(loss.clone()));
            Ok(())
        })
    };
    let mean = |scores: &Tensor, labels: &Tensor| {
        candle_nn::loss::cross_entropy(&(scores.flatten_to(1)? * 5.0)?, &labels.flatten_all()?)
    };
    assert!(run(mean.erase()).unwrap().history[39].loss < 0.01);
    let sum = |scores: &Tensor, _: &Tensor| scores.sqr()?.sum_all();
    assert_fails(run(sum.erase()), "the loss is not a mean over examples");
}

#[test]
fn a_masked_mean_over_many_pixels_is_seen_to_be_no_mean_over_examples() {
    let image = |value: f32| Tensor::full(value, (1, 1 << 21), &Device::Cpu);
    let run = |loss: Score| {
        let scaling: Factory = |weights| {
            let scale = weights.get_with_hints(1, "scale", candle_nn::Init::Const(0.9))?;
            Ok(Box::new(move |pixels: &Tensor| pixels.broadcast_mul(&scale)))
        };
        train_with(2, &TrainingConfig { epochs: 1, ..config(2) }, scaling, |_, parts| {
            // The second example of each batch is masked.
            parts.data = Data::stream(move |_| {
                let batch = Tensor::cat(&[image(1.0)?, image(0.0)?], 0)?;
                Result::Ok([(); 2].map(|()| Result::Ok((batch.clone(), batch.clone()))).into_iter())
            });
            (parts.scoring.loss, parts.limits.0) = (Loss::Other(loss.clone()), 0);
            Ok(())
        })
    };
    let masked = |a: &Tensor, b: &Tensor| (a - b)?.sqr()?.sum_all()? / b.sum_all()?;
    assert_fails(run(masked.erase()), "the loss is not a mean over examples");
    run((|a: &Tensor, b: &Tensor| (a - b)?.sqr()?.mean_all()).erase()).unwrap();
}

#[test]
fn a_model_that_returns_its_own_loss_must_give_a_mean_over_examples() {
    let of_all: Factory = |weights| {
        let inner = perceptron(weights)?;
        Ok(Box::new(move |it: &Tensor| squares(&inner.forward_t(it, false)?)?.mean_all()))
    };
    let of_some: Factory = |weights| {
        let inner = perceptron(weights)?;
        Ok(Box::new(move |it: &Tensor| {
            masked_mean(&inner.forward_t(it, false)?, &it.get_on_dim(1, 0)?.gt(0.0)?)
        }))
    };
    let run = |workers: usize, model, validates| {
        train_with(workers, &sgd(0.1, config(12 / workers)), model, |worker, parts| {
            parts.scoring.loss = Loss::Other((|own: &Tensor, _: &Tensor| own.copy()).erase());
            if validates { validate(worker, parts) } else { Ok(()) }
        })
    };
    assert_same_weights(&run(1, of_all, true).unwrap(), &run(2, of_all, true).unwrap()).unwrap();
    run(1, of_some, false).unwrap();
    assert_fails(run(2, of_some, false), "no row for each example");
    assert_fails(run(1, of_some, true), "no row for each example");
}
