//! Memory hints for the processor, the operating system and the allocator. No hint changes a value.
#![expect(unsafe_code)]

/// Prefetches the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint: it changes nothing and never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(address));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, nomem, preserves_flags));
    }
    let _ = address;
}

/// With small pages, a pass over a large activation spends much of its time on TLB misses.
pub(crate) fn ask_for_huge_pages<T>(memory: &[T]) {
    #[cfg(target_os = "linux")]
    if size_of_val(memory) >= 4 << 20 {
        /// A multiple of any page size.
        const ALIGNMENT: usize = 1 << 16;
        let start = memory.as_ptr().map_addr(|it| it.next_multiple_of(ALIGNMENT));
        let bytes = (size_of_val(memory) / ALIGNMENT - 1) * ALIGNMENT;
        // SAFETY: this advice changes no contents, and the range lies within `memory`.
        unsafe { libc::madvise(start as _, bytes, libc::MADV_HUGEPAGE) };
    }
    let _ = memory;
}

/// Stops glibc from returning freed memory to the system. Each training step frees the buffers that
/// the next step needs, and by default every page of them would fault again. A custom pool is not
/// an option, because candle owns and frees a tensor's memory.
pub fn keep_freed_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` only sets parameters, under the allocator's own lock.
    unsafe {
        // The highest value that glibc accepts.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 30);
        // Threads other than the main thread get heaps of this size. Regardless of the trim
        // threshold, an empty heap is unmapped unless that would leave less than this much free.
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
