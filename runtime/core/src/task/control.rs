//! The socket between a task's process and its supervisor, and the process's end of it.
//!
//! The process sends one JSON [`Message`] a line, and waits for a byte in reply. The supervisor
//! empties the output pipes before it replies, so it knows which cell printed what, and no marker
//! is mixed into the notebook's output.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, OnceLock};

use rustix::process::{Signal, kill_current_process_group};
use serde::{Deserialize, Serialize};

use super::{Place, descendants};
use crate::digest::Content;
use crate::lock;

/// The program's mode in which it runs a task with the control socket as its standard input.
pub const MODE: &str = "supervised";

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
    /// The task has succeeded.
    Done,
}

static SUPERVISOR: OnceLock<Mutex<(UnixStream, Receiver<()>)>> = OnceLock::new();

/// Takes the socket from standard input, and leaves the cells an empty one.
pub(crate) fn connect() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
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
    Ok(())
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
