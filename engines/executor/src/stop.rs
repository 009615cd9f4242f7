//! The request to end a run early, which any thread can make or wait for.

use std::fmt;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use kale_core::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Cancelled,
    /// The run exceeded this timeout.
    TimedOut(Duration),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Cancelled => f.write_str("the run was cancelled"),
            Reason::TimedOut(limit) => write!(
                f,
                "the run timed out after {} s; raise `timeout` in the notebook's metadata",
                limit.as_secs()
            ),
        }
    }
}

#[derive(Default)]
pub struct Stop {
    reason: Mutex<Option<Reason>>,
    changed: Condvar,
}

impl Stop {
    /// Asks the run to end. Only the first reason is kept.
    pub fn request(&self, reason: Reason) {
        lock(&self.reason).get_or_insert(reason);
        self.changed.notify_all();
    }

    pub fn reason(&self) -> Option<Reason> {
        *lock(&self.reason)
    }

    /// Sleeps for `time`, or until a stop is requested.
    pub fn sleep(&self, time: Duration) {
        self.wait(time, || false);
    }

    /// Calls `work`. If `limit` passes or a stop is requested first, calls `abort` from another
    /// thread. Also returns whether `abort` was called.
    pub fn guard<T>(
        &self,
        limit: Option<Duration>,
        abort: impl FnOnce() + Send,
        work: impl FnOnce() -> T,
    ) -> (T, bool) {
        let done = std::sync::OnceLock::new();
        std::thread::scope(|scope| {
            let watchdog = scope.spawn(|| {
                self.wait(limit.unwrap_or(Duration::MAX), || done.get().is_some());
                done.get().is_none().then(abort).is_some()
            });
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            // While the lock is held, the watchdog cannot be between its check and its wait.
            let held = lock(&self.reason);
            let _ = done.set(());
            drop(held);
            self.changed.notify_all();
            let aborted = watchdog.join().unwrap_or(true);
            (result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)), aborted)
        })
    }

    fn wait(&self, time: Duration, done: impl Fn() -> bool) {
        let reason = lock(&self.reason);
        drop(self.changed.wait_timeout_while(reason, time, |why| why.is_none() && !done()));
    }
}
