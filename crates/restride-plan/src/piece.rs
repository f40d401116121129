//! Builds one piece: its operands, and the program that its attributes ask for.

use std::sync::Arc;

use restride_common::{Attributes, Fp8Overflow, MemoryDesc, PostOp, QuantParam, Result, Rounding};

use crate::BinaryFn::{Add, Mul, Sub};
use crate::formula::Formula;
use crate::{
    BufferArg, FloatProgram, Mapping, Node, Operand, Piece, Plan, Program, Role, ScalarArg, Span,
    Test, UnaryFn, check,
};

/// Which buffers a piece joins. Its dims are those of the smaller tensor.
pub(crate) struct Ends {
    /// Which input or output this is.
    pub(crate) part: usize,
    pub(crate) src: usize,
    pub(crate) dst: usize,
}

impl Plan {
    /// A piece of these dims at the origin of its source and destination, with no padding.
    pub(crate) fn piece(
        &mut self,
        ends: Ends,
        dims: &[usize],
        attributes: &Attributes,
    ) -> Result<Piece> {
        let operand = |buffer: usize| {
            let desc = &self.buffers[buffer].desc;
            Operand { buffer, data_type: desc.data_type(), mapping: Mapping::of(desc) }
        };
        let piece = Piece {
            inputs: vec![operand(ends.src)],
            spare_nibble: self.buffers[ends.dst].desc.spare_nibble().map(|offset| offset as i64),
            ..Piece::over(dims, operand(ends.dst), Arc::new(Program::Copy))
        };
        check::attributes(attributes, piece.dst.data_type)?;
        PieceBuilder { plan: self, dims, piece, formula: Formula::default() }
            .build(ends.part, attributes)
    }
}

impl Piece {
    /// One without inputs over all of these dims, and over no padding.
    pub(crate) fn over(dims: &[usize], dst: Operand, program: Arc<Program>) -> Self {
        let span = |&size: &usize| Span { start: 0, end: size as i64, padded_end: size as i64 };
        Self {
            spans: dims.iter().map(span).collect(),
            dst,
            inputs: Vec::new(),
            scalars: Vec::new(),
            logical_index: None,
            spare_nibble: None,
            program,
            search: None,
        }
    }

    /// Extends it over its destination's padding.
    pub(crate) fn pad(&mut self, dst: &MemoryDesc, except: Option<usize>) {
        let spans = self.spans.iter_mut().zip(dst.padded_dims()).enumerate();
        for (_, (span, &padded)) in spans.filter(|&(axis, _)| Some(axis) != except) {
            span.padded_end = padded as i64;
        }
    }
}

struct PieceBuilder<'a> {
    plan: &'a mut Plan,
    dims: &'a [usize],
    piece: Piece,
    formula: Formula,
}

