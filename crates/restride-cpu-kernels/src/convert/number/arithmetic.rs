//! Arithmetic on arrays of numbers.

use restride_common::function::{BinaryFn, Test, UnaryFn};

use super::{Float, binary, holds, unary};
use crate::convert::{CHUNK, GRAIN};
use crate::simd::{Isa, Kernel, keep_loop};

/// A stretch is written this many values at a time. That may overwrite the start of the next
/// stretch, which is written afterwards.
const BLOCK: usize = 16;

/// A parameter's value for each element of a chunk.
#[derive(Debug)]
pub struct Parameter<'a, F> {
    /// The stretches that cover the chunk's elements, in order.
    pub stretches: &'a [Stretch],
    /// The values that the stretches pick from.
    pub values: &'a [F],
    /// Whether the elements of a stretch share one value, or have consecutive ones.
    pub pattern: Pattern,
}

/// Neighbouring elements of a chunk that get their values of a parameter from one place.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    /// The first of the elements.
    pub start: u32,
    /// How many there are.
    pub len: u32,
    /// The position, among the parameter's values, of the first element's value.
    pub from: u32,
}

/// Which values the later elements of a stretch get.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    /// All get the first element's value.
    Same,
    /// Each gets the value after that of the element before it.
    Consecutive,
}

impl<F: Float> Parameter<'_, F> {
    /// Stores `combine(x, y)` for each element, where `y` is that element's value of the parameter.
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
            if self.pattern == Pattern::Same {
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

/// What is computed for each element.
#[derive(Debug)]
pub enum Operation<'a, F> {
    /// The same value for all.
    Fill(F),
    /// The element's value of a parameter.
    Spread(Parameter<'a, F>),
    /// A function of the element's number and its value of a parameter.
    WithParameter(BinaryFn, &'a [F], Parameter<'a, F>),
    /// A function of one number.
    Unary(UnaryFn, &'a [F]),
    /// A function of two numbers.
    Binary(BinaryFn, [&'a [F]; 2]),
    /// The third number if the test holds between the first two, and else the fourth.
    Select(Test, [&'a [F]; 4]),
}

pub(super) struct Arithmetic<'a, F> {
    pub(super) operation: Operation<'a, F>,
    pub(super) results: &'a mut [F],
}

/// Compiles `$body` once for each listed value of an enum, so that its loop does not test the
/// value, and once more for all other values.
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
        let Self { operation, results } = self;
        match operation {
            Operation::Fill(value) => results.fill(value),
            Operation::Spread(parameter) => {
                let unused = bytemuck::cast_slice(&[0u64; CHUNK + GRAIN]);
                parameter.apply(results, unused, |_, y| y)
            }
            Operation::WithParameter(function, x, parameter) => with_constant!(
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
