//! The types of values, and the formats of small floats.

use restride_common::DataType;

/// The type of a [`Value`](crate::Value). Integers have no sign; each operation says how it reads them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Type {
    /// True or false.
    Bool,
    /// A 32-bit integer. Narrower data lives zero-extended or packed in one of these.
    I32,
    /// A 64-bit integer.
    I64,
    /// An IEEE single.
    F32,
    /// An IEEE double.
    F64,
    /// A buffer in global memory. Only [`Op::Buffer`](crate::Op::Buffer) makes one and only a send uses it.
    Buffer,
}

impl Type {
    pub(crate) fn width(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::I32 | Self::F32 => 32,
            Self::I64 | Self::F64 | Self::Buffer => 64,
        }
    }

    pub(crate) fn all_ones(self) -> u64 {
        u64::MAX >> (64 - self.width())
    }

    /// Whether it is `F32` or `F64`.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The signed integer that these bits stand for.
    pub(crate) fn signed(self, bits: u64) -> i64 {
        if self == Self::I32 { (bits as i32).into() } else { bits as i64 }
    }
}

/// A float format narrower than 32 bits, which exists in the IR only as a code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SmallFloat {
    /// IEEE half.
    F16,
    /// The upper half of a single.
    Bf16,
    /// 8 bits, with no infinity.
    E4m3,
    /// The upper byte of a half.
    E5m2,
    /// 4 bits, with no infinity or NaN.
    E2m1,
}

impl SmallFloat {
    /// The format of a type, if it is one of these.
    pub fn of(data_type: DataType) -> Option<Self> {
        let all = [Self::F16, Self::Bf16, Self::E4m3, Self::E5m2, Self::E2m1];
        all.into_iter().find(|format| format.data_type() == data_type)
    }

    pub(crate) fn data_type(self) -> DataType {
        match self {
            Self::F16 => DataType::F16,
            Self::Bf16 => DataType::Bf16,
            Self::E4m3 => DataType::F8E4m3,
            Self::E5m2 => DataType::F8E5m2,
            Self::E2m1 => DataType::F4E2m1,
        }
    }

    /// The number of mantissa bits, and the exponent's bias.
    pub fn mantissa_and_bias(self) -> (i64, i64) {
        match self {
            Self::F16 => (10, 15),
            Self::Bf16 => (7, 127),
            Self::E4m3 => (3, 7),
            Self::E5m2 => (2, 15),
            Self::E2m1 => (1, 1),
        }
    }

    pub(crate) fn bits(self) -> i64 {
        self.data_type().bits().into()
    }
}
