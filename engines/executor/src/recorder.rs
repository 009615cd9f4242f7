//! Turns a process's messages and output into events and a report.

use std::collections::BTreeMap;
use std::mem::{replace, take};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use kale_core::task::Task;
use kale_core::task::control::Message;
use kale_core::trace::Accesses;
use kale_plan::digest::Content;
use kale_plan::{Action, Event, Failure, Output, Place};
use kale_process::rich::{Block, Parser, Piece};
use kale_process::{Activity, Lines, Stream};
use rustix::process::Signal;

/// A larger output is passed on as plain text.
const LARGEST_OUTPUT: usize = 16 << 20;

pub(crate) enum Ending {
    Succeeded(Report),
    /// `seconds` is the duration of the failed step.
    Failed {
        failure: Failure,
        seconds: f64,
    },
}

#[derive(Debug, Default)]
pub struct Report {
    /// `None` stands for NaN or an infinity, which JSON lacks.
    pub(crate) metrics: BTreeMap<String, Option<f64>>,
    /// The values that the task stored, by name.
    pub(crate) values: BTreeMap<String, Content>,
    /// The resources that the cells used, if the program can trace them.
    pub(crate) accesses: Option<Accesses>,
}

pub(super) struct Recorder<'a> {
    observer: &'a dyn Fn(Event),
    /// The steps by name. Joined steps can interleave.
    steps: BTreeMap<String, Step>,
    /// The running step. Anything before the first step, such as a loader error, is attributed to
    /// the first step.
    current: String,
    is_under_way: bool,
    since: Instant,
    cell: Option<usize>,
    /// The unfinished line of each stream.
    lines: [Lines; 2],
    parser: Parser,
    /// The unfinished line of standard output, without its rich outputs.
    text: Lines,
    /// The last output of each name, held until the cell ends, since a later output may replace it.
    named: Vec<(String, Output)>,
    report: Report,
    /// The outcome that the process reported in its final message.
    outcome: Option<Result<(), Failure>>,
}

#[derive(Default)]
struct Step {
    /// How many of the step's sections (runs of consecutive cells) have not yet begun.
    sections_left: usize,
    has_begun: bool,
    is_skipped: bool,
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
            lines: Default::default(),
            parser: Parser::new(&[], LARGEST_OUTPUT),
            text: Lines::default(),
            named: Vec::new(),
            report: Report::default(),
            outcome: None,
        }
    }

    pub fn record(&mut self, activity: Activity<'_>) {
        match activity {
            Activity::Output(stream, bytes) => {
                for line in self.lines[stream as usize].push(bytes) {
                    self.add_line(stream, line);
                }
            }
            Activity::Request(line) => {
                self.message(serde_json::from_slice(line).unwrap_or_else(|error| {
                    let message =
                        format!("its program is from another kale-rs ({error}); compile it again");
                    Message::Failed { message, place: None }
                }))
            }
        }
    }

    fn message(&mut self, message: Message) {
        match message {
            Message::Step(name) => self.begin_section(name),
            Message::Cell(cell) => {
                self.display_named();
                self.cell = cell;
                if let Some(cell) = cell {
                    (self.observer)(Event::Cell { step: self.current.clone(), cell });
                }
            }
            Message::Skipped => {
                self.steps.get_mut(&self.current).into_iter().for_each(|it| it.is_skipped = true);
            }
            Message::Stored { value, content } => _ = self.report.values.insert(value, content),
            Message::Display { mime, data } => {
                self.display(Output { cell: self.cell.unwrap_or(0), mime, data });
            }
            Message::Logged { step, curves } => (self.observer)(Event::Logged { step, curves }),
            Message::Metric { name, value } => _ = self.report.metrics.insert(name, value),
            Message::Failed { message, place } => {
                self.outcome = Some(Err(self.failure(message, place)));
            }
            Message::Done(accesses) => {
                (self.outcome, self.report.accesses) = (Some(Ok(())), accesses)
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
            (self.observer)(Event::Started {
                step: self.current.clone(),
                at: kale_core::now_millis(),
            });
        }
    }

    /// Ends the current section, and returns the seconds that the running step has taken so far.
    fn end_section(&mut self) -> f64 {
        if let Some(line) = self.lines[Stream::Stdout as usize].finish() {
            self.add_line(Stream::Stdout, line);
        }
        self.parser.finish().into_iter().for_each(|piece| self.add_piece(piece));
        let rests = [self.text.finish(), self.lines[Stream::Stderr as usize].finish()];
        for (stream, rest) in [Stream::Stdout, Stream::Stderr].into_iter().zip(rests) {
            rest.into_iter().for_each(|text| self.print(stream, text));
        }
        self.display_named();
        let Some(step) = self.steps.get_mut(&self.current) else { return 0.0 };
        step.seconds += replace(&mut self.since, Instant::now()).elapsed().as_secs_f64();
        step.seconds
    }

    fn announce_success(&self) {
        let step = self.current.clone();
        if let Some(&Step { sections_left: 0, seconds, is_skipped, .. }) = self.steps.get(&step) {
            (self.observer)(match is_skipped {
                true => Event::Skipped { step },
                false => Event::Succeeded { step, seconds },
            });
        }
    }

    fn add_line(&mut self, stream: Stream, line: String) {
        match stream {
            Stream::Stderr => self.print(stream, line),
            Stream::Stdout => self.parser.push(&line).into_iter().for_each(|it| self.add_piece(it)),
        }
    }

    fn add_piece(&mut self, piece: Piece) {
        match piece {
            Piece::Text(text) | Piece::Control(text) => {
                for line in self.text.push(text.as_bytes()) {
                    self.print(Stream::Stdout, line);
                }
            }
            Piece::Block(Block { mime, name, content }) => {
                let output = Output { cell: self.cell.unwrap_or(0), mime, data: content };
                let Some(name) = name else { return self.display(output) };
                match self.named.iter_mut().find(|(other, _)| *other == name) {
                    Some((_, earlier)) => *earlier = output,
                    None => self.named.push((name, output)),
                }
            }
        }
    }

    fn print(&self, stream: Stream, text: String) {
        let (step, stderr) = (self.current.clone(), stream == Stream::Stderr);
        (self.observer)(Event::Printed { step, text, stderr });
    }

    fn display_named(&mut self) {
        take(&mut self.named).into_iter().for_each(|(_, output)| self.display(output));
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
            recorder.record(Activity::Output(Stream::Stdout, name.as_bytes()));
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
    fn an_output_replaces_the_last_of_its_name_and_splits_no_line() {
        let events = RefCell::new(Vec::new());
        let observer = |event| events.borrow_mut().push(event);
        let mut recorder = Recorder::new(&Task::default(), &observer);
        let block =
            |data| format!("EVCXR_BEGIN_CONTENT text/html bar\n{data}\nEVCXR_END_CONTENT\n");
        let printed = format!("a{}{}b\n", block(1), block(2));
        recorder.record(Activity::Output(Stream::Stdout, printed.as_bytes()));
        recorder.finish(ExitStatus::default());
        let [Event::Printed { text, .. }, Event::Displayed { output, .. }] = &events.take()[..]
        else {
            panic!("one line and one output were expected")
        };
        assert_eq!((&**text, &*output.data), ("ab\n", "2"));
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
