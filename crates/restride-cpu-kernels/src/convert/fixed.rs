//! A Rust type for each data type, so that a generic kernel is compiled for one data type at a
//! time.
//!
//! Passing a `DataType` value instead would inline the code of every type into each kernel, only to
//! drop most of it again. That would take the compiler minutes.

use bytemuck::Pod;
use restride_common::DataType;

/// A data type as a Rust type.
pub(super) trait Fixed {
    const TYPE: DataType;
    /// What holds an element in a workspace.
    type Stored: StoredCode;
}

/// An unsigned integer that holds one code, in little-endian order.
pub(super) trait StoredCode: Pod {
    fn code(self) -> u64;
    fn of(code: u64) -> Self;
}

macro_rules! fixed {
    ($($stored:ty: $($name:ident),*;)*) => {$(
        impl StoredCode for $stored {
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
            type Stored = $stored;
        })*
    )*};
}

fixed! {
    u64: F64, S64, U64;
    u32: F32, S32, U32;
    u16: F16, Bf16, S16, U16;
    u8: F8E4m3, F8E5m2, F4E2m1, E8m0, S8, U8, S4, U4, Bool;
}

/// If the data type `$ty` is in the list, this evaluates `$body` with `$name` as its [`Fixed`]
/// type. Otherwise it evaluates `$other`.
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
