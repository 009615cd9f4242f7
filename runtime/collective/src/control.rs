//! Connections that carry small messages, one JSON document per line.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Limits the memory that an unrelated connection can make a worker use.
const LONGEST_MESSAGE: usize = 1 << 20;

/// A non-blocking connection, with the part of a message that has arrived so far.
pub(crate) struct Control {
    reader: BufReader<TcpStream>,
    line: Vec<u8>,
}

impl Control {
    pub(crate) fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        Ok(Control { reader: BufReader::new(stream), line: Vec::new() })
    }

    pub(crate) fn stream(&self) -> &TcpStream {
        self.reader.get_ref()
    }

    pub(crate) fn into_stream(self) -> TcpStream {
        self.reader.into_inner()
    }

    pub(crate) fn send(&mut self, message: &impl Serialize, deadline: Instant) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        let mut rest = line.as_slice();
        while !rest.is_empty() {
            match transferred(self.stream().write(rest))? {
                0 => wait(&mut [PollFd::new(self.stream(), PollFlags::OUT)], deadline)?,
                count => rest = &rest[count..],
            }
        }
        Ok(())
    }

    /// The next message. A message that has already arrived is returned even after the deadline.
    pub(crate) fn receive<T: DeserializeOwned>(&mut self, deadline: Instant) -> io::Result<T> {
        loop {
            if let Some(message) = self.try_receive()? {
                return Ok(message);
            }
            wait(&mut [PollFd::new(self.stream(), PollFlags::IN)], deadline)?;
        }
    }

    /// The next message, if all of it has arrived.
    pub(crate) fn try_receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let room = (LONGEST_MESSAGE - self.line.len()) as u64;
        match self.reader.by_ref().take(room).read_until(b'\n', &mut self.line) {
            Ok(_) if self.line.ends_with(b"\n") => {
                Ok(Some(serde_json::from_slice(&std::mem::take(&mut self.line))?))
            }
            Ok(_) => Err(closed()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// The number of bytes that a non-blocking read or write transferred. End of stream is an error.
pub(crate) fn transferred(result: io::Result<usize>) -> io::Result<usize> {
    match result {
        Ok(0) => Err(closed()),
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
            Ok(0)
        }
        other => other,
    }
}

/// Sleeps until one of the sockets may be ready. Fails with `TimedOut` after the deadline.
pub(crate) fn wait(sockets: &mut [PollFd<'_>], deadline: Instant) -> io::Result<()> {
    // macOS takes the timeout as a 32-bit count of milliseconds.
    const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
    let left = deadline.saturating_duration_since(Instant::now()).min(LONGEST_SLEEP);
    if left.is_zero() {
        return Err(ErrorKind::TimedOut.into());
    }
    match poll(sockets, Some(&Timespec::try_from(left).map_err(io::Error::other)?)) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn closed() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")
}
