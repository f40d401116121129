//! The part of the table that says which loader takes which scheme.

use self::Condition::{
    Architecture, DecodedMix, Experts, ExpertsApart, GroupsBut, MergedExperts, MixedExperts,
    QuantizedHead, SkippedExperts, SkippedLayers,
};
use super::Names;
use super::experts::{EXPERTS_KEPT_APART, GPT_OSS};
use crate::checkpoint::Format::{self, Fp8, Fp8Block, Int4, Int4Asym, Int8, Mxfp4, Mxfp8, Nvfp4};
use crate::checkpoint::Loader::{self, Transformers, Vllm};

/// Some results of quantizing a model.
pub(crate) struct Case {
    pub(crate) formats: &'static [Format],
    /// All of them hold for such a result.
    pub(crate) conditions: &'static [Condition],
}

pub(crate) enum Condition {
    /// Experts have the scheme, and transformers joins them into one tensor.
    Experts,
    /// Experts have it, and transformers keeps them as linear layers.
    ExpertsApart,
    /// Experts are left alone in the one tensor that the file has for all.
    MergedExperts,
    /// The experts that transformers joins have several schemes.
    MixedExperts,
    /// The other layers have several schemes, and transformers has to decode them as it loads.
    DecodedMix,
    /// Experts are left alone, of those that the file has a tensor for each.
    SkippedExperts,
    /// Some linear layers are left alone.
    SkippedLayers,
    /// A pattern has included the head.
    QuantizedHead,
    /// There are groups, of a size other than these.
    GroupsBut(&'static [usize]),
    /// The model or one of its parts has one of these types.
    Architecture(Names),
}

const COMPRESSED_TENSORS: &[Format] = &[Int8, Fp8, Int4, Int4Asym, Mxfp4, Mxfp8, Nvfp4];
const ALL: &[Format] = &[Int8, Fp8, Int4, Int4Asym, Mxfp4, Mxfp8, Nvfp4, Fp8Block];

/// Their backbones have frozen norms, which transformers' decoding takes for parameters.
const DETECTORS: Names = Names("conditional_detr dab-detr deformable_detr detr table-transformer");
/// transformers cuts or joins layers that these quantize, and can do so only with their codes.
const CUT_AS_CODES: Names = Names("hrm_text minimax_m3_vl molmo2_text molmo3_text");
/// transformers has a rule for cutting a layer that these lack or leave alone, and with any
/// quantization that rule stops it.
const CUT_UNQUANTIZED: Names = Names(
    "dinov2 dinov2_with_registers gradium_phonon_tts inkling_mm_model nemo_speechlm qianfan_ocr
    sapiens2 tipsv2 tipsv2_vision_model unlimited_ocr",
);
/// transformers joins or transposes tensors of these that are not quantized, and sends them through
/// its decoder for experts. That loses them, unless it takes the experts for fp8.
pub(crate) const DECODED_AS_EXPERTS: Names =
    Names("bailing_hybrid glm5_next* inkling2* kimi_linear olmo_hybrid ovis2_5");

/// vLLM reorders the rows of these architectures' [`REORDERED_LAYERS`] and of their scales, but not of their
/// zero points.
pub(crate) const REORDERED_BY_VLLM: Names = Names("llama4 llama4_text");
pub(crate) const REORDERED_LAYERS: Names = Names("q_proj k_proj");

/// Results that transformers cannot decode as it loads them, and runs from their codes.
pub(crate) const NEVER_DECODED: &[Case] = &[
    Case { formats: COMPRESSED_TENSORS, conditions: &[Architecture(DETECTORS)] },
    Case { formats: ALL, conditions: &[Architecture(CUT_AS_CODES)] },
];

/// Results that a loader does not take.
pub(crate) struct Limit {
    pub(crate) loader: Loader,
    pub(crate) case: Case,
    /// Completes "it does not take the result, since".
    pub(crate) cause: &'static str,
}

const fn limit(
    loader: Loader,
    formats: &'static [Format],
    conditions: &'static [Condition],
    cause: &'static str,
) -> Limit {
    Limit { loader, case: Case { formats, conditions }, cause }
}

const ONLY_WHOLE: &str = "it loads this architecture only with all of its linear layers quantized";

pub(crate) const LIMITS: &[Limit] = &[
    limit(Transformers, &[Nvfp4], &[Experts], "it drops the global scales of experts"),
    limit(Transformers, &[Int4Asym], &[Experts], "it drops the zero points of experts"),
    limit(Transformers, ALL, &[MixedExperts], "it decodes the experts of all layers in one scheme"),
    limit(
        Transformers,
        ALL,
        &[DecodedMix],
        "it decodes this model as it loads, and then takes one scheme for all of its linear layers",
    ),
    limit(
        Transformers,
        &[Fp8Block],
        &[ExpertsApart],
        "it takes this architecture's experts only in compressed-tensors' schemes",
    ),
    limit(
        Transformers,
        &[Fp8Block],
        &[Architecture(EXPERTS_KEPT_APART), SkippedExperts],
        "it then expects one tensor for all experts, and the model has one for each",
    ),
    limit(
        Transformers,
        &[Mxfp8, Int8, Fp8],
        &[Experts, GroupsBut(&[])],
        "it decodes 8-bit experts only with one scale for each row",
    ),
    limit(
        Transformers,
        &[Int4, Mxfp4],
        &[Experts, SkippedExperts],
        "it decodes packed experts only if those of every layer are packed",
    ),
    limit(
        Transformers,
        COMPRESSED_TENSORS,
        &[Architecture(EXPERTS_KEPT_APART), MergedExperts],
        "it then expects a tensor for each expert, and the model has one for all",
    ),
    limit(
        Transformers,
        ALL,
        &[Architecture(CUT_UNQUANTIZED)],
        "it fails on any quantized model of this architecture",
    ),
    limit(
        Transformers,
        &[Int4, Int4Asym, Nvfp4],
        &[Architecture(CUT_AS_CODES)],
        "it cuts or joins layers of this architecture, and cannot do so in this scheme",
    ),
    limit(Transformers, ALL, &[Architecture(CUT_AS_CODES), SkippedLayers], ONLY_WHOLE),
    limit(Transformers, COMPRESSED_TENSORS, &[Architecture(DETECTORS), SkippedLayers], ONLY_WHOLE),
    limit(
        Transformers,
        &[Int4, Int4Asym, Mxfp4, Nvfp4],
        &[Architecture(Names("deformable_detr"))],
        "this architecture reads a weight that a packed model lacks",
    ),
    limit(
        Transformers,
        &[Mxfp4, Mxfp8, Nvfp4],
        &[Architecture(Names("dab-detr"))],
        "it decodes this scheme to bf16, in which this architecture does not run",
    ),
    limit(
        Transformers,
        &[Int4, Mxfp4],
        &[Architecture(DECODED_AS_EXPERTS), Experts],
        "it loses other tensors of this architecture beside packed experts",
    ),
    limit(
        Transformers,
        ALL,
        &[Architecture(Names("ernie4_5_vl_moe")), Experts],
        "it cannot sort this architecture's quantized experts into text and vision",
    ),
    limit(
        Transformers,
        &[Fp8Block],
        &[Architecture(Names("ergo"))],
        "it takes this architecture's own tensors for the scales of blocks",
    ),
    limit(
        Vllm,
        &[Int8, Fp8],
        &[GroupsBut(&[])],
        "it runs int8 and fp8 only with one scale for each row",
    ),
    limit(
        Vllm,
        &[Int4, Int4Asym],
        &[GroupsBut(&[32, 64, 128])],
        "its int4 kernels need groups of 32, 64 or 128",
    ),
    limit(
        Vllm,
        &[Fp8Block],
        &[GroupsBut(&[32, 64, 128])],
        "its fp8 kernels need blocks with a side of 32, 64 or 128",
    ),
    limit(
        Vllm,
        ALL,
        &[Architecture(Names("mixtral deepseek_v2 deepseek_v3 deepseek_v32")), MergedExperts],
        "it needs a tensor for each expert of this architecture, and the model has one for all",
    ),
    limit(
        Vllm,
        ALL,
        &[Architecture(GPT_OSS), QuantizedHead],
        "it takes this architecture's head only unquantized",
    ),
    limit(
        Vllm,
        &[Nvfp4],
        &[Architecture(Names("bloom"))],
        "it reorders this architecture's global scales as if they were weights",
    ),
    limit(
        Vllm,
        ALL,
        &[
            Architecture(Names("bert camembert minicpm3 roberta whisper xlm-roberta")),
            SkippedLayers,
        ],
        "it misnames layers of this architecture, and so needs all of them quantized",
    ),
    limit(
        Vllm,
        ALL,
        &[Architecture(Names("*detr table-transformer dinov2* gradium* sapiens2 tipsv2*"))],
        "it has no model of this architecture",
    ),
];
