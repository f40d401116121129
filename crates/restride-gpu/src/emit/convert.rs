//! Emits the conversions between an element's code and its number. They must give the same bits as
//! `restride_common::convert`.

use restride_common::DataType::{self, Bool, E8m0, S64, U32, U64};
use restride_common::convert::Mode;
use restride_ir::BinaryOp::{Add, And, Max, Min, Or, Sar, Shl, Shr, Sub, Xor};
use restride_ir::CompareOp::{Below, Eq, Lt, Ne};
use restride_ir::Conversion::*;
use restride_ir::Type::{F32, F64, I32, I64};
use restride_ir::symbolic::Bits;
use restride_ir::{Builder, SmallFloat, Type, Value};
use restride_plan::FloatProgram;

/// An element in registers.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Typed {
    pub(super) bits: Bits,
    pub(super) ty: DataType,
}

/// The bits of the f32 `1.5 * 2^23`. Neighbouring floats around it are 1 apart, so adding it to a
/// small number rounds that to an integer `n`, and the sum has the bits `INTEGERS + n`.
const INTEGERS: i64 = 0x4b40_0000;

/// The value of an integer element, in an `I32` or `I64`. It is to be read as signed, except for
/// u32 and u64.
pub(super) fn number(b: &mut Builder, Typed { bits, ty }: Typed) -> Value {
    let (code, unused) = (bits.code(b, ty.bits()), 32 - i64::from(ty.bits()));
    match ty.integer_range() {
        _ if ty == Bool => b.binary_imm(Min, code, 1),
        Some((..0, _)) if unused > 0 => {
            let on_top = b.binary_imm(Shl, code, unused);
            b.binary_imm(Sar, on_top, unused)
        }
        _ => code,
    }
}

/// Rounds an `F32` whose magnitude is at most 2^22 to the nearest integer, as an `I32`.
pub(super) fn round_small(b: &mut Builder, x: Value) -> Value {
    let rounder = b.float(F32, f32::from_bits(INTEGERS as u32).into());
    let sum = b.binary(Add, x, rounder);
    let bits = b.convert(Bitcast, I32, sum);
    b.binary_imm(Sub, bits, INTEGERS)
}

fn resize(b: &mut Builder, x: Value, to: Type) -> Value {
    if b.type_of(x) == to { x } else { b.convert(Resize, to, x) }
}

/// 1 where `holds` is true, and 0 elsewhere.
fn flag(b: &mut Builder, holds: Value) -> Value {
    let (one, zero) = (b.int(I32, 1), b.int(I32, 0));
    b.select(holds, one, zero)
}

/// The `F32` that an e8m0 code stands for, which is `2^(code - 127)`. Code 0 gives a subnormal.
fn power_of_two(b: &mut Builder, code: Value, is_nan: Value) -> Value {
    let exponent = b.binary_imm(Shl, code, 23);
    let (bits, nan) = (b.binary_imm(Max, exponent, 1 << 22), b.int(I32, 0x7fc0_0000));
    let bits = b.select(is_nan, nan, bits);
    b.convert(Bitcast, F32, bits)
}

/// Converts an integer of at most 16 bits, which lies at bit `position` of `word`, to an `F32`.
///
/// The integer's bits are put into the mantissa of a float whose exponent makes the lowest of them
/// worth 1. Subtracting the float that the integer 0 would give then leaves the value. That takes
/// fewer and faster instructions than cutting the bits out and converting them.
fn small_integer(b: &mut Builder, word: Value, position: i64, ty: DataType) -> Value {
    let (half, position) = (b.binary_imm(Shr, word, position / 16 * 16), position % 16);
    let field = b.binary_imm(And, half, ((1 << ty.bits()) - 1) << position);
    let least = ty.integer_range().unwrap_or_default().0 as i64;
    let zero = (150 - position) << 23 | -least << position;
    let (sum, zero) = (b.binary_imm(Xor, field, zero), b.constant(F32, zero as u64));
    let sum = b.convert(Bitcast, F32, sum);
    b.binary(Sub, sum, zero)
}

