//! Decodes and encodes a block of elements, which is few enough to stay in registers.
//!
//! For the common types, these functions take fewer instructions than the conversions of single
//! numbers in [`restride_common::convert`] would. They give the same bits, except in a NaN's sign
//! and payload.

use bytemuck::cast;
use restride_common::DataType::{self, *};
use restride_common::convert::{Mode, decode_f32, encode_f32};

use super::fixed::{Fixed, StoredCode};
use crate::simd::{BLOCK, Extension, Floats, Isa, Words, each};

/// For each e2m1 code, the e5m2 code of the same value.
const E2M1_AS_E5M2: [u8; 16] =
    [0, 0x38, 0x3c, 0x3e, 0x40, 0x42, 0x44, 0x46, 0x80, 0xb8, 0xbc, 0xbe, 0xc0, 0xc2, 0xc4, 0xc6];

/// Whether two types are the same. Unlike `==`, this can be used in a constant.
const fn is(ty: DataType, other: DataType) -> bool {
    ty as usize == other as usize
}

#[inline(always)]
pub(super) fn decode<I: Isa, T: Fixed>(isa: I, codes: [T::Stored; BLOCK]) -> Floats<I> {
    let extension = if matches!(T::TYPE, S16 | S8) { Extension::Sign } else { Extension::Zeros };
    if const { is(T::TYPE, F16) } {
        Words::new(isa, isa.widen_f16(cast(codes))).as_floats()
    } else if const { is(T::TYPE, Bf16) } {
        (Words::new(isa, isa.widen_16_bits(cast(codes), extension)) << 16).as_floats()
    } else if const { I::IS_NATIVE && is(T::TYPE, F8E5m2) } {
        through_f16(isa, cast(codes), |code| code << 8)
    } else if const { I::IS_NATIVE && is(T::TYPE, F4E2m1) } {
        through_f16(isa, isa.map_by_table(E2M1_AS_E5M2, cast(codes)), |code| code << 8)
    } else if const { I::IS_NATIVE && is(T::TYPE, F8E4m3) } {
        through_f16(isa, cast(codes), e4m3_as_f16) * Floats::splat(isa, 256.0)
    } else if const { I::IS_NATIVE && is(T::TYPE, S4) } {
        let bytes = isa.map_by_table(each(|code| (code as u8 ^ 8).wrapping_sub(8)), cast(codes));
        Words::new(isa, isa.widen_bytes(bytes, Extension::Sign)).signed_to_floats()
    } else if const { matches!(T::TYPE, S8 | U8 | U4) } {
        Words::new(isa, isa.widen_bytes(cast(codes), extension)).signed_to_floats()
    } else if const { matches!(T::TYPE, S16 | U16) } {
        Words::new(isa, isa.widen_16_bits(cast(codes), extension)).signed_to_floats()
    } else if const { is(T::TYPE, F32) && cfg!(target_endian = "little") } {
        Floats::of(isa, cast(codes))
    } else {
        Floats::of(isa, each(|at| decode_f32(T::TYPE, codes[at].code())))
    }
}

/// The f16 whose value is 2^-8 times that of an e4m3 code, which is given sign-extended. The
/// addition carries into the top bit of the exponent only for a NaN, which keeps it a NaN.
#[inline(always)]
fn e4m3_as_f16(code: u16) -> u16 {
    let shifted = code << 7 & 0xbfff;
    shifted | shifted.wrapping_add(0x80) & 0x4000
}

/// Decodes bytes with the processor's conversion from f16. `to_f16` turns a sign-extended code into
/// the bits of an f16.
#[inline(always)]
fn through_f16<I: Isa>(isa: I, codes: [u8; BLOCK], to_f16: impl Fn(u16) -> u16) -> Floats<I> {
    let f16s = isa.keep_whole(each(|at| to_f16(codes[at] as i8 as u16)));
    Words::new(isa, isa.widen_f16(f16s)).as_floats()
}

