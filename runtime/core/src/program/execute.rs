//! Carries out a task's actions.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::OnceLock;

use super::{CellError, Codec, Program, SlotEntry};
use crate::context::Run;
use crate::digest::{Content, Hashing};
use crate::task::control::{self, Message};
use crate::task::{Action, Task, value_path};
use crate::{curves, environment, files, storage};

static TASK: OnceLock<Task> = OnceLock::new();

pub(super) fn main(mut program: Program, args: &[String]) -> ExitCode {
    let task = prepare(args).unwrap_or_else(|error| abandon(error.to_string()));
    for action in &task.actions {
        let outcome = catch_unwind(AssertUnwindSafe(|| perform(&mut program, task, action)));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(CellError::from_last_panic())) {
            curves::show(&curves::take());
            fail(error);
        }
    }
    files::push().unwrap_or_else(|error| abandon(error.to_string()));
    control::send(&Message::Done);
    // Returning would run the destructors of thread-local values, which a notebook never does.
    std::process::exit(0)
}

/// The text that the task gives a parameter.
pub(super) fn parameter(name: &str) -> Option<&'static str> {
    TASK.get()?.parameters.get(name).map(String::as_str)
}

/// Ends the task as failed.
pub(super) fn abandon(message: String) -> ! {
    fail(CellError::without_place(message))
}

fn fail(CellError { message, place }: CellError) -> ! {
    control::send(&Message::Failed { message, place });
    std::process::exit(1)
}

/// Resolves all that depends on the working directory, since a cell may change that.
fn prepare(args: &[String]) -> io::Result<&'static Task> {
    control::connect()?;
    Run::current()?;
    files::pull()?;
    environment::note_start();
    let mut task = Task::from_args(args).map_err(io::Error::other)?;
    for path in task.value_files.values_mut() {
        *path = std::path::absolute(&path)?;
    }
    Ok(TASK.get_or_init(|| task))
}

fn perform(program: &mut Program, task: &Task, action: &Action) -> Result<(), CellError> {
    let foreign = || {
        let advice = "the pipeline and the program come from different notebooks; compile again";
        CellError::without_place(format!("cannot do `{action}`: {advice}"))
    };
    let storable = |slot: usize| match program.slots.get(slot) {
        Some(SlotEntry { name, codec: Some(codec), .. }) => Ok((*name, codec)),
        _ => Err(foreign()),
    };
    let cannot = |verb, name, error: &dyn std::fmt::Display| {
        CellError::without_place(format!("cannot {verb} `{name}`: {error}"))
    };
    match action {
        Action::Step(name) => {
            crate::context::enter_step(name);
            control::send(&Message::Step(name.clone()));
        }
        Action::Load { slot, value } => {
            let (name, codec) = storable(*slot)?;
            load(codec, task, value).map_err(|error| cannot("load", name, &error))?;
        }
        Action::Save { slot, value } => {
            let (name, codec) = storable(*slot)?;
            save(codec, task, value).map_err(|error| cannot("store", name, &error))?;
        }
        Action::Metric(slot) => {
            let slot = program.slots.get(*slot).ok_or_else(foreign)?;
            let read = slot.metric.as_ref().ok_or_else(foreign)?;
            let number = read().map_err(|error| cannot("report", slot.name, &error))?;
            if !number.is_finite() {
                eprintln!("warning: the metric `{}` is {number}", slot.name);
            }
            let value = number.is_finite().then_some(number);
            control::send(&Message::Metric { name: slot.name.into(), value });
        }
        Action::Run(index) => {
            let (cell, code) = program.code.get_mut(*index).ok_or_else(foreign)?;
            let code = code.take().ok_or_else(foreign)?;
            control::send(&Message::Cell(Some(*cell)));
            code()?;
            curves::show(&curves::take());
            control::send(&Message::Cell(None));
        }
    }
    Ok(())
}

fn load(codec: &Codec, task: &Task, value: &str) -> io::Result<()> {
    if let Some(path) = task.value_files.get(value) {
        return (codec.load)(&mut File::open(path).map_err(|error| storage::at(path, error))?);
    }
    let run = Run::current()?;
    let key = run.key(&value_path(value));
    let missing = || format!("the store {} has no `{key}`", run.store_address);
    let blob = run.store.read(&key)?;
    (codec.load)(&mut blob.ok_or_else(|| io::Error::new(ErrorKind::NotFound, missing()))?)
}

fn save(codec: &Codec, task: &Task, value: &str) -> io::Result<()> {
    let mut content = Content::default();
    let fill = &mut |out: &mut dyn io::Write| {
        let mut out = Hashing::new(out);
        (codec.save)(&mut out)?;
        content = out.finish();
        Ok(())
    };
    let run = Run::current()?;
    match task.value_files.get(value) {
        Some(path) => storage::write_whole(path, fill)?,
        None => run.store.write(&run.key(&value_path(value)), fill)?,
    }
    control::send(&Message::Stored { value: value.into(), content });
    Ok(())
}