impl PieceBuilder<'_> {
    fn build(mut self, part: usize, attributes: &Attributes) -> Result<Piece> {
        self.arithmetic(part, attributes)?;
        let (from, to) = (self.piece.inputs[0].data_type, self.piece.dst.data_type);
        let saturate_fp8 = attributes.fp8_overflow == Fp8Overflow::Saturate;
        let only_converts = self.formula.nodes.len() == 1;
        let program = if only_converts && from == to {
            Program::Copy
        } else if only_converts && !from.is_float() && !to.is_float() {
            Program::Integer
        } else {
            let mut seed = None;
            if let Rounding::Stochastic { seed: bits } = attributes.rounding {
                seed = Some(self.scalar(Role::Seed, bits));
                self.piece.logical_index =
                    Some(Mapping::of(&MemoryDesc::row_major(self.dims, to)?));
            }
            Program::Float(FloatProgram {
                double: [from, to].into_iter().any(FloatProgram::needs_double),
                source_to_odd: only_converts
                    && seed.is_none()
                    && FloatProgram::could_round_twice(from, to),
                nodes: self.formula.nodes,
                toward_zero: attributes.rounding == Rounding::TowardZero,
                saturate_fp8,
                seed,
            })
        };
        Ok(Piece { program: Arc::new(program), ..self.piece })
    }

    fn arithmetic(&mut self, part: usize, attributes: &Attributes) -> Result<()> {
        let mut v = self.formula.push(Node::Input(0));
        if let Some(zero_point) = self.param(Role::SrcZeroPoint, &attributes.src_zero_point)? {
            v = self.formula.binary(Sub, v, zero_point);
        }
        let scale = self.param(Role::SrcScale(part), &attributes.src_scale)?;
        let global = self.param(Role::SrcGlobalScale, &attributes.src_global_scale)?;
        if let Some(scale) = self.product(scale, global) {
            v = self.formula.binary(Mul, v, scale);
        }
        for (index, post_op) in attributes.post_ops.iter().enumerate() {
            v = self.post_op(index, post_op, v)?;
        }
        let scale = self.param(Role::DstScale(part), &attributes.dst_scale)?;
        let global = self.param(Role::DstGlobalScale, &attributes.dst_global_scale)?;
        if let Some(scale) = self.product(scale, global) {
            let reciprocal = self.formula.unary(UnaryFn::Reciprocal, scale);
            v = self.formula.binary(Mul, v, reciprocal);
        }
        if let Some(zero_point) = self.param(Role::DstZeroPoint, &attributes.dst_zero_point)? {
            self.formula.binary(Add, v, zero_point);
        }
        Ok(())
    }

    fn product(&mut self, x: Option<usize>, y: Option<usize>) -> Option<usize> {
        x.into_iter().chain(y).reduce(|x, y| self.formula.binary(Mul, x, y))
    }

    #[warn(clippy::wildcard_enum_match_arm, reason = "a new post-op must not fall into it")]
    fn post_op(&mut self, index: usize, post_op: &PostOp, v: usize) -> Result<usize> {
        Ok(match post_op {
            &PostOp::Sum { scale, zero_point, data_type } => {
                let dst = self.piece.dst.clone();
                let mut old =
                    self.input(Operand { data_type: data_type.unwrap_or(dst.data_type), ..dst });
                if zero_point != 0 {
                    old = self.formula.with_constant(Sub, old, zero_point);
                }
                let old = self.formula.with_constant(Mul, old, scale);
                self.formula.binary(Add, v, old)
            }
            &PostOp::Eltwise(function) => self.formula.eltwise(function, v),
            PostOp::Binary(op, desc) => {
                let y = self.tensor(Role::Operand(index), desc)?;
                self.formula.post_op(*op, v, y)
            }
            PostOp::Select { other, condition } => {
                let other = self.tensor(Role::Operand(index), other)?;
                let condition = self.tensor(Role::Condition(index), condition)?;
                let zero = self.formula.constant(0);
                self.formula.select((condition, Test::Eq, zero), other, v)
            }
            PostOp::Prelu(desc) => {
                let weight = self.tensor(Role::Operand(index), desc)?;
                let scaled = self.formula.binary(Mul, weight, v);
                self.formula.positive_or(v, scaled)
            }
            _ => unreachable!("restride-common is released with this crate"),
        })
    }

    fn param(
        &mut self,
        role: Role,
        param: &Option<impl AsRef<QuantParam>>,
    ) -> Result<Option<usize>> {
        let Some(param) = param.as_ref().map(AsRef::as_ref) else { return Ok(None) };
        let name = role.name(self.plan.primitive);
        let (desc, groups) = check::quant_param(&name, role, param, self.dims)?;
        Ok(Some(match param.value() {
            Some(value) => {
                let scalar = self.scalar(role, value.to_bits());
                self.formula.push(Node::Scalar(scalar))
            }
            None => self.buffer(role, desc, &groups),
        }))
    }

    fn tensor(&mut self, role: Role, desc: &MemoryDesc) -> Result<usize> {
        let groups = check::broadcast(&role.name(self.plan.primitive), desc, self.dims)?;
        Ok(self.buffer(role, desc.clone(), &groups))
    }

    fn buffer(&mut self, role: Role, desc: MemoryDesc, groups: &[usize]) -> usize {
        let mapping = Mapping::grouped(&desc, self.dims, groups);
        let operand =
            Operand { buffer: self.plan.buffers.len(), data_type: desc.data_type(), mapping };
        self.plan.buffers.push(BufferArg::new(role, desc));
        self.input(operand)
    }

    fn input(&mut self, operand: Operand) -> usize {
        self.piece.inputs.push(operand);
        self.formula.push(Node::Input(self.piece.inputs.len() - 1))
    }

    fn scalar(&mut self, role: Role, bits: u64) -> usize {
        self.piece.scalars.push(self.plan.scalars.len());
        self.plan.scalars.push(ScalarArg { role, bits });
        self.piece.scalars.len() - 1
    }
}
