//! Exact arithmetic on a target that may take subnormal floats for zero.
//!
//! Each float operation has a [careful] form that needs no subnormal, but that form is ten to forty
//! instructions long. So the operations that lead to one store make a [region], which runs on the
//! target's own operations if its [checks] show that no subnormal can matter, and otherwise with
//! care. Two analyses keep those checks few:
//!
//! - [`magnitude`] knows which values cannot be near the subnormals, such as a decoded integer.
//! - [`tolerance`] knows where small values all give one result, such as before a conversion to
//!   fp8. There only the scale is checked, and many elements share that.

mod careful;
mod checks;
mod magnitude;
mod region;
mod resize;
mod tolerance;

use rustc_hash::FxHashSet;

use self::region::Values;
pub(super) use self::resize::resize;
use crate::builder::Builder;
use crate::features::Features;
use crate::ids::{BlockId, Value};
use crate::kernel::{Block, Inst, Kernel};
use crate::op::{BinaryOp, Loop, Op, UnaryOp};

/// Whether a kernel computes with floats, and does not only convert them.
pub(super) fn has_arithmetic(kernel: &Kernel) -> bool {
    kernel.insts().any(|inst| match inst.op {
        Op::Binary(BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, x, _)
        | Op::Unary(UnaryOp::Neg | UnaryOp::Abs, x)
        | Op::Compare(_, x, _)
        | Op::Select(_, x, _) => kernel.type_of(x).is_float(),
        _ => false,
    })
}

/// The same kernel, with results that do not depend on whether subnormals are flushed. Its values
/// must be numbered in the order of their instructions, as they are after any other pass.
pub(super) fn protect(kernel: &Kernel, features: Features) -> Kernel {
    let facts = Facts::of(kernel);
    let renamed = vec![None; kernel.value_count()];
    let mut rewriter = Rewriter { facts: &facts, features, b: Builder::like(kernel), renamed };
    rewriter.block(kernel.body());
    rewriter.b.finish()
}

/// What is known about each value of the old kernel, whatever the data is.
struct Facts<'a> {
    kernel: &'a Kernel,
    /// The operation that makes it, if that has no effect and so can be emitted later.
    definitions: Vec<Option<&'a Op>>,
    /// How often it is read.
    uses: Vec<usize>,
    /// For a float, [`magnitude::least_exponent`].
    least_exponents: Vec<i64>,
}

impl<'a> Facts<'a> {
    fn of(kernel: &'a Kernel) -> Self {
        let count = kernel.value_count();
        let (definitions, uses) = (vec![None; count], vec![0; count]);
        let mut facts = Self { kernel, definitions, uses, least_exponents: Vec::new() };
        for inst in kernel.insts() {
            operands(&inst.op).iter().for_each(|value| facts.uses[value.index()] += 1);
            if can_wait(inst) {
                facts.definitions[inst.results[0].index()] = Some(&inst.op);
            }
        }
        for value in kernel.blocks.iter().flat_map(|block| &block.yields) {
            facts.uses[value.index()] += 1;
        }
        for value in (0..count).map(Value::new) {
            let known = |operand: Value| facts.least_exponents[operand.index()];
            facts.least_exponents.push(magnitude::least_exponent(&facts, value, known));
        }
        facts
    }

    fn definition(&self, value: Value) -> Option<&'a Op> {
        self.definitions[value.index()]
    }

    /// The definition of a value that is known to have one.
    fn operation(&self, value: Value) -> &'a Op {
        self.definition(value).expect("an effect is emitted in its place")
    }

    fn least_exponent(&self, value: Value) -> i64 {
        self.least_exponents[value.index()]
    }
}

/// A buffer has no effect either, but a branch cannot yield one.
fn can_wait(inst: &Inst) -> bool {
    !matches!(inst.op, Op::Send(_) | Op::Barrier | Op::If(..) | Op::Loop(_) | Op::Buffer(..))
}

fn operands(op: &Op) -> Vec<Value> {
    let mut all = Vec::new();
    op.clone().for_each_operand(|value| all.push(*value));
    all
}

/// Emits each operation without effects just before the first instruction that needs it, so that a
/// region holds few values at a time.
struct Rewriter<'a> {
    facts: &'a Facts<'a>,
    features: Features,
    b: Builder,
    /// What each value of the old kernel has become, once it is emitted.
    renamed: Vec<Option<Value>>,
}

