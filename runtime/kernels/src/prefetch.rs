//! Fetches the memory that comes next while a product keeps the processor busy with what is in the cache.
//! Otherwise arithmetic and waiting for memory would take turns.

use std::cell::RefCell;
use std::collections::VecDeque;

/// Starts to bring the cache line at `address` near. Any address will do.
#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint: it changes nothing and never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, nomem, preserves_flags));
    }
    let _ = address;
}

/// Addresses at equal distances, of which each step of a product fetches one.
#[derive(Clone, Copy)]
pub(crate) struct Walk {
    address: usize,
    stride: usize,
}

impl Walk {
    /// From `values[start]` on, which may be beyond their end.
    #[inline(always)]
    pub(crate) fn new(values: &[f32], start: usize, stride: usize) -> Walk {
        Walk {
            address: values.as_ptr().wrapping_add(start).addr(),
            stride: stride * size_of::<f32>(),
        }
    }

    #[inline(always)]
    pub(crate) fn step(&mut self) {
        prefetch(self.address);
        self.address = self.address.wrapping_add(self.stride);
    }
}

/// What one thread will need soon: walks, with the steps left in each.
#[derive(Default)]
pub(crate) struct Ahead(RefCell<VecDeque<(Walk, usize)>>);

impl Ahead {
    const LINE: usize = 64;

    pub(crate) fn clear(&self) {
        self.0.borrow_mut().clear();
    }

    /// Adds as much of `length` values from `start` on as there is.
    pub(crate) fn add(&self, values: &[f32], start: usize, length: usize) {
        let values = values.get(start..values.len().min(start + length)).unwrap_or_default();
        // A line at each step would be more than memory can deliver.
        let stride = Self::LINE / 2;
        self.push(values.as_ptr().addr(), stride, size_of_val(values) / stride);
    }

    /// Adds `rows` rows that are `stride` values apart, and as long as `first`.
    pub(crate) fn add_block(&self, first: &[f32], stride: usize, rows: usize) {
        let start = first.as_ptr().addr();
        for line in (start - start % Self::LINE..start + size_of_val(first)).step_by(Self::LINE) {
            self.push(line, stride * size_of::<f32>(), rows);
        }
    }

    fn push(&self, address: usize, stride: usize, steps: usize) {
        self.0.borrow_mut().extend((steps > 0).then_some((Walk { address, stride }, steps)));
    }

    /// What to fetch in the next `steps` steps.
    #[inline(always)]
    pub(crate) fn take(&self, steps: usize) -> Walk {
        let mut walks = self.0.borrow_mut();
        let Some((walk, left)) = walks.front_mut() else {
            return Walk { address: std::ptr::from_ref(self).addr(), stride: 0 };
        };
        let taken = *walk;
        (walk.address, *left) =
            (walk.address.wrapping_add(steps * walk.stride), left.saturating_sub(steps));
        if *left == 0 {
            walks.pop_front();
        }
        taken
    }
}
