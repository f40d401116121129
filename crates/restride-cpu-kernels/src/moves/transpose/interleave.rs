//! Interleaves several planes into rows that are shorter than a lane, such as 13 channels of bytes.
//! A *plane* is the source's elements that get the same position in every row, such as those of one
//! channel.
//!
//! A tile is transposed as if its rows were whole lanes. Each row is then stored as a whole lane,
//! in rising order, so that it overwrites the excess bytes of the row before.

use std::ops::Range;

use super::{LANE, Row, cost_with_short_rows, unrolled, zip_halves};
use crate::Loop;
use crate::moves::repeats::{Repeats, offsets};
use crate::moves::{Loops, Skipped, signed};
use crate::simd::{Isa, Lanes, Simd};

/// The tiles of an interleave.
#[derive(Debug)]
pub(in crate::moves) struct Interleave {
    /// The bytes of an element.
    element: usize,
    row_bytes: usize,
    /// How many rows a tile has.
    rows: usize,
    /// The offset of each plane in the source. The entries after the last plane are 0.
    planes: [u32; LANE],
    /// The bytes before its first tile.
    pub(in crate::moves) skipped: Skipped,
    pub(in crate::moves) repeats: Repeats,
}

impl Interleave {
    /// The interleaves that together move elements of this many bytes along these loops, whose
    /// strides count bytes. There are none unless they cost fewer instructions for each byte than
    /// `other_cost`.
    pub(in crate::moves) fn plan(
        simd: Simd,
        element: usize,
        loops: &[Loop],
        other_cost: f32,
    ) -> Vec<Self> {
        let (mut others, mut row) =
            (Loops::from(loops), Row { loops: Loops::new(), bytes: element });
        let along = others.iter().position(|own| own.from == element).map(|at| others.remove(at));
        row.extend(&mut others, LANE, |own| own.to);
        let rows = simd.vector_bytes().min(2 * LANE) / element;
        let suits = [1, 2, 4].contains(&element) && row.bytes < LANE;
        let along = along.filter(|own| suits && own.to == row.bytes && own.size >= rows);
        let Some(along) =
            along.filter(|_| cost_with_short_rows(simd, element, row.bytes) < other_cost)
        else {
            return Vec::new();
        };
        let mut planes = [0; LANE];
        planes.iter_mut().zip(offsets(&row.loops)).for_each(|(plane, own)| *plane = own.from);
        let tiles = |skipped: usize, size: usize| Self {
            element,
            row_bytes: row.bytes,
            rows,
            planes,
            skipped: Skipped::along(along.signed(), skipped),
            repeats: Repeats::new(&signed(
                &[&[Loop { size, from: along.from * rows, to: along.to * rows }], &others[..]]
                    .concat(),
            )),
        };
        // If rows are left over, one more tile takes them, and overlaps the tile before it.
        let last = (!along.size.is_multiple_of(rows)).then(|| tiles(along.size - rows, 1));
        [tiles(0, along.size / rows)].into_iter().chain(last).collect()
    }

    pub(in crate::moves) fn tile_bytes(&self) -> usize {
        self.rows * self.row_bytes
    }

    /// # Safety
    ///
    /// The pointers are valid for the move's loops, and `to` for a lane more. It was planned for
    /// `I`, which the processor has.
    #[inline(always)]
    pub(in crate::moves) unsafe fn run<I: Isa>(
        &self,
        tiles: Range<usize>,
        from: *const u8,
        to: *mut u8,
    ) {
        macro_rules! with {
            ($bytes:literal, $n:literal) => {
                self.repeats.each(
                    tiles,
                    from,
                    to,
                    #[inline(always)]
                    // SAFETY: the caller vouches for the pointers and the instructions.
                    |from, to| unsafe { self.tile::<I::Medium, $bytes, $n>(from, to) },
                )
            };
        }
        match self.element {
            1 => with!(1, 16),
            2 => with!(2, 8),
            _ => with!(4, 4),
        }
    }

    /// Moves one tile of elements of `BYTES` bytes, of which a lane has `N`.
    ///
    /// # Safety
    ///
    /// The pointers are valid for a tile, and `to` for a lane more. The processor has the vector
    /// `V`, which holds all of a tile's elements of one plane.
    #[inline(always)]
    unsafe fn tile<V: Lanes, const BYTES: usize, const N: usize>(
        &self,
        from: *const u8,
        to: *mut u8,
    ) {
        let (row_bytes, lanes) = (self.row_bytes, size_of::<V>() / LANE);
        // SAFETY: each load is within a plane, and each store starts within the tile or at its end.
        unsafe {
            let past = to.add(lanes * N * row_bytes).cast::<[u8; LANE]>();
            let (beyond, mut rows) = (past.read(), [V::zeroed(); N]);
            unrolled!(
                at < N,
                rows[at] = from.add(self.planes[at] as usize).cast::<V>().read_unaligned()
            );
            unrolled!(_round < N.ilog2(), rows = zip_halves::<V, BYTES, N>(rows));
            unrolled!(lane < size_of::<V>() / LANE, {
                for (at, row) in rows.iter().enumerate() {
                    let own = &bytemuck::bytes_of(row)[lane * LANE..];
                    to.add((lane * N + at) * row_bytes)
                        .copy_from_nonoverlapping(own.as_ptr(), LANE);
                }
            });
            past.write(beyond);
        }
    }
}
