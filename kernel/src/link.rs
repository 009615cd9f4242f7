//! The socket between a helper and its kernel, and the helper's end of it.
//!
//! Each side writes one JSON value a line. A helper leads a process group, which it kills when the
//! socket closes: that is how the kernel interrupts it, and why it cannot outlive the kernel.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver};

use kale_compiler::BuildProgress;
use kale_core::curves::Curve;
use rustix::process::{Signal, kill_current_process_group, setpgid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::folder::Folder;
use crate::front::Bundle;

/// With its process id, a helper's first line.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// It holds the process in which cells run, and so their variables.
    Runner,
    Builder,
}

/// The kernel's first line.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Briefing {
    /// The cells so far, the one under way last. Those that did not compile are empty.
    pub cells: Vec<String>,
    /// The folder in which the kernel was started.
    pub directory: PathBuf,
    /// The engine on whose cluster workers run, unless they are local.
    pub engine: Option<String>,
    /// The kernel's environment.
    pub variables: BTreeMap<String, String>,
}

/// A panic, or an error that `?` has passed up.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CellFailure {
    pub is_panic: bool,
    pub message: String,
    /// The line and column in the compiled source, if that is where it happened.
    pub position: Option<(usize, usize)>,
}

/// What a helper tells the kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// What a build is doing now, and what it is for.
    Building {
        goal: String,
        doing: String,
    },
    /// This file goes when the helper does, even if that is killed.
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
    /// The cell has logged these curves.
    Curves(Vec<Curve>),
    Failed(CellFailure),
    /// The cell has not run, since a variable's type has been redefined.
    LostVariable,
    /// The cell's code has returned.
    Finished,
    /// The process in which cells run has ended, in this way.
    Ended(String),
    /// The kernel answers this once it has dealt with all before it.
    Sync,
}

pub struct Link {
    socket: UnixStream,
    answers: Receiver<()>,
    pub briefing: Briefing,
}

impl Link {
    pub fn open(folder: &Folder, role: Role) -> io::Result<Link> {
        setpgid(None, None)?;
        let socket = UnixStream::connect(folder.socket())?;
        write_line(&socket, &(role, std::process::id()))?;
        let mut incoming = BufReader::new(socket.try_clone()?);
        let briefing = read_line(&mut incoming).ok_or(io::ErrorKind::Interrupted)?;
        let (answered, answers) = mpsc::channel();
        std::thread::spawn(move || {
            while let Some(()) = read_line(&mut incoming) {
                _ = answered.send(());
            }
            _ = kill_current_process_group(Signal::KILL);
        });
        Ok(Link { socket, answers, briefing })
    }

    /// A kernel that no longer listens is about to end this process, so errors are dropped.
    pub fn send(&self, note: &Note) {
        _ = write_line(&self.socket, note);
    }

    /// Returns once the kernel has passed on all that was sent.
    pub fn sync(&self) {
        self.send(&Note::Sync);
        _ = self.answers.recv();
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

/// `None` once the other side has gone.
pub fn read_line<T: DeserializeOwned>(input: &mut impl BufRead) -> Option<T> {
    serde_json::from_str(&input.lines().next()?.ok()?).ok()
}
