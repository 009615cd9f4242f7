//! The thread pool that runs kernels in parallel.
//!
//! A training step is dozens of short kernels, so the helper threads spin between kernels, which
//! rayon's threads do not. candle's threads spin too, but candle waits for every thread to arrive,
//! which on a busy machine takes longer than the kernel. Here the caller waits only for helpers
//! that have started the work, and any waiting thread yields the CPU.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, PoisonError, RwLock, TryLockError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

type Work<'a> = &'a (dyn Fn() + Sync);

/// Helpers hold the read lock while they work.
static WORK: RwLock<Option<Work<'static>>> = RwLock::new(None);
static ANNOUNCEMENTS: AtomicUsize = AtomicUsize::new(0);
static HAS_PANICKED: AtomicBool = AtomicBool::new(false);

/// Locked by the caller that is using the pool. If a thread cannot be spawned, the pool is smaller.
static HELPERS: LazyLock<Mutex<Vec<Thread>>> = LazyLock::new(|| {
    let start = |_| thread::Builder::new().name("kale-nn".into()).spawn(help).ok();
    Mutex::new(
        (1..crate::machine::threads())
            .filter_map(start)
            .map(|helper| helper.thread().clone())
            .collect(),
    )
});

/// Calls `work` on this thread, and on the helpers that wake in time. `work` must return only when
/// no task is left to start.
#[expect(unsafe_code)]
pub(crate) fn spread(threads: usize, work: Work) {
    struct Withdraw;

    impl Drop for Withdraw {
        fn drop(&mut self) {
            let lock = poll(|| WORK.try_write().ok());
            *lock.unwrap_or_else(|| WORK.write().unwrap_or_else(PoisonError::into_inner)) = None;
        }
    }

    let helpers = match HELPERS.try_lock() {
        Ok(helpers) => helpers,
        Err(TryLockError::Poisoned(helpers)) => helpers.into_inner(),
        Err(TryLockError::WouldBlock) => return work(),
    };
    HAS_PANICKED.store(false, Ordering::Relaxed);
    let withdraw = Withdraw;
    // SAFETY: helpers use the reference only under the read lock, and `Withdraw` removes it under
    // the write lock before this function ends, even in a panic.
    let lasting = unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(work) };
    *WORK.write().unwrap_or_else(PoisonError::into_inner) = Some(lasting);
    ANNOUNCEMENTS.fetch_add(1, Ordering::Release);
    helpers.iter().take(threads - 1).for_each(Thread::unpark);
    work();
    drop(withdraw);
    assert!(!HAS_PANICKED.load(Ordering::Relaxed), "a kernel has panicked on another thread");
}

fn help() {
    let mut seen = 0;
    loop {
        match poll(|| Some(ANNOUNCEMENTS.load(Ordering::Acquire)).filter(|&latest| latest != seen))
        {
            Some(latest) => seen = latest,
            None => {
                thread::park();
                continue;
            }
        }
        let work = WORK.read().unwrap_or_else(PoisonError::into_inner);
        if work.is_some_and(|work| catch_unwind(AssertUnwindSafe(work)).is_err()) {
            HAS_PANICKED.store(true, Ordering::Relaxed);
        }
    }
}

/// Retries `attempt` for about as long as the gaps between the kernels of a training step.
fn poll<T>(attempt: impl Fn() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < Duration::from_micros(500) {
        for _ in 0..128 {
            if let Some(found) = attempt() {
                return Some(found);
            }
            std::hint::spin_loop();
        }
        thread::yield_now();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_work_is_done_on_return_whoever_else_calls_or_panics() {
        let share_out = || {
            let (begun, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
            spread(2, &|| {
                while begun.fetch_add(1, Ordering::Relaxed) < 4 {
                    thread::sleep(Duration::from_micros(200));
                    done.fetch_add(1, Ordering::Relaxed);
                }
            });
            assert_eq!(done.into_inner(), 4);
        };
        assert!(catch_unwind(|| spread(2, &|| panic!("on purpose"))).is_err());
        thread::scope(|scope| {
            (0..3).for_each(|_| drop(scope.spawn(|| (0..30).for_each(|_| share_out()))))
        });
    }
}
