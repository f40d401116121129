//! A program's steps on runs of values.

use restride_plan::{BinaryFn, Test, UnaryFn};

use super::number::{Float, binary, holds, unary};
use crate::simd::{Isa, Kernel};

/// A stretch of a chunk in which a parameter is constant, or else goes on from `from`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    pub(crate) start: u32,
    pub(crate) len: u32,
    pub(crate) from: u32,
}

/// A stretch is written in this many values at a time, so it may spill into the next.
const BLOCK: usize = 16;

pub(super) enum Operation<'a, F> {
    Fill(F),
    /// Each stretch has one value.
    Repeat(&'a [Stretch], &'a [F]),
    /// Each stretch has a run of values.
    Spread(&'a [Stretch], &'a [F]),
    Unary(UnaryFn, &'a [F]),
    Binary(BinaryFn, [&'a [F]; 2]),
    Select(Test, [&'a [F]; 4]),
}

/// An operation, and where its results go.
pub(super) struct Arithmetic<'a, F>(pub(super) Operation<'a, F>, pub(super) &'a mut [F]);

/// Gives each listed value of an enum a loop of its own, and all others one more.
macro_rules! with_constant {
    ($name:ident, [$($value:path),*], $body:expr) => {
        match $name {
            $($value => {
                let $name = $value;
                $body
            })*
            _ => $body,
        }
    };
}

impl<F: Float> Kernel for Arithmetic<'_, F> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, _: I) {
        use {BinaryFn::*, UnaryFn::*};
        let Self(operation, results) = self;
        match operation {
            Operation::Fill(value) => results.fill(value),
            Operation::Repeat(stretches, values) => {
                for &Stretch { start, len, from } in stretches {
                    let block = [values[from as usize]; BLOCK];
                    for at in (start as usize..(start + len) as usize).step_by(BLOCK) {
                        results[at..at + BLOCK].copy_from_slice(&block);
                    }
                }
            }
            Operation::Spread(stretches, values) => {
                for &Stretch { start, len, from } in stretches {
                    let (results, values) =
                        (&mut results[start as usize..], &values[from as usize..]);
                    for at in (0..len as usize).step_by(BLOCK) {
                        results[at..at + BLOCK].copy_from_slice(&values[at..at + BLOCK]);
                    }
                }
            }
            Operation::Unary(function, x) => with_constant!(
                function,
                [Neg, Abs, Round, Reciprocal, Sqrt],
                for (result, &x) in results.iter_mut().zip(x) {
                    *result = unary(function, x);
                }
            ),
            Operation::Binary(function, [x, y]) => with_constant!(
                function,
                [Add, Sub, Mul, Div],
                for ((result, &x), &y) in results.iter_mut().zip(x).zip(y) {
                    *result = binary(function, x, y);
                }
            ),
            Operation::Select(test, [left, right, then, otherwise]) => {
                let operands = left.iter().zip(right).zip(then.iter().zip(otherwise));
                with_constant!(
                    test,
                    [Test::Eq, Test::Lt],
                    for (result, ((&left, &right), (&x, &y))) in results.iter_mut().zip(operands) {
                        *result = if holds(test, left, right) { x } else { y };
                    }
                )
            }
        }
    }
}
