//! The transcendental functions from additions and multiplications, to a few units in the last
//! place. A division that is not correctly rounded is good enough for them. In `F32`, the functions
//! that activations are made of also use the target's own exponential and reciprocal.

use std::f64::consts::{LN_2, LOG2_E, PI, SQRT_2};

use super::term::{Format, Parts, Term};
use crate::op::BinaryOp::RoughMul;
use crate::op::CompareOp::{Below, Eq, Lt, Ne};
use crate::op::Type::F32;
use crate::op::UnaryOp::{self, Abs, Neg, RoughExp2, RoughReciprocal, Round};

/// `ln 2` in two parts. The first has so few bits that its products with exponents are exact.
const LN_2_HIGH: f64 = 0.693_359_375;
const LN_2_LOW: f64 = -2.121_944_400_546_905_8e-4;

/// Adding this to an `F32` rounds it to a whole number, and leaves that in the lowest bits with the exponent's bias.
const ROUNDER: f64 = (3 << 22 | 127) as f64;

/// The rewrite of a function of one value, if it is one of these.
pub(super) fn unary(op: UnaryOp) -> Option<for<'a, 'b> fn([Term<'a, 'b>; 1]) -> Term<'a, 'b>> {
    Some(match op {
        UnaryOp::Exp => {
            |[x]| if x.ty() == F32 { single_exp(x) } else { exponentials(x, x.like(0.0)).0 }
        }
        UnaryOp::Expm1 => |[x]| if x.ty() == F32 { single_expm1(x) } else { expm1(x) },
        UnaryOp::Log => |[x]| log(x),
        UnaryOp::Log1p => |[x]| log1p(x),
        UnaryOp::Tanh => |[x]| if x.ty() == F32 { single_tanh(x) } else { double_tanh(x) },
        UnaryOp::Erf => |[x]| if x.ty() == F32 { single_erf(x) } else { double_erf(x) },
        _ => return None,
    })
}

fn by_width<T>(x: Term<'_, '_>, single: T, double: T) -> T {
    if x.ty() == F32 { single } else { double }
}

fn polynomial<'a, 'b>(x: Term<'a, 'b>, lowest_first: impl Iterator<Item = f64>) -> Term<'a, 'b> {
    let coefficients: Vec<f64> = lowest_first.collect();
    let (&highest, rest) = coefficients.split_last().expect("a series has terms");
    rest.iter().rfold(x.like(highest), |sum, &coefficient| sum.times_plus(x, coefficient))
}

/// `|x|`, but no more than `limit`. A NaN stays.
fn size_up_to<'a, 'b>(x: Term<'a, 'b>, limit: f64) -> Term<'a, 'b> {
    x.like(limit).when(x.like(limit).is(Lt, x.unary(Abs)), x.unary(Abs))
}

fn with_sign_of<'a, 'b>(size: Term<'a, 'b>, x: Term<'a, 'b>) -> Term<'a, 'b> {
    (size.unary(Abs).cast() | (x.cast() & Format::of(x.ty()).sign)).cast()
}

/// `x`, but the least normal float of its sign for a subnormal, which a target may take for zero.
fn as_normal<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    let Format { stored, sign, .. } = Format::of(x.ty());
    let is_subnormal = ((x.cast() & !sign) - 1).is(Below, (1i64 << stored) - 1);
    ((x.cast() & sign) | (1i64 << stored)).when(is_subnormal, x.cast()).cast()
}

/// A quotient to a few units in the last place. It may be 0 if the divisor is huge.
fn quotient<'a, 'b>(x: Term<'a, 'b>, y: Term<'a, 'b>) -> Term<'a, 'b> {
    if x.ty() == F32 { x * y.unary(RoughReciprocal) } else { x / y }
}

/// The upper half of the mantissa. A product of two such floats is exact.
fn upper_half<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    (x.cast() & (-1i64 << (Format::of(x.ty()).stored / 2 + 1))).cast()
}

/// `e^(x + low)`, and that less 1.
fn exponentials<'a, 'b>(x: Term<'a, 'b>, low: Term<'a, 'b>) -> (Term<'a, 'b>, Term<'a, 'b>) {
    let Format { stored, bias, .. } = Format::of(x.ty());
    let limit = (bias + stored + 4) as f64 * LN_2;
    let (x, low) =
        (with_sign_of(size_up_to(x, limit), x), low.when(x.unary(Abs).is(Lt, limit), 0.0));
    let n = ((x + low) * LOG2_E).unary(Round);
    let r = (x - n * LN_2_HIGH) + (low - n * LN_2_LOW);
    let inverse_factorials = (2..by_width(x, 8, 14)).scan(1.0, |term, k| {
        *term /= f64::from(k);
        Some(*term)
    });
    let small = r + r * r * polynomial(r, inverse_factorials);
    // The addition leaves the biased exponent in the lowest bits. `2^n` itself may be out of range.
    let power = |n: Term<'a, 'b>| ((n + ((1i64 << stored) + bias) as f64).cast() << stored).cast();
    let half = (n * 0.5).unary(Round);
    let whole = (small + 1.0) * power(half) * power(n - half);
    (whole, small.when(n.is(Eq, 0.0), whole - 1.0))
}

