use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use candle_core::{DType, Device, Module, Tensor};
use candle_nn::{VarBuilder, batch_norm, func, func_t, layer_norm, linear};

use super::*;
use crate::optim::Method;
use crate::worker::tests::{assert_close, on_workers};
use crate::{IntoData, Pass, ScoreFn};

type Factory = fn(VarBuilder<'static>) -> Result<Box<dyn ModuleT>>;

/// Points on a circle, labelled by the third of it that they lie in.
fn circle(count: usize) -> Result<(Tensor, Tensor)> {
    let turns = (Tensor::arange(0f32, count as f32, &Device::Cpu)? / count as f64)?;
    let angles = (&turns * std::f64::consts::TAU)?;
    Ok((Tensor::stack(&[angles.cos()?, angles.sin()?], 1)?, (turns * 3.0)?.to_dtype(DType::U8)?))
}

/// The circle's 49 points in batches of `size`, of which the last is short.
fn pieces(size: usize) -> Result<Vec<Result<(Tensor, Tensor)>>> {
    let all = circle(49)?.into_data()?;
    let mixed = Vec::from_iter((0..49).map(|index| index * 20 % 49));
    Ok(mixed.chunks(size).map(|indices| all.batch(indices)).collect())
}

fn perceptron(builder: VarBuilder<'static>) -> Result<Box<dyn ModuleT>> {
    let (hidden, output) =
        (linear(2, 8, builder.pp("hidden"))?, linear(8, 3, builder.pp("output"))?);
    Ok(Box::new(func(move |points| output.forward(&hidden.forward(points)?.tanh()?))))
}

/// It has all that a checkpoint could forget.
fn noisy(builder: VarBuilder<'static>) -> Result<Box<dyn ModuleT>> {
    let (first, last) =
        (nn::linear(2, 8, builder.pp("first"))?, nn::linear(8, 3, builder.pp("last"))?);
    let (norm, dropout) = (batch_norm(8, 1e-5, builder.pp("norm"))?, nn::Dropout::new(0.25));
    Ok(Box::new(func_t(move |points, train| {
        points.apply(&first)?.apply_t(&norm, train)?.apply_t(&dropout, train)?.apply(&last)
    })))
}

fn recipe(batch_size: usize) -> Recipe {
    Recipe { epochs: 4, batch_size, learning_rate: 0.05, ..Recipe::default() }
}

fn sgd(learning_rate: f64, recipe: Recipe) -> Recipe {
    Recipe { optimizer: StoredMethod(Method::sgd(0.0)), learning_rate, ..recipe }
}

/// Trains on the circle, after `change` has had its say.
fn train_with(
    workers: usize,
    recipe: &Recipe,
    model: Factory,
    change: impl Fn(&mut Worker, &mut Parts) -> Result<()> + Sync,
) -> Result<Trained> {
    let mut results = on_workers(workers, |worker| {
        let weights = VarMap::new();
        let (model, data) = (model(worker.var_builder(&weights))?, circle(49)?.into_data()?);
        let mut parts = Parts {
            weights,
            model,
            data,
            validation: None,
            scoring: Scoring::default(),
            schedule: None,
        };
        change(worker, &mut parts)?;
        fit(worker, recipe, parts)
    });
    results.swap_remove(0)
}

fn train(workers: usize, recipe: &Recipe, model: Factory) -> Result<Trained> {
    train_with(workers, recipe, model, |_, _| Ok(()))
}

fn train_on(workers: usize, recipe: &Recipe, data: Data) -> Result<Trained> {
    train_with(workers, recipe, perceptron, |_, parts| {
        parts.data = data.clone();
        Ok(())
    })
}

fn validate(_: &mut Worker, parts: &mut Parts) -> Result<()> {
    parts.validation = Some(circle(31)?.into_data()?);
    Ok(())
}

fn assert_same_weights(left: &Trained, right: &Trained) -> Result<()> {
    let right = right.tensors()?;
    left.tensors()?.iter().try_for_each(|(name, left)| assert_close(left, &right[name]))
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

#[test]
fn any_number_of_workers_takes_the_steps_of_one() -> Result<()> {
    // The last step of each pass has 1 example for batches of 12, and 4 for batches of 15.
    for (workers, batch_size) in [(2, 6), (4, 3), (3, 5)] {
        let recipe = |size| Recipe { longest_gradient: Some(0.3), ..sgd(0.5, recipe(size)) };
        let alone = train_with(1, &recipe(workers * batch_size), perceptron, validate)?;
        let together = train_with(workers, &recipe(batch_size), perceptron, validate)?;
        assert_eq!(together.checksums, vec![together.checksums[0].clone(); workers]);
        assert_same_weights(&alone, &together)?;
        for name in ["loss", "accuracy", "examples", "validation_loss", "validation_accuracy"] {
            let pairs = together.figure(name)?.into_iter().zip(alone.figure(name)?);
            pairs.for_each(|(together, alone)| assert!((together - alone).abs() < 1e-5, "{name}"));
        }
    }
    Ok(())
}

#[test]
fn the_result_is_a_model_that_has_learnt_with_its_card() -> Result<()> {
    let trained = train_with(2, &recipe(6), perceptron, validate)?;
    let folder = tempfile::tempdir()?;
    trained.save(folder.path().join("model"))?;
    let loaded = Trained::load(folder.path().join("model"))?;
    let (model, (points, labels)) = (perceptron(loaded.var_builder()?)?, circle(31)?);
    let accuracy = nn::accuracy(&*model, &points, &labels)?;
    assert!(accuracy > 0.9 && (accuracy - loaded.figure("validation_accuracy")?[3]).abs() < 1e-9);

    let card = loaded.card()?;
    assert_eq!((&*card.version, card.parameter_count, loaded.history.len()), ("1", 24 + 27, 4));
    assert_eq!(card.signature.inputs[0].shape, [None, Some(2)]);
    assert_eq!(card.signature.outputs[0].shape, [None, Some(3)]);
    assert_eq!((&*card.layers[0].name, &card.layers[0].tensors["weight"]), ("hidden", &vec![8, 2]));
    assert_fails(loaded.figure("mae"), "no `mae`; it has accuracy, epoch");
    Ok(())
}

#[test]
fn one_seed_fixes_a_run_with_dropout() -> Result<()> {
    let run = |seed| {
        train_with(3, &Recipe { steps_per_epoch: Some(3), ..recipe(4) }, noisy, |worker, _| {
            worker.settings.seed = seed;
            Ok(())
        })
    };
    assert_eq!(run(1)?.checksums, run(1)?.checksums);
    assert_ne!(run(1)?.checksums, run(2)?.checksums);
    assert_ne!(run(1)?.tensors()?["norm.running_mean"].to_vec1::<f32>()?, [0.0; 8]);
    Ok(())
}

/// The loss is minus the weight, so each step of SGD adds its learning rate to that.
fn sum_of_rates(recipe: Recipe, schedule: Option<&'static Rate>) -> Result<f32> {
    let weight: Factory = |builder| {
        let weight = builder.get(1, "w")?;
        Ok(Box::new(func(move |_| Ok(weight.clone()))))
    };
    let recipe = Recipe { epochs: 2, steps_per_epoch: Some(2), ..sgd(1.0, recipe) };
    let trained = train_with(2, &recipe, weight, |_, parts| {
        parts.scoring.loss = Some(Box::new(|weight, _| weight.neg()));
        parts.schedule = schedule;
        Ok(())
    })?;
    trained.tensors()?["w"].sum_all()?.to_scalar()
}

#[test]
fn schedules_warm_up_and_clipping_set_the_size_of_each_step() -> Result<()> {
    let with = |schedule| Recipe { schedule, ..recipe(4) };
    let own: &Rate = Box::leak(Box::new(Box::new(|epochs: f64| epochs) as Rate));
    for (recipe, function, sum) in [
        (with(Schedule::Constant), None, 4.0),
        (with(Schedule::Steps { every: 1, factor: 0.5 }), None, 3.0),
        (with(Schedule::Exponential { factor: 0.25 }), None, 1.875),
        (with(Schedule::Linear { to: 0.2 }), None, 2.8),
        (with(Schedule::Cosine { to: 0.0 }), None, 2.5),
        (recipe(4), Some(own), 3.0),
        (Recipe { warm_up: 3, ..recipe(4) }, None, 3.0),
        (Recipe { longest_gradient: Some(0.25), ..recipe(4) }, None, 1.0),
    ] {
        let found = sum_of_rates(recipe, function)?;
        assert!((found - sum).abs() < 1e-4, "{found} is not {sum}");
    }
    Ok(())
}

#[test]
fn a_regression_has_its_own_loss_and_metric() -> Result<()> {
    let line: Factory = |builder| Ok(Box::new(linear(2, 1, builder)?));
    let worst = |outputs: &Tensor, targets: &Tensor| {
        (outputs - targets)?.abs()?.mean_all()?.to_scalar::<f32>()
    };
    let trained = train_with(2, &sgd(0.5, recipe(5)), line, |_, parts| {
        let points = circle(49)?.0;
        parts.data = Data::new(points.clone(), points.narrow(1, 0, 1)?.affine(3.0, 2.0)?)?;
        parts.scoring = Scoring {
            loss: Some(nn::loss::mse.erase()),
            metrics: vec![("error".into(), worst.erase())],
        };
        Ok(())
    })?;
    let errors = trained.figure("error")?;
    assert!(errors[0] > 0.1 && errors[3] < 0.01, "{errors:?}");
    assert!(trained.history[0].accuracy.is_nan());
    Ok(())
}

#[test]
fn early_stopping_gives_the_weights_of_the_best_epoch() -> Result<()> {
    // The labels for validation are wrong, so learning makes them worse.
    let misleading = |_: &mut Worker, parts: &mut Parts| {
        let (points, labels) = circle(31)?;
        parts.validation = Some(Data::new(points.neg()?, labels)?);
        Ok(())
    };
    let patient = |watched| Recipe { epochs: 6, patience: Some(2), watched, ..recipe(6) };
    let stopped = train_with(2, &patient(None), perceptron, misleading)?;
    assert_eq!(stopped.history.len(), 3);
    assert_eq!(
        stopped.checksums,
        train(2, &Recipe { epochs: 1, ..recipe(6) }, perceptron)?.checksums
    );
    let watching =
        |name: &str| train_with(2, &patient(Some((name.into(), true))), perceptron, misleading);
    assert_eq!(watching("validation_loss")?.history.len(), 6);
    assert_fails(watching("f1"), "watches `f1`, but the figures of an epoch are accuracy");
    Ok(())
}

#[test]
fn a_stream_is_shared_out_and_unequal_shards_count_each_example_once() -> Result<()> {
    let recipe = sgd(0.5, recipe(6));
    let alone = train_on(1, &recipe, Data::stream(|_| pieces(12)))?;
    assert_same_weights(&alone, &train_on(3, &recipe, Data::stream(|_| pieces(4)))?)?;
    // Rank 0 has nothing, and rank 1 far less than rank 2.
    let uneven = |pass: Pass| {
        Ok(pieces(4)?.drain([0..0, 0..2, 2..13][pass.rank].clone()).collect::<Vec<_>>())
    };
    let trained = train_on(3, &recipe, Data::sharded_stream(uneven))?;
    assert_eq!(trained.figure("examples")?, [49.0; 4]);
    assert_eq!(trained.card()?.signature, alone.card()?.signature);
    Ok(())
}

#[test]
fn an_endless_stream_is_read_only_a_little_ahead() -> Result<()> {
    let read = Arc::new(AtomicUsize::new(0));
    let counter = read.clone();
    let endless = Data::stream(move |_| {
        let counter = counter.clone();
        Ok(std::iter::repeat_with(move || circle(6 + counter.fetch_add(1, Ordering::SeqCst))))
    });
    train_on(1, &Recipe { steps_per_epoch: Some(5), ..recipe(6) }, endless)?;
    assert!((20..=25).contains(&read.load(Ordering::SeqCst)));
    Ok(())
}

#[test]
fn a_stream_that_fails_is_not_taken_for_a_short_one() {
    let broken = |_| Ok(pieces(4)?.into_iter().take(3).chain([Err(failure("the disk has gone"))]));
    assert_fails(
        train_on(1, &recipe(4), Data::stream(broken)),
        "stream of batches failed: the disk has gone",
    );
    assert_fails(
        train_on(2, &recipe(4), Data::stream(|_| Ok(pieces(4)?.into_iter().take(0)))),
        "gave no batch",
    );
    let panics = |_| {
        Ok(pieces(4)?
            .into_iter()
            .enumerate()
            .map(|(index, batch)| [batch].into_iter().nth(index / 3).unwrap()))
    };
    assert!(std::panic::catch_unwind(|| train_on(1, &recipe(4), Data::stream(panics))).is_err());
}

fn checkpointed(
    workers: usize,
    data: &Data,
    model: Factory,
    folder: &Path,
    from: Option<&Path>,
) -> Result<Trained> {
    let schedule = Schedule::Cosine { to: 0.1 };
    let recipe = Recipe {
        epochs: 3,
        steps_per_epoch: Some(3),
        checkpoint_every: Some(1),
        patience: Some(9),
        schedule,
        ..recipe(4)
    };
    train_with(workers, &recipe, model, |worker, parts| {
        (worker.settings.checkpoints, worker.settings.checkpoints_kept) = (Some(folder.into()), 8);
        (worker.settings.resume_from, parts.data) = (from.map(Into::into), data.clone());
        validate(worker, parts)
    })
}

#[test]
fn going_on_from_any_checkpoint_gives_the_same_bits_and_history() -> Result<()> {
    for data in [circle(48)?.into_data()?, Data::stream(|_| pieces(5))] {
        let (first, second) = (tempfile::tempdir()?, tempfile::tempdir()?);
        let whole = checkpointed(3, &data, noisy, first.path(), None)?;
        let files: Vec<_> = std::fs::read_dir(&first)?.collect::<std::io::Result<_>>()?;
        assert_eq!(files.len(), 8);
        for file in files {
            let resumed = checkpointed(3, &data, noisy, second.path(), Some(&file.path()))?;
            assert_eq!(resumed.checksums, whole.checksums);
            assert_eq!(resumed.figure("loss")?, whole.figure("loss")?);
            assert_eq!(resumed.card()?.signature, whole.card()?.signature);
        }
    }
    Ok(())
}

#[test]
fn a_checkpoint_that_does_not_fit_is_refused() -> Result<()> {
    let (folder, data) = (tempfile::tempdir()?, circle(48)?.into_data()?);
    checkpointed(2, &data, perceptron, folder.path(), None)?;
    let (good, bad) =
        (folder.path().join("checkpoint-00000005.safetensors"), folder.path().join("bad"));
    let resume =
        |workers, data, model, file| checkpointed(workers, data, model, folder.path(), Some(file));
    assert_fails(resume(3, &data, perceptron, &good), "it is of 2 workers, and this job has 3");
    assert_fails(resume(2, &data, noisy, &good), "it has no `first.bias` of shape [8]");
    let other = circle(40)?.into_data()?;
    assert_fails(resume(2, &other, perceptron, &good), "another batch size, number of examples");
    assert_fails(resume(1, &data, perceptron, &bad), "`.resume_from` needs a checkpoint's file");

    let bytes = std::fs::read(&good)?;
    let version =
        bytes.windows(19).position(|text| text == br#"kale_checkpoint":"1"#).unwrap() + 18;
    let flipped = |at: usize| [&bytes[..at], &[bytes[at] ^ 3], &bytes[at + 1..]].concat();
    for (bytes, cause) in [
        (bytes[..bytes.len() - 1].into(), "damaged or cut short"),
        (flipped(bytes.len() / 2 + 600), "damaged or cut short"),
        (flipped(version), "it has format 2, and this kale-rs reads format 1"),
    ] {
        std::fs::write(&bad, bytes)?;
        assert_fails(resume(2, &data, perceptron, &bad), cause);
    }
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
        (1..=2).for_each(|workers| assert_fails(train(workers, &recipe(6), model), cause));
    }
}

#[test]
fn faults_of_the_data_are_explained() -> Result<()> {
    let inputs = Tensor::zeros((2, 2), DType::F32, &Device::Cpu)?;
    for (labels, cause) in [
        (Tensor::new(&[0u8, 1, 2], &Device::Cpu)?, "the shapes are [2, 2] and [3]"),
        (Tensor::new(&[0.5f32, 1.], &Device::Cpu)?, "not F32"),
        (Tensor::new(&[-1i64, 1], &Device::Cpu)?, "but one is -1"),
    ] {
        assert_fails(
            Data::new(inputs.clone(), labels).and_then(|data| train_on(1, &recipe(2), data)),
            cause,
        );
    }
    let different = train_with(2, &recipe(2), perceptron, |worker, parts| {
        parts.data = circle(10 + worker.rank())?.into_data()?;
        Ok(())
    });
    assert_fails(different, "different numbers of examples: [10, 11]");
    Ok(())
}
