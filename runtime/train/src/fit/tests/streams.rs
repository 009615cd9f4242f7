use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::Pass;

#[test]
fn a_stream_is_shared_out_and_unequal_shards_count_each_example_once() -> Result<()> {
    let config = sgd(0.5, config(6));
    let alone = train_on(1, &config, Data::stream(|_| pieces(12)))?;
    assert_same_weights(&alone, &train_on(3, &config, Data::stream(|_| pieces(4)))?)?;
    // Rank 0 has no batches, and rank 1 has far fewer than rank 2.
    let uneven = |pass: Pass| {
        Ok(pieces(4)?.drain([0..0, 0..2, 2..13][pass.rank].clone()).collect::<Vec<_>>())
    };
    let trained = train_on(3, &config, Data::sharded_stream(uneven))?;
    assert_eq!(trained.figure("examples")?, [49.0; 4]);
    assert_eq!(trained.card()?.signature, alone.card()?.signature);
    Ok(())
}

#[test]
fn a_worker_without_examples_leaves_the_running_statistics_alone() -> Result<()> {
    let normalised: Factory = |builder| {
        let (norm, last) =
            (batch_norm(2, 1e-5, builder.pp("norm"))?, linear(2, 3, builder.pp("last"))?);
        Ok(Box::new(func_t(move |points, train| points.apply_t(&norm, train)?.apply(&last))))
    };
    let on = |workers| {
        train_with(workers, &sgd(0.5, config(7)), normalised, |_, parts| {
            let all_for_rank_0 =
                |pass: Pass| if pass.rank == 0 { pieces(7) } else { Ok(Vec::new()) };
            parts.data = Data::sharded_stream(all_for_rank_0);
            Ok(())
        })
    };
    assert_same_weights(&on(1)?, &on(3)?)
}

#[test]
fn an_endless_stream_is_read_only_a_little_ahead() -> Result<()> {
    let read = Arc::new(AtomicUsize::new(0));
    let counter = read.clone();
    let endless = Data::stream(move |_| {
        let counter = counter.clone();
        Ok(std::iter::repeat_with(move || circle(6 + counter.fetch_add(1, Ordering::SeqCst))))
    });
    train_on(1, &TrainingConfig { steps_per_epoch: Some(5), ..config(6) }, endless)?;
    assert!((20..=25).contains(&read.load(Ordering::SeqCst)));
    Ok(())
}

#[test]
fn a_stream_that_fails_is_not_taken_for_a_short_one() {
    let broken = |_| Ok(pieces(4)?.into_iter().take(3).chain([Err(failure("the disk has gone"))]));
    assert_fails(
        train_on(1, &config(4), Data::stream(broken)),
        "stream of batches failed: the disk has gone",
    );
    assert_fails(
        train_on(2, &config(4), Data::stream(|_| Ok(pieces(4)?.into_iter().take(0)))),
        "gave no batch",
    );
    let panics = |_| {
        Ok(pieces(4)?
            .into_iter()
            .enumerate()
            .map(|(index, batch)| [batch].into_iter().nth(index / 3).unwrap()))
    };
    assert!(std::panic::catch_unwind(|| train_on(1, &config(4), Data::stream(panics))).is_err());
}
