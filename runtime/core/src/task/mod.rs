//! The protocol between an engine and one process of the program.
//!
//! The program contains its cells and slots but no plan, since the steps that must be joined are
//! known only after the build. An engine therefore sends each process a [`Task`], and monitors the
//! process, through the [`control`] socket. `kale-executor` implements the engine's side.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kale_plan::Action;

pub mod control;

/// The work of one process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    /// What to do, in order.
    pub actions: Vec<Action>,
    /// The parameters that are not left at their defaults, as text.
    pub parameters: BTreeMap<String, String>,
    /// Files for the values that do not go through the run's store, such as KFP artifacts.
    pub value_files: BTreeMap<String, PathBuf>,
    /// A digest of the code that the workers of the task's jobs can run. Without it, no later job
    /// continues from their checkpoints. If the code can read any variable, a `+` and a digest of
    /// the environment follow.
    pub worker_code: Option<String>,
    /// The runs whose checkpoints the task's jobs may take over, the newest first.
    pub resumed: Vec<String>,
}

impl Task {
    /// The step to which a failure outside any cell is attributed.
    pub fn first_step(&self) -> Option<&str> {
        self.actions.iter().find_map(|action| match action {
            Action::Step(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// The task as command-line arguments, which [`Task::from_args`] reads.
    pub fn to_args(&self) -> Vec<String> {
        let actions = self.actions.iter().map(Action::to_string);
        let parameters = self.parameters.iter().map(|(name, text)| format!("param:{name}={text}"));
        let files =
            self.value_files.iter().map(|(name, path)| format!("file:{name}={}", path.display()));
        let code = self.worker_code.iter().map(|digest| format!("worker-code:{digest}"));
        let resumed = self.resumed.iter().map(|run| format!("resumes:{run}"));
        actions.chain(parameters).chain(files).chain(code).chain(resumed).collect()
    }

    pub fn from_args(args: &[String]) -> Result<Task, String> {
        let mut task = Task::default();
        for arg in args {
            let pair = |kind| arg.strip_prefix(kind)?.split_once('=');
            if let Some((name, text)) = pair("param:") {
                task.parameters.insert(name.into(), text.into());
            } else if let Some((name, path)) = pair("file:") {
                task.value_files.insert(name.into(), path.into());
            } else if let Some(digest) = arg.strip_prefix("worker-code:") {
                task.worker_code = Some(digest.into());
            } else if let Some(run) = arg.strip_prefix("resumes:") {
                task.resumed.push(run.into());
            } else {
                task.actions.push(arg.parse()?);
            }
        }
        Ok(task)
    }
}

/// The path of the value `name` within its run's part of the store.
pub fn value_path(name: &str) -> String {
    format!("values/{name}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_survives_the_command_line() {
        let task = Task {
            actions: vec![
                Action::Step("größe".into()),
                Action::Load { slot: 1, value: "x-1".into() },
                Action::Run(2),
                Action::Save { slot: 1, value: "x-2".into() },
                Action::Metric(1),
            ],
            parameters: [("label".into(), "a=b {{x}}\n-p".into())].into(),
            value_files: [("x-1".into(), "/a b/c=d".into())].into(),
            worker_code: Some("0f".into()),
            resumed: vec!["second".into(), "first".into()],
        };
        assert_eq!(Task::from_args(&task.to_args()), Ok(task));
    }
}
