//! The control socket between a task's process and its supervisor, and the process's side of it.
//!
//! The supervisor first sends the task's arguments, as a line of JSON. The process then sends one
//! JSON [`Message`] per line, and waits for a one-byte reply to each. The supervisor drains the
//! output pipes before it replies, so it can attribute output to cells without any marker in the
//! notebook's output.

use std::io::{self, BufRead, BufReader, Write};
use std::sync::{Mutex, OnceLock};

use kale_plan::Place;
use kale_plan::digest::Content;
use kale_plan::live::Samples;
use kale_process::descendants;
use kale_process::lifeline::{self, Lifeline};
use serde::{Deserialize, Serialize};

use crate::lock;
use crate::trace::Accesses;

/// Set for a program that is to run a task, with the control socket as its standard input.
pub const VARIABLE: &str = "KALE_SUPERVISED";

/// A message from a task's process to its supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// The following messages and output belong to this step.
    Step(String),
    /// The process has started this cell. `None` means that the running cell has ended.
    Cell(Option<usize>),
    Display {
        mime: String,
        data: String,
    },
    /// A running cell of this step has logged points.
    Logged {
        step: String,
        curves: Samples,
    },
    Metric {
        name: String,
        /// `None` stands for NaN or an infinity.
        value: Option<f64>,
    },
    /// The condition of the running step is false.
    Skipped,
    /// A value has been stored.
    Stored {
        /// The value's name in the store.
        value: String,
        content: Content,
    },
    /// The task has failed.
    Failed {
        message: String,
        /// The location in the notebook, if known more precisely than the cell.
        place: Option<Place>,
    },
    /// The task has succeeded. Holds the task's accesses, unless the program cannot trace them.
    Done(Option<Accesses>),
}

static SUPERVISOR: OnceLock<Mutex<Lifeline>> = OnceLock::new();

pub(crate) fn is_supervised() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

/// Takes the socket from standard input, and gives the cells an empty standard input. Returns the
/// task's arguments.
pub(crate) fn connect() -> io::Result<Vec<String>> {
    let (socket, mut words) = (lifeline::take_stdin()?, String::new());
    BufReader::new(&socket).read_line(&mut words)?;
    descendants::adopt_orphans();
    let lifeline = Lifeline::hold(socket)?;
    SUPERVISOR.get_or_init(|| Mutex::new(lifeline));
    Ok(serde_json::from_str(&words)?)
}

/// Returns once the supervisor has received the message, and all output printed before it.
pub(crate) fn send(message: &Message) {
    let _ = io::stdout().flush();
    send_unordered(message);
}

/// Like [`send`], but does not wait for standard output, which a cell may have locked.
pub(crate) fn send_unordered(message: &Message) {
    if let Some(supervisor) = SUPERVISOR.get() {
        lock(supervisor).request(&serde_json::to_string(message).expect("a message is plain data"));
    }
}
