//! Transposes tiles in registers, for elements of 1 to 8 bytes.
//!
//! A *row* of either side is some elements that are neighbours on that side. A transpose's tile is
//! what is transposed at once: it reads one lane of 16 bytes from each of many source rows, and
//! writes one whole vector to each of a few destination rows.
//!
//! The rows of either side may span several loops, so their offsets come from tables.

mod interleave;
mod lines;

use std::ops::Range;

pub(super) use self::interleave::Interleave;
pub use self::lines::Prefetches;
use super::repeats::offsets;
use super::{Loops, forward, in_bytes, signed};
use crate::simd::{Isa, Kernel, LINE, Lanes, Simd};
use crate::{Loop, Pair, Stores};

const LANE: usize = 16;

/// Writes out a loop of up to 16 iterations. With an ordinary loop, the compiler would keep a tile
/// of bytes on the stack instead of in registers.
macro_rules! unrolled {
    ($at:ident < $count:expr, $body:expr) => {
        unrolled!($at < $count, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)
    };
    ($at:ident < $count:expr, $body:expr, $($index:literal)*) => {{
        $(if const { $index < $count } {
            let $at = $index % $count;
            $body;
        })*
    }};
}
use unrolled;

/// A *band* is the tiles that together write one vector of every destination row.
#[derive(Clone, Copy, Debug)]
struct Band {
    /// What is added to the offsets of the source rows.
    from: u32,
    /// What is added to the offsets of the destination rows.
    to: u32,
    /// The first of the source rows that it reads.
    first_src_row: u32,
}

/// A planned transpose.
#[derive(Debug)]
pub struct Transpose {
    /// The bytes of an element.
    element: usize,
    /// The bytes of each vector that is stored.
    vector: usize,
    /// For each element of a destination row, the offset of the source row that it comes from.
    src_rows: Vec<u32>,
    /// For each element of a source row, the offset of the destination row that it goes to.
    dst_rows: Vec<u32>,
    bands: Vec<Band>,
    /// How many bands make up one cache line of a destination row. They are taken right after each
    /// other, so that the line is filled while it is still in the fastest cache.
    together: usize,
}

/// The loops that make a row of one side, and that row's bytes.
struct Row {
    loops: Loops,
    bytes: usize,
}

impl Row {
    /// Takes the loops that continue this row out of `others`, until it has `enough` bytes.
    fn extend(&mut self, others: &mut Loops, enough: usize, stride: fn(&Loop) -> usize) {
        while self.bytes < enough
            && let Some(at) = others.iter().position(|own| stride(own) == self.bytes)
        {
            self.bytes *= others[at].size;
            self.loops.push(others.remove(at));
        }
    }
}

/// The kernel of a whole transpose with streamed stores.
struct Streaming<'a> {
    transpose: &'a Transpose,
    starts: Pair<*mut u8>,
    prefetches: Prefetches<'a>,
}

impl Kernel for Streaming<'_> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        let Self { transpose, starts, prefetches } = self;
        // SAFETY: only `run_all` runs this kernel. Its caller promises valid addresses, and a
        // destination that is whole cache lines.
        unsafe { transpose.stream(isa, starts.from, starts.to, prefetches) }
    }
}

impl Transpose {
    /// The transpose for loops whose strides count elements. None unless the source and the
    /// destination each have rows of 16 bytes or more, and those rows run along different loops.
    pub fn new(simd: Simd, loops: &[Loop], element_bytes: usize) -> Option<Self> {
        let joined = forward(&in_bytes(&signed(loops), element_bytes))?;
        Self::of_rows(simd, joined[0].size, &joined[1..], 0.0)
    }

    /// Does the whole transpose, and accesses nothing but its elements. If its stores are streamed,
    /// it also prefetches.
    ///
    /// # Safety
    ///
    /// It was planned for `simd`. The addresses are valid for its loops, and no other thread stores
    /// to the elements that it reads, or accesses those that it writes. With streamed stores,
    /// [`Self::stores_lines`] is true and the destination starts on a cache line.
    pub unsafe fn run_all(
        &self,
        simd: Simd,
        starts: Pair<*mut u8>,
        stores: Stores,
        prefetches: Prefetches<'_>,
    ) {
        match stores {
            Stores::Streamed => simd.run(Streaming { transpose: self, starts, prefetches }),
            Stores::Cached => simd.run(super::Bodies {
                body: self,
                from: starts.from,
                to: starts.to,
                range: 0..self.tiles(),
            }),
        }
    }

