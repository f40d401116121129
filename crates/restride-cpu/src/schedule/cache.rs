//! The size of the cache that a thread's boxes should stay in.

use std::sync::LazyLock;

/// The size that is assumed if the processor does not report one.
const USUAL_BYTES: i64 = 1 << 20;
/// A reported size below this is ignored, because a virtual processor may report anything.
const LEAST_BYTES: i64 = 256 << 10;

/// The bytes of a core's second-level cache.
pub(super) static CACHE_BYTES: LazyLock<i64> =
    LazyLock::new(|| reported().filter(|&bytes| bytes >= LEAST_BYTES).unwrap_or(USUAL_BYTES));

/// A cache is *roomy* if it has at least this size. The largest boxes need that much, because a
/// thread uses two workspaces at a time, and the boxes' sources pass through the cache too.
pub(super) const ROOMY_CACHE_BYTES: i64 = 2 << 20;

/// Whether a core's cache is smaller than the largest boxes need.
pub(super) fn has_small_cache() -> bool {
    *CACHE_BYTES < ROOMY_CACHE_BYTES
}

/// How many bytes the prefetches run ahead of the loads. The distance is shorter if the cache is
/// small. The reason is that rows which are a power of two apart [crowd](super::image) into a few
/// of the cache's sets, so lines that are prefetched too early would push each other out before
/// they are used.
pub(crate) fn prefetch_distance() -> usize {
    (*CACHE_BYTES / 256).min(8 << 10) as usize
}

#[cfg(target_arch = "x86_64")]
fn reported() -> Option<i64> {
    use std::arch::x86_64::__cpuid;
    const LAST_LEAF: u32 = 0x8000_0000;
    const CACHE_LEAF: u32 = 0x8000_0006;
    (__cpuid(LAST_LEAF).eax >= CACHE_LEAF).then(|| i64::from(__cpuid(CACHE_LEAF).ecx >> 16) << 10)
}

#[cfg(not(target_arch = "x86_64"))]
fn reported() -> Option<i64> {
    None
}
