//! Builds the piece that computes each element of a destination from the same element of a source.
//! The attributes say which scales, zero points and post-ops apply on the way.

use std::sync::Arc;

use restride_common::convert::Mode;
use restride_common::{
    Attributes, DataType, Fp8Overflow, MemoryDesc, PostOp, QuantParam, Result, Role, Rounding,
    Scaling,
};

use super::Draft;
use super::check::{self, GroupedTensor};
use super::formula::{Formula, equal};
use crate::BinaryFn::{Add, Div, Mul, Sub};
use crate::{
    BufferId, FloatProgram, InputId, Mapping, Node, NodeId, Operand, Piece, PieceScalarId, Program,
    ScalarArg, ScalarId, Side, UnaryFn, Work,
};

/// The two buffers that a piece's elements move between.
pub(super) struct Ends {
    /// The piece's number among the parts of a concat or a split, or else 0.
    pub(super) part: usize,
    pub(super) src: BufferId,
    pub(super) dst: BufferId,
}

impl Draft<'_> {
    /// A piece with these dims, which starts at the first element of both its source and its
    /// destination, and has no padding. The buffers and scalars that the attributes need are added
    /// to the plan.
    pub(super) fn map_elements(
        &mut self,
        Ends { part, src, dst }: Ends,
        dims: &[usize],
        attributes: &Attributes,
    ) -> Result<Piece> {
        check::attributes(attributes, self.desc(dst).data_type())?;
        let copy = Work::map(Program::Copy);
        let (from, to) = (self.tensor(src, Side::Source), self.tensor(dst, Side::Destination));
        let piece = self.piece(dims, to, vec![from], copy);
        let mut builder = ProgramBuilder { draft: self, dims, piece, formula: Formula::default() };
        let result = builder.arithmetic(part, attributes)?;
        builder.finish(result, attributes)
    }
}

/// Writes a piece's program, and gives the piece the inputs and scalars that the program reads.
struct ProgramBuilder<'a, 'd> {
    draft: &'a mut Draft<'d>,
    dims: &'a [usize],
    piece: Piece,
    formula: Formula,
}

impl ProgramBuilder<'_, '_> {
    /// Gives the piece the simplest kind of program that computes `result`: a copy, a conversion
    /// between integers, or else floating-point nodes.
    fn finish(mut self, result: NodeId, attributes: &Attributes) -> Result<Piece> {
        let (from, to) = (self.piece.inputs[InputId::SOURCE].data_type, self.piece.dst.data_type);
        let only_converts = self.formula.nodes.len() == 1;
        if only_converts && from == to {
            return Ok(self.piece);
        } else if only_converts && !from.is_float() && !to.is_float() {
            return Ok(Piece { work: Arc::new(Work::map(Program::Integer)), ..self.piece });
        }
        if let Rounding::Stochastic { seed } = attributes.rounding {
            self.round_randomly(result, seed)?;
        }
        let is_double = FloatProgram::needs_double(from) || FloatProgram::needs_double(to);
        let program = FloatProgram {
            number_type: if is_double { DataType::F64 } else { DataType::F32 },
            source_to_odd: self.formula.nodes.len() == 1
                && FloatProgram::could_round_twice(from, to),
            mode: Mode {
                toward_zero: attributes.rounding == Rounding::TowardZero,
                saturate_fp8: attributes.fp8_overflow == Fp8Overflow::Saturate,
            },
            ..self.formula.into_program()
        };
        Ok(Piece { work: Arc::new(Work::map(Program::Float(program))), ..self.piece })
    }

    /// Adds the node for stochastic rounding. An element's random bits depend only on the seed and
    /// on the element's number in row-major order, so the result is the same for every layout.
    fn round_randomly(&mut self, value: NodeId, seed: u64) -> Result<()> {
        let (to, seed) = (self.piece.dst.data_type, self.scalar(Role::Seed, seed));
        let mapping = Mapping::of(&MemoryDesc::row_major(self.dims, to)?, self.draft.varying_dim());
        let numbers = Operand::offsets(DataType::U64, mapping);
        let counter = InputId::push(&mut self.piece.inputs, numbers);
        self.formula.push(Node::RoundRandomly { value, to, seed, counter });
        Ok(())
    }

