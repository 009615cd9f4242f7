//! The instructions and threads that a kernel may use.

use std::sync::{Mutex, PoisonError};

use crate::Isa;

/// The chunk size, in elements, that a thread takes in element-wise work.
pub(crate) const PIECE: usize = 1 << 13;

/// How many rows of `width` values a thread takes at once.
pub(crate) fn rows_per_piece(width: usize) -> usize {
    PIECE.div_ceil(width)
}

#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    pub isa: Isa,
    /// The number of threads that are available to [`Self::spread`].
    pub threads: usize,
    /// Calls a function at least once, on about the given number of threads at a time, and waits
    /// for all calls.
    pub spread: fn(usize, &(dyn Fn() + Sync)),
}

impl Cpu {
    /// Uses one thread if waking others would take longer than the work, whose estimated cost is
    /// `cycles`.
    pub(crate) fn for_cycles(self, cycles: usize) -> Cpu {
        if cycles < 1 << 15 { Cpu { threads: 1, ..self } } else { self }
    }

    /// Runs `work` for every task, on whichever thread is free. Each thread gets its own `scratch`.
    /// This method returns only if every task is done, whatever [`Self::spread`] does: unsafe code
    /// relies on this guarantee.
    pub(crate) fn each_with<T: Send, S>(
        self,
        tasks: impl Iterator<Item = T> + Send,
        scratch: impl Fn() -> S + Sync,
        work: impl Fn(&mut S, T) + Sync,
    ) {
        let threads = self.threads.min(tasks.size_hint().1.unwrap_or(usize::MAX));
        // The remaining tasks, and the number of tasks in progress.
        let queue = Mutex::new((tasks, 0));
        let next = |finished: usize| {
            let (tasks, under_way) = &mut *queue.lock().unwrap_or_else(PoisonError::into_inner);
            *under_way -= finished;
            tasks.next().inspect(|_| *under_way += 1)
        };
        let drain = || {
            let (mut own, mut finished) = (None, 0);
            while let Some(task) = next(finished) {
                work(own.get_or_insert_with(&scratch), task);
                finished = 1;
            }
        };
        if threads <= 1 {
            return drain();
        }
        (self.spread)(threads, &drain);
        let is_done = queue
            .into_inner()
            .is_ok_and(|(mut left, under_way)| under_way == 0 && left.next().is_none());
        assert!(is_done, "a task was left undone");
    }

    pub(crate) fn each<T: Send>(
        self,
        tasks: impl Iterator<Item = T> + Send,
        work: impl Fn(T) + Sync,
    ) {
        self.each_with(tasks, || (), |(), task| work(task));
    }
}
