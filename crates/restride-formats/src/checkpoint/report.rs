//! What a conversion did.

use std::fmt;
use std::path::PathBuf;

use super::ExistingFiles;

/// The outcome of a conversion, or of a dry run.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The bytes of the source's tensors.
    pub bytes_before: u64,
    /// The bytes of the output's tensors.
    pub bytes_after: u64,
    /// The tensors that were quantized or, for a plain format, decoded or cast.
    pub converted: Vec<Converted>,
    /// All other tensors.
    pub left_alone: Vec<LeftAlone>,
    /// A group size with which more weights would be quantized.
    pub suggested_group_size: Option<usize>,
    /// Tensors that the output has no use for, such as the scales of activations.
    pub dropped_tensors: Vec<String>,
    /// What was not carried over from the model's folder, such as weights in other formats.
    pub skipped_files: Vec<PathBuf>,
    /// What became of the files that the output had before.
    pub existing_files: ExistingFiles,
}

/// A tensor that was converted.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Converted {
    /// Its name in a model that is not quantized.
    pub name: String,
    /// The Euclidean norm of the change over that of the source. A dry run has none.
    pub relative_error: Option<f64>,
}

/// A tensor that was not converted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LeftAlone {
    /// Its name.
    pub name: String,
    /// Why.
    pub reason: Reason,
}

/// Why a tensor was left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// A bias, a norm, a convolution or a buffer.
    NoMatrix,
    /// Its type is not a float that the format takes.
    OtherType,
    /// It has the format's type already.
    SameType,
    /// An embedding, or a head that shares an embedding's weight.
    Embedding,
    /// A head, a pooler or a projector.
    OutsideLayers,
    /// The loader has a class of its own for it, as for routers and GPT-2's `Conv1D`.
    NotLinear,
    /// The loader merges experts, and not in this format, or not with some left alone.
    Expert,
    /// The patterns leave it out.
    Pattern,
    /// The group size does not divide it.
    GroupSize,
    /// Its name does not tell what it is.
    Unknown,
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::NoMatrix => "not a weight matrix",
            Self::OtherType => "not f32, f16 or bf16",
            Self::SameType => "already of that type",
            Self::Embedding => "an embedding, or tied to one",
            Self::OutsideLayers => "outside the repeated layers, as heads are",
            Self::NotLinear => "not a linear layer to the loader",
            Self::Expert => "an expert that the loader could not merge if it were quantized",
            Self::Pattern => "left out by the patterns",
            Self::GroupSize => "the group size does not divide it",
            Self::Unknown => "cannot tell whether it is a linear layer; include it if it is",
        })
    }
}

/// How far a conversion has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The tensor that comes next.
    pub tensor: &'a str,
    /// The bytes that have been written.
    pub done: u64,
    /// The bytes to write in all.
    pub total: u64,
}
