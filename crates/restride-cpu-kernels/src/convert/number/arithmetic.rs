//! Arithmetic on arrays of numbers.

use bytemuck::{cast_slice, cast_slice_mut};
use restride_common::DataType;
use restride_common::convert::round_stochastic_f64;
use restride_common::function::{BinaryFn, Test, UnaryFn};

use super::real::Double;
use super::{Float, binary, functions, holds, unary};
use crate::convert::random::round_block_randomly;
use crate::convert::{CHUNK, GRAIN};
use crate::simd::{Floats, Isa, Kernel, Words, keep_loop};

/// The results of a stretch are written this many at a time. That may overwrite the start of the
/// next stretch, which does no harm, because that stretch is written afterwards.
const AT_A_TIME: usize = 16;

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

/// A *stretch* is some neighbouring elements of a chunk that either share one value of a parameter,
/// or have consecutive values of it.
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
                (start as usize, from as usize, (len as usize).next_multiple_of(AT_A_TIME));
            let results = results[start..start + len].as_chunks_mut::<AT_A_TIME>().0.iter_mut();
            let arrays = results.zip(x[start..start + len].as_chunks::<AT_A_TIME>().0);
            let store = |results: &mut [F; AT_A_TIME], x: [F; AT_A_TIME], y: [F; AT_A_TIME]| {
                (0..AT_A_TIME).for_each(|at| results[at] = combine(x[at], y[at]));
                keep_loop();
            };
            if self.pattern == Pattern::Same {
                let y = [self.values[from]; AT_A_TIME];
                for (results, x) in arrays {
                    store(results, *x, y);
                }
            } else {
                for ((results, x), y) in arrays.zip(self.values[from..from + len].as_chunks().0) {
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
    /// The number, rounded stochastically to a value that this type can hold. The element's random
    /// word decides whether it is rounded up or down.
    RoundRandomly(DataType, &'a [F], &'a [u32]),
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

/// Stores one of the transcendental [`functions`] of each element's operands. This is a macro
/// because a function that is passed as a value might not be inlined.
macro_rules! transcendental {
    ($isa:ident, $results:ident = $function:ident($($x:ident),*)) => {
        if const { matches!(F::TYPE, DataType::F32) } {
            for (at, results) in cast_slice_mut($results).iter_mut().enumerate() {
                *results = functions::$function($(Floats::of($isa, cast_slice($x)[at])),*).numbers();
                keep_loop();
            }
        } else {
            $(let $x = &$x[..$results.len()];)*
            for (at, result) in $results.iter_mut().enumerate() {
                *result = F::nearest(functions::$function($(Double::<I>::new($x[at].into())),*).0);
            }
        }
    };
}

impl<F: Float> Kernel for Arithmetic<'_, F> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        use {BinaryFn::*, UnaryFn::*};
        let Self { operation, results } = self;
        let is_f32 = const { matches!(F::TYPE, DataType::F32) };
        match operation {
            Operation::Fill(value) => results.fill(value),
            Operation::Spread(parameter) => {
                let unused = cast_slice(&[0u64; CHUNK + GRAIN]);
                parameter.apply(results, unused, |_, y| y)
            }
            Operation::WithParameter(function, x, parameter) => with_constant!(
                function,
                [Add, Sub, Mul, Div],
                parameter.apply(results, x, |x, y| binary(function, x, y))
            ),
            Operation::Unary(Exp, x) => transcendental!(isa, results = exp(x)),
            Operation::Unary(Exp2, x) => transcendental!(isa, results = exp2(x)),
            Operation::Unary(Expm1, x) => transcendental!(isa, results = expm1(x)),
            Operation::Unary(Log, x) => transcendental!(isa, results = log(x)),
            Operation::Unary(Log1p, x) => transcendental!(isa, results = log1p(x)),
            Operation::Unary(Tanh, x) => transcendental!(isa, results = tanh(x)),
            Operation::Unary(Erf, x) if is_f32 => {
                transcendental!(isa, results = f32_erf(x))
            }
            Operation::Unary(function, x) => with_constant!(
                function,
                [Neg, Abs, Round, Binade, Reciprocal, Sqrt],
                for (result, &x) in results.iter_mut().zip(x) {
                    *result = unary(function, x);
                }
            ),
            Operation::Binary(Pow, [x, y]) => transcendental!(isa, results = pow(x, y)),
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
            Operation::RoundRandomly(ty, x, words) if is_f32 => {
                let operands = cast_slice(x).iter().zip(words.as_chunks().0);
                for (results, (&x, &words)) in cast_slice_mut(results).iter_mut().zip(operands) {
                    *results = round_block_randomly(ty, Floats::of(isa, x), Words::of(isa, words))
                        .numbers();
                    keep_loop();
                }
            }
            Operation::RoundRandomly(ty, x, words) => {
                for ((result, &x), &word) in results.iter_mut().zip(x).zip(words) {
                    *result = F::nearest(round_stochastic_f64(ty, x.into(), word));
                }
            }
        }
    }
}
