//! Turns a process's messages and output into events and a report.

use std::collections::BTreeMap;
use std::mem::{replace, take};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use kale_core::task::control::Message;
use kale_core::task::{Action, Failure, Output, Place, Task};
use rustix::process::Signal;

use super::rich::{OutputParser, Parsed};
use super::{Ending, Report};
use crate::Event;

/// A longer line is passed on in parts.
const LONGEST_LINE: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

pub(super) struct Recorder<'a> {
    observer: &'a dyn Fn(Event),
    /// The steps by name. Joined steps can interleave.
    steps: BTreeMap<String, Step>,
    /// The running step. Anything before the first step, such as a loader error, is attributed to
    /// the first step.
    current: String,
    /// Whether any step has begun.
    is_under_way: bool,
    since: Instant,
    cell: Option<usize>,
    /// The unfinished line of each stream.
    partial: [Vec<u8>; 2],
    parser: OutputParser,
    report: Report,
    /// The outcome that the process reported in its final message.
    outcome: Option<Result<(), Failure>>,
}

#[derive(Default)]
struct Step {
    /// How many of the step's sections (runs of consecutive cells) have not yet begun.
    sections_left: usize,
    has_begun: bool,
    seconds: f64,
}

impl<'a> Recorder<'a> {
    pub fn new(task: &Task, observer: &'a dyn Fn(Event)) -> Self {
        let mut steps = BTreeMap::<String, Step>::new();
        for action in &task.actions {
            let Action::Step(name) = action else { continue };
            steps.entry(name.clone()).or_default().sections_left += 1;
        }
        Recorder {
            observer,
            steps,
            current: task.first_step().unwrap_or_default().into(),
            is_under_way: false,
            since: Instant::now(),
            cell: None,
            partial: Default::default(),
            parser: OutputParser::default(),
            report: Report::default(),
            outcome: None,
        }
    }

    pub fn message(&mut self, message: Message) {
        match message {
            Message::Step(name) => self.begin_section(name),
            Message::Cell(cell) => {
                self.parser.end_cell().into_iter().for_each(|last| self.display(last));
                self.cell = cell;
                if let Some(cell) = cell {
                    (self.observer)(Event::Cell { step: self.current.clone(), cell });
                }
            }
            Message::Stored { value, content } => _ = self.report.values.insert(value, content),
            Message::Display { mime, data } => {
                self.display(Output { cell: self.cell.unwrap_or(0), mime, data });
            }
            Message::Metric { name, value } => _ = self.report.metrics.insert(name, value),
            Message::Failed { message, place } => {
                self.outcome = Some(Err(self.failure(message, place)));
            }
            Message::Done(accesses) => {
                (self.outcome, self.report.accesses) = (Some(Ok(())), accesses)
            }
        }
    }

