//! The part of the table that says how files hold a layer's experts.

use super::Names;

/// The names of the two tensors that hold all of a layer's experts, after the module `experts`.
pub(crate) const MERGED_GATE_AND_UP: &str = "gate_up_proj";
pub(crate) const MERGED_DOWN: &str = "down_proj";

/// Architectures whose loaders also take a module for each expert, and quantized weights only so.
pub(crate) struct ExpertModules {
    pub(crate) architectures: Names,
    /// The gate's, the up and the down layer of one expert.
    pub(crate) layers: [&'static str; 3],
    pub(crate) merged: Merged,
    /// What the parent of `experts` is then called, if it is not `mlp` as beside merged ones.
    pub(crate) parent: Option<&'static str>,
}

/// What the rows of an expert are in a merged tensor. The gate's outputs come before the up layer's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Merged {
    /// Its outputs, as in any linear layer. Loaders take floats in either form.
    ByOutputs,
    /// Its inputs. transformers takes floats only in this form.
    ByInputs,
}

const USUAL_LAYERS: [&str; 3] = ["gate_proj", "up_proj", "down_proj"];

/// transformers keeps each quantized expert of these as linear layers, and joins those of all others.
pub(crate) const EXPERTS_KEPT_APART: Names = Names("llama4 llama4_text");

pub(crate) const EXPERT_MODULES: &[ExpertModules] = &[
    ExpertModules {
        architectures: Names("mixtral minimax minimax_m2"),
        layers: ["w1", "w3", "w2"],
        merged: Merged::ByOutputs,
        parent: Some("block_sparse_moe"),
    },
    ExpertModules {
        architectures: Names(
            "afmoe beam cohere2_moe deepseek_v2 deepseek_v3 deepseek_v32 dots1 ernie4_5_moe exaone_moe
            flex_olmo glm4_moe glm4_moe_lite glm4v_moe glm_moe_dsa hunyuan_v1_moe mellum olmoe qwen2_moe
            qwen3_moe qwen3_next sarvam_mla solar_open",
        ),
        layers: USUAL_LAYERS,
        merged: Merged::ByOutputs,
        parent: None,
    },
    ExpertModules {
        architectures: EXPERTS_KEPT_APART,
        layers: USUAL_LAYERS,
        merged: Merged::ByInputs,
        parent: None,
    },
];

/// Loaders take its experts only merged, and quantized only in its own MXFP4.
pub(crate) const GPT_OSS: Names = Names("gpt_oss");
/// What follows the name of a merged tensor there.
pub(crate) const GPT_OSS_CODES: &str = "_blocks";
pub(crate) const GPT_OSS_SCALES: &str = "_scales";