    /// Adds the nodes of the formula that [`Attributes`] documents, and gives the one with the
    /// result.
    fn arithmetic(&mut self, part: usize, attributes: &Attributes) -> Result<NodeId> {
        let mut v = self.formula.push(Node::Input(InputId::SOURCE));
        if let Some(zero_point) = self.param(Role::SrcZeroPoint, &attributes.src_zero_point)? {
            v = self.formula.binary(Sub, v, zero_point);
        }
        let scale = self.param(Role::SrcScale(part), &attributes.src_scale)?;
        let global = self.param(Role::SrcGlobalScale, &attributes.src_global_scale)?;
        if let Some(scale) = self.product(scale, global) {
            v = self.formula.binary(Mul, v, scale);
        }
        for (number, post_op) in attributes.post_ops.iter().enumerate() {
            v = self.post_op(number, post_op, v)?;
        }
        let scale = self.param(Role::DstScale(part), &attributes.dst_scale)?;
        let global = self.param(Role::DstGlobalScale, &attributes.dst_global_scale)?;
        if let Some(scale) = self.product(scale, global) {
            v = if attributes.scaling == Scaling::Division {
                self.formula.binary(Div, v, scale)
            } else {
                let reciprocal = self.formula.unary(UnaryFn::Reciprocal, scale);
                self.formula.binary(Mul, v, reciprocal)
            };
        }
        if let Some(zero_point) = self.param(Role::DstZeroPoint, &attributes.dst_zero_point)? {
            v = self.formula.binary(Add, v, zero_point);
        }
        Ok(v)
    }

    /// The product of `x` and `y` if both are given, and else whichever one is given.
    fn product(&mut self, x: Option<NodeId>, y: Option<NodeId>) -> Option<NodeId> {
        x.into_iter().chain(y).reduce(|x, y| self.formula.binary(Mul, x, y))
    }

    #[warn(clippy::wildcard_enum_match_arm, reason = "a new post-op must not fall into it")]
    fn post_op(&mut self, number: usize, post_op: &PostOp, v: NodeId) -> Result<NodeId> {
        Ok(match post_op {
            &PostOp::Sum { scale, zero_point, data_type } => {
                let dst = self.piece.dst.clone();
                let mut old =
                    self.read(Operand { data_type: data_type.unwrap_or(dst.data_type), ..dst });
                if zero_point != 0 {
                    old = self.formula.with_constant(Sub, old, zero_point);
                }
                let old = self.formula.with_constant(Mul, old, scale);
                self.formula.binary(Add, v, old)
            }
            &PostOp::Eltwise(function) => self.formula.eltwise(function, v),
            PostOp::Binary(op, desc) => {
                let y = self.broadcast(Role::Operand(number), desc)?;
                self.formula.post_op(*op, v, y)
            }
            PostOp::Select { other, condition } => {
                let other = self.broadcast(Role::Operand(number), other)?;
                let condition = self.broadcast(Role::Condition(number), condition)?;
                let zero = self.formula.constant(0);
                self.formula.select(equal(condition, zero), other, v)
            }
            PostOp::Prelu(desc) => {
                let weight = self.broadcast(Role::Operand(number), desc)?;
                let scaled = self.formula.binary(Mul, weight, v);
                self.formula.positive_or(v, scaled)
            }
            _ => unreachable!("restride-common is released with this crate"),
        })
    }

    /// Adds the node that reads a scale or a zero point, if the attributes have that parameter. It
    /// is read from a scalar if the attributes give its value, and otherwise from a buffer.
    fn param(
        &mut self,
        role: Role,
        param: &Option<impl AsRef<QuantParam>>,
    ) -> Result<Option<NodeId>> {
        let Some(param) = param.as_ref().map(AsRef::as_ref) else { return Ok(None) };
        let side = match role {
            Role::SrcScale(_) | Role::SrcGlobalScale | Role::SrcZeroPoint => Side::Source,
            _ => Side::Destination,
        };
        let dims = self.draft.tensor_dims(self.dims, side);
        let GroupedTensor { desc, group_sizes } =
            check::quant_param(&self.draft.name(role), role, param, &dims)?;
        Ok(Some(match param.value() {
            Some(value) => {
                let scalar = self.scalar(role, value.to_bits());
                self.formula.push(Node::Scalar(scalar))
            }
            None => {
                let buffer = self.draft.add_input(role, desc);
                self.read(self.draft.parameter(buffer, self.dims, &group_sizes, side))
            }
        }))
    }

    /// Adds the node that reads a post-op's tensor, which is repeated along its dims of size 1.
    fn broadcast(&mut self, role: Role, desc: &MemoryDesc) -> Result<NodeId> {
        check::broadcast(&self.draft.name(role), desc, self.dims)?;
        let buffer = self.draft.add_input(role, desc.clone());
        Ok(self.read(self.draft.broadcast_operand(buffer, self.dims)))
    }

    fn read(&mut self, operand: Operand) -> NodeId {
        self.formula.push(Node::Input(InputId::push(&mut self.piece.inputs, operand)))
    }

    fn scalar(&mut self, role: Role, bits: u64) -> PieceScalarId {
        let scalar =
            ScalarId::push(&mut self.draft.plan.scalars, ScalarArg { item: 0, role, bits });
        PieceScalarId::push(&mut self.piece.scalars, scalar)
    }
}
