//! A kernel's instructions as SPIR-V's.

use restride_common::{Error, ErrorKind, Result};
use restride_ir::{
    BinaryOp, Block, Builtin, CompareOp, Conversion, Inst, Op, SmallFloat, Type, UnaryOp, Value,
};
use rspirv::dr::Operand;
use rspirv::spirv::{
    BuiltIn, Decoration, FPRoundingMode, MemorySemantics, Op as S, OpenclStd100Op as Cl, Scope,
    Word,
};

use super::Emitter;
use super::module::WELL_FORMED;

impl Emitter<'_> {
    pub(super) fn id(&self, value: Value) -> Word {
        self.values[value.index()]
    }

    pub(super) fn block(&mut self, block: &Block) -> Result<()> {
        for Inst { op, results } in &block.insts {
            let ids = match *op {
                Op::Send(ref send) => self.send(send),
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
                Op::Barrier => {
                    let semantics = MemorySemantics::SEQUENTIALLY_CONSISTENT
                        | MemorySemantics::WORKGROUP_MEMORY;
                    let [scope, semantics] = [Scope::Workgroup as u32, semantics.bits()]
                        .map(|bits| self.m.constant(Type::I32, bits.into()));
                    self.m.effect(S::ControlBarrier, &[scope, scope, semantics]);
                    Vec::new()
                }
                _ => vec![self.value(op, self.kernel.type_of(results[0]))?],
            };
            results.iter().zip(ids).for_each(|(result, id)| self.values[result.index()] = id);
        }
        Ok(())
    }

    /// Emits `arm` for a true condition and for a false one, and joins what they give.
    pub(super) fn branch<E>(
        &mut self,
        condition: Word,
        types: &[Word],
        mut arm: impl FnMut(&mut Self, bool) -> Result<Vec<Word>, E>,
    ) -> Result<Vec<Word>, E> {
        let [then, otherwise, end] = [(); 3].map(|()| self.m.b.id());
        self.m.b.branch_conditional(condition, then, otherwise, []).expect(WELL_FORMED);
        let mut emit = |label, taken| {
            self.m.start(label);
            arm(self, taken).map(|ids| (ids, self.m.jump(end)))
        };
        let (first, second) = (emit(then, true)?, emit(otherwise, false)?);
        self.m.start(end);
        Ok(types
            .iter()
            .enumerate()
            .map(|(at, &ty)| self.m.op(S::Phi, ty, &[first.0[at], first.1, second.0[at], second.1]))
            .collect())
    }

    fn value(&mut self, op: &Op, result: Type) -> Result<Word> {
        let ty = self.m.scalar(result);
        Ok(match *op {
            Op::Const(ty, bits) => self.m.constant(ty, bits),
            Op::Param(param) => self.params[param.index()][0],
            Op::Buffer(param, index) => self.buffer(param.index(), index, ty),
            Op::Builtin(builtin) => self.builtin(builtin, ty),
            Op::Unary(op, x) => self.apply(unary(op, result), ty, &[x]),
            Op::Binary(op, x, y) => self.apply(binary(op, result), ty, &[x, y]),
            Op::Compare(op, x, y) => {
                self.apply(Ok(compare(op, self.kernel.type_of(x))), ty, &[x, y])
            }
            Op::Select(condition, x, y) => self.apply(Ok(S::Select), ty, &[condition, x, y]),
            Op::Convert(conversion, to, x) => self.convert(conversion, to, x)?,
            Op::Send(_) | Op::Barrier | Op::If(..) => unreachable!("a block emits these itself"),
        })
    }

    /// A core instruction, or else a function of OpenCL's library.
    fn apply(&mut self, op: Result<S, Cl>, ty: Word, operands: &[Value]) -> Word {
        let ids: Vec<Word> = operands.iter().map(|&operand| self.id(operand)).collect();
        match op {
            Ok(op) => self.m.op(op, ty, &ids),
            Err(function) => self.m.call(function, ty, ids.into_iter().map(Operand::IdRef)),
        }
    }

    fn buffer(&mut self, param: usize, index: Value, ty: Word) -> Word {
        let choices = self.params[param].clone();
        if let [only] = choices[..] {
            return only;
        }
        let (mut selector, word) = (self.id(index), self.m.int(32));
        if self.kernel.type_of(index) == Type::I64 {
            selector = self.m.op(S::UConvert, word, &[selector]);
        }
        let (labels, end): (Vec<Word>, _) =
            (choices.iter().map(|_| self.m.b.id()).collect(), self.m.b.id());
        let cases =
            (0..).zip(&labels).skip(1).map(|(case, &label)| (Operand::LiteralBit32(case), label));
        self.m.b.switch(selector, labels[0], cases).expect(WELL_FORMED);
        let incoming = choices.into_iter().zip(labels).flat_map(|(choice, label)| {
            self.m.start(label);
            [choice, self.m.jump(end)]
        });
        let incoming: Vec<Word> = incoming.collect();
        self.m.start(end);
        self.m.op(S::Phi, ty, &incoming)
    }

    fn builtin(&mut self, builtin: Builtin, long: Word) -> Word {
        let id = match (builtin, self.kernel.sub_group_size()) {
            (Builtin::Group, _) => BuiltIn::WorkgroupId,
            (Builtin::Thread, None) => BuiltIn::LocalInvocationId,
            // It is left open which threads make a sub-group, so they are numbered by it.
            (Builtin::Thread, Some(size)) => {
                let (word, size) = (self.m.int(32), self.m.constant(Type::I32, size.into()));
                let [sub_group, lane] = [BuiltIn::SubgroupId, BuiltIn::SubgroupLocalInvocationId]
                    .map(|id| self.m.builtin(id, word));
                let first = self.m.op(S::IMul, word, &[sub_group, size]);
                let thread = self.m.op(S::IAdd, word, &[first, lane]);
                return self.m.op(S::UConvert, long, &[thread]);
            }
        };
        let triple = self.m.vector(long, 3);
        let coordinates = self.m.builtin(id, triple);
        self.m.extract(long, coordinates, 0)
    }

    fn convert(&mut self, conversion: Conversion, to: Type, x: Value) -> Result<Word> {
        let (from, ty, x) = (self.kernel.type_of(x), self.m.scalar(to), self.id(x));
        let m = &mut self.m;
        let op = match conversion {
            Conversion::Bitcast => S::Bitcast,
            Conversion::SignExtend => S::SConvert,
            Conversion::ZeroExtend | Conversion::Truncate => S::UConvert,
            Conversion::Resize => S::FConvert,
            Conversion::IntToFloat { signed } => {
                if signed {
                    S::ConvertSToF
                } else {
                    S::ConvertUToF
                }
            }
            Conversion::FloatToInt { signed, toward_zero } => {
                let whole = m.op(if signed { S::ConvertFToS } else { S::ConvertFToU }, ty, &[x]);
                let mode = if toward_zero { FPRoundingMode::RTZ } else { FPRoundingMode::RTE };
                m.b.decorate(whole, Decoration::SaturatedConversion, []);
                m.b.decorate(whole, Decoration::FPRoundingMode, [Operand::FPRoundingMode(mode)]);
                let (flag, zero) = (m.scalar(Type::Bool), m.constant(to, 0));
                let is_nan = m.op(S::IsNan, flag, &[x]);
                return Ok(m.op(S::Select, ty, &[is_nan, zero, whole]));
            }
            Conversion::Decode(SmallFloat::F16) => {
                let steps =
                    [(S::UConvert, m.int(16)), (S::Bitcast, m.float(16)), (S::FConvert, ty)];
                return Ok(steps.into_iter().fold(x, |x, (op, ty)| m.op(op, ty, &[x])));
            }
            Conversion::Encode { format: SmallFloat::F16, .. } if from == Type::F32 => {
                let steps =
                    [(S::FConvert, m.float(16)), (S::Bitcast, m.int(16)), (S::UConvert, ty)];
                return Ok(steps.into_iter().fold(x, |x, (op, ty)| m.op(op, ty, &[x])));
            }
            Conversion::Decode(_) | Conversion::Encode { .. } => {
                let (name, problem) = (
                    format!("kernel {}", self.kernel.name()),
                    format!("SPIR-V has no {conversion:?} of an {from:?}"),
                );
                return Err(Error::new(
                    ErrorKind::Unsupported,
                    name,
                    problem,
                    "pass it through `restride_ir::compile` first",
                ));
            }
        };
        Ok(m.op(op, ty, &[x]))
    }
}

