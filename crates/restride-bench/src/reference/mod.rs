//! The naive reference: what one element of a destination must be, straight from the definition.

mod arithmetic;
mod found;
mod lookups;
mod search;
mod sums;

use restride::DataType::{self, F64, S64, U32, U64};
use restride::{Fp8Overflow, MemoryDesc, Operation, PostOp, Role, Rounding, Scaling};

use self::arithmetic::{Arithmetic, is_exact};
pub(crate) use self::lookups::names_one_of;
use self::lookups::{Fate, Lookups};
pub(crate) use self::sums::check_compensation;
use crate::data::Contents;
use crate::number::{self, decode, encode, round_integer};
use crate::scenario::{Parameter, Part, Scenario, is_of_src};

/// The offset of an element, in a form that is quick to apply many times.
pub(crate) struct Locator {
    offset: isize,
    /// Per dim, where the view starts in its block, and each digit's size and stride.
    dims: Vec<(usize, Vec<(usize, isize)>)>,
    pub(crate) data_type: DataType,
}

impl Locator {
    pub(crate) fn new(desc: &MemoryDesc) -> Self {
        let digits =
            |dim| desc.blocks_of(dim).iter().map(|block| (block.size, block.stride)).collect();
        let dims = (0..desc.rank()).map(|dim| (desc.starts_in_block()[dim], digits(dim))).collect();
        Self { offset: desc.offset() as isize, dims, data_type: desc.data_type() }
    }

    pub(crate) fn offset(&self, index: impl IntoIterator<Item = usize>) -> usize {
        let mut offset = self.offset;
        for ((start, digits), index) in self.dims.iter().zip(index) {
            let mut rest = index + start;
            for &(size, stride) in digits {
                let (above, digit) =
                    if rest < size { (0, rest) } else { (rest / size, rest % size) };
                offset += digit as isize * stride;
                rest = above;
            }
        }
        offset as usize
    }
}

/// What every buffer holds before the run, and the parameters that a quantize has found.
#[derive(Clone)]
pub(crate) struct Inputs {
    pub(crate) srcs: Vec<Contents>,
    pub(crate) dsts: Vec<Contents>,
    pub(crate) parameters: Vec<(Parameter, Contents)>,
}

/// Where one of a part's parameters comes from.
enum Values<'a> {
    One(f64),
    Many(Locator, &'a [usize], &'a Contents),
}

struct Way<'a> {
    part: Part,
    src: Locator,
    /// Where the part starts on the axis of a concat or a split.
    start: usize,
    values: Vec<(Role, Values<'a>)>,
    /// See [`Scheme::code_bits`](restride::Scheme::code_bits).
    code_bits: Option<u32>,
}

pub(crate) struct Reference<'a> {
    problem: &'a Scenario,
    inputs: &'a Inputs,
    axis: usize,
    ways: Vec<Way<'a>>,
    lookups: Lookups<'a>,
    pub(crate) dsts: Vec<Locator>,
}

/// Where one element is in its part.
struct Place<'a> {
    /// Among the dims that are moved.
    moved: &'a [usize],
    /// In the tensor that the source's parameters belong to.
    src: &'a [usize],
    /// Likewise for the destination.
    dst: &'a [usize],
}

impl<'a> Reference<'a> {
    pub(crate) fn new(problem: &'a Scenario, inputs: &'a Inputs) -> Self {
        let axis = match problem.operation {
            Operation::Concat { axis, .. } | Operation::Split { axis, .. } => {
                axis.rem_euclid(problem.srcs[0].rank() as isize) as usize
            }
            _ => 0,
        };
        let mut buffers =
            inputs.parameters.iter().filter(|own| !own.0.role.holds_indices()).peekable();
        let mut end = 0;
        let way = |part: Part| {
            let mut values: Vec<_> = part
                .quantization()
                .filter_map(|(role, param)| Some((role, Values::One(param.value()?))))
                .collect();
            let is_own = |next: &&(Parameter, Contents)| match next.0.role {
                Role::SrcScale(index) | Role::DstScale(index) => index == part.index,
                _ => true,
            };
            while let Some((Parameter { role, desc, groups }, contents)) = buffers.next_if(is_own) {
                values.push((*role, Values::Many(Locator::new(desc), groups, contents)));
            }
            let start = end;
            end += part.dims.get(axis).unwrap_or(&0);
            Way {
                code_bits: problem.scheme().and_then(|scheme| scheme.code_bits),
                src: Locator::new(&problem.srcs[part.src]),
                part,
                start,
                values,
            }
        };
        let ways = problem.parts().into_iter().map(way).collect();
        let (lookups, dsts) =
            (Lookups::new(problem, inputs), problem.dsts.iter().map(Locator::new));
        Self { problem, inputs, axis, ways, lookups, dsts: dsts.collect() }
    }

