//! Accumulated gradients give the steps of one larger batch.

use super::*;

fn on(
    (workers, accumulation): (usize, usize),
    model: Factory,
    change: impl Fn(&mut Worker, &mut Parts, usize) -> Result<()> + Sync,
) -> Result<Trained> {
    let size = 12 / workers / accumulation;
    let config = TrainingConfig {
        epochs: 2,
        accumulation,
        max_grad_norm: Some(0.5),
        schedule: Schedule::Linear { to: 0.1 },
        ..sgd(0.1, config(size))
    };
    train_with(workers, &config, model, |worker, parts| change(worker, parts, size))
}

#[test]
fn several_batches_give_the_step_of_one() -> Result<()> {
    type Change = fn(&mut Worker, &mut Parts, usize) -> Result<()>;
    let changes: [Change; 3] = [
        |_, parts, _| {
            parts.scoring.classes =
                Classes { ignore_index: Some(2), ..Classes::weighted([1, 3, 9]) };
            Ok(())
        },
        |_, parts, size| {
            parts.data = Data::stream(move |_| pieces(size));
            parts.scoring.loss = Loss::Other(nn::loss::cross_entropy.erase());
            Ok(())
        },
        |worker, _, _| as_on_a_device(worker),
    ];
    for change in changes {
        let whole = on((1, 1), wide, change)?;
        for split in [(1, 4), (2, 3)] {
            let accumulated = on(split, wide, change)?;
            assert_same_weights(&whole, &accumulated)?;
            assert_same_figures(&whole, &accumulated, &["loss", "accuracy", "examples"])?;
        }
    }
    Ok(())
}

#[test]
fn a_loss_that_is_no_mean_cannot_be_accumulated() {
    let sum = |scores: &Tensor, _: &Tensor| scores.sqr()?.sum_all();
    // In the second case each batch has one example.
    for split in [(1, 3), (2, 6)] {
        let trained = on(split, perceptron, |_, parts, _| {
            parts.scoring.loss = Loss::Other(sum.erase());
            Ok(())
        });
        assert_fails(trained, "accumulated gradients would differ");
    }
}
