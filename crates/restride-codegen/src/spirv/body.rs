//! A kernel's instructions as SPIR-V's.

use restride_common::Result;
use restride_ir::{BinaryOp, Block, CompareOp, Inst, Loop, Op, SendMessage, Type, UnaryOp, Value};
use rspirv::spirv::{
    GlslStd450Op as Glsl, LoopControl, MemorySemantics, Op as S, OpenclStd100Op as Cl, Scope, Word,
};

use super::module::{Library, WELL_FORMED};
use super::{Emitter, Flavour};
use crate::lacks;

/// How an operation is written.
pub(super) enum Spelling {
    Core(S),
    /// As an instruction that the driver may fuse with others.
    Fusible(S),
    /// As a function of OpenCL's library, or of GLSL's if that has one that is good enough.
    Call(Cl, Option<Glsl>),
}

use Spelling::{Call, Core, Fusible};

impl<F: Flavour> Emitter<'_, F> {
    pub(super) fn id(&self, value: Value) -> Word {
        self.values[value.index()]
    }

    #[expect(clippy::wildcard_enum_match_arm, reason = "`value` tells the others apart")]
    pub(super) fn block(&mut self, block: &Block) -> Result<()> {
        for Inst { op, results, .. } in &block.insts {
            let ids = match *op {
                Op::Send(ref send) => self.send(send)?,
                Op::If(condition, then, otherwise) => {
                    let types: Vec<Word> = results
                        .iter()
                        .map(|&result| self.m.scalar(self.kernel.type_of(result)))
                        .collect();
                    self.branch(self.id(condition), &types, |emitter, taken| {
                        let block = emitter.kernel.block(if taken { then } else { otherwise });
                        emitter
                            .block(block)
                            .map(|()| block.yields.iter().map(|&value| emitter.id(value)).collect())
                    })?
                }
                Op::Loop(ref repeated) => self.repeat(repeated)?,
                Op::Barrier => {
                    let semantics =
                        MemorySemantics::ACQUIRE_RELEASE | MemorySemantics::WORKGROUP_MEMORY;
                    let [scope, semantics] = [Scope::Workgroup as u32, semantics.bits()]
                        .map(|bits| self.m.constant(Type::I32, bits.into()));
                    self.m.effect(S::ControlBarrier, &[scope, scope, semantics]);
                    Vec::new()
                }
                _ => vec![self.value(op, results[0])?],
            };
            results.iter().zip(ids).for_each(|(result, id)| self.values[result.index()] = id);
        }
        Ok(())
    }

    /// Emits `arm` for a true condition and for a false one, and joins what they give.
    fn branch(
        &mut self,
        condition: Word,
        types: &[Word],
        mut arm: impl FnMut(&mut Self, bool) -> Result<Vec<Word>>,
    ) -> Result<Vec<Word>> {
        let [then, otherwise, end] = [(); 3].map(|()| self.m.b.id());
        self.m.will_merge_at(end);
        self.m.b.branch_conditional(condition, then, otherwise, []).expect(WELL_FORMED);
        let mut emit = |label, taken| {
            self.m.start(label);
            arm(self, taken).map(|ids| (ids, self.m.jump(end)))
        };
        let arms = [emit(then, true)?, emit(otherwise, false)?];
        Ok(self.m.merge(end, types, &arms))
    }

    /// The header's phis are the body's parameters. They name the next iteration's values before the
    /// body is written, so the block that continues the loop copies those into ids made in advance.
    fn repeat(&mut self, Loop { count, initial, body }: &Loop) -> Result<Vec<Word>> {
        let body = self.kernel.block(*body);
        let [header, start, next, end] = [(); 4].map(|()| self.m.b.id());
        let types: Vec<Word> =
            body.params.iter().map(|&param| self.m.scalar(self.kernel.type_of(param))).collect();
        let mut first_ids = vec![self.m.constant(Type::I32, 0)];
        first_ids.extend(initial.iter().map(|&value| self.id(value)));
        let next_ids: Vec<Word> = types.iter().map(|_| self.m.b.id()).collect();

        let before = self.m.jump(header);
        let params = self.m.merge(header, &types, &[(first_ids, before), (next_ids.clone(), next)]);
        body.params.iter().zip(&params).for_each(|(param, &id)| self.values[param.index()] = id);
        let flag = self.m.scalar(Type::Bool);
        let goes_on = self.m.op(S::SLessThan, flag, &[params[0], self.id(*count)]);
        if self.m.library == Library::Glsl {
            self.m.b.loop_merge(end, next, LoopControl::DONT_UNROLL, []).expect(WELL_FORMED);
        }
        self.m.b.branch_conditional(goes_on, start, end, []).expect(WELL_FORMED);

        self.m.start(start);
        self.block(body)?;
        self.m.jump(next);
        self.m.start(next);
        let mut yields = vec![self.m.with_constant(S::IAdd, Type::I32, params[0], 1)];
        yields.extend(body.yields.iter().map(|&value| self.id(value)));
        for ((&ty, id), yielded) in types.iter().zip(next_ids).zip(yields) {
            self.m.push(S::CopyObject, Some((ty, id)), &[yielded]);
        }
        self.m.jump(header);
        self.m.start(end);
        Ok(params[1..].to_vec())
    }

    fn send(&mut self, send: &SendMessage) -> Result<Vec<Word>> {
        let Some(mask) = send.mask else { return F::send(self, send) };
        let count = send.loaded_words();
        let (word, zero) = (self.m.int(32), self.m.constant(Type::I32, 0));
        self.branch(self.id(mask), &vec![word; count], |emitter, holds| {
            if holds { F::send(emitter, send) } else { Ok(vec![zero; count]) }
        })
    }

    fn value(&mut self, op: &Op, result: Value) -> Result<Word> {
        let ty = self.kernel.type_of(result);
        let (spelling, operands) = match *op {
            Op::Const(ty, bits) => return Ok(self.m.constant(ty, bits)),
            Op::Param(param) => return Ok(F::scalar(self, param, ty)),
            Op::Buffer(param, index) => return Ok(F::buffer(self, result, param, index)),
            Op::Builtin(builtin) => return Ok(F::builtin(self, builtin)),
            Op::Convert(conversion, to, x) => return self.convert(conversion, to, x),
            Op::Binary(BinaryOp::MulHigh, x, y) if self.m.library == Library::Glsl => {
                let half = self.m.scalar(ty);
                let pair = self.m.b.type_struct([half, half]);
                let product = self.m.op(S::UMulExtended, pair, &[self.id(x), self.id(y)]);
                return Ok(self.m.extract(half, product, 1));
            }
            Op::Unary(UnaryOp::Round, x) => return Ok(self.rounded(self.id(x), ty)),
            Op::Unary(UnaryOp::RoughReciprocal, x) => {
                let operands = [self.m.constant(ty, 1f32.to_bits().into()), self.id(x)];
                let spelling = unary(UnaryOp::RoughReciprocal, ty);
                return Ok(self.apply(spelling, ty, &operands).expect("both flavours divide"));
            }
            Op::Unary(op, x) => (unary(op, ty), vec![x]),
            Op::Binary(operation, x, y) => {
                let ids = [x, y].map(|operand| F::operand(self, result, operand));
                return self
                    .apply(binary(operation, ty), ty, &ids)
                    .ok_or_else(|| lacks(self.kernel, "Vulkan", op));
            }
            Op::Compare(op, x, y) => (Core(compare(op, self.kernel.type_of(x))), vec![x, y]),
            Op::Select(condition, x, y) => (Core(S::Select), vec![condition, x, y]),
            Op::Send(_) | Op::Barrier | Op::If(..) | Op::Loop(_) => {
                unreachable!("a block emits these itself")
            }
        };
        let ids: Vec<Word> = operands.into_iter().map(|operand| self.id(operand)).collect();
        self.apply(spelling, ty, &ids).ok_or_else(|| lacks(self.kernel, "Vulkan", op))
    }

    pub(super) fn apply(
        &mut self,
        spelling: Spelling,
        ty: Type,
        operands: &[Word],
    ) -> Option<Word> {
        let ty = self.m.scalar(ty);
        match (spelling, self.m.library) {
            (Core(op), _) => Some(self.m.op(op, ty, operands)),
            (Fusible(op), _) => {
                let id = self.m.b.id();
                self.m.push(op, Some((ty, id)), operands);
                Some(id)
            }
            (Call(function, _), Library::OpenCl) => {
                Some(self.m.call(function as Word, ty, operands))
            }
            (Call(_, function), Library::Glsl) => {
                Some(self.m.call(function? as Word, ty, operands))
            }
        }
    }
}