    /// The start of the text of each error that a run may give for an index that is too large.
    pub(crate) fn faults(&self) -> Vec<String> {
        let has_points = self.ways.iter().any(|way| !way.part.dims.contains(&0));
        if has_points { self.lookups.faults(&self.ways[0].part.dims) } else { Vec::new() }
    }

    /// Checks the code at an index of a destination, padding included. The error is a right code.
    pub(crate) fn check(&self, dst: usize, index: &[usize], actual: u64) -> Result<(), u64> {
        let is_padding = |dim: &usize| index[*dim] >= self.problem.dsts[dst].dims()[*dim];
        let mut padded_dims = (0..index.len()).filter(is_padding);
        let has_data = padded_dims.clone().next().is_none();
        if self.lookups.are_none() {
            return if has_data {
                self.check_moved(dst, index, index, actual)
            } else {
                exactly(0, actual)
            };
        }
        let mut points = self.lookups.points_for(index, |_| 1);
        let is_repeated = points.len() > 1;
        let belongs_to_none = padded_dims.any(|dim| self.lookups.leave_padding_on(dim));
        points.retain(|point| !belongs_to_none && self.lookups.fate(point, |_| 1) != Fate::LeftOut);
        // Slices that go to one place mix their codes with each other's scales, or with each other's sums.
        // A count may leave this element of the other slice out, and still let it write the scale.
        let mixes_scales = is_repeated && !points.is_empty() && self.problem.scheme().is_some();
        if mixes_scales || points.len() > 1 && self.problem.accumulates() {
            return Ok(());
        }
        let outcomes = points.iter().map(|point| match self.lookups.fate(point, |_| 1) {
            Fate::Moved if has_data => self.check_moved(dst, index, point, actual),
            _ => exactly(0, actual),
        });
        outcomes.reduce(Result::or).unwrap_or_else(|| exactly(self.old(dst, index), actual))
    }

    /// What an element of a destination held before the run.
    fn old(&self, dst: usize, index: &[usize]) -> u64 {
        let locator = &self.dsts[dst];
        self.inputs.dsts[dst].code(locator.data_type.bits(), locator.offset(index.iter().copied()))
    }

    /// Checks the code at an index of a destination that a point of the moved dims has gone to.
    fn check_moved(
        &self,
        dst: usize,
        index: &[usize],
        point: &[usize],
        actual: u64,
    ) -> Result<(), u64> {
        let joins = matches!(self.problem.operation, Operation::Concat { .. });
        let way = &self.ways[if joins {
            self.ways.partition_point(|way| way.start <= index[self.axis]) - 1
        } else {
            dst
        }];
        let mut moved = point.to_vec();
        if joins {
            moved[self.axis] -= way.start;
        }
        let in_part = self.lookups.in_src(moved.clone());
        let from_start = |(dim, &at): (usize, &usize)| {
            if dim == self.axis && !joins { at + way.start } else { at }
        };
        let offset = way.src.offset(in_part.iter().enumerate().map(from_start));
        let (from, to) = (way.src.data_type, self.dsts[dst].data_type);
        let code = self.inputs.srcs[way.part.src].code(from.bits(), offset);
        let attributes = &way.part.attributes;
        if way.values.is_empty() && attributes.post_ops.is_empty() {
            if from == to {
                return exactly(code, actual);
            } else if !from.is_float() && !to.is_float() {
                return exactly(number::saturate(to, number::integer(from, code)), actual);
            }
        }
        let (old, place) =
            (|| self.old(dst, index), Place { moved: &moved, src: &in_part, dst: index });
        let double = [from, to].iter().any(|ty| [F64, U32, S64, U64].contains(ty));
        let result = |error| way.compute(Arithmetic { double, error }, (code, &old), &place, to);
        let expected = result(0.0);
        let value = decode(to, actual);
        if actual == expected || (value.is_nan() && decode(to, expected).is_nan()) {
            return Ok(());
        }
        if way.has_tolerance() {
            let ends = [expected, result(-1.0), result(1.0)].map(|code| decode(to, code));
            let between =
                ends.iter().any(|&end| end <= value) && ends.iter().any(|&end| end >= value);
            if between || (value.is_nan() && ends.iter().any(|end| end.is_nan())) {
                return Ok(());
            }
        }
        Err(expected)
    }
}

fn exactly(expected: u64, actual: u64) -> Result<(), u64> {
    if actual == expected { Ok(()) } else { Err(expected) }
}

/// The number that a code stands for.
fn number_of(arithmetic: Arithmetic, ty: DataType, code: u64) -> f64 {
    match ty.is_float() || arithmetic.double {
        true => arithmetic.round(decode(ty, code)),
        false => f64::from(number::integer(ty, code) as f32),
    }
}

