//! The messages of one request: lines of JSON, and streams of bytes.
//!
//! A stream is a series of chunks, each prefixed with its length as a big-endian `u32`. An empty
//! chunk ends the stream, and is followed by the sender's result. So a stream that breaks off is
//! never taken for a complete one.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::net::UnixStream;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::storage::Fill;

const CHUNK: usize = 1 << 18;

/// One end of a request. Reading from it reads the stream that the other end sends.
pub struct Connection {
    socket: BufReader<UnixStream>,
    /// The unread bytes of the current chunk, or `None` after the end of the stream.
    unread: Option<usize>,
}

pub(super) fn lost() -> io::Error {
    io::Error::other("the kale-rs agent has ended unexpectedly, perhaps for lack of memory")
}

impl Connection {
    pub(super) fn new(socket: UnixStream) -> Connection {
        Connection { socket: BufReader::new(socket), unread: Some(0) }
    }

    pub(super) fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.socket.get_ref().write_all((serde_json::to_string(message)? + "\n").as_bytes())
    }

    pub(super) fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let mut line = String::new();
        match self.socket.read_line(&mut line) {
            Ok(_) if line.ends_with('\n') => Ok(serde_json::from_str(&line)?),
            _ => Err(lost()),
        }
    }

    /// Sends a result, which the other end gets from [`Connection::result`].
    pub fn reply(&mut self, result: Result<impl Serialize, impl Display>) -> io::Result<()> {
        self.send(&result.map_err(|error| error.to_string()))
    }

    /// Waits for the other end's next [reply](Connection::reply).
    pub fn result<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.receive::<Result<T, String>>()?.map_err(io::Error::other)
    }

    /// Sends what `fill` writes. If `fill` fails, the other end's read fails with that error.
    pub(super) fn send_stream(&mut self, fill: Fill<'_>) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(CHUNK, Chunks(self.socket.get_ref()));
        let filled = fill(&mut out).and_then(|()| out.flush());
        drop(out);
        self.socket.get_ref().write_all(&[0; 4])?;
        self.reply(filled)
    }
}

struct Chunks<'a>(&'a UnixStream);

impl Write for Chunks<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        if !chunk.is_empty() {
            self.0.write_all(&(chunk.len() as u32).to_be_bytes())?;
            self.0.write_all(chunk)?;
        }
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.unread == Some(0) {
            let mut length = [0; 4];
            self.socket.read_exact(&mut length).map_err(|_| lost())?;
            self.unread = match u32::from_be_bytes(length) {
                0 => self.result().map(|()| None)?,
                length => Some(length as usize),
            };
        }
        let Some(unread) = self.unread.filter(|_| !buffer.is_empty()) else { return Ok(0) };
        let most = unread.min(buffer.len());
        let count = self.socket.read(&mut buffer[..most])?;
        self.unread = Some(unread - count);
        if count == 0 { Err(lost()) } else { Ok(count) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn transfer(send: impl FnOnce(Connection) + Send) -> io::Result<Vec<u8>> {
        let ((ours, theirs), mut bytes) = (UnixStream::pair()?, Vec::new());
        std::thread::scope(|scope| {
            scope.spawn(|| send(Connection::new(theirs)));
            Connection::new(ours).read_to_end(&mut bytes)
        })?;
        Ok(bytes)
    }

    #[test]
    fn a_stream_arrives_whole_or_fails() {
        let blob = Vec::from_iter((0..3 * CHUNK + 5).map(|at| (at % 251) as u8));
        let whole = transfer(|mut it| it.send_stream(&mut |out| out.write_all(&blob)).unwrap());
        assert!(whole.unwrap() == blob);

        let mut failing =
            |out: &mut dyn Write| out.write_all(&blob).and(Err(io::Error::other("no")));
        let failed = transfer(|mut it| it.send_stream(&mut failing).unwrap());
        assert_eq!(failed.unwrap_err().to_string(), "no");

        let cut = transfer(|it| Chunks(it.socket.get_ref()).write_all(&blob).unwrap());
        assert!(cut.unwrap_err().to_string().contains("ended unexpectedly"));
    }
}
