//! Shared memory between two neighbours on one machine, where TCP would spend most of its time
//! copying in the kernel.
//!
//! The memory holds only data. Ownership of a slot is passed over the link's socket, so a neighbour
//! that dies or stalls is detected as on any other link.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::atomic::{Ordering, fence};

use memmap2::MmapRaw;
use serde::{Deserialize, Serialize};

use crate::links::PIECE;

/// The number of chunks that can be in flight.
pub(crate) const SLOTS: usize = 4;

pub(crate) struct Slots {
    memory: MmapRaw,
    /// The neighbour opens this file by its descriptor. It is unlinked, so a crash cannot leak it.
    _file: File,
}

/// Where a neighbour finds the slots.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Offer {
    process: u32,
    descriptor: RawFd,
    /// Random bytes with which the file begins. In another container, the same process id and
    /// descriptor would refer to another file.
    mark: [u8; 8],
}

impl Slots {
    pub(crate) fn offer() -> io::Result<(Slots, Offer)> {
        let (process, mark) = (std::process::id(), kale_core::random_number());
        let path = format!("/dev/shm/kale-{process}-{mark:016x}");
        let mut file =
            File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        fs::remove_file(path)?;
        // Fill the file, so that a full /dev/shm is an error now and not a SIGBUS later.
        let mark = mark.to_le_bytes();
        file.write_all(&mark.repeat(SLOTS * PIECE / mark.len()))?;
        let offer = Offer { process, descriptor: file.as_raw_fd(), mark };
        Ok((Slots { memory: MmapRaw::map_raw(&file)?, _file: file }, offer))
    }

    pub(crate) fn accept(offer: Offer) -> Option<Slots> {
        let path = format!("/proc/{}/fd/{}", offer.process, offer.descriptor);
        fs::metadata(&path)
            .ok()
            .filter(|found| found.is_file() && found.len() == (SLOTS * PIECE) as u64)?;
        let (file, mut mark) = (File::options().read(true).write(true).open(path).ok()?, [0; 8]);
        file.read_exact_at(&mut mark, 0).ok().filter(|()| mark == offer.mark)?;
        Some(Slots { memory: MmapRaw::map_raw(&file).ok()?, _file: file })
    }

    /// Calls `work` with the slot of chunk `number`. This rank must currently own the slot.
    #[expect(unsafe_code)]
    pub(crate) fn with(&mut self, number: usize, work: impl FnOnce(&mut [u8])) {
        fence(Ordering::Acquire);
        // SAFETY: the slot lies within the mapping, and the file never shrinks. The sender owns the
        // slot until it signals that the slot is full, and the receiver owns it until it signals
        // that the slot is empty, so they never access it concurrently.
        work(unsafe {
            std::slice::from_raw_parts_mut(
                self.memory.as_mut_ptr().add(number % SLOTS * PIECE),
                PIECE,
            )
        });
        fence(Ordering::Release);
    }
}
