//! Conversions of the small floats in integer arithmetic. None needs an `F32` subnormal.

use super::term::Term;
use crate::builder::Builder;
use crate::ids::Value;
use crate::op::BinaryOp::{Add, And, Max, Min, Or, Sar, Shl, Shr, Sub};
use crate::op::CompareOp::{Eq, Lt, Ne};
use crate::op::Conversion::{Bitcast, Decode};
use crate::op::Type::{F32, I32};
use crate::op::{SmallFloat, UnaryOp};

const INFINITY: i64 = 0x7f80_0000;

/// The least magnitude code that is not a finite number, and the code that a NaN gets.
fn special_codes(format: SmallFloat) -> (i64, i64) {
    match format {
        SmallFloat::F16 => (0x7c00, 0x7e00),
        SmallFloat::Bf16 => (0x7f80, 0x7fc0),
        SmallFloat::E4m3 => (0x7f, 0x7f),
        SmallFloat::E5m2 => (0x7c, 0x7e),
        SmallFloat::E2m1 => (8, 0),
    }
}

pub(super) fn decode(b: &mut Builder, format: SmallFloat, code: Value) -> Value {
    let ((mantissa, bias), bits) = (format.mantissa_and_bias(), format.bits());
    let on_top = b.binary_imm(Shl, code, 32 - bits);
    if format == SmallFloat::Bf16 {
        return b.convert(Bitcast, F32, on_top);
    }
    let magnitude = b.binary_imm(And, code, (1 << (bits - 1)) - 1);
    let aligned = b.binary_imm(Shl, magnitude, 23 - mantissa);
    let normal = b.binary_imm(Add, aligned, (127 - bias) << 23);
    // That has a hidden bit, which a subnormal lacks. Twice it, less the least normal number, is a
    // subnormal's value, and is no less than a normal one's.
    let (size, least) =
        (b.convert(Bitcast, F32, normal), b.constant(F32, ((128 - bias) << 23) as u64));
    let twice = b.binary(Add, size, size);
    let subnormal = b.binary(Sub, twice, least);
    let subnormal = b.convert(Bitcast, I32, subnormal);
    let finite = b.binary(Min, normal, subnormal);
    let special = b.binary_imm(Or, aligned, INFINITY);
    let is_finite = b.compare_imm(Lt, magnitude, special_codes(format).0);
    let unsigned = b.select(is_finite, finite, special);
    let sign = b.binary_imm(And, on_top, 1 << 31);
    let signed = b.binary(Or, unsigned, sign);
    b.convert(Bitcast, F32, signed)
}

/// Decodes a format of 8 bits or fewer with the target's decoding of f16, which takes half as many steps.
/// The code's fields go to those of an f16, whose subnormals then line up with the format's own.
pub(super) fn decode_as_f16<'a, 'b>(format: SmallFloat, code: Term<'a, 'b>) -> Term<'a, 'b> {
    let ((mantissa, bias), bits) = (format.mantissa_and_bias(), format.bits());
    let (half_mantissa, half_bias) = SmallFloat::F16.mantissa_and_bias();
    let (gained, magnitudes) = (half_mantissa - mantissa, (1 << (bits - 1)) - 1);
    // The shift down copies the sign into the f16's sign bit.
    let spread = (code << (32 - bits)).binary(Sar, 32 - bits - gained);
    let half = (spread & (0x8000 | magnitudes << gained)).convert(Decode(SmallFloat::F16), F32);
    if bias == half_bias {
        return half;
    }
    let number = half * 2f64.powi((half_bias - bias) as i32);
    match format {
        // Its last code would be 480, but stands for NaN.
        SmallFloat::E4m3 => number.when(number.unary(UnaryOp::Abs).is(Lt, 480.0), f64::NAN),
        _ => number,
    }
}

