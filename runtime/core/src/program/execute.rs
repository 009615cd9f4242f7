//! Executes a task's actions.
//!
//! A cell ends by calling [`run_later_cells`], so its variables stay alive until the task's last
//! cell has run. They are then dropped in the order of a plain program.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::sync::OnceLock;

use kale_plan::Action;
use kale_plan::digest::Content;

use super::{CellError, Code, Codec, Program, SlotEntry};
use crate::context::Run;
use crate::digest::Hashing;
use crate::task::control::{self, Message};
use crate::task::{Task, value_path};
use crate::{curves, environment, files, storage, trace};

static TASK: OnceLock<Task> = OnceLock::new();

#[derive(Default)]
struct Progress {
    program: Program,
    /// The index of the next action.
    next: usize,
    is_in_cell: bool,
    failure: Option<CellError>,
}

thread_local! {
    static PROGRESS: RefCell<Progress> = RefCell::default();
}

pub(super) fn main(program: Program) -> ExitCode {
    prepare().unwrap_or_else(|error| abandon(error.to_string()));
    PROGRESS.set(Progress { program, ..Progress::default() });
    run_later_cells();
    let accesses = trace::finish();
    if let Some(failure) = PROGRESS.with_borrow_mut(|progress| progress.failure.take()) {
        fail(failure);
    }
    files::push().unwrap_or_else(|error| abandon(error.to_string()));
    control::send(&Message::Done(accesses));
    // The remaining slots hold copies of values whose destructors run in another process.
    std::process::exit(0)
}

/// Ends the running cell, and executes the rest of the task.
#[inline(never)]
pub fn run_later_cells() {
    let task = TASK.get().expect("a task is under way");
    end_cell();
    let next = |progress: &mut Progress| {
        progress.next += 1;
        task.actions.get(progress.next - 1).filter(|_| progress.failure.is_none())
    };
    while let Some(action) = PROGRESS.with_borrow_mut(next) {
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let code = PROGRESS.with_borrow_mut(|progress| perform(progress, task, action))?;
            code.map_or(Ok(()), |code| code())
        }));
        match outcome.unwrap_or_else(|_| Err(CellError::from_last_panic())) {
            // The cell may have returned early.
            Ok(()) => end_cell(),
            Err(error) => {
                curves::show(&curves::take());
                PROGRESS.with_borrow_mut(|progress| {
                    progress.is_in_cell = false;
                    progress.failure.get_or_insert(error);
                });
            }
        }
    }
    // Trace the destructors, which run next.
    trace::resume();
}

fn end_cell() {
    trace::pause();
    if PROGRESS.with_borrow_mut(|progress| std::mem::take(&mut progress.is_in_cell)) {
        curves::show(&curves::take());
        control::send(&Message::Cell(None));
    }
}

/// The task that this process runs, if it runs one.
pub fn current_task() -> Option<&'static Task> {
    TASK.get()
}

/// The task's value for the parameter `name`, as text.
pub(super) fn parameter(name: &str) -> Option<&'static str> {
    TASK.get()?.parameters.get(name).map(String::as_str)
}

pub(super) fn abandon(message: String) -> ! {
    fail(CellError::without_place(message))
}

fn fail(CellError { message, place }: CellError) -> ! {
    control::send(&Message::Failed { message, place });
    std::process::exit(1)
}

/// Resolves everything that depends on the working directory, before a cell can change directory.
fn prepare() -> io::Result<()> {
    let args = control::connect()?;
    Run::current()?;
    files::pull()?;
    environment::note_start();
    let mut task = Task::from_args(&args).map_err(io::Error::other)?;
    for path in task.value_files.values_mut() {
        *path = std::path::absolute(&path)?;
    }
    TASK.get_or_init(|| task);
    trace::start();
    Ok(())
}

/// Performs `action`. For `Action::Run`, returns the code for the caller to run.
fn perform(
    progress: &mut Progress,
    task: &Task,
    action: &Action,
) -> Result<Option<Code>, CellError> {
    let program = &mut progress.program;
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
            progress.is_in_cell = true;
            trace::resume();
            return Ok(Some(code));
        }
    }
    Ok(None)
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
