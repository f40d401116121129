//! Operations on each element between the source's scale and the destination's.

use crate::{DataType, MemoryDesc};

/// An operation on the value `v` of each element. Its tensors have the destination's rank, and
/// are broadcast along their dims of size 1.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "a chain is short, and boxes would show in the API")]
pub enum PostOp {
    /// `v + scale * (old - zero_point)`, where `old` is what the destination held.
    Sum {
        /// The factor of the old value.
        scale: f32,
        /// What is taken from the old value first.
        zero_point: i32,
        /// Reads the old bits as another type of the same width.
        data_type: Option<DataType>,
    },
    /// A function of `v` alone.
    Eltwise(Eltwise),
    /// `v op y`, where `y` comes from a tensor.
    Binary(Binary, MemoryDesc),
    /// `v` where the condition is not zero, else the other tensor's element.
    Select {
        /// The tensor whose elements replace `v`.
        other: MemoryDesc,
        /// The tensor that chooses.
        condition: MemoryDesc,
    },
    /// `v > 0 ? v : w * v`, where `w` comes from a tensor.
    Prelu(MemoryDesc),
}

impl PostOp {
    /// Adds `scale` times what the destination held.
    pub fn sum(scale: f32) -> Self {
        Self::Sum { scale, zero_point: 0, data_type: None }
    }
}

/// A function of one value `x`. Those marked inexact may differ between engines in the last bits.
///
/// The usual `alpha` is 0 for `Relu`, and 1 for `Elu`, `SoftRelu` and `Swish`. The usual
/// `HardSigmoid` and `HardSwish` have an `alpha` of 1/6 and a `beta` of 1/2.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's formula says what alpha and beta are")]
pub enum Eltwise {
    /// `x > 0 ? x : alpha * x`.
    Relu { alpha: f32 },
    /// `alpha * x + beta`.
    Linear { alpha: f32, beta: f32 },
    /// `y > beta ? beta : y`, where `y = x > alpha ? x : alpha`. It needs `alpha <= beta`.
    Clip { alpha: f32, beta: f32 },
    /// `|x|`.
    Abs,
    /// `x * x`.
    Square,
    /// The square root.
    Sqrt,
    /// The nearest whole number, ties to even.
    Round,
    /// `y <= 0 ? 0 : y >= 1 ? 1 : y`, where `y = alpha * x + beta`.
    HardSigmoid { alpha: f32, beta: f32 },
    /// `x * HardSigmoid(x)`.
    HardSwish { alpha: f32, beta: f32 },
    /// `x > 0 ? x : alpha * (e^x - 1)`; inexact.
    Elu { alpha: f32 },
    /// The hyperbolic tangent; inexact.
    Tanh,
    /// `e^x`; inexact.
    Exp,
    /// The natural logarithm; inexact.
    Log,
    /// `1 / (1 + e^-x)`; inexact.
    Logistic,
    /// `ln(1 + e^(alpha * x)) / alpha`, or `x` once `alpha * x >= 88.7228`; inexact.
    SoftRelu { alpha: f32 },
    /// `x * Logistic(alpha * x)`; inexact.
    Swish { alpha: f32 },
    /// `x * tanh(ln(1 + e^x))`; inexact.
    Mish,
    /// `x / 2 * (1 + tanh(sqrt(2 / pi) * x * (1 + 0.044715 * x * x)))`; inexact.
    GeluTanh,
    /// `x / 2 * (1 + erf(x / sqrt(2)))`; inexact.
    GeluErf,
    /// `alpha * x^beta`; inexact.
    Pow { alpha: f32, beta: f32 },
}

/// An operation on a value `v` and a tensor's element `y`. Comparisons give 1 or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Binary {
    /// `v + y`.
    Add,
    /// `v - y`.
    Sub,
    /// `v * y`.
    Mul,
    /// `v / y`.
    Div,
    /// `v < y ? v : y`.
    Min,
    /// `v > y ? v : y`.
    Max,
    /// `v >= y`.
    Ge,
    /// `v > y`.
    Gt,
    /// `v <= y`.
    Le,
    /// `v < y`.
    Lt,
    /// `v == y`.
    Eq,
    /// `v != y`.
    Ne,
}
