//! The two connections that carry a rank's data round the ring.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use bytemuck::cast_slice_mut;
use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};

use crate::control::{transferred, wait};
use crate::slots::{SLOTS, Slots};

/// The chunk size in bytes. A rank processes one chunk while the next is in flight.
pub(crate) const PIECE: usize = 512 << 10;
/// Below this many bytes, the socket is faster than shared memory.
const SMALL: usize = 16 << 10;

/// Merges a received chunk, the second argument, into the first argument.
pub(crate) type Merge<'a> = &'a dyn Fn(&mut [u8], &[u8]);

/// A non-blocking connection to a neighbour, and the memory shared with that neighbour, if any.
pub(crate) struct Link {
    pub(crate) stream: TcpStream,
    pub(crate) slots: Option<Slots>,
}

pub(crate) struct Links {
    pub(crate) to_next: Link,
    pub(crate) from_previous: Link,
    /// The longest time to wait without transferring a byte.
    timeout: Duration,
    pub(crate) traffic: Traffic,
    /// A buffer for one chunk, aligned for every numeric type.
    scratch: Vec<u64>,
}

/// A rank's byte counts. If one rank has sent more than the next has received, the link between
/// them is broken.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Traffic {
    pub(crate) sent: u64,
    pub(crate) received: u64,
}

impl Links {
    pub(crate) fn new(to_next: Link, from_previous: Link, timeout: Duration) -> Links {
        let scratch = vec![0; PIECE / size_of::<u64>()];
        Links { to_next, from_previous, timeout, traffic: Traffic::default(), scratch }
    }

    /// Closes the links after a failure, once all data in flight has arrived.
    pub(crate) fn close(mut self) -> Traffic {
        const SILENCE: Duration = Duration::from_millis(500);
        let _ = self.to_next.stream.shutdown(Shutdown::Both);
        (self.timeout, self.from_previous.slots) = (self.timeout.min(SILENCE), None);
        let mut discarded = vec![0; PIECE];
        while self.exchange(&[], &mut discarded, None).is_ok() {}
        self.traffic
    }

    /// Sends and receives concurrently: if every rank sent first, all would block on full buffers.
    /// Both ends of a link must pass the same length. Received data overwrites `incoming`, unless
    /// there is a `merge`.
    pub(crate) fn exchange(
        &mut self,
        outgoing: &[u8],
        incoming: &mut [u8],
        merge: Option<Merge<'_>>,
    ) -> io::Result<()> {
        // `sent` and `received` count the bytes that the receiver has processed, or that the socket
        // has accepted.
        let (mut sent, mut received, mut offered) = (0, 0, 0);
        let mut deadline = Instant::now() + self.timeout;
        while sent < outgoing.len() || received < incoming.len() {
            let before = (sent, received, offered);
            let mut sockets = [None, None];
            if sent < outgoing.len() {
                sockets[0] = Some(self.send(outgoing, &mut offered, &mut sent)?);
            }
            if received < incoming.len() {
                received += self.receive(incoming, received, merge)?;
                sockets[1] = Some(PollFlags::IN);
            }
            if before != (sent, received, offered) {
                deadline = Instant::now() + self.timeout;
                continue;
            }
            let links = [&self.to_next, &self.from_previous].into_iter().zip(sockets);
            let awaited = links.filter_map(|(link, flags)| Some(PollFd::new(&link.stream, flags?)));
            wait(&mut awaited.collect::<Vec<_>>(), deadline)?;
        }
        Ok(())
    }

    /// Sends as much as possible without blocking, and returns the event to poll for. `offered`
    /// counts the chunks written to slots.
    fn send(&mut self, all: &[u8], offered: &mut usize, sent: &mut usize) -> io::Result<PollFlags> {
        let Link { stream, slots } = &mut self.to_next;
        let Some(slots) = slots.as_mut().filter(|_| all.len() >= SMALL) else {
            let count = transferred(stream.write(&all[*sent..]))?;
            *sent += count;
            self.traffic.sent += count as u64;
            return Ok(PollFlags::OUT);
        };
        let has_room = *offered - *sent / PIECE < SLOTS;
        let Some(piece) = all.chunks(PIECE).nth(*offered).filter(|_| has_room) else {
            let emptied = transferred(stream.read(&mut [0; SLOTS]))?;
            *sent = all.len().min(*sent + emptied * PIECE);
            return Ok(PollFlags::IN);
        };
        slots.with(*offered, |slot| slot[..piece.len()].copy_from_slice(piece));
        let told = transferred(stream.write(&[0]))?;
        *offered += told;
        self.traffic.sent += told as u64;
        Ok(PollFlags::OUT)
    }

    /// Receives the available bytes of `all` from offset `done`, and returns their number.
    fn receive(
        &mut self,
        all: &mut [u8],
        done: usize,
        merge: Option<Merge<'_>>,
    ) -> io::Result<usize> {
        let Link { stream, slots } = &mut self.from_previous;
        let mut read = |room: &mut [u8]| {
            transferred(stream.read(room)).inspect(|&count| self.traffic.received += count as u64)
        };
        let (is_large, start) = (all.len() >= SMALL, done - done % PIECE);
        let length = PIECE.min(all.len() - start);
        let piece = &mut all[start..][..length];
        match (slots.as_mut().filter(|_| is_large), merge) {
            (Some(slots), _) => {
                if read(&mut [0])? == 0 {
                    return Ok(0);
                }
                slots.with(start / PIECE, |slot| {
                    merge.unwrap_or(&<[u8]>::copy_from_slice)(piece, &slot[..length])
                });
                // At most one byte per slot is in flight in this direction, so the socket buffer
                // has room.
                stream.write_all(&[0]).map(|()| length)
            }
            (None, Some(merge)) => {
                let arrived = &mut cast_slice_mut(&mut self.scratch)[..length];
                let count = read(&mut arrived[done - start..])?;
                if done + count == start + length {
                    merge(piece, arrived);
                }
                Ok(count)
            }
            (None, None) => read(&mut all[done..]),
        }
    }
}

impl Drop for Link {
    /// Wakes the neighbour, even if a forked child holds a copy of the socket.
    fn drop(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}