impl Way<'_> {
    /// The least and the greatest code, if those are integers.
    fn integers(&self, to: DataType) -> Option<[f64; 2]> {
        let (least, greatest) = to.integer_range()?;
        let unused_bits = self.code_bits.map_or(0, |bits| to.bits() - bits);
        Some([least, greatest].map(|end| (end >> unused_bits) as f64))
    }

    /// Whether it has a post-op whose results may be a little off.
    fn has_tolerance(&self) -> bool {
        let mut post_ops = self.part.attributes.post_ops.iter();
        post_ops.any(|post_op| matches!(*post_op, PostOp::Eltwise(f) if !is_exact(f)))
    }

    /// An element's value of a parameter, if the part has that.
    fn parameter(&self, arithmetic: Arithmetic, role: Role, place: &Place<'_>) -> Option<f64> {
        let index = match role {
            Role::Operand(_) | Role::Condition(_) | Role::Importance => place.moved,
            _ if is_of_src(role) => place.src,
            _ => place.dst,
        };
        Some(match &self.values.iter().find(|known| known.0 == role)?.1 {
            Values::One(value) => arithmetic.round(*value),
            Values::Many(locator, groups, contents) => {
                let offset =
                    locator.offset(index.iter().zip(*groups).map(|(at, group)| at / group));
                let ty = locator.data_type;
                number_of(arithmetic, ty, contents.code(ty.bits(), offset))
            }
        })
    }

    /// The product of one side's two scales, if it has any.
    fn scale(&self, arithmetic: Arithmetic, roles: [Role; 2], place: &Place<'_>) -> Option<f64> {
        let scales = roles.into_iter().filter_map(|role| self.parameter(arithmetic, role, place));
        scales.reduce(|x, y| arithmetic.round(x * y))
    }

    /// An element's value after the post-ops.
    fn value(
        &self,
        arithmetic: Arithmetic,
        (code, old): (u64, &dyn Fn() -> u64),
        place: &Place<'_>,
        to: DataType,
    ) -> f64 {
        let r = |value: f64| arithmetic.round(value);
        let number = |ty: DataType, code: u64| number_of(arithmetic, ty, code);
        let value = |role: Role| self.parameter(arithmetic, role, place);
        let operand = |role: Role| value(role).expect("every post-op's tensor is a parameter");
        let attributes = &self.part.attributes;

        let from = self.src.data_type;
        let only_converts = self.values.is_empty()
            && attributes.post_ops.is_empty()
            && attributes.rounding == Rounding::NearestEven;
        let mut v = if only_converts && !from.is_float() && to.is_float() {
            round_integer(from, to, code)
        } else {
            number(from, code)
        };
        v = value(Role::SrcZeroPoint).map_or(v, |zero_point| r(v - zero_point));
        v = self
            .scale(arithmetic, [Role::SrcScale(self.part.index), Role::SrcGlobalScale], place)
            .map_or(v, |scale| r(v * scale));
        for (at, post_op) in attributes.post_ops.iter().enumerate() {
            v = match *post_op {
                PostOp::Sum { scale, zero_point, data_type } => {
                    let old = r(number(data_type.unwrap_or(to), old()) - r(zero_point.into()));
                    r(v + r(f64::from(scale) * old))
                }
                PostOp::Eltwise(function) => arithmetic.eltwise(function, v),
                PostOp::Binary(op, _) => arithmetic.binary(op, v, operand(Role::Operand(at))),
                PostOp::Select { .. } if operand(Role::Condition(at)) != 0.0 => v,
                PostOp::Select { .. } => operand(Role::Operand(at)),
                PostOp::Prelu(_) if v > 0.0 => v,
                PostOp::Prelu(_) => r(v * operand(Role::Operand(at))),
                _ => unreachable!("restride is released with this crate"),
            };
        }
        v
    }

    /// An element's code in the destination.
    fn compute(
        &self,
        arithmetic: Arithmetic,
        codes: (u64, &dyn Fn() -> u64),
        place: &Place<'_>,
        to: DataType,
    ) -> u64 {
        let (r, attributes) = (|value: f64| arithmetic.round(value), &self.part.attributes);
        let mut v = self.value(arithmetic, codes, place, to);
        v = match self.scale(
            arithmetic,
            [Role::DstScale(self.part.index), Role::DstGlobalScale],
            place,
        ) {
            Some(scale) if attributes.scaling == Scaling::Division => r(v / scale),
            Some(scale) => r(v * r(1.0 / scale)),
            None => v,
        };
        v = self
            .parameter(arithmetic, Role::DstZeroPoint, place)
            .map_or(v, |zero_point| r(v + zero_point));
        if let Some([least, greatest]) = self.code_bits.and_then(|_| self.integers(to)) {
            v = v.clamp(least, greatest);
        }
        if let Rounding::Stochastic { seed } = attributes.rounding {
            let logical = place
                .moved
                .iter()
                .zip(&self.part.dims)
                .fold(0, |above, (at, size)| above * size + at);
            v = number::round_stochastically(to, v, number::random_word(seed, logical as u64));
        }
        encode(
            to,
            v,
            attributes.rounding == Rounding::TowardZero,
            attributes.fp8_overflow == Fp8Overflow::Saturate,
        )
    }
}
