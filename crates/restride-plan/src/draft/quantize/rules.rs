//! Checks a [`Scheme`], which is the caller's description of a quantize. It also writes the
//! formulas that compute a group's scale and zero point from that group's reductions. The [parent
//! module](super) defines *amplitude*, *limit* and *plain formula*.

use restride_common::DataType::{
    Bf16, E8m0, F4E2m1, F8E4m3, F8E5m2, F16, F32, S4, S8, S32, U4, U8,
};
use restride_common::convert::{Mode, decode_f32, encode_f32};
use restride_common::grid::Grid;
use restride_common::{DataType, Error, ErrorKind, ExponentRule, PostOp, Result, Scheme};

use super::candidates::{Candidates, ZeroPoints};
use super::multiples::Lattice;
use crate::BinaryFn::{Add, Div, Mul, Sub};
use crate::draft::formula::{Formula, less};
use crate::draft::groups::Groups;
use crate::{Comparison, Node, NodeId, Reduction, ReductionId, Test, UnaryFn};

/// The first reduction: the largest magnitude, or the largest positive element if zero points are
/// found.
pub(super) const LARGEST: ReductionId = ReductionId::new(0);
/// The second reduction: how far the elements reach below 0. It exists only if zero points are
/// found or scales are [signed](Scheme::signed_scales).
const BELOW: ReductionId = ReductionId::new(1);

/// The least global scale, 2^-100. The product of a smaller one and an fp8 scale might be
/// subnormal.
const LEAST_GLOBAL_SCALE: f32 = f32::from_bits(27 << 23);

/// The greatest floor or ceiling that [`Bounds`] accept, 2^127. A bound may be rounded up to a
/// power of two, and an f32 has no greater power of two.
const MOST_BOUND: f32 = f32::from_bits(254 << 23);

/// The numbers that the formulas need, taken from a scheme that has passed its checks.
pub(super) struct Rules {
    /// What is taken from each group: [`LARGEST`], and then [`BELOW`] if it is needed.
    pub(super) reductions: &'static [Reduction],
    /// The numbers that the codes can hold.
    pub(super) codes: Grid,
    zero_points: ZeroPoints,
    has_signed_scales: bool,
    scale_type: DataType,
    /// The number that a group's amplitude should become when it is divided by the scale.
    pub(super) limit: f32,
    /// What a search tries.
    pub(super) candidates: Option<Candidates>,
    /// How a scale becomes a power of two, if it does.
    exponent_rule: Option<ExponentRule>,
    /// The bounds on a group's amplitude, which the scheme calls its magnitude.
    magnitudes: Bounds,
    scales: Bounds,
    /// The scale of a group whose own scale would be too small to store, such as a group of zeros.
    zero_group_scale: f32,
}

/// The least that a number may be, its *floor*, and the most, its *ceiling*.
#[derive(Clone, Copy)]
struct Bounds {
    floor: Option<f32>,
    ceiling: Option<f32>,
}

impl Bounds {
    /// Checks the bounds of what messages call `name`.
    fn new(name: &str, floor: Option<f32>, ceiling: Option<f32>) -> Result<Self> {
        for (end, bound) in [("floor", floor), ("ceiling", ceiling)] {
            if let Some(bound) =
                bound.filter(|bound| !(f32::MIN_POSITIVE..=MOST_BOUND).contains(bound))
            {
                return invalid(
                    &format!("{name} {end}"),
                    format!("is {bound:e}"),
                    "give a number from 2^-126 to 2^127",
                );
            }
        }
        if let Some((floor, ceiling)) =
            floor.zip(ceiling).filter(|(floor, ceiling)| floor > ceiling)
        {
            let problem = format!("is {floor:e}, but the ceiling is {ceiling:e}");
            return invalid(&format!("{name} floor"), problem, "give one that is not above it");
        }
        Ok(Self { floor, ceiling })
    }

    /// The same bounds, each rounded up to a power of two.
    fn as_powers_of_two(self) -> Self {
        let mantissa = (1 << 23) - 1;
        let raise = |bound: f32| f32::from_bits((bound.to_bits() + mantissa) & !mantissa);
        Self { floor: self.floor.map(raise), ceiling: self.ceiling.map(raise) }
    }

