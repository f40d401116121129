//! The transcendental functions, from arithmetic and selections alone, so that they work on whole
//! vectors.
//!
//! Each is within a few units in the last place, except for [`f32_erf`], which only keeps to an
//! absolute error. The series have more terms for f64 than for f32.

use std::f64::consts::{LN_2, LOG2_E};

use super::real::{Real, Split};

/// `ln 2` as the sum of two floats. The first has so few bits that its products with exponents are
/// exact.
const LN_2_HIGH: f64 = 0.693_359_375;
const LN_2_LOW: f64 = -2.121_944_400_546_905_8e-4;

/// The coefficients of `(e^x - 1) / x`.
const EXP_SERIES: [f64; 13] = {
    let (mut series, mut at) = ([1.0; 13], 1);
    while at < series.len() {
        series[at] = series[at - 1] / (at + 1) as f64;
        at += 1;
    }
    series
};

/// The coefficients of `2 atanh(s) / s`, in powers of `s^2`.
const LOG_SERIES: [f64; 17] = {
    let (mut series, mut at) = ([2.0; 17], 1);
    while at < series.len() {
        series[at] /= (2 * at + 1) as f64;
        at += 1;
    }
    series
};

/// How many terms of a series to take: `single` for f32, and `double` for f64.
#[inline(always)]
fn by_width<R: Real>(single: usize, double: usize) -> usize {
    if R::STORED < 32 { single } else { double }
}

/// A constant that rounds a float to a whole number when the two are added. The lowest bits of the
/// sum then hold that number plus the exponent's bias.
#[inline(always)]
fn rounder<R: Real>(x: R) -> R {
    x.like((3 << (R::STORED - 1) | u64::from(R::BIAS)) as f64)
}

/// A polynomial, whose constant coefficient comes first.
#[inline(always)]
fn polynomial<R: Real>(x: R, coefficients: &[f64]) -> R {
    let mut sum = x.like(coefficients[coefficients.len() - 1]);
    for &coefficient in coefficients.iter().rev().skip(1) {
        sum = sum.times_plus(x, x.like(coefficient));
    }
    sum
}

/// The whole number that is nearest to `x * factor`.
#[inline(always)]
fn round<R: Real>(x: R, factor: f64) -> R {
    x.times_plus(x.like(factor), rounder(x)) - rounder(x)
}

/// `2^n` for a whole `n`. It is 0 if `n` is `-BIAS`, and infinite if `n` is `BIAS + 1`.
#[inline(always)]
fn power_of_two<R: Real>(n: R) -> R {
    (n + rounder(n)).low_bits_as_exponent()
}

/// `e^r - 1`, for an `r` whose magnitude is at most half of `ln 2`.
#[inline(always)]
fn small_expm1<R: Real>(r: R) -> R {
    r * polynomial(r, &EXP_SERIES[..by_width::<R>(6, 13)])
}

/// `e^(x + low)`, where `low` is much the smaller.
#[inline(always)]
fn exp_of_sum<R: Real>(x: R, low: R) -> R {
    let limit = f64::from(R::BIAS + R::STORED + 4) * LN_2;
    let low = low.when_less(x.abs(), x.like(limit), x.like(0.0));
    let x = x.at_least(-limit).at_most(limit);
    let n = round(x + low, LOG2_E);
    let r = n.times_plus(x.like(-LN_2_HIGH), x) + n.times_plus(x.like(-LN_2_LOW), low);
    // The power comes as two factors, since `2^n` itself may be out of range.
    let half = round(n, 0.5);
    small_expm1(r).times_plus(power_of_two(half), power_of_two(half)) * power_of_two(n - half)
}

#[inline(always)]
pub(super) fn exp<R: Real>(x: R) -> R {
    exp_of_sum(x, x.like(0.0))
}

/// `2^x`. A result may become 0 if it is below the least normal number, or infinite if it is within
/// a factor of two of the greatest. That does no harm, because activations only add the result to
/// 1.
#[inline(always)]
pub(super) fn exp2<R: Real>(x: R) -> R {
    /// The coefficients of `2^x`.
    const SERIES: [f64; 14] = {
        let (mut series, mut at) = ([1.0; 14], 1);
        while at < series.len() {
            series[at] = series[at - 1] * LN_2 / at as f64;
            at += 1;
        }
        series
    };
    let x = x.at_least(-f64::from(R::BIAS)).at_most(f64::from(R::BIAS + 1));
    let biased = x + rounder(x);
    polynomial(x - (biased - rounder(x)), &SERIES[..by_width::<R>(7, 14)])
        * biased.low_bits_as_exponent()
}

/// `e^x - 1`, for an `x` that is not positive.
#[inline(always)]
pub(super) fn expm1<R: Real>(x: R) -> R {
    let limited = x.at_least(-f64::from(R::STORED + 4)).at_most(0.0);
    let n = round(limited, LOG2_E);
    let r = n.times_plus(x.like(-LN_2_LOW), n.times_plus(x.like(-LN_2_HIGH), limited));
    small_expm1(r).times_plus(power_of_two(n), power_of_two(n) - x.like(1.0)).with_sign_of(x)
}

