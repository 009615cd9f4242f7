//! Applies events to a record.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kale_executor::Reason;
use kale_plan::{Event, Failure, Part, StoredValue, lifted};

use super::{Record, Shown, ShownOutput, Status, StepRecord, StepStatus};

fn time(milliseconds: u64) -> Option<Timestamp> {
    Timestamp::from_millisecond(milliseconds.try_into().ok().filter(|&it| it > 0)?).ok()
}

/// Whether `failure` says only that the run's cancellation has ended the step's process.
pub fn is_cancellation(failure: &Failure) -> bool {
    failure.message == Reason::Cancelled.to_string()
}

impl Record {
    pub fn apply(&mut self, event: &Event) {
        match event {
            Event::Started { step, at } => self.change(step, |step| {
                step.begin();
                step.started = time(*at);
            }),
            Event::Cached { step, run, at } => self.change(step, |step| {
                (step.status, step.seconds, step.started) = (StepStatus::Cached, 0.0, time(*at));
                (step.failure, step.reason, step.shown) = Default::default();
                step.cached_from = Some(run.clone());
            }),
            Event::Rerun { step, reason } => {
                self.change(step, |step| _ = step.reason.get_or_insert_with(|| reason.clone()));
            }
            Event::Elements { step, count } => self.change(step, |it| it.expect_elements(*count)),
            Event::Skipped { step } => self.change(step, |step| {
                (step.status, step.condition_is_false) = (StepStatus::Skipped, true);
            }),
            Event::Stored { task, values, .. } => self.store(task, values),
            Event::Kept { files } => {
                let new = BTreeSet::from_iter(files.iter().map(|it| (&it.step, &it.name)));
                self.files.retain(|old| !new.contains(&(&old.step, &old.name)));
                self.files.extend_from_slice(files);
            }
            Event::Printed { step, text, stderr } => self.change(step, |step| {
                let Shown { stdout: out, stderr: err, .. } = &mut step.shown;
                if *stderr { err } else { out }.push(text);
            }),
            Event::Displayed { step, output } => {
                let (cell, mime, data) =
                    (output.cell, output.mime.clone(), output.data.as_str().into());
                self.change(step, |step| step.shown.outputs.push(ShownOutput { cell, mime, data }));
            }
            Event::Logged { step, curves } => self.change(step, |it| it.shown.curves.add(curves)),
            Event::Job { job, curves } => self.update_job(job, curves),
            Event::Succeeded { step, seconds } => self.change(step, |step| {
                (step.status, step.seconds, step.failure) = (StepStatus::Succeeded, *seconds, None);
            }),
            Event::Failed { failure, seconds } => self.fail(failure, *seconds),
            Event::Metric { name, value } => _ = self.metrics.insert(name.clone(), *value),
            Event::Cell { step, cell } => self.change(step, |step| step.shown.cell = *cell),
            Event::Note { .. } => {}
            Event::Error { message } => self.errors.push(message.clone()),
        }
    }

    /// Ends the run, and with it the steps that have not ended.
    pub fn finish(&mut self, status: Status) {
        self.status = status;
        // Otherwise a run would look complete without an unfinished step's output and metrics.
        if status == Status::Succeeded
            && let Some(step) = self.steps.iter().find(|it| it.lacks_result())
        {
            self.status = Status::Failed;
            self.errors.push(format!(
                "the {} engine reports success, but the log of the step `{}` cannot be read to \
                 its end, so the run's results are not known",
                self.engine, step.name
            ));
        }
        self.steps.iter_mut().for_each(|step| step.finish(status == Status::Cancelled));
        self.end_jobs();
    }

    /// Format 2 stores the steps that a cancellation has ended as failed.
    pub(crate) fn upgrade_cancelled_steps(&mut self) {
        // A follower of a cluster's run may have seen the pod's deletion first.
        let is_excused = |it: &mut Failure| {
            is_cancellation(it) || it.message == "its pod was deleted or evicted"
        };
        if self.version <= 2 && self.status == Status::Cancelled {
            for step in &mut self.steps {
                if step.failure.take_if(is_excused).is_some() {
                    step.status = StepStatus::Cancelled;
                }
            }
        }
    }