    /// Adds the nodes that keep `x` within these bounds.
    fn apply(self, formula: &mut Formula, mut x: NodeId) -> NodeId {
        if let Some(ceiling) = self.ceiling.map(|bound| formula.constant(bound)) {
            x = formula.select(less(ceiling, x), ceiling, x);
        }
        if let Some(floor) = self.floor.map(|bound| formula.constant(bound)) {
            x = formula.select(less(x, floor), floor, x);
        }
        x
    }
}

/// The largest finite number of a floating-point type.
fn largest(ty: DataType) -> f32 {
    let code = match ty {
        F32 => 0x7f7f_ffff,
        Bf16 => 0x7f7f,
        F16 => 0x7bff,
        E8m0 => 0xfe,
        _ => encode_f32(ty, f32::MAX, Mode::default()),
    };
    decode_f32(ty, code)
}

/// The least positive number that is a normal f32, and that `ty` does not round to zero.
fn least_scale(ty: DataType) -> f32 {
    match ty {
        F16 | F8E4m3 | F8E5m2 => (decode_f32(ty, 1) / 2.0).next_up(),
        _ => f32::MIN_POSITIVE,
    }
}

pub(super) fn invalid<T>(
    argument: &str,
    problem: String,
    fix: impl std::fmt::Display,
) -> Result<T> {
    Err(Error::new(ErrorKind::InvalidArgument, argument, problem, fix))
}

pub(super) fn check_type(argument: &str, ty: DataType, allowed: &[DataType]) -> Result<()> {
    if allowed.contains(&ty) {
        return Ok(());
    }
    let names: Vec<&str> = allowed.iter().map(|ty| ty.name()).collect();
    let fix = format!("use one of {}", names.join(", "));
    Err(Error::new(ErrorKind::TypeMismatch, argument, format!("is {ty}"), fix))
}

impl Rules {
    pub(super) fn new(
        src: DataType,
        dst: DataType,
        scheme: &Scheme,
        groups: Groups<'_>,
    ) -> Result<Self> {
        check_type("src", src, &[F32, F16, Bf16])?;
        check_type("dst", dst, &[S8, U8, S4, U4, F8E4m3, F8E5m2, F4E2m1])?;
        let scale_type = scheme.scale.as_ref().data_type();
        if let Some(value) = scheme.scale.as_ref().value() {
            let fix = "give its groups, or use a reorder for a scale that is known";
            return invalid("dst scale", format!("has the value {value}, but is to be found"), fix);
        }
        let zero_points = check_zero_point(dst, scheme)?;
        let codes = codes(dst, scheme)?;
        check_signs(scheme, zero_points)?;
        check_global_scale(scheme)?;
        if let Some(number) =
            scheme.post_ops.iter().position(|own| matches!(own, PostOp::Sum { .. }))
        {
            let (problem, fix) =
                ("is a sum, but dst has no scales yet", "add a tensor with a binary post-op");
            return invalid(&format!("post-op {number}"), problem.into(), fix);
        }
        let half_range = (!dst.is_float()).then_some((codes.greatest - codes.least) / 2.0);
        let limit = scheme.limit.or(half_range).unwrap_or_else(|| largest(dst));
        if !(1.0..=65536.0).contains(&limit) {
            return invalid("limit", format!("is {limit}"), "give a number from 1 to 65536");
        }
        match scheme.exponent_rule {
            ExponentRule::Floor => {}
            rule if scale_type != E8m0 => {
                let problem = format!("is {rule:?}, but the scales are {scale_type}");
                return invalid("exponent rule", problem, "leave it out, or store them as e8m0");
            }
            rule @ ExponentRule::Even { .. } if scheme.power_of_two => {
                let problem = format!("is {rule:?}, but the scales are raised to a power of two");
                return invalid("exponent rule", problem, "leave one of the two out");
            }
            ExponentRule::Even { mantissa_bits: bits @ 23.. } => {
                let problem = format!("rounds to {bits} mantissa bits");
                return invalid("exponent rule", problem, "give at most 22");
            }
            _ => {}
        }
        let storable = least_scale(scale_type)..=largest(scale_type);
        if let Some(scale) = scheme.zero_group_scale.filter(|scale| !storable.contains(scale)) {
            let problem = format!("is {scale:e}, but the scales are {scale_type}");
            return invalid("zero group scale", problem, format!("give one in {storable:?}"));
        }
        let exponent_rule = match scheme.power_of_two {
            true => Some(ExponentRule::Ceil),
            false => (scale_type == E8m0).then_some(scheme.exponent_rule),
        };
        let scales = Bounds::new("scale", scheme.scale_floor, scheme.scale_ceiling)?;
        Ok(Self {
            candidates: scheme
                .search
                .as_ref()
                .map(|own| Candidates::new(own, limit, codes, zero_points, groups)),
            codes,
            zero_points,
            has_signed_scales: scheme.signed_scales,
            reductions: match zero_points {
                ZeroPoints::Fixed if scheme.signed_scales => {
                    &[Reduction::LargestMagnitude, Reduction::LargestNegative]
                }
                ZeroPoints::Fixed => &[Reduction::LargestMagnitude],
                _ => &[Reduction::LargestPositive, Reduction::LargestNegative],
            },
            scale_type,
            limit,
            exponent_rule,
            magnitudes: Bounds::new("magnitude", scheme.magnitude_floor, scheme.magnitude_ceiling)?,
            scales: if exponent_rule.is_some() { scales.as_powers_of_two() } else { scales },
            zero_group_scale: scheme.zero_group_scale.unwrap_or(f32::from(scale_type != E8m0)),
        })
    }

