//! The instructions that a program executes.

use std::fmt;
use std::str::FromStr;

/// One instruction of a task. Its text is one word that no shell or manifest expands.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Action {
    /// The actions that follow belong to this step.
    Step(String),
    /// Fills a slot with a stored value.
    Load { slot: usize, value: String },
    /// Runs the piece of code with this number.
    Run(usize),
    /// Stores a slot's content.
    Save { slot: usize, value: String },
    /// Reports the content of this slot as a metric.
    Metric(usize),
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
