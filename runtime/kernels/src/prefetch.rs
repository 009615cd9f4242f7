//! Prefetches the next data while a matrix product works on cached data, so that arithmetic
//! overlaps with memory latency.

use std::cell::RefCell;
use std::collections::VecDeque;

use crate::hints::prefetch;

/// A sequence of equally spaced addresses. Each step of a product prefetches one address.
#[derive(Clone, Copy)]
pub(crate) struct Walk {
    address: usize,
    stride: usize,
}

impl Walk {
    /// Starts at `values[start]`, which may be out of bounds.
    #[inline(always)]
    pub(crate) fn new<T>(values: &[T], start: usize, stride: usize) -> Walk {
        Walk {
            address: values.as_ptr().wrapping_add(start).addr(),
            stride: stride * size_of::<T>(),
        }
    }

    #[inline(always)]
    pub(crate) fn step(&mut self) {
        prefetch(self.address);
        self.address = self.address.wrapping_add(self.stride);
    }
}

/// One thread's prefetch queue: each walk with its remaining steps.
#[derive(Default)]
pub(crate) struct Ahead(RefCell<VecDeque<(Walk, usize)>>);

impl Ahead {
    const LINE: usize = 64;

    pub(crate) fn clear(&self) {
        self.0.borrow_mut().clear();
    }

    /// Queues `length` values from `start` on, clamped to the end of `values`.
    pub(crate) fn add<T>(&self, values: &[T], start: usize, length: usize) {
        let values = values.get(start..values.len().min(start + length)).unwrap_or_default();
        // A full cache line per step would exceed the memory bandwidth.
        let stride = Self::LINE / 2;
        self.push(values.as_ptr().addr(), stride, size_of_val(values) / stride);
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
