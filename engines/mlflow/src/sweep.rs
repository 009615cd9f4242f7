//! The parent run of a sweep. No process owns it: each trial's sender brings it up to date.

use kale_records::Status;
use serde_json::Value;

use crate::runs::{Experiment, Run, pair, status_word};
use crate::{Report, Result};

const SWEEP_TAG: &str = "kale.sweep";
const PARENT_TAG: &str = "mlflow.parentRunId";
/// A sweep has the first of these statuses that any of its trials has.
const PRECEDENCE: [Status; 3] = [Status::Running, Status::Failed, Status::Succeeded];

impl Experiment<'_> {
    /// The tags that make a run a child of the sweep's run, which is created if need be.
    pub fn child_tags(&self, sweep: &str, trial: &Report) -> Result<Vec<Value>> {
        let parent = self.run(sweep, sweep, trial.started, &[])?;
        Ok(vec![pair(SWEEP_TAG, sweep), pair(PARENT_TAG, parent.id())])
    }

    pub fn update_parent(&self, sweep: &str, trial: &Report) -> Result<()> {
        let mut written = None;
        // Another trial may change in the meantime, so what is written is checked again.
        loop {
            let Some(parent) = self.find(sweep)?.filter(|it| !it.is_deleted()) else {
                return Ok(());
            };
            self.adopt_trials(sweep, &parent)?;
            let (status, end) = (self.status_of(sweep)?, parent.time("end_time"));
            let has_end = status == Status::Running || end >= trial.ended;
            if written == Some(status) || (has_end && parent.info("status") == status_word(status))
            {
                return Ok(());
            }
            self.client.set_status(&parent, status, end.max(trial.ended))?;
            written = Some(status);
        }
    }

    /// Moves the trials whose parent has been deleted as a duplicate.
    fn adopt_trials(&self, sweep: &str, parent: &Run) -> Result<()> {
        let id = parent.id();
        let filter = format!("tags.`{SWEEP_TAG}` = '{sweep}' AND tags.`{PARENT_TAG}` != '{id}'");
        let strays = self.all(&filter, "ACTIVE_ONLY")?;
        strays.iter().try_for_each(|run| self.client.log(run, "tags", &[pair(PARENT_TAG, id)]))
    }

    fn status_of(&self, sweep: &str) -> Result<Status> {
        for status in PRECEDENCE {
            let word = status_word(status);
            let filter = format!("tags.`{SWEEP_TAG}` = '{sweep}' AND attributes.status = '{word}'");
            if self.has_active(&filter)? {
                return Ok(status);
            }
        }
        Ok(Status::Cancelled)
    }
}
