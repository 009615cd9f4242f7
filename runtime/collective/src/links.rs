//! The two connections that carry a rank's data round the ring.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};

use crate::control::{transferred, wait};

/// Non-blocking connections to the next rank and from the previous one.
pub(crate) struct Links {
    pub(crate) to_next: TcpStream,
    pub(crate) from_previous: TcpStream,
    /// The longest time for which no byte may move.
    pub(crate) timeout: Duration,
    pub(crate) traffic: Traffic,
}

/// The bytes that have passed through a rank. Those that one rank has sent and the next lacks show a cut link.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub(crate) sent: u64,
    pub(crate) received: u64,
}

impl Links {
    /// Ends the links after a failure, once all that is still under way has arrived.
    pub(crate) fn close(mut self) -> Traffic {
        const SILENCE: Duration = Duration::from_millis(500);
        let _ = self.to_next.shutdown(Shutdown::Both);
        self.timeout = self.timeout.min(SILENCE);
        let mut scrap = vec![0; 64 << 10];
        while self.exchange(&[], &mut scrap).is_ok() {}
        self.traffic
    }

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
            self.traffic.sent += sent as u64;
            self.traffic.received += received as u64;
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
