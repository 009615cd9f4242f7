use std::fs::File;
use std::path::Path;

use super::*;
use crate::worker::tests::{loss_of, on_workers};

/// Saves a checkpoint of the job `old` on two workers, whose examples have the checksum `data`.
fn save(folder: &Path, data: &str) -> Result<()> {
    let results = on_workers(2, |worker| {
        (worker.job_id, worker.data_checksum) = ("old".into(), data.into());
        worker.settings.checkpoints = Some(folder.into());
        worker.save_checkpoint(1, &VarMap::new(), &VarMap::new())
    });
    results.into_iter().collect()
}

/// The place of the checkpoint that `worker` chooses, if the store has the one in `folder`.
fn choose(worker: &mut Worker, folder: &Path) -> Result<Option<String>> {
    let stored = File::open(directory::newest(folder).unwrap())?;
    Ok(worker.find_checkpoint(Some(Box::new(stored)))?.map(|found| found.place))
}

#[test]
fn a_checkpoint_of_other_examples_is_never_loaded() -> Result<()> {
    let folder = tempfile::tempdir()?;
    save(folder.path(), "first")?;
    let mut results = on_workers(1, |worker| {
        (worker.has_own_loop, worker.data_checksum) = (false, "first".into());
        assert!(choose(worker, folder.path())?.is_some());
        worker.data_checksum = "second".into();
        assert_eq!(choose(worker, folder.path())?, None);
        assert!(worker.warnings.remove(0).contains("not used, since the examples"));

        worker.settings.checkpoints = Some(folder.path().into());
        worker.settings.resume_from = Some(folder.path().into());
        let error = choose(worker, folder.path()).unwrap_err().to_string();
        assert!(error.contains("the examples that were loaded have changed"), "{error}");
        assert!(worker.warnings.is_empty());
        Ok(())
    });
    results.remove(0)
}

#[test]
fn a_loop_of_your_own_resumes_on_other_workers_only_if_asked_to() -> Result<()> {
    let folder = tempfile::tempdir()?;
    save(folder.path(), "")?;
    assert!(on_workers(2, |worker| choose(worker, folder.path())).remove(0)?.is_some());
    let mut results = on_workers(1, |worker| {
        assert_eq!(choose(worker, folder.path())?, None);
        assert!(worker.warnings.remove(0).contains("not used, since the number of workers"));

        worker.settings.resume_from = Some(folder.path().into());
        assert!(choose(worker, folder.path())?.unwrap().ends_with(".safetensors"));
        assert!(worker.warnings.is_empty());
        assert_eq!(worker.restore_checkpoint(&VarMap::new(), &VarMap::new())?, 1);
        assert!(worker.warnings[0].contains("has changed from 2 to 1"));
        Ok(())
    });
    results.remove(0)
}

#[test]
fn one_workers_full_store_makes_all_skip_the_checkpoint() -> Result<()> {
    let results = on_workers(2, |worker| {
        let error = (worker.rank() == 1).then(|| "it is full".to_string());
        assert!(worker.have_all_stored(None)?);
        assert!(!worker.have_all_stored(error.clone())?);
        assert!(worker.rank() > 0 || worker.warnings[0].ends_with("not stored: it is full"));
        worker.may_restart = true;
        assert!(worker.have_all_stored(error).is_err());
        Ok(())
    });
    results.into_iter().collect()
}

#[test]
fn a_resumed_job_sums_a_weight_that_is_used_twice_to_the_same_bits() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = |resumes: bool| {
        let mut results = on_workers(3, |worker| {
            let (weights, state) = (VarMap::new(), VarMap::new());
            let builder = worker.var_builder(&weights);
            let loss = loss_of(&builder, worker.rank(), Ok)?;
            if resumes {
                worker.settings.resume_from = Some(folder.path().into());
                worker.restore_checkpoint(&weights, &state)?;
            } else {
                worker.settings.checkpoints = Some(folder.path().into());
                worker.backward(&weights, &loss)?;
                worker.save_checkpoint(1, &weights, &state)?;
            }
            let gradients = worker.backward(&weights, &loss_of(&builder, worker.rank(), Ok)?)?;
            gradients.get(&builder.get((128, 128), "twice.weight")?).unwrap().to_vec2::<f32>()
        });
        results.remove(0)
    };
    assert!(run(false)? == run(true)?);
    Ok(())
}
