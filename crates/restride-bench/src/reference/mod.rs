//! The naive reference: what one element of a destination must be, straight from the definition.

mod arithmetic;
mod found;
mod sums;

use restride::DataType::{self, F64, S64, U32, U64};
use restride::{Fp8Overflow, MemoryDesc, Operation, PostOp, Role, Rounding};

use self::arithmetic::{Arithmetic, is_exact};
pub(crate) use self::sums::check_compensation;
use crate::data::Contents;
use crate::number::{self, decode, encode, round_integer};
use crate::scenario::{Parameter, Part, Scenario};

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
    part: Part<'a>,
    src: Locator,
    /// Where the part starts on the axis of a concat or a split.
    start: usize,
    values: Vec<(Role, Values<'a>)>,
}

pub(crate) struct Reference<'a> {
    problem: &'a Scenario,
    inputs: &'a Inputs,
    axis: usize,
    ways: Vec<Way<'a>>,
    pub(crate) dsts: Vec<Locator>,
}

impl<'a> Reference<'a> {
    pub(crate) fn new(problem: &'a Scenario, inputs: &'a Inputs) -> Self {
        let axis = match problem.operation {
            Operation::Concat { axis, .. } | Operation::Split { axis, .. } => {
                axis.rem_euclid(problem.srcs[0].rank() as isize) as usize
            }
            _ => 0,
        };
        let mut buffers = inputs.parameters.iter().peekable();
        let mut end = 0;
        let way = |part: Part<'a>| {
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
            Way { src: Locator::new(&problem.srcs[part.src]), part, start, values }
        };
        let ways = problem.parts().into_iter().map(way).collect();
        Self { problem, inputs, axis, ways, dsts: problem.dsts.iter().map(Locator::new).collect() }
    }

    /// Checks the code at an index of a destination, padding included. The error is a right code.
    pub(crate) fn check(&self, dst: usize, index: &[usize], actual: u64) -> Result<(), u64> {
        let exactly = |expected: u64| if actual == expected { Ok(()) } else { Err(expected) };
        if index.iter().zip(self.problem.dsts[dst].dims()).any(|(at, size)| at >= size) {
            return exactly(0);
        }
        let joins = matches!(self.problem.operation, Operation::Concat { .. });
        let way = &self.ways[if joins {
            self.ways.partition_point(|way| way.start <= index[self.axis]) - 1
        } else {
            dst
        }];
        let moved = |change: fn(usize, usize) -> usize| {
            index
                .iter()
                .enumerate()
                .map(move |(dim, &at)| if dim == self.axis { change(at, way.start) } else { at })
        };
        let in_src = moved(if joins { |at, start| at - start } else { |at, start| at + start });
        let in_part = moved(if joins { |at, start| at - start } else { |at, _| at });
        let (from, to) = (way.src.data_type, self.dsts[dst].data_type);
        let code = self.inputs.srcs[way.part.src].code(from.bits(), way.src.offset(in_src));
        let attributes = &way.part.attributes;
        if way.values.is_empty() && attributes.post_ops.is_empty() {
            if from == to {
                return exactly(code);
            } else if !from.is_float() && !to.is_float() {
                return exactly(number::saturate(to, number::integer(from, code)));
            }
        }
        let old = || {
            self.inputs.dsts[way.part.dst]
                .code(to.bits(), self.dsts[dst].offset(index.iter().copied()))
        };
        let double = [from, to].iter().any(|ty| [F64, U32, S64, U64].contains(ty));
        let result =
            |error| way.compute(Arithmetic { double, error }, (code, &old), in_part.clone(), to);
        let expected = result(0.0);
        let value = decode(to, actual);
        if actual == expected || (value.is_nan() && decode(to, expected).is_nan()) {
            return Ok(());
        }
        if attributes
            .post_ops
            .iter()
            .any(|post_op| matches!(*post_op, PostOp::Eltwise(f) if !is_exact(f)))
        {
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

impl Way<'_> {
    fn compute(
        &self,
        arithmetic: Arithmetic,
        (code, old): (u64, &dyn Fn() -> u64),
        index: impl Iterator<Item = usize> + Clone,
        to: DataType,
    ) -> u64 {
        let r = |value: f64| arithmetic.round(value);
        let number = |ty: DataType, code: u64| match ty.is_float() || arithmetic.double {
            true => r(decode(ty, code)),
            false => f64::from(number::integer(ty, code) as f32),
        };
        let value = |role: Role| {
            self.values.iter().find(|known| known.0 == role).map(|known| match &known.1 {
                Values::One(value) => r(*value),
                Values::Many(locator, groups, contents) => {
                    let offset =
                        locator.offset(index.clone().zip(*groups).map(|(at, group)| at / group));
                    number(locator.data_type, contents.code(locator.data_type.bits(), offset))
                }
            })
        };
        let scale = |roles: [Role; 2]| roles.into_iter().filter_map(value).reduce(|x, y| r(x * y));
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
        v = scale([Role::SrcScale(self.part.index), Role::SrcGlobalScale])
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
        v = scale([Role::DstScale(self.part.index), Role::DstGlobalScale])
            .map_or(v, |scale| r(v * r(1.0 / scale)));
        v = value(Role::DstZeroPoint).map_or(v, |zero_point| r(v + zero_point));
        if let Rounding::Stochastic { seed } = attributes.rounding {
            let logical =
                index.clone().zip(self.part.dims).fold(0, |above, (at, size)| above * size + at);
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
