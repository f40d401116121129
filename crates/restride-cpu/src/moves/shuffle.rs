//! Builds each vector of the destination from a few of the source, with byte shuffles. This
//! interleaves and splits short rows, and repeats elements.

use std::ops::Range;

use super::repeats::{Repeats, offsets};
use super::{Loop, Loops};
use crate::simd::{Pick, Shuffler, Simd};

/// The most inputs of one store. A vector that has more is stored in parts.
const MOST_PICKS: usize = 6;

/// The stores of a small tile, each with its offset.
#[derive(Debug)]
pub(super) struct Shuffle {
    stores: Vec<(isize, Vec<Pick>)>,
    bytes: usize,
}

impl Shuffle {
    /// Shuffles for rows of `row` bytes in these loops, to an offset in scratch memory. Each comes with
    /// the offsets at which it starts and the loops that repeat it. There are none if copying row by
    /// row is faster.
    pub(super) fn plan(
        simd: Simd,
        (row, to): (usize, usize),
        loops: &[Loop],
    ) -> Vec<(Self, (usize, usize), Loops)> {
        let widths @ [window, width] = simd.shuffle_bytes();
        let Some(last) = loops.iter().rposition(|x| x.to < width).filter(|_| row < window) else {
            return Vec::new();
        };
        // A tile takes as much of its last loop as fills whole vectors.
        let cut = loops[last];
        let size = (width >> cut.to.trailing_zeros()).min(cut.size);
        let parts = [(0, size, cut.size / size), (cut.size / size * size, cut.size % size, 1)];
        let mut all = Vec::new();
        for (skipped, size, count) in parts.into_iter().filter(|part| part.1 > 0) {
            let bytes = Loop { size: row, from: 1, to: 1 };
            let tile = [&[bytes], &loops[..last], &[Loop { size, ..cut }]].concat();
            // Aligned stores span no two cache lines, but there may be more of them.
            let first = to + skipped * cut.to;
            let [aligned, tight] =
                [width, 1].map(|x| Self::new(offsets(&tile), widths, (first, x)));
            let shuffle = if aligned.messages() <= tight.messages() { aligned } else { tight };
            if all.is_empty() && shuffle.messages() >= 2 * shuffle.bytes / row {
                break;
            }
            let repeat = Loop { size: count, from: cut.from * size, to: cut.to * size };
            let rest = [repeat].into_iter().chain(loops[last + 1..].iter().copied()).collect();
            all.push((shuffle, (skipped * cut.from, skipped * cut.to), rest));
        }
        all
    }

    /// `pairs` has each byte's offset in the source, and from `first` in scratch memory. Each store
    /// starts at a multiple of `alignment` there.
    fn new(
        mut pairs: Vec<(u32, u32)>,
        [window, width]: [usize; 2],
        (first, alignment): (usize, usize),
    ) -> Self {
        pairs.sort_unstable_by_key(|pair| pair.1);
        let (mut stores, mut rest) = (Vec::new(), &mut pairs[..]);
        let place = |pair: &(u32, u32)| first + pair.1 as usize;
        while let Some(start) = rest.first().map(|pair| place(pair) / alignment * alignment) {
            let own;
            (own, rest) = rest.split_at_mut(rest.partition_point(|x| place(x) < start + width));
            own.sort_unstable();
            let mut picks: Vec<Pick> = Vec::new();
            for (from, to) in own.iter().map(|pair| (pair.0 as usize, place(pair) - start)) {
                if picks.last().is_none_or(|pick| from >= pick.from + window) {
                    picks.push(Pick { from, places: [0x80; 64], mask: 0 });
                }
                let pick = picks.last_mut().expect("one was just added if there was none");
                pick.places[to] = (from - pick.from) as u8;
                pick.mask |= 1 << to;
            }
            let offset = start as isize - first as isize;
            stores.extend(picks.chunks(MOST_PICKS).map(|picks| (offset, picks.to_vec())));
        }
        Self { stores, bytes: pairs.len() }
    }

    fn messages(&self) -> usize {
        self.stores.iter().map(|store| store.1.len() + 1).sum()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// # Safety
    ///
    /// The pointers are valid for the move's loops and a vector more, and `to` is in scratch memory as planned.
    #[inline(always)]
    pub(super) unsafe fn run(
        &self,
        shuffler: impl Shuffler,
        repeats: &Repeats,
        range: Range<usize>,
        from: *const u8,
        to: *mut u8,
    ) {
        for (offset, picks) in &self.stores {
            macro_rules! with_count {
                ($($count:literal)*) => {$(
                    if let Some(picks) = picks.as_array::<$count>() {
                        // SAFETY: each vector starts at an element of the move, or before one in scratch memory.
                        let store = unsafe { shuffler.prepare(picks) };
                        repeats.each(range.clone(), from, to.wrapping_offset(*offset), store);
                    }
                )*};
            }
            with_count!(1 2 3 4 5 6);
        }
    }
}
