//! What a quantize must find for one group, straight from the definition.

use rayon::prelude::*;
use restride::DataType::{self, E8m0};
use restride::{ExponentRule, Role, Scheme};

use super::arithmetic::Arithmetic;
use super::lookups::Fate;
use super::{Place, Reference, Values, exactly};
use crate::data::Contents;
use crate::number::{decode, encode};
use crate::scenario::Parameter;

/// The greatest of 0 and a group's elements, and the greatest of 0 and their negatives. Both are
/// infinite if an element is not finite.
pub(super) type Reach = (f64, f64);

/// Which way a reach leans within the tolerance of a transcendental post-op.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bias {
    None,
    Low,
    High,
}

/// A number kept between a floor and a ceiling, which are changed by `adjust` first.
fn between(x: f64, floor: Option<f32>, ceiling: Option<f32>, adjust: impl Fn(f64) -> f64) -> f64 {
    let [floor, ceiling] = [floor, ceiling].map(|bound| bound.map(|bound| adjust(bound.into())));
    let x = ceiling.filter(|&ceiling| x > ceiling).unwrap_or(x);
    floor.filter(|&floor| x < floor).unwrap_or(x)
}

pub(super) fn largest(ty: DataType) -> f64 {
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
        before: &Contents,
    ) -> Result<(), u64> {
        let (ty, groups) = (parameter.desc.data_type(), |dim: usize| parameter.groups[dim]);
        let old = || {
            let offset = super::Locator::new(&parameter.desc).offset(index.iter().copied());
            before.code(ty.bits(), offset)
        };
        let is_padding = |dim: &usize| index[*dim] >= parameter.desc.dims()[*dim];
        let padded_dims: Vec<usize> = (0..index.len()).filter(is_padding).collect();
        let belongs_to_none = padded_dims.iter().any(|&dim| self.lookups.leave_padding_on(dim));
        let mut firsts = self.lookups.points_for(index, groups);
        firsts
            .retain(|first| !belongs_to_none && self.lookups.fate(first, groups) != Fate::LeftOut);
        let Some(scheme) = self.problem.scheme().filter(|_| padded_dims.is_empty()) else {
            let may_be_left = firsts.is_empty() && actual == old();
            return if may_be_left { Ok(()) } else { exactly(0, actual) };
        };
        let first = match &firsts[..] {
            [] => return exactly(old(), actual),
            [first] if self.lookups.fate(first, groups) == Fate::Zero => return exactly(0, actual),
            [first] => first,
            // Slices that go to one place mix their parameters.
            _ => return Ok(()),
        };
        let code = |reach: Reach| {
            let group = Group { reference: self, scheme, index, reach };
            let value = match parameter.role {
                Role::DstGlobalScale => group.global_scale(),
                role if scheme.search.is_some() => {
                    let winner = group.search(&parameter.groups, first);
                    if role == Role::DstZeroPoint { winner.zero_point } else { winner.scale }
                }
                Role::DstZeroPoint => {
                    group.zero_point(group.known(Role::DstScale(0)).unwrap_or_default())
                }
                _ => group.scale(1.0),
            };
            encode(ty, value, false, true)
        };
        let (expected, value) =
            (code(self.reach(&parameter.groups, first, Bias::None)), decode(ty, actual));
        if actual == expected || value.is_nan() && decode(ty, expected).is_nan() {
            return Ok(());
        }
        if !self.ways[0].has_tolerance() {
            return Err(expected);
        }
        let [least, most] =
            [Bias::Low, Bias::High].map(|bias| self.reach(&parameter.groups, first, bias));
        let mut ends = [code(least), code(most), expected].map(|code| decode(ty, code)).to_vec();
        // Within the tolerance of 0 lie the smallest scales, and the scale of a group of zeros.
        if least.0.max(least.1) < 1e-5 {
            ends.extend([0.0, decode(ty, code((0.0, 0.0)))]);
        }
        let between = ends.iter().any(|&end| end <= value) && ends.iter().any(|&end| end >= value);
        if between || ends.iter().any(|end| end.is_nan()) { Ok(()) } else { Err(expected) }
    }

    /// The reach of the group that starts at a point of the moved dims.
    fn reach(&self, groups: &[usize], first: &[usize], bias: Bias) -> Reach {
        let (way, to) = (&self.ways[0], self.dsts[0].data_type);
        let each = way.part.dims.iter().zip(groups).zip(first);
        let ranges: Vec<_> =
            each.map(|((&size, &group), &at)| (at, group.min(size - at))).collect();
        let is_plain = self.lookups.are_none() && way.part.attributes.post_ops.is_empty();
        let code_at = |offset| self.inputs.srcs[0].code(way.src.data_type.bits(), offset);
        let reach_of = |value: f64| {
            if value.is_finite() { (value, -value) } else { (f64::INFINITY, f64::INFINITY) }
        };
        let element = |mut rest: usize| {
            let point = ranges.iter().map(|&(start, len)| {
                let within = rest % len;
                rest /= len;
                start + within
            });
            if is_plain {
                return reach_of(decode(way.src.data_type, code_at(way.src.offset(point))));
            }
            let moved: Vec<usize> = point.collect();
            if self.lookups.fate(&moved, |_| 1) != Fate::Moved {
                return (0.0, 0.0);
            }
            let src = self.lookups.in_src(moved.clone());
            let (code, place) = (
                code_at(way.src.offset(src.iter().copied())),
                Place { moved: &moved, src: &src, dst: &[] },
            );
            let reach = |error| {
                reach_of(way.value(Arithmetic { double: false, error }, (code, &|| 0), &place, to))
            };
            match bias {
                Bias::None => reach(0.0),
                _ => {
                    let ([x, y], pick) = (
                        [-1.0, 1.0].map(reach),
                        if bias == Bias::Low { f64::min } else { f64::max },
                    );
                    (pick(x.0, y.0), pick(x.1, y.1))
                }
            }
        };
        let greater = |x: f64, y: f64| if y > x { y } else { x };
        let wider = |x: Reach, y: Reach| (greater(x.0, y.0), greater(x.1, y.1));
        let numbers = (0..ranges.iter().map(|range| range.1).product()).into_par_iter();
        numbers.with_min_len(1 << 16).map(element).reduce(|| (0.0, 0.0), wider)
    }
}

