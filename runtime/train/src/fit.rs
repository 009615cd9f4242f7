//! The training loop that every worker of [`distribute`](crate::distribute) runs.

use std::time::{Duration, Instant};

use candle_core::backprop::GradStore;
use candle_core::{ModuleT, Result, Tensor};
use candle_nn::loss::cross_entropy;
use candle_nn::{VarBuilder, VarMap};
use kale_collective::Reduction;

use crate::examples::{Batches, Examples, shard};
use crate::optim::Adam;
use crate::{Epoch, Trained, Worker, failure, nn, variables};

/// How long a log may stay silent within an epoch.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(15);

/// How to train.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recipe {
    pub(crate) epochs: usize,
    /// One pass over the data, if absent.
    pub(crate) steps_per_epoch: Option<usize>,
    /// For each worker.
    pub(crate) batch_size: usize,
    pub(crate) learning_rate: f64,
}

kale_core::__store_as!([M] M; Recipe as (usize, Option<usize>, usize, f64),
|recipe| (recipe.epochs, recipe.steps_per_epoch, recipe.batch_size, recipe.learning_rate),
|(epochs, steps_per_epoch, batch_size, learning_rate)| {
    Some(Recipe { epochs, steps_per_epoch, batch_size, learning_rate })
});

impl Default for Recipe {
    fn default() -> Self {
        Recipe { epochs: 1, steps_per_epoch: None, batch_size: 128, learning_rate: 1e-3 }
    }
}

/// Trains a classifier with Adam on the cross-entropy.
pub(crate) fn fit(
    worker: &mut Worker,
    recipe: Recipe,
    create_model: impl FnOnce(VarBuilder<'static>) -> Result<Box<dyn ModuleT>>,
    (inputs, labels): (Tensor, Tensor),
) -> Result<Trained> {
    let examples = Examples::new(inputs, labels)?;
    let counts = worker.gather_counts("the number of examples", examples.len())?;
    if counts.iter().any(|&count| count != examples.len()) {
        return Err(failure(format!(
            "the workers loaded different numbers of examples: {counts:?}. Each must load them all, and is given its share"
        )));
    }
    let weights = VarMap::new();
    let model = create_model(worker.var_builder(&weights))?;
    // The seed already makes them equal, unless the model's function has set some by other means.
    worker.broadcast_variables(&weights, 0)?;
    let batches = Batches::new(
        examples.len(),
        recipe.batch_size.saturating_mul(worker.size()),
        worker.seed(),
    );
    let steps = recipe.steps_per_epoch.unwrap_or(batches.steps_per_pass());
    println!(
        "training on {} examples, {} of them a step on this worker",
        examples.len(),
        recipe.batch_size
    );

    let optimiser = Adam::new(&weights, recipe.learning_rate)?;
    let mut training = Training { worker, model, weights, optimiser, examples, batches };
    let history = (0..recipe.epochs)
        .map(|epoch| training.epoch(epoch, recipe.epochs, steps))
        .collect::<Result<_>>()?;

    let checksums = training.worker.check_identical(&training.weights)?;
    println!("all {} workers hold identical weights (checksum {})", checksums.len(), checksums[0]);
    Trained::new(&training.weights, history, checksums)
}

struct Training<'a> {
    worker: &'a mut Worker,
    model: Box<dyn ModuleT>,
    weights: VarMap,
    optimiser: Adam,
    examples: Examples,
    batches: Batches,
}

/// Sums over the examples that one worker has seen.
#[derive(Default)]
struct Totals {
    examples: f64,
    loss: f64,
    correct: f64,
}

