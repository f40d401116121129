//! The element-wise program: what happens to a value between its source and its destination.
//!
//! Every engine runs these same elementary steps, which is what makes their bits agree.

use restride_common::DataType;

/// How a piece computes a destination element.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Program {
    /// The source's bits.
    Copy,
    /// The source's integer, saturated to the destination's range.
    Integer,
    /// Floating-point arithmetic.
    Float(FloatProgram),
}

/// Floating-point steps, then a conversion to the destination's type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FloatProgram {
    /// Whether the steps are in f64 and not f32.
    pub double: bool,
    /// Whether the source is an integer that is rounded to odd as it is read, so that its
    /// conversion to the destination's type rounds only once. Such a program reads nothing else.
    pub source_to_odd: bool,
    /// The steps. Each names earlier ones by their position, and the last one is the result.
    pub nodes: Vec<Node>,
    /// Whether an integer destination is rounded toward zero.
    pub toward_zero: bool,
    /// Whether an fp8 destination saturates.
    pub saturate_fp8: bool,
    /// For stochastic rounding, which of [`Piece::scalars`](crate::Piece::scalars) is the seed.
    pub seed: Option<usize>,
}

impl FloatProgram {
    /// Whether a conversion to or from this type computes in f64.
    pub fn needs_double(ty: DataType) -> bool {
        matches!(ty, DataType::F64 | DataType::U32 | DataType::S64 | DataType::U64)
    }

    /// Whether a plain conversion could round twice: to the f32 or f64 that it computes in, and
    /// again to the destination. Other integers fit that float, and other floats are either that
    /// float itself or overflow long before it loses a bit. An e8m0 is defined by the nearest f32.
    pub(crate) fn could_round_twice(from: DataType, to: DataType) -> bool {
        use DataType::{Bf16, E8m0, F32, S32, S64, U64};
        matches!((from, to), (S32, Bf16) | (S64 | U64, F32 | Bf16 | E8m0))
    }
}

/// One step, rounded to nearest even.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// The element of one of [`Piece::inputs`](crate::Piece::inputs). The numbers past those are
    /// the measures of a [`Search`](crate::Search).
    Input(usize),
    /// One of [`Piece::scalars`](crate::Piece::scalars), which holds the bits of an f64.
    Scalar(usize),
    /// The f64 with these bits.
    Const(u64),
    /// A function of one step.
    Unary(UnaryFn, usize),
    /// A function of two steps.
    Binary(BinaryFn, usize, usize),
    /// `then` if `left test right` holds, else `otherwise`.
    #[allow(missing_docs, reason = "the line above names each field")]
    Select { test: Test, left: usize, right: usize, then: usize, otherwise: usize },
}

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
    Expm1,
    Log,
    Log1p,
    Tanh,
    Erf,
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

/// A comparison, which a NaN fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    /// Equal.
    Eq,
    /// Less.
    Lt,
    /// Less or equal.
    Le,
}