/// For the formats of 8 and 16 bits.
pub(super) fn encode(b: &mut Builder, format: SmallFloat, saturate: bool, x: Value) -> Value {
    let ((mantissa, bias), bits) = (format.mantissa_and_bias(), format.bits());
    let ((special, nan), dropped) = (special_codes(format), 23 - mantissa);
    let (raw, is_nan) = (b.convert(Bitcast, I32, x), b.compare(Ne, x, x));
    if format == SmallFloat::Bf16 {
        let (code, nan) = (round_off(b, raw, dropped), b.int(I32, nan));
        return b.select(is_nan, nan, code);
    }
    let saturates = bits == 8 && saturate;
    let largest = ((special - i64::from(saturates)) << dropped) + ((127 - bias) << 23);
    let (size, largest) = (b.unary(UnaryOp::Abs, x), b.constant(F32, largest as u64));
    let is_below = b.compare(Lt, size, largest);
    let size = b.select(is_below, size, largest);
    let magnitude = b.convert(Bitcast, I32, size);
    let exponent = b.binary_imm(And, magnitude, INFINITY);
    let exponent = b.binary_imm(Max, exponent, (128 - bias) << 23);
    // The anchor's last bit has the weight of the result's, so the sum rounds and counts the steps. Its
    // low bits also take the format's bias off.
    let low_bits = (1 << (bits - 1)) - 1;
    let anchor =
        b.binary_imm(Add, exponent, (dropped << 23) + ((bias - 128) << mantissa & low_bits));
    let anchor = b.convert(Bitcast, F32, anchor);
    let sum = b.binary(Add, size, anchor);
    // The code is put together in the top bits, where the sign already is. A GPU has the fewest units
    // for logic and right shifts, and this way needs the fewest of those.
    let (steps, below_code) = (b.convert(Bitcast, I32, sum), 32 - bits);
    let (steps, binade) =
        (b.binary_imm(Shl, steps, below_code), b.binary_imm(Shl, exponent, below_code - dropped));
    let unsigned = b.binary(Add, steps, binade);
    let (unsigned, sign) =
        (b.binary_imm(And, unsigned, i32::MAX.into()), b.binary_imm(And, raw, 1 << 31));
    let (code, nan) = (b.binary(Or, unsigned, sign), b.int(I32, nan << below_code));
    let code = b.select(is_nan, nan, code);
    b.binary_imm(Shr, code, below_code)
}

/// The code of a magnitude `x` is the least of `2x`, `x + 2`, `x / 2 + 4` and 7, rounded. Floats do
/// most of the work, since a GPU has more units for them.
pub(super) fn encode_e2m1<'a, 'b>([x]: [Term<'a, 'b>; 1]) -> Term<'a, 'b> {
    // From here on the floats are the integers, and their low bits count along.
    const WHOLE: f32 = (1 << 23) as f32;
    let (size, whole) = (x.unary(UnaryOp::Abs), f64::from(WHOLE));
    let lines = [size * 2.0 + whole, size + (whole + 2.0), size * 0.5 + (whole + 4.0)];
    let greatest = x.cast().like(i64::from((WHOLE + 7.0).to_bits()));
    let least = lines.into_iter().fold(greatest, |least, line| line.cast().binary(Min, least));
    (least | ((x.cast() >> 28) & 8)).when(x.is(Eq, x), 0) & 15
}

/// Drops low bits, rounding to nearest even.
fn round_off(b: &mut Builder, bits: Value, dropped: i64) -> Value {
    let kept = b.binary_imm(Shr, bits, dropped);
    let odd = b.binary_imm(And, kept, 1);
    let biased = b.binary_imm(Add, bits, (1 << (dropped - 1)) - 1);
    let biased = b.binary(Add, biased, odd);
    b.binary_imm(Shr, biased, dropped)
}

/// Narrows an `F64` to an odd mantissa when inexact, so that a later rounding is the only one.
/// `nearest` is the nearest `F32`, and `back` is that as an `F64`.
pub(super) fn round_to_odd(b: &mut Builder, x: Value, nearest: Value, back: Value) -> Value {
    let (size, back_size) = (b.unary(UnaryOp::Abs, x), b.unary(UnaryOp::Abs, back));
    let (went_up, inexact) = (b.compare(Lt, size, back_size), b.compare(Ne, x, back));
    let bits = b.convert(Bitcast, I32, nearest);
    let lower = b.binary_imm(Sub, bits, 1);
    let truncated = b.select(went_up, lower, bits);
    let odd = b.binary_imm(Or, truncated, 1);
    let bits = b.select(inexact, odd, truncated);
    b.convert(Bitcast, F32, bits)
}