    /// The formula of the global scale. `magnitude` is the node that gives the largest magnitude in
    /// the whole tensor.
    pub(super) fn global_scale(&self, magnitude: Node) -> Formula {
        let mut formula = Formula::default();
        let magnitude = formula.push(magnitude);
        let scale = formula.with_constant(Div, magnitude, self.limit * largest(self.scale_type));
        let (least, one) = (formula.constant(LEAST_GLOBAL_SCALE), formula.constant(1));
        let scale = formula.select(less(scale, least), one, scale);
        if_finite(formula, magnitude, scale)
    }

    /// Adds the nodes that compute a group's amplitude.
    pub(super) fn amplitude(&self, formula: &mut Formula) -> NodeId {
        let amplitude = formula.push(Node::Reduced(LARGEST));
        if self.zero_points == ZeroPoints::Fixed {
            return amplitude;
        }
        // With found zero points, the amplitude is half of the group's range. Both ends are halved
        // before they are added, so that the sum cannot overflow.
        let below = formula.push(Node::Reduced(BELOW));
        let [above, below] = [amplitude, below].map(|x| formula.with_constant(Mul, x, 0.5));
        formula.binary(Add, above, below)
    }

    /// The formula of a group's scale. `global` is the node that reads the global scale, if there
    /// is one. With a `lattice`, the scale is rounded to a multiple of its base.
    pub(super) fn scale(&self, global: Option<Node>, lattice: Option<Lattice>) -> Formula {
        let mut formula = Formula::default();
        let amplitude = self.amplitude(&mut formula);
        let tried = self.candidates.map_or(amplitude, |own| own.stretched(&mut formula, amplitude));
        let bounded = self.magnitudes.apply(&mut formula, tried);
        let mut scale = match self.exponent_rule {
            Some(rule) => self.power_of_two(&mut formula, rule, bounded),
            None => formula.with_constant(Div, bounded, self.limit),
        };
        if let Some(global) = global {
            let global = formula.push(global);
            scale = formula.binary(Div, scale, global);
        }
        let scale = self.scales.apply(&mut formula, scale);
        let scale = lattice.map_or(scale, |own| own.nearest(&mut formula, scale, 1));
        let [least, greatest, otherwise] =
            [least_scale(self.scale_type), largest(self.scale_type), self.zero_group_scale]
                .map(|number| formula.constant(number));
        let scale = formula.select(less(greatest, scale), greatest, scale);
        let mut scale = formula.select(less(scale, least), otherwise, scale);
        if self.has_signed_scales {
            let (below, negated) =
                (formula.push(Node::Reduced(BELOW)), formula.unary(UnaryFn::Neg, scale));
            scale = formula.select(less(below, amplitude), negated, scale);
        }
        if_finite(formula, amplitude, scale)
    }

