//! The offsets at which a kernel's body runs.

use std::ops::Range;

use super::{Loop, Loops};

/// One loop, which runs from each entry of a table of the others.
#[derive(Debug)]
pub(super) struct Repeats {
    inner: Loop,
    table: Vec<(u32, u32)>,
}

/// The offsets of all points of these loops, the first loop fastest.
pub(crate) fn offsets(loops: &[Loop]) -> Vec<(u32, u32)> {
    let mut table = Vec::with_capacity(loops.iter().map(|x| x.size).product());
    table.push((0, 0));
    for x in loops {
        for at in 0..table.len() * (x.size - 1) {
            table.push((table[at].0 + x.from as u32, table[at].1 + x.to as u32));
        }
    }
    table
}

impl Repeats {
    pub(super) fn new(loops: &[Loop]) -> Self {
        const WORTH_A_LOOP: usize = 8;
        let mut loops = Loops::from(loops);
        let longest = (0..loops.len()).rev().max_by_key(|&at| loops[at].size.min(WORTH_A_LOOP));
        let inner = longest.map_or(Loop { size: 1, from: 0, to: 0 }, |at| loops.remove(at));
        Self { inner, table: offsets(&loops) }
    }

    pub(super) fn len(&self) -> usize {
        self.inner.size * self.table.len()
    }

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
            let mut from = from.wrapping_add(offsets.0 as usize + first * inner.from);
            let mut to = to.wrapping_add(offsets.1 as usize + first * inner.to);
            for _ in 0..count {
                body(from, to);
                (from, to) = (from.wrapping_add(inner.from), to.wrapping_add(inner.to));
            }
            (row, first, left) = (row + 1, 0, left - count);
        }
    }
}
