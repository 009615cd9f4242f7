//! What a step's page shows.

use std::collections::BTreeMap;

use kale_page::Training;
use kale_plan::{Bundle, Event};
use kale_records::Record;

/// The events for a step's page, with as much of its output as a browser can show.
#[derive(Default)]
pub(super) struct PageEvents {
    events: Vec<Event>,
    bytes: usize,
}

impl PageEvents {
    const MOST_BYTES: usize = 16 << 20;
    /// The memory that an event takes in addition to its text, in bytes.
    const OVERHEAD: usize = 200;

    pub fn page(&self, bundle: &Bundle, parameters: &BTreeMap<String, String>) -> String {
        let mut run = Record::new(&bundle.plan, "", "", parameters);
        for event in &self.events {
            // A pod also reports the jobs of other steps.
            let is_foreign = matches!(event, Event::Job { job, .. }
                if run.part(&job.step).is_none_or(|step| step.attempts == 0));
            if !is_foreign {
                run.apply(event);
            }
        }
        let training = Training { curves: &run.curves(), jobs: &run.jobs, models: &run.models() };
        kale_page::of_task(parameters, &self.events, &bundle.sources, &training)
    }

    pub fn add(&mut self, event: Event) {
        let (step, length) = match &event {
            Event::Printed { step, text, .. } => (step, text.len()),
            Event::Displayed { step, output } if !output.mime.contains("kale") => {
                (step, output.data.len())
            }
            _ => return self.events.push(event),
        };
        let was_full = self.bytes > Self::MOST_BYTES;
        self.bytes += length + Self::OVERHEAD;
        if self.bytes <= Self::MOST_BYTES {
            self.events.push(event);
        } else if !was_full {
            let text = "The rest of the output is in the log.\n".into();
            self.events.push(Event::Printed { step: step.clone(), text, stderr: true });
        }
    }
}
