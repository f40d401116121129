//! Decodes and encodes arrays of elements. In these arrays, each element of 4 bits has a whole
//! byte.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use restride_common::DataType::{self, F4E2m1, F8E4m3, F8E5m2, F16, F32};
use restride_common::convert::{Mode, round_integer_to_odd};

use super::Number;
use crate::convert::fixed::{Fixed, Word, with_fixed};
use crate::simd::{Isa, Kernel};

/// How many elements are decoded or encoded side by side.
pub const BLOCK: usize = 32;

/// Compiles `$body` once for each type, with `$name` as that type, and runs the one for `$ty`. If
/// `$number` is `i64`, only the integer types are compiled.
macro_rules! with_type {
    ($name:ident = $ty:ident, $number:ty, $body:expr) => {
        if const { !matches!(<$number>::TYPE, DataType::S64) } && $ty.is_float() {
            with_type!($name = $ty; [F64, F32, F16, Bf16, F8E4m3, F8E5m2, F4E2m1, E8m0], $body)
        } else {
            with_type!($name = $ty; [S64, U64, S32, U32, S16, U16, S8, U8, S4, U4, Bool], $body)
        }
    };
    ($name:ident = $ty:ident; $list:tt, $body:expr) => {
        with_fixed!($name = $ty, $list, $body, unreachable!("no program converts {} so", $ty))
    };
}

pub(super) struct Decode<'a, N> {
    pub(super) ty: DataType,
    pub(super) codes: &'a [u8],
    pub(super) values: &'a mut [N],
}

impl<N: Number> Kernel for Decode<'_, N> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        let Self { ty, codes, values } = self;
        with_type!(T = ty, N, decode::<I, T, N>(isa, codes, values))
    }
}

#[inline(always)]
pub(in crate::convert) fn decode<I: Isa, T: Fixed, N: Number>(
    isa: I,
    codes: &[u8],
    values: &mut [N],
) {
    if const { matches!((N::TYPE, T::TYPE), (F32, F16)) } {
        let values = cast_slice_mut::<N, [f32; 16]>(values).iter_mut();
        for (values, codes) in values.zip(cast_slice(codes)) {
            *values = isa.widen_halves(codes);
        }
    } else if const { I::HAS_HALVES && matches!((N::TYPE, T::TYPE), (F32, F8E5m2)) } {
        as_halves(isa, codes, values, |x| x << 8, 1.0);
    } else if const { I::HAS_HALVES && matches!((N::TYPE, T::TYPE), (F32, F8E4m3)) } {
        as_halves(isa, codes, values, e4m3_as_half, 256.0);
    } else if const { I::HAS_HALVES && matches!((N::TYPE, T::TYPE), (F32, F4E2m1)) } {
        as_halves(isa, codes, values, e2m1_as_half, 16384.0);
    } else {
        for (value, word) in values.iter_mut().zip(cast_slice::<u8, T::Word>(codes)) {
            *value = N::decode(T::TYPE, word.code());
        }
    }
}

/// Decodes wide integers, and rounds those to odd that `N` cannot hold.
pub(super) struct DecodeToOdd<'a, N>(pub(super) Decode<'a, N>);

impl<N: Number> Kernel for DecodeToOdd<'_, N> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, _: I) {
        let Decode { ty, codes, values } = self.0;
        with_type!(T = ty; [S32, S64, U64], decode_to_odd::<T, N>(codes, values))
    }
}

#[inline(always)]
fn decode_to_odd<T: Fixed, N: Number>(codes: &[u8], values: &mut [N]) {
    for (value, word) in values.iter_mut().zip(cast_slice::<u8, T::Word>(codes)) {
        *value = N::decode(T::TYPE, round_integer_to_odd(T::TYPE, word.code()));
    }
}

/// The f16 whose value is 2^-8 times that of an e4m3 code, which is given sign-extended. The
/// addition carries into the top bit of the exponent only for a NaN, which keeps it a NaN.
#[inline(always)]
fn e4m3_as_half(code: u16) -> u16 {
    let shifted = code << 7 & 0xbfff;
    shifted | shifted.wrapping_add(0x80) & 0x4000
}

