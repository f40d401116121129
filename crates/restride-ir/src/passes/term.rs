//! Operators on a builder's values, so that a long rewrite reads as its formulas.

use std::cell::RefCell;

use crate::builder::Builder;
use crate::ids::Value;
use crate::op::{BinaryOp, CompareOp, Conversion, Type, UnaryOp};

/// A value, and the builder that its operations go to.
#[derive(Clone, Copy)]
pub(super) struct Term<'a, 'b> {
    b: &'a RefCell<&'b mut Builder>,
    value: Value,
}

/// Runs a formula on some values.
pub(super) fn rewrite<const N: usize>(
    b: &mut Builder,
    values: [Value; N],
    formula: impl for<'a, 'b> FnOnce([Term<'a, 'b>; N]) -> Term<'a, 'b>,
) -> Value {
    let b = RefCell::new(b);
    formula(values.map(|value| Term { b: &b, value })).value
}

/// A term, or a number that takes the type of the term that it meets.
pub(super) trait Operand {
    fn beside(self, other: Term<'_, '_>) -> Value;
}

impl Operand for Term<'_, '_> {
    fn beside(self, _: Term<'_, '_>) -> Value {
        self.value
    }
}

impl Operand for f64 {
    fn beside(self, other: Term<'_, '_>) -> Value {
        other.emit(|b| b.float(b.type_of(other.value), self)).value
    }
}

impl Operand for i64 {
    fn beside(self, other: Term<'_, '_>) -> Value {
        other.emit(|b| b.int(b.type_of(other.value), self)).value
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {$(
        impl<T: Operand> std::ops::$name<T> for Term<'_, '_> {
            type Output = Self;

            fn $method(self, y: T) -> Self {
                self.binary(BinaryOp::$op, y)
            }
        }
    )*};
}

operators!(
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or,
    BitXor bitxor Xor, Shl shl Shl, Shr shr Shr
);

impl Term<'_, '_> {
    fn emit(self, op: impl FnOnce(&mut Builder) -> Value) -> Self {
        Self { value: op(&mut self.b.borrow_mut()), ..self }
    }

    pub(super) fn ty(self) -> Type {
        self.b.borrow().type_of(self.value)
    }

    /// A number of this term's type.
    pub(super) fn like(self, number: impl Operand) -> Self {
        Self { value: number.beside(self), ..self }
    }

    pub(super) fn unary(self, op: UnaryOp) -> Self {
        self.emit(|b| b.unary(op, self.value))
    }

    pub(super) fn binary(self, op: BinaryOp, y: impl Operand) -> Self {
        let y = y.beside(self);
        self.emit(|b| b.binary(op, self.value, y))
    }

    /// `self * factor + addend`, which the target may do in one step.
    pub(super) fn times_plus(self, factor: impl Operand, addend: impl Operand) -> Self {
        self.binary(BinaryOp::RoughMul, factor).binary(BinaryOp::RoughAdd, addend)
    }

    pub(super) fn is(self, op: CompareOp, y: impl Operand) -> Self {
        let y = y.beside(self);
        self.emit(|b| b.compare(op, self.value, y))
    }

    /// This term where `condition` holds, and else the other.
    pub(super) fn when(self, condition: Self, otherwise: impl Operand) -> Self {
        let otherwise = otherwise.beside(self);
        self.emit(|b| b.select(condition.value, self.value, otherwise))
    }

    pub(super) fn convert(self, conversion: Conversion, to: Type) -> Self {
        if self.ty() == to { self } else { self.emit(|b| b.convert(conversion, to, self.value)) }
    }

    /// The same bits as an integer if this is a float, and the other way round.
    pub(super) fn cast(self) -> Self {
        let to = match self.ty() {
            Type::F32 => Type::I32,
            Type::F64 => Type::I64,
            Type::I32 => Type::F32,
            _ => Type::F64,
        };
        self.convert(Conversion::Bitcast, to)
    }

    pub(super) fn to_float(self, ty: Type) -> Self {
        self.convert(Conversion::IntToFloat { signed: true }, ty)
    }

    pub(super) fn to_nearest_integer(self, ty: Type) -> Self {
        self.convert(Conversion::FloatToInt { signed: true, toward_zero: false }, ty)
    }
}

/// The layout of `F32` or `F64`.
#[derive(Clone, Copy)]
pub(super) struct Format {
    /// How many bits of the mantissa are stored.
    pub(super) stored: i64,
    pub(super) bias: i64,
    /// The sign's bit.
    pub(super) sign: i64,
}

impl Format {
    pub(super) fn of(ty: Type) -> Self {
        match ty {
            Type::F32 => Self { stored: 23, bias: 127, sign: 1 << 31 },
            _ => Self { stored: 52, bias: 1023, sign: i64::MIN },
        }
    }

    pub(super) fn least_normal_exponent(self) -> i64 {
        1 - self.bias
    }

    /// From this exponent on, adding a subnormal leaves a float as it is.
    pub(super) fn absorbing_exponent(self) -> i64 {
        self.least_normal_exponent() + self.stored + 3
    }

    /// The bits of a power of two that is a normal float.
    pub(super) fn power_of_two(self, exponent: i64) -> i64 {
        (exponent + self.bias) << self.stored
    }

    pub(super) fn infinity(self) -> i64 {
        (2 * self.bias + 1) << self.stored
    }
}

/// A float's magnitude as `mantissa * 2^(exponent - bias - stored)`, with the hidden bit set.
pub(super) struct Parts<'a, 'b> {
    /// The sign's bit, where it was.
    pub(super) sign: Term<'a, 'b>,
    /// Whether the float is finite and not zero. Nothing below holds otherwise.
    pub(super) ordinary: Term<'a, 'b>,
    pub(super) mantissa: Term<'a, 'b>,
    pub(super) exponent: Term<'a, 'b>,
    /// The mantissa as a float from 1 up to 2.
    pub(super) scaled: Term<'a, 'b>,
}

impl<'a, 'b> Parts<'a, 'b> {
    pub(super) fn of(x: Term<'a, 'b>) -> Self {
        let format @ Format { stored, bias, sign } = Format::of(x.ty());
        let (bits, hidden) = (x.cast(), 1i64 << stored);
        let magnitude = bits & !sign;
        // A subnormal's bits count its steps, and converting that count normalizes it.
        let normalized = magnitude.to_float(x.ty()).cast() - ((bias + stored - 1) << stored);
        let normal = normalized.when(magnitude.is(CompareOp::Lt, hidden), magnitude);
        let fraction = normal & (hidden - 1);
        Self {
            sign: bits & sign,
            ordinary: (magnitude - 1).is(CompareOp::Below, format.infinity() - 1),
            mantissa: fraction | hidden,
            exponent: normal.binary(BinaryOp::Sar, stored),
            scaled: (fraction | (bias << stored)).cast(),
        }
    }
}
