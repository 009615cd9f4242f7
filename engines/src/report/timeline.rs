//! When each attempt at each step ran.

use kale_page::{Html, badge, html};
use kale_plan::{Event, Part};

use super::duration;
use crate::record::{Record, Status, StepRecord, StepStatus, is_cancellation};

struct Attempt {
    step: String,
    /// In seconds since 1970.
    start: f64,
    /// The duration, or `None` if the attempt's end was not observed.
    seconds: Option<f64>,
    status: StepStatus,
}

#[derive(Default)]
pub(super) struct Attempts(Vec<Attempt>);

impl Attempts {
    pub fn add(&mut self, event: &Event) {
        let Some(step) = event.step() else { return };
        let mut begin = |at: u64, seconds, status| {
            self.0.push(Attempt { step: step.into(), start: at as f64 / 1e3, seconds, status });
        };
        let (seconds, status) = match *event {
            Event::Started { at, .. } => return begin(at, None, StepStatus::Running),
            Event::Cached { at, .. } => return begin(at, Some(0.0), StepStatus::Cached),
            Event::Skipped { .. } => (0.0, StepStatus::Skipped),
            Event::Succeeded { seconds, .. } => (seconds, StepStatus::Succeeded),
            Event::Failed { seconds, ref failure } if is_cancellation(failure) => {
                (seconds, StepStatus::Cancelled)
            }
            Event::Failed { seconds, .. } => (seconds, StepStatus::Failed),
            _ => return,
        };
        if let Some(last) = self.0.iter_mut().rfind(|it| it.step == step && it.seconds.is_none()) {
            (last.seconds, last.status) = (Some(seconds), status);
        }
    }

    /// Spans only the steps' times, since the run's start may come from another machine's clock.
    pub fn draw(&self, run: &Record) -> Html {
        let first = self.0.iter().map(|it| it.start).reduce(f64::min).unwrap_or(0.0);
        // An attempt with no end of its own lasts as long as the run.
        let end = run.ended.or((run.status == Status::Running).then(jiff::Timestamp::now));
        let end = end.map_or(0.0, |time| time.as_millisecond() as f64 / 1e3);
        let ends =
            self.0.iter().map(|it| it.seconds.map_or(end.max(it.start), |own| it.start + own));
        let span = (ends.reduce(f64::max).unwrap_or(first) - first).max(1e-3);
        let percent = |seconds: f64| format!("{:.2}", 100.0 * seconds / span);
        let row = |step: &StepRecord| {
            let bar = |attempt: &Attempt| {
                let start = attempt.start - first;
                let open = run.part(&attempt.step).unwrap_or(step).status;
                let status = if attempt.seconds.is_some() { attempt.status } else { open };
                html!(
                    "<span class='{}' style='left: {}%; width: {}%' title='began after {}'></span>",
                    status,
                    percent(start),
                    percent(attempt.seconds.unwrap_or(span - start)),
                    duration(start)
                )
            };
            let has_ended = matches!(step.status, StepStatus::Succeeded | StepStatus::Failed)
                || (step.status == StepStatus::Cancelled && step.seconds > 0.0);
            let remarks = [
                (step.attempts > 1).then(|| format!("{} attempts", step.attempts)),
                step.elements(),
                step.condition_is_false.then(|| "its condition is false".into()),
                step.cached_from
                    .as_ref()
                    .filter(|_| !has_ended)
                    .map(|run| format!("from the run {run}")),
                step.reason.as_ref().map(|reason| format!("ran again: {reason}")),
            ];
            let remark = |text: String| html!("<div class='about'>{}</div>", text);
            html!(
                "<span>{}</span><span>{}</span><div class='track'>{}</div>\
                 <span class='aside'>{}</span>{}\n",
                step.name,
                badge(step.status),
                self.0
                    .iter()
                    .filter(|it| Part::of(&it.step).0 == step.name)
                    .map(bar)
                    .collect::<Html>(),
                if has_ended { duration(step.seconds) } else { String::new() },
                remarks.into_iter().flatten().map(remark).collect::<Html>()
            )
        };
        html!("<div class='timeline'>{}</div>", run.steps.iter().map(row).collect::<Html>())
    }
}