/// The f16 whose value is 2^-14 times that of an e2m1 code.
#[inline(always)]
fn e2m1_as_half(code: u16) -> u16 {
    ((code << 12) as i16 >> 3) as u16 & 0x8e00
}

/// Decodes narrow floats to `f32` with the processor's conversion from f16. `half` turns a code
/// into an f16 that is `factor` times too small, and a multiplication then corrects that.
#[inline(always)]
fn as_halves<I: Isa, N: Number>(
    isa: I,
    codes: &[u8],
    values: &mut [N],
    half: impl Fn(u16) -> u16,
    factor: f32,
) {
    let values = cast_slice_mut::<N, [f32; 16]>(values).iter_mut();
    for (values, codes) in values.zip(cast_slice::<u8, [i8; 16]>(codes)) {
        let mut halves = [0; 16];
        (0..16).for_each(|at| halves[at] = half(codes[at] as u16));
        let wide = isa.widen_halves(&halves);
        (0..16).for_each(|at| values[at] = wide[at] * factor);
    }
}

/// Encodes values as 32-bit words, which `pack` narrows. It takes a whole block at a time, because
/// the compiler would unroll a shorter inner loop instead of vectorizing it.
#[inline(always)]
fn packed<N: Number, const LANES: usize, Codes: Pod>(
    values: &[N],
    codes: &mut [u8],
    encode: impl Fn(N) -> u64,
    pack: impl Fn([u32; LANES]) -> Codes,
) {
    let codes = cast_slice_mut::<u8, Codes>(codes).chunks_exact_mut(BLOCK / LANES);
    for (values, codes) in values.as_chunks::<BLOCK>().0.iter().zip(codes) {
        let mut words = [0; BLOCK];
        for (word, &value) in words.iter_mut().zip(values) {
            *word = encode(value) as u32;
        }
        for (codes, &words) in codes.iter_mut().zip(words.as_chunks().0) {
            *codes = pack(words);
        }
    }
}

pub(super) struct Encode<'a, N> {
    pub(super) ty: DataType,
    pub(super) mode: Mode,
    pub(super) values: &'a [N],
    pub(super) codes: &'a mut [u8],
}

impl<N: Number> Kernel for Encode<'_, N> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        let Self { ty, mode, values, codes } = self;
        if mode.toward_zero && !ty.is_float() {
            with_type!(T = ty, i64, one_by_one::<T, N>(values, codes, mode))
        } else {
            with_type!(T = ty, N, encode::<I, T, N>(isa, values, codes, mode.saturate_fp8))
        }
    }
}

/// Encodes an array of numbers as codes of `T`, rounding to nearest.
#[inline(always)]
pub(in crate::convert) fn encode<I: Isa, T: Fixed, N: Number>(
    isa: I,
    values: &[N],
    codes: &mut [u8],
    saturate_fp8: bool,
) {
    let mode = Mode { toward_zero: false, saturate_fp8 };
    if const { matches!((N::TYPE, T::TYPE), (F32, F16)) } {
        let values = cast_slice::<N, [f32; 16]>(values).iter();
        for (values, codes) in values.zip(cast_slice_mut(codes)) {
            *codes = isa.narrow_to_halves(values);
        }
    } else if const { I::PACKS && matches!((N::TYPE, size_of::<T::Word>()), (F32, 1)) } {
        packed(values, codes, |x| x.encode(T::TYPE, mode), |words| isa.pack_bytes(words));
    } else if const { I::PACKS && matches!((N::TYPE, size_of::<T::Word>()), (F32, 2)) } {
        packed(values, codes, |x| x.encode(T::TYPE, mode), |words| isa.pack_pairs(words));
    } else {
        one_by_one::<T, N>(values, codes, mode);
    }
}

#[inline(always)]
fn one_by_one<T: Fixed, N: Number>(values: &[N], codes: &mut [u8], mode: Mode) {
    for (value, word) in values.iter().zip(cast_slice_mut::<u8, T::Word>(codes)) {
        *word = Word::of(value.encode(T::TYPE, mode));
    }
}
