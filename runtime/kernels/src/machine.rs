//! The instruction set, thread count and allocator settings of this process.

use std::sync::OnceLock;
use std::{env, thread};

use crate::hints::keep_freed_memory;
use crate::thread_pool::spread;
use crate::{Cpu, Isa};

static SHARED: OnceLock<Cpu> = OnceLock::new();

impl Cpu {
    /// The process's thread pool, with the best instruction set. `physical_cores` is called once.
    pub fn shared(physical_cores: fn() -> usize) -> Cpu {
        *SHARED.get_or_init(|| {
            keep_freed_memory();
            let given = env::var("RAYON_NUM_THREADS").ok().and_then(|text| text.parse().ok());
            // Only the standard library knows the cgroup's quota.
            let allowed =
                || thread::available_parallelism().map_or(1, usize::from).min(physical_cores());
            let threads = given.filter(|&count| count > 0).unwrap_or_else(allowed);
            Cpu { isa: instructions(), threads, spread }
        })
    }
}

pub(crate) fn threads() -> usize {
    SHARED.get().map_or(2, |cpu| cpu.threads)
}

fn instructions() -> Isa {
    let (asked, available) =
        (env::var("KALE_NN_INSTRUCTIONS").unwrap_or_default(), Isa::available());
    let named = available.iter().find(|isa| format!("{isa:?}").eq_ignore_ascii_case(&asked));
    if named.is_none() && !asked.is_empty() {
        eprintln!(
            "warning: KALE_NN_INSTRUCTIONS={asked} is ignored, since this processor has only {available:?}"
        );
    }
    *named.unwrap_or(&available[0])
}
