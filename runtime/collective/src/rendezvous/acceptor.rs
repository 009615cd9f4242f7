//! A listener that admits only connections with the job's token.

use std::collections::VecDeque;
use std::io;
use std::net::TcpListener;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};

use super::Hello;
use crate::control::{Control, wait};

/// The maximum number of open connections that have not sent a `Hello`. Beyond this number, the
/// oldest is dropped.
const MOST_PENDING: usize = 128;

/// A listener, with the connections that have not yet sent a `Hello`.
pub(super) struct Acceptor {
    listener: TcpListener,
    pending: VecDeque<Control>,
}

impl Acceptor {
    pub(super) fn new(listener: TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Acceptor { listener, pending: VecDeque::new() })
    }

    /// The next connection that presents the token.
    pub(super) fn admit(&mut self, token: &str, deadline: Instant) -> io::Result<(Hello, Control)> {
        loop {
            // An error here means that no connection is pending, or that one was reset before it
            // was accepted.
            if let Ok(unverified) =
                self.listener.accept().and_then(|(stream, _)| Control::new(stream))
            {
                self.pending.push_back(unverified);
            }
            for _ in 0..self.pending.len() {
                let Some(mut unverified) = self.pending.pop_front() else { break };
                match unverified.try_receive::<Hello>() {
                    Ok(Some(hello)) if hello.token == token => return Ok((hello, unverified)),
                    Ok(None) => self.pending.push_back(unverified),
                    Ok(Some(_)) | Err(_) => {}
                }
            }
            self.pending.drain(..self.pending.len().saturating_sub(MOST_PENDING));
            let mut sockets = vec![PollFd::new(&self.listener, PollFlags::IN)];
            sockets.extend(
                self.pending
                    .iter()
                    .map(|unverified| PollFd::new(unverified.stream(), PollFlags::IN)),
            );
            wait(&mut sockets, deadline)?;
        }
    }
}
