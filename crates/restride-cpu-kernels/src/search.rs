//! Sums the errors that one candidate's scales give to groups of elements.
//!
//! The formula is that of `restride_plan::Trials`, and gives the same bits.

use restride_common::grid::{Gaps, Grid, ROUNDER};

use crate::Simd;
use crate::simd::{BLOCK, Floats, Isa, Kernel, Words, keep_loop};

/// Adding this to a float between 0 and 2^23 leaves the nearest integer in the lowest bits of the
/// sum.
const TO_INTEGER: f32 = (1 << 23) as f32;

/// The value that a sum of `count` errors starts from.
///
/// An error is rounded to an integer by adding [`TO_INTEGER`] to it, and the bits of that float are
/// then summed as an integer. So each term is too large by the bits of [`TO_INTEGER`]. Starting
/// from minus `count` times those bits cancels them all, which saves a subtraction for each error.
#[inline(always)]
fn empty_sum(count: usize) -> u32 {
    TO_INTEGER.to_bits().wrapping_mul(count as u32).wrapping_neg()
}

/// A loop over some of the elements of a trial. Its strides count elements.
#[derive(Clone, Copy, Debug)]
pub struct TrialLoop {
    /// How many iterations it has.
    pub size: usize,
    /// Its stride among the values.
    pub values: usize,
    /// Its stride in the importance.
    pub importance: usize,
    /// Its stride among the groups, which is 0 if it stays within one.
    pub groups: usize,
}

/// Adds the error of each element of two loops to the sum of its group. Each array of floats must
/// have a [`BLOCK`] of spare numbers after its last one, so that whole vectors can be read.
///
/// A *row* is the elements of one iteration of the outer loop, and a *column* is those that have
/// the same position in every row.
#[derive(Debug)]
pub struct Trial<'a> {
    /// The codes that the elements are rounded to.
    pub grid: Grid,
    /// The greatest error of one element.
    pub most_error: f32,
    /// The inner loop.
    pub inner: TrialLoop,
    /// The outer loop.
    pub outer: TrialLoop,
    /// The elements.
    pub values: &'a [f32],
    /// Each element's importance, which multiplies its squared error. None means 1 for all.
    pub importance: Option<&'a [f32]>,
    /// Each group's *factor*, *shift* and *gain*. An element's unrounded code is
    /// `value * factor + shift`, and the gain multiplies what rounding changes in that code.
    pub of_groups: [&'a [f32]; 3],
    /// Each group's sum so far.
    pub sums: &'a mut [u32],
}

impl Trial<'_> {
    /// Adds the errors.
    pub fn sum(self, simd: Simd) {
        simd.run(self)
    }
}

/// The operands of the formula for a block of elements.
struct Operands<I: Isa> {
    values: Floats<I>,
    importance: Option<Floats<I>>,
    of_groups: [Floats<I>; 3],
}

impl<I: Isa> Operands<I> {
    /// Each element's error, plus the bits of [`TO_INTEGER`].
    #[inline(always)]
    fn errors(self, grid: Grid, most_error: f32) -> Words<I> {
        let (isa, [factor, shift, gain]) = (self.values.isa(), self.of_groups);
        let exact = self.values * factor + shift;
        let within = exact.at_least(grid.least).at_most(grid.greatest);
        let nearest = match grid.gaps {
            Gaps::Integers => within.round(),
            Gaps::Floats { epsilon, least_normal } => {
                let power = (within.bits() & f32::INFINITY.to_bits()).max(least_normal.to_bits());
                let rounder = power.as_floats() * Floats::splat(isa, epsilon * ROUNDER);
                within + rounder - rounder
            }
        };
        let miss = (exact - nearest) * gain;
        let errors = match self.importance {
            Some(importance) => miss * miss * importance,
            None => miss * miss,
        };
        // Only a NaN can have its sign bit set here, and as unsigned bits every NaN is above every
        // number. So this minimum limits NaNs too.
        let limited = errors.bits().min(most_error.to_bits()).as_floats();
        (limited + Floats::splat(isa, TO_INTEGER)).bits()
    }
}

#[inline(always)]
fn block_at<I: Isa>(isa: I, numbers: &[f32], first: usize) -> Floats<I> {
    Floats::of(isa, *numbers[first..].first_chunk().expect("the loops stay within the numbers"))
}

impl Kernel for Trial<'_> {
    type Output = ();

    /// Each arm gets its own copy of the loops, which then test neither the kind of grid nor whether
    /// there is an importance. The first two arms restate what they have matched, because the
    /// compiler would otherwise merge them.
    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        let grid = |gaps| Grid { gaps, ..self.grid };
        match (self.grid.gaps, self.importance) {
            (Gaps::Integers, None) => {
                Trial { grid: grid(Gaps::Integers), importance: None, ..self }.all(isa)
            }
            (Gaps::Integers, Some(all)) => {
                Trial { grid: grid(Gaps::Integers), importance: Some(all), ..self }.all(isa)
            }
            (Gaps::Floats { .. }, None) => self.all(isa),
            (Gaps::Floats { .. }, Some(_)) => self.all(isa),
        }
    }
}

