//! Applies events to a record.

use jiff::Timestamp;
use kale_plan::{Event, Failure};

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
            Event::Stored { task, values, .. } => {
                for step in self.steps.iter_mut().filter(|step| step.task == *task) {
                    let own = values.iter().filter(|value| value.port.step == step.name);
                    step.values = own.cloned().collect();
                }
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
        for step in &mut self.steps {
            match step.status {
                StepStatus::Pending => step.status = StepStatus::Skipped,
                StepStatus::Running => {
                    let (name, message) = (step.name.clone(), message.clone());
                    step.status = StepStatus::Failed;
                    step.failure = Some(Failure { step: name, message, place: None });
                }
                _ => {}
            }
        }
    }

    /// Undoes all events, so that they can be replayed from the first.
    pub(crate) fn rewind(&mut self) {
        self.metrics.clear();
        self.errors.clear();
        for step in self.steps.iter_mut().filter(|step| !step.left_out) {
            (step.status, step.attempts, step.seconds, step.started) = Default::default();
            (step.failure, step.cached_from, step.reason) = Default::default();
            (step.values, step.shown) = Default::default();
        }
    }

    fn fail(&mut self, failure: &Failure, seconds: f64) {
        let mut joined = Vec::new();
        self.change(&failure.step, |step| {
            if matches!(step.status, StepStatus::Pending | StepStatus::Failed) {
                step.begin();
            }
            (step.status, step.seconds) = (StepStatus::Failed, seconds);
            step.failure = Some(failure.clone());
            joined.clone_from(&step.joined_with);
        });
        // The cells of joined steps can interleave, so another step may still be marked as running.
        for step in &mut self.steps {
            if step.status == StepStatus::Running && joined.contains(&step.name) {
                step.status = StepStatus::Skipped;
            }
        }
    }

    fn change(&mut self, name: &str, change: impl FnOnce(&mut StepRecord)) {
        self.steps.iter_mut().find(|step| step.name == name).map(change);
    }
}

impl StepRecord {
    /// Whether the run includes the step, but does not have its result.
    pub(super) fn lacks_result(&self) -> bool {
        !self.status.is_done() && !self.left_out
    }

    fn begin(&mut self) {
        self.attempts += 1;
        (self.status, self.seconds) = (StepStatus::Running, 0.0);
        (self.failure, self.cached_from, self.shown) = Default::default();
    }
}
