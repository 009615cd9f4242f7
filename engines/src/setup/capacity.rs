//! Whether this machine or pod has the memory and the disk space for a first build.

use kale_core::cache_directory;
use kale_sources::memory;

use super::Finding;

/// The size of the cache after a first build of a notebook that trains, with a margin.
const FIRST_BUILD_BYTES: u64 = 1536 << 20;
const ADVICE: &str = "in Kubeflow, create the notebook with at least";

pub(super) fn check() -> Vec<Finding> {
    let cache = cache_directory();
    let free = cache.ancestors().find_map(|it| rustix::fs::statvfs(it).ok());
    let free = free.filter(|_| !cache.join("target").exists()).map(|it| it.f_bavail * it.f_frsize);
    let disk = free.filter(|&free| free < FIRST_BUILD_BYTES).map(|free| {
        Finding::warning(format!(
            "{} has {} MiB free, and a first build that trains needs about {}; free some space, or \
             set KALE_CACHE_DIR to another directory; {ADVICE} a 5Gi workspace",
            cache.display(),
            free >> 20,
            FIRST_BUILD_BYTES >> 20,
        ))
    });
    memory::headroom().and_then(of_memory).into_iter().chain(disk).collect()
}

fn of_memory(headroom: u64) -> Option<Finding> {
    if headroom >= memory::PER_JOB {
        let limited =
            |jobs| format!("builds run cargo with --jobs {jobs}, to fit the memory limit");
        return memory::jobs().map(limited).map(Finding::ok);
    }
    Some(Finding::warning(format!(
        "the memory limit leaves {} MiB, and a first build needs about {}; shut down unused \
         kernels, or raise the limit; {ADVICE} 2Gi of memory",
        headroom >> 20,
        memory::PER_JOB >> 20,
    )))
}

#[cfg(test)]
mod tests {
    use super::super::Level;
    use super::*;

    #[test]
    fn only_a_limit_that_is_too_small_for_one_crate_is_a_problem() {
        assert!(of_memory(300 << 20).unwrap().message.contains("leaves 300 MiB"));
        assert!(of_memory(memory::PER_JOB).is_none_or(|finding| finding.level == Level::Ok));
    }
}
