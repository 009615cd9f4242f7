//! Uninitialised memory for a result. Zeroing it first would add a single-threaded pass over memory
//! to every layer.

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};

use crate::hints::ask_for_huge_pages;

/// A write-only part of a result.
pub(crate) type Room = [MaybeUninit<f32>];

/// The sentinel that a debug build puts in each element: a NaN that no arithmetic produces.
const LEFT_OUT: u32 = 0x7fed_cba9;

/// A result that a kernel has yet to write.
pub(crate) struct Unwritten(Box<Room>);

impl Unwritten {
    pub(crate) fn new(length: usize) -> Unwritten {
        let mut room = Box::new_uninit_slice(length);
        ask_for_huge_pages(&room);
        if cfg!(debug_assertions) {
            room.fill(MaybeUninit::new(f32::from_bits(LEFT_OUT)));
        }
        Unwritten(room)
    }

    /// # Safety
    /// Every element must have been written. A debug build, and therefore every test, checks this.
    #[expect(unsafe_code)]
    pub(crate) unsafe fn into_values(self) -> Vec<f32> {
        // SAFETY: the caller guarantees that every element has been written.
        let values = unsafe { self.0.assume_init() }.into_vec();
        debug_assert!(values.iter().all(|it| it.to_bits() != LEFT_OUT), "an element was left out");
        values
    }
}

impl Deref for Unwritten {
    type Target = Room;

    #[inline]
    fn deref(&self) -> &Room {
        &self.0
    }
}

impl DerefMut for Unwritten {
    #[inline]
    fn deref_mut(&mut self) -> &mut Room {
        &mut self.0
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    #[test]
    #[should_panic = "an element was left out"]
    #[expect(unsafe_code)]
    fn a_debug_build_notices_an_element_that_was_left_out() {
        let mut result = super::Unwritten::new(2);
        result[0].write(1.0);
        // SAFETY: in a debug build, `new` has written every element.
        unsafe { result.into_values() };
    }
}