fn unary(op: UnaryOp, ty: Type) -> Result<S, Cl> {
    match op {
        UnaryOp::Not if ty == Type::Bool => Ok(S::LogicalNot),
        UnaryOp::Not => Ok(S::Not),
        UnaryOp::Neg => Ok(S::FNegate),
        UnaryOp::Abs => Err(Cl::fabs),
        UnaryOp::Round => Err(Cl::rint),
        UnaryOp::Sqrt => Err(Cl::sqrt),
        UnaryOp::Exp => Err(Cl::exp),
        UnaryOp::Expm1 => Err(Cl::expm1),
        UnaryOp::Log => Err(Cl::log),
        UnaryOp::Log1p => Err(Cl::log1p),
        UnaryOp::Tanh => Err(Cl::tanh),
        UnaryOp::Erf => Err(Cl::erf),
    }
}

fn binary(op: BinaryOp, ty: Type) -> Result<S, Cl> {
    let by_type = |integer: S, other: S| {
        Ok(if matches!(ty, Type::I32 | Type::I64) { integer } else { other })
    };
    match op {
        BinaryOp::Add => by_type(S::IAdd, S::FAdd),
        BinaryOp::Sub => by_type(S::ISub, S::FSub),
        BinaryOp::Mul => by_type(S::IMul, S::FMul),
        BinaryOp::Div => by_type(S::UDiv, S::FDiv),
        BinaryOp::And => by_type(S::BitwiseAnd, S::LogicalAnd),
        BinaryOp::Or => by_type(S::BitwiseOr, S::LogicalOr),
        BinaryOp::Xor => by_type(S::BitwiseXor, S::LogicalNotEqual),
        BinaryOp::Rem => Ok(S::UMod),
        BinaryOp::Shl => Ok(S::ShiftLeftLogical),
        BinaryOp::Shr => Ok(S::ShiftRightLogical),
        BinaryOp::Sar => Ok(S::ShiftRightArithmetic),
        BinaryOp::MulHigh => Err(Cl::u_mul_hi),
        BinaryOp::Min => Err(Cl::s_min),
        BinaryOp::Max => Err(Cl::s_max),
        BinaryOp::Pow => Err(Cl::pow),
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
