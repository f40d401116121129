//! Constant folding, and the identities that hold for every value.

use super::optimizer::Emitter;
use super::range::Range;
use crate::eval;
use crate::ids::Value;
use crate::op::{BinaryOp, Conversion, Op, Type};

impl Emitter<'_> {
    pub(super) fn fold(&mut self, op: &Op, ty: Type) -> Option<Value> {
        if let Some(bits) = self.evaluate(op, ty) {
            return Some(self.emit(Op::Const(ty, bits), ty));
        }
        match *op {
            Op::Binary(op, x, y) if !ty.is_float() => self.identity(op, ty, x, y),
            Op::Select(_, x, y) if x == y => Some(x),
            Op::Select(condition, x, y) => Some(if self.constant(condition)? != 0 { x } else { y }),
            Op::Convert(outer, _, x) => match (outer, self.definition(x)?) {
                (Conversion::Bitcast, Op::Convert(Conversion::Bitcast, _, inner))
                | (
                    Conversion::Truncate,
                    Op::Convert(Conversion::SignExtend | Conversion::ZeroExtend, _, inner),
                ) => Some(inner),
                _ => None,
            },
            _ => None,
        }
    }

    fn evaluate(&self, op: &Op, ty: Type) -> Option<u64> {
        match *op {
            Op::Unary(op, x) => Some(eval::unary(op, ty, self.constant(x)?)),
            Op::Binary(op, x, y) => eval::binary(op, ty, self.constant(x)?, self.constant(y)?),
            Op::Compare(op, x, y) => {
                let (from, x, y) = (self.b.type_of(x), self.constant(x)?, self.constant(y)?);
                Some(eval::compare(op, from, x, y).into())
            }
            Op::Convert(conversion, to, x) => {
                Some(eval::convert(conversion, self.b.type_of(x), to, self.constant(x)?))
            }
            _ => None,
        }
    }

    fn identity(&mut self, op: BinaryOp, ty: Type, x: Value, y: Value) -> Option<Value> {
        use BinaryOp::*;
        let (left, right) = (self.range(x), self.range(y));
        match (op, self.constant(y)) {
            (Add | Mul | And | Or | Xor | Min | Max, None) if self.constant(x).is_some() => {
                Some(self.binary(op, y, x))
            }
            (Add | Sub | Or | Xor | Shl | Shr | Sar, Some(0)) | (Mul | Div, Some(1)) => Some(x),
            (And | Or, _) if x == y => Some(x),
            (And, Some(mask)) if mask == ty.all_ones() => Some(x),
            (Or, Some(mask)) if mask == ty.all_ones() => Some(y),
            (And, Some(mask)) if (mask + 1).is_power_of_two() => {
                left.within(Range(0, mask as i64)).then_some(x)
            }
            (Rem, _) if left.0 >= 0 && left.1 < right.0 => Some(x),
            (Min, _) if left.1 <= right.0 => Some(x),
            (Max, _) if left.0 >= right.1 => Some(x),
            _ => None,
        }
    }
}
