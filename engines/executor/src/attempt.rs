//! One run of a task's process.

use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use kale_core::task::{Task, control};
use kale_plan::Event;
use kale_process::{Child, ProcessTree, Streams};

use crate::Stop;
pub use crate::recorder::Report;
use crate::recorder::{Ending, Recorder};

pub struct Attempt<'a> {
    pub task: &'a Task,
    /// The timeout, in seconds.
    pub timeout: Option<u64>,
    pub stop: &'a Stop,
    /// Receives the attempt's events, including a failure.
    pub observer: &'a dyn Fn(Event),
}

impl Attempt<'_> {
    /// Runs the task, and returns the report if the task succeeds.
    ///
    /// `program` is the built program with its directory and environment, and no arguments.
    /// `started` receives the process tree. A failure kills the tree. After a success, the caller
    /// must kill any process that the cells left running, since a later step may still use it.
    pub fn run(&self, program: Command, started: impl FnOnce(ProcessTree)) -> Option<Report> {
        match self.follow(program, started) {
            Ok(Ending::Succeeded(report)) => {
                for (name, &value) in &report.metrics {
                    (self.observer)(Event::Metric { name: name.clone(), value });
                }
                return Some(report);
            }
            Ok(Ending::Failed { failure, seconds }) => {
                (self.observer)(Event::Failed { failure, seconds });
            }
            Err(error) => self.fail(format!("its process cannot be run: {error}")),
        }
        None
    }

    /// Whether the CUDA build `program` can use a GPU here. If not, reports the attempt as failed.
    pub fn finds_gpu(&self, program: &Path) -> bool {
        let checked = kale_core::gpu::check(program);
        checked.inspect_err(|error| self.fail(format!("it asks for a GPU, but {error}"))).is_ok()
    }

    /// Reports a failure outside the cells, attributed to the task's first step.
    pub fn fail(&self, message: String) {
        (self.observer)(Event::failed(self.task.first_step().unwrap_or_default(), message));
    }

    fn follow(
        &self,
        mut program: Command,
        started: impl FnOnce(ProcessTree),
    ) -> io::Result<Ending> {
        program.env(control::VARIABLE, "1");
        let arguments = serde_json::to_string(&self.task.to_args())? + "\n";
        let mut child = Child::with_lifeline(program, Streams::Separate, &arguments)?;
        let (tree, mut recorder) = (child.tree(), Recorder::new(self.task, self.observer));
        started(tree.clone());
        let limit = self.timeout.map(Duration::from_secs);
        let wait = || child.wait(&mut |activity| recorder.record(activity));
        let (status, killed) = self.stop.guard(limit, || tree.kill(), wait);
        let mut ending = recorder.finish(status.inspect_err(|_| tree.kill())?);
        kale_core::value::remove_directories_of(child.id());
        let Ending::Failed { failure, .. } = &mut ending else { return Ok(ending) };
        tree.kill();
        match (self.stop.reason(), self.timeout) {
            (Some(reason), _) if killed => failure.message = reason.to_string(),
            (_, Some(limit)) if killed => {
                failure.message = format!("timed out after {limit} s, as its `timeout:` tag asks");
            }
            _ => {}
        }
        Ok(ending)
    }
}
