//! Correctly rounded division, square root and multiplication, subnormals included. The target's own
//! operation gives the result for zeros, infinities and NaNs. For the first two it also gives an
//! estimate, which an integer remainder corrects.

use restride_common::grid::ROUNDER;

use super::term::{Format, Parts, Term};
use crate::op::BinaryOp::{Max, Min, MulHigh, Sar};
use crate::op::CompareOp::{Below, Eq, Lt};
use crate::op::Conversion::{SignExtend, Truncate};
use crate::op::Type::I64;
use crate::op::UnaryOp::{RoughReciprocal, Sqrt};

/// The bits of the float nearest to `digits`, or to a little more if not `exact`. There are two
/// more digits than the mantissa has, and `exponent` is the biased one of the highest.
fn assemble<'a, 'b>([digits, exact, exponent]: [Term<'a, 'b>; 3], format: Format) -> Term<'a, 'b> {
    let digits = digits.when(exact, digits | 1);
    let field = exponent.binary(Max, 1);
    let lost = (field - exponent).binary(Min, format.stored + 3);
    let (dropped, half) = (lost + 2, digits.like(2) << lost);
    let rounded = (digits + half + ((digits >> dropped) & 1) - 1) >> dropped;
    // The mantissa's hidden bit adds the last 1 to the exponent.
    let finite = ((field - 1) << format.stored) + rounded;
    finite.when(exponent.is(Lt, 2 * format.bias + 1), format.infinity())
}

pub(super) fn multiply<'a, 'b>([x, y]: [Term<'a, 'b>; 2]) -> Term<'a, 'b> {
    let (format, left, right) = (Format::of(x.ty()), Parts::of(x), Parts::of(y));
    // With these shifts the high word has two more digits than a mantissa, or three after a carry.
    let to_top = i64::from(x.ty().width()) - 1 - format.stored;
    let (first, second) = (left.mantissa << to_top, right.mantissa << 3);
    let (high, low) = (first.binary(MulHigh, second), first * second);
    let carry = high >> (format.stored + 3);
    let exact = (low | (high & carry)).is(Eq, 0);
    let exponent = left.exponent + right.exponent - format.bias + carry;
    let ours = assemble([high >> carry, exact, exponent], format);
    let native = left.scaled.when(left.ordinary, x) * right.scaled.when(right.ordinary, y);
    let magnitude = ours.when(left.ordinary & right.ordinary, native.cast() & !format.sign);
    (magnitude | (left.sign ^ right.sign)).cast()
}

pub(super) fn divide<'a, 'b>([x, y]: [Term<'a, 'b>; 2]) -> Term<'a, 'b> {
    let (format, top, bottom) = (Format::of(x.ty()), Parts::of(x), Parts::of(y));
    let (word, extra) = (top.mantissa.ty(), format.stored + 2);
    let smaller = top.mantissa.is(Lt, bottom.mantissa);
    let dividend = (top.mantissa << (extra + 1)).when(smaller, top.mantissa << extra);
    let native = top.scaled.when(top.ordinary, x) / bottom.scaled.when(bottom.ordinary, y);
    let estimate = (native * 2.0).when(smaller, native) * 2f64.powi(extra as i32);
    let estimate = estimate.to_nearest_integer(word);
    // The products wrap, but their small differences do not.
    let remainder = |digits| dividend - bottom.mantissa * digits;
    let error = remainder(estimate).to_float(x.ty()) / bottom.mantissa.to_float(x.ty());
    let nearest = estimate + error.to_nearest_integer(word);
    let digits = (nearest - 1).when(remainder(nearest).is(Lt, 0), nearest);
    let exponent = top.exponent - bottom.exponent + format.bias;
    let exponent = (exponent - 1).when(smaller, exponent);
    let ours = assemble([digits, remainder(nearest).is(Eq, 0), exponent], format);
    let magnitude = ours.when(top.ordinary & bottom.ordinary, native.cast() & !format.sign);
    (magnitude | (top.sign ^ bottom.sign)).cast()
}

/// Whether two `F32`s are so far from the ends of the range that their quotient is a normal float.
pub(super) fn are_moderate<'a, 'b>([x, y]: [Term<'a, 'b>; 2]) -> Term<'a, 'b> {
    let Format { stored, bias, .. } = Format::of(x.ty());
    // The shift drops the sign. The exponents may be from -62 to 61.
    let is_moderate = |x: Term<'a, 'b>| {
        ((x.cast() << 1) - ((bias - 62) << (stored + 1))).is(Below, 124i64 << (stored + 1))
    };
    is_moderate(x) & is_moderate(y)
}

