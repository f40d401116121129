//! Division by a constant as a multiplication and a shift, and a remainder from its quotient.

use super::optimizer::Emitter;
use crate::ids::Value;
use crate::op::BinaryOp::{And, Div, Mul, MulHigh, Rem, Shr, Sub};
use crate::op::{Op, Type};

impl Emitter<'_> {
    pub(super) fn divide(&mut self, op: &Op, ty: Type) -> Option<Value> {
        let &Op::Binary(op @ (Div | Rem), x, y) = op else { return None };
        if op == Rem && self.constant(y).is_none() {
            // This shares the quotient's division. NVIDIA's Vulkan driver also takes a remainder of
            // `x + 1` for that of `x` in some branches.
            return Some(self.remainder(x, y));
        }
        let divisor = self.constant(y).filter(|&bits| !ty.is_float() && ty.signed(bits) > 0)?;
        match op {
            Div if divisor.is_power_of_two() => {
                Some(self.binary_imm(Shr, x, divisor.ilog2().into()))
            }
            Rem if divisor.is_power_of_two() => Some(self.binary_imm(And, x, divisor as i64 - 1)),
            _ if self.range(x).0 < 0 => None,
            Div => Some(self.quotient(x, divisor.into(), ty)),
            _ => Some(self.remainder(x, y)),
        }
    }

    fn remainder(&mut self, x: Value, y: Value) -> Value {
        let quotient = self.binary(Div, x, y);
        let whole = self.binary(Mul, quotient, y);
        self.binary(Sub, x, whole)
    }

    /// `x * ceil(2^shift / divisor) >> shift` is the quotient as long as `x` times the factor's
    /// excess stays below `2^shift`.
    fn quotient(&mut self, x: Value, divisor: u128, ty: Type) -> Value {
        let (largest, width) = (self.range(x).1 as u128, ty.width());
        let factor = |shift: u32| (1u128 << shift).div_ceil(divisor);
        let exact = |&shift: &u32| (factor(shift) * divisor - (1 << shift)) * largest < 1 << shift;
        let short = (0..width).find(exact).filter(|&shift| factor(shift) * largest < 1 << width);
        let (product, shift) = match short {
            Some(shift) => (self.binary_imm(Mul, x, factor(shift) as i64), shift),
            None => {
                // `x` has no sign bit, so the last shift is always exact, with a factor that fits.
                let last = width + divisor.ilog2();
                let shift = (width..last).find(exact).unwrap_or(last);
                (self.binary_imm(MulHigh, x, factor(shift) as i64), shift - width)
            }
        };
        self.binary_imm(Shr, product, shift.into())
    }
}
