//! The connection between a supervisor and a rank that a launcher has started.
//!
//! Lines go this way, and not through the launcher, which cuts them at any byte when it mixes the
//! ranks' output, and drops the last ones when a rank fails.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ending::Ending;
use crate::worker::WorkerArgs;

/// A worker's longest line, of control characters as JSON spells them.
const LONGEST_MESSAGE: u64 = 8 << 20;

/// What a rank is told on its command line. Anybody on its machine can read that.
#[derive(Serialize, Deserialize)]
pub(super) struct Invitation {
    pub run: String,
    pub store: String,
    pub job: String,
    pub attempt: usize,
    pub directory: PathBuf,
    /// The supervisor's machine, and the other names and addresses that it may be reached by.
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
    /// A port that is free on its machine.
    pub port: u16,
}

/// What a rank says after that.
#[derive(Serialize, Deserialize)]
pub(super) enum Up {
    /// Its machine has the run's files.
    Ready,
    Line(String),
    Ended(Ending),
}

/// What it is told. When the connection ends instead, it kills its worker.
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

/// It is `None` if the connection has ended, or has brought something else.
pub(super) fn receive<T: DeserializeOwned>(link: &mut BufReader<TcpStream>) -> Option<T> {
    let mut line = Vec::new();
    link.take(LONGEST_MESSAGE).read_until(b'\n', &mut line).ok()?;
    serde_json::from_slice(&line).ok()
}

/// This machine's name. rustix has it behind a feature that would have candle built again.
pub(super) fn machine() -> String {
    let name = fs::read("/proc/sys/kernel/hostname");
    let name = name.or_else(|_| Command::new("hostname").output().map(|output| output.stdout));
    String::from_utf8_lossy(&name.unwrap_or_default()).trim().into()
}
