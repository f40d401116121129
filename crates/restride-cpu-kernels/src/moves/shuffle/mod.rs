//! Builds each vector of the destination from a few vectors of the source, with byte shuffles. This
//! serves to interleave short rows, to split them, and to repeat elements.

mod straight;

use std::ops::Range;

pub use self::straight::StraightShuffle;
use super::repeats::{Offsets, Repeats, signed_offsets};
use super::{SignedLoops, Skipped};
use crate::Loop;
use crate::simd::{Pick, ShuffleSizes, Shuffler, Simd};

/// The most source vectors that one store picks bytes from. Each of them is a [`Pick`]. A vector
/// that needs more is written by several stores, each of which adds some of its bytes.
const MOST_PICKS: usize = 8;

/// The stores that write one tile. A shuffle's tile is the fewest rows that fill whole vectors.
#[derive(Debug)]
pub(super) struct Shuffle {
    stores: Vec<Store>,
    bytes: usize,
}

/// One vector that is stored, and the loaded vectors that its bytes come from.
#[derive(Debug)]
struct Store {
    /// Where it starts, counted from the tile's first byte.
    offset: isize,
    picks: Vec<Pick>,
}

/// A shuffle, and the tiles of a move that it is for.
pub(super) struct RepeatedShuffle {
    pub(super) shuffle: Shuffle,
    /// The bytes before its first tile.
    pub(super) skipped: Skipped,
    pub(super) repeats: Repeats,
}

impl Shuffle {
    /// The shuffles that move rows of `row` bytes along these loops, to the offset `to` of the
    /// workspace. There is one for the whole tiles, and one more if rows are left over. There are
    /// none if copying row by row is faster.
    pub(super) fn plan(
        simd: Simd,
        row: usize,
        loops: &[Loop<isize>],
        to: usize,
    ) -> Vec<RepeatedShuffle> {
        let Some(sizes) = simd.shuffle_sizes().filter(|sizes| row < sizes.input) else {
            return Vec::new();
        };
        let Some(last) = loops.iter().rposition(|own| own.to < sizes.output) else {
            return Vec::new();
        };
        // A tile takes as much of its last loop as fills whole vectors.
        let cut = loops[last];
        let per_tile = (sizes.output >> cut.to.trailing_zeros()).min(cut.size);
        let tiles = |skipped: usize, size: usize, count: usize| {
            let bytes = Loop { size: row, from: 1, to: 1 };
            let tile = [&[bytes], &loops[..last], &[Loop { size, ..cut }]].concat();
            let first = to + skipped * cut.to;
            // An aligned store never touches two cache lines, but a tile may need more stores if
            // they are aligned. So a shuffle is planned both with and without aligned stores, and
            // the one with fewer accesses is kept.
            let [aligned, tight] = [sizes.output, 1]
                .map(|alignment| Self::new(signed_offsets(&tile), sizes, first, alignment));
            let repeat = Loop { size: count, from: cut.from * size as isize, to: cut.to * size };
            let rest: SignedLoops =
                [repeat].into_iter().chain(loops[last + 1..].iter().copied()).collect();
            RepeatedShuffle {
                shuffle: if aligned.accesses() <= tight.accesses() { aligned } else { tight },
                skipped: Skipped::along(cut, skipped),
                repeats: Repeats::new(&rest),
            }
        };
        let (whole, rest) = (tiles(0, per_tile, cut.size / per_tile), cut.size % per_tile);
        let accesses_row_by_row = 2 * whole.shuffle.bytes / row;
        if whole.shuffle.accesses() >= accesses_row_by_row {
            return Vec::new();
        }
        [whole].into_iter().chain((rest > 0).then(|| tiles(cut.size - rest, rest, 1))).collect()
    }

    /// The shuffle that moves bytes with these offsets, to a tile at the offset `first` of the
    /// workspace. Each store starts at a multiple of `alignment` there.
    fn new(mut bytes: Vec<Offsets>, sizes: ShuffleSizes, first: usize, alignment: usize) -> Self {
        bytes.sort_unstable_by_key(|byte| byte.to);
        let (mut stores, mut rest) = (Vec::new(), &mut bytes[..]);
        let place = |byte: &Offsets| first + byte.to as usize;
        while let Some(start) = rest.first().map(|byte| place(byte) / alignment * alignment) {
            let own;
            (own, rest) =
                rest.split_at_mut(rest.partition_point(|byte| place(byte) < start + sizes.output));
            own.sort_unstable();
            let mut picks: Vec<Pick> = Vec::new();
            for byte in own.iter() {
                let (from, to) = (byte.from as isize, place(byte) - start);
                if picks.last().is_none_or(|pick| from >= pick.from + sizes.input as isize) {
                    picks.push(Pick::of_nothing(from));
                }
                let pick = picks.last_mut().expect("one was just added if there was none");
                pick.places[to] = (from - pick.from) as u8;
                pick.mask |= 1 << to;
            }
            let offset = start as isize - first as isize;
            stores.extend(
                picks.chunks(MOST_PICKS).map(|picks| Store { offset, picks: picks.to_vec() }),
            );
        }
        Self { stores, bytes: bytes.len() }
    }

    /// How many loads and stores a tile takes.
    fn accesses(&self) -> usize {
        self.stores.iter().map(|store| store.picks.len() + 1).sum()
    }

    /// About how many instructions it takes for each byte.
    pub(super) fn cost(&self) -> f32 {
        2.0 * self.accesses() as f32 / self.bytes as f32
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// # Safety
    ///
    /// The pointers are valid for the move's loops and a vector more, and `to` is at the offset
    /// in the workspace that it was planned for.
    #[inline(always)]
    pub(super) unsafe fn run(
        &self,
        shuffler: impl Shuffler,
        repeats: &Repeats,
        range: Range<usize>,
        from: *const u8,
        to: *mut u8,
    ) {
        for Store { offset, picks } in &self.stores {
            macro_rules! with_count {
                ($($count:literal)*) => {$(
                    if let Some(picks) = picks.as_array::<$count>() {
                        // SAFETY: each load starts at an element of the move, and so does each
                        // store, unless it was aligned down within the workspace. The caller
                        // promises room for a vector past the last element.
                        let store = unsafe { shuffler.prepare(picks) };
                        repeats.each(range.clone(), from, to.wrapping_offset(*offset), store);
                    }
                )*};
            }
            with_count!(1 2 3 4 5 6 7 8);
        }
    }
}
