//! The connection between a supervisor and a rank that a launcher has started.
//!
//! Log lines use this connection because a launcher splits lines at arbitrary bytes when it
//! interleaves the ranks' output, and drops the last lines when a rank fails.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use kale_jobs::ending::Ending;
use kale_jobs::worker::WorkerArgs;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Enough for a worker's longest line, even if it consists of JSON-escaped control characters.
const LONGEST_MESSAGE: u64 = 8 << 20;

/// A rank's command-line arguments. Every user of the rank's machine can read them.
#[derive(Serialize, Deserialize)]
pub(super) struct ConnectInfo {
    pub run: String,
    pub store: String,
    pub job: String,
    pub attempt: usize,
    pub program: PathBuf,
    pub directory: PathBuf,
    /// The supervisor's host name. `addresses` lists other ways to reach that machine.
    pub machine: String,
    pub addresses: Vec<String>,
    pub port: u16,
}

/// A rank's first message.
#[derive(Serialize, Deserialize)]
pub(super) struct Hello {
    pub token: String,
    pub attempt: usize,
    pub rank: usize,
    pub size: usize,
    pub machine: String,
    /// A free port on the rank's machine.
    pub port: u16,
}

/// A rank's messages after its [`Hello`].
#[derive(Serialize, Deserialize)]
pub(super) enum Up {
    /// The rank's machine has fetched the run's files.
    Ready,
    Line(String),
    Ended(Ending),
}

/// The supervisor's messages to a rank. If the connection closes, the rank kills its worker.
#[derive(Serialize, Deserialize)]
pub(super) enum Down {
    Start(WorkerArgs),
    /// All workers have succeeded.
    Finish,
}

pub(super) fn send(mut link: &TcpStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    link.write_all(&line)
}

/// Returns `None` if the connection has closed, or the message is not a `T`.
pub(super) fn receive<T: DeserializeOwned>(link: &mut BufReader<TcpStream>) -> Option<T> {
    let mut line = Vec::new();
    link.take(LONGEST_MESSAGE).read_until(b'\n', &mut line).ok()?;
    serde_json::from_slice(&line).ok()
}

pub(super) fn machine() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
