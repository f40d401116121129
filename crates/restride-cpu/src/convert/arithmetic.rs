//! A program's steps on runs of values.

use restride_plan::{BinaryFn, Test, UnaryFn};

use super::number::{Float, binary, holds, unary};
use super::{CHUNK, GRAIN};
use crate::simd::{Isa, Kernel, keep_loop};

/// A stretch of a chunk in which a parameter is constant, or else goes on from `from`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    pub(crate) start: u32,
    pub(crate) len: u32,
    pub(crate) from: u32,
}

/// A stretch is written in this many values at a time, so it may spill into the next.
const BLOCK: usize = 16;

/// A parameter's values in a chunk.
pub(super) struct Parameter<'a, F> {
    pub(super) stretches: &'a [Stretch],
    pub(super) values: &'a [F],
    /// Whether each stretch has one value, and not a run of them.
    pub(super) repeats: bool,
}

impl<F: Float> Parameter<'_, F> {
    /// Stores what `combine` makes of each value of `x` and the parameter's.
    #[inline(always)]
    fn apply(self, results: &mut [F], x: &[F], combine: impl Fn(F, F) -> F) {
        for &Stretch { start, len, from } in self.stretches {
            let (start, from, len) =
                (start as usize, from as usize, (len as usize).next_multiple_of(BLOCK));
            let results = results[start..start + len].as_chunks_mut::<BLOCK>().0.iter_mut();
            let blocks = results.zip(x[start..start + len].as_chunks::<BLOCK>().0);
            let store = |results: &mut [F; BLOCK], x: [F; BLOCK], y: [F; BLOCK]| {
                (0..BLOCK).for_each(|at| results[at] = combine(x[at], y[at]));
                keep_loop();
            };
            if self.repeats {
                let y = [self.values[from]; BLOCK];
                for (results, x) in blocks {
                    store(results, *x, y);
                }
            } else {
                for ((results, x), y) in blocks.zip(self.values[from..from + len].as_chunks().0) {
                    store(results, *x, *y);
                }
            }
        }
    }
}

pub(super) enum Operation<'a, F> {
    Fill(F),
    Spread(Parameter<'a, F>),
    /// With a parameter as the second operand.
    By(BinaryFn, &'a [F], Parameter<'a, F>),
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
            Operation::Spread(parameter) => {
                let unused = bytemuck::cast_slice(&[0u64; CHUNK + GRAIN]);
                parameter.apply(results, unused, |_, y| y)
            }
            Operation::By(function, x, parameter) => with_constant!(
                function,
                [Add, Sub, Mul, Div],
                parameter.apply(results, x, |x, y| binary(function, x, y))
            ),
            Operation::Unary(function, x) => with_constant!(
                function,
                [Neg, Abs, Round, Binade, Reciprocal, Sqrt],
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