pub(super) fn unary(op: UnaryOp, ty: Type) -> Spelling {
    match op {
        UnaryOp::Not if ty == Type::Bool => Core(S::LogicalNot),
        UnaryOp::Not => Core(S::Not),
        UnaryOp::Neg => Core(S::FNegate),
        UnaryOp::Abs => Call(Cl::fabs, Some(Glsl::FAbs)),
        UnaryOp::Round => Call(Cl::rint, Some(Glsl::RoundEven)),
        UnaryOp::Sqrt => Call(Cl::sqrt, Some(Glsl::Sqrt)),
        UnaryOp::Exp => Call(Cl::exp, None),
        UnaryOp::Expm1 => Call(Cl::expm1, None),
        UnaryOp::Log => Call(Cl::log, None),
        UnaryOp::Log1p => Call(Cl::log1p, None),
        UnaryOp::Tanh => Call(Cl::tanh, None),
        UnaryOp::Erf => Call(Cl::erf, None),
        UnaryOp::RoughExp2 => Call(Cl::exp2, Some(Glsl::Exp2)),
        UnaryOp::RoughReciprocal => Fusible(S::FDiv),
    }
}

fn binary(op: BinaryOp, ty: Type) -> Spelling {
    let by_type = |integer: S, other: S| {
        Core(if matches!(ty, Type::I32 | Type::I64) { integer } else { other })
    };
    match op {
        BinaryOp::Add => by_type(S::IAdd, S::FAdd),
        BinaryOp::Sub => by_type(S::ISub, S::FSub),
        BinaryOp::Mul => by_type(S::IMul, S::FMul),
        BinaryOp::Div | BinaryOp::CoarseDiv => by_type(S::UDiv, S::FDiv),
        BinaryOp::And => by_type(S::BitwiseAnd, S::LogicalAnd),
        BinaryOp::Or => by_type(S::BitwiseOr, S::LogicalOr),
        BinaryOp::Xor => by_type(S::BitwiseXor, S::LogicalNotEqual),
        BinaryOp::Rem => Core(S::UMod),
        BinaryOp::Shl => Core(S::ShiftLeftLogical),
        BinaryOp::Shr => Core(S::ShiftRightLogical),
        BinaryOp::Sar => Core(S::ShiftRightArithmetic),
        BinaryOp::MulHigh => Call(Cl::u_mul_hi, None),
        BinaryOp::Min => Call(Cl::s_min, Some(Glsl::SMin)),
        BinaryOp::Max => Call(Cl::s_max, Some(Glsl::SMax)),
        BinaryOp::Pow => Call(Cl::pow, None),
        BinaryOp::RoughAdd => Fusible(S::FAdd),
        BinaryOp::RoughMul => Fusible(S::FMul),
    }
}

fn compare(op: CompareOp, ty: Type) -> S {
    let (integer, float) = match op {
        CompareOp::Eq => (S::IEqual, S::FOrdEqual),
        CompareOp::Ne => (S::INotEqual, S::FUnordNotEqual),
        CompareOp::Lt => (S::SLessThan, S::FOrdLessThan),
        CompareOp::Le => (S::SLessThanEqual, S::FOrdLessThanEqual),
        CompareOp::Below => return S::ULessThan,
    };
    if matches!(ty, Type::I32 | Type::I64) { integer } else { float }
}
