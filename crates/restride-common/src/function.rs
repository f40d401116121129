//! The elementary functions that plans are made of, and that every engine's kernels compute.

use std::fmt;

use crate::DataType;

/// A function of one float. Those from `Exp` on are as exact as the engine's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "they have their usual names")]
pub enum UnaryFn {
    Neg,
    Abs,
    /// To a whole number, ties to even.
    Round,
    /// The float with the same exponent field, and no sign or mantissa.
    Binade,
    Reciprocal,
    Sqrt,
    Exp,
    Exp2,
    /// `e^x - 1`, for an `x` that is not positive.
    Expm1,
    Log,
    /// `ln(1 + x)`, for an `x` from 0 to 1.
    Log1p,
    Tanh,
    Erf,
}

impl UnaryFn {
    /// Whether it takes a series of steps on a GPU.
    pub fn is_transcendental(self) -> bool {
        matches!(self, Self::Exp | Self::Expm1 | Self::Log | Self::Log1p | Self::Tanh | Self::Erf)
    }
}

/// A function of two floats. `Pow` is as exact as the engine's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "they have their usual names")]
pub enum BinaryFn {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
}

/// A way to compare two floats. With a NaN, none holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    /// Equal.
    Eq,
    /// Less.
    Lt,
    /// Less or equal.
    Le,
}

/// One number that follows from a group's elements, in whatever order they come.
///
/// All start at 0. The maxima take floats, and compare their bits so that a NaN is the largest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reduction {
    /// The largest magnitude of any element.
    LargestMagnitude,
    /// The largest element that has no sign bit.
    LargestPositive,
    /// The largest magnitude of an element that has the sign bit.
    LargestNegative,
    /// The sum of integers of up to 32 bits, modulo 2^32.
    Sum {
        /// What each element is multiplied by.
        factor: i32,
    },
}

impl Reduction {
    /// The type that holds its result exactly, for a source of this type.
    pub fn result_type(self, src: DataType) -> DataType {
        match self {
            Self::LargestMagnitude | Self::LargestPositive | Self::LargestNegative => src,
            Self::Sum { .. } => DataType::S32,
        }
    }

    /// The type of a running result in memory.
    pub fn accumulator_type(self) -> DataType {
        self.result_type(DataType::F32)
    }
}

impl fmt::Display for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LargestMagnitude => f.write_str("the largest magnitude"),
            Self::LargestPositive => f.write_str("the largest positive element"),
            Self::LargestNegative => f.write_str("the largest magnitude of a negative element"),
            Self::Sum { factor } => write!(f, "the sum times {factor}"),
        }
    }
}
