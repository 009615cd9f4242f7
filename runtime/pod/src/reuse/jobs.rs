//! The jobs that are part of a result. `kale-jobs` builds on this crate, so its folders are read
//! here by their names.

use std::collections::BTreeMap;
use std::io;

use kale_core::context::run_key;
use kale_core::{files, value};

use super::watch::{self, Watcher};
use super::{Receipt, Recipe, Results};

impl Results<'_> {
    /// The last attempt at each job that the steps of `recipe` have started in this run.
    pub(super) fn jobs_of(&self, recipe: &Recipe) -> io::Result<Vec<String>> {
        if !self.book.uses_jobs {
            return Ok(Vec::new());
        }
        let mut last = BTreeMap::new();
        for key in self.store.list(&run_key(self.run, "jobs"))? {
            let id = key.strip_suffix("/job.json").and_then(|folder| folder.rsplit('/').next());
            let Some((start, attempt)) = id.and_then(|id| id.rsplit_once('.')) else { continue };
            if recipe.steps.iter().any(|step| start.split('-').next() == Some(step)) {
                let most: &mut u32 = last.entry(start.to_owned()).or_default();
                *most = attempt.parse().unwrap_or(0).max(*most);
            }
        }
        Ok(last.into_iter().map(|(start, attempt)| format!("{start}.{attempt}")).collect())
    }

    /// Whether all of a result's jobs have succeeded, and their results are whole.
    pub(super) fn check_jobs(&self, receipt: &Receipt) -> Result<(), String> {
        let run = &receipt.origin;
        for id in &receipt.jobs {
            let key = |blob| run_key(run, &format!("jobs/{id}/{blob}"));
            let outcome = self.store.read_bytes(&key("outcome.json")).ok().flatten();
            let outcome =
                outcome.and_then(|it| serde_json::from_slice::<serde_json::Value>(&it).ok());
            if outcome.is_none_or(|outcome| outcome["content"] != "succeeded") {
                return Err(format!("its job in the run {run} has not succeeded, or is gone"));
            }
            let result = self.store.read(&key("result")).ok().flatten();
            if result.is_none_or(|mut result| value::verify(&mut result).is_err()) {
                return Err(format!("the result of its job in the run {run} is damaged or gone"));
            }
        }
        Ok(())
    }

    /// Lets `Job::find` in this run find the jobs of a result that is used again.
    pub(super) fn adopt_jobs(&self, receipt: &Receipt) -> io::Result<()> {
        for id in receipt.jobs.iter().filter(|_| self.book.finds_jobs) {
            let [from, to] =
                [&receipt.origin, self.run].map(|it| run_key(it, &format!("jobs/{id}")));
            let mut keys = self.store.list(&from)?;
            // The job exists from when its record does.
            keys.sort_by_key(|key| key.ends_with("/job.json"));
            for key in keys {
                self.store.copy(&key, &key.replacen(&from, &to, 1))?;
            }
        }
        Ok(())
    }

    /// Completes the results whose jobs have succeeded with the files that the workers wrote.
    pub fn settle_jobs(&self) {
        self.settle_beside(&[]);
    }

    /// `others` are the files that a step which waited for a job has written itself.
    pub(super) fn settle_beside(&self, others: &[String]) {
        for recipe in self.book.recipes.iter().filter(|it| it.starts_jobs) {
            let Ok(Some(mut receipt)) = Receipt::read(self.store, self.run, &recipe.task) else {
                continue;
            };
            if !receipt.awaits_jobs || self.check_jobs(&receipt).is_err() || files::pull().is_err()
            {
                continue;
            }
            let watcher = Watcher::new(self.folder, self.book, recipe, &receipt.texts);
            let Ok(now) = watcher.look() else { continue };
            let mut changes = watch::changes(&receipt.seen, &now);
            changes.retain(|path, _| {
                watcher.naming(path).is_some() || (watcher.watches(path) && !others.contains(path))
            });
            let flaw = self.claim(recipe, &watcher, &receipt.seen, &changes);
            receipt.wrote.extend(changes);
            (receipt.flaw, receipt.awaits_jobs) = (receipt.flaw.or(flaw), false);
            // Left as it was, the result is merely not used again.
            let _ = self.keep_files(&receipt).and_then(|()| receipt.write(self.store));
        }
    }
}
