//! A move's *repeats* are the offsets at which its body runs.

use std::ops::Range;

use super::SignedLoops;
use crate::{Loop, Pair};

/// The offsets of a point in the array that is read, and in the one that is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Offsets {
    pub(super) from: i32,
    pub(super) to: u32,
}

/// Some loops, as one inner loop and a table with an entry for each point of the other loops.
#[derive(Debug)]
pub(super) struct Repeats {
    inner: Loop<isize>,
    table: Vec<Offsets>,
}

/// The offsets of all points of these loops, in an order in which the first loop advances fastest.
pub(super) fn signed_offsets(loops: &[Loop<isize>]) -> Vec<Offsets> {
    let mut table = Vec::with_capacity(loops.iter().map(|x| x.size).product());
    table.push(Offsets::default());
    for x in loops {
        for at in 0..table.len() * (x.size - 1) {
            let Offsets { from, to } = table[at];
            table.push(Offsets { from: from + x.from as i32, to: to + x.to as u32 });
        }
    }
    table
}

/// The offsets of all points of loops that go forward, in an order in which the first loop advances
/// fastest.
pub fn offsets(loops: &[Loop]) -> Vec<Pair<u32>> {
    let all = signed_offsets(&super::signed(loops)).into_iter();
    all.map(|Offsets { from, to }| Pair { from: from as u32, to }).collect()
}

impl Repeats {
    pub(super) fn new(loops: &[Loop<isize>]) -> Self {
        // The inner loop is the first one with this many iterations or more, or else the longest
        // one.
        const WORTH_A_LOOP: usize = 8;
        let mut loops = SignedLoops::from(loops);
        let longest = (0..loops.len()).rev().max_by_key(|&at| loops[at].size.min(WORTH_A_LOOP));
        let inner = longest.map_or(Loop { size: 1, from: 0, to: 0 }, |at| loops.remove(at));
        Self { inner, table: signed_offsets(&loops) }
    }

    pub(super) fn len(&self) -> usize {
        self.inner.size * self.table.len()
    }

    /// Runs `body` at the addresses of a range of the repeats.
    #[inline(always)]
    pub(super) fn each(
        &self,
        range: Range<usize>,
        from: *const u8,
        to: *mut u8,
        body: impl Fn(*const u8, *mut u8),
    ) {
        let (inner, mut left) = (self.inner, range.len());
        let (mut row, mut first) = (range.start / inner.size, range.start % inner.size);
        while left > 0 {
            let (offsets, count) = (self.table[row], left.min(inner.size - first));
            let mut from =
                from.wrapping_offset(offsets.from as isize + first as isize * inner.from);
            let mut to = to.wrapping_add(offsets.to as usize + first * inner.to);
            for _ in 0..count {
                body(from, to);
                (from, to) = (from.wrapping_offset(inner.from), to.wrapping_add(inner.to));
            }
            (row, first, left) = (row + 1, 0, left - count);
        }
    }
}
