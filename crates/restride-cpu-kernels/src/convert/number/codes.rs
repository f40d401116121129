//! Decodes and encodes arrays of elements. In these arrays, each element of 4 bits has a whole
//! byte.

use bytemuck::{cast_slice, cast_slice_mut};
use restride_common::DataType;
use restride_common::convert::{Mode, round_integer_to_odd};

use super::Number;
use crate::convert::blocks;
use crate::convert::fixed::{Fixed, StoredCode, with_fixed};
use crate::simd::{Floats, Isa, Kernel, keep_loop};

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

/// Whether codes of `T` and numbers of `N` are converted by the functions for blocks.
const fn goes_by_blocks<T: Fixed, N: Number>() -> bool {
    matches!(N::TYPE, DataType::F32) && size_of::<T::Stored>() <= 2
}

#[inline(always)]
fn decode<I: Isa, T: Fixed, N: Number>(isa: I, codes: &[u8], values: &mut [N]) {
    let codes = cast_slice::<u8, T::Stored>(codes);
    if const { goes_by_blocks::<T, N>() } {
        for (values, &codes) in cast_slice_mut(values).iter_mut().zip(codes.as_chunks().0) {
            *values = blocks::decode::<I, T>(isa, codes).numbers();
            keep_loop();
        }
    } else {
        for (value, stored) in values.iter_mut().zip(codes) {
            *value = N::decode(T::TYPE, stored.code());
        }
    }
}

/// Decodes wide integers. One that `N` cannot hold is [rounded to odd](round_integer_to_odd), so
/// that a later rounding gives the same result as a single rounding would.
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
    for (value, stored) in values.iter_mut().zip(cast_slice::<u8, T::Stored>(codes)) {
        *value = N::decode(T::TYPE, round_integer_to_odd(T::TYPE, stored.code()));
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
fn encode<I: Isa, T: Fixed, N: Number>(isa: I, values: &[N], codes: &mut [u8], saturate_fp8: bool) {
    if const { goes_by_blocks::<T, N>() } {
        let codes = cast_slice_mut::<u8, T::Stored>(codes).as_chunks_mut().0;
        for (codes, &values) in codes.iter_mut().zip(cast_slice(values)) {
            *codes = blocks::encode::<I, T>(Floats::of(isa, values), saturate_fp8);
            keep_loop();
        }
    } else {
        one_by_one::<T, N>(values, codes, Mode { toward_zero: false, saturate_fp8 });
    }
}

#[inline(always)]
fn one_by_one<T: Fixed, N: Number>(values: &[N], codes: &mut [u8], mode: Mode) {
    for (value, stored) in values.iter().zip(cast_slice_mut::<u8, T::Stored>(codes)) {
        *stored = StoredCode::of(value.encode(T::TYPE, mode));
    }
}
