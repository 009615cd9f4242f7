//! The instructions, threads and memory that the kernels get.

use std::sync::LazyLock;
use std::{env, thread};

use kale_kernels::{Cpu, Isa};

use crate::crew::spread;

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

/// How many threads the layers use: `RAYON_NUM_THREADS`, or else the cores within the cgroup's quota.
/// A job sets that variable to each worker's share of them.
pub fn threads() -> usize {
    CPU.threads
}

/// Each step frees the buffers that the next one needs. By default glibc hands them back to the system, and then every
/// page of them faults again. A pool of our own could not do this, since candle owns and frees a tensor's memory.
#[allow(unsafe_code)]
fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` only sets numbers, under the allocator's own lock.
    unsafe {
        // The highest that it takes.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 30);
        // Other threads than the first get heaps of this size. Whatever the threshold, one that is empty is unmapped
        // unless that would leave less than this to spare.
        libc::mallopt(libc::M_TOP_PAD, 64 << 20);
    }
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use std::hint::black_box;

    fn page_faults() -> usize {
        let status = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
        status.rsplit_once(')').unwrap().1.split_whitespace().nth(7).unwrap().parse().unwrap()
    }

    #[test]
    fn a_step_that_fills_several_heaps_gets_the_memory_of_the_last() {
        let step = || {
            let before = page_faults();
            black_box(Vec::from_iter((0..24).map(|_| vec![1u8; 8 << 20])));
            page_faults() - before
        };
        super::keep_freed_memory();
        let [first, _, third] =
            std::thread::spawn(move || [(); 3].map(|()| step())).join().unwrap();
        assert!(third <= first / 10, "{first} page faults at first, and then {third}");
    }
}
