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
    assert_fails(resume(2, &data, noisy, &good), "it has no `first.bias` of shape [8]");
    let (points, labels) = circle(48)?;
    let other = (points.neg()?, labels).into_data()?;
    assert_fails(resume(2, &other, perceptron, &good), "examples that were loaded have changed");
    assert_fails(resume(1, &data, perceptron, &bad), "`.resume_from` needs a checkpoint's file");
    let empty = tempfile::tempdir()?;
    assert_fails(resume(1, &data, perceptron, empty.path()), "has no file `checkpoint-POSITION");

    let bytes = std::fs::read(&good)?;
    let version =
        bytes.windows(19).position(|text| text == br#"kale_checkpoint":"3"#).unwrap() + 18;
    let flipped = |at: usize| [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat();
    for (bytes, cause) in [
        (bytes[..bytes.len() - 1].into(), "damaged or cut short"),
        ([&bytes[..], &[0]].concat(), "damaged or cut short"),
        (flipped(bytes.len() - 1), "damaged or cut short"),
        (flipped(bytes.len() / 2 + 600), "damaged or cut short"),
        (
            [&bytes[..version], b"4", &bytes[version + 1..]].concat(),
            "it has format 4, and this kale-rs reads format 3",
        ),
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
    let fewer =
        checkpointed(2, &circle(40)?.into_data()?, perceptron, folder.path(), Some(&sample));
    assert_fails(fewer, "has 48 examples, and this job has 40");
    let resumed = checkpointed(2, &data, perceptron, folder.path(), Some(&sample))?;
    assert_same_weights(&resumed, &checkpointed(2, &data, perceptron, folder.path(), None)?)
}

#[test]
fn checkpoints_of_format_2_still_open() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let sample = folder.path().join("sample");
    for (data, bytes) in [
        (circle(48)?.into_data()?, &include_bytes!("../../../tests/checkpoint-2.safetensors")[..]),
        (
            Data::stream(|_| pieces(5)),
            include_bytes!("../../../tests/checkpoint-2-stream.safetensors"),
        ),
    ] {
        std::fs::write(&sample, bytes)?;
        let resumed = checkpointed(2, &data, noisy, folder.path(), Some(&sample))?;
        let whole = checkpointed(2, &data, noisy, folder.path(), None)?;
        assert_same_figures(&resumed, &whole, &["loss", "examples"])?;

        // With no epoch left to train, the result is the checkpoint's best epoch.
        let first =
            TrainingConfig { epochs: 1, steps_per_epoch: Some(3), patience: Some(9), ..config(4) };
        let best = train_with(2, &first, noisy, |worker, parts| {
            (worker.settings.resume_from, parts.data) = (Some(sample.clone()), data.clone());
            Ok(())
        })?;
        let (points, labels) = circle(31)?;
        let loss = nn::loss::cross_entropy(
            &noisy(best.var_builder()?)?.forward_t(&points, false)?,
            &labels,
        )?;
        assert!(
            (f64::from(loss.to_scalar::<f32>()?) - best.figure("validation_loss")?[0]).abs() < 1e-5
        );

        let at = bytes.len() / 2 + 600;
        std::fs::write(&sample, [&bytes[..at], &[bytes[at] ^ 1], &bytes[at + 1..]].concat())?;
        assert_fails(checkpointed(2, &data, noisy, folder.path(), Some(&sample)), "damaged");
    }
    Ok(())
}

/// Trains with these workers, batch size and accumulation. A job that does not resume writes a
/// checkpoint in every step.
fn resized(
    (workers, batch_size, accumulation): (usize, usize, usize),
    data: &Data,
    folder: &Path,
    from: Option<usize>,
) -> Result<Trained> {
    let lora = vec![crate::Lora::new("hidden", 1)];
    let config = adamw(TrainingConfig {
        epochs: 2,
        accumulation,
        checkpoint_every: Some(1),
        patience: Some(9),
        // The loss falls, so the first epoch stays the best.
        watched: Some(("loss".into(), true)),
        schedule: Schedule::Linear { to: 0.0 },
        tuning: crate::weights::Tuning { frozen: "hidden".into(), lora },
        ..config(batch_size)
    });
    train_with(workers, &config, perceptron, |worker, parts| {
        let file = |step: usize| folder.join(format!("checkpoint-{step:08}.safetensors"));
        worker.settings.checkpoints = from.is_none().then(|| folder.into());
        (worker.settings.resume_from, worker.settings.checkpoints_kept) = (from.map(file), 99);
        (worker.settings.shards_optimizer, parts.data) = (workers > 2, data.clone());
        parts.scoring.metrics = vec![("recall".into(), metrics::recall.erase())];
        validate(worker, parts)
    })
}

#[test]
fn a_checkpoint_resumes_on_another_number_of_workers() -> Result<()> {
    for (data, old, new) in [
        (circle(49)?.into_data()?, (3, 4, 1), [(2, 3, 2), (4, 3, 1)]),
        (Data::stream(|_| pieces(3)), (2, 3, 2), [(1, 3, 4), (4, 3, 1)]),
    ] {
        let folder = tempfile::tempdir()?;
        let whole = resized(old, &data, folder.path(), None)?;
        for (new, step) in new.into_iter().flat_map(|new| [(new, 2), (new, 7)]) {
            let resumed = resized(new, &data, folder.path(), Some(step))?;
            assert_same_weights(&resumed, &whole)?;
            assert_same_figures(
                &resumed,
                &whole,
                &["loss", "recall", "examples", "validation_loss"],
            )?;
        }
        // With larger steps the weights differ, but each example still counts once in an epoch.
        let larger = resized((5, old.1, 1), &data, folder.path(), Some(2))?;
        assert_eq!(larger.figure("examples")?, [49.0; 2]);
    }
    Ok(())
}

#[test]
fn other_shards_of_a_stream_start_their_pass_again() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let data =
        Data::sharded_stream(|pass| Ok(pieces(4)?.into_iter().skip(pass.rank).step_by(pass.size)));
    resized((2, 4, 2), &data, folder.path(), None)?;
    let examples = |new| resized(new, &data, folder.path(), Some(1))?.figure("examples");
    assert_eq!(examples((2, 4, 2))?, [49.0, 49.0]);
    assert_eq!(examples((4, 4, 1))?, [16.0 + 49.0, 49.0]);
    assert_fails(examples((2, 5, 2)), "has a stream of data with batch size 4, and this job");
    Ok(())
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
    // The folder stands for its newest checkpoint.
    assert_eq!(run("fourth", 5, Some("."))?.history.len(), 5);
    assert_eq!((positions("."), positions("archive/third")), (vec![3, 4, 5], vec![]));
    Ok(())
}

#[test]
fn a_file_that_leaves_nothing_to_train_gives_a_warning() -> Result<()> {
    let folder = tempfile::tempdir()?;
    for (epochs, warns) in [(1, false), (2, false), (2, true), (1, true)] {
        let mut results = on_workers(1, |worker| {
            worker.settings.checkpoints = Some(folder.path().into());
            worker.settings.resume_from = Some(folder.path().into());
            let config = TrainingConfig { epochs, ..config(49) };
            fit(worker, &config, parts_with(circle(49)?.into_data()?), |builder| {
                let model = perceptron(builder)?;
                Ok(Box::new(func_t(move |inputs, train| model.forward_t(inputs, train))))
            })?;
            Ok(worker.warnings.iter().any(|it| it.starts_with("nothing is trained")))
        });
        assert_eq!(results.remove(0)?, warns, "{epochs}");
    }
    Ok(())
}
