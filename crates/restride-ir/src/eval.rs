//! The meaning of each operation without effects, on zero-extended bits. The interpreter and
//! constant folding share it.

use restride_common::DataType;
use restride_common::convert::{Mode, decode_f32, encode_f64};

use crate::op::{BinaryOp, CompareOp, Conversion, Type, UnaryOp};

// An f64 has over twice an f32's precision, so one operation through it rounds as a direct one.
fn widen(ty: Type, bits: u64) -> f64 {
    if ty == Type::F32 { f32::from_bits(bits as u32).into() } else { f64::from_bits(bits) }
}

pub(crate) fn narrow(ty: Type, value: f64) -> u64 {
    if ty == Type::F32 { (value as f32).to_bits().into() } else { value.to_bits() }
}

/// A zero of its sign for a subnormal float, and any other value as it is.
#[inline]
pub(crate) fn flush(ty: Type, bits: u64) -> u64 {
    let is_subnormal = match ty {
        Type::F32 => f32::from_bits(bits as u32).is_subnormal(),
        Type::F64 => f64::from_bits(bits).is_subnormal(),
        _ => false,
    };
    if is_subnormal { bits & 1 << (ty.width() - 1) } else { bits }
}

#[inline]
pub(crate) fn unary(op: UnaryOp, ty: Type, x: u64) -> u64 {
    let sign = 1 << (ty.width() - 1);
    let function = match op {
        UnaryOp::Not => return x ^ ty.all_ones(),
        UnaryOp::Neg => return x ^ sign,
        UnaryOp::Abs => return x & !sign,
        UnaryOp::Round => f64::round_ties_even,
        UnaryOp::Sqrt => f64::sqrt,
        UnaryOp::Exp => f64::exp,
        UnaryOp::Expm1 => f64::exp_m1,
        UnaryOp::Log => f64::ln,
        UnaryOp::Log1p => f64::ln_1p,
        UnaryOp::Tanh => f64::tanh,
        UnaryOp::Erf => libm::erf,
        UnaryOp::RoughExp2 => f64::exp2,
        UnaryOp::RoughReciprocal => f64::recip,
    };
    narrow(ty, function(widen(ty, x)))
}

/// None for a zero divisor or a shift out of range.
#[inline]
pub(crate) fn binary(op: BinaryOp, ty: Type, x: u64, y: u64) -> Option<u64> {
    use BinaryOp::*;
    if ty.is_float() {
        let (x, y) = (widen(ty, x), widen(ty, y));
        let value = match op {
            Add | RoughAdd => x + y,
            Sub => x - y,
            Mul | RoughMul => x * y,
            Div | CoarseDiv => x / y,
            // Some systems' own function gives NaN, and not 1, for a signalling NaN to the power 0.
            Pow => libm::pow(x, y),
            MulHigh | Rem | Min | Max | And | Or | Xor | Shl | Shr | Sar => return None,
        };
        return Some(narrow(ty, value));
    }
    let bits = match op {
        Shl | Shr | Sar if y >= ty.width().into() => return None,
        Add => x.wrapping_add(y),
        Sub => x.wrapping_sub(y),
        Mul => x.wrapping_mul(y),
        MulHigh => ((u128::from(x) * u128::from(y)) >> ty.width()) as u64,
        Div => x.checked_div(y)?,
        Rem => x.checked_rem(y)?,
        Min => ty.signed(x).min(ty.signed(y)) as u64,
        Max => ty.signed(x).max(ty.signed(y)) as u64,
        And => x & y,
        Or => x | y,
        Xor => x ^ y,
        Shl => x << y,
        Shr => x >> y,
        Sar => (ty.signed(x) >> y) as u64,
        Pow | RoughAdd | RoughMul | CoarseDiv => return None,
    };
    Some(bits & ty.all_ones())
}

#[inline]
pub(crate) fn compare(op: CompareOp, ty: Type, x: u64, y: u64) -> bool {
    use std::cmp::Ordering::{Equal, Less};
    let order = match op {
        CompareOp::Below => Some(x.cmp(&y)),
        _ if ty.is_float() => widen(ty, x).partial_cmp(&widen(ty, y)),
        _ => Some(ty.signed(x).cmp(&ty.signed(y))),
    };
    match op {
        CompareOp::Eq => order == Some(Equal),
        CompareOp::Ne => order != Some(Equal),
        CompareOp::Lt | CompareOp::Below => order == Some(Less),
        CompareOp::Le => matches!(order, Some(Less | Equal)),
    }
}

#[inline]
pub(crate) fn convert(conversion: Conversion, from: Type, to: Type, x: u64) -> u64 {
    match conversion {
        Conversion::Bitcast | Conversion::ZeroExtend | Conversion::Truncate => x & to.all_ones(),
        Conversion::SignExtend => from.signed(x) as u64,
        Conversion::Resize => narrow(to, widen(from, x)),
        Conversion::IntToFloat { signed } => match (to, signed) {
            (Type::F32, true) => (from.signed(x) as f32).to_bits().into(),
            (Type::F32, false) => (x as f32).to_bits().into(),
            (_, true) => (from.signed(x) as f64).to_bits(),
            (_, false) => (x as f64).to_bits(),
        },
        Conversion::FloatToInt { signed, toward_zero } => {
            let target = match (to, signed) {
                (Type::I32, true) => DataType::S32,
                (Type::I32, false) => DataType::U32,
                (_, true) => DataType::S64,
                (_, false) => DataType::U64,
            };
            encode_f64(target, widen(from, x), Mode { toward_zero, ..Mode::default() })
        }
        Conversion::Decode(format) => decode_f32(format.data_type(), x).to_bits().into(),
        Conversion::Encode { format, saturate } => {
            let mode = Mode { saturate_fp8: saturate, ..Mode::default() };
            encode_f64(format.data_type(), widen(from, x), mode)
        }
    }
}
