//! Transposes tiles in registers, for elements of 1 to 8 bytes.
//!
//! A tile has 16 bytes of each of many source rows, and a whole vector of each of a few destination
//! rows. Either side's rows may span several loops, so their offsets come from tables.

mod lines;

use std::ops::Range;

pub(crate) use self::lines::Ahead;
use super::repeats::offsets;
use super::{Loop, Loops};
use crate::simd::{Isa, LINE, Lanes, Simd};

const LANE: usize = 16;

/// A loop of up to 16 turns, written out. The compiler would leave a tile of bytes on the stack.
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

/// The offsets and the first source row of the tiles that are one vector of each destination row.
type Band = (u32, u32, u32);

#[derive(Debug)]
pub(crate) struct Transpose {
    element: usize,
    vector: usize,
    /// The offset of the source row for each element of a destination row, and the reverse.
    src_rows: Vec<u32>,
    dst_rows: Vec<u32>,
    bands: Vec<Band>,
    /// How many bands take turns, so that a line of the destination is filled at once.
    together: usize,
}

/// Moves the loops that continue a run of `bytes` from `loops` to `run`, until it has `enough`.
fn extend(
    run: &mut Loops,
    loops: &mut Loops,
    (bytes, enough): (&mut usize, usize),
    stride: fn(&Loop) -> usize,
) {
    while let Some(at) = loops.iter().position(|x| stride(x) == *bytes && *bytes < enough) {
        *bytes *= loops[at].size;
        run.push(loops.remove(at));
    }
}

impl Transpose {
    /// None unless each side has runs of a lane, in loops of its own.
    pub(crate) fn new(simd: Simd, element: usize, loops: &[Loop]) -> Option<Self> {
        if ![1, 2, 4, 8].contains(&element) {
            return None;
        }
        let (mut others, mut along_src, mut along_dst) = (loops.into(), Loops::new(), Loops::new());
        let (mut src_bytes, mut dst_bytes) = (element, element);
        for enough in [LANE, 16 * LANE] {
            extend(&mut along_src, &mut others, (&mut src_bytes, enough), |x| x.from);
            extend(&mut along_dst, &mut others, (&mut dst_bytes, enough), |x| x.to);
        }
        if src_bytes.min(dst_bytes) < LANE {
            return None;
        }
        // A row's last tile overlaps the one before, which wastes less with a narrower vector.
        let vectors =
            [64, 32, LANE].into_iter().filter(|&x| x <= simd.vector_bytes().min(dst_bytes));
        let vector = vectors.min_by_key(|&x| dst_bytes.div_ceil(x) * (x + 2 * LANE))?;
        let firsts = (0..dst_bytes).step_by(vector).map(|at| at.min(dst_bytes - vector) as u32);
        let bands = offsets(&others).into_iter().flat_map(|(from, to)| {
            firsts.clone().map(move |first| (from, to + first, first / element as u32))
        });
        Some(Self {
            element,
            vector,
            src_rows: offsets(&along_dst).into_iter().map(|pair| pair.0).collect(),
            dst_rows: offsets(&along_src).into_iter().map(|pair| pair.1).collect(),
            bands: bands.collect(),
            together: LINE / vector,
        })
    }

    pub(crate) fn tiles(&self) -> usize {
        self.bands.len().div_ceil(self.together) * self.dst_rows.len().div_ceil(LANE / self.element)
    }

    pub(crate) fn tile_bytes(&self) -> usize {
        self.together * self.vector * LANE / self.element
    }

    /// # Safety
    ///
    /// The pointers are valid for the move's loops, and the processor has `I`.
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
        // SAFETY: as the caller says.
        unsafe {
            match self.vector {
                LANE => with!(I::Narrow),
                bytes if bytes == size_of::<I::Wide>() => with!(I::Wide),
                _ => with!(I::Medium),
            }
        }
    }

    /// A lane has `N` elements of `BYTES`.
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
            for first in (column..column + count).map(|column| last.min(column * N)) {
                // SAFETY: the tables have a tile's rows from each first one on, and every lane and
                // vector is a part of one of the move's runs.
                unsafe {
                    let (from, dst_rows) = (from.add(first * BYTES), dst_rows.as_ptr().add(first));
                    for band in bands {
                        let (rows, to) =
                            (self.load::<V, BYTES, N>(band, from), to.add(band.1 as usize));
                        unrolled!(
                            at < N,
                            to.add(*dst_rows.add(at) as usize)
                                .cast::<V>()
                                .write_unaligned(rows[at])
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

    /// A vector of each of `N` destination rows.
    ///
    /// # Safety
    ///
    /// The band is its own, with a lane of each source row at `from`, and the processor has `V`.
    #[inline(always)]
    unsafe fn load<V: Lanes, const BYTES: usize, const N: usize>(
        &self,
        &(src, _, first_row): &Band,
        from: *const u8,
    ) -> [V; N] {
        // SAFETY: the table has a band's rows from its first on, and the caller vouches for the rest.
        unsafe {
            let (from, src_rows) =
                (from.add(src as usize), self.src_rows.as_ptr().add(first_row as usize));
            let row = |at: usize| from.add(*src_rows.add(at) as usize);
            let mut rows = [V::gather(|_| from); N];
            unrolled!(at < N, rows[at] = V::gather(|lane| row(lane * N + at)));
            unrolled!(_stage < N.ilog2(), rows = interleave::<V, BYTES, N>(rows));
            rows
        }
    }
}

/// One stage of a transpose.
///
/// # Safety
///
/// The processor has the instructions of `V`.
#[inline(always)]
unsafe fn interleave<V: Lanes, const BYTES: usize, const N: usize>(old: [V; N]) -> [V; N] {
    let mut rows = old;
    // SAFETY: as the caller says.
    unsafe {
        unrolled!(
            at < N / 2,
            [rows[2 * at], rows[2 * at + 1]] = old[at].zip::<BYTES>(old[at + N / 2])
        )
    };
    rows
}
