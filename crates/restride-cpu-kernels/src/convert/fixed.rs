//! Types that are fixed when the code is compiled. A kernel that inlined the code of every type, only
//! to drop most of it, would take the compiler minutes.

use bytemuck::Pod;
use restride_common::DataType;

/// A data type as a Rust type.
pub(super) trait Fixed {
    const TYPE: DataType;
    /// What holds an element in a workspace.
    type Word: Word;
}

/// A little-endian code.
pub(super) trait Word: Pod {
    fn code(self) -> u64;
    fn of(code: u64) -> Self;
}

macro_rules! fixed {
    ($($word:ty: $($name:ident),*;)*) => {$(
        impl Word for $word {
            #[inline(always)]
            fn code(self) -> u64 {
                Self::from_le(self).into()
            }

            #[inline(always)]
            fn of(code: u64) -> Self {
                (code as Self).to_le()
            }
        }

        $(pub(super) enum $name {}

        impl Fixed for $name {
            const TYPE: DataType = DataType::$name;
            type Word = $word;
        })*
    )*};
}

fixed! {
    u64: F64, S64, U64;
    u32: F32, S32, U32;
    u16: F16, Bf16, S16, U16;
    u8: F8E4m3, F8E5m2, F4E2m1, E8m0, S8, U8, S4, U4, Bool;
}

/// Gives `$body` with `$name` as the fixed type of `$ty` if that is in the list, and else `$other`.
macro_rules! with_fixed {
    ($name:ident = $ty:expr, [$($value:ident),*], $body:expr, $other:expr) => {
        match $ty {
            $(restride_common::DataType::$value => {
                type $name = $crate::convert::fixed::$value;
                $body
            })*
            _ => $other,
        }
    };
}
pub(super) use with_fixed;
