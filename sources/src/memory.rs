//! Fits a build to the memory limit of a container. Cargo itself follows only the CPU limit.

use std::fs;
use std::path::Path;

/// The peak memory of rustc on the largest crate of the runtime or the agent, with a margin.
pub const PER_JOB: u64 = 768 << 20;

/// The memory that processes may still take before their cgroup's limit, if there is one.
pub fn headroom() -> Option<u64> {
    headroom_in(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

/// `groups` has a line `ID:CONTROLLERS:PATH` for each hierarchy. Version 2 names no controllers.
fn headroom_in(root: &Path, groups: &str) -> Option<u64> {
    let of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (limit, used) = match controllers {
            "" => ("memory.max", "anon "),
            "memory" => ("memory.limit_in_bytes", "total_rss "),
            _ => return None,
        };
        let of_group = |group: &Path| {
            let read =
                |name| fs::read_to_string(root.join(controllers).join(group).join(name)).ok();
            // Version 1 gives a huge number for no limit, and version 2 gives `max`.
            let limit = read(limit)?.trim().parse().ok().filter(|&it: &u64| it < 1 << 60)?;
            // The page cache is not counted, since the kernel reclaims it.
            let used =
                read("memory.stat")?.lines().find_map(|it| it.strip_prefix(used)?.parse().ok());
            Some(limit.saturating_sub(used?))
        };
        // A container may see its own group at the root, which is among the ancestors.
        Path::new(path.trim_start_matches('/')).ancestors().filter_map(of_group).min()
    };
    groups.lines().filter_map(of_line).min()
}

/// How many crates cargo may compile at once, if the memory limit allows fewer than the cores do.
pub fn jobs() -> Option<usize> {
    let jobs = (headroom()? / PER_JOB).max(1) as usize;
    (jobs < std::thread::available_parallelism().ok()?.get()).then_some(jobs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_decides_in_both_versions() {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("pod/memory.max", "1000\n"),
            ("pod/memory.stat", "file 600\nanon 300\nanon_thp 7\n"),
            ("pod/container/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
            ("memory/memory.stat", "rss 1\ntotal_rss 100\n"),
            ("memory/free/memory.limit_in_bytes", "9223372036854771712\n"),
        ] {
            kale_core::storage::update_file(&root.path().join(name), text).unwrap();
        }
        let headroom = |groups| headroom_in(root.path(), groups);
        assert_eq!(headroom("0::/pod/container\n"), Some(700));
        assert_eq!(headroom("4:memory:/free\n3:cpuset:/\n0::/\n"), Some(400));
        assert_eq!(headroom("4:memory:/as/the/host/sees/it\n"), Some(400));
        assert_eq!(headroom("0::/other\n"), None);
    }
}
