//! Small utilities shared by all crates.

use std::env;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::UNIX_EPOCH;

/// Locks `mutex` even if it is poisoned, since a cell may panic and the panic must be reported.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The milliseconds since 1970.
pub fn now_millis() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Where builds and data sets are kept: `KALE_CACHE_DIR`, or else `kale-rs` in the user's cache.
pub fn cache_directory() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let home = || env::home_dir().unwrap_or_else(env::temp_dir);
    let user_cache = || variable("XDG_CACHE_HOME").unwrap_or_else(|| home().join(".cache"));
    let directory = variable("KALE_CACHE_DIR").unwrap_or_else(|| user_cache().join("kale-rs"));
    std::path::absolute(&directory).unwrap_or(directory)
}

/// A number from the system's secure random source.
pub fn random_number() -> u64 {
    getrandom::u64().expect("the system has random numbers")
}

/// A random id of `bytes` bytes, in hexadecimal. It is fit to be a secret.
pub fn random_id(bytes: usize) -> String {
    (0..bytes).map(|_| format!("{:02x}", random_number() as u8)).collect()
}
