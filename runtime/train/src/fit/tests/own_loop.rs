//! The parts of `distribute` that a loop of your own can use.

use super::*;

#[test]
fn a_loop_with_a_schedule_and_validation_equals_distribute() -> Result<()> {
    let (schedule, classes) = (Schedule::Cosine { to: 0.1 }, Classes::weighted([1, 2, 3]));
    let config = TrainingConfig { schedule, warm_up: 3, steps_per_epoch: Some(4), ..config(6) };
    let expected = train_with(2, &config, perceptron, |worker, parts| {
        parts.data = Data::stream(|_| Ok(pieces(6)?.into_iter().take(8)));
        parts.scoring.metrics = vec![("recall".into(), metrics::recall.erase())];
        parts.scoring.classes = classes.clone();
        validate(worker, parts)
    })?;
    for found in on_workers(2, |worker| {
        let weights = VarMap::new();
        let model = perceptron(worker.var_builder(&weights))?;
        let model = func_t(|points, train| model.forward_t(points, train));
        let adam = DistributedOptimizer::new(crate::optim::Adam::new(&weights, 0.05)?);
        let mut adam = adam.schedule(schedule, 4, 4).warm_up(3);
        let validation = Validation::new(worker, circle(31)?, 5)?.loss(nn::loss::cross_entropy);
        let mut validation = validation.classes(classes.clone()).metric("recall", metrics::recall);
        for _ in 0..4 {
            let mut tally = Tally::start();
            for batch in pieces(6)?.into_iter().take(8).skip(worker.rank()).step_by(2) {
                let (points, labels) = batch?;
                let (loss, weight) =
                    classes.cross_entropy(&model.forward_t(&points, true)?, &labels)?;
                adam.backward_step_weighted(worker, &loss, weight)?;
            }
            validation.run(worker, &model, &mut tally)?;
            worker.end_epoch(tally)?;
        }
        assert!(adam.learning_rate == 0.05 && (adam.scheduled_rate()? - 0.005).abs() < 1e-12);
        worker.trained_on_batch(&weights, &model, &circle(2)?.into())
    }) {
        let found = found?;
        assert_same_weights(&found, &expected)?;
        let names = ["validation_loss", "validation_accuracy", "validation_recall"];
        assert_same_figures(&found, &expected, &names)?;
        assert_eq!(found.card()?.signature, expected.card()?.signature);
    }
    Ok(())
}
