//! The types in which kernels compute, and the functions of single numbers.

pub(super) mod arithmetic;
mod codes;
mod functions;
pub(super) mod gate;
mod real;

use std::ops::{Add, Div, Mul, Neg, Sub};

use bytemuck::Pod;
use restride_common::DataType;
use restride_common::convert::{self, Mode, convert_integer};
use restride_common::function::{BinaryFn, Test, UnaryFn};

use self::arithmetic::{Arithmetic, Operation};
use self::codes::{Decode, DecodeToOdd, Encode};
use crate::Simd;

/// What elements are decoded to: `f32`, `f64` or `i64`.
pub trait Number: Pod {
    /// The data type that has the same bits as this Rust type.
    const TYPE: DataType;

    /// The number of one code.
    fn decode(ty: DataType, code: u64) -> Self;

    /// This number's code.
    fn encode(self, ty: DataType, mode: Mode) -> u64;

    /// Decodes an array. The codes are aligned to their size.
    fn decode_all(simd: Simd, ty: DataType, codes: &[u8], values: &mut [Self]);

    /// Encodes an array. The codes are aligned to their size.
    fn encode_all(simd: Simd, ty: DataType, mode: Mode, values: &[Self], codes: &mut [u8]);
}

/// The methods of [`Number`] that take arrays.
macro_rules! array_methods {
    () => {
        fn decode_all(simd: Simd, ty: DataType, codes: &[u8], values: &mut [Self]) {
            simd.run(Decode { ty, codes, values })
        }

        fn encode_all(simd: Simd, ty: DataType, mode: Mode, values: &[Self], codes: &mut [u8]) {
            simd.run(Encode { ty, mode, values, codes })
        }
    };
}

/// A number that has arithmetic.
pub trait Float:
    Number
    + PartialOrd
    + Into<f64>
    + Neg<Output = Self>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    /// The number that is nearest to an f64.
    fn nearest(value: f64) -> Self;

    /// As [`Number::decode_all`] for s32, s64 and u64, but an integer that does not fit is [rounded
    /// to odd](convert::round_integer_to_odd).
    fn decode_all_to_odd(simd: Simd, ty: DataType, codes: &[u8], values: &mut [Self]);

    /// Fills `results` with the results of an operation.
    fn compute(simd: Simd, operation: Operation<'_, Self>, results: &mut [Self]);
}

macro_rules! float {
    ($float:ty, $ty:ident, $decode:ident, $encode:ident) => {
        impl Number for $float {
            const TYPE: DataType = DataType::$ty;

            #[inline(always)]
            fn decode(ty: DataType, code: u64) -> Self {
                convert::$decode(ty, code)
            }

            #[inline(always)]
            fn encode(self, ty: DataType, mode: Mode) -> u64 {
                convert::$encode(ty, self, mode)
            }

            array_methods!();
        }

        impl Float for $float {
            #[inline(always)]
            fn nearest(value: f64) -> Self {
                value as Self
            }

            fn decode_all_to_odd(simd: Simd, ty: DataType, codes: &[u8], values: &mut [Self]) {
                simd.run(DecodeToOdd(Decode { ty, codes, values }))
            }

            fn compute(simd: Simd, operation: Operation<'_, Self>, results: &mut [Self]) {
                simd.run(Arithmetic { operation, results })
            }
        }
    };
}

float!(f32, F32, decode_f32, encode_f32);
float!(f64, F64, decode_f64, encode_f64);

/// Conversions between integers go through `i64`. Only a u64 can be too large for that. Such a
/// value is too large for every other integer type too, so saturating it twice does no harm.
impl Number for i64 {
    const TYPE: DataType = DataType::S64;

    #[inline(always)]
    fn decode(ty: DataType, code: u64) -> Self {
        convert_integer(ty, Self::TYPE, code) as i64
    }

    #[inline(always)]
    fn encode(self, ty: DataType, _: Mode) -> u64 {
        convert_integer(Self::TYPE, ty, self as u64)
    }

    array_methods!();
}

/// A function of one number.
///
/// Most functions are computed in f64. That has over twice the precision of an f32, so the square
/// root of an f32 is still rounded correctly.
#[inline(always)]
pub fn unary<F: Float>(function: UnaryFn, x: F) -> F {
    let wide: f64 = x.into();
    F::nearest(match function {
        UnaryFn::Neg => return -x,
        UnaryFn::Reciprocal => return F::nearest(1.0) / x,
        UnaryFn::Abs => wide.abs(),
        UnaryFn::Round => wide.round_ties_even(),
        UnaryFn::Binade => {
            let exponent = F::nearest(f64::INFINITY).encode(F::TYPE, Mode::default());
            return F::decode(F::TYPE, x.encode(F::TYPE, Mode::default()) & exponent);
        }
        UnaryFn::Sqrt => wide.sqrt(),
        UnaryFn::Exp => wide.exp(),
        UnaryFn::Exp2 => wide.exp2(),
        UnaryFn::Expm1 => wide.exp_m1(),
        UnaryFn::Log => wide.ln(),
        UnaryFn::Log1p => wide.ln_1p(),
        UnaryFn::Tanh => wide.tanh(),
        UnaryFn::Erf => libm::erf(wide),
    })
}

/// A function of two numbers.
#[inline(always)]
pub fn binary<F: Float>(function: BinaryFn, x: F, y: F) -> F {
    match function {
        BinaryFn::Add => x + y,
        BinaryFn::Sub => x - y,
        BinaryFn::Mul => x * y,
        BinaryFn::Div => x / y,
        BinaryFn::Pow => F::nearest(libm::pow(x.into(), y.into())),
    }
}

/// Whether a test holds between two numbers.
#[inline(always)]
pub fn holds<F: Float>(test: Test, left: F, right: F) -> bool {
    match test {
        Test::Eq => left == right,
        Test::Lt => left < right,
        Test::Le => left <= right,
    }
}

/// Rounds a value stochastically, to the next lower or the next higher number of `ty`. The random
/// bits are those that the generator gives for `seed` and `index`.
#[inline(always)]
pub fn round_randomly<F: Float>(value: F, ty: DataType, seed: u64, index: u64) -> F {
    F::nearest(convert::round_stochastic_f64(ty, value.into(), convert::philox(seed, index)))
}