    /// Frees the memory of all that the steps have printed, shown and logged.
    pub fn forget_output(&mut self) {
        self.job_curves.clear();
        for step in &mut self.steps {
            step.earlier_parts_mut().for_each(|part| part.shown = Shown::default());
            step.shown = Shown::default();
        }
    }

    /// Undoes all events, so that they can be replayed from the first.
    pub(crate) fn rewind(&mut self) {
        self.metrics.clear();
        self.errors.clear();
        self.files.clear();
        (self.jobs, self.job_curves) = Default::default();
        self.steps.iter_mut().filter(|step| !step.left_out).for_each(StepRecord::rewind);
    }

    fn store(&mut self, task: &str, values: &[StoredValue]) {
        for step in &mut self.steps {
            let own = values.iter().filter(|value| value.port.step == step.name);
            let own =
                own.filter(|value| lifted::is_variable(&value.port.variable)).cloned().collect();
            match &mut step.head {
                _ if step.task == task => step.values = own,
                Some(head) if head.task == task => head.values = own,
                _ => {}
            }
        }
    }

    fn fail(&mut self, failure: &Failure, seconds: f64) {
        let mut joined = Vec::new();
        let (own, others) = match is_cancellation(failure) {
            true => (StepStatus::Cancelled, StepStatus::Cancelled),
            false => (StepStatus::Failed, StepStatus::Skipped),
        };
        self.change(&failure.step, |step| {
            if step.attempts == 0 && !step.status.is_done() || step.status == StepStatus::Failed {
                step.begin();
            }
            (step.status, step.seconds) = (own, seconds);
            step.failure = (own == StepStatus::Failed).then(|| failure.clone());
            joined.clone_from(&step.joined_with);
        });
        // The cells of joined steps can interleave, so another step may still be marked as running.
        for step in &mut self.steps {
            let is_in_process = step.status == StepStatus::Running && step.attempts > 0;
            if is_in_process && joined.contains(&step.name) {
                step.status = others;
            }
        }
    }

    fn change(&mut self, label: &str, change: impl FnOnce(&mut StepRecord)) {
        let (name, part) = Part::of(label);
        if let Some(step) = self.steps.iter_mut().find(|step| step.name == name) {
            step.change_part(part, change);
        }
    }
}

impl StepRecord {
    /// Whether the run includes the step, but does not have its result.
    pub(super) fn lacks_result(&self) -> bool {
        !self.status.is_done() && !self.left_out && !self.condition_is_false
    }

    /// Ends the step and its parts.
    fn finish(&mut self, is_cancelled: bool) {
        let has_result = !self.lacks_result() && !self.left_out;
        for part in self.earlier_parts_mut() {
            // The last part has run, so the others have too, even if their logs are lost.
            if has_result && !part.status.is_done() {
                (part.status, part.failure) = (StepStatus::Succeeded, None);
            }
            part.finish(is_cancelled);
        }
        let message = match self.status {
            StepStatus::Pending | StepStatus::Running => "the run ended before the step did".into(),
            // The step's own error has only the words of a cancellation.
            StepStatus::Cancelled if !is_cancelled => Reason::Cancelled.to_string(),
            _ => return,
        };
        let own = Failure { step: self.name.clone(), message, place: None };
        let of_part = self.earlier_parts().find_map(|part| part.failure.clone());
        self.failure = of_part.or((self.attempts > 0 && !is_cancelled).then_some(own));
        self.status = match self.status {
            _ if self.failure.is_some() => StepStatus::Failed,
            StepStatus::Running if is_cancelled => StepStatus::Cancelled,
            _ => StepStatus::Skipped,
        };
    }

    fn rewind(&mut self) {
        (self.status, self.attempts, self.seconds, self.started) = Default::default();
        (self.failure, self.cached_from, self.reason) = Default::default();
        (self.values, self.shown, self.condition_is_false) = Default::default();
        self.instances.iter_mut().for_each(Vec::clear);
        self.head.iter_mut().for_each(|head| head.rewind());
    }

    fn begin(&mut self) {
        self.attempts += 1;
        (self.status, self.seconds) = (StepStatus::Running, 0.0);
        (self.failure, self.cached_from, self.shown, self.condition_is_false) = Default::default();
    }
}
