//! Turns a process's messages and output into events and a report.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;

use rustix::process::Signal;

use super::control::Message;
use super::{Action, Event, Failure, Output, Place, Report, StepReport, StepStatus, Stream, Task};

type Observer<'a> = &'a mut dyn FnMut(Event<'_>);

/// The lines between which evcxr's libraries print a plot or a table.
const BEGIN_CONTENT: &str = "EVCXR_BEGIN_CONTENT ";
const END_CONTENT: &str = "EVCXR_END_CONTENT";

pub(super) struct Recorder {
    report: Report,
    /// For each step, how many runs of its cells have yet to begin. Joined steps can alternate.
    sections_left: Vec<usize>,
    begun: Vec<bool>,
    current: Option<usize>,
    since: Instant,
    cell: Option<usize>,
    /// The unfinished line of each stream.
    partial: [Vec<u8>; 2],
    content: Option<Output>,
    done: bool,
}

impl Recorder {
    pub(super) fn new(task: &Task) -> Recorder {
        let mut report = Report::default();
        let mut sections_left = Vec::new();
        for action in &task.actions {
            let Action::Step(name) = action else { continue };
            match report.steps.iter().position(|step| step.name == *name) {
                Some(index) => sections_left[index] += 1,
                None => {
                    report.steps.push(StepReport { name: name.clone(), ..StepReport::default() });
                    sections_left.push(1);
                }
            }
        }
        Recorder {
            begun: vec![false; report.steps.len()],
            report,
            sections_left,
            current: None,
            since: Instant::now(),
            cell: None,
            partial: Default::default(),
            content: None,
            done: false,
        }
    }

    pub(super) fn message(&mut self, message: Message, observer: Observer<'_>) {
        match message {
            Message::Step(name) => {
                self.end_section(observer);
                self.current = self.report.steps.iter().position(|step| step.name == name);
                let Some(index) = self.current else { return };
                self.sections_left[index] -= 1;
                if !std::mem::replace(&mut self.begun[index], true) {
                    observer(Event::Started { step: &name });
                }
            }
            Message::Cell(cell) => {
                self.cell = cell;
                if let (Some(cell), Some(step)) = (cell, self.step()) {
                    observer(Event::Cell { step: &step.name, cell });
                }
            }
            Message::Stored { value, content } => _ = self.report.values.insert(value, content),
            Message::Display { mime, data } => {
                self.display(Output { cell: self.cell.unwrap_or(0), mime, data }, observer);
            }
            Message::Metric { name, value } => _ = self.report.metrics.insert(name, value),
            Message::Failed { message, place } => self.fail(message, place),
            Message::Done => self.done = true,
        }
    }

    pub(super) fn printed(&mut self, stream: Stream, bytes: &[u8], observer: Observer<'_>) {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.partial[stream as usize].extend(piece);
            if piece.ends_with(b"\n") {
                self.end_line(stream, observer);
            }
        }
    }

    pub(super) fn finish(mut self, status: ExitStatus, observer: Observer<'_>) -> Report {
        if self.report.failure.is_none() && !self.done {
            self.fail(sudden_end(status), None);
        }
        if self.current.is_none() && !self.report.steps.is_empty() {
            self.current = Some(0);
        }
        self.end_section(observer);
        self.report
    }

    fn fail(&mut self, message: String, place: Option<Place>) {
        let step = self.step().map(|step| step.name.clone()).unwrap_or_default();
        let place = place.or(self.cell.map(|cell| Place { cell, position: None }));
        self.report.failure = Some(Failure { step, message, place });
    }

    /// The running step. What happens before the first step, such as a loader's error, is its.
    fn step(&mut self) -> Option<&mut StepReport> {
        self.report.steps.get_mut(self.current.unwrap_or(0))
    }

    fn end_section(&mut self, observer: Observer<'_>) {
        let Some(index) = self.current else { return };
        self.end_line(Stream::Stdout, observer);
        self.end_line(Stream::Stderr, observer);
        if let Some(unfinished) = self.content.take() {
            self.display(unfinished, observer);
        }
        let step = &mut self.report.steps[index];
        step.seconds += std::mem::replace(&mut self.since, Instant::now()).elapsed().as_secs_f64();
        if self.report.failure.is_some() {
            step.status = StepStatus::Failed;
        } else if self.sections_left[index] == 0 {
            step.status = StepStatus::Succeeded;
        } else {
            return;
        }
        observer(Event::Finished(step));
    }

    fn end_line(&mut self, stream: Stream, observer: Observer<'_>) {
        let line = std::mem::take(&mut self.partial[stream as usize]);
        let text = &*String::from_utf8_lossy(&line);
        if text.is_empty() || (stream == Stream::Stdout && self.take_content(text, observer)) {
            return;
        }
        let Some(step) = self.step() else { return };
        match stream {
            Stream::Stdout => step.stdout.push_str(text),
            Stream::Stderr => step.stderr.push_str(text),
        }
        observer(Event::Printed { step: &step.name, stream, text });
    }

    /// Takes the line if it is part of rich output.
    fn take_content(&mut self, line: &str, observer: Observer<'_>) -> bool {
        match self.content.take() {
            Some(mut output) if line.trim_end() == END_CONTENT => {
                output.data.pop();
                self.display(output, observer);
            }
            Some(mut output) => {
                output.data.push_str(line);
                self.content = Some(output);
            }
            None => {
                let Some(mime) = line.strip_prefix(BEGIN_CONTENT) else { return false };
                let (cell, mime) = (self.cell.unwrap_or(0), mime.trim().into());
                self.content = Some(Output { cell, mime, data: String::new() });
            }
        }
        true
    }

    fn display(&mut self, output: Output, observer: Observer<'_>) {
        let Some(step) = self.step() else { return };
        observer(Event::Displayed { step: &step.name, output: &output });
        step.outputs.push(output);
    }
}

/// Why a process that said nothing has ended.
fn sudden_end(status: ExitStatus) -> String {
    match status.signal().and_then(Signal::from_named_raw) {
        Some(Signal::KILL) => "its process was killed, perhaps for using too much memory".into(),
        Some(_) => format!("its process crashed ({status})"),
        None => format!("its process ended before the last cell had run ({status})"),
    }
}