/// As [`divide`] for operands that [are moderate](are_moderate), in a third of the steps.
pub(super) fn divide_moderate<'a, 'b>([x, y]: [Term<'a, 'b>; 2]) -> Term<'a, 'b> {
    let Format { stored, bias, .. } = Format::of(x.ty());
    let (hidden, one) = (1i64 << stored, bias << stored);
    let [top, bottom] = [x, y].map(|own| own.cast() & (hidden - 1));
    // Doubling a smaller dividend puts the quotient of the mantissas between 1 and 2.
    let doubled = top.like(1).when(top.is(Lt, bottom), 0);
    let (dividend, divisor) = ((top | hidden) << (doubled + stored), bottom | hidden);
    let inverse = (bottom | one).cast().unary(RoughReciprocal);
    let estimate = (((top | one) + (doubled << stored)).cast() * inverse).cast() - (one - hidden);

    // The products wrap, but their small differences do not. No quotient lies on a tie.
    let remainder = |digits| dividend - divisor * digits;
    let error = remainder(estimate).to_float(x.ty()) * inverse;
    let floor = error.times_plus(1.0 / hidden as f64, -0.5) + f64::from(ROUNDER);
    let below = estimate + floor.cast() - i64::from(ROUNDER.to_bits());
    let digits = (below + 1).when(divisor.is(Lt, remainder(below) << 1), below);
    // This subtracts the exponents, and the signs with them. The hidden bit adds the last 1.
    let exponent = (x.cast() - top) - (y.cast() - bottom) - (doubled << stored) + (one - hidden);
    (exponent + digits).cast()
}

/// A [`CoarseDiv`](crate::BinaryOp::CoarseDiv), given the divisor's correctly rounded reciprocal.
///
/// It starts from the number of 12 bits that is nearest to an estimate. That has exact products with
/// both halves of the divisor, so its remainder is exact wherever it is small enough to matter.
pub(super) fn divide_coarsely<'a, 'b>([x, y, reciprocal]: [Term<'a, 'b>; 3]) -> Term<'a, 'b> {
    const UPPER_12_BITS: i64 = -1 << 12;
    let y_high = (y.cast() & UPPER_12_BITS).cast();
    let y_low = y - y_high;
    // The correction must pass half of the last place exactly if the true one does. That holds for a
    // factor whose rounded product is above 1 with each float above the divisor, and with no other.
    let is_enough = x.like(1.0).is(Lt, (y.cast() + 1).cast() * reciprocal);
    let factor = reciprocal.when(is_enough, (reciprocal.cast() + 1).cast());

    let estimate = x * reciprocal;
    let near = ((estimate.cast() + (1 << 11)) & UPPER_12_BITS).cast();
    // In this order the steps keep the sign of a zero.
    let excess = (near * y_high - x) + near * y_low;
    let quotient = near - excess * factor;
    // An infinity or a zero divisor makes a NaN of that, and then the estimate is right.
    quotient.when(quotient.is(Eq, quotient), estimate)
}

pub(super) fn square_root<'a, 'b>([x]: [Term<'a, 'b>; 1]) -> Term<'a, 'b> {
    let format @ Format { stored, bias, .. } = Format::of(x.ty());
    let Parts { sign, ordinary, mantissa, exponent, scaled } = Parts::of(x);
    let (doubled, parity) = (exponent + bias, (exponent + bias) & 1);
    let operand = ((scaled.cast() + (parity << stored)) | sign).cast();
    let native = operand.when(ordinary, x).unary(Sqrt);
    let estimate = native * 2f64.powi(stored as i32 + 2);
    let square = (mantissa << parity).convert(SignExtend, I64) << (stored + 4);
    let remainder = |root: Term<'a, 'b>| square - root * root;
    let first = estimate.to_nearest_integer(I64);
    let error = remainder(first).to_float(x.ty()) / (estimate * 2.0);
    let nearest = first + error.to_nearest_integer(I64);
    let digits = (nearest - 1).when(remainder(nearest).is(Lt, 0), nearest);
    let (digits, exact) = (digits.convert(Truncate, sign.ty()), remainder(nearest).is(Eq, 0));
    let ours = assemble([digits, exact, doubled.binary(Sar, 1)], format);
    ours.cast().when(ordinary & sign.is(Eq, 0), native)
}