#[inline(always)]
pub(super) fn tanh<R: Real>(x: R) -> R {
    let below_one = expm1(x.abs() * x.like(-2.0));
    (below_one / (below_one + x.like(2.0))).with_sign_of(x)
}

/// `ln(1 + x)`, for an `x` from 0 to 1.
#[inline(always)]
pub(super) fn log1p<R: Real>(x: R) -> R {
    let s = x * (x + x.like(2.0)).rough_reciprocal();
    s * polynomial(s * s, &LOG_SERIES[..by_width::<R>(7, 17)])
}

/// A finite positive number as `(1 + f) * 2^e`, with `f` as near to 0 as it can be.
#[derive(Clone, Copy)]
struct LogArgument<R> {
    f: R,
    e: R,
    /// `ln(1 + f)` is twice the inverse hyperbolic tangent of this.
    s: R,
}

impl<R: Real> LogArgument<R> {
    #[inline(always)]
    fn of(x: R) -> Self {
        // A subnormal is made normal first.
        let least_normal = power_of_two(x.like(1.0 - f64::from(R::BIAS)));
        let raised = x.like(R::STORED.into()).when_less(x, least_normal, x.like(0.0));
        let Split { mantissa, exponent } = (x * power_of_two(raised)).split();
        let f = mantissa - x.like(1.0);
        Self { f, e: exponent - raised, s: f * (f + x.like(2.0)).rough_reciprocal() }
    }

    /// What follows `2s` in the series of `ln(1 + f)`.
    #[inline(always)]
    fn tail(self) -> R {
        let square = self.s * self.s;
        self.s * square * polynomial(square, &LOG_SERIES[1..by_width::<R>(6, 12)])
    }
}

/// `ordinary` if `x` is finite and positive, and else the logarithm of `x`.
#[inline(always)]
fn or_special_log<R: Real>(ordinary: R, x: R) -> R {
    let not_positive = x.like(f64::NEG_INFINITY).when_equal(x, x.like(0.0), x.like(f64::NAN));
    ordinary.when_less(x, x.like(f64::INFINITY), x).when_less(x.like(0.0), x, not_positive)
}

#[inline(always)]
pub(super) fn log<R: Real>(x: R) -> R {
    let argument @ LogArgument { e, s, .. } = LogArgument::of(x);
    or_special_log(e.times_plus(x.like(LN_2), s.times_plus(x.like(2.0), argument.tail())), x)
}

/// Formula 7.1.28 of Abramowitz and Stegun's handbook. With the rounding errors of f32, it is
/// within about 2e-6, so it only suits f32.
#[inline(always)]
pub(super) fn f32_erf<R: Real>(x: R) -> R {
    const SERIES: [f64; 7] =
        [1.0, 0.0705230784, 0.0422820123, 0.0092705272, 0.0001520143, 0.0002765672, 0.0000430638];
    // The result is 1 or -1 for every magnitude of 6 or more, so the magnitude is limited to 6.
    // With a larger one, the reciprocal below could be subnormal, which is slow.
    let mut power = polynomial(x.abs().at_most(6.0), &SERIES);
    for _ in 0..4 {
        power = power * power;
    }
    (x.like(1.0) - power.rough_reciprocal()).with_sign_of(x)
}

/// `|x|^y`. The logarithm is kept as a sum of two floats, since `y` multiplies its error.
#[inline(always)]
fn magnitude_of_power<R: Real>(x: R, y: R) -> R {
    let (argument @ LogArgument { f, e, s }, two) = (LogArgument::of(x.abs()), x.like(2.0));
    let (s_high, f_high, y_high) = (s.upper_half(), f.upper_half(), y.upper_half());
    let s_low =
        (f - s_high * two - s_high * f_high - s_high * (f - f_high)) * (f + two).rough_reciprocal();
    let tail = e.times_plus(x.like(LN_2_LOW), s_low.times_plus(two, argument.tail()));
    let (first, second) = (e * x.like(LN_2_HIGH), s_high * two);
    let high = (first + second + tail).upper_half();
    let low = first - high + second + tail;
    exp_of_sum(y_high * or_special_log(high, x.abs()), (y - y_high).times_plus(high, y * low))
}

/// `x^y`, as C defines it.
#[inline(always)]
pub(super) fn pow<R: Real>(x: R, y: R) -> R {
    let (zero, one, nan) = (x.like(0.0), x.like(1.0), x.like(f64::NAN));
    let magnitude = one.when_equal(x.abs(), one, magnitude_of_power(x, y)).when_equal(y, y, nan);
    let magnitude = one.when_equal(y, zero, one.when_equal(x, one, magnitude));

    // `rest` is how far half of `y` is from a whole number. That is 0 if `y` is even, a half if `y`
    // is odd, and anything else if `y` is not whole.
    let rounder = (1u64 << R::STORED) as f64;
    let half = (y.abs() * x.like(0.5)).at_most(rounder);
    let rest = (half + x.like(rounder) - x.like(rounder) - half).abs();
    let of_fraction =
        nan.when_less(x.like(f64::NEG_INFINITY), x, magnitude).when_less(x, zero, magnitude);
    magnitude.when_equal(
        rest,
        zero,
        magnitude.with_sign_of(x).when_equal(rest, x.like(0.5), of_fraction),
    )
}