/// Drops the low bits that a float cannot hold, and sets the last kept bit if any of them was set.
/// A second rounding to a narrower float then gives what one rounding would. These are the nodes of
/// `restride_common::convert::round_integer_to_odd`.
fn round_integer_to_odd(b: &mut Builder, x: Value, ty: DataType) -> Value {
    let precision = if ty.bits() == 32 { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
    // The float holds the integer exactly if the bits above its precision only repeat the sign.
    // Shifted down, those bits are then 0 or -1.
    let high = b.binary_imm(if ty == U64 { Shr } else { Sar }, x, precision.into());
    let above_minus_one = b.binary_imm(Add, high, 1);
    let is_exact = b.compare_imm(Below, above_minus_one, 2);

    let dropped = (1 << (ty.bits() - precision)) - 1;
    let low = b.binary_imm(And, x, dropped);
    let carry = b.binary_imm(Add, low, dropped);
    let marked = b.binary(Or, x, carry);
    let odd = b.binary_imm(And, marked, !dropped);
    b.select(is_exact, x, odd)
}

/// The float type in which a program computes.
pub(super) fn number_type(program: &FloatProgram) -> Type {
    if program.number_type == DataType::F64 { F64 } else { F32 }
}

/// One of a program's inputs, as a number of the type in which the program computes.
pub(super) fn decode_input(b: &mut Builder, mut element: Typed, program: &FloatProgram) -> Value {
    if program.source_to_odd {
        let integer = number(b, element);
        let odd = round_integer_to_odd(b, integer, element.ty);
        element.bits = Bits::of(b, odd);
    }
    decode(b, element, number_type(program))
}

/// The number that an element stands for, in the float type `to`.
pub(super) fn decode(b: &mut Builder, element @ Typed { bits, ty }: Typed, to: Type) -> Value {
    if !ty.is_float() {
        if let (Bits::Field(word, position), F32, ..=16, false) = (bits, to, ty.bits(), ty == Bool)
        {
            return small_integer(b, word, position, ty);
        }
        let number = number(b, element);
        return b.convert(IntToFloat { signed: ![U32, U64].contains(&ty) }, to, number);
    }
    let code = bits.code(b, ty.bits());
    let exact = match SmallFloat::of(ty) {
        Some(format) => b.convert(Decode(format), F32, code),
        None if ty == E8m0 => {
            let is_nan = b.compare_imm(Eq, code, 0xff);
            power_of_two(b, code, is_nan)
        }
        None => b.convert(Bitcast, if ty.bits() == 64 { F64 } else { F32 }, code),
    };
    resize(b, exact, to)
}

/// 1 divided by an e8m0 element. It is built from the bits, since code 0 is a subnormal that a
/// device may flush to zero before it divides.
pub(super) fn reciprocal_of_e8m0(b: &mut Builder, bits: Bits, to: Type) -> Value {
    let (code, last) = (bits.code(b, 8), b.int(I32, 254));
    let (mirrored, is_nan) = (b.binary(Sub, last, code), b.compare_imm(Eq, code, 0xff));
    let exact = power_of_two(b, mirrored, is_nan);
    resize(b, exact, to)
}

/// The code of an element, in the low bits of an `I32` or as an `I64`.
pub(super) fn encode(b: &mut Builder, x: Value, ty: DataType, mode: Mode) -> Value {
    let int_type = if ty.bits() == 64 { I64 } else { I32 };
    if let Some(format) = SmallFloat::of(ty) {
        return b.convert(Encode { format, saturate: mode.saturate_fp8 }, I32, x);
    }
    let Some((least, greatest)) = ty.integer_range() else {
        let x = resize(b, x, if int_type == I64 { F64 } else { F32 });
        let bits = b.convert(Bitcast, int_type, x);
        return if ty == E8m0 { b.binary_imm(Shr, bits, 23) } else { bits };
    };
    if ty == Bool {
        // The bits are tested, and not the float, since a device may take a subnormal for zero.
        let bits = b.convert(Bitcast, if b.type_of(x) == F64 { I64 } else { I32 }, x);
        let unsigned = b.binary_imm(Shl, bits, 1);
        let nonzero = b.compare_imm(Ne, unsigned, 0);
        return flag(b, nonzero);
    }
    if ty.bits() <= 16 && b.type_of(x) == F32 && !mode.toward_zero {
        // Adding `INTEGERS` rounds to the nearest integer. The sum's bits grow with the number, so
        // a clamp of those bits saturates it, and its low bits are the code.
        let (integers, is_nan) = (b.constant(F32, INTEGERS as u64), b.compare(Ne, x, x));
        let sum = b.binary(Add, x, integers);
        let sum = b.select(is_nan, integers, sum);
        let bits = b.convert(Bitcast, I32, sum);
        return clamp(b, bits, INTEGERS + least as i64, INTEGERS + greatest as i64);
    }
    let signed = ![U32, U64].contains(&ty);
    let rounded = b.convert(FloatToInt { signed, toward_zero: mode.toward_zero }, int_type, x);
    if signed { clamp(b, rounded, least as i64, greatest as i64) } else { rounded }
}

fn clamp(b: &mut Builder, x: Value, least: i64, greatest: i64) -> Value {
    let raised = b.binary_imm(Max, x, least);
    b.binary_imm(Min, raised, greatest)
}

/// Converts an integer element to the integer type `to`, with saturation, and returns its code.
pub(super) fn integer(b: &mut Builder, element: Typed, to: DataType) -> Value {
    let (mut x, from) = (number(b, element), element.ty);
    if to == Bool {
        let nonzero = b.compare_imm(Ne, x, 0);
        return flag(b, nonzero);
    }
    if b.type_of(x) == I32 && [from, to].iter().any(|ty| [U32, S64, U64].contains(ty)) {
        x = b.convert(if from == U32 { ZeroExtend } else { SignExtend }, I64, x);
    }
    if from == U64 {
        let (huge, greatest) = (b.compare_imm(Lt, x, 0), b.int(I64, i64::MAX));
        x = b.select(huge, greatest, x);
    }
    let (least, greatest) = to.integer_range().unwrap_or_default();
    let x = clamp(b, x, least as i64, greatest.min(i64::MAX.into()) as i64);
    if b.type_of(x) == I64 && to.bits() < 64 { b.convert(Truncate, I32, x) } else { x }
}