/// Rounds to an f32.
pub(super) fn r(value: f64) -> f64 {
    Arithmetic { double: false, error: 0.0 }.round(value)
}

/// One group of a quantize.
pub(super) struct Group<'a> {
    pub(super) reference: &'a Reference<'a>,
    pub(super) scheme: &'a Scheme,
    /// Its index among the scales.
    index: &'a [usize],
    pub(super) reach: Reach,
}

impl Group<'_> {
    pub(super) fn code_type(&self) -> DataType {
        self.reference.dsts[0].data_type
    }

    pub(super) fn scale_type(&self) -> DataType {
        self.scheme.scale.as_ref().data_type()
    }

    /// The least and the greatest code, if those are integers.
    pub(super) fn integers(&self) -> Option<[f64; 2]> {
        self.reference.ways[0].integers(self.code_type())
    }

    pub(super) fn limit(&self) -> f64 {
        let half_range = self.integers().map(|[least, greatest]| (greatest - least) / 2.0);
        let limit = self.scheme.limit.map(f64::from).or(half_range);
        limit.unwrap_or_else(|| largest(self.code_type()))
    }

    pub(super) fn finds_zero_point(&self) -> bool {
        self.scheme.zero_point.iter().any(|own| own.as_ref().value().is_none())
    }

    /// Its value of a parameter that is given, or that has a check of its own.
    pub(super) fn known(&self, role: Role) -> Option<f64> {
        let values = &self.reference.ways[0].values.iter().find(|known| known.0 == role)?.1;
        Some(match values {
            Values::One(value) => *value,
            Values::Many(locator, groups, contents) => {
                let each = self.index.iter().zip(*groups);
                let own = each.map(|(&at, &group)| at * usize::from(group < usize::MAX));
                let ty = locator.data_type;
                decode(ty, contents.code(ty.bits(), locator.offset(own)))
            }
        })
    }

    pub(super) fn size(&self) -> f64 {
        let (above, below) = self.reach;
        if self.finds_zero_point() { r(r(above / 2.0) + r(below / 2.0)) } else { above.max(below) }
    }

    fn global_scale(&self) -> f64 {
        let magnitude = self.reach.0.max(self.reach.1);
        match r(magnitude / r(self.limit() * largest(self.scale_type()))) {
            _ if magnitude.is_infinite() => f64::NAN,
            scale if scale < 2f64.powi(-100) => 1.0,
            scale => scale,
        }
    }

    /// The scale before it is stored. A search takes the group's size for `stretch` times what it is.
    pub(super) fn scale(&self, stretch: f64) -> f64 {
        let (scheme, stored, limit) = (self.scheme, self.scale_type(), self.limit());
        if self.size().is_infinite() {
            return f64::NAN;
        }
        let size = r(self.size() * stretch);
        let size = between(size, scheme.magnitude_floor, scheme.magnitude_ceiling, |x| x);
        let rule = if scheme.power_of_two { ExponentRule::Ceil } else { scheme.exponent_rule };
        let is_a_power = scheme.power_of_two || stored == E8m0;
        let mut scale = if is_a_power { power_of_two(rule, size, limit) } else { r(size / limit) };
        scale = self.known(Role::DstGlobalScale).map_or(scale, |global| r(scale / global));
        let raised = |x| if is_a_power { power_of_two(ExponentRule::Ceil, x, 1.0) } else { x };
        scale = between(scale, scheme.scale_floor, scheme.scale_ceiling, raised);
        scale = self.multiple(Role::ScaleBase, scale, 1.0);
        let magnitude =
            if scale < f32::MIN_POSITIVE.into() || encode(stored, scale, false, true) == 0 {
                scheme.zero_group_scale.map_or(f64::from(stored != E8m0), f64::from)
            } else if scale > largest(stored) {
                largest(stored)
            } else {
                scale
            };
        if scheme.signed_scales && self.reach.0 > self.reach.1 { -magnitude } else { magnitude }
    }

    /// The nearest multiple of the base that has this role, if there is one.
    fn multiple(&self, role: Role, x: f64, least: f64) -> f64 {
        let Scheme { scale_multiples, offset_multiples, .. } = self.scheme;
        let multiples = if role == Role::ScaleBase { scale_multiples } else { offset_multiples };
        multiples.as_ref().zip(self.known(role)).map_or(x, |(multiples, base)| {
            r(r(x / base).clamp(least, multiples.most.into()).round_ties_even() * base)
        })
    }

    /// The nearest zero point that can be stored.
    pub(super) fn storable(&self, zero_point: f64, scale: f64) -> f64 {
        let [least, greatest] = self.integers().unwrap_or_default();
        let within = zero_point.clamp(least, greatest);
        match self.scheme.offset_multiples {
            Some(_) => {
                let offset = self.multiple(Role::OffsetBase, r(r(within - least) * scale), 0.0);
                r(r(offset / scale) + least)
            }
            None if self.scheme.fractional_zero_points => within,
            None => within.round_ties_even(),
        }
    }

    /// The zero point of the plain formula.
    pub(super) fn zero_point(&self, scale: f64) -> f64 {
        let [least, _] = self.integers().unwrap_or_default();
        if self.size().is_infinite() {
            return f64::NAN;
        }
        self.storable(r(r(self.reach.1 / scale) + least), scale)
    }
}

fn power_of_two(rule: ExponentRule, magnitude: f64, limit: f64) -> f64 {
    let floor = |x: f64| f64::from_bits(x.to_bits() >> 52 << 52);
    match rule {
        _ if magnitude < f32::MIN_POSITIVE.into() => 0.0,
        _ if magnitude.is_infinite() => magnitude,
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
