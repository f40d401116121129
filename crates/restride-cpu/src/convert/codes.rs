//! Decodes and encodes runs of elements. Those of 4 bits each have a byte.

use bytemuck::{cast_slice, cast_slice_mut};
use restride_common::DataType;
use restride_common::convert::Mode;

use super::number::Number;
use crate::simd::{Isa, Kernel};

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

/// There are whole vectors of values.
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

/// There are whole vectors of values.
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
                let pairs = values.iter().zip(cast_slice_mut::<u8, $word>(codes));
                if mode.toward_zero && !$ty.is_float() {
                    pairs.for_each(|(value, code)| {
                        *code = (value.encode($ty, mode) as $word).to_le()
                    });
                } else {
                    for (value, code) in pairs {
                        *code = (value.encode($ty, Mode { toward_zero: false, ..mode }) as $word)
                            .to_le();
                    }
                }
            }};
        }
        with_type!(N, ty, each)
    }
}
