//! Copies short runs that may lie anywhere, such as the rows of a gather.
//!
//! Copying such a run takes less time than queueing a burst for it, so these runs bypass the
//! [traffic](super::Traffic).

use super::burst::{prefetch, store};
use crate::simd::{Isa, Kernel};
use crate::{Pair, SharedBytes, Simd, Stores};

/// How far the prefetches run ahead of the copies. No hardware foresees where the next run lies, so
/// this must cover the memory's whole latency.
const AHEAD_BYTES: usize = 4 << 10;

/// Runs of equal length from one tensor to another.
#[derive(Clone, Copy, Debug)]
pub struct ListedRuns<'a> {
    /// The memories that they lie in.
    pub memories: Pair<SharedBytes<'a>>,
    /// The byte at which each run starts.
    pub starts: &'a [Pair<i64>],
    /// The bytes of each run. This is not 0.
    pub len: usize,
    /// How they are stored.
    pub stores: Stores,
}

impl ListedRuns<'_> {
    /// Longer runs are better cut into bursts.
    pub const MOST_BYTES: usize = 2 << 10;

    /// Copies the runs in order.
    ///
    /// # Safety
    ///
    /// No other thread stores to the bytes that this reads, or accesses those that it writes. No
    /// byte is both read and written.
    pub unsafe fn copy(&self, simd: Simd) {
        assert!(
            self.memories.to.is_writable(),
            "an execution checks that its destinations are writable"
        );
        simd.run(InOrder(self))
    }
}

/// The kernel of [`ListedRuns::copy`].
struct InOrder<'a, 'b>(&'a ListedRuns<'b>);

impl Kernel for InOrder<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        let ListedRuns { memories, starts, len, stores } = *self.0;
        let ahead = AHEAD_BYTES.div_ceil(len);
        for at in 0..starts.len() + ahead {
            if let Some(start) = starts.get(at) {
                prefetch(isa, memories.from.address(start.from, len), len);
            }
            if let Some(start) = at.checked_sub(ahead).map(|earlier| starts[earlier]) {
                let (from, to) =
                    (memories.from.address(start.from, len), memories.to.address(start.to, len));
                // SAFETY: `address` has checked both ranges, and the caller of `copy` rules out
                // races and overlaps.
                unsafe { store(isa, from, to, len, stores) }
            }
        }
    }
}
