//! Rewrites a kernel for a target, and optimizes it.

mod dead_code;
mod divide;
mod exact;
mod fold;
mod narrow;
mod optimizer;
mod range;
mod small_float;

use smallvec::{SmallVec, smallvec};

use crate::builder::Builder;
use crate::features::Features;
use crate::kernel::{Block, Kernel, Value};
use crate::op::{BinaryOp, Builtin, Conversion, Op, SmallFloat, Type, UnaryOp};
use crate::send::{Send, SendKind, SendOp};
use crate::verify::{VerifiedKernel, VerifyError, verify};

/// Verifies a kernel, rewrites what the target lacks, and runs the optimizing passes: constant
/// folding, value numbering, range analysis, division by multiplication and dead code removal.
pub fn compile(kernel: Kernel, features: Features) -> Result<VerifiedKernel, VerifyError> {
    let verified = verify(kernel)?;
    let legal = rebuild(&verified, &mut Legalize(features));
    let optimized = rebuild(&legal, &mut optimizer::Optimizer::default());
    verify(dead_code::remove(optimized))
}

type Results = SmallVec<[Value; 4]>;

/// A pass that sees each instruction in order, with its operands already in the new kernel.
trait Pass {
    /// Emits the replacement of an instruction other than a branch.
    fn inst(&mut self, b: &mut Builder, op: Op, types: &[Type]) -> Results {
        b.push(op, types.iter().copied())
    }

    /// The value of a branch's condition, if it is known.
    fn decide(&self, _condition: Value) -> Option<bool> {
        None
    }

    fn enter_block(&mut self) {}

    fn leave_block(&mut self) {}
}

fn rebuild(kernel: &Kernel, pass: &mut impl Pass) -> Kernel {
    let renamed = vec![Value::new(0); kernel.value_count()];
    let mut rebuilder = Rebuilder { kernel, pass, b: Builder::like(kernel), renamed };
    rebuilder.block(kernel.body());
    rebuilder.b.finish()
}

struct Rebuilder<'a, P> {
    kernel: &'a Kernel,
    pass: &'a mut P,
    b: Builder,
    renamed: Vec<Value>,
}

impl<P: Pass> Rebuilder<'_, P> {
    /// Emits a block's instructions into the current one, and gives what it yields.
    fn block(&mut self, block: &Block) -> Vec<Value> {
        let kernel = self.kernel;
        for inst in &block.insts {
            let mut op = inst.op.clone();
            op.for_each_operand(|value| *value = self.renamed[value.index()]);
            let results = if let Op::If(condition, then, otherwise) = op {
                self.branch(condition, [kernel.block(then), kernel.block(otherwise)]).into()
            } else {
                let types = inst.results.iter().map(|&value| kernel.type_of(value));
                self.pass.inst(&mut self.b, op, &types.collect::<SmallVec<[Type; 4]>>())
            };
            for (old, new) in inst.results.iter().zip(results) {
                self.renamed[old.index()] = new;
            }
        }
        block.yields.iter().map(|value| self.renamed[value.index()]).collect()
    }

    fn branch(&mut self, condition: Value, blocks: [&Block; 2]) -> Vec<Value> {
        if let Some(taken) = self.pass.decide(condition) {
            return self.block(blocks[usize::from(!taken)]);
        }
        let [then, otherwise] = blocks.map(|block| {
            let outer = self.b.open_block();
            self.pass.enter_block();
            let yields = self.block(block);
            self.pass.leave_block();
            self.b.close_block(outer, yields)
        });
        self.b.branch(condition, then, otherwise)
    }
}

/// Replaces the operations that a target lacks.
struct Legalize(Features);

impl Pass for Legalize {
    fn inst(&mut self, b: &mut Builder, op: Op, types: &[Type]) -> Results {
        let native = |format| format == SmallFloat::F16 && self.0.f16_conversions;
        let inexact = types == [Type::F32] && !self.0.exact_division;
        smallvec![match op {
            Op::Convert(Conversion::Decode(format), _, x) if !native(format) => {
                small_float::decode(b, format, x)
            }
            Op::Convert(conversion @ Conversion::Encode { format, saturate }, to, mut x) => {
                if b.type_of(x) == Type::F64 {
                    x = small_float::round_to_odd(b, x);
                }
                match native(format) {
                    true => b.convert(conversion, to, x),
                    false => small_float::encode(b, format, saturate, x),
                }
            }
            Op::Binary(BinaryOp::Div, x, y) if inexact => exact::divide(b, x, y),
            Op::Unary(UnaryOp::Sqrt, x) if inexact => exact::square_root(b, x),
            Op::Send(send) => return self.send(b, send),
            _ => return b.push(op, types.iter().copied()),
        }]
    }
}

impl Legalize {
    fn send(&self, b: &mut Builder, mut send: Send) -> Results {
        if send.op == SendOp::AtomicFloatAdd && !self.0.float_atomics {
            send.op = SendOp::ExchangedFloatAdd;
        }
        // No target has a block prefetch.
        let lacking = !self.0.blocks || send.op == SendOp::Prefetch;
        let (SendKind::Block(count), Some(lanes), true) =
            (&send.kind, b.kernel().sub_group_size(), lacking)
        else {
            return b.send(send);
        };
        let (thread, bytes) = (b.builtin(Builtin::Thread), i64::from(send.bytes));
        let lane = b.binary_imm(BinaryOp::Rem, thread, lanes.into());
        let own = b.binary_imm(BinaryOp::Mul, lane, bytes);
        let start = if b.type_of(send.offset) == Type::I32 {
            b.convert(Conversion::SignExtend, Type::I64, send.offset)
        } else {
            send.offset
        };
        let offset = b.binary(BinaryOp::Add, start, own);
        let element = |at: u8| {
            let displacement = send.displacement + i64::from(at) * i64::from(lanes) * bytes;
            let data = send.data.get(usize::from(at)).into_iter().copied().collect();
            b.send(Send { kind: SendKind::Scattered, offset, displacement, data, ..send })
        };
        (0..*count).flat_map(element).collect()
    }
}
