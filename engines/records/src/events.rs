//! Applies events to a record.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kale_plan::{Event, Failure, Part, StoredValue, lifted};

use super::{Record, Shown, ShownOutput, Status, StepRecord, StepStatus};

fn time(milliseconds: u64) -> Option<Timestamp> {
    Timestamp::from_millisecond(milliseconds.try_into().ok().filter(|&it| it > 0)?).ok()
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
            Event::Note { .. } | Event::Cell { .. } => {}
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
        let message = match status {
            Status::Cancelled => kale_executor::Reason::Cancelled.to_string(),
            _ => "the run ended before the step did".into(),
        };
        self.steps.iter_mut().for_each(|step| step.finish(&message));
        self.end_jobs();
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
        self.change(&failure.step, |step| {
            if step.attempts == 0 && !step.status.is_done() || step.status == StepStatus::Failed {
                step.begin();
            }
            (step.status, step.seconds) = (StepStatus::Failed, seconds);
            step.failure = Some(failure.clone());
            joined.clone_from(&step.joined_with);
        });
        // The cells of joined steps can interleave, so another step may still be marked as running.
        for step in &mut self.steps {
            let is_in_process = step.status == StepStatus::Running && step.attempts > 0;
            if is_in_process && joined.contains(&step.name) {
                step.status = StepStatus::Skipped;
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

    /// Ends the step and its parts. `message` is the failure of one that is still running.
    fn finish(&mut self, message: &str) {
        let has_result = !self.lacks_result() && !self.left_out;
        for part in self.earlier_parts_mut() {
            // The last part has run, so the others have too, even if their logs are lost.
            if has_result && !part.status.is_done() {
                (part.status, part.failure) = (StepStatus::Succeeded, None);
            }
            part.finish(message);
        }
        let of_part = self.earlier_parts().find_map(|part| part.failure.clone());
        let own = (self.attempts > 0).then(|| Failure {
            step: self.name.clone(),
            message: message.into(),
            place: None,
        });
        if matches!(self.status, StepStatus::Pending | StepStatus::Running) {
            self.failure = of_part.or(own);
            self.status =
                if self.failure.is_some() { StepStatus::Failed } else { StepStatus::Skipped };
        }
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
