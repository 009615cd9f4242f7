//! The changes that cells make to the environment and the working directory, as a stored value.
//!
//! Only the changes are transferred. The rest of the environment is specific to each process: pods
//! differ in their names and secrets.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, io};

use crate::storage::at;
use crate::value;

/// The variables that were set or removed, and the working directory, relative to the initial
/// working directory where possible.
type Changes = (BTreeMap<OsString, Option<OsString>>, PathBuf);

struct State {
    variables: BTreeMap<OsString, OsString>,
    directory: PathBuf,
}

impl State {
    fn now() -> State {
        let directory = env::current_dir().unwrap_or_default();
        State { variables: env::vars_os().collect(), directory }
    }
}

static AT_START: LazyLock<State> = LazyLock::new(State::now);

pub(crate) fn note_start() {
    LazyLock::force(&AT_START);
}

/// The changes that cells have made so far, for a process on another machine.
#[derive(Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct EnvironmentChanges {
    variables: Vec<(OsString, Option<OsString>)>,
    directory: PathBuf,
}

impl EnvironmentChanges {
    pub fn current() -> EnvironmentChanges {
        let (variables, directory) = changes();
        EnvironmentChanges { variables: variables.into_iter().collect(), directory }
    }

    /// Makes the same changes for `command`.
    pub fn apply_to(&self, command: &mut std::process::Command) {
        for (name, value) in &self.variables {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if !self.directory.as_os_str().is_empty() {
            command.current_dir(&self.directory);
        }
    }
}

/// Writes the changes in this process as a stored value.
pub(crate) fn save(out: &mut dyn Write) -> io::Result<()> {
    value::write::<_, ()>(&changes(), out)
}

/// Replaces this process's changes with the changes that [`save`] wrote.
pub(crate) fn load(input: &mut dyn Read) -> io::Result<()> {
    apply(value::read::<_, ()>(input)?)
}

fn changes() -> Changes {
    let (start, now) = (&*AT_START, State::now());
    let variables = (start.variables.keys().chain(now.variables.keys()))
        .filter(|&name| start.variables.get(name) != now.variables.get(name))
        .map(|name| (name.clone(), now.variables.get(name).cloned()));
    let directory = now.directory.strip_prefix(&start.directory).unwrap_or(&now.directory);
    (variables.collect(), directory.into())
}

#[expect(unsafe_code, reason = "setting the environment is this module's job")]
fn apply((variables, directory): Changes) -> io::Result<()> {
    let undone = changes().0.into_keys().map(|name| {
        let original = AT_START.variables.get(&name).cloned();
        (name, original)
    });
    for (name, value) in undone.chain(variables) {
        // SAFETY: This replays an earlier cell's change, between two cells, on the thread that runs
        // the cells. The runtime's own threads read the environment only through `std`'s lock.
        unsafe {
            match value {
                Some(value) => env::set_var(name, value),
                None => env::remove_var(name),
            }
        }
    }
    let directory = AT_START.directory.join(directory);
    env::set_current_dir(&directory).map_err(|error| at(&directory, error))
}