fn expm1<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    with_sign_of(exponentials(x, x.like(0.0)).1, x)
}

/// An ordinary float's magnitude as `(1 + f) * 2^e`, with `f` as near to 0 as it can be.
#[derive(Clone, Copy)]
struct Reduced<'a, 'b> {
    f: Term<'a, 'b>,
    e: Term<'a, 'b>,
    /// `ln(1 + f)` is twice the inverse hyperbolic tangent of this.
    s: Term<'a, 'b>,
}

impl<'a, 'b> Reduced<'a, 'b> {
    fn of(parts: &Parts<'a, 'b>) -> Self {
        let (m, ty) = (parts.scaled, parts.scaled.ty());
        let (small, exponent) = (m.is(Lt, SQRT_2), parts.exponent - Format::of(ty).bias);
        let (f, e) =
            (m.when(small, m * 0.5) - 1.0, exponent.when(small, exponent + 1).to_float(ty));
        Self { f, e, s: quotient(f, f + 2.0) }
    }

    /// What follows `2s` in the series of `ln(1 + f)`.
    fn tail(&self) -> Term<'a, 'b> {
        let (s, series) =
            (self.s, (1..by_width(self.s, 6, 12)).map(|k| 2.0 / f64::from(2 * k + 1)));
        s * s * s * polynomial(s * s, series)
    }
}

/// `ln |x|` of an ordinary float as a sum, whose first part has half a mantissa.
fn extended_log<'a, 'b>(parts: &Parts<'a, 'b>) -> (Term<'a, 'b>, Term<'a, 'b>) {
    let reduced @ Reduced { f, e, s } = Reduced::of(parts);
    let (s_high, f_high) = (upper_half(s), upper_half(f));
    let s_low = quotient(f - s_high * 2.0 - s_high * f_high - s_high * (f - f_high), f + 2.0);
    let tail = s_low * 2.0 + reduced.tail() + e * LN_2_LOW;
    let (first, second) = (e * LN_2_HIGH, s_high * 2.0);
    let high = upper_half(first + second + tail);
    (high, first - high + second + tail)
}

/// `ln |x|` of a zero, an infinity or a NaN.
fn special_log<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    x.like(f64::NEG_INFINITY).when(x.is(Eq, 0.0), x.unary(Abs))
}

fn log<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    let parts = Parts::of(x);
    let size = if x.ty() == F32 {
        let reduced = Reduced::of(&parts);
        reduced.e.times_plus(LN_2, reduced.s.times_plus(2.0, reduced.tail()))
    } else {
        let (high, low) = extended_log(&parts);
        high + low
    };
    let is_negative = as_normal(x).is(Lt, 0.0);
    x.like(f64::NAN).when(is_negative, size.when(parts.ordinary, special_log(x)))
}

fn log1p<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    // It is twice the inverse hyperbolic tangent of `s`, which is at most a third.
    let s = quotient(x, x + 2.0);
    let series = (0..by_width(x, 7, 17)).map(|k| 2.0 / f64::from(2 * k + 1));
    s.binary(RoughMul, polynomial(s.binary(RoughMul, s), series))
}

fn single_exp<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    let x = with_sign_of(size_up_to(x, 110.0), x);
    // The result is `e^r * 2^n * 2^n`, since `2^2n` may be out of range.
    let biased = x.times_plus(LOG2_E / 2.0, ROUNDER);
    let (n, power) = (biased - ROUNDER, (biased.cast() << 23).cast());
    let r = n.times_plus(-2.0 * LN_2_LOW, n.times_plus(-2.0 * LN_2_HIGH, x));
    (r * LOG2_E).unary(RoughExp2) * power * power
}

fn single_expm1<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    /// Below this, the subtraction of 1 would cancel too many digits, so a series takes over.
    const SERIES_LIMIT: f64 = 0.5;
    let series = (1..9).map(|k| 1.0 / f64::from((1..=k).product::<i32>()));
    let large = (x * LOG2_E).unary(RoughExp2) - 1.0;
    (x * polynomial(x, series)).when(x.unary(Abs).is(Lt, SERIES_LIMIT), large)
}

fn single_tanh<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    /// Below this, the subtraction from 1 would cancel too many digits, so a series takes over.
    const SERIES_LIMIT: f64 = 0.55;
    let (size, power) = (x.unary(Abs), (x.unary(Abs) * (2.0 * LOG2_E)).unary(RoughExp2));
    let large = (power + 1.0).unary(RoughReciprocal).times_plus(-2.0, 1.0);
    // The Taylor series in odd powers, whose coefficients follow from `tanh' = 1 - tanh^2`.
    let mut series = vec![1.0];
    for k in 1..9 {
        let square: f64 = (0..k).map(|at| series[at] * series[k - 1 - at]).sum();
        series.push(-square / (2 * k + 1) as f64);
    }
    let small = size * polynomial(size * size, series.into_iter());
    with_sign_of(small.when(size.is(Lt, SERIES_LIMIT), large), x)
}