impl Training<'_> {
    fn epoch(&mut self, index: usize, epochs: usize, steps: usize) -> Result<Epoch> {
        let label = format!("epoch {}/{epochs}", index + 1);
        let reports = self.worker.rank() == 0;
        let start = Instant::now();
        let mut last_report = start;
        let mut own = Totals::default();
        for step in 0..steps {
            self.step(index * steps + step, &mut own)?;
            if reports && last_report.elapsed() > PROGRESS_INTERVAL {
                println!("{label}, step {}/{steps}", step + 1);
                last_report = Instant::now();
            }
        }
        self.average_statistics()?;
        let own = Tensor::new(&[own.examples, own.loss, own.correct], self.worker.device())?;
        let sums =
            self.worker.reduce("the epoch's totals", &own, Reduction::Sum)?.to_vec1::<f64>()?;
        let (loss, accuracy) = (sums[1] / sums[0], sums[2] / sums[0]);
        if !loss.is_finite() {
            return Err(failure(format!(
                "the loss is {loss} in {label}. Check the data for NaN and for its scale, or lower the learning rate"
            )));
        }
        let epoch = Epoch {
            loss,
            accuracy,
            examples: sums[0] as usize,
            seconds: start.elapsed().as_secs_f64(),
        };
        if reports {
            println!(
                "{label}: loss {loss:.4}, accuracy {accuracy:.4}, {:.0} examples/s",
                sums[0] / epoch.seconds
            );
        }
        Ok(epoch)
    }

    fn step(&mut self, number: usize, totals: &mut Totals) -> Result<()> {
        let batch = self.batches.at(number);
        let own = shard(batch, self.worker.rank(), self.worker.size());
        let mut gradients = GradStore::default();
        if own.is_empty() {
            // The others are waiting for this worker's part of the sum all the same.
            for (_, parameter) in variables::parameters(&self.weights)? {
                gradients.insert(&parameter, parameter.zeros_like()?);
            }
        } else {
            let (inputs, labels) = self.examples.select(own)?;
            let scores = self.model.forward_t(&inputs, true)?;
            if !matches!(*scores.dims(), [rows, classes] if rows == own.len() && classes >= self.examples.classes)
            {
                return Err(failure(format!(
                    "the model must give a score for each class, in the shape [{}, {}], but it gave {:?}",
                    own.len(),
                    self.examples.classes,
                    scores.dims()
                )));
            }
            let loss = cross_entropy(&scores, &labels)?;
            // Weighted so that the mean over workers is the mean over examples, even when the shards are unequal.
            gradients = (&loss * ((own.len() * self.worker.size()) as f64 / batch.len() as f64))?
                .backward()?;
            totals.examples += own.len() as f64;
            totals.loss +=
                loss.to_dtype(candle_core::DType::F64)?.to_scalar::<f64>()? * own.len() as f64;
            totals.correct += nn::count_correct(&scores, &labels)?;
        }
        self.worker.average_gradients(&self.weights, &mut gradients)?;
        self.optimiser.step(&gradients)
    }

    /// Each worker's batch normalisation has seen only its own shards.
    fn average_statistics(&mut self) -> Result<()> {
        let all = variables::sorted(&self.weights);
        all.iter().filter(|(name, _)| variables::is_statistic(name)).try_for_each(
            |(name, statistic)| {
                statistic.set(&self.worker.reduce(name, statistic, Reduction::Mean)?)
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use candle_core::{Device, Module};
    use candle_nn::{batch_norm, func, func_t, layer_norm, linear};

    use super::*;
    use crate::worker::tests::on_workers;

    type Factory = fn(VarBuilder<'static>) -> Result<Box<dyn ModuleT>>;

    /// Points on a circle, labelled by the third of it that they lie in.
    fn data(count: usize) -> Result<(Tensor, Tensor)> {
        let turns = (Tensor::arange(0f32, count as f32, &Device::Cpu)? / count as f64)?;
        let angles = (&turns * std::f64::consts::TAU)?;
        Ok((
            Tensor::stack(&[angles.cos()?, angles.sin()?], 1)?,
            (turns * 3.0)?.to_dtype(candle_core::DType::U8)?,
        ))
    }

    fn perceptron(builder: VarBuilder<'static>) -> Result<Box<dyn ModuleT>> {
        let (hidden, output) =
            (linear(2, 8, builder.pp("hidden"))?, linear(8, 3, builder.pp("output"))?);
        Ok(Box::new(func(move |points| output.forward(&hidden.forward(points)?.tanh()?))))
    }

    fn train(workers: usize, batch_size: usize, model: Factory) -> Result<Trained> {
        let recipe = Recipe { epochs: 4, batch_size, learning_rate: 0.05, ..Recipe::default() };
        on_workers(workers, |worker| fit(worker, recipe, model, data(49)?)).swap_remove(0)
    }

    #[test]
    fn any_number_of_workers_takes_the_steps_of_one() -> Result<()> {
        // The last step of each pass has 1 example for batches of 12, and 4 for batches of 15.
        for (workers, batch_size) in [(2, 6), (4, 3), (3, 5)] {
            let (alone, together) = (
                train(1, workers * batch_size, perceptron)?,
                train(workers, batch_size, perceptron)?,
            );
            assert_eq!(together.checksums, vec![together.checksums[0].clone(); workers]);
            for (name, expected) in alone.tensors()? {
                let difference = (&together.tensors()?[&name] - expected)?
                    .abs()?
                    .max_all()?
                    .to_scalar::<f32>()?;
                assert!(difference < 1e-4, "{name} differs by {difference} on {workers} workers");
            }
            for (together, alone) in together.history.iter().zip(&alone.history) {
                assert!((together.loss - alone.loss).abs() < 1e-5);
                assert_eq!((together.examples, together.accuracy), (49, alone.accuracy));
            }
        }
        Ok(())
    }

    #[test]
    fn the_result_loads_into_a_model_that_has_learnt_and_a_run_repeats() -> Result<()> {
        let trained = train(2, 6, perceptron)?;
        let (model, (points, labels)) = (perceptron(trained.var_builder()?)?, data(49)?);
        assert!(nn::accuracy(&*model, &points, &labels)? > 0.9);
        assert_eq!(train(2, 6, perceptron)?.checksums, trained.checksums);
        Ok(())
    }

    #[test]
    fn batch_normalisation_ends_with_shared_statistics() -> Result<()> {
        let recipe = Recipe { batch_size: 6, ..Recipe::default() };
        let normalised: Factory = |builder| {
            let (first, norm) =
                (linear(2, 3, builder.pp("first"))?, batch_norm(3, 1e-5, builder.pp("norm"))?);
            Ok(Box::new(func_t(move |points, train| points.apply(&first)?.apply_t(&norm, train))))
        };
        let trained =
            on_workers(2, |worker| fit(worker, recipe, normalised, data(48)?)).swap_remove(0)?;
        assert_ne!(trained.tensors()?["norm.running_mean"].to_vec1::<f32>()?, [0.0; 3]);
        Ok(())
    }

    #[test]
    fn faults_of_the_model_are_explained() {
        let cut_graph: Factory = |builder| {
            let (first, norm) =
                (linear(2, 3, builder.pp("first"))?, layer_norm(3, 1e-5, builder.pp("norm"))?);
            let last = linear(3, 3, builder.pp("last"))?;
            Ok(Box::new(func(move |points| points.apply(&first)?.apply(&norm)?.apply(&last))))
        };
        let too_few_classes: Factory = |builder| Ok(Box::new(linear(2, 2, builder)?));
        let no_weights: Factory = |_| Ok(Box::new(func(|points| Ok(points.clone()))));
        let not_a_number: Factory = |builder| {
            let layer = linear(2, 3, builder)?;
            Ok(Box::new(func(move |points| points.log()?.apply(&layer))))
        };
        for (model, cause) in [
            (
                cut_graph,
                "no gradient reaches `first.bias`, `first.weight`, `norm.bias`, `norm.weight`.",
            ),
            (too_few_classes, "in the shape [6, 3], but it gave [6, 2]"),
            (no_weights, "nothing to train"),
            (not_a_number, "the loss is NaN in epoch 1/4"),
        ] {
            let error = train(2, 6, model).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn workers_with_different_amounts_of_data_are_refused() {
        for result in on_workers(2, |worker| {
            fit(worker, Recipe::default(), perceptron, data(10 + worker.rank())?)
        }) {
            assert!(
                result.unwrap_err().to_string().contains("different numbers of examples: [10, 11]")
            );
        }
    }
}
