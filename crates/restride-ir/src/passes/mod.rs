//! Rewrites a kernel for a target, and optimizes it.

mod dead_code;
mod divide;
mod exact;
mod fold;
mod functions;
mod legalize;
mod narrow;
mod optimizer;
mod range;
mod small_float;
mod subnormal;
mod term;

use smallvec::SmallVec;

use crate::builder::Builder;
use crate::features::Features;
use crate::ids::Value;
use crate::kernel::{Block, Inst, Kernel};
use crate::op::{BinaryOp, Loop, Op, Type};
use crate::verify::{VerifiedKernel, VerifyError, verify};

/// Verifies a kernel, rewrites what the target lacks, and runs the optimizing passes: constant
/// folding, value numbering, range analysis, division by multiplication and dead code removal.
pub fn compile(kernel: Kernel, features: Features) -> Result<VerifiedKernel, VerifyError> {
    let verified = verify(kernel)?;
    // Only an optimized kernel shows which elements share a scale, and so a check or a division by it.
    let rewritten = if !features.subnormals && subnormal::has_arithmetic(&verified) {
        Some(subnormal::protect(&optimize(&verified), features))
    } else {
        let divides = |inst: &Inst| matches!(inst.op, Op::Binary(BinaryOp::Div, x, _) if verified.type_of(x).is_float());
        let is_exact = features.exact_division && features.subnormals;
        (!is_exact && verified.insts().any(divides)).then(|| optimize(&verified))
    };
    let kernel = rewritten.as_ref().unwrap_or(&verified);
    verify(optimize(&rebuild(kernel, &mut legalize::Legalize::new(features))))
}

fn optimize(kernel: &Kernel) -> Kernel {
    dead_code::remove(rebuild(kernel, &mut optimizer::Optimizer::default()))
}

type Results = SmallVec<[Value; 4]>;

/// A pass that sees each instruction in order, with its operands already in the new kernel.
trait Pass {
    /// Emits the replacement of an instruction other than a branch or a loop.
    fn inst(&mut self, b: &mut Builder, op: Op, types: &[Type]) -> Results {
        b.push(op, types.iter().copied())
    }

    /// The value of a branch's condition, if it is known.
    fn decide(&self, _condition: Value) -> Option<bool> {
        None
    }

    fn enter_block(&mut self) {}

    fn leave_block(&mut self) {}

    /// Learns that a branch's result is one of these values.
    fn join(&mut self, _result: Value, _alternatives: [Value; 2]) {}

    /// Learns that an iteration's number stays below this count.
    fn count_up_to(&mut self, _iteration: Value, _count: Value) {}

    /// Learns that these values may come from an earlier iteration of a loop.
    fn carry(&mut self, _values: &[Value]) {}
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
        let (kernel, mut types) = (self.kernel, Vec::new());
        for inst in &block.insts {
            let mut op = inst.op.clone();
            op.for_each_operand(|value| *value = self.renamed[value.index()]);
            let results = match op {
                Op::If(condition, then, otherwise) => {
                    self.branch(condition, [kernel.block(then), kernel.block(otherwise)]).into()
                }
                Op::Loop(repeated) => self.repeat(&repeated).into(),
                _ => {
                    types.clear();
                    types.extend(inst.results.iter().map(|&value| kernel.type_of(value)));
                    self.pass.inst(&mut self.b, op, &types)
                }
            };
            for (old, &new) in inst.results.iter().zip(&results) {
                self.renamed[old.index()] = new;
            }
        }
        block.yields.iter().map(|value| self.renamed[value.index()]).collect()
    }

    fn repeat(&mut self, Loop { count, initial, body }: &Loop) -> Vec<Value> {
        let body = self.kernel.block(*body);
        let open = self.b.open_loop(*count, initial);
        for (old, &new) in body.params.iter().zip(&open.params) {
            self.renamed[old.index()] = new;
        }
        self.pass.count_up_to(open.iteration(), *count);
        self.pass.carry(open.carried());
        self.pass.enter_block();
        let yields = self.block(body);
        self.pass.leave_block();
        let results = self.b.close_loop(open, yields);
        self.pass.carry(&results);
        results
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
        let results = self.b.branch(condition, then, otherwise);
        for (at, &result) in results.iter().enumerate() {
            let alternatives = [then, otherwise].map(|id| self.b.kernel().block(id).yields[at]);
            self.pass.join(result, alternatives);
        }
        results
    }
}