/// Formula 7.1.26 of Abramowitz and Stegun's handbook, which is within 1.5e-7.
fn single_erf<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    const SERIES: [f64; 5] = [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429];
    let t = x.unary(Abs).times_plus(0.3275911, 1.0).unary(RoughReciprocal);
    let tail = t * polynomial(t, SERIES.into_iter().map(|coefficient| -coefficient));
    with_sign_of(tail.times_plus((x * x * -LOG2_E).unary(RoughExp2), 1.0), x)
}

fn double_tanh<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    let t = expm1(size_up_to(x, 20.0) * 2.0);
    with_sign_of(t / (t + 2.0), x)
}

/// `1 - e^(-x g(x))`, where `g` is so smooth that a short Chebyshev series gives it.
fn double_erf<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    let (limit, terms) = (6.0, 34);
    let g =
        |x: f64| -if x < 1.0 { libm::log1p(-libm::erf(x)) } else { libm::log(libm::erfc(x)) } / x;
    let wave = |k: i32, node: i32| {
        libm::cos(PI * f64::from(k * (2 * node + 1) % (4 * terms)) / f64::from(2 * terms))
    };
    let coefficient = |k: i32| {
        let samples = (0..terms).map(|node| g((wave(1, node) + 1.0) * limit / 2.0) * wave(k, node));
        samples.sum::<f64>() / f64::from(terms)
    };
    let size = size_up_to(x, limit);
    let (t, zero) = (size * (2.0 / limit) - 1.0, x.like(0.0));
    let step = |(next, after): (Term<'a, 'b>, Term<'a, 'b>), k| {
        (t * 2.0 * next - after + 2.0 * coefficient(k), next)
    };
    let (next, after) = (1..terms).rfold((zero, zero), step);
    with_sign_of(expm1((size * (t * next - after + coefficient(0))).unary(Neg)), x)
}

pub(super) fn pow<'a, 'b>([x, y]: [Term<'a, 'b>; 2]) -> Term<'a, 'b> {
    let y = as_normal(y);
    let (parts, y_high) = (Parts::of(x), upper_half(y));
    let (high, low) = extended_log(&parts);
    let first = (y_high * high).when(parts.ordinary & y.is(Eq, y), y * special_log(x));
    let size = exponentials(first, (y - y_high) * high + y * low).0;
    let size = x.like(1.0).when(x.is(Eq, 1.0) | x.is(Eq, -1.0) & y.is(Eq, y) | y.is(Eq, 0.0), size);
    let is_whole = y.unary(Round).is(Eq, y);
    let is_odd = is_whole & (y * 0.5).unary(Round).is(Ne, y * 0.5);
    let is_complex = parts.ordinary & parts.sign.is(Ne, 0) & is_whole.unary(UnaryOp::Not);
    x.like(f64::NAN).when(is_complex, with_sign_of(size, x).when(is_odd, size))
}

/// Whether [`small_pow`] is precise enough for an exponent. Those of roots, squares and gamma curves all are.
pub(super) fn is_small_exponent(y: f32) -> bool {
    (1.0 / 64.0..=8.0).contains(&y.abs())
}

/// `x^y` of an `F32`. A small exponent magnifies the logarithm's error so little that it needs no second part.
pub(super) fn small_pow<'a, 'b>(x: Term<'a, 'b>, y: f32) -> Term<'a, 'b> {
    let parts = Parts::of(x);
    let reduced @ Reduced { e, s, .. } = Reduced::of(&parts);
    // The product of `e` and the upper half of `y` is exact.
    let (y, y_high) = (f64::from(y), f64::from(f32::from_bits(y.to_bits() & !0xfff)));
    let coarse = e * y_high;
    let coarse = with_sign_of(size_up_to(coarse, 200.0), coarse);
    // The result is `2^r * 2^n * 2^n`, since `2^2n` may be out of range.
    let biased = coarse.times_plus(0.5, ROUNDER);
    let (n, power) = (biased - ROUNDER, (biased.cast() << 23).cast());
    let rest = e.times_plus(y - y_high, n.times_plus(-2.0, coarse));
    let r = s.times_plus(2.0, reduced.tail()).times_plus(y * LOG2_E, rest);
    let ordinary = r.unary(RoughExp2) * power * power;

    // A zero and an infinity stay as they are, or change places if the exponent is negative.
    let special = match y > 0.0 {
        true => x.unary(Abs),
        false => x.like(f64::INFINITY).when(x.is(Eq, 0.0), x.like(0.0).when(x.is(Eq, x), x)),
    };
    let size = ordinary.when(parts.ordinary, special);
    if y.fract() != 0.0 {
        x.like(f64::NAN).when(parts.ordinary & parts.sign.is(Ne, 0), size)
    } else if y % 2.0 != 0.0 {
        with_sign_of(size, x)
    } else {
        size
    }
}
