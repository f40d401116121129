//! What a quantize must find for one group, straight from the definition.

use rayon::prelude::*;
use restride::DataType::{self, E8m0};
use restride::{ExponentRule, Role, Scheme};

use super::arithmetic::Arithmetic;
use super::{Reference, Values};
use crate::number::{decode, encode};
use crate::scenario::Parameter;

/// The greatest of 0 and a group's elements, and the greatest of 0 and their negatives. Both are
/// infinite if an element is not finite.
type Reach = (f64, f64);

fn largest(ty: DataType) -> f64 {
    // The first codes past the largest number are not finite, if there are any.
    let overflow = if ty == E8m0 { 255 } else { encode(ty, f64::MAX, false, true) };
    let below = (0..=overflow).rev().map(|code| decode(ty, code));
    below.into_iter().find(|number| number.is_finite()).unwrap_or_default()
}

impl Reference<'_> {
    /// Checks the code at an index of a found parameter, padding included. It trusts those that come
    /// before in the formulas, which have their own checks. The error is a right code.
    pub(crate) fn check_found(
        &self,
        parameter: &Parameter,
        index: &[usize],
        actual: u64,
    ) -> Result<(), u64> {
        let ty = parameter.desc.data_type();
        let is_padding = index.iter().zip(parameter.desc.dims()).any(|(at, size)| at >= size);
        let Some(scheme) = self.problem.scheme().filter(|_| !is_padding) else {
            return if actual == 0 { Ok(()) } else { Err(0) };
        };
        let arithmetic = Arithmetic { double: false, error: 0.0 };
        let value = self.found(scheme, parameter, index, |value| arithmetic.round(value));
        let expected = encode(ty, value, false, true);
        let both_nan = value.is_nan() && decode(ty, actual).is_nan();
        if actual == expected || both_nan { Ok(()) } else { Err(expected) }
    }

    /// `r` rounds to an f32.
    fn found(
        &self,
        scheme: &Scheme,
        parameter: &Parameter,
        index: &[usize],
        r: impl Fn(f64) -> f64,
    ) -> f64 {
        let (to, stored) = (self.dsts[0].data_type, scheme.scale.as_ref().data_type());
        let codes = to.integer_range().map(|(least, greatest)| (least as f64, greatest as f64));
        let half_range = codes.map(|(least, greatest)| (greatest - least) / 2.0);
        let limit = scheme.limit.map(f64::from).or(half_range).unwrap_or_else(|| largest(to));
        let known = |role: Role| {
            let values = &self.ways[0].values.iter().find(|known| known.0 == role)?.1;
            Some(match values {
                Values::One(value) => *value,
                Values::Many(locator, groups, contents) => {
                    let own = index
                        .iter()
                        .zip(*groups)
                        .map(|(&at, &group)| at * usize::from(group < usize::MAX));
                    decode(
                        locator.data_type,
                        contents.code(locator.data_type.bits(), locator.offset(own)),
                    )
                }
            })
        };
        let (above, below) = self.reach(&parameter.groups, index);
        let magnitude = above.max(below);
        match (parameter.role, codes) {
            _ if magnitude.is_infinite() => f64::NAN,
            (Role::DstGlobalScale, _) => {
                let scale = r(magnitude / r(limit * largest(stored)));
                if scale < 2f64.powi(-100) { 1.0 } else { scale }
            }
            (Role::DstZeroPoint, Some((least, greatest))) => {
                let scale = known(Role::DstScale(0)).unwrap_or_default();
                r(r(below / scale) + least).min(greatest).round_ties_even()
            }
            _ => {
                let finds_zero_points =
                    scheme.zero_point.iter().any(|x| x.as_ref().value().is_none());
                let mut scale = match (stored, finds_zero_points) {
                    (E8m0, _) => power_of_two(scheme.exponent_rule, magnitude, limit),
                    (_, true) => r(r(r(above / 2.0) + r(below / 2.0)) / limit),
                    (_, false) => r(magnitude / limit),
                };
                scale = known(Role::DstGlobalScale).map_or(scale, |global| r(scale / global));
                if scale < f32::MIN_POSITIVE.into() || encode(stored, scale, false, true) == 0 {
                    scheme.zero_group_scale.map_or(f64::from(stored != E8m0), f64::from)
                } else if scale > largest(stored) {
                    largest(stored)
                } else {
                    scale
                }
            }
        }
    }

    fn reach(&self, groups: &[usize], index: &[usize]) -> Reach {
        let each = self.problem.srcs[0].dims().iter().zip(groups).zip(index);
        let ranges = each.map(|((&size, &group), &at)| (at * group, group.min(size - at * group)));
        let (ranges, src): (Vec<_>, _) = (ranges.collect(), &self.ways[0].src);
        let element = |mut rest: usize| {
            let point = ranges.iter().map(|&(start, len)| {
                let within = rest % len;
                rest /= len;
                start + within
            });
            let code = self.inputs.srcs[0].code(src.data_type.bits(), src.offset(point));
            let value = decode(src.data_type, code);
            if value.is_finite() { (value, -value) } else { (f64::INFINITY, f64::INFINITY) }
        };
        let greater = |x: f64, y: f64| if y > x { y } else { x };
        let wider = |x: Reach, y: Reach| (greater(x.0, y.0), greater(x.1, y.1));
        let numbers = (0..ranges.iter().map(|range| range.1).product()).into_par_iter();
        numbers.with_min_len(1 << 16).map(element).reduce(|| (0.0, 0.0), wider)
    }
}

fn power_of_two(rule: ExponentRule, magnitude: f64, limit: f64) -> f64 {
    let floor = |x: f64| f64::from_bits(x.to_bits() >> 52 << 52);
    match rule {
        _ if magnitude < f32::MIN_POSITIVE.into() => 0.0,
        ExponentRule::Ceil => {
            let lower = floor(magnitude / limit);
            if lower * limit < magnitude { 2.0 * lower } else { lower }
        }
        ExponentRule::Even { mantissa_bits } => {
            let step = floor(magnitude) / f64::from(1 << mantissa_bits);
            floor((magnitude / step).round() * step) / floor(limit)
        }
        _ => floor(magnitude) / floor(limit),
    }
}
