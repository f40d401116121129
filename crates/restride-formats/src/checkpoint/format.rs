//! What a model can be converted to.

use std::fmt;
use std::str::FromStr;

use restride::{DataType, Error, ErrorKind, Result};

/// A checkpoint's format. The quantized ones but [`Self::Fp8Block`] are compressed-tensors'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// Fine-grained fp8: e4m3 with an f32 scale for each block of 128x128.
    Fp8Block,
    /// Symmetric 8-bit integers with a scale for each output channel.
    Int8,
    /// e4m3 with a scale for each output channel.
    Fp8,
    /// Symmetric 4-bit integers with a scale for each group of 128, or of less if that fits more.
    Int4,
    /// e2m1 with a power of two for each group of 32.
    Mxfp4,
    /// e4m3 with a power of two for each group of 32.
    Mxfp8,
    /// e2m1 with an e4m3 scale for each group of 16, and an f32 scale for the tensor.
    Nvfp4,
    /// Plain f32.
    F32,
    /// Plain f16.
    F16,
    /// Plain bf16.
    Bf16,
}

const NAMES: [(Format, &str); 10] = [
    (Format::Fp8Block, "fp8-block"),
    (Format::Int8, "int8"),
    (Format::Fp8, "fp8"),
    (Format::Int4, "int4"),
    (Format::Mxfp4, "mxfp4"),
    (Format::Mxfp8, "mxfp8"),
    (Format::Nvfp4, "nvfp4"),
    (Format::F32, "f32"),
    (Format::F16, "f16"),
    (Format::Bf16, "bf16"),
];

impl Format {
    /// The plain format of f32, f16 or bf16.
    pub(super) fn plain(data_type: DataType) -> Self {
        match data_type {
            DataType::F32 => Self::F32,
            DataType::F16 => Self::F16,
            _ => Self::Bf16,
        }
    }

    pub(super) fn is_quantized(self) -> bool {
        !matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }

    /// The type of the tensors that are not quantized, if they do not keep their own.
    pub(super) fn float_type(self) -> Option<DataType> {
        match self {
            Self::F32 => Some(DataType::F32),
            Self::F16 => Some(DataType::F16),
            // compressed-tensors decodes these three to bf16, whatever the model's type.
            Self::Bf16 | Self::Mxfp4 | Self::Mxfp8 | Self::Nvfp4 => Some(DataType::Bf16),
            Self::Fp8Block | Self::Int8 | Self::Fp8 | Self::Int4 => None,
        }
    }

    pub(super) fn has_free_group_size(self) -> bool {
        matches!(self, Self::Fp8Block | Self::Int8 | Self::Fp8 | Self::Int4)
    }

    /// How many weights of a row share a scale, unless all do.
    pub(super) fn group_size(self, asked: Option<usize>) -> Result<Option<usize>> {
        let own = match self {
            Self::Fp8Block | Self::Int4 => Some(128),
            Self::Mxfp4 | Self::Mxfp8 => Some(32),
            Self::Nvfp4 => Some(16),
            _ => None,
        };
        let invalid =
            |problem, fix| Error::new(ErrorKind::InvalidArgument, "group size", problem, fix);
        match asked {
            Some(0) => Err(invalid("is 0".to_owned(), "give a size such as 32, 64 or 128")),
            Some(size) if asked != own && !self.has_free_group_size() => {
                let groups = own.map_or("no groups".into(), |own| format!("groups of {own}"));
                Err(invalid(format!("is {size}, but {self} has {groups}"), "leave it out"))
            }
            _ => Ok(asked.or(own)),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(NAMES.iter().find(|known| known.0 == *self).map_or("", |known| known.1))
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let float = text.parse::<DataType>().ok().filter(|ty| ty.is_float());
        let name = float.map_or(text, |ty| ty.name()).to_ascii_lowercase().replace('_', "-");
        let known = NAMES.iter().find(|known| known.1 == name).map(|known| known.0);
        known.ok_or_else(|| Error::unknown("scheme", text, &NAMES.map(|known| known.1)))
    }
}
