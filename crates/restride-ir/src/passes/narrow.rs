//! Does 64-bit integer work in 32 bits wherever the bounds prove that it fits.

use super::optimizer::Emitter;
use super::range::Range;
use crate::ids::Value;
use crate::op::BinaryOp::*;
use crate::op::Type::{I32, I64};
use crate::op::{Conversion, Op, Type};

impl Emitter<'_> {
    pub(super) fn narrow(&mut self, op: &Op, ty: Type, range: Range) -> Option<Value> {
        let fits = |value| self.b.type_of(value) == I64 && self.range(value).fits_i32();
        let natural = |value| fits(value) && self.range(value).0 >= 0;
        let short = match *op {
            Op::Buffer(param, index) if fits(index) => {
                let index = self.low(index);
                return Some(self.emit(Op::Buffer(param, index), ty));
            }
            Op::Compare(op, x, y) if fits(x) && fits(y) => {
                let (x, y) = (self.low(x), self.low(y));
                return Some(self.emit(Op::Compare(op, x, y), ty));
            }
            // The low half of these depends only on the low halves of their operands.
            Op::Convert(Conversion::Truncate, _, wide) => match self.definition(wide)? {
                Op::Binary(op @ (Add | Sub | Mul | And | Or | Xor), x, y) => {
                    let (x, y) = (self.low(x), self.low(y));
                    return Some(self.binary(op, x, y));
                }
                _ => return None,
            },
            _ if ty != I64 || !range.fits_i32() => return None,
            Op::Select(condition, x, y) => Op::Select(condition, self.low(x), self.low(y)),
            Op::Binary(op, x, y) => {
                let shifts = self.range(y).within(Range(0, 31));
                let same_result = match op {
                    Add | Sub | Mul | And | Or | Xor => true,
                    Min | Max => fits(x) && fits(y),
                    Div | Rem => natural(x) && natural(y),
                    Shl => shifts,
                    Shr => shifts && natural(x),
                    Sar => shifts && fits(x),
                    MulHigh | Pow | RoughAdd | RoughMul | CoarseDiv => false,
                };
                if !same_result {
                    return None;
                }
                Op::Binary(op, self.low(x), self.low(y))
            }
            _ => return None,
        };
        let short = self.emit(short, I32);
        self.learn(short, range);
        Some(self.emit(Op::Convert(Conversion::SignExtend, I64, short), I64))
    }

    fn low(&mut self, wide: Value) -> Value {
        self.emit(Op::Convert(Conversion::Truncate, I32, wide), I32)
    }

    /// The same signed number, as an `I32` if it fits.
    pub(super) fn shortest(&mut self, value: Value) -> Value {
        let fits = self.b.type_of(value) == I64 && self.range(value).fits_i32();
        if fits { self.low(value) } else { value }
    }
}
