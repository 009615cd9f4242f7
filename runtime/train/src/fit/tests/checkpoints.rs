use std::path::Path;

use super::*;

fn checkpointed(
    workers: usize,
    data: &Data,
    model: Factory,
    folder: &Path,
    from: Option<&Path>,
) -> Result<Trained> {
    let schedule = Schedule::Cosine { to: 0.1 };
    let config = TrainingConfig {
        epochs: 3,
        steps_per_epoch: Some(3),
        checkpoint_every: Some(1),
        patience: Some(9),
        schedule,
        ..config(4)
    };
    train_with(workers, &config, model, |worker, parts| {
        (worker.settings.checkpoints, worker.settings.checkpoints_kept) = (Some(folder.into()), 8);
        (worker.settings.resume_from, parts.data) = (from.map(Into::into), data.clone());
        parts.scoring.metrics = vec![("recall".into(), metrics::recall.erase())];
        validate(worker, parts)
    })
}

#[test]
fn resuming_from_any_checkpoint_gives_the_same_bits_and_history() -> Result<()> {
    for data in [circle(48)?.into_data()?, Data::stream(|_| pieces(5))] {
        let (first, second) = (tempfile::tempdir()?, tempfile::tempdir()?);
        let whole = checkpointed(3, &data, noisy, first.path(), None)?;
        let files: Vec<_> = std::fs::read_dir(&first)?.collect::<std::io::Result<_>>()?;
        assert_eq!(files.len(), 8);
        for file in files {
            let resumed = checkpointed(3, &data, noisy, second.path(), Some(&file.path()))?;
            assert_eq!(resumed.checksums, whole.checksums);
            for name in ["loss", "recall"] {
                assert_eq!(resumed.figure(name)?, whole.figure(name)?);
            }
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
    assert_fails(resume(2, &other, perceptron, &good), "has 48 examples, and this job has 40");
    assert_fails(resume(1, &data, perceptron, &bad), "`.resume_from` needs a checkpoint's file");

    let bytes = std::fs::read(&good)?;
    let version =
        bytes.windows(19).position(|text| text == br#"kale_checkpoint":"2"#).unwrap() + 18;
    let flipped = |at: usize| [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat();
    for (bytes, cause) in [
        (bytes[..bytes.len() - 1].into(), "damaged or cut short"),
        (flipped(bytes.len() / 2 + 600), "damaged or cut short"),
        (flipped(version), "it has format 3, and this kale-rs reads format 2"),
    ] {
        std::fs::write(&bad, bytes)?;
        assert_fails(resume(2, &data, perceptron, &bad), cause);
    }
    Ok(())
}

#[test]
fn a_checkpoint_of_format_1_still_opens() -> Result<()> {
    let (folder, data) = (tempfile::tempdir()?, circle(48)?.into_data()?);
    let sample = folder.path().join("sample");
    std::fs::write(&sample, include_bytes!("../../../tests/checkpoint-1.safetensors"))?;
    let resumed = checkpointed(2, &data, perceptron, folder.path(), Some(&sample))?;
    assert_same_weights(&resumed, &checkpointed(2, &data, perceptron, folder.path(), None)?)
}

#[test]
fn a_directory_holds_the_checkpoints_of_one_job_and_its_ancestors() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = |job: &str, epochs, from: Option<&str>| {
        train_with(1, &TrainingConfig { epochs, ..config(49) }, perceptron, |worker, _| {
            (worker.job_id, worker.settings.checkpoints_kept) = (job.into(), 3);
            worker.settings.checkpoints = Some(folder.path().into());
            worker.settings.resume_from = from.map(|name| folder.path().join(name));
            Ok(())
        })
    };
    let positions = |within: &str| {
        let file = |at: &usize| format!("{within}/checkpoint-{at:08}.safetensors");
        Vec::from_iter((1..9).filter(|at| folder.path().join(file(at)).exists()))
    };
    run("first", 6, None)?;
    assert_eq!(positions("."), [4, 5, 6]);
    run("second", 3, None)?;
    assert_eq!([positions("."), positions("archive/first")], [[1, 2, 3], [4, 5, 6]]);
    run("third", 4, Some("checkpoint-00000002.safetensors"))?;
    assert_eq!((positions("."), positions("archive/second")), (vec![1, 2, 3, 4], vec![3]));
    Ok(())
}