    pub fn printed(&mut self, stream: Stream, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.partial[stream as usize].extend(piece);
            let line = &mut self.partial[stream as usize];
            if piece.ends_with(b"\n") {
                self.end_line(stream);
            } else if line.len() > LONGEST_LINE {
                // The last character may be incomplete, and the last word may start a marker.
                let starts_character = |&at: &usize| line[at] & 0xc0 != 0x80;
                let at = (line.len() - 64..line.len()).find(starts_character).unwrap_or(line.len());
                let rest = line.split_off(at);
                self.end_line(stream);
                self.partial[stream as usize] = rest;
            }
        }
    }

    /// Emits no event for a failure, since only the caller knows whether it killed the process.
    pub fn finish(mut self, status: ExitStatus) -> Ending {
        let seconds = self.end_section();
        match self.outcome.take().unwrap_or_else(|| Err(self.failure(sudden_end(status), None))) {
            Ok(()) => {
                self.announce_success();
                Ending::Succeeded(self.report)
            }
            Err(failure) => Ending::Failed { failure, seconds },
        }
    }

    fn failure(&self, message: String, place: Option<Place>) -> Failure {
        let place = place.or(self.cell.map(|cell| Place { cell, position: None }));
        Failure { step: self.current.clone(), message, place }
    }

    fn begin_section(&mut self, name: String) {
        if replace(&mut self.is_under_way, true) {
            self.end_section();
            self.announce_success();
        }
        self.current = name;
        let Some(step) = self.steps.get_mut(&self.current) else { return };
        step.sections_left -= 1;
        if !replace(&mut step.has_begun, true) {
            (self.observer)(Event::started(&self.current));
        }
    }

    /// Ends the current section, and returns the seconds that the running step has taken so far.
    fn end_section(&mut self) -> f64 {
        self.end_line(Stream::Stdout);
        let (text, outputs) = self.parser.finish();
        self.print(Stream::Stdout, text);
        self.end_line(Stream::Stderr);
        outputs.into_iter().for_each(|output| self.display(output));
        let Some(step) = self.steps.get_mut(&self.current) else { return 0.0 };
        step.seconds += replace(&mut self.since, Instant::now()).elapsed().as_secs_f64();
        step.seconds
    }

    fn announce_success(&self) {
        if let Some(&Step { sections_left: 0, seconds, .. }) = self.steps.get(&self.current) {
            (self.observer)(Event::Succeeded { step: self.current.clone(), seconds });
        }
    }

    fn end_line(&mut self, stream: Stream) {
        let line = take(&mut self.partial[stream as usize]);
        let text = String::from_utf8_lossy(&line);
        match stream {
            Stream::Stderr => self.print(stream, text.into()),
            Stream::Stdout => match self.parser.line(&text, self.cell.unwrap_or(0)) {
                Some(Parsed::Text(text)) => self.print(stream, text),
                Some(Parsed::Output(output)) => self.display(output),
                None => {}
            },
        }
    }

    fn print(&self, stream: Stream, text: String) {
        if !text.is_empty() {
            let (step, stderr) = (self.current.clone(), stream == Stream::Stderr);
            (self.observer)(Event::Printed { step, text, stderr });
        }
    }

    fn display(&self, output: Output) {
        (self.observer)(Event::Displayed { step: self.current.clone(), output });
    }
}

/// Explains why a process exited without reporting an outcome.
fn sudden_end(status: ExitStatus) -> String {
    match status.signal().and_then(Signal::from_named_raw) {
        Some(Signal::KILL) => "its process was killed, perhaps for using too much memory".into(),
        Some(_) => format!("its process crashed ({status})"),
        None => format!("its process ended before the last cell had run ({status})"),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// Each step prints its name with no line break. Returns the events as text, and the ending.
    fn record(sections: &[&str], reached: usize, last: Option<Message>) -> (String, Ending) {
        let actions = sections.iter().map(|name| Action::Step(name.to_string())).collect();
        let words = RefCell::new(Vec::new());
        let observer = |event| {
            words.borrow_mut().push(match event {
                Event::Started { step, .. } => format!("{step} starts"),
                Event::Printed { step, text, .. } => format!("{step} prints {text}"),
                Event::Succeeded { step, .. } => format!("{step} succeeds"),
                other => format!("{other:?}"),
            });
        };
        let mut recorder = Recorder::new(&Task { actions, ..Task::default() }, &observer);
        for name in &sections[..reached] {
            recorder.message(Message::Step(name.to_string()));
            recorder.printed(Stream::Stdout, name.as_bytes());
        }
        last.into_iter().for_each(|message| recorder.message(message));
        let ending = recorder.finish(ExitStatus::default());
        (words.take().join(", "), ending)
    }

    #[test]
    fn a_joined_step_succeeds_with_its_last_section() {
        let (events, ending) = record(&["a", "b", "a"], 3, Some(Message::Done(None)));
        let expected =
            "a starts, a prints a, b starts, b prints b, b succeeds, a prints a, a succeeds";
        assert_eq!(events, expected);
        assert!(matches!(ending, Ending::Succeeded(_)));
    }

    #[test]
    fn an_exit_without_a_last_word_fails_the_running_step() {
        for (reached, step) in [(0, "b"), (1, "b"), (2, "a")] {
            let (events, ending) = record(&["b", "a"], reached, None);
            assert!(!events.contains(&format!("{step} succeeds")), "{events}");
            assert!(matches!(ending, Ending::Failed { failure, .. } if failure.step == step));
        }
    }
}
