//! Sequences: a label for each position, and named tensors of different lengths.

use super::*;

/// Predicts each position's label from its token, and from the mean of the unmasked tokens.
fn tagger(builder: VarBuilder<'static>) -> Result<impl BatchModel> {
    let embedding = candle_nn::embedding(7, 8, builder.pp("embedding"))?;
    let head = linear(8, 7, builder.pp("head"))?;
    Ok(batch_func(move |batch, _| {
        let (states, mask) = (batch["ids"].apply(&embedding)?, batch["mask"].unsqueeze(2)?);
        let sum = states.broadcast_mul(&mask)?.sum_keepdim(1)?;
        states.broadcast_add(&sum.broadcast_div(&mask.sum_keepdim(1)?)?)?.tanh()?.apply(&head)
    }))
}

/// Ten examples of 1 to 5 tokens, with 30 tokens in all.
fn examples() -> Result<Vec<Batch>> {
    let example = |at: u32| {
        let ids = Vec::from_iter((at..=at + at % 5).map(|it| it * 3 % 7));
        let labels = Tensor::from_iter(ids.iter().map(|&it| i64::from(it + 1) % 7), &Device::Cpu)?;
        let mask = Tensor::ones(ids.len(), DType::F32, &Device::Cpu)?;
        Ok([("ids", Tensor::new(ids, &Device::Cpu)?), ("mask", mask), ("labels", labels)].into())
    };
    (0..10).map(example).collect()
}

fn padded(_: &mut Worker, parts: &mut Parts) -> Result<()> {
    parts.data = Data::padded(examples()?, [("ids", 0), ("mask", 0), ("labels", -100)])?;
    (parts.validation, parts.scoring.classes) = (Some(parts.data.clone()), Classes::ignoring(-100));
    Ok(())
}

#[test]
fn padded_batches_give_the_mean_over_the_tokens_of_unpadded_examples() -> Result<()> {
    let (weights, examples) = (VarMap::new(), examples()?);
    let model = tagger(nn::seeded_builder(&weights, 0, &Device::Cpu))?;
    let loss = || {
        let scores =
            |it: &Batch| model.forward_batch(&it.try_map(|it| it.unsqueeze(0))?, true)?.get(0);
        let scores = Tensor::cat(&examples.iter().map(scores).collect::<Result<Vec<_>>>()?, 0)?;
        let labels = Tensor::cat(&Vec::from_iter(examples.iter().map(|it| &it["labels"])), 0)?;
        candle_nn::loss::cross_entropy(&scores, &labels)
    };
    plain_loop(&weights, |_| Some((0.01, 0.1)), 0..4, |_| loss())?;

    // Each step takes all examples.
    for (workers, batch_size, accumulation) in [(1, 10, 1), (3, 2, 2)] {
        let config = adamw(TrainingConfig { accumulation, ..config(batch_size) });
        let trained = train_any(workers, &config, tagger, padded)?;
        assert_has_weights(&trained, &weights)?;
        let validated = trained.figure("validation_loss")?[3];
        assert!((validated - f64::from(loss()?.to_scalar::<f32>()?)).abs() < 1e-4);
        assert_eq!(trained.figure("tokens")?, [30.0; 4]);
        assert!((trained.tokens_per_second()? / trained.examples_per_second() - 3.0).abs() < 1e-9);
        let inputs = trained.card()?.signature.inputs;
        let length = if workers == 1 { Some(5) } else { None };
        assert_eq!((inputs.len(), &inputs[0].shape), (2, &vec![None, length]));
    }
    Ok(())
}

#[test]
fn faults_of_named_tensors_are_explained() -> Result<()> {
    assert_fails(train_with(1, &config(2), perceptron, padded), "`kale::train::batch_func`");
    let (points, labels) = circle(4)?;
    let unlabelled = Data::named([("x", points.clone()), ("y", labels.clone())]);
    assert_fails(unlabelled, "it has `x` [4, 2], `y` [4]. Give the name `labels` to the targets");
    let short = Data::named([("x", points), ("mask", circle(3)?.1), ("labels", labels)]);
    assert_fails(short, "`mask` of shape (n, …) needs targets of shape (n, …)");
    assert_fails(train(1, &config(49), perceptron)?.tokens_per_second(), "has no `tokens`");
    Ok(())
}