impl Trial<'_> {
    #[inline(always)]
    fn all<I: Isa>(mut self, isa: I) {
        let Self { inner, outer, .. } = self;
        let is_a_run = inner.values == 1 && (inner.importance == 1 || self.importance.is_none());
        let done = match (inner.groups, outer.groups) {
            (1, 0) if is_a_run => {
                for first in (0..inner.size).step_by(BLOCK) {
                    self.columns(isa, first);
                }
                inner.size
            }
            (0, _) if is_a_run && inner.size >= BLOCK => {
                let in_blocks = inner.size / BLOCK * BLOCK;
                for row in 0..outer.size {
                    self.row(isa, row, in_blocks);
                }
                in_blocks
            }
            _ => 0,
        };
        for first in (done..inner.size).step_by(BLOCK) {
            for row in 0..outer.size {
                self.scattered(isa, row, first);
            }
        }
    }

    /// The errors of a row's block of elements, which lie next to each other from `first` on.
    #[inline(always)]
    fn errors<I: Isa>(&self, row: usize, first: usize, of_groups: [Floats<I>; 3]) -> Words<I> {
        let (isa, outer) = (of_groups[0].isa(), self.outer);
        let values = block_at(isa, self.values, row * outer.values + first);
        let importance =
            self.importance.map(|all| block_at(isa, all, row * outer.importance + first));
        Operands { values, importance, of_groups }.errors(self.grid, self.most_error)
    }

    /// Takes up to a block of columns, each of which is in a different group. Each group then has
    /// its own word of the vectors, so no sum across a vector is needed.
    #[inline(always)]
    fn columns<I: Isa>(&mut self, isa: I, first: usize) {
        let [factors, shifts, gains] = self.of_groups;
        let of_groups = [
            block_at(isa, factors, first),
            block_at(isa, shifts, first),
            block_at(isa, gains, first),
        ];
        let mut sums = Words::splat(isa, empty_sum(self.outer.size));
        for row in 0..self.outer.size {
            sums = sums + self.errors(row, first, of_groups);
            keep_loop();
        }
        // Without `black_box`, the compiler splits the vectors above into single words for the sake
        // of the next loop.
        let errors = std::hint::black_box(sums.words());
        for (sum, errors) in self.sums[first..self.inner.size].iter_mut().zip(&errors) {
            *sum += errors;
        }
    }

    /// Takes the first `len` elements of a row that lies within one group. They are whole blocks.
    #[inline(always)]
    fn row<I: Isa>(&mut self, isa: I, row: usize, len: usize) {
        let (group, [factors, shifts, gains]) = (row * self.outer.groups, self.of_groups);
        let of_groups = [
            Floats::splat(isa, factors[group]),
            Floats::splat(isa, shifts[group]),
            Floats::splat(isa, gains[group]),
        ];
        let mut sums = Words::splat(isa, empty_sum(len / BLOCK));
        for first in (0..len).step_by(BLOCK) {
            sums = sums + self.errors(row, first, of_groups);
            keep_loop();
        }
        self.sums[group] += sums.words().iter().sum::<u32>();
    }

    /// Takes up to a block of a row's elements, at any strides.
    #[inline(always)]
    fn scattered<I: Isa>(&mut self, isa: I, row: usize, first: usize) {
        let (inner, outer) = (self.inner, self.outer);
        let count = BLOCK.min(inner.size - first);
        let gathered = |numbers: &[f32], inner: usize, outer: usize| {
            let mut block = [0.0; BLOCK];
            for (own, at) in block[..count].iter_mut().zip(first..) {
                *own = numbers[row * outer + at * inner];
            }
            Floats::of(isa, block)
        };
        let operands = Operands {
            values: gathered(self.values, inner.values, outer.values),
            importance: self
                .importance
                .map(|all| gathered(all, inner.importance, outer.importance)),
            of_groups: self.of_groups.map(|all| gathered(all, inner.groups, outer.groups)),
        };
        let errors = (operands.errors(self.grid, self.most_error) - TO_INTEGER.to_bits()).words();
        for (&error, at) in errors[..count].iter().zip(first..) {
            self.sums[row * outer.groups + at * inner.groups] += error;
        }
    }
}

/// For each group in which the candidate's sum is the least so far, records that sum, and the
/// candidate as the group's *winner*.
pub fn keep_winners(candidate: usize, sums: &[u32], least: &mut [f32], winners: &mut [f32]) {
    for ((&sum, least), winner) in sums.iter().zip(least).zip(winners) {
        let sum = sum as i32 as f32;
        let wins = candidate == 0 || sum < *least;
        *least = if wins { sum } else { *least };
        *winner = if wins { candidate as f32 } else { *winner };
    }
}
