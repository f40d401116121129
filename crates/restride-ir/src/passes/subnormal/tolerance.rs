//! Which changes to a small value leave a kernel's results as they are.
//!
//! Flushing turns a subnormal into a zero of its sign. Later operations can widen that difference,
//! but it does no harm while both values are so small that they round to the same code.

use super::Facts;
use super::magnitude::{absorbing_exponent, constant_exponent, greater_constant};
use crate::ids::Value;
use crate::op::BinaryOp::{Add, CoarseDiv, Mul, RoughAdd, RoughMul, Sub};
use crate::op::UnaryOp::{
    Abs, Erf, Exp, Expm1, Log1p, Neg, RoughExp2, RoughReciprocal, Round, Tanh,
};
use crate::op::{Conversion, Op, Type};
use crate::passes::term::Format;

/// Scales are expected between the inverse of this power of two and itself. Others are only slower.
pub(super) const MODERATE_EXPONENT: i64 = 40;
/// The transcendental functions are not exact, and an error this small is far inside their bounds.
const FUNCTION_EXPONENT: i64 = -60;

/// A value below `2^below` in magnitude may be replaced by any other such value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Tolerance {
    below: i64,
    sign: Sign,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    MustStay,
    MayChange,
}

impl Tolerance {
    /// That of a value whose every bit counts.
    pub(super) const NONE: Self = Self { below: i64::MIN / 2, sign: Sign::MustStay };
    /// The most that is granted. A larger one could let a chain of products overflow on one side.
    pub(super) const MOST: Self = Self { below: 0, sign: Sign::MayChange };

    /// The tolerance of a value that two operations read.
    pub(super) fn and(self, other: Self) -> Self {
        Self { below: self.below.min(other.below), sign: self.sign.min(other.sign) }
    }

    fn less(self, exponent: i64) -> Self {
        Self { below: self.below - exponent, ..self }
    }

    /// None unless it covers the flushing of a value of this type.
    fn covering(self, ty: Type) -> Option<Self> {
        (self.below >= Format::of(ty).least_normal_exponent()).then_some(self)
    }
}

/// What an operation needs, so that the target's own form of it stays within its result's tolerance.
pub(super) enum Need {
    /// Exact operands, and no subnormal among them or in the result.
    Exactness,
    /// Only that its float operands are within this tolerance.
    Operands(Tolerance),
    /// A product needs one factor that is exact, not subnormal and below `2^ceiling`, and the other
    /// within a tolerance.
    Factors { moderate: Value, ceiling: i64, other: Tolerance },
}

pub(super) fn need(facts: &Facts<'_>, op: &Op, result: Tolerance) -> Need {
    if let Op::Binary(Mul, x, y) = *op
        && facts.kernel.type_of(x).is_float()
    {
        let moderate = shared_factor(facts, x, y);
        let ceiling =
            constant_exponent(facts, moderate).map_or(MODERATE_EXPONENT, |x| x.max(0) + 1);
        // One more bit is for the product's rounding.
        let other = result.less(ceiling + 1).covering(facts.kernel.type_of(x));
        return other.map_or(Need::Exactness, |other| Need::Factors { moderate, ceiling, other });
    }
    of_operands(facts, op, result).map_or(Need::Exactness, Need::Operands)
}

/// The factor that is more likely a scale, so that one check of it serves many products.
pub(super) fn shared_factor(facts: &Facts<'_>, x: Value, y: Value) -> Value {
    let rank =
        |x: Value| (matches!(facts.definition(x), Some(Op::Const(..))), facts.uses[x.index()]);
    if rank(x) > rank(y) { x } else { y }
}

fn of_operands(facts: &Facts<'_>, op: &Op, result: Tolerance) -> Option<Tolerance> {
    let (Op::Unary(_, x)
    | Op::Binary(_, x, _)
    | Op::Compare(_, x, _)
    | Op::Select(_, x, _)
    | Op::Convert(_, _, x)) = *op
    else {
        return None;
    };
    let ty = Some(facts.kernel.type_of(x)).filter(|ty| ty.is_float())?;
    let stored = Format::of(ty).stored;
    let signed = |below| Tolerance { below, sign: Sign::MustStay };
    let unsigned = |below| Tolerance { below, sign: Sign::MayChange };
    let tolerance = match *op {
        Op::Select(..) | Op::Unary(Neg | Abs, _) => result,
        Op::Unary(Round, _) => signed(-2),
        Op::Unary(Exp | Expm1 | Log1p | Tanh | Erf, _) => signed(FUNCTION_EXPONENT),
        // These may flush a subnormal operand anyway.
        Op::Unary(RoughExp2 | RoughReciprocal, _) | Op::Binary(RoughAdd | RoughMul, ..) => {
            signed(Format::of(ty).least_normal_exponent())
        }
        // Its divisor is at least 2^-23, and one more bit is for its rounding.
        Op::Binary(CoarseDiv, ..) => Tolerance { sign: Sign::MustStay, ..result.less(24) },
        Op::Convert(Conversion::FloatToInt { .. }, ..) => unsigned(-2),
        // Less than half of the least code rounds to zero.
        Op::Convert(Conversion::Encode { format, .. }, ..) => {
            let (mantissa, bias) = format.mantissa_and_bias();
            signed(-1 - bias - mantissa)
        }
        Op::Convert(Conversion::Resize, Type::F32, _) => {
            let single = Format::of(Type::F32);
            signed(single.least_normal_exponent() - single.stored - 2)
        }
        Op::Compare(_, x, y) if x == y => Tolerance::MOST,
        Op::Compare(_, x, y) => unsigned(greater_constant(facts, [x, y])?),
        Op::Binary(Add | Sub, x, y) => match absorbing_exponent(facts, [x, y]) {
            Some(exponent) => unsigned(exponent - stored - 2),
            // Either the other operand absorbs a small one, or their sum is small too.
            None if result.sign == Sign::MayChange => result.less(stored + 5),
            None => return None,
        },
        _ => return None,
    };
    tolerance.and(Tolerance::MOST).covering(ty)
}
