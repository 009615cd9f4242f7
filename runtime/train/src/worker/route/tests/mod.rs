mod stand_in;

use candle_nn::VarMap;

use self::stand_in::{Fabric, StandIn};
use super::*;
use crate::variables;
use crate::worker::tests::{assert_close, loss_of, on_workers};

/// Gives the worker a route as if it had the GPU `gpu`.
fn join(worker: &mut Worker, fabric: &Arc<Fabric>, gpu: usize) -> Result<String> {
    let library = Ok(StandIn(fabric.clone(), worker.rank()));
    Ok(worker.choose_route(&gpu.to_string(), library)?.unwrap_or_default())
}

/// Makes a worker on the CPU take the code paths of a worker on a shared GPU.
pub(crate) fn as_on_a_device(worker: &mut Worker) -> Result<()> {
    worker.bucket_capacity = 20;
    join(worker, &Arc::default(), 0).map(drop)
}

/// Like [`as_on_a_device`], for a worker that has a GPU to itself.
pub(crate) fn as_with_nccl(worker: &mut Worker, fabric: &Arc<Fabric>) -> Result<()> {
    join(worker, fabric, worker.rank()).map(drop)
}

#[test]
fn nccl_is_used_only_if_every_rank_has_it_and_a_gpu_of_its_own() {
    let words = |gpus: [usize; 3], lacking: Option<usize>| {
        let fabric = Arc::default();
        let mut all = on_workers(3, |worker| match lacking == Some(worker.rank()) {
            true => {
                Ok(worker.choose_route("own", Err::<StandIn, _>("it is missing".into()))?.unwrap())
            }
            false => join(worker, &fabric, gpus[worker.rank()]),
        });
        all.dedup_by_key(|words| words.as_ref().unwrap().clone());
        assert_eq!(all.len(), 1, "{all:?}");
        all.remove(0).unwrap()
    };
    assert_eq!(words([0, 1, 2], None), "gradients travel through NCCL");
    assert!(words([0, 1, 0], None).contains("ranks 0 and 2 share one, which NCCL refuses, so"));
    assert!(words([0, 1, 2], Some(1)).contains("on rank 1, it is missing, so gradients travel"));
}

#[test]
fn buckets_give_the_mean_gradient_by_either_route() -> Result<()> {
    for (gpu_count, capacity) in [(3, 1), (3, 20_000), (3, 1 << 20), (1, 20_000)] {
        let fabric = Arc::<Fabric>::default();
        let results = on_workers(3, |worker| {
            worker.bucket_capacity = capacity;
            join(worker, &fabric, worker.rank() % gpu_count)?;
            let weights = VarMap::new();
            let builder = worker.var_builder(&weights);
            let all = (0..3).map(|rank| loss_of(&builder, rank, Ok)).collect::<Result<Vec<_>>>()?;
            let expected = Tensor::stack(&all, 0)?.mean_all()?.backward()?;
            // The second step uses the bucket order that the first step learnt.
            for _ in 0..2 {
                let found = worker.backward(&weights, &all[worker.rank()])?;
                for (_, weight) in variables::sorted(&weights) {
                    assert_close(found.get(&weight).unwrap(), expected.get(&weight).unwrap())?;
                }
            }
            let own = Tensor::new(&[worker.rank() as f32, 1.0], worker.device())?;
            assert_eq!(worker.all_reduce(&own, Reduction::Mean)?.to_vec1::<f32>()?, [1.0, 1.0]);
            assert_eq!(own.to_vec1::<f32>()?, [worker.rank() as f32, 1.0]);
            Ok(())
        });
        results.into_iter().collect::<Result<()>>()?;
        assert_eq!(fabric.call_count() > 0, gpu_count == 3);
    }
    Ok(())
}

#[test]
fn a_peer_that_fails_or_stalls_in_a_sum_aborts_every_communicator() {
    for (says_so, cause) in [(true, "a network error"), (false, "no end within 2s")] {
        let mut fabric = Fabric::default();
        fabric.lost = Some((1, says_so));
        let fabric = Arc::new(fabric);
        for result in on_workers(2, |worker| {
            join(worker, &fabric, worker.rank())?;
            worker.settings.timeout = Duration::from_secs(2);
            worker.all_reduce(&Tensor::new(&[1f32], worker.device())?, Reduction::Sum)
        }) {
            let error = result.unwrap_err().to_string();
            assert!(error.contains(cause) && error.contains("KALE_NCCL=off"), "{error}");
        }
        assert_eq!(fabric.aborted.lock().unwrap().len(), 2);
    }
}

#[test]
fn a_peer_that_has_gone_is_named_and_not_waited_for() {
    let fabric = Arc::<Fabric>::default();
    let mut results = on_workers(2, |worker| {
        join(worker, &fabric, worker.rank())?;
        let own = Tensor::new(&[1f32], worker.device())?;
        if worker.rank() == 1 { Ok(own) } else { worker.all_reduce(&own, Reduction::Sum) }
    });
    let error = results.remove(0).unwrap_err().to_string();
    assert!(error.contains("rank 1"), "{error}");
    assert_eq!(*fabric.aborted.lock().unwrap(), [0]);
}
