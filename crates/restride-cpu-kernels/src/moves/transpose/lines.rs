//! Runs a transpose with streamed stores, each of which must be a whole cache line.

use super::{LANE, Transpose, unrolled};
use crate::simd::{Isa, LINE, Lanes, Simd};

/// How many lines of each destination row are stored before the transpose goes on to the next rows.
/// Memory is faster with more, but each further line needs more of the source's rows to stay in the
/// fastest cache.
const LINES_IN_A_ROW: usize = 2;

/// The cache lines that the next straight transpose or shuffle will read. The current one
/// prefetches them while it works.
#[derive(Clone, Copy, Debug, Default)]
pub struct Prefetches<'a> {
    /// The address that the offsets count from.
    pub start: *const u8,
    /// The offset of a byte in each line.
    pub lines: &'a [u32],
}

impl Transpose {
    /// Whether it stores only whole cache lines with the widest vectors of `simd`, provided that
    /// its destination starts on a line.
    pub fn stores_lines(&self, simd: Simd) -> bool {
        let bands = self.bands.iter().step_by(self.together).map(|band| band.to);
        let mut starts = bands.chain(self.dst_rows.iter().copied());
        self.vector == simd.vector_bytes()
            && (self.src_rows.len() * self.element).is_multiple_of(LINE)
            && starts.all(|start| (start as usize).is_multiple_of(LINE))
    }

    /// Transposes all tiles, with streamed stores. [`Isa::fence`] must follow before anything else
    /// accesses the stored lines.
    ///
    /// # Safety
    ///
    /// The pointers are valid for the move's loops, [`Self::stores_lines`] is true for `I`, and
    /// `to` is aligned to a cache line.
    #[inline(always)]
    pub(crate) unsafe fn stream<I: Isa>(
        &self,
        isa: I,
        from: *const u8,
        to: *mut u8,
        prefetches: Prefetches<'_>,
    ) {
        // SAFETY: `lines_of` needs only what the caller promises, and each arm gives it this
        // transpose's size of element.
        unsafe {
            match self.element {
                1 => self.lines_of::<I, 1, 16>(isa, from, to, prefetches),
                2 => self.lines_of::<I, 2, 8>(isa, from, to, prefetches),
                4 => self.lines_of::<I, 4, 4>(isa, from, to, prefetches),
                _ => self.lines_of::<I, 8, 2>(isa, from, to, prefetches),
            }
        }
    }

    /// Does the work of [`Self::stream`] for elements of `BYTES` bytes, of which a lane has `N`.
    ///
    /// # Safety
    ///
    /// As for [`Self::stream`], and `BYTES` is the size of this transpose's elements.
    #[inline(always)]
    unsafe fn lines_of<I: Isa, const BYTES: usize, const N: usize>(
        &self,
        isa: I,
        from: *const u8,
        to: *mut u8,
        prefetches: Prefetches<'_>,
    ) {
        let (together, last) = (LINE / size_of::<I::Wide>(), self.dst_rows.len() - N);
        // Many prefetches at once would stall, so they are divided among the tiles.
        let mut portions =
            prefetches.lines.chunks(prefetches.lines.len().div_ceil(self.tiles()).max(1));
        let rows = self.bands.chunks(self.src_rows.len() * BYTES / LINE * together);
        for some_bands in rows.flat_map(|row| row.chunks(LINES_IN_A_ROW * together)) {
            // The last tile may overlap the one before it. Their common lines are then streamed
            // twice with the same bytes, so the order of those stores does not matter.
            for first in (0..self.dst_rows.len()).step_by(N).map(|first| first.min(last)) {
                let dst_rows = &self.dst_rows[first..][..N];
                for bands in some_bands.chunks_exact(together) {
                    for &line in portions.next().unwrap_or_default() {
                        isa.prefetch(prefetches.start.wrapping_add(line as usize));
                    }
                    // SAFETY: every lane that is loaded and every line that is stored lies within a
                    // row of the move.
                    unsafe {
                        let (from, to) = (from.add(first * BYTES), to.add(bands[0].to as usize));
                        // A core can hold only a few partly written lines, so each line is put
                        // together first and then stored in one go.
                        let mut lines = [[I::Wide::gather(|_| from); LINE / LANE]; N];
                        unrolled!(vector < LINE / size_of::<I::Wide>(), {
                            let band = &bands[vector];
                            let src_rows = self.src_rows_of::<I::Wide, N>(band);
                            let rows =
                                src_rows.load::<I::Wide, BYTES, N>(from.add(band.from as usize));
                            unrolled!(at < N, lines[at][vector] = rows[at]);
                        });
                        unrolled!(
                            at < N,
                            isa.stream(
                                lines[at].as_ptr().cast(),
                                to.add(dst_rows[at] as usize),
                                LINE
                            )
                        );
                    }
                }
            }
        }
    }
}