    /// Adds the nodes for a scale that is a power of two. Its exponent is the amplitude's minus the
    /// limit's. Depending on `rule`, it is one higher if the amplitude has a large mantissa.
    fn power_of_two(&self, formula: &mut Formula, rule: ExponentRule, amplitude: NodeId) -> NodeId {
        let limit_power = f32::from_bits(self.limit.to_bits() & f32::INFINITY.to_bits());
        let power = formula.unary(UnaryFn::Binade, amplitude);
        let lower = formula.with_constant(Mul, power, 1.0 / limit_power);
        let (test, mantissa) = match rule {
            ExponentRule::Ceil => (Test::Lt, self.limit / limit_power),
            ExponentRule::Even { mantissa_bits } => {
                (Test::Le, 2.0 - 0.5 / (1u32 << mantissa_bits) as f32)
            }
            _ => return lower,
        };
        let threshold = formula.with_constant(Mul, power, mantissa);
        let next = formula.with_constant(Mul, power, 2.0 / limit_power);
        formula.select(Comparison { left: threshold, test, right: amplitude }, next, lower)
    }

    /// The formula of a group's zero point. `scale` is the node that reads the group's scale. With
    /// a `lattice`, the zero point is moved so that the [group offset](super::multiples) is a
    /// multiple of its base.
    pub(super) fn zero_point(&self, scale: Node, lattice: Option<Lattice>) -> Formula {
        let mut formula = Formula::default();
        let (below, scale) = (formula.push(Node::Reduced(BELOW)), formula.push(scale));
        let in_codes = formula.binary(Div, below, scale);
        let mut code = formula.with_constant(Add, in_codes, self.codes.least);
        if let Some(candidates) = self.candidates {
            let above = formula.push(Node::Reduced(LARGEST));
            let excess = formula.binary(Sub, below, above);
            let half = formula.with_constant(Mul, excess, 0.5);
            let in_codes = formula.binary(Div, half, scale);
            let middle = self.codes.least.midpoint(self.codes.greatest);
            let centring = formula.with_constant(Add, in_codes, middle);
            code = candidates.zero_point(&mut formula, code, centring);
            let least = formula.constant(self.codes.least);
            code = formula.select(less(code, least), least, code);
        }
        let greatest = formula.constant(self.codes.greatest);
        let code = formula.select(less(greatest, code), greatest, code);
        if let Some(lattice) = lattice {
            let in_codes = formula.with_constant(Sub, code, self.codes.least);
            let group_offset = formula.binary(Mul, in_codes, scale);
            let group_offset = lattice.nearest(&mut formula, group_offset, 0);
            let in_codes = formula.binary(Div, group_offset, scale);
            formula.with_constant(Add, in_codes, self.codes.least);
        } else if self.zero_points == ZeroPoints::Integer {
            formula.unary(UnaryFn::Round, code);
        }
        formula
    }
}

/// Ends a formula with `result`, or with NaN if the node `reduced` is not finite. That happens if
/// the reduced elements include a NaN or an infinity.
fn if_finite(mut formula: Formula, reduced: NodeId, result: NodeId) -> Formula {
    let (infinity, nan) = (formula.constant(f32::INFINITY), formula.constant(f64::NAN));
    formula.select(less(reduced, infinity), result, nan);
    formula
}

/// The numbers that the codes can hold.
fn codes(dst: DataType, scheme: &Scheme) -> Result<Grid> {
    match scheme.code_bits {
        None => Ok(Grid::of(dst)),
        Some(bits) if !dst.is_float() && (2..=dst.bits()).contains(&bits) => {
            Ok(Grid::of(dst).with_bits(bits))
        }
        Some(bits) => {
            let fix = "give at least 2 and at most the bits of an integer type";
            invalid("code bits", format!("is {bits}, but dst is {dst}"), fix)
        }
    }
}

