//! The two connections that carry a rank's data round the ring.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use crate::control::{transferred, wait};

/// Non-blocking connections to the next rank and from the previous one.
pub(crate) struct Links {
    pub(crate) to_next: TcpStream,
    pub(crate) from_previous: TcpStream,
    /// The longest time for which no byte may move.
    pub(crate) timeout: Duration,
}

impl Links {
    /// Sends and receives at once: if every rank sent first, all would block on full socket buffers.
    pub(crate) fn exchange(
        &mut self,
        mut outgoing: &[u8],
        mut incoming: &mut [u8],
    ) -> io::Result<()> {
        let mut deadline = Instant::now() + self.timeout;
        while !outgoing.is_empty() || !incoming.is_empty() {
            let sent =
                if outgoing.is_empty() { 0 } else { transferred(self.to_next.write(outgoing))? };
            let received = if incoming.is_empty() {
                0
            } else {
                transferred(self.from_previous.read(incoming))?
            };
            outgoing = &outgoing[sent..];
            incoming = &mut incoming[received..];
            if sent + received > 0 {
                deadline = Instant::now() + self.timeout;
                continue;
            }
            let mut sockets = [
                PollFd::new(&self.to_next, PollFlags::OUT),
                PollFd::new(&self.from_previous, PollFlags::IN),
            ];
            let unfinished = usize::from(outgoing.is_empty())..2 - usize::from(incoming.is_empty());
            wait(&mut sockets[unfinished], deadline)?;
        }
        Ok(())
    }
}

impl Drop for Links {
    /// Wakes both neighbours, even if a forked child holds copies of the sockets.
    fn drop(&mut self) {
        for stream in [&self.to_next, &self.from_previous] {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}
