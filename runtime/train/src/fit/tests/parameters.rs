//! Frozen, grouped, unused and adapted parameters.

use candle_nn::Init;

use super::*;
use crate::Lora;
use crate::optim::Group;
use crate::weights::Tuning;

fn seeded(weights: &VarMap) -> VarBuilder<'static> {
    nn::seeded_builder(weights, 0, &Device::Cpu)
}

/// The steps of two epochs on batches of 12.
fn steps() -> Result<Vec<(Tensor, Tensor)>> {
    pieces(12)?.into_iter().chain(pieces(12)?).collect()
}

fn cross_entropy(scores: &Tensor, labels: &Tensor) -> Result<Tensor> {
    candle_nn::loss::cross_entropy(scores, &labels.to_dtype(DType::U32)?)
}

fn tuned(frozen: &[&str], lora: Option<Lora>) -> TrainingConfig {
    let tuning = Tuning { frozen: frozen.to_vec().into(), lora: Vec::from_iter(lora) };
    adamw(TrainingConfig { epochs: 2, tuning, ..config(4) })
}

#[test]
fn frozen_parameters_and_groups_give_the_steps_of_a_plain_loop() -> Result<()> {
    let weights = VarMap::new();
    let model = wide(seeded(&weights))?;
    let settings = |name: &str| {
        let rate = if name.starts_with("last") { 0.03 } else { 0.01 };
        let is_frozen = name.starts_with("first") || name == "plain.weight";
        (!is_frozen).then_some((rate, if name.ends_with("bias") { 0.0 } else { 0.1 }))
    };
    plain_loop(&weights, settings, steps()?, |it| {
        cross_entropy(&model.forward_t(&it.0, true)?, &it.1)
    })?;

    let groups = vec![Group::new("last").learning_rate(0.03), Group::new("*.bias").weight_decay(0)];
    let config = TrainingConfig { groups, ..tuned(&["first", "plain", "!plain.bias"], None) };
    let folder = tempfile::tempdir()?;
    for workers in [1, 3] {
        let checked: Factory = |builder| {
            let model = wide(builder.clone())?;
            assert!(!builder.get((128, 128), "plain.weight")?.track_op());
            Ok(model)
        };
        let trained = train_with(workers, &config, checked, |worker, parts| {
            worker.settings.checkpoints = Some(folder.path().into());
            parts.data = Data::stream(move |_| pieces(12 / workers));
            Ok(())
        })?;
        assert_has_weights(&trained, &weights)?;
    }
    let saved = candle_core::safetensors::load(
        folder.path().join("checkpoint-00000010.safetensors"),
        &Device::Cpu,
    )?;
    assert!(saved.contains_key("optimizer/plain.bias.exp_avg"));
    assert!(!saved.contains_key("optimizer/plain.weight.exp_avg"));
    Ok(())
}

#[test]
fn a_frozen_weight_has_its_pretrained_values_while_the_model_is_built() -> Result<()> {
    let derived: Factory = |builder| {
        assert_eq!((builder.get(1, "scale")? * 2.0)?.to_vec1::<f32>()?, [6.0]);
        perceptron(builder)
    };
    let trained = train_with(2, &tuned(&["scale"], None), derived, |_, parts| {
        parts.pretrained = Some([("scale".into(), Tensor::new(&[3f32], &Device::Cpu)?)].into());
        Ok(())
    })?;
    assert_eq!(trained.tensors()?["scale"].to_vec1::<f32>()?, [3.0]);
    Ok(())
}

#[test]
fn lora_gives_the_steps_of_a_model_with_explicit_adapters() -> Result<()> {
    let (weights, adapters) = (VarMap::new(), VarMap::new());
    wide(seeded(&weights))?;
    let all = variables::sorted(&weights).into_iter();
    let all = all.map(|(name, weight)| Ok((name, weight.detach().copy()?)));
    let mut pretrained = all.collect::<Result<BTreeMap<_, _>>>()?;
    let dense = |inputs: Tensor, name: &str, shape: (usize, usize)| {
        let outputs = inputs.apply(&linear(shape.0, shape.1, seeded(&weights).pp(name))?)?;
        if !["twice", "plain"].contains(&name) {
            return Ok(outputs);
        }
        let (own, up) = (seeded(&adapters).pp(name).pp("weight"), 128f64.sqrt().recip());
        let a = own.get_with_hints((4, 128), "lora_a", Init::Uniform { lo: -up, up })?;
        let b = own.get((128, 4), "lora_b")?;
        outputs + (inputs.matmul(&a.t()?)?.matmul(&b.t()?)? * 2.0)?
    };
    let forward = |points: &Tensor| {
        let mut hidden = dense(points.clone(), "first", (2, 128))?.tanh()?;
        for name in ["twice", "plain", "twice"] {
            hidden = dense(hidden, name, (128, 128))?.tanh()?;
        }
        dense(hidden, "last", (128, 3))
    };
    let points = circle(31)?.0;
    forward(&points)?;
    let both = VarMap::new();
    for (name, variable) in [&weights, &adapters].into_iter().flat_map(variables::sorted) {
        variables::insert(&both, &name, variable);
    }
    // The head is new, and one pretrained bias is exempt from freezing.
    pretrained.retain(|name, _| !name.starts_with("last"));
    let is_trained = |name: &str| !pretrained.contains_key(name) || name == "first.bias";
    let settings = |name: &str| is_trained(name).then_some((0.01, 0.1));
    plain_loop(&both, settings, steps()?, |it| cross_entropy(&forward(&it.0)?, &it.1))?;

    for (workers, accumulation) in [(1, 1), (2, 2)] {
        let lora = Lora::new(["twice", "pl*"], 4).alpha(8);
        let config = TrainingConfig { accumulation, ..tuned(&["!first.bias"], Some(lora)) };
        let trained = train_with(workers, &config, wide, |worker, parts| {
            worker.settings.shards_optimizer = true;
            parts.data = Data::stream(move |_| pieces(12 / workers / accumulation));
            parts.pretrained = Some(pretrained.clone());
            Ok(())
        })?;
        assert_close(
            &wide(trained.var_builder()?)?.forward_t(&points, false)?,
            &forward(&points)?,
        )?;
        assert_eq!(trained.tensors()?.len(), 8);
    }
    Ok(())
}

