//! Gives each element of a chunk the value that it has of a parameter.

use super::CHUNK;
use super::arithmetic::{Parameter, Stretch};
use crate::layout::Array;
use crate::moves::{Loop, Loops};
use crate::recipe::Recipe;

/// Shorter stretches than these cost more than their stores: those of one value, and of a run.
const LEAST_REPEATED: usize = 16;
const LEAST_RUN: usize = 32;
/// How far a short pattern is written out.
const PATTERN: usize = 128;

#[derive(Clone, Debug)]
pub(super) struct Spread {
    /// Where the values are in scratch memory.
    pub(super) offset: usize,
    repeats: bool,
    stretches: Vec<Stretch>,
    /// The first stretch of each chunk, and the end.
    firsts: Vec<u32>,
}

fn span(loops: &[Loop]) -> usize {
    loops.iter().map(|x| (x.size - 1) * x.to).sum::<usize>() + 1
}

impl Spread {
    /// Spreads `values` over the elements of `layout`. Where they would make short stretches, a move
    /// first writes their pattern out.
    pub(super) fn new(recipe: &mut Recipe<'_>, values: &Array, layout: &Array) -> Self {
        let mut loops = recipe.loops(values, layout);
        loops.retain(|x| x.size > 1);
        loops.sort_by_key(|x| x.to);
        let constant = loops.iter().take_while(|x| x.from == 0).count();
        if span(&loops[..constant]) >= LEAST_REPEATED || constant == loops.len() {
            let len = span(&loops[..constant]);
            return Self::tabulate(values.offset, true, (len, len), &loops[constant..]);
        }
        let count =
            (1..loops.len()).find(|&n| span(&loops[..n]) >= LEAST_RUN).unwrap_or(loops.len());
        let (len, last) = (span(&loops[..count]), loops[count - 1]);
        if loops[..count].iter().all(|x| x.from == x.to) {
            return Self::tabulate(values.offset, false, (len, len), &loops[count..]);
        }
        let mut pattern: Loops = loops[..count].into();
        let mut period = len;
        if last.from == 0 && last.size > PATTERN.div_ceil(last.to) {
            pattern[count - 1].size = PATTERN.div_ceil(last.to);
            period = pattern[count - 1].size * last.to;
        }
        let mut end = period;
        for x in loops[count..].iter_mut().filter(|x| x.from != 0) {
            pattern.push(Loop { to: end, ..*x });
            (x.from, end) = (end, end * x.size);
        }
        let offset = recipe.reserve(end, values.bytes);
        recipe.add_move(values, offset, &pattern);
        Self::tabulate(offset, false, (len, period), &loops[count..])
    }

    /// The one value at `offset` for each of `len` elements.
    pub(super) fn uniform(offset: usize, len: usize) -> Self {
        Self::tabulate(offset, true, (len, len), &[])
    }

    /// Each point of the loops has `len` elements, whose values start anew after `period`.
    fn tabulate(
        offset: usize,
        repeats: bool,
        (len, period): (usize, usize),
        loops: &[Loop],
    ) -> Self {
        let (mut stretches, mut firsts) = (Vec::new(), Vec::new());
        for (from, to) in crate::moves::offsets(loops) {
            let mut done = 0;
            while done < len {
                let (at, phase) = (to as usize + done, done % period);
                let count = (len - done).min(period - phase).min(CHUNK - at % CHUNK);
                firsts.resize(at / CHUNK + 1, stretches.len() as u32);
                let from = if repeats { from } else { from + phase as u32 };
                stretches.push(Stretch { start: (at % CHUNK) as u32, len: count as u32, from });
                done += count;
            }
        }
        firsts.push(stretches.len() as u32);
        Self { offset, repeats, stretches, firsts }
    }

    /// Whether a loop over its stretches is one over the other's too.
    pub(super) fn lines_up_with(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|x| x.stretches.iter().map(|x| (x.start, x.len)));
        self.repeats == other.repeats && self.firsts == other.firsts && ours.eq(theirs)
    }

    /// How many elements there are in its stretches, if each is rounded up to whole blocks.
    pub(super) fn len_in(&self, block: usize) -> usize {
        self.stretches.iter().map(|x| (x.len as usize).next_multiple_of(block)).sum()
    }

    /// Whether such blocks can pass the last grain.
    pub(super) fn spills(&self, block: usize) -> bool {
        self.stretches.iter().any(|x| !(x.start as usize).is_multiple_of(block))
    }

    pub(super) fn in_chunk<'a, F>(&'a self, chunk: usize, values: &'a [F]) -> Parameter<'a, F> {
        let own = self.firsts[chunk] as usize..self.firsts[chunk + 1] as usize;
        Parameter { stretches: &self.stretches[own], values, repeats: self.repeats }
    }
}
