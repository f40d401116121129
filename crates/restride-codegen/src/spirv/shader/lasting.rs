//! Finds the values that a driver may compute again rather than keep in registers.

use std::collections::{HashMap, HashSet};

use restride_ir::{BinaryOp, Block, Inst, Kernel, Op, Type, Value};

use super::Use;

/// The first operand of each *lasting* product. That is a 64-bit product or shift which follows from the
/// parameters alone, and is used more than once. The stride from one round to the next is such a value.
pub(super) fn factors_of_lasting_products(kernel: &Kernel) -> Vec<Use> {
    let mut survey = Survey { kernel, fixed: HashSet::new(), uses_of_products: HashMap::new() };
    survey.block(kernel.body(), 1);
    let lasts =
        |product: Value| survey.uses_of_products.get(&product).is_some_and(|&uses| uses > 1);
    let factors = kernel.insts().filter_map(|Inst { op, results, .. }| {
        let Op::Binary(_, operand, _) = *op else { return None };
        lasts(results[0]).then_some(Use { by: results[0], operand })
    });
    factors.collect()
}

struct Survey<'a> {
    kernel: &'a Kernel,
    /// The values that follow from the parameters alone.
    fixed: HashSet<Value>,
    uses_of_products: HashMap<Value, usize>,
}

impl Survey<'_> {
    /// Each use in the block counts `times` times.
    fn block(&mut self, block: &Block, times: usize) {
        for Inst { op, results, .. } in &block.insts {
            let mut has_fixed_operands = true;
            op.clone().for_each_operand(|operand| {
                has_fixed_operands &= self.fixed.contains(operand);
                self.uses_of_products.entry(*operand).and_modify(|uses| *uses += times);
            });
            match *op {
                Op::If(_, then, otherwise) => {
                    [then, otherwise]
                        .into_iter()
                        .for_each(|arm| self.block(self.kernel.block(arm), times));
                }
                Op::Loop(ref repeated) => self.block(self.kernel.block(repeated.body), 2),
                Op::Buffer(..) | Op::Builtin(_) | Op::Send(_) | Op::Barrier => {}
                Op::Const(..)
                | Op::Param(_)
                | Op::Unary(..)
                | Op::Convert(..)
                | Op::Binary(..)
                | Op::Compare(..)
                | Op::Select(..) => {
                    self.fixed.extend(has_fixed_operands.then_some(results[0]));
                    if has_fixed_operands
                        && is_product(op)
                        && self.kernel.type_of(results[0]) == Type::I64
                    {
                        self.uses_of_products.insert(results[0], 0);
                    }
                }
            }
        }
    }
}

fn is_product(op: &Op) -> bool {
    matches!(op, Op::Binary(BinaryOp::Mul | BinaryOp::Shl | BinaryOp::Shr | BinaryOp::Sar, ..))
}

#[test]
fn only_a_product_of_parameters_that_is_used_twice_lasts() {
    use restride_ir::{Builder, Builtin};

    let mut b = Builder::new("rounds", 32, 1);
    let (stride, thread) = (b.scalar(Type::I64, None), b.builtin(Builtin::Thread));
    let [base, step] = [64, 128].map(|factor| b.binary_imm(BinaryOp::Mul, stride, factor));
    let own = b.binary(BinaryOp::Mul, thread, stride);
    [base, step, step, own]
        .into_iter()
        .fold(own, |offset, more| b.binary(BinaryOp::Add, offset, more));
    assert_eq!(factors_of_lasting_products(&b.finish()), [Use { by: step, operand: stride }]);
}