fn check_signs(scheme: &Scheme, zero_points: ZeroPoints) -> Result<()> {
    let is_possible = zero_points == ZeroPoints::Fixed && scheme.scale.as_ref().data_type() != E8m0;
    if scheme.signed_scales && !is_possible {
        let problem =
            "are asked for, beside e8m0 scales or zero points that are to be found".into();
        return invalid("signed scales", problem, "leave one of the two out");
    }
    Ok(())
}

fn check_zero_point(dst: DataType, scheme: &Scheme) -> Result<ZeroPoints> {
    const NAME: &str = "dst zero point";
    let (scale, range) = (scheme.scale.as_ref(), dst.integer_range());
    let found = scheme.zero_point.as_ref().map(AsRef::as_ref).filter(|own| own.value().is_none());
    if scheme.fractional_zero_points && found.is_none_or(|own| own.data_type() != F32) {
        return invalid(
            NAME,
            "is fractional, but is not found as f32".into(),
            "have one found for each group, as f32",
        );
    }
    let (zero_point, (least, greatest)) = match (&scheme.zero_point, range) {
        (None, Some((0, greatest))) => {
            let fix = format!("have zero points found, or give the value {}", greatest / 2 + 1);
            return invalid(NAME, format!("is missing, but dst is {dst}, which has no sign"), fix);
        }
        (None, _) => return Ok(ZeroPoints::Fixed),
        (Some(_), None) => {
            return invalid(NAME, format!("is set, but dst is {dst}"), "leave it out for a float");
        }
        (Some(zero_point), Some(range)) => (zero_point.as_ref(), range),
    };
    if zero_point.value().is_some() {
        return Ok(ZeroPoints::Fixed);
    }
    let holds_codes = |ty: &DataType| {
        ty.integer_range().is_none_or(|range| range.0 <= least && greatest <= range.1)
    };
    let types = [S32, S8, U8, S4, U4, F32, F16, Bf16].into_iter().filter(holds_codes);
    check_type(NAME, zero_point.data_type(), &types.collect::<Vec<_>>())?;
    let (own, shared) = (zero_point.groups(), scale.groups());
    if own.len() != shared.len() || !own.iter().all(|group| shared.contains(group)) {
        let problem = format!("varies on (dim, group) {own:?}, but the scale on {shared:?}");
        return invalid(NAME, problem, "give both the same groups");
    }
    if scale.data_type() == E8m0 || scheme.global_scale.is_some() {
        let problem = "is to be found, beside e8m0 scales or a global scale".to_owned();
        return invalid(NAME, problem, "use plain scales, or symmetric codes");
    }
    Ok(if scheme.fractional_zero_points { ZeroPoints::Fractional } else { ZeroPoints::Integer })
}

fn check_global_scale(scheme: &Scheme) -> Result<()> {
    const NAME: &str = "dst global scale";
    let Some(global) = scheme.global_scale.as_ref().map(AsRef::as_ref) else { return Ok(()) };
    check_type(NAME, global.data_type(), &[F32])?;
    let scale_type = scheme.scale.as_ref().data_type();
    if ![F8E4m3, F8E5m2].contains(&scale_type) {
        let problem = format!("is set, but the scales are {scale_type}");
        return invalid(NAME, problem, "leave it out, or store them as fp8");
    }
    if scheme.power_of_two {
        let problem = "is set, but the scales are raised to a power of two".into();
        return invalid(NAME, problem, "leave one of the two out");
    }
    let has_own_groups =
        |group| !scheme.global_scale_is_given || !scheme.scale.as_ref().groups().contains(group);
    if global.groups().iter().any(has_own_groups) {
        let problem = format!("varies on (dim, group) {:?}", global.groups());
        let fix =
            "have a single value found, or give values that vary as the scale does on those dims";
        return invalid(NAME, problem, fix);
    }
    match global.value().map(|value| value as f32) {
        Some(value) if !(LEAST_GLOBAL_SCALE..=f32::MAX).contains(&value) => {
            invalid(NAME, format!("is {value:e}"), "give a finite number of at least 2^-100")
        }
        _ => Ok(()),
    }
}
