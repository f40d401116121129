//! Decodes and encodes runs of elements. Those of 4 bits each have a byte.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use restride_common::DataType;
use restride_common::convert::Mode;

use super::number::Number;
use crate::simd::{Isa, Kernel};

/// Each run has a multiple of this many elements.
pub(super) const BLOCK: usize = 32;

/// Expands `$body!(type, word)` for the type at hand, so that no loop looks at it.
macro_rules! with_type {
    ($number:ty, $ty:expr, $body:ident) => {
        with_type!($number, $ty, $body;
            F64 u64, F32 u32, F16 u16, Bf16 u16, F8E4m3 u8, F8E5m2 u8, F4E2m1 u8, E8m0 u8;
            S64 u64, U64 u64, S32 u32, U32 u32, S16 u16, U16 u16, S8 u8, U8 u8, S4 u8, U4 u8, Bool u8)
    };
    ($number:ty, $ty:expr, $body:ident; $($float:ident $float_word:ty),*; $($int:ident $word:ty),*) => {
        match $ty {
            $(DataType::$float if const { !matches!(<$number>::TYPE, DataType::S64) } => {
                $body!(DataType::$float, $float_word)
            })*
            $(DataType::$int => $body!(DataType::$int, $word),)*
            other => unreachable!("no program converts {other} so"),
        }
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
        if (N::TYPE, ty) == (DataType::F32, DataType::F16) {
            let values = cast_slice_mut::<N, [f32; 16]>(values).iter_mut();
            for (values, codes) in values.zip(cast_slice(codes)) {
                *values = isa.widen_halves(codes);
            }
            return;
        }
        if I::HAS_HALVES && N::TYPE == DataType::F32 {
            match ty {
                DataType::F8E5m2 => return as_halves(isa, codes, values, |x| x << 8, 1.0),
                DataType::F8E4m3 => return as_halves(isa, codes, values, e4m3_as_half, 256.0),
                DataType::F4E2m1 => return as_halves(isa, codes, values, e2m1_as_half, 16384.0),
                _ => {}
            }
        }
        macro_rules! each {
            ($ty:expr, $word:ty) => {
                for (value, &code) in values.iter_mut().zip(cast_slice::<u8, $word>(codes)) {
                    *value = N::decode($ty, <$word>::from_le(code).into());
                }
            };
        }
        with_type!(N, ty, each)
    }
}

/// The half that is 2^-8 times a sign-extended code. Only NaN carries into the exponent's top bit.
#[inline(always)]
fn e4m3_as_half(code: u16) -> u16 {
    let shifted = code << 7 & 0xbfff;
    shifted | shifted.wrapping_add(0x80) & 0x4000
}

/// The half that is 2^-14 times a code.
#[inline(always)]
fn e2m1_as_half(code: u16) -> u16 {
    ((code << 12) as i16 >> 3) as u16 & 0x8e00
}

/// Decodes narrow floats to `f32` through the halves that are `factor` times smaller.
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

/// Encodes values as words, which `pack` narrows. The compiler would unroll a shorter inner loop
/// before it vectorizes that.
#[inline(always)]
fn packed<N: Number, const LANES: usize, Codes: Pod>(
    (values, codes): (&[N], &mut [u8]),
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
        if (N::TYPE, ty) == (DataType::F32, DataType::F16) {
            let values = cast_slice::<N, [f32; 16]>(values).iter();
            for (values, codes) in values.zip(cast_slice_mut(codes)) {
                *codes = isa.narrow_to_halves(values);
            }
            return;
        }
        macro_rules! each {
            ($ty:expr, $word:ty) => {{
                let nearest = |value: N| value.encode($ty, Mode { toward_zero: false, ..mode });
                let packs = const { I::PACKS && matches!(N::TYPE, DataType::F32) };
                if mode.toward_zero && !$ty.is_float() {
                    for (value, code) in values.iter().zip(cast_slice_mut::<u8, $word>(codes)) {
                        *code = (value.encode($ty, mode) as $word).to_le();
                    }
                } else if packs && size_of::<$word>() == 1 {
                    packed((values, codes), nearest, |words| isa.pack_bytes(words));
                } else if packs && size_of::<$word>() == 2 {
                    packed((values, codes), nearest, |words| isa.pack_pairs(words));
                } else {
                    for (&value, code) in values.iter().zip(cast_slice_mut::<u8, $word>(codes)) {
                        *code = (nearest(value) as $word).to_le();
                    }
                }
            }};
        }
        with_type!(N, ty, each)
    }
}