/// A model whose batch names the head to use.
fn with_heads(builder: VarBuilder<'static>) -> Result<impl BatchModel> {
    let body = linear(2, 128, builder.pp("body"))?;
    let head = |at| {
        let own = builder.pp("heads").pp(at);
        Ok((nn::linear(128, 128, own.pp("large"))?, linear(128, 3, own.pp("small"))?))
    };
    let heads = (0..3).map(head).collect::<Result<Vec<_>>>()?;
    Ok(batch_func(move |batch, _| {
        let (large, small) = &heads[batch["head"].to_vec1::<u32>()?[0] as usize];
        batch["points"].apply(&body)?.tanh()?.apply(large)?.tanh()?.apply(small)
    }))
}

fn for_heads(heads: [u32; 12]) -> Result<Vec<Batch>> {
    let batch = |(piece, head): (Result<(Tensor, Tensor)>, u32)| {
        let ((points, labels), head) = (piece?, Tensor::full(head, 4, &Device::Cpu)?);
        Ok([("points", points), ("head", head), ("labels", labels)].into())
    };
    pieces(4)?.into_iter().zip(heads).map(batch).collect()
}

fn stream_of(batches: Vec<Batch>) -> Data {
    Data::stream(move |_| Ok(batches.clone().into_iter().map(Result::Ok)))
}

#[test]
fn a_parameter_that_a_step_does_not_use_is_left_alone() -> Result<()> {
    let (batches, weights) = (for_heads([0, 0, 0, 1, 1, 1, 2, 0, 0, 0, 2, 2])?, VarMap::new());
    let model = with_heads(seeded(&weights))?;
    let loss = |it: &Batch| cross_entropy(&model.forward_batch(it, true)?, &it["labels"]);
    let steps = batches.chunks(2).cycle().take(12);
    plain_loop(
        &weights,
        |_| Some((0.01, 0.1)),
        steps,
        |it| (loss(&it[0])? + loss(&it[1])?)? / 2.0,
    )?;

    let folder = tempfile::tempdir()?;
    for (workers, is_on_device, resumes) in [(2, false, false), (2, true, false), (1, false, true)]
    {
        let config = TrainingConfig {
            accumulation: 2 / workers,
            max_grad_norm: Some(1e6),
            ..tuned(&[], None)
        };
        let trained = train_any(workers, &config, with_heads, |worker, parts| {
            parts.data = stream_of(batches.clone());
            worker.settings.shards_optimizer = is_on_device;
            match resumes {
                true => {
                    worker.settings.resume_from =
                        Some(folder.path().join("checkpoint-00000006.safetensors"))
                }
                false => worker.settings.checkpoints = Some(folder.path().into()),
            }
            if is_on_device { as_on_a_device(worker) } else { Ok(()) }
        })?;
        assert_has_weights(&trained, &weights)?;
    }
    Ok(())
}

#[test]
fn a_parameter_that_never_gets_a_gradient_is_reported() -> Result<()> {
    let batches = for_heads([0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1])?;
    let run = |epochs, allowed: &[&str]| {
        let config = TrainingConfig { epochs, may_be_unused: allowed.to_vec().into(), ..config(4) };
        let mut results = on_workers(1, |worker| {
            let parts = parts_with(stream_of(batches.clone()));
            fit(worker, &config, parts, |builder| Ok(Box::new(with_heads(builder)?)))?;
            Ok(worker.warnings.clone())
        });
        results.remove(0)
    };
    assert_fails(run(1, &[]), "in 12 steps, no gradient reaches `heads.2.large.bias`, ");
    assert_fails(run(1000, &["*.large"]), "in 100 steps, no gradient reaches `heads.2.small.bias`");
    let warnings = run(1, &["heads"])?;
    assert!(matches!(&warnings[..], [only] if only.contains("reaches `heads.2.")), "{warnings:?}");
    Ok(())
}

#[test]
fn a_pattern_that_selects_nothing_is_refused() {
    let groups = vec![Group::new("head").weight_decay(0)];
    for (config, cause) in [
        (tuned(&["hid"], None), "`hid` in `.freeze(…)` matches no parameter"),
        (tuned(&["hid"], None), "The names are `hidden.bias`, `hidden.weight`, `output.bias`"),
        (
            tuned(&[], Some(Lora::new("*.bias", 1))),
            "`*.bias` in `.lora(…)` matches no weight matrix",
        ),
        (TrainingConfig { groups, ..config(4) }, "`head` in `.group(…)`"),
        (TrainingConfig { may_be_unused: "x".into(), ..config(4) }, "`x` in `.allow_unused(…)`"),
        (tuned(&["*"], None), "every parameter is frozen"),
    ] {
        assert_fails(train(1, &config, perceptron), cause);
    }
}
