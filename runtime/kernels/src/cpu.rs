//! The instructions and threads that a kernel may use.

use std::sync::{Mutex, PoisonError};

use crate::Isa;

/// How many elements a thread takes at a time in element-wise work.
pub(crate) const PIECE: usize = 1 << 13;

/// The instructions and threads that a kernel may use.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    /// The instructions.
    pub isa: Isa,
    /// How many threads [`Self::spread`] has.
    pub threads: usize,
    /// Calls a function at least once, on about the given number of threads at a time, and waits for all calls.
    pub spread: fn(usize, &(dyn Fn() + Sync)),
}

impl Cpu {
    /// Keeps to one thread if waking others would take longer than `cycles`, a rough cost of the work.
    pub(crate) fn for_cycles(self, cycles: usize) -> Cpu {
        if cycles < 1 << 15 { Cpu { threads: 1, ..self } } else { self }
    }

    /// Does `work` for every task, on whichever thread is free. Each thread gets its own `scratch`.
    pub(crate) fn each_with<T: Send, S>(
        self,
        tasks: impl Iterator<Item = T> + Send,
        scratch: impl Fn() -> S + Sync,
        work: impl Fn(&mut S, T) + Sync,
    ) {
        let threads = self.threads.min(tasks.size_hint().1.unwrap_or(usize::MAX));
        let queue = Mutex::new(tasks);
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        let drain = || {
            let mut own = None;
            while let Some(task) = next() {
                work(own.get_or_insert_with(&scratch), task);
            }
        };
        if threads > 1 { (self.spread)(threads, &drain) } else { drain() }
    }

    pub(crate) fn each<T: Send>(
        self,
        tasks: impl Iterator<Item = T> + Send,
        work: impl Fn(T) + Sync,
    ) {
        self.each_with(tasks, || (), |(), task| work(task));
    }

    /// A vector of `length` values, which `fill` writes piece by piece, given where each piece starts.
    pub(crate) fn fill(self, length: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> Vec<f32> {
        let mut values = crate::buffer::unwritten(length);
        let pieces = values.chunks_mut(PIECE).enumerate();
        self.for_cycles(length / 2).each(pieces, |(index, piece)| fill(index * PIECE, piece));
        values
    }
}