impl Rewriter<'_> {
    /// Emits a block's instructions into the current one, and the values that it yields.
    fn block(&mut self, block: &Block) {
        let kernel = self.facts.kernel;
        for inst in block.insts.iter().filter(|inst| !can_wait(inst)) {
            self.provide(self.read_from_outside(inst));
            let results = match self.with_new_operands(&inst.op) {
                Op::If(condition, then, otherwise) => {
                    let [then, otherwise] = [then, otherwise].map(|id| {
                        let inner = kernel.block(id);
                        self.aside(&inner.yields, |rewriter| rewriter.block(inner))
                    });
                    self.b.branch(condition, then, otherwise)
                }
                Op::Loop(repeated) => self.repeat(&repeated),
                op => {
                    let types = inst.results.iter().map(|&value| kernel.type_of(value));
                    self.b.push(op, types).into_vec()
                }
            };
            for (old, new) in inst.results.iter().zip(results) {
                self.renamed[old.index()] = Some(new);
            }
        }
        self.provide(block.yields.clone());
    }

    fn repeat(&mut self, Loop { count, initial, body }: &Loop) -> Vec<Value> {
        let body = self.facts.kernel.block(*body);
        let open = self.b.open_loop(*count, initial);
        for (old, &new) in body.params.iter().zip(&open.params) {
            self.renamed[old.index()] = Some(new);
        }
        self.block(body);
        let yields = body.yields.iter().map(|&value| self.new_value(value)).collect();
        self.b.close_loop(open, yields)
    }

    /// The values that an instruction and its blocks read, and do not make themselves.
    fn read_from_outside(&self, inst: &Inst) -> Vec<Value> {
        let mut read = operands(&inst.op);
        for inner in inst.op.blocks().into_iter().map(|id| self.facts.kernel.block(id)) {
            let results = inner.insts.iter().flat_map(|inst| &inst.results);
            let own: FxHashSet<&Value> = results.chain(&inner.params).collect();
            let inside = inner.insts.iter().flat_map(|inst| self.read_from_outside(inst));
            read.extend(inside.chain(inner.yields.clone()).filter(|x| !own.contains(x)));
        }
        read
    }

    /// Emits these values, and all that they need.
    fn provide(&mut self, wanted: Vec<Value>) {
        region::emit(self, &self.missing(wanted));
    }

    /// Those of these values, and of all that they need, that are still to be emitted.
    fn missing(&self, mut wanted: Vec<Value>) -> Values {
        let mut missing = Values::new();
        while let Some(value) = wanted.pop() {
            if self.renamed[value.index()].is_none() && missing.insert(value) {
                wanted.extend(operands(self.facts.operation(value)));
            }
        }
        missing
    }

    /// A block for a branch, which yields these values once `body` has emitted them.
    fn aside(&mut self, yields: &[Value], body: impl FnOnce(&mut Self)) -> BlockId {
        let outer = self.b.open_block();
        body(self);
        let yields = yields.iter().map(|&value| self.new_value(value)).collect();
        self.b.close_block(outer, yields)
    }

    fn new_value(&self, old: Value) -> Value {
        self.renamed[old.index()].expect("a value is emitted before it is read")
    }

    fn with_new_operands(&self, op: &Op) -> Op {
        let mut op = op.clone();
        op.for_each_operand(|value| *value = self.new_value(*value));
        op
    }

    /// The operation of a value that can wait, on its operands' latest replacements.
    fn new_operation(&self, value: Value) -> Op {
        self.with_new_operands(self.facts.operation(value))
    }

    /// Emits a value with the target's own arithmetic.
    fn emit_natively(&mut self, value: Value) {
        let (op, ty) = (self.new_operation(value), self.facts.kernel.type_of(value));
        let may_be_subnormal = ty.is_float() && magnitude::may_be_subnormal(self.facts, value);
        let moved = may_be_subnormal.then(|| careful::move_bits(&mut self.b, &op)).flatten();
        self.renamed[value.index()] = Some(moved.unwrap_or_else(|| self.b.push(op, [ty])[0]));
    }
}
