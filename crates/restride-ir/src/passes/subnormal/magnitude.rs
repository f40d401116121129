//! How close to zero a float can come without being zero.

use super::Facts;
use crate::ids::Value;
use crate::op::BinaryOp::{Add, Mul, Sub};
use crate::op::{Conversion, Op, Type, UnaryOp};
use crate::passes::term::Format;

/// The least exponent of a value that is always zero. Sums of a few of these do not overflow.
const ALWAYS_ZERO: i64 = 1 << 20;

/// An exponent `e` for which a value is either zero or at least `2^e` in magnitude, given the same
/// for its operands. It means nothing for a value that is no float.
pub(super) fn least_exponent(facts: &Facts<'_>, value: Value, known: impl Fn(Value) -> i64) -> i64 {
    let format = Format::of(facts.kernel.type_of(value));
    let any = format.least_normal_exponent() - format.stored;
    let found = match facts.definition(value) {
        Some(&Op::Const(ty, bits)) if ty.is_float() => match bits & !format.sign as u64 {
            0 => ALWAYS_ZERO,
            _ => constant_exponent(facts, value).unwrap_or(any),
        },
        Some(&Op::Convert(Conversion::IntToFloat { .. }, ..) | &Op::Unary(UnaryOp::Round, _)) => 0,
        Some(&Op::Convert(Conversion::Decode(small), ..)) => {
            let (mantissa, bias) = small.mantissa_and_bias();
            1 - bias - mantissa
        }
        Some(
            &Op::Convert(Conversion::Resize, _, x) | &Op::Unary(UnaryOp::Neg | UnaryOp::Abs, x),
        ) => known(x),
        Some(&Op::Select(_, x, y)) => known(x).min(known(y)),
        Some(&Op::Binary(Mul, x, y)) => known(x) + known(y),
        // What is left of a sum that cancels is a multiple of its operands' last bits.
        Some(&Op::Binary(Add | Sub, x, y)) => match absorbing_exponent(facts, [x, y]) {
            Some(exponent) => exponent - 1 - format.stored,
            None => known(x).min(known(y)) - format.stored,
        },
        _ => any,
    };
    found.clamp(any, ALWAYS_ZERO)
}

pub(super) fn may_be_subnormal(facts: &Facts<'_>, value: Value) -> bool {
    facts.least_exponent(value) < Format::of(facts.kernel.type_of(value)).least_normal_exponent()
}

/// The exponent of a float constant that is neither zero nor subnormal.
pub(super) fn constant_exponent(facts: &Facts<'_>, value: Value) -> Option<i64> {
    let &Op::Const(ty @ (Type::F32 | Type::F64), bits) = facts.definition(value)? else {
        return None;
    };
    let Format { stored, bias, sign } = Format::of(ty);
    let field = (bits as i64 & !sign) >> stored;
    (field > 0).then_some(field - bias)
}

/// The greater exponent of those operands that are such constants.
pub(super) fn greater_constant(facts: &Facts<'_>, operands: [Value; 2]) -> Option<i64> {
    operands.into_iter().filter_map(|x| constant_exponent(facts, x)).max()
}

/// The exponent of an operand that is a constant so large that adding a subnormal leaves it as it is.
pub(super) fn absorbing_exponent(facts: &Facts<'_>, operands: [Value; 2]) -> Option<i64> {
    let format = Format::of(facts.kernel.type_of(operands[0]));
    greater_constant(facts, operands).filter(|&exponent| exponent >= format.absorbing_exponent())
}

/// Whether the target's own operation gives the exact result, for operands of these least exponents.
/// Divisions, roots and conversions always do, since they are rewritten anyway.
pub(super) fn is_safe(facts: &Facts<'_>, op: &Op, known: impl Fn(Value) -> i64) -> bool {
    let (Op::Binary(Add | Sub | Mul, x, y) | Op::Compare(_, x, y)) = *op else { return true };
    let ty = facts.kernel.type_of(x);
    if !ty.is_float() {
        return true;
    }
    let format = Format::of(ty);
    let (least, normal) = (known(x).min(known(y)), format.least_normal_exponent());
    match op {
        Op::Binary(Mul, ..) => least >= normal && known(x) + known(y) >= normal,
        Op::Binary(..) => {
            least >= normal + format.stored || absorbing_exponent(facts, [x, y]).is_some()
        }
        // A subnormal and a zero compare alike with any normal number.
        _ => least >= normal || x == y || greater_constant(facts, [x, y]).is_some(),
    }
}
