//! The jobs that are part of a result.

use std::io;

use kale_core::trace::Accesses;
use kale_core::{files, job};

use super::{Receipt, Recipe, Results};

impl Results<'_> {
    /// The last attempt at each job that the steps of `recipe` have started in this run.
    pub(super) fn jobs_of(&self, recipe: &Recipe) -> io::Result<Vec<String>> {
        if !self.book.uses_jobs {
            return Ok(Vec::new());
        }
        job::started_by(self.store, self.run, &recipe.steps)
    }

    /// Whether all of a result's jobs have succeeded, and their results are whole.
    pub(super) fn check_jobs(&self, receipt: &Receipt) -> Result<(), String> {
        let run = &receipt.origin;
        for id in &receipt.jobs {
            if !job::has_succeeded(self.store, run, id) {
                return Err(format!("its job in the run {run} has not succeeded, or is gone"));
            }
            if !job::has_result(self.store, run, id) {
                return Err(format!("the result of its job in the run {run} is damaged or gone"));
            }
        }
        Ok(())
    }

    /// Lets `Job::find` in this run find the jobs of a result that is used again.
    pub(super) fn adopt_jobs(&self, receipt: &Receipt) -> io::Result<()> {
        let mut wanted = receipt.jobs.iter().filter(|_| self.book.finds_jobs);
        wanted.try_for_each(|id| job::copy(self.store, id, &receipt.origin, self.run))
    }

    /// Completes the results whose jobs have succeeded with what the workers have used.
    pub fn settle_jobs(&self) {
        for recipe in self.book.recipes.iter().filter(|it| it.starts_jobs) {
            let Ok(Some(mut receipt)) = Receipt::read(self.store, self.run, &recipe.task) else {
                continue;
            };
            if !receipt.awaits_jobs || self.check_jobs(&receipt).is_err() || files::pull().is_err()
            {
                continue;
            }
            // Left as it was, the result is merely not used again.
            let _ = self.settle(recipe, &mut receipt);
        }
    }

    fn settle(&self, recipe: &Recipe, receipt: &mut Receipt) -> io::Result<()> {
        let mut all = Some(Accesses::default());
        for id in &receipt.jobs {
            for key in
                self.store.list(&format!("{}/{}", job::folder(self.run, id), job::ACCESSES))?
            {
                let json = self.store.read_bytes(&key)?.unwrap_or_default();
                all = all.zip(serde_json::from_slice(&json)?).map(|(all, own)| all.with(own));
            }
        }
        let effects = &recipe.effects;
        if let Some(all) = &mut all {
            // A worker's trace also holds the runtime's own work, such as the rendezvous.
            all.network &= effects.network;
            all.process &= effects.process;
            all.variables.retain(|_| effects.reads_variables);
            all.files.retain(|_, _| effects.uses_files);
        }
        self.take_in(all.as_ref(), effects, receipt);
        receipt.awaits_jobs = false;
        self.keep_files(receipt)?;
        receipt.write(self.store)
    }
}