/// Encodes a block, rounding to nearest.
#[inline(always)]
pub(super) fn encode<I: Isa, T: Fixed>(
    numbers: Floats<I>,
    saturate_fp8: bool,
) -> [T::Stored; BLOCK] {
    let (isa, bits) = (numbers.isa(), numbers.bits());
    if const { is(T::TYPE, F16) } {
        cast(isa.narrow_to_f16(bits.block()))
    } else if const { is(T::TYPE, Bf16) } {
        let rounded = bits + 0x7fff + (bits >> 16 & 1);
        cast(isa.narrow_to_upper_16_bits(numbers.unless_nan(rounded, 0x7fc0_0000).block()))
    } else if const { is(T::TYPE, F8E4m3) } {
        let limit = if saturate_fp8 { 448.0 } else { 480.0 };
        cast(NarrowFloat { bits: 8, mantissa: 3, bias: 7, limit, nan: 480.0 }.codes(numbers))
    } else if const { is(T::TYPE, F8E5m2) } {
        let limit = if saturate_fp8 { 57344.0 } else { 65536.0 };
        cast(NarrowFloat { bits: 8, mantissa: 2, bias: 15, limit, nan: 98304.0 }.codes(numbers))
    } else if const { is(T::TYPE, F4E2m1) } {
        let format = NarrowFloat { bits: 4, mantissa: 1, bias: 1, limit: 6.0, nan: 6.0 };
        cast(format.codes(numbers.unless_nan(bits, 0).as_floats()))
    } else if const { matches!(T::TYPE, S16 | U16 | S8 | U8 | S4 | U4) } {
        let (least, greatest) = T::TYPE.integer_range().unwrap_or_default();
        let clamped = numbers.at_least(least as i32 as f32).at_most(greatest as i32 as f32);
        let words = (clamped.round_to_integers() & u32::MAX >> (32 - T::TYPE.bits())).block();
        if const { size_of::<T::Stored>() == 1 } {
            cast(isa.narrow_to_bytes(words))
        } else {
            cast(isa.narrow_to_16_bits(words))
        }
    } else if const { is(T::TYPE, F32) && cfg!(target_endian = "little") } {
        cast(bits.block())
    } else {
        let (numbers, mode) = (numbers.numbers(), Mode::default());
        each(|at| StoredCode::of(encode_f32(T::TYPE, numbers[at], mode)))
    }
}

/// A float format of up to 8 bits. The encoding treats the codes of infinity and NaN as ordinary
/// numbers above the largest finite one, so they need no special case. For example, the largest
/// e4m3 is 448, and the next code is a NaN, which is reached by encoding 480.
#[derive(Clone, Copy)]
struct NarrowFloat {
    bits: u32,
    mantissa: u32,
    bias: u32,
    /// Larger magnitudes are encoded as this one is.
    limit: f32,
    /// A NaN is encoded as this magnitude is. It is no less than the limit.
    nan: f32,
}

impl NarrowFloat {
    /// Encodes a block. Each magnitude is added to a *rounder*, which is a float so large that its
    /// last bit is worth the distance between the format's numbers near that magnitude. So the
    /// addition rounds the magnitude to the format, and leaves its mantissa in the low bits of the
    /// sum. The low bits of the rounder are chosen so that they add the code's exponent.
    #[inline(always)]
    fn codes<I: Isa>(self, numbers: Floats<I>) -> [u8; BLOCK] {
        let magnitudes = numbers.abs().at_most(self.limit).bits().min(self.nan.to_bits());
        let least_exponent = 128 - self.bias;
        let exponents = (magnitudes >> 23).together().max(least_exponent);
        let offset = ((23 - self.mantissa) << 23) - (least_exponent << self.mantissa);
        let rounders = (exponents * (1 << 23 | 1 << self.mantissa)).together() + offset;
        let sums = magnitudes.as_floats() + rounders.as_floats();
        numbers.isa().narrow_with_signs(sums.bits().block(), numbers.bits().block(), self.bits - 1)
    }
}
