//! Conversions between `F32` and `F64` for a target that flushes subnormals.

use crate::op::CompareOp::Lt;
use crate::op::Conversion::{Resize, Truncate, ZeroExtend};
use crate::op::Type::{F32, F64, I32, I64};
use crate::op::UnaryOp::Abs;
use crate::passes::term::{Format, Term};

/// The least positive `F32`.
const STEP: f64 = f32::from_bits(1) as f64;

pub(in crate::passes) fn resize<'a, 'b>([x]: [Term<'a, 'b>; 1]) -> Term<'a, 'b> {
    if x.ty() == F32 { widen(x) } else { narrow(x) }
}

/// Mesa merges a conversion to `F64` with the conversion that made the `F32`, and so loses the
/// rounding of that one. Here the choice between the two kinds of float stands between them.
fn widen<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    let single = Format::of(F32);
    let (size, sign) = (x.cast() & i64::from(i32::MAX), x.cast() & single.sign);
    let is_subnormal = size.is(Lt, 1 << single.stored);
    let wide = size.to_float(F32).when(is_subnormal, size.cast()).convert(Resize, F64);
    let wide = wide * wide.like(STEP).when(is_subnormal, 1.0);
    (wide.cast() | (sign.convert(ZeroExtend, I64) << 32)).cast()
}

fn narrow<'a, 'b>(x: Term<'a, 'b>) -> Term<'a, 'b> {
    // The last bit of this sum has the weight of one step.
    let steps = (x.unary(Abs) + STEP / f64::EPSILON).cast().convert(Truncate, I32);
    let sign = (x.cast() >> 32).convert(Truncate, I32) & (1 << 31);
    let is_tiny = x.unary(Abs).is(Lt, f64::from(f32::MIN_POSITIVE));
    (steps | sign).when(is_tiny, x.convert(Resize, F32).cast()).cast()
}
