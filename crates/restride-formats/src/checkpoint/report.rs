//! What a conversion did.

use std::fmt;
use std::path::PathBuf;

use super::Format;

/// The outcome of a conversion, or of a dry run.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The bytes of the source's tensors.
    pub bytes_before: u64,
    /// The bytes of the output's tensors.
    pub bytes_after: u64,
    /// The tensors that were quantized, decoded or cast.
    pub converted: Vec<Converted>,
    /// The tensors whose bytes are the source's.
    pub left_alone: Vec<LeftAlone>,
    /// How much of the model was quantized. A plain format has none.
    pub linear_weights: Option<LinearWeights>,
    /// How many weights of a row share a scale in the main scheme, unless all do.
    pub group_size: Option<usize>,
    /// A group size with which more weights would be quantized.
    pub suggested_group_size: Option<usize>,
    /// Tensors that the output has no use for, such as the scales of activations.
    pub dropped_tensors: Vec<String>,
    /// The files that were copied as they are, such as the tokenizer.
    pub carried_files: Vec<PathBuf>,
    /// What was not carried over from the model's folder, such as weights in other formats.
    pub skipped_files: Vec<PathBuf>,
    /// What each loader makes of the result. A plain format has none, since any loader takes it.
    pub loaders: Vec<Verdict>,
    /// What became of the files that the output had before.
    pub existing_files: ExistingFiles,
}

/// What becomes of the files that an output already has. Paths are within its folder, and sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExistingFiles {
    /// The files in whose places the new model has its own.
    pub replaced: Vec<PathBuf>,
    /// The old model's other files, which a loader would mistake for the new one's.
    pub removed: Vec<PathBuf>,
    /// All else. A subfolder that gets no new file is listed as a whole.
    pub kept: Vec<PathBuf>,
}

/// A tensor that was converted.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Converted {
    /// Its name in a model that is not quantized, or in the GGUF file.
    pub name: String,
    /// What it became.
    pub format: Format,
    /// Why it was only cast, decoded or cut out of a larger tensor, in a model that was quantized.
    pub not_quantized: Option<Reason>,
    /// What the source had for it.
    pub origin: Origin,
    /// Whether an importance matrix weighed the search for its scales.
    pub has_importance: bool,
    /// Whether it got a wider type than a GGUF file's mix has for it, since that type's blocks do not divide its rows.
    pub is_fallback: bool,
    /// The Euclidean norm of the change over that of the source. A dry run has none.
    pub relative_error: Option<f64>,
}

impl Converted {
    /// Whether it was decoded and then quantized, so that it has the errors of both schemes.
    pub fn is_rounded_twice(&self) -> bool {
        self.origin == Origin::Decoded && self.format.is_quantized()
    }
}

/// What a converted tensor was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// Floats.
    Floats,
    /// Codes, which were decoded.
    Decoded,
    /// Codes, which it holds with no loss.
    Repacked,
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

/// The weights of the linear layers in a model's repeated layers, without its towers, and any others
/// that were included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinearWeights {
    /// Those that were quantized.
    pub quantized: Amount,
    /// All of them.
    pub all: Amount,
}

/// Some of a model's weights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Amount {
    /// How many tensors hold them.
    pub tensors: usize,
    /// How many numbers they are.
    pub weights: u64,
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
    /// transformers cuts it into several layers as it loads, and cannot do so with codes.
    CutOnLoad,
    /// It is in a part that encodes images or sound for a language model.
    Tower,
    /// It is wider than the rest of the model, or a loader holds it in f32.
    Wide,
    /// A loader joins it with a weight that is left alone, and needs one format for both.
    Fused,
    /// It holds all of a layer's experts, in a form that loaders do not take in this scheme.
    MergedExperts,
    /// gpt-oss's format quantizes only the experts.
    OnlyExperts,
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
            Self::NotLinear => "a router, or no linear layer to the loader",
            Self::CutOnLoad => "transformers cuts it into several layers, but not if quantized",
            Self::Tower => "in a vision or audio tower; include it to quantize it",
            Self::Wide => "kept wider than the rest, by the model or its loader",
            Self::Fused => "fused by loaders with a weight that is left alone",
            Self::MergedExperts => "all of a layer's experts in one tensor",
            Self::OnlyExperts => "gpt-oss's format quantizes only the experts",
            Self::Pattern => "left out by the patterns",
            Self::GroupSize => "the group size does not divide it",
            Self::Unknown => "cannot tell whether it is a linear layer; include it if it is",
        })
    }
}

/// A program that loads quantized models.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loader {
    /// Hugging Face's transformers.
    Transformers,
    /// vLLM.
    Vllm,
    /// llama.cpp, and the programs that are built on it.
    LlamaCpp,
}

impl fmt::Display for Loader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Transformers => "transformers",
            Self::Vllm => "vLLM",
            Self::LlamaCpp => "llama.cpp",
        })
    }
}

/// What a loader does with a quantized model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Support {
    /// It loads the codes as they are.
    Takes,
    /// It decodes the weights as it loads them, so the model saves no memory there.
    Decodes,
    /// It stops with an error.
    Refuses {
        /// Why it cannot run the model.
        cause: &'static str,
    },
}

/// What one loader makes of the result. It prints as a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The loader.
    pub loader: Loader,
    /// What it does with such a model.
    pub support: Support,
    /// Whether it was tried with this architecture, and not only with the scheme.
    pub knows_architecture: bool,
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DECODES: &str =
            r#", but decodes it as it loads ("dequantize": true) and saves no memory"#;
        let loader = self.loader;
        let how = match self.support {
            Support::Takes => "",
            Support::Decodes => DECODES,
            Support::Refuses { cause } => {
                return write!(formatter, "{loader} does not take it, since {cause}");
            }
        };
        match self.knows_architecture {
            true => write!(formatter, "{loader} takes it{how}"),
            false => write!(
                formatter,
                "{loader} takes the scheme{how}; this architecture is untried there"
            ),
        }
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
