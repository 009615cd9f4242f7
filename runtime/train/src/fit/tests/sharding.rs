//! A sharded optimiser takes the steps of a whole one.

use super::*;
use crate::worker::route::tests::as_with_nccl;

#[test]
fn sharding_changes_no_weight() -> Result<()> {
    // This type takes the path that a GPU takes. Its last bias is too small to divide.
    let double: Factory = |builder| {
        let model = perceptron(builder.to_dtype(DType::F64))?;
        Ok(Box::new(func(move |points| model.forward_t(&points.to_dtype(DType::F64)?, true))))
    };
    for (model, optimizer, has_nccl) in [
        (wide as Factory, adamw(config(1)).optimizer, false),
        (wide, Method::sgd(0.9), true),
        (double, Method::adadelta(0.9, 1e-3), false),
    ] {
        let config = TrainingConfig { epochs: 2, optimizer, max_grad_norm: Some(0.5), ..config(3) };
        let run = |is_sharded| {
            let fabric = Default::default();
            train_with(4, &config, model, |worker, _| {
                worker.settings.shards_optimizer = is_sharded;
                if has_nccl { as_with_nccl(worker, &fabric) } else { Ok(()) }
            })
        };
        assert_eq!(run(true)?.checksums, run(false)?.checksums);
    }
    Ok(())
}

#[test]
fn each_worker_keeps_its_share_of_the_state() -> Result<()> {
    let counts = on_workers(3, |worker| {
        worker.settings.shards_optimizer = true;
        let (_, weights) = Weights::of_model(worker, &Default::default(), None, perceptron)?;
        let state = variables::sorted(&optimizer(worker, &config(1), &weights)?.state());
        Ok(state.iter().filter(|it| it.0 != "step").map(|it| it.1.elem_count()).sum())
    });
    // Two moments for each of 16 + 8 + 24 + 3 parameters.
    assert_eq!(counts.into_iter().collect::<Result<Vec<usize>>>()?, [32, 34, 36]);
    Ok(())
}
