//! Finds the constant masks that NVIDIA's driver 580 mistakes for other operations.
//!
//! - A mask of the lowest bit may become a condition. If the driver holds the masked value in 64 bits, it then
//!   compares the upper half with whatever constants it has at hand.
//! - A mask of all but the sign of 64 bits may become a double's absolute value. That leaves the sign of a
//!   NaN as it is.

use std::collections::{HashMap, HashSet};

use restride_ir::{BinaryOp, Block, Inst, Kernel, Op, Type, Value};

use super::Use;

const LOWEST_BIT: u64 = 1;
const ALL_BUT_SIGN: u64 = i64::MAX as u64;

/// The uses of constants as such masks.
pub(super) fn mistaken_masks(kernel: &Kernel) -> Vec<Use> {
    let (constants, wide, masks) = Default::default();
    let mut survey = Survey { kernel, constants, wide, masks };
    survey.block(kernel.body());
    survey.masks
}

struct Survey<'a> {
    kernel: &'a Kernel,
    /// The bits of each integer constant.
    constants: HashMap<Value, u64>,
    /// The integers that have 64 bits, or follow from such by operations that a driver may do in 64 bits too.
    wide: HashSet<Value>,
    masks: Vec<Use>,
}

impl Survey<'_> {
    fn block(&mut self, block: &Block) {
        self.wide.extend(&block.params);
        for Inst { op, results, .. } in &block.insts {
            op.blocks().into_iter().for_each(|inner| self.block(self.kernel.block(inner)));
            if let Op::Const(Type::I32 | Type::I64, bits) = *op {
                self.constants.insert(results[0], bits);
            }
            if let Op::Binary(BinaryOp::And, x, y) = *op {
                for [mask, masked] in [[x, y], [y, x]] {
                    if self.is_mistaken(mask) && self.wide.contains(&masked) {
                        self.masks.push(Use { by: results[0], operand: mask });
                    }
                }
            }
            for &result in results {
                if self.is_wide(op, self.kernel.type_of(result)) {
                    self.wide.insert(result);
                }
            }
        }
    }

    fn is_mistaken(&self, mask: Value) -> bool {
        matches!(self.constants.get(&mask), Some(&(LOWEST_BIT | ALL_BUT_SIGN)))
    }

    fn is_wide(&self, op: &Op, ty: Type) -> bool {
        match op {
            _ if !matches!(ty, Type::I32 | Type::I64) => false,
            // A shader has these in 32 bits, or knows their values.
            Op::Const(..) | Op::Builtin(_) | Op::Send(_) => false,
            // Every argument comes as a 64-bit word, and a block may yield anything.
            Op::Param(_) | Op::If(..) | Op::Loop(_) => true,
            Op::Buffer(..) | Op::Compare(..) | Op::Barrier => false,
            Op::Unary(..) | Op::Binary(..) | Op::Select(..) | Op::Convert(..) => {
                let mut is_wide = ty == Type::I64;
                op.clone().for_each_operand(|operand| is_wide |= self.wide.contains(operand));
                is_wide
            }
        }
    }
}

#[test]
fn only_two_masks_of_what_had_64_bits_are_found() {
    use restride_ir::{Builder, Builtin, Conversion};

    let mut b = Builder::new("masks", 32, 1);
    let (first, thread) = (b.scalar(Type::I64, None), b.builtin(Builtin::Thread));
    let index = b.binary(BinaryOp::Add, first, thread);
    let [wide, narrow] = [index, thread].map(|x| b.convert(Conversion::Truncate, Type::I32, x));
    let (sum, one) = (b.binary(BinaryOp::Add, wide, narrow), b.int(Type::I32, 1));
    b.binary(BinaryOp::And, narrow, one);
    b.binary_imm(BinaryOp::And, sum, 3);
    let parity = b.binary(BinaryOp::And, sum, one);
    let all_but_sign = b.int(Type::I64, i64::MAX);
    let size = b.binary(BinaryOp::And, all_but_sign, index);
    let expected = [Use { by: parity, operand: one }, Use { by: size, operand: all_but_sign }];
    assert_eq!(mistaken_masks(&b.finish()), expected);
}
