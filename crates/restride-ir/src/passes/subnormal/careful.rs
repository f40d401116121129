//! Float operations that give the exact result without a subnormal in the target's arithmetic.

use crate::builder::Builder;
use crate::features::Features;
use crate::ids::Value;
use crate::op::CompareOp::{Eq, Lt};
use crate::op::{BinaryOp, Conversion, Op, Type, UnaryOp};
use crate::passes::exact;
use crate::passes::term::{Format, Term, rewrite};

/// A float's addition, subtraction, multiplication or comparison.
pub(super) fn compute(b: &mut Builder, op: &Op, features: Features) -> Value {
    let widen = |b: &mut Builder, x| b.convert(Conversion::Resize, Type::F64, x);
    match *op {
        // Every f32 is a normal f64, which has so many more digits that rounding twice does no harm.
        Op::Binary(op, x, y) if features.f64 && b.type_of(x) == Type::F32 => {
            let [x, y] = [x, y].map(|operand| widen(b, operand));
            let wide = b.binary(op, x, y);
            b.convert(Conversion::Resize, Type::F32, wide)
        }
        Op::Binary(BinaryOp::Mul, x, y) => rewrite(b, [x, y], exact::multiply),
        Op::Binary(op, x, y) => rewrite(b, [x, y], |operands| {
            let Lifted { are_small, x, y } = Lifted::new(operands);
            let result = x.binary(op, y);
            from_steps(result).when(are_small, result.cast()).cast()
        }),
        Op::Compare(op, x, y) => rewrite(b, [x, y], |operands| {
            let Lifted { x, y, .. } = Lifted::new(operands);
            x.is(op, y)
        }),
        _ => unreachable!("no other operation is at risk"),
    }
}

/// An operation that only moves a float or changes its sign, on its bits. None for any other.
pub(super) fn move_bits(b: &mut Builder, op: &Op) -> Option<Value> {
    Some(match *op {
        Op::Unary(UnaryOp::Neg, x) => rewrite(b, [x], |[x]| (x.cast() ^ sign_bit(x)).cast()),
        Op::Unary(UnaryOp::Abs, x) => rewrite(b, [x], |[x]| magnitude(x).cast()),
        Op::Select(condition, x, y) => rewrite(b, [condition, x, y], |[condition, x, y]| {
            x.cast().when(condition, y.cast()).cast()
        }),
        _ => return None,
    })
}

/// Two operands, which count in steps of the least subnormal if both are small. Otherwise they stay
/// as they are, since the larger absorbs a subnormal.
struct Lifted<'a, 'b> {
    are_small: Term<'a, 'b>,
    x: Term<'a, 'b>,
    y: Term<'a, 'b>,
}

impl<'a, 'b> Lifted<'a, 'b> {
    fn new([x, y]: [Term<'a, 'b>; 2]) -> Self {
        let format = Format::of(x.ty());
        let larger = magnitude(x).binary(BinaryOp::Max, magnitude(y));
        let are_small = larger.is(Lt, format.power_of_two(format.absorbing_exponent()));
        let [x, y] = [x, y].map(|operand| to_steps(operand).when(are_small, operand));
        Self { are_small, x, y }
    }
}

fn sign_bit(x: Term<'_, '_>) -> i64 {
    Format::of(x.ty()).sign
}

fn magnitude<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    x.cast() & !sign_bit(x)
}

/// What the bits of a normal float gain when it counts in steps of the least subnormal.
fn lift(format: Format) -> i64 {
    (format.stored - format.least_normal_exponent()) << format.stored
}

/// A small float as a count of steps, with its sign.
fn to_steps<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    let (format, size) = (Format::of(x.ty()), magnitude(x));
    let is_subnormal = (size >> format.stored).is(Eq, 0);
    let steps = size.to_float(x.ty()).cast().when(is_subnormal, size + lift(format));
    (steps | (x.cast() & format.sign)).cast()
}

/// The bits of the float that is a whole number of steps.
fn from_steps<'a, 'b>(steps: Term<'a, 'b>) -> Term<'a, 'b> {
    let (format, size) = (Format::of(steps.ty()), magnitude(steps));
    // From this power of two on the floats are the integers, and their low bits count along.
    let whole = format.power_of_two(format.stored);
    let count = (size.cast() + (1i64 << format.stored) as f64).cast() - whole;
    count.when(size.is(Lt, whole), size - lift(format)) | (steps.cast() & format.sign)
}
