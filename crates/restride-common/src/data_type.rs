//! The types that a tensor's elements can have.

mod promotion;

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

/// What PyTorch, NumPy, `ml_dtypes`, safetensors and Rust call the types.
const OTHER_NAMES: [(DataType, &[&str]); 19] = [
    (F64, &["float64", "fp64", "double"]),
    (F32, &["float32", "fp32", "single"]),
    (F16, &["float16", "fp16", "half"]),
    (Bf16, &["bfloat16"]),
    (F8E4m3, &["float8_e4m3fn", "fp8_e4m3", "e4m3"]),
    (F8E5m2, &["float8_e5m2", "fp8_e5m2", "e5m2"]),
    (F4E2m1, &["float4_e2m1fn", "float4_e2m1fn_x2", "fp4_e2m1", "e2m1"]),
    (E8m0, &["float8_e8m0fnu", "f8_e8m0"]),
    (S64, &["int64", "i64"]),
    (U64, &["uint64"]),
    (S32, &["int32", "i32"]),
    (U32, &["uint32"]),
    (S16, &["int16", "i16", "short"]),
    (U16, &["uint16"]),
    (S8, &["int8"]),
    (U8, &["uint8"]),
    (S4, &["int4"]),
    (U4, &["uint4"]),
    (Bool, &["bool_"]),
];

/// Names that stand for one type here and another there.
const AMBIGUOUS: [(&str, &str, &str); 7] = [
    ("float", "f32 in PyTorch and f64 in NumPy", "f32 or f64"),
    ("int", "s32 in PyTorch and s64 in NumPy", "s32 or s64"),
    ("i8", "s8 in Rust and s64 in NumPy", "s8 or s64"),
    ("i4", "s4 in MLIR and s32 in NumPy", "s4 or s32"),
    ("f4", "f4_e2m1 in safetensors and f32 in NumPy", "f4_e2m1 or f32"),
    ("fp8", "two formats", "f8_e4m3 or f8_e5m2"),
    ("float8_e4m3", "a format with infinities in ml_dtypes", "float8_e4m3fn for the one without"),
];

/// Reads [`DataType::name`], or a name as PyTorch and NumPy spell it, such as `torch.bfloat16`.
impl FromStr for DataType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let small = text.to_ascii_lowercase();
        let modules = ["torch.", "numpy.", "np.", "jnp.", "ml_dtypes."];
        let name = modules.iter().find_map(|x| small.strip_prefix(x)).unwrap_or(&small);
        if let Some(known) = OTHER_NAMES.iter().find(|x| x.0.name() == name || x.1.contains(&name))
        {
            return Ok(known.0);
        }
        if let Some((_, meanings, choices)) = AMBIGUOUS.iter().find(|x| x.0 == name) {
            let (problem, fix) = (format!("{text:?} is {meanings}"), format!("write {choices}"));
            return Err(Error::new(ErrorKind::InvalidArgument, "data type", problem, fix));
        }
        // A slip in a long name is answered with the long names.
        let is_long = name.len() > 4 && !name.contains('_') || name.starts_with("float");
        let names = OTHER_NAMES.map(|(ty, others)| if is_long { others[0] } else { ty.name() });
        Err(Error::unknown("data type", text, &names))
    }
}

#[test]
fn names_from_elsewhere_are_read_unless_they_are_ambiguous() {
    assert!(OTHER_NAMES.iter().map(|known| &known.0).eq(DataType::ALL));
    let names =
        ["float16", "torch.bfloat16", "np.int8", "UINT8", "float8_e4m3fn", "I32", "f8_e5m2"];
    assert_eq!(names.map(|x| x.parse().ok()), [F16, Bf16, S8, U8, F8E4m3, S32, F8E5m2].map(Some));
    let refusals = [
        ("float", "f32 or f64"),
        ("i8", "s8 or s64"),
        ("flaot16", "did you mean float16?"),
        ("f8_e4m4", "did you mean f8_e4m3?"),
        ("bf61", "did you mean bf16?"),
        ("complex64", "is unknown; use one of"),
    ];
    for (name, message) in refusals {
        let error = name.parse::<DataType>().unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
