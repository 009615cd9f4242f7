//! Memory that two neighbours on one machine share, since TCP would spend most of its time copying in the kernel.
//!
//! It holds only data. Whose turn it is to use a slot is said on the link's socket, so a neighbour that dies or stalls
//! is noticed as on any other link.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::atomic::{Ordering, fence};

use memmap2::MmapRaw;
use serde::{Deserialize, Serialize};

use crate::links::PIECE;

/// How many pieces can be under way.
pub(crate) const SLOTS: usize = 4;

pub(crate) struct Slots {
    memory: MmapRaw,
    /// The neighbour opens it by its descriptor. It has no name, so no crash leaves it behind.
    _file: File,
}

/// Where a neighbour finds the slots.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Offer {
    process: u32,
    descriptor: RawFd,
    /// The file begins with it. In another container, the same numbers would name another file.
    mark: [u8; 8],
}

impl Slots {
    pub(crate) fn offer() -> io::Result<(Slots, Offer)> {
        let (process, mark) = (std::process::id(), RandomState::new().hash_one(()));
        let path = format!("/dev/shm/kale-{process}-{mark:016x}");
        let mut file =
            File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
        fs::remove_file(path)?;
        // Filled, so that a full /dev/shm is an error now and not a SIGBUS later.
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

    /// Lends the slot of the piece `number`. It must be this rank's turn.
    #[expect(unsafe_code)]
    pub(crate) fn with(&mut self, number: usize, work: impl FnOnce(&mut [u8])) {
        fence(Ordering::Acquire);
        // SAFETY: the slot lies within the mapping, and the file never shrinks. The sender has the slot until it says
        // that it is full, and the receiver until it says that it is empty, so never both at once.
        work(unsafe {
            std::slice::from_raw_parts_mut(
                self.memory.as_mut_ptr().add(number % SLOTS * PIECE),
                PIECE,
            )
        });
        fence(Ordering::Release);
    }
}
