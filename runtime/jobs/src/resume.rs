//! Lets a job continue from the checkpoint of the same job in a resumed run, or in an earlier
//! attempt of its step.

use std::collections::BTreeMap;

use kale_core::job;
use kale_core::program::current_task;
use kale_core::trace::Accesses;
use kale_plan::digest::digest;
use serde::{Deserialize, Serialize};

use crate::backend::Record;
use crate::folder::Blob;
use crate::inputs::Inputs;
use crate::{Handle, Jobs, Result, Spec, Status};

/// The digests that two jobs must share for one to continue the other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    code: String,
    work: String,
}

impl Identity {
    /// `None` outside a pipeline's task, and for a job that has no checkpoints.
    pub fn of(spec: &Spec) -> Option<Identity> {
        Some(Identity { code: current_task()?.worker_code.clone()?, work: spec.work.clone()? })
    }

    /// `code` without the digest of the environment that may follow it.
    fn code_alone(&self) -> Option<&str> {
        self.code.split('+').next()
    }
}

/// Workers' inputs by their digests, since most workers read the same files.
type AllInputs = BTreeMap<String, Inputs>;

/// Copies the newest checkpoint that fits `new` to its directory. `start` names the call that has
/// created the job.
pub(crate) fn take_over(jobs: &Jobs, start: &str, new: &mut Handle) -> Result<()> {
    let Some((identity, task)) = new.record.identity.as_ref().zip(current_task()) else {
        return Ok(());
    };
    let (name, mut refusal) = (&new.record.name, None);
    for (jobs, id) in candidates(jobs, &task.resumed, start)? {
        match fitting(&jobs, &id, identity) {
            Ok((old, inputs)) if copy(&old, new, &inputs)? => {
                eprintln!("job `{name}` takes over its checkpoint from the run {}", jobs.run);
                new.record.has_earlier_checkpoint = true;
                return Ok(());
            }
            Ok(_) => {}
            Err(why) => _ = refusal.get_or_insert((jobs.run, why)),
        }
    }
    if let Some((run, why)) = refusal {
        eprintln!("note: job `{name}` does not use its checkpoint from the run {run}, since {why}");
    }
    Ok(())
}

/// The ids of the jobs of the call `start` that have a checkpoint, the newest first.
fn candidates(jobs: &Jobs, resumed: &[String], start: &str) -> Result<Vec<(Jobs, String)>> {
    let mut found = Vec::new();
    for run in [&jobs.run].into_iter().chain(resumed) {
        let jobs = jobs.clone().of_run(run);
        for id in (1..=jobs.attempts_at(start)?).rev().map(|attempt| job::id(start, attempt)) {
            let folder = jobs.folder(&id);
            // This job has finished the work of all older ones.
            if matches!(folder.read(Blob::Outcome), Ok(Some(Status::Succeeded))) {
                return Ok(found);
            }
            if folder.has(Blob::Checkpoint)? {
                found.push((jobs.clone(), id));
            }
        }
    }
    Ok(found)
}

/// The job `id` with its workers' inputs, or the reason why it is another job.
fn fitting(
    jobs: &Jobs,
    id: &str,
    identity: &Identity,
) -> std::result::Result<(Handle, AllInputs), String> {
    let unreadable = |error: crate::Error| error.to_string();
    let old = jobs.open(id).map_err(unreadable)?;
    match &old.record {
        Record { identity: Some(it), .. } if it == identity => {}
        Record { identity: Some(it), .. } if it.code == identity.code => {
            return Err("its arguments or settings have changed".into());
        }
        Record { identity: Some(it), .. } if it.code_alone() == identity.code_alone() => {
            return Err("the environment has changed".into());
        }
        _ => return Err("its code or its crates have changed".into()),
    }
    let inputs: Vec<Inputs> = old.folder.read_all(Blob::Inputs("*")).map_err(unreadable)?;
    let named = |it: Inputs| (digest([serde_json::to_vec(&it).expect("it is plain data")]), it);
    let inputs: AllInputs = inputs.into_iter().map(named).collect();
    let folder = std::env::current_dir().map_err(|error| error.to_string())?;
    Inputs::check(&Vec::from_iter(inputs.values()), &folder)?;
    Ok((old, inputs))
}

/// Returns whether the checkpoint still existed.
fn copy(old: &Handle, new: &Handle, inputs: &AllInputs) -> Result<bool> {
    // The new workers may never read these inputs, but the job's result depends on them.
    let mut accesses = Accesses::default();
    for (name, inputs) in inputs {
        new.folder.write(Blob::Inputs(name), inputs)?;
        accesses = accesses.with(inputs.accesses());
    }
    let accesses = serde_json::to_vec(&accesses).expect("it is plain data");
    new.folder.write_bytes(Blob::EarlierAccesses, &accesses)?;
    for rank in old.folder.which(new.record.workers, Blob::Curves)? {
        old.folder.copy(Blob::Curves(rank), &new.folder)?;
    }
    old.folder.copy(Blob::Checkpoint, &new.folder)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use kale_core::storage::Directory;

    use super::*;

    #[test]
    fn no_checkpoint_from_before_a_success_is_taken_over() -> Result<()> {
        let root = tempfile::tempdir()?;
        let jobs = Jobs::new(Arc::new(Directory::new(root.path())?), "new");
        let folder = |run: &str| jobs.clone().of_run(run).folder(&job::id("train", 1));
        let resumed = ["third", "second", "first"].map(String::from);
        for run in &resumed {
            folder(run).mark(Blob::Record)?;
            folder(run).mark(Blob::Checkpoint)?;
        }
        let runs = || -> Result<Vec<String>> {
            Ok(candidates(&jobs, &resumed, "train")?.into_iter().map(|it| it.0.run).collect())
        };
        assert_eq!(runs()?, resumed);
        folder("second").write(Blob::Outcome, &Status::Succeeded)?;
        folder("second").remove(Blob::Checkpoint)?;
        assert_eq!(runs()?, ["third"]);
        Ok(())
    }
}
