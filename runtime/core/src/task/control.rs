//! The control socket between a task's process and its supervisor, and the process's side of the
//! protocol.
//!
//! The supervisor first sends the task's arguments, as a line of JSON. The process then sends one
//! JSON [`Message`] per line, and waits for a one-byte reply to each. The supervisor drains the
//! output pipes before it replies, so it can attribute output to cells without any marker in the
//! notebook's output.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, OnceLock};

use rustix::process::{Signal, kill_current_process_group};
use serde::{Deserialize, Serialize};

use super::{Place, descendants};
use crate::digest::Content;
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
    /// The cell displays an output.
    Display {
        /// The media type.
        mime: String,
        /// The content.
        data: String,
    },
    /// A metric has been read.
    Metric {
        /// The variable's name.
        name: String,
        /// `None` stands for NaN or an infinity.
        value: Option<f64>,
    },
    /// A value has been stored.
    Stored {
        /// The value's name in the store.
        value: String,
        /// The value's size and hash.
        content: Content,
    },
    /// The task has failed.
    Failed {
        /// The cause.
        message: String,
        /// The location in the notebook, if known more precisely than the cell.
        place: Option<Place>,
    },
    /// The task has succeeded. Holds the task's accesses, unless the program cannot trace them.
    Done(Option<Accesses>),
}

static SUPERVISOR: OnceLock<Mutex<(UnixStream, Receiver<()>)>> = OnceLock::new();

pub(crate) fn is_supervised() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

/// Takes the socket from standard input, and gives the cells an empty standard input. Returns the
/// task's arguments.
pub(crate) fn connect() -> io::Result<Vec<String>> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut words = String::new();
    BufReader::new(&socket).read_line(&mut words)?;
    rustix::stdio::dup2_stdin(std::fs::File::open("/dev/null")?)?;
    descendants::adopt_orphans();
    let (replied, replies) = mpsc::channel();
    let mut incoming = socket.try_clone()?;
    std::thread::Builder::new().name("kale-supervisor".into()).spawn(move || {
        while incoming.read_exact(&mut [0]).is_ok() {
            let _ = replied.send(());
        }
        // The supervisor was killed, so nothing else would end this process or its children.
        descendants::kill_of_step(rustix::process::getpid());
        let _ = kill_current_process_group(Signal::KILL);
    })?;
    SUPERVISOR.get_or_init(|| Mutex::new((socket, replies)));
    Ok(serde_json::from_str(&words)?)
}

/// Returns once the supervisor has received the message, and all output printed before it.
pub(crate) fn send(message: &Message) {
    let _ = io::stdout().flush();
    let Some(supervisor) = SUPERVISOR.get() else { return };
    let (socket, replies) = &mut *lock(supervisor);
    let mut line = serde_json::to_vec(message).expect("a message is plain data");
    line.push(b'\n');
    if socket.write_all(&line).is_ok() {
        let _ = replies.recv();
    }
}
