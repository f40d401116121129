//! Sums the errors that one candidate's scales give to groups of elements.
//!
//! The formula is that of `restride_plan::Trials`, and gives the same bits.

use restride_common::grid::{Gaps, Grid, ROUNDER};

use crate::Simd;
use crate::simd::{BLOCK, Floats, Isa, Kernel, Words, keep_loop};

/// Adding this to a float from 0 up to it leaves the nearest integer in the lowest bits.
const TO_INTEGER: f32 = (1 << 23) as f32;
const HALF: usize = BLOCK / 2;

/// A loop over some of the elements of a trial. Its strides count elements.
#[derive(Clone, Copy, Debug)]
pub struct TrialLoop {
    /// How many steps it takes.
    pub size: usize,
    /// Its stride among the values.
    pub values: usize,
    /// Its stride in the importance.
    pub importance: usize,
    /// Its stride among the groups, which is 0 if it stays within one.
    pub groups: usize,
}

/// Adds the error of each element of two loops to the sum of its group.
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
    /// What multiplies their squared errors, unless that is 1.
    pub importance: Option<&'a [f32]>,
    /// Each group's factor, its shift and its gain.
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
struct Terms<I: Isa> {
    values: Floats<I>,
    importance: Option<Floats<I>>,
    of_groups: [Floats<I>; 3],
}

impl<I: Isa> Terms<I> {
    /// Each element's error, plus the bits of [`TO_INTEGER`].
    #[inline(always)]
    fn errors(self, grid: Grid, most_error: f32) -> Words<I> {
        let (isa, [factor, shift, gain]) = (self.values.isa(), self.of_groups);
        let exact = self.values * factor + shift;
        let within = exact.at_least(grid.least).at_most(grid.greatest);
        let rounder = match grid.gaps {
            Gaps::Integers => Floats::splat(isa, ROUNDER),
            Gaps::Floats { epsilon, least_normal } => {
                let power = (within.bits() & f32::INFINITY.to_bits()).max(least_normal.to_bits());
                power.as_floats() * Floats::splat(isa, epsilon * ROUNDER)
            }
        };
        let miss = (exact - (within + rounder - rounder)) * gain;
        let errors = match self.importance {
            Some(importance) => miss * miss * importance,
            None => miss * miss,
        };
        // No error has a sign but a NaN, and the bits of any NaN are above those of all numbers.
        (errors.bits().min(most_error.to_bits()).as_floats() + Floats::splat(isa, TO_INTEGER))
            .bits()
    }
}

/// Adds `errors` to a sum, without what [`Terms::errors`] has added to them.
#[inline(always)]
fn add(sum: &mut u32, errors: &[u32], count: usize) {
    let excess = TO_INTEGER.to_bits().wrapping_mul(count as u32);
    *sum = errors.iter().copied().fold(*sum, u32::wrapping_add).wrapping_sub(excess);
}

#[inline(always)]
fn block_at<I: Isa>(isa: I, numbers: &[f32], first: usize) -> Floats<I> {
    Floats::of(isa, *numbers[first..].first_chunk().expect("the loops stay within the numbers"))
}

impl Kernel for Trial<'_> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(mut self, isa: I) {
        let Self { inner, outer, .. } = self;
        let has_importance = self.importance.is_some();
        let is_a_run =
            (inner.values, inner.groups) == (1, 0) && (inner.importance == 1 || !has_importance);
        let runs_follow = (outer.values, outer.groups) == (inner.size, 1)
            && (outer.importance == inner.size || !has_importance);
        let mut rows_done = 0;
        if is_a_run && runs_follow && inner.size == HALF {
            rows_done = outer.size / 2 * 2;
            self.pairs_of_groups(isa, outer.size / 2);
        }
        let in_blocks = if is_a_run { inner.size / BLOCK * BLOCK } else { 0 };
        for row in rows_done..outer.size {
            if in_blocks > 0 {
                self.run_of_one_group(isa, row, in_blocks);
            }
            for first in (in_blocks..inner.size).step_by(BLOCK) {
                self.scattered(isa, row, first);
            }
        }
    }
}

impl Trial<'_> {
    /// Takes groups of half a block that follow each other, two at a time.
    #[inline(always)]
    fn pairs_of_groups<I: Isa>(&mut self, isa: I, pairs: usize) {
        for pair in 0..pairs {
            let mut of_groups = [Floats::splat(isa, 0.0); 3];
            for (own, numbers) in of_groups.iter_mut().zip(self.of_groups) {
                *own = Floats::halves(isa, [numbers[2 * pair], numbers[2 * pair + 1]]);
            }
            let values = block_at(isa, self.values, pair * BLOCK);
            let importance = self.importance.map(|all| block_at(isa, all, pair * BLOCK));
            let terms = Terms { values, importance, of_groups };
            let errors = terms.errors(self.grid, self.most_error).words();
            add(&mut self.sums[2 * pair], &errors[..HALF], HALF);
            add(&mut self.sums[2 * pair + 1], &errors[HALF..], HALF);
            keep_loop();
        }
    }

    /// Takes the first `len` elements of a row, which are whole blocks.
    #[inline(always)]
    fn run_of_one_group<I: Isa>(&mut self, isa: I, row: usize, len: usize) {
        let (outer, [factors, shifts, gains]) = (self.outer, self.of_groups);
        let group = row * outer.groups;
        let of_groups = [
            Floats::splat(isa, factors[group]),
            Floats::splat(isa, shifts[group]),
            Floats::splat(isa, gains[group]),
        ];
        let mut sums = Words::splat(isa, 0);
        for first in (0..len).step_by(BLOCK) {
            let values = block_at(isa, self.values, row * outer.values + first);
            let importance =
                self.importance.map(|all| block_at(isa, all, row * outer.importance + first));
            sums =
                sums + Terms { values, importance, of_groups }.errors(self.grid, self.most_error);
            keep_loop();
        }
        add(&mut self.sums[group], &sums.words(), len);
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
        let terms = Terms {
            values: gathered(self.values, inner.values, outer.values),
            importance: self
                .importance
                .map(|all| gathered(all, inner.importance, outer.importance)),
            of_groups: self.of_groups.map(|all| gathered(all, inner.groups, outer.groups)),
        };
        let errors = terms.errors(self.grid, self.most_error).words();
        for (&error, at) in errors[..count].iter().zip(first..) {
            add(&mut self.sums[row * outer.groups + at * inner.groups], &[error], 1);
        }
    }
}

/// Where a candidate's sum is below the least so far, makes it the least, and the candidate the winner.
pub fn keep_winners(candidate: usize, sums: &[u32], least: &mut [f32], winners: &mut [f32]) {
    for ((&sum, least), winner) in sums.iter().zip(least).zip(winners) {
        let sum = sum as i32 as f32;
        let wins = candidate == 0 || sum < *least;
        *least = if wins { sum } else { *least };
        *winner = if wins { candidate as f32 } else { *winner };
    }
}
