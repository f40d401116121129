//! A *spread* says which value of a parameter, such as a scale, each element of an image has.
//!
//! It does so with a list of [`Stretch`]es. A *stretch* is some neighbouring elements of one chunk,
//! which either share one value or have consecutive values.

use restride_cpu_kernels::convert::{BLOCK, CHUNK, Parameter, Pattern, Stretch};
use restride_cpu_kernels::moves::{Loops, offsets};
use restride_cpu_kernels::{Loop, Pair};

use super::{Cell, Steps};
use crate::schedule::image::Image;

/// The shortest stretch that is worthwhile with [`Pattern::Same`]. A shorter one takes longer to
/// start than to write.
const LEAST_SAME: usize = 16;
/// The shortest stretch that is worthwhile with [`Pattern::Consecutive`].
const LEAST_CONSECUTIVE: usize = 32;
/// If a few values repeat again and again, they are written out until they cover at least this many
/// elements, and a multiple of [`BLOCK`].
const REPEATED_LEN: usize = 128;

#[derive(Clone, Debug)]
pub(crate) struct Spread {
    /// Where the values are in the workspace.
    pub(crate) offset: usize,
    pattern: Pattern,
    stretches: Vec<Stretch>,
    /// The position in `stretches` of each chunk's first stretch. One more entry at the end has the
    /// number of stretches.
    chunk_starts: Vec<u32>,
}

/// Neighbouring elements of the image whose values follow one pattern. A row becomes several
/// stretches if it crosses the end of a chunk or of its period.
#[derive(Clone, Copy)]
struct Row {
    len: usize,
    /// After this many elements, the values start again.
    period: usize,
    pattern: Pattern,
}

impl Row {
    fn new(len: usize, pattern: Pattern) -> Self {
        Self { len, period: len, pattern }
    }
}

/// How many elements of the image these loops reach over.
fn reach(loops: &[Loop]) -> usize {
    loops.iter().map(|own| (own.size - 1) * own.to).sum::<usize>() + 1
}

impl Spread {
    /// Spreads `values` over the elements of `image`. If the layout of `values` would give short
    /// stretches, this adds a move that first copies and repeats them into the image's order.
    pub(super) fn new(steps: &mut Steps, cell: &Cell<'_>, values: &Image, image: &Image) -> Self {
        let (mut loops, offset) =
            (cell.loops.between(&values.strides, &image.strides), values.address.offset);
        loops.retain(|own| own.size > 1);
        loops.sort_by_key(|own| own.to);
        let (same, others) = loops.split_at(loops.iter().take_while(|own| own.from == 0).count());
        if reach(same) >= LEAST_SAME || others.is_empty() {
            return Self::of_rows(offset, Row::new(reach(same), Pattern::Same), others);
        }
        let is_long_enough = |&count: &usize| reach(&loops[..count]) >= LEAST_CONSECUTIVE;
        let count = (1..loops.len()).find(is_long_enough).unwrap_or(loops.len());
        let (inner, outer) = loops.split_at_mut(count);
        let mut row = Row::new(reach(inner), Pattern::Consecutive);
        if inner.iter().all(|own| own.from == own.to) {
            return Self::of_rows(offset, row, outer);
        }

        let mut moved = Loops::from(&*inner);
        // A loop that only repeats the same values need not be written out in full.
        let last = &mut moved[count - 1];
        let to_whole_blocks = BLOCK >> last.to.trailing_zeros().min(BLOCK.ilog2());
        let repeats = REPEATED_LEN.div_ceil(last.to).next_multiple_of(to_whole_blocks);
        if last.from == 0 && last.size > repeats {
            last.size = repeats;
            row.period = last.size * last.to;
        }
        let mut len = row.period;
        for own in outer.iter_mut().filter(|own| own.from != 0) {
            moved.push(Loop { to: len, ..*own });
            (own.from, len) = (len, len * own.size);
        }
        let repeated = steps.reserve(len, values.data_type);
        steps.add_move(values, repeated, &moved);
        Self::of_rows(repeated, row, outer)
    }

    /// Gives each of `len` elements the one value at `offset`.
    pub(super) fn uniform(offset: usize, len: usize) -> Self {
        Self::of_rows(offset, Row::new(len, Pattern::Same), &[])
    }

    /// Lists the stretches of a row at each point of some loops.
    fn of_rows(offset: usize, Row { len, period, pattern }: Row, loops: &[Loop]) -> Self {
        let (mut stretches, mut chunk_starts) = (Vec::new(), Vec::new());
        for Pair { from, to } in offsets(loops) {
            let mut done = 0;
            while done < len {
                let (element, in_period) = (to as usize + done, done % period);
                let count = (len - done).min(period - in_period).min(CHUNK - element % CHUNK);
                chunk_starts.resize(element / CHUNK + 1, stretches.len() as u32);
                let from = if pattern == Pattern::Same { from } else { from + in_period as u32 };
                stretches.push(Stretch {
                    start: (element % CHUNK) as u32,
                    len: count as u32,
                    from,
                });
                done += count;
            }
        }
        chunk_starts.push(stretches.len() as u32);
        Self { offset, pattern, stretches, chunk_starts }
    }

    pub(super) fn pattern(&self) -> Pattern {
        self.pattern
    }

    /// Its stretches as if the whole image were one chunk, so that none is cut at the end of a
    /// chunk.
    pub(super) fn whole_stretches(&self) -> Vec<Stretch> {
        let mut all: Vec<Stretch> = Vec::new();
        for (chunk, ends) in self.chunk_starts.windows(2).enumerate() {
            for own in &self.stretches[ends[0] as usize..ends[1] as usize] {
                let start = (chunk * CHUNK) as u32 + own.start;
                let is_continued = |last: &&mut Stretch| {
                    let passed = if self.pattern == Pattern::Same { 0 } else { last.len };
                    last.start + last.len == start && last.from + passed == own.from
                };
                match all.last_mut().filter(is_continued) {
                    Some(last) => last.len += own.len,
                    None => all.push(Stretch { start, ..*own }),
                }
            }
        }
        all
    }

    /// The parameter in the chunk with this number.
    pub(crate) fn in_chunk<'a, F>(&'a self, chunk: usize, values: &'a [F]) -> Parameter<'a, F> {
        let own = self.chunk_starts[chunk] as usize..self.chunk_starts[chunk + 1] as usize;
        Parameter { stretches: &self.stretches[own], values, pattern: self.pattern }
    }
}
