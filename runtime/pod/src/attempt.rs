//! One run of a task's process.

use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use kale_core::task::{Action, Process, ProcessTree, Report, Task};

use crate::{Event, Stop};

/// One run of a task's process.
pub struct Attempt<'a> {
    /// The work.
    pub task: &'a Task,
    /// The seconds that it may take.
    pub timeout: Option<u64>,
    /// Ends it early.
    pub stop: &'a Stop,
    /// Hears what happens, the failure included.
    pub observer: &'a dyn Fn(Event),
}

impl Attempt<'_> {
    /// Runs `program`, which is as [`Process::start`] takes it, and gives the report of a success.
    ///
    /// `started` gets the process's tree. A failure kills that; after a success, what the cells
    /// left running is the caller's to end, since a later step may talk to it.
    pub fn run(&self, program: Command, started: impl FnOnce(ProcessTree)) -> Option<Report> {
        let mut report = self
            .follow(program, started)
            .inspect_err(|error| self.fail(format!("its process cannot be run: {error}")))
            .ok()?;
        if let Some(failure) = report.failure.take() {
            let step = report.steps.iter().find(|step| step.name == failure.step);
            let seconds = step.map_or(0.0, |step| step.seconds);
            (self.observer)(Event::Failed { failure, seconds });
            return None;
        }
        for (name, &value) in &report.metrics {
            (self.observer)(Event::Metric { name: name.clone(), value });
        }
        Some(report)
    }

    /// Whether the CUDA build `program` can use a GPU here. If not, the attempt has failed.
    pub fn finds_gpu(&self, program: &Path) -> bool {
        let checked = kale_core::gpu::check(program);
        checked.inspect_err(|error| self.fail(format!("it asks for a GPU, but {error}"))).is_ok()
    }

    /// Reports a failure that lies outside the cells, as one of the task's first step.
    pub(crate) fn fail(&self, message: String) {
        let first = self.task.actions.iter().find_map(|action| match action {
            Action::Step(name) => Some(name.as_str()),
            _ => None,
        });
        (self.observer)(Event::failed(first.unwrap_or_default(), message));
    }

    fn follow(&self, program: Command, started: impl FnOnce(ProcessTree)) -> io::Result<Report> {
        let process = Process::start(program, self.task)?;
        let tree = process.tree();
        started(tree.clone());
        let relay = &mut |event: kale_core::task::Event<'_>| {
            Event::of_task(event).into_iter().for_each(self.observer);
        };
        let limit = self.timeout.map(Duration::from_secs);
        let (report, killed) = self.stop.guard(limit, || tree.kill(), || process.follow(relay));
        let mut report = report?;
        let Some(failure) = &mut report.failure else { return Ok(report) };
        tree.kill();
        match (self.stop.reason(), self.timeout) {
            (Some(reason), _) if killed => failure.message = reason.to_string(),
            (_, Some(limit)) if killed => {
                failure.message = format!("timed out after {limit} s, as its `timeout:` tag asks");
            }
            _ => {}
        }
        Ok(report)
    }
}
