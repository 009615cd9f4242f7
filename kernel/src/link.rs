//! The socket between a helper and its kernel, and the helper's end of it.
//!
//! Each side writes one JSON value per line. A helper leads a process group, and kills that group
//! when the socket closes. The kernel interrupts a helper by closing the socket, and no helper can
//! outlive the kernel.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use kale_compiler::BuildProgress;
use kale_compiler::session::{InForce, Session};
use kale_core::curves::Curve;
use kale_process::lifeline::Lifeline;
use rustix::process::setpgid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::folder::Folder;
use crate::front::Bundle;

/// A helper's role, which the helper sends with its process id as its first line.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// Owns the process in which cells run, and therefore their variables.
    Runner,
    Builder,
}

/// The kernel's state, which the kernel sends to a helper as its first line.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KernelState {
    /// The cells so far, ending with the current cell. A cell that did not compile is empty.
    pub cells: Vec<String>,
    /// Which of the cells' definitions count, with the current cell.
    pub in_force: InForce,
    /// The directory in which the kernel was started.
    pub directory: PathBuf,
    /// The engine on whose cluster workers run, or `None` for local workers.
    pub engine: Option<String>,
    pub variables: BTreeMap<String, String>,
}

impl KernelState {
    pub fn session(&self) -> Session {
        Session::of(&self.directory, &self.cells).with(&self.in_force)
    }
}

/// A panic, or an error that `?` has propagated.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CellFailure {
    pub is_panic: bool,
    pub message: String,
    /// The line and column, if the failure happened in the compiled source.
    pub position: Option<(usize, usize)>,
}

/// A message from a helper to the kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// A build's goal and current activity.
    Building {
        goal: String,
        doing: String,
    },
    /// A temporary file that the kernel removes when the helper ends, even if the helper is killed.
    Scratch(PathBuf),
    /// The cell's code has begun to run.
    Started,
    Text {
        stderr: bool,
        text: String,
    },
    /// Displays with the same name replace each other.
    Display {
        name: Option<String>,
        data: Bundle,
    },
    /// The value of the final expression.
    Result(Bundle),
    /// The cell has started, followed or shown the job with this id.
    Job(String),
    Curves(Vec<Curve>),
    Failed(CellFailure),
    /// The cell has not run, since this variable's type has been redefined.
    LostVariable(String),
    /// The cell's code has returned.
    Finished,
    /// The process in which cells run has ended, with this exit status.
    Ended(String),
    /// The kernel acknowledges this message once it has handled all earlier messages.
    Sync,
}

pub struct Link {
    lifeline: Lifeline,
    pub kernel_state: KernelState,
}

impl Link {
    pub fn open(folder: &Folder, role: Role) -> io::Result<Link> {
        setpgid(None, None)?;
        let socket = UnixStream::connect(folder.socket())?;
        write_line(&socket, &(role, std::process::id()))?;
        let kernel_state =
            read_line(&mut BufReader::new(&socket)).ok_or(io::ErrorKind::Interrupted)?;
        Ok(Link { lifeline: Lifeline::hold(socket)?, kernel_state })
    }

    pub fn send(&self, note: &Note) {
        self.lifeline.send(&serde_json::to_string(note).expect("a note is plain data"));
    }

    /// Returns once the kernel has handled all messages sent so far.
    pub fn sync(&self) {
        self.lifeline.request(&serde_json::json!(Note::Sync).to_string());
    }

    pub fn report(&self, goal: &str, progress: BuildProgress) {
        let doing = match progress {
            BuildProgress::Waiting => "waiting for another build".into(),
            BuildProgress::Compiling(name) => format!("compiling {name}"),
        };
        self.send(&Note::Building { goal: goal.into(), doing });
    }
}

pub fn write_line(mut out: impl Write, value: &impl Serialize) -> io::Result<()> {
    out.write_all((serde_json::to_string(value)? + "\n").as_bytes())
}

/// Reads one JSON line. Returns `None` if the peer has disconnected or the line is invalid.
pub fn read_line<T: DeserializeOwned>(input: &mut impl BufRead) -> Option<T> {
    serde_json::from_str(&input.lines().next()?.ok()?).ok()
}
