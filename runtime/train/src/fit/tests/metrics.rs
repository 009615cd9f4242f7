//! An epoch's metrics are those of all its examples together.

use super::*;

/// The recall of class 1, or 0 for a batch without that class.
pub fn recall(scores: &Tensor, labels: &Tensor) -> Result<f64> {
    let (found, all) = recall_and_count(scores, labels)?;
    Ok(if all == 0.0 { 0.0 } else { found })
}

fn recall_and_count(scores: &Tensor, labels: &Tensor) -> Result<(f64, f64)> {
    let count = |marks: Tensor| marks.to_dtype(DType::F64)?.sum_all()?.to_scalar::<f64>();
    let all = count(labels.eq(1u8)?)?;
    Ok((count((labels.eq(1u8)? * scores.argmax(1)?.eq(1u32)?)?)? / all, all))
}

fn with(workers: usize, metric: Score, most_bytes: usize, validates: bool) -> Result<Trained> {
    train_with(workers, &config(4 / workers), perceptron, |worker, parts| {
        (parts.scoring.metrics, parts.limits.1) =
            (vec![("recall".into(), metric.clone())], most_bytes);
        if validates { validate(worker, parts) } else { Ok(()) }
    })
}

#[test]
fn a_metric_is_exact_for_any_batches_and_workers() -> Result<()> {
    let weighted = with(1, recall_and_count.erase(), 0, true)?;
    let (points, labels) = circle(31)?;
    let scores = perceptron(weighted.var_builder()?)?.forward_t(&points, false)?;
    let exact = recall(&scores, &labels)?;
    assert!(exact > 0.8);
    for trained in [
        &weighted,
        &with(1, recall.erase(), LIMITS.1, true)?,
        &with(4, recall.erase(), LIMITS.1, true)?,
    ] {
        assert!((trained.figure("validation_recall")?[3] - exact).abs() < 1e-9);
        assert!((trained.figure("recall")?[0] - weighted.figure("recall")?[0]).abs() < 1e-9);
    }
    Ok(())
}

#[test]
fn beyond_the_limit_a_metric_that_is_no_mean_has_no_wrong_value() -> Result<()> {
    assert_fails(
        with(2, recall.erase(), 200, true),
        "the metric `recall` is not a mean over examples",
    );
    assert!(with(2, recall.erase(), 200, false)?.figure("recall")?[3].is_nan());
    Ok(())
}

#[test]
fn a_recall_over_batches_of_different_shapes_is_refused() {
    let flat =
        |scores: &Tensor, labels: &Tensor| recall(&scores.flatten_to(1)?, &labels.flatten_all()?);
    let trained = train_with(1, &config(4), perceptron, |_, parts| {
        (parts.validation, parts.scoring.metrics) =
            (Some(losses::sequences()), vec![("recall".into(), flat.erase())]);
        parts.data = Data::new(circle(49)?.0.unsqueeze(1)?, circle(49)?.1.unsqueeze(1)?)?;
        Ok(())
    });
    assert_fails(trained, "the metric `recall` is not a mean over examples");
}
