//! Correctly rounded `F32` division and square root, in integer arithmetic. Zeros, infinities and
//! NaNs are left to the target's own operation, which is exact for them.

use crate::builder::Builder;
use crate::kernel::Value;
use crate::op::BinaryOp::{Add, And, Div, Max, Min, Mul, Or, Sar, Shl, Shr, Sub, Xor};
use crate::op::CompareOp::{Below, Eq, Lt};
use crate::op::Conversion::{Bitcast, FloatToInt, IntToFloat, Truncate, ZeroExtend};
use crate::op::Type::{F32, I32, I64};
use crate::op::UnaryOp;

const INFINITY: i64 = 0x7f80_0000;
const HIDDEN_BIT: i64 = 1 << 23;

/// A float's magnitude as `mantissa * 2^(exponent - 150)`, with bit 23 of the mantissa set.
struct Parts {
    bits: Value,
    /// Whether it is finite and not zero.
    ordinary: Value,
    mantissa: Value,
    exponent: Value,
}

fn parts(b: &mut Builder, x: Value) -> Parts {
    let bits = b.convert(Bitcast, I32, x);
    let magnitude = b.binary_imm(And, bits, i32::MAX.into());
    let before = b.binary_imm(Sub, magnitude, 1);
    let ordinary = b.compare_imm(Below, before, INFINITY - 1);
    // A subnormal's bits count steps of 2^-149, and converting that count normalizes it.
    let steps = b.convert(IntToFloat { signed: true }, F32, magnitude);
    let steps = b.convert(Bitcast, I32, steps);
    let normalized = b.binary_imm(Sub, steps, 149 << 23);
    let is_subnormal = b.compare_imm(Lt, magnitude, HIDDEN_BIT);
    let normal = b.select(is_subnormal, normalized, magnitude);
    let fraction = b.binary_imm(And, normal, HIDDEN_BIT - 1);
    let mantissa = b.binary_imm(Or, fraction, HIDDEN_BIT);
    let exponent = b.binary_imm(Sar, normal, 23);
    Parts { bits, ordinary, mantissa: b.convert(ZeroExtend, I64, mantissa), exponent }
}

/// The bits of the float nearest to `digits * 2^(exponent - 152)`, or a little more if not `exact`.
/// Bit 25 of `digits` is its highest.
fn assemble(b: &mut Builder, digits: Value, exact: Value, exponent: Value) -> Value {
    let digits = b.convert(Truncate, I32, digits);
    let sticky = b.binary_imm(Or, digits, 1);
    let digits = b.select(exact, digits, sticky);
    let field = b.binary_imm(Max, exponent, 1);
    let lost = b.binary(Sub, field, exponent);
    let lost = b.binary_imm(Min, lost, 26);
    let (dropped, two) = (b.binary_imm(Add, lost, 2), b.int(I32, 2));
    let half = b.binary(Shl, two, lost);
    let kept = b.binary(Shr, digits, dropped);
    let odd = b.binary_imm(And, kept, 1);
    let biased = b.binary(Add, digits, half);
    let biased = b.binary(Add, biased, odd);
    let biased = b.binary_imm(Sub, biased, 1);
    let rounded = b.binary(Shr, biased, dropped);
    // The mantissa's hidden bit adds the last 1 to the exponent.
    let field = b.binary_imm(Sub, field, 1);
    let field = b.binary_imm(Shl, field, 23);
    let finite = b.binary(Add, field, rounded);
    let (in_range, infinity) = (b.compare_imm(Lt, exponent, 255), b.int(I32, INFINITY));
    b.select(in_range, finite, infinity)
}

pub(super) fn divide(b: &mut Builder, x: Value, y: Value) -> Value {
    let (top, bottom) = (parts(b, x), parts(b, y));
    let smaller = b.compare(Lt, top.mantissa, bottom.mantissa);
    let (far, near) = (b.binary_imm(Shl, top.mantissa, 26), b.binary_imm(Shl, top.mantissa, 25));
    let dividend = b.select(smaller, far, near);
    let digits = b.binary(Div, dividend, bottom.mantissa);
    let product = b.binary(Mul, digits, bottom.mantissa);
    let exact = b.compare(Eq, product, dividend);
    let difference = b.binary(Sub, top.exponent, bottom.exponent);
    let (lower, upper) = (b.binary_imm(Add, difference, 126), b.binary_imm(Add, difference, 127));
    let exponent = b.select(smaller, lower, upper);
    let magnitude = assemble(b, digits, exact, exponent);
    let signs = b.binary(Xor, top.bits, bottom.bits);
    let sign = b.binary_imm(And, signs, 1 << 31);
    let bits = b.binary(Or, magnitude, sign);
    let (ours, native) = (b.convert(Bitcast, F32, bits), b.binary(Div, x, y));
    let ordinary = b.binary(And, top.ordinary, bottom.ordinary);
    b.select(ordinary, ours, native)
}

pub(super) fn square_root(b: &mut Builder, x: Value) -> Value {
    let Parts { bits, ordinary, mantissa, exponent } = parts(b, x);
    let doubled = b.binary_imm(Add, exponent, 127);
    let parity = b.binary_imm(And, doubled, 1);
    let parity = b.convert(ZeroExtend, I64, parity);
    let square = b.binary_imm(Shl, mantissa, 27);
    let square = b.binary(Shl, square, parity);
    let estimate = b.convert(IntToFloat { signed: true }, F32, square);
    let estimate = b.unary(UnaryOp::Sqrt, estimate);
    let estimate = b.convert(FloatToInt { signed: true, toward_zero: true }, I64, estimate);
    // One Newton step from an estimate this close gives the root's floor, or one more.
    let quotient = b.binary(Div, square, estimate);
    let sum = b.binary(Add, estimate, quotient);
    let root = b.binary_imm(Shr, sum, 1);
    let (reached, less) = (b.binary(Mul, root, root), b.binary_imm(Sub, root, 1));
    let (too_large, exact) = (b.compare(Lt, square, reached), b.compare(Eq, square, reached));
    let digits = b.select(too_large, less, root);
    let exponent = b.binary_imm(Shr, doubled, 1);
    let ours = assemble(b, digits, exact, exponent);
    let (ours, native) = (b.convert(Bitcast, F32, ours), b.unary(UnaryOp::Sqrt, x));
    let positive = b.compare_imm(Below, bits, 1 << 31);
    let ordinary = b.binary(And, ordinary, positive);
    b.select(ordinary, ours, native)
}
