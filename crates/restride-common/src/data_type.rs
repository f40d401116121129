//! The types that a tensor's elements can have.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DataType {
    /// IEEE double.
    F64,
    /// IEEE single.
    F32,
    /// IEEE half.
    F16,
    /// The upper half of a single.
    Bf16,
    /// An 8-bit float up to 448, with no infinity.
    F8E4m3,
    /// An 8-bit float up to 57344: the upper byte of a half.
    F8E5m2,
    /// A 4-bit float up to 6, with no infinity or NaN.
    F4E2m1,
    /// A power of two from 2^-127 to 2^127, or NaN.
    E8m0,
    /// A signed 64-bit integer.
    S64,
    /// An unsigned 64-bit integer.
    U64,
    /// A signed 32-bit integer.
    S32,
    /// An unsigned 32-bit integer.
    U32,
    /// A signed 16-bit integer.
    S16,
    /// An unsigned 16-bit integer.
    U16,
    /// A signed 8-bit integer.
    S8,
    /// An unsigned 8-bit integer.
    U8,
    /// A signed 4-bit integer. The element at the even offset is a byte's low nibble.
    S4,
    /// An unsigned 4-bit integer.
    U4,
    /// A byte that is 0 or 1.
    Bool,
}

use DataType::*;

impl DataType {
    /// Every type.
    pub const ALL: &[Self] = &[
        F64, F32, F16, Bf16, F8E4m3, F8E5m2, F4E2m1, E8m0, S64, U64, S32, U32, S16, U16, S8, U8,
        S4, U4, Bool,
    ];

    /// The width of one element.
    #[inline(always)]
    pub const fn bits(self) -> u32 {
        match self {
            F64 | S64 | U64 => 64,
            F32 | S32 | U32 => 32,
            F16 | Bf16 | S16 | U16 => 16,
            F8E4m3 | F8E5m2 | E8m0 | S8 | U8 | Bool => 8,
            F4E2m1 | S4 | U4 => 4,
        }
    }

    /// The least and the greatest value of an integer type or `Bool`; `None` for a float.
    #[inline(always)]
    pub const fn integer_range(self) -> Option<(i128, i128)> {
        let values = 1i128 << self.bits();
        match self {
            S64 | S32 | S16 | S8 | S4 => Some((-values / 2, values / 2 - 1)),
            U64 | U32 | U16 | U8 | U4 => Some((0, values - 1)),
            Bool => Some((0, 1)),
            F64 | F32 | F16 | Bf16 | F8E4m3 | F8E5m2 | F4E2m1 | E8m0 => None,
        }
    }

    /// Whether this is a floating-point type.
    #[inline(always)]
    pub const fn is_float(self) -> bool {
        self.integer_range().is_none()
    }

    /// The name that oneDNN and the command line use, such as `f8_e4m3`.
    pub const fn name(self) -> &'static str {
        match self {
            F64 => "f64",
            F32 => "f32",
            F16 => "f16",
            Bf16 => "bf16",
            F8E4m3 => "f8_e4m3",
            F8E5m2 => "f8_e5m2",
            F4E2m1 => "f4_e2m1",
            E8m0 => "e8m0",
            S64 => "s64",
            U64 => "u64",
            S32 => "s32",
            U32 => "u32",
            S16 => "s16",
            U16 => "u16",
            S8 => "s8",
            U8 => "u8",
            S4 => "s4",
            U4 => "u4",
            Bool => "bool",
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DataType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let known = Self::ALL.iter().find(|ty| ty.name().eq_ignore_ascii_case(text));
        known.copied().ok_or_else(|| {
            let names: Vec<_> = Self::ALL.iter().map(|ty| ty.name()).collect();
            let fix = format!("use one of {}", names.join(", "));
            Error::new(ErrorKind::InvalidArgument, "data type", format!("{text:?} is unknown"), fix)
        })
    }
}
