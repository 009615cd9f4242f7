//! The socket between a task's process and its supervisor, and the process's end of it.
//!
//! The supervisor first sends the task's words, as a line of JSON. The process then sends one JSON
//! [`Message`] a line, and waits for a byte in reply. The supervisor
//! empties the output pipes before it replies, so it knows which cell printed what, and no marker
//! is mixed into the notebook's output.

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

/// What a process tells its supervisor.
#[derive(Debug, Serialize, Deserialize)]
pub enum Message {
    /// What follows belongs to this step.
    Step(String),
    /// It has come to this cell, or to the end of one.
    Cell(Option<usize>),
    /// The cell shows something.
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
        /// Its name in the store.
        value: String,
        /// Its size and hash.
        content: Content,
    },
    /// The task has failed.
    Failed {
        /// The cause.
        message: String,
        /// Where in the notebook, if more is known than the cell.
        place: Option<Place>,
    },
    /// The task has succeeded. It has used these, unless the program cannot tell.
    Done(Option<Accesses>),
}

static SUPERVISOR: OnceLock<Mutex<(UnixStream, Receiver<()>)>> = OnceLock::new();

pub(crate) fn is_supervised() -> bool {
    std::env::var_os(VARIABLE).is_some()
}

/// Takes the socket from standard input, and leaves the cells an empty one. Gives the task's words.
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

/// Returns once the supervisor has the message, and all that was printed before it.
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
