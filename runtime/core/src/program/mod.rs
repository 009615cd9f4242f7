//! The skeleton of a generated program.
//!
//! The generated code is one function that makes a [`Slot`] for each variable that outlives its
//! cell, and a closure for each cell. rustc infers every slot's type from all the closures,
//! regardless of which closures a process runs.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use serde::{Deserialize, Serialize};

use crate::functions::Functions;
use crate::task::control;
use crate::value::TypeTraits;

mod cell;
mod codec;
mod execute;
mod failure;
mod list;
pub mod marks;
mod metric;
pub mod python;
pub mod settle;
mod slot;

pub use cell::{display, shell};
pub use codec::Codec;
pub use execute::{current_task, run_later_cells};
pub use failure::{CellError, SourceLines};
pub use list::List;
pub use metric::Metric;
pub use slot::{Owner, Probe, Slot};

/// The mode in which a program prints its [`Description`] as JSON.
pub const DESCRIBE_MODE: &str = "describe";

/// An alternative entry point of the program, such as a worker. It receives the arguments that
/// follow the mode's name.
pub type Mode = fn(&[String]) -> ExitCode;

type Code = Box<dyn FnOnce() -> Result<(), CellError>>;

/// A notebook's cells, slots and functions.
#[derive(Default)]
pub struct Program {
    /// The table for workers, which the generated code fills.
    pub functions: Functions,
    /// Whether the executable ends in the [Python part](python) of its pipeline.
    pub has_python: bool,
    modes: Vec<(&'static str, Mode)>,
    code: Vec<(usize, Option<Code>)>,
    slots: Vec<SlotEntry>,
}

struct SlotEntry {
    name: &'static str,
    type_name: &'static str,
    needs_drop: bool,
    codec: Option<Codec>,
    metric: Option<metric::Reader>,
}

/// The types of a program's slots, which only the built program can report.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Description {
    /// One entry for each slot, by number.
    pub slots: Vec<SlotDescription>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SlotDescription {
    /// The type as `std::any::type_name` gives it.
    pub type_name: String,
    /// `None` if the type cannot be stored.
    pub traits: Option<TypeTraits>,
    /// Whether the slot was offered as a metric, and holds a number.
    pub is_metric: bool,
    /// Whether dropping the value runs any code.
    pub needs_drop: bool,
}

impl Program {
    /// Lets the program be started with `name` as its first argument.
    pub fn add_mode(&mut self, name: &'static str, mode: Mode) {
        self.modes.push((name, mode));
    }

    /// Adds the next piece of code, which comes from the cell with the number `cell`.
    // If inlined for each cell, this method would make the generated function slow to optimise.
    #[inline(never)]
    pub fn code(&mut self, cell: usize, code: impl FnOnce() -> Result<(), CellError> + 'static) {
        self.code.push((cell, Some(Box::new(code))));
    }

    /// Reserves the next code index for a cell that has nothing to run.
    #[inline(never)]
    pub fn no_code(&mut self, cell: usize) {
        self.code.push((cell, None));
    }

    /// Adds the next slot.
    #[inline(never)]
    pub fn slot(
        &mut self,
        name: &'static str,
        (type_name, needs_drop): (&'static str, bool),
        codec: Option<Codec>,
        metric: Option<metric::Reader>,
    ) {
        self.slots.push(SlotEntry { name, type_name, needs_drop, codec, metric });
    }

    /// Adds, as the next slot, the cells' changes to the environment and working directory.
    pub fn environment_slot(&mut self) {
        self.slot("the environment", ("", false), Some(Codec::of_environment()), None);
    }

    /// Runs the program in the mode that its first argument names. A task is started with no
    /// arguments, since its cells may read the command line.
    pub fn main(
        modes: fn(&mut Program),
        notebook: fn(&mut Program),
        lines: &'static SourceLines,
    ) -> ExitCode {
        // Storing a long linked list recurses as deep as the list is long.
        const STACK: usize = 256 << 20;
        let run = move || {
            let mut program = Program::default();
            modes(&mut program);
            notebook(&mut program);
            failure::report_panics(lines);
            std::mem::take(&mut program.functions).install();
            program.dispatch()
        };
        let thread = std::thread::Builder::new().name("main".into()).stack_size(STACK).spawn(run);
        thread.expect("a thread can be started").join().unwrap_or(ExitCode::from(101))
    }

    fn dispatch(self) -> ExitCode {
        let args: Vec<String> = std::env::args().skip(1).collect();
        let Some((name, args)) = args.split_first() else {
            if self.has_python
                && control::is_supervised()
                && let Err(error) = python::delegate()
            {
                eprintln!("error: {error}");
                return ExitCode::FAILURE;
            }
            return if control::is_supervised() { execute::main(self) } else { usage() };
        };
        if name == DESCRIBE_MODE {
            println!("{}", serde_json::to_string(&self.describe()).expect("it is plain data"));
            return ExitCode::SUCCESS;
        }
        if let Some((_, mode)) = self.modes.iter().find(|(mode, _)| mode == name) {
            return mode(args);
        }
        // So an orchestrator needs only the program's path to run a pipeline outside its image.
        let agent = std::env::current_exe().unwrap_or_default().with_file_name("agent");
        let _ = Command::new(agent).arg(name).args(args).exec();
        usage()
    }

    fn describe(&self) -> Description {
        let describe = |slot: &SlotEntry| SlotDescription {
            type_name: slot.type_name.into(),
            traits: slot.codec.as_ref().and_then(|codec| (codec.traits)()),
            is_metric: slot.metric.is_some(),
            needs_drop: slot.needs_drop,
        };
        Description { slots: self.slots.iter().map(describe).collect() }
    }
}

fn usage() -> ExitCode {
    eprintln!(
        "This is a compiled notebook. Start it with `kale-rs run` or from its pipeline file."
    );
    ExitCode::from(2)
}
