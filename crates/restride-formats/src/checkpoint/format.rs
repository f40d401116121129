//! What a model can be converted to.

use std::fmt;
use std::str::FromStr;

use restride::DataType::{self, E8m0, F4E2m1, F8E4m3, S8, U4};
use restride::{Error, ErrorKind, Result};

use crate::gguf::{self, types};

/// A checkpoint's format. Those that start with Q are for GGUF files. The other quantized ones but
/// [`Self::Fp8Block`] are compressed-tensors'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    /// As [`Self::Int4`], with a zero point for each group too.
    Int4Asym,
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
    /// 8-bit integers with a scale for each group of 32.
    Q8_0,
    /// The same with 4 bits.
    Q4_0,
    /// The same with an offset too.
    Q4_1,
    /// As [`Self::Q4_0`], with 5 bits.
    Q5_0,
    /// As [`Self::Q4_1`], with 5 bits.
    Q5_1,
    /// Blocks of 256 with 4 bits each, and a scale and an offset of 6 bits for each group of 32.
    Q4K,
    /// The same with 5 bits.
    Q5K,
    /// Blocks of 256 with 6 bits each, and a scale of 8 bits for each group of 16.
    Q6K,
    /// llama.cpp's usual mix, of [`Self::Q4K`] with [`Self::Q6K`] for the weights that matter most. A whole
    /// model in `Q4K` gets it too.
    Q4KM,
    /// The same with [`Self::Q5K`].
    Q5KM,
}

const NAMES: [(Format, &str); 21] = [
    (Format::Fp8Block, "fp8-block"),
    (Format::Int8, "int8"),
    (Format::Fp8, "fp8"),
    (Format::Int4, "int4"),
    (Format::Int4Asym, "int4-asym"),
    (Format::Mxfp4, "mxfp4"),
    (Format::Mxfp8, "mxfp8"),
    (Format::Nvfp4, "nvfp4"),
    (Format::F32, "f32"),
    (Format::F16, "f16"),
    (Format::Bf16, "bf16"),
    (Format::Q8_0, "Q8_0"),
    (Format::Q4_0, "Q4_0"),
    (Format::Q4_1, "Q4_1"),
    (Format::Q5_0, "Q5_0"),
    (Format::Q5_1, "Q5_1"),
    (Format::Q4K, "Q4_K"),
    (Format::Q5K, "Q5_K"),
    (Format::Q6K, "Q6_K"),
    (Format::Q4KM, "Q4_K_M"),
    (Format::Q5KM, "Q5_K_M"),
];

/// What a format is in a GGUF file.
struct InGguf {
    format: Format,
    /// The type of most tensors.
    ty: &'static gguf::Type,
    /// The number by which the file names its format.
    file_type: u32,
}

const IN_GGUF: [InGguf; 13] = {
    const fn row(format: Format, ty: &'static gguf::Type, file_type: u32) -> InGguf {
        InGguf { format, ty, file_type }
    }
    [
        row(Format::F32, &types::F32, 0),
        row(Format::F16, &types::F16, 1),
        row(Format::Bf16, &types::BF16, 32),
        row(Format::Q8_0, &types::Q8_0, 7),
        row(Format::Q4_0, &types::Q4_0, 2),
        row(Format::Q4_1, &types::Q4_1, 3),
        row(Format::Q5_0, &types::Q5_0, 8),
        row(Format::Q5_1, &types::Q5_1, 9),
        row(Format::Q4K, &types::Q4_K, 15),
        row(Format::Q5K, &types::Q5_K, 17),
        row(Format::Q6K, &types::Q6_K, 18),
        row(Format::Q4KM, &types::Q4_K, 15),
        row(Format::Q5KM, &types::Q5_K, 17),
    ]
};

/// How a quantized format stores a weight. A new scheme is one more of these.
pub(super) struct Coding {
    pub(super) codes: DataType,
    /// The type of the scales, unless they have the model's own.
    pub(super) scales: Option<DataType>,
    pub(super) groups: GroupSizes,
    pub(super) offsets: Offsets,
    pub(super) has_global_scale: bool,
    /// Whether a search for scales gives a better model than the plain rule.
    gains_by_search: bool,
    /// The name of compressed-tensors' format for it, if it is one of that library's.
    pub(super) compressed_tensors: Option<&'static str>,
}

/// Which weights share a scale.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum GroupSizes {
    /// Those of a row, unless a size is asked for.
    Rows,
    /// Neighbours in a row, as many as are asked for or as fit the model.
    Fitted,
    /// This many neighbours in a row.
    Fixed(usize),
    /// A square with this side, unless another is asked for.
    Blocks(usize),
}

/// What the codes' zero points are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Offsets {
    None,
    /// The middle of the codes, which have no sign.
    Middle,
    /// Each group has its own.
    Own,
}

