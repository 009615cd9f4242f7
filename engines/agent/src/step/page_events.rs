//! What a step's page shows.

use kale_plan::Event;

/// The events for a step's page, with as much of its output as a browser can show.
#[derive(Default)]
pub(super) struct PageEvents {
    pub events: Vec<Event>,
    bytes: usize,
}

impl PageEvents {
    const MOST_BYTES: usize = 16 << 20;
    /// The memory that an event takes in addition to its text, in bytes.
    const OVERHEAD: usize = 200;

    pub fn add(&mut self, event: Event) {
        let (step, length) = match &event {
            Event::Printed { step, text, .. } => (step, text.len()),
            Event::Displayed { step, output } if !output.mime.contains("kale") => {
                (step, output.data.len())
            }
            Event::Logged { .. } => return,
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