    /// As [`Self::new`], for strides in bytes and elements of `element` bytes.
    ///
    /// It also accepts source rows that are shorter than a lane, if the transpose then costs fewer
    /// instructions for each byte than `other_cost`. It still reads a whole lane from each such
    /// row.
    pub(super) fn of_rows(
        simd: Simd,
        element: usize,
        loops: &[Loop],
        other_cost: f32,
    ) -> Option<Self> {
        if ![1, 2, 4, 8].contains(&element) {
            return None;
        }
        let mut others = Loops::from(loops);
        let [mut src_row, mut dst_row] =
            [(); 2].map(|()| Row { loops: Loops::new(), bytes: element });
        // One loop may continue the rows of both sides, as the loop over the pixels can when
        // channels are interleaved. The destination's row gets the first choice, because it must
        // have at least a lane, whereas the source's rows may be shorter.
        dst_row.extend(&mut others, element + 1, |own| own.to);
        for enough in [LANE, 16 * LANE] {
            src_row.extend(&mut others, enough, |own| own.from);
            dst_row.extend(&mut others, enough, |own| own.to);
        }
        let (src_bytes, dst_bytes) = (src_row.bytes, dst_row.bytes);
        if dst_bytes < LANE
            || src_bytes < LANE && cost_with_short_rows(simd, element, src_bytes) >= other_cost
        {
            return None;
        }
        // If a destination row is not a whole number of vectors, its last vector overlaps the one
        // before, and the overlap is transposed twice. A narrower vector overlaps less, so the
        // widest one is not always the cheapest.
        let vectors =
            [64, 32, LANE].into_iter().filter(|&x| x <= simd.vector_bytes().min(dst_bytes));
        let vector = vectors.min_by_key(|&x| dst_bytes.div_ceil(x) * (x + 2 * LANE))?;
        let firsts = (0..dst_bytes).step_by(vector).map(|at| at.min(dst_bytes - vector) as u32);
        let bands = offsets(&others).into_iter().flat_map(|Pair { from, to }| {
            firsts.clone().map(move |first| Band {
                from,
                to: to + first,
                first_src_row: first / element as u32,
            })
        });
        let mut dst_rows: Vec<u32> =
            offsets(&src_row.loops).into_iter().map(|pair| pair.to).collect();
        // The bytes that are read past a short source row become surplus destination rows. Those
        // are stored at the offset of the first row, which is stored last and so overwrites them.
        dst_rows.resize(dst_rows.len().max(LANE / element), 0);
        Some(Self {
            element,
            vector,
            src_rows: offsets(&dst_row.loops).into_iter().map(|pair| pair.from).collect(),
            dst_rows,
            bands: bands.collect(),
            together: LINE / vector,
        })
    }

    /// How many bytes it may read past its last element.
    pub(super) fn overreach(&self) -> usize {
        if self.dst_rows.last() == Some(&0) { LANE } else { 0 }
    }

    /// How many tiles it has, where the tiles that fill the same cache lines of the destination
    /// count as one. Such tiles belong to neighbouring bands, of which `together` make up a line.
    /// [`Self::tile_bytes`] and [`Self::run`] count tiles in the same way.
    pub(crate) fn tiles(&self) -> usize {
        self.bands.len().div_ceil(self.together) * self.dst_rows.len().div_ceil(LANE / self.element)
    }

    pub(crate) fn tile_bytes(&self) -> usize {
        self.together * self.vector * LANE / self.element
    }

    /// # Safety
    ///
    /// The pointers are valid for the move's loops, and `from` for [`Self::overreach`] more bytes.
    /// The processor has `I`.
    #[inline(always)]
    pub(crate) unsafe fn run<I: Isa>(&self, tiles: Range<usize>, from: *const u8, to: *mut u8) {
        macro_rules! with {
            ($vector:ty) => {
                match self.element {
                    1 => self.tiles_of::<$vector, 1, 16>(tiles, from, to),
                    2 => self.tiles_of::<$vector, 2, 8>(tiles, from, to),
                    4 => self.tiles_of::<$vector, 4, 4>(tiles, from, to),
                    _ => self.tiles_of::<$vector, 8, 2>(tiles, from, to),
                }
            };
        }
        // SAFETY: the caller promises valid pointers, and that the processor has `I` and so each of
        // its vectors.
        unsafe {
            match self.vector {
                LANE => with!(I::Narrow),
                bytes if bytes == size_of::<I::Wide>() => with!(I::Wide),
                _ => with!(I::Medium),
            }
        }
    }

