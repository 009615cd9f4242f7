//! The instruction set, thread count and allocator settings for the kernels.

use std::sync::LazyLock;
use std::{env, thread};

use kale_kernels::{Cpu, Isa, keep_freed_memory};

use crate::thread_pool::spread;

static CPU: LazyLock<Cpu> = LazyLock::new(|| {
    keep_freed_memory();
    let asked = env::var("KALE_NN_INSTRUCTIONS").unwrap_or_default();
    let available = Isa::available();
    let named = available.iter().find(|isa| format!("{isa:?}").eq_ignore_ascii_case(&asked));
    if named.is_none() && !asked.is_empty() {
        eprintln!(
            "warning: KALE_NN_INSTRUCTIONS={asked} is ignored, since this processor has only {available:?}"
        );
    }
    let given = env::var("RAYON_NUM_THREADS")
        .ok()
        .and_then(|text| text.parse().ok())
        .filter(|&count| count > 0);
    // candle counts the host's physical cores, and the standard library knows the cgroup's quota.
    let allowed = || {
        thread::available_parallelism()
            .map_or(1, usize::from)
            .min(candle_core::utils::get_num_threads())
    };
    Cpu { isa: *named.unwrap_or(&available[0]), threads: given.unwrap_or_else(allowed), spread }
});

pub(crate) fn cpu() -> Cpu {
    *CPU
}

/// The number of threads that the layers use: `RAYON_NUM_THREADS`, or else the cores within the
/// cgroup's quota. A job sets that variable to each worker's share of the cores.
pub fn threads() -> usize {
    CPU.threads
}
