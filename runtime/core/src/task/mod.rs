//! The protocol between an engine and one process of the program.
//!
//! The program contains its cells and slots but no plan, since the steps that must be joined are
//! known only after the build. An engine therefore sends each process a [`Task`], and monitors the
//! process, through the [`control`] socket. `kale-tasks` implements the engine's side.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

pub mod control;
pub mod descendants;
mod report;

pub use report::{Failure, Output, Place, bundle_entry};

/// The work of one process.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    /// What to do, in order.
    pub actions: Vec<Action>,
    /// The parameters that are not left at their defaults, as text.
    pub parameters: BTreeMap<String, String>,
    /// Files for the values that do not go through the run's store, such as KFP artifacts.
    pub value_files: BTreeMap<String, PathBuf>,
}

/// One instruction of a [`Task`]. Its text is one word that no shell or manifest expands.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Action {
    /// The actions that follow belong to this step.
    Step(String),
    /// Fills a slot with a stored value.
    Load {
        /// The slot's number.
        slot: usize,
        /// The value's name.
        value: String,
    },
    /// Runs the piece of code with this number.
    Run(usize),
    /// Stores a slot's content.
    Save {
        /// The slot's number.
        slot: usize,
        /// The value's name.
        value: String,
    },
    /// Reports the content of this slot as a metric.
    Metric(usize),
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
        actions.chain(parameters).chain(files).collect()
    }

    /// Reads what [`Task::to_args`] wrote.
    pub fn from_args(args: &[String]) -> Result<Task, String> {
        let mut task = Task::default();
        for arg in args {
            let pair = |kind| arg.strip_prefix(kind)?.split_once('=');
            if let Some((name, text)) = pair("param:") {
                task.parameters.insert(name.into(), text.into());
            } else if let Some((name, path)) = pair("file:") {
                task.value_files.insert(name.into(), path.into());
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

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Action::Step(name) => write!(f, "step:{name}"),
            Action::Load { slot, value } => write!(f, "load:{slot}:{value}"),
            Action::Run(code) => write!(f, "run:{code}"),
            Action::Save { slot, value } => write!(f, "save:{slot}:{value}"),
            Action::Metric(slot) => write!(f, "metric:{slot}"),
        }
    }
}

impl FromStr for Action {
    type Err = String;

    fn from_str(word: &str) -> Result<Action, String> {
        let parse = || {
            let (verb, rest) = word.split_once(':')?;
            let transfer = || {
                let (slot, value) = rest.split_once(':')?;
                Some((slot.parse().ok()?, value.to_string()))
            };
            match verb {
                "step" => Some(Action::Step(rest.into())),
                "load" => transfer().map(|(slot, value)| Action::Load { slot, value }),
                "run" => rest.parse().ok().map(Action::Run),
                "save" => transfer().map(|(slot, value)| Action::Save { slot, value }),
                "metric" => rest.parse().ok().map(Action::Metric),
                _ => None,
            }
        };
        parse().ok_or_else(|| format!("`{word}` is not an action of this program"))
    }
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
        };
        assert_eq!(Task::from_args(&task.to_args()), Ok(task));
    }
}