const FP8: Coding = Coding {
    codes: F8E4m3,
    scales: None,
    groups: GroupSizes::Rows,
    offsets: Offsets::None,
    has_global_scale: false,
    gains_by_search: false,
    compressed_tensors: Some("naive-quantized"),
};
const INT8: Coding = Coding { codes: S8, ..FP8 };
const FP8_BLOCK: Coding = Coding {
    scales: Some(DataType::F32),
    groups: GroupSizes::Blocks(128),
    compressed_tensors: None,
    ..FP8
};
const INT4: Coding = Coding {
    codes: U4,
    groups: GroupSizes::Fitted,
    offsets: Offsets::Middle,
    gains_by_search: true,
    compressed_tensors: Some("pack-quantized"),
    ..FP8
};
const INT4_ASYM: Coding = Coding { offsets: Offsets::Own, ..INT4 };
const MXFP8: Coding = Coding {
    scales: Some(E8m0),
    groups: GroupSizes::Fixed(32),
    compressed_tensors: Some("mxfp8-quantized"),
    ..FP8
};
const MXFP4: Coding =
    Coding { codes: F4E2m1, compressed_tensors: Some("mxfp4-pack-quantized"), ..MXFP8 };
const NVFP4: Coding = Coding {
    scales: Some(F8E4m3),
    groups: GroupSizes::Fixed(16),
    has_global_scale: true,
    gains_by_search: true,
    compressed_tensors: Some("nvfp4-pack-quantized"),
    ..MXFP4
};

impl Format {
    /// How a Hugging Face folder stores a weight in it, unless it is a plain type or one for GGUF files.
    pub(super) fn coding(self) -> Option<&'static Coding> {
        match self {
            Self::Fp8Block => Some(&FP8_BLOCK),
            Self::Int8 => Some(&INT8),
            Self::Fp8 => Some(&FP8),
            Self::Int4 => Some(&INT4),
            Self::Int4Asym => Some(&INT4_ASYM),
            Self::Mxfp4 => Some(&MXFP4),
            Self::Mxfp8 => Some(&MXFP8),
            Self::Nvfp4 => Some(&NVFP4),
            _ => None,
        }
    }

    fn in_gguf(self) -> Option<&'static InGguf> {
        IN_GGUF.iter().find(|known| known.format == self)
    }

    /// The type of most tensors of a GGUF file in it.
    pub(super) fn gguf_type(self) -> Option<&'static gguf::Type> {
        self.in_gguf().map(|own| own.ty)
    }

    pub(super) fn gguf_file_type(self) -> Option<u32> {
        self.in_gguf().map(|own| own.file_type)
    }

    pub(super) fn of_gguf_type(ty: &gguf::Type) -> Option<Self> {
        IN_GGUF.iter().find(|known| known.ty == ty).map(|known| known.format)
    }

    pub(super) fn is_only_for_gguf(self) -> bool {
        self.gguf_type().is_some_and(|ty| ty.plain().is_none())
    }

    pub(super) fn groups(self) -> Option<GroupSizes> {
        self.coding().map(|coding| coding.groups)
    }

    pub(super) fn searches(self) -> bool {
        self.coding().is_some_and(|coding| coding.gains_by_search)
            || self.is_only_for_gguf() && self != Self::Q8_0
    }

    /// The plain format of f32, f16 or bf16.
    pub(super) fn plain(data_type: DataType) -> Self {
        match data_type {
            DataType::F32 => Self::F32,
            DataType::F16 => Self::F16,
            _ => Self::Bf16,
        }
    }

    pub(super) fn is_quantized(self) -> bool {
        self.coding().is_some() || self.is_only_for_gguf()
    }

    /// The type of the tensors that are not quantized, if they do not keep their own.
    pub(super) fn float_type(self) -> Option<DataType> {
        match self {
            Self::F32 => Some(DataType::F32),
            Self::F16 => Some(DataType::F16),
            // compressed-tensors decodes these three to bf16, whatever the model's type.
            Self::Bf16 | Self::Mxfp4 | Self::Mxfp8 | Self::Nvfp4 => Some(DataType::Bf16),
            _ => None,
        }
    }

    pub(super) fn has_free_group_size(self) -> bool {
        !matches!(self.groups(), None | Some(GroupSizes::Fixed(_)))
    }

    /// How many weights of a row share a scale. Without a size, all do, or it is still to be fitted.
    pub(super) fn group_size(self, asked: Option<usize>) -> Result<Option<usize>> {
        let own = match self.groups() {
            Some(GroupSizes::Fixed(size) | GroupSizes::Blocks(size)) => Some(size),
            Some(GroupSizes::Rows | GroupSizes::Fitted) | None => None,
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
        let plainly = |name: &str| name.to_ascii_lowercase().replace('_', "-");
        let name = plainly(float.map_or(text, |ty| ty.name()));
        let known = NAMES.iter().find(|known| plainly(known.1) == name).map(|known| known.0);
        known.ok_or_else(|| Error::unknown("scheme", text, &NAMES.map(|known| known.1)))
    }
}