    /// Does the work of [`Self::run`] for elements of `BYTES` bytes, of which a lane has `N`.
    ///
    /// # Safety
    ///
    /// The pointers are valid as for [`Self::run`], and the processor has `V`. The sizes of `V` and
    /// `BYTES` are those that this transpose was planned for.
    #[inline(always)]
    unsafe fn tiles_of<V: Lanes, const BYTES: usize, const N: usize>(
        &self,
        tiles: Range<usize>,
        from: *const u8,
        to: *mut u8,
    ) {
        let dst_rows = &self.dst_rows[..];
        let (across, last) = (dst_rows.len().div_ceil(N), dst_rows.len() - N);
        let mut column = (tiles.start as u32 % across as u32) as usize;
        let first_band = (tiles.start as u32 / across as u32) as usize * self.together;
        let mut left = tiles.len();
        for bands in self.bands[first_band..].chunks(self.together) {
            let count = left.min(across - column);
            for band in bands {
                // SAFETY: the band is one of this transpose's, which was planned for `V`.
                let src_rows = unsafe { self.src_rows_of::<V, N>(band) };
                for first in (column..column + count).map(|column| last.min(column * N)) {
                    // SAFETY: `first` is at most `last`, so `dst_rows` has `N` entries from there
                    // on. Each vector that is stored lies within a row of the move. So does each
                    // lane that is loaded, unless the source's rows are shorter than a lane, and
                    // then the overreach covers the excess.
                    unsafe {
                        let from = from.add(band.from as usize + first * BYTES);
                        let rows = src_rows.load::<V, BYTES, N>(from);
                        let (to, dst_rows) =
                            (to.add(band.to as usize), dst_rows.as_ptr().add(first));
                        unrolled!(
                            at < N,
                            to.add(*dst_rows.add(N - 1 - at) as usize)
                                .cast::<V>()
                                .write_unaligned(rows[N - 1 - at])
                        );
                    }
                }
            }
            (column, left) = (0, left - count);
            if left == 0 {
                break;
            }
        }
    }

    /// The source rows that a band's tiles read.
    ///
    /// # Safety
    ///
    /// The band is one of this transpose's, whose vectors have the size of `V` and lanes of `N`
    /// elements.
    #[inline(always)]
    unsafe fn src_rows_of<V: Lanes, const N: usize>(&self, band: &Band) -> BandRows {
        let table = self.src_rows.as_ptr().wrapping_add(band.first_src_row as usize);
        let mut held = [0; MOST_HELD_ROWS];
        // SAFETY: `src_rows` has an entry for each element of a vector from the band's first row on.
        unsafe {
            unrolled!(
                at < at_most_held(size_of::<V>() / LANE * N),
                held[at] = *table.add(at) as usize
            )
        };
        BandRows { held, table }
    }
}

/// How many offsets of rows fit in registers beside what else a loop over tiles needs.
const MOST_HELD_ROWS: usize = 8;

const fn at_most_held(rows: usize) -> usize {
    if rows < MOST_HELD_ROWS { rows } else { MOST_HELD_ROWS }
}

/// The offsets of the source rows that one band reads.
struct BandRows {
    /// A copy of the first offsets. It can stay in registers from tile to tile, whereas the table
    /// has to be read again after each store.
    held: [usize; MOST_HELD_ROWS],
    /// Where all of the offsets are, in [`Transpose::src_rows`].
    table: *const u32,
}

impl BandRows {
    /// Loads and transposes one tile, which gives a vector of each of `N` destination rows.
    ///
    /// # Safety
    ///
    /// These offsets come from [`Transpose::src_rows_of`] with the same `V` and `N`, and that
    /// transpose has not been dropped. A lane can be read at each offset from `from`, and the
    /// processor has `V`.
    #[inline(always)]
    unsafe fn load<V: Lanes, const BYTES: usize, const N: usize>(&self, from: *const u8) -> [V; N] {
        // SAFETY: the caller promises that the table and the lanes are valid, and that the
        // processor has `V`.
        unsafe {
            let offset = |row: usize| match self.held.get(row) {
                Some(&held) => held,
                None => *self.table.add(row) as usize,
            };
            let mut rows = [V::gather(|_| from); N];
            unrolled!(at < N, rows[at] = V::gather(|lane| from.add(offset(lane * N + at))));
            unrolled!(_round < N.ilog2(), rows = zip_halves::<V, BYTES, N>(rows));
            rows
        }
    }
}

/// About how many instructions a transpose takes for each byte, if the rows of one side have only
/// `row_bytes` bytes, which is less than a lane.
fn cost_with_short_rows(simd: Simd, element: usize, row_bytes: usize) -> f32 {
    let (lanes, rounds) =
        (simd.vector_bytes().min(2 * LANE) / LANE, (LANE / element).ilog2() as usize);
    (1 + rounds + lanes) as f32 / (row_bytes * lanes) as f32
}

/// Interleaves each vector of the first half with its counterpart in the second half. Doing this
/// `log2(N)` times transposes the elements within each lane.
///
/// # Safety
///
/// The processor has the instructions of `V`.
#[inline(always)]
unsafe fn zip_halves<V: Lanes, const BYTES: usize, const N: usize>(old: [V; N]) -> [V; N] {
    let mut rows = old;
    // SAFETY: the caller promises that the processor has the instructions of `V`.
    unsafe {
        unrolled!(
            at < N / 2,
            [rows[2 * at], rows[2 * at + 1]] = old[at].zip::<BYTES>(old[at + N / 2])
        )
    };
    rows
}
