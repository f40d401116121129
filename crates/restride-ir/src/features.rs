//! What a target can do by itself.

use crate::op::{Conversion, SmallFloat, Type};

/// What a target can do by itself. The default is a target that has none of it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
#[non_exhaustive]
pub struct Features {
    /// It has `F64`. There is no rewrite for this.
    pub f64: bool,
    /// It decodes f16, and encodes it from `F32`.
    pub f16_conversions: bool,
    /// It encodes bf16 from `F32`.
    pub bf16_encoding: bool,
    /// It decodes both 8-bit floats, and encodes them from `F32` with saturation.
    pub fp8_conversions: bool,
    /// Its division and square root are correctly rounded.
    pub exact_division: bool,
    /// It has a fast `CoarseDiv`.
    pub coarse_division: bool,
    /// It has `Pow`, and in `F64` the exponentials, the logarithms, `Tanh` and `Erf`.
    pub functions: bool,
    /// It keeps subnormals. The rewrite is slower only where the data or a scale is near them.
    pub subnormals: bool,
    /// It adds `F32` atomically, in global and local memory.
    pub float_atomics: bool,
    /// It has block messages.
    pub blocks: bool,
    /// It has messages on surfaces. There is no rewrite for this.
    pub surfaces: bool,
}

impl Features {
    /// Whether it does this conversion of a value of this type.
    pub fn converts(self, conversion: Conversion, from: Type) -> bool {
        use SmallFloat::{Bf16, E4m3, E5m2, F16};
        match conversion {
            Conversion::Encode { .. } if from == Type::F64 => false,
            Conversion::Decode(F16) | Conversion::Encode { format: F16, .. } => {
                self.f16_conversions
            }
            Conversion::Encode { format: Bf16, .. } => self.bf16_encoding,
            Conversion::Decode(E4m3 | E5m2)
            | Conversion::Encode { format: E4m3 | E5m2, saturate: true } => self.fp8_conversions,
            Conversion::Decode(_) | Conversion::Encode { .. } => false,
            _ => true,
        }
    }
}
