//! Copies bursts a few at a time, so that memory stays busy while a thread computes.

use super::burst::{BURST_BYTES, Burst, Kind};
use super::{Direction, Runs};
use crate::simd::{Isa, Kernel, LINE};
use crate::{Simd, Stores};

/// Bursts that wait to be copied.
#[derive(Debug, Default)]
pub struct Queue {
    bursts: Vec<Burst>,
    bytes: usize,
    /// Whether any burst reads a tensor. What is in the workspace needs no prefetch.
    reads_tensors: bool,
    /// How many bursts have been prefetched. This number keeps growing past the last burst until
    /// the copies have caught up, because they stay `ahead` bursts behind it.
    prefetched: usize,
    /// How many bursts have been copied.
    copied: usize,
    /// By how many bursts the prefetches run ahead of the copies.
    ahead: usize,
    /// How many bursts are due for each 65,536 units of work.
    pace: usize,
}

impl Queue {
    /// Drops all bursts.
    #[inline]
    pub fn clear(&mut self) {
        self.bursts.clear();
        (self.bytes, self.prefetched, self.copied, self.reads_tensors) = (0, 0, 0, false);
    }

    /// Drops all bursts, and makes room for this many.
    pub fn reserve(&mut self, bursts: usize) {
        self.clear();
        self.bursts.reserve_exact(bursts);
    }

    /// Adds runs that are to be copied.
    #[inline]
    pub fn add(&mut self, runs: &Runs<'_>) {
        self.add_as(runs, |burst| burst);
    }

    /// Adds runs that are only to be brought into the caches.
    #[inline]
    pub fn add_prefetch(&mut self, runs: &Runs<'_>) {
        self.add_as(runs, |burst| Burst { kind: Kind::Prefetch, ..burst });
    }

    #[inline(always)]
    fn add_as(&mut self, runs: &Runs<'_>, change: impl Fn(Burst) -> Burst) {
        self.reads_tensors |= runs.direction != Direction::Store;
        // As local variables, these two stay in registers.
        let (mut bursts, mut bytes) = (std::mem::take(&mut self.bursts), self.bytes);
        runs.each_burst(BURST_BYTES, |burst| {
            bytes += burst.bytes();
            bursts.push(change(burst));
        });
        (self.bursts, self.bytes) = (bursts, bytes);
    }

    /// Sets the pace so that the last burst is copied after this many units of work.
    fn set_pace(&mut self, work: usize, ahead_bytes: usize) {
        let ahead = ahead_bytes * self.bursts.len() / self.bytes.max(ahead_bytes);
        self.ahead = ahead.min(ahead_bytes / LINE);
        self.pace = ((self.bursts.len() + self.ahead) << 16).div_ceil(work);
    }

    /// Prefetches one burst and copies an earlier one, if that is due after `work` units of work in
    /// all. It returns whether anything was due.
    ///
    /// # Safety
    ///
    /// As for [`Traffic::advance`].
    #[inline(always)]
    unsafe fn do_due<I: Isa>(&mut self, isa: I, work: usize, stores: Stores) -> bool {
        if self.prefetched >= (self.pace * work) >> 16 || self.copied == self.bursts.len() {
            return false;
        }
        if let Some(burst) = self.bursts.get(self.prefetched) {
            if self.reads_tensors {
                burst.prefetch_source(isa);
            }
            if stores == Stores::Streamed {
                burst.prefetch_partial_lines(isa);
            }
        }
        self.prefetched += 1;
        if self.prefetched > self.ahead {
            // SAFETY: the caller of `Traffic::advance` keeps the burst's memories borrowed, and
            // rules out races.
            unsafe { self.bursts[self.copied].copy(isa, stores) };
            self.copied += 1;
        }
        true
    }
}

/// A thread's *traffic* is the loads and stores that it does a few bursts at a time, in the pauses
/// of some other work.
///
/// That work is counted in *units*, each of which takes about as long as moving
/// [`UNIT_BYTES`](crate::moves::UNIT_BYTES) within the workspace.
#[derive(Debug, Default)]
pub struct Traffic {
    /// What is to be loaded.
    pub loads: Queue,
    /// What is to be stored.
    pub stores: Queue,
    how_stored: Stores,
    work_done: usize,
}

impl Traffic {
    /// Spreads the bursts of both queues over this many units of work, which is at least one. The
    /// prefetches run `ahead_bytes` ahead of the copies.
    #[inline]
    pub fn begin(&mut self, work: usize, stores: Stores, ahead_bytes: usize) {
        self.loads.set_pace(work, ahead_bytes);
        self.stores.set_pace(work, ahead_bytes);
        (self.how_stored, self.work_done) = (stores, 0);
    }

    /// Copies the bursts that are due after this many more units of work.
    ///
    /// # Safety
    ///
    /// The memories of the queued runs are still borrowed. Nothing else stores to the elements that
    /// those runs read, or accesses the elements that they write. No run overlaps its own copy.
    pub unsafe fn advance(&mut self, simd: Simd, work: usize) {
        self.work_done += work;
        simd.run(Advance(self))
    }
}

/// The kernel of [`Traffic::advance`].
struct Advance<'a>(&'a mut Traffic);

impl Kernel for Advance<'_> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        let Traffic { loads, stores, how_stored, work_done } = self.0;
        // SAFETY: only `Traffic::advance` runs this kernel. Its caller keeps the memories of both
        // queues borrowed, and rules out races.
        while unsafe {
            loads.do_due(isa, *work_done, Stores::Cached)
                | stores.do_due(isa, *work_done, *how_stored)
        } {}
    }
}
