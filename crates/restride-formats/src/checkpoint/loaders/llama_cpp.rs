//! What llama.cpp calls the weights of a model's repeated layers.

use super::Names;

/// One weight's name in a GGUF file, and the modules that hold it in Hugging Face's models.
struct Weight {
    name: &'static str,
    /// What follows the layer's number, without the number of an expert.
    modules: Names,
}

const fn weight(name: &'static str, modules: &'static str) -> Weight {
    Weight { name, modules: Names(modules) }
}

/// The two halves of a merged `gate_up_proj` have the same inputs, so it stands under the gate's name.
const WEIGHTS: &[Weight] = &[
    weight("attn_q", "self_attn.q_proj"),
    weight("attn_k", "self_attn.k_proj"),
    weight("attn_v", "self_attn.v_proj"),
    weight("attn_qkv", "self_attn.qkv_proj"),
    weight("attn_output", "self_attn.o_proj"),
    weight("attn_q_a", "self_attn.q_a_proj"),
    weight("attn_q_b", "self_attn.q_b_proj"),
    weight("attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"),
    weight("attn_kv_b", "self_attn.kv_b_proj"),
    weight("ffn_gate", "*.gate_proj"),
    weight("ffn_up", "*.up_proj *.gate_up_proj"),
    weight("ffn_down", "*.down_proj"),
    weight("ffn_gate_exps", "*.experts.gate_proj *.experts.w1 *.experts.gate_up_proj"),
    weight("ffn_up_exps", "*.experts.up_proj *.experts.w3"),
    weight("ffn_down_exps", "*.experts.down_proj *.experts.w2"),
    weight("ffn_gate_shexp", "*.shared_expert.gate_proj *.shared_experts.gate_proj"),
    weight("ffn_up_shexp", "*.shared_expert.up_proj *.shared_experts.up_proj"),
    weight("ffn_down_shexp", "*.shared_expert.down_proj *.shared_experts.down_proj"),
];

/// The modules that a layer's feed-forward part may have, for which `*` stands above.
const FEED_FORWARD: Names = Names("mlp feed_forward block_sparse_moe");

/// Where a weight is in a GGUF file.
pub(crate) struct Place {
    pub(crate) layer: usize,
    /// The tensor's whole name.
    pub(crate) name: String,
}

/// The place of a module of the language model, if llama.cpp has a known name for it.
pub(crate) fn place(module: &str) -> Option<Place> {
    let (layer, inner) = module.split_once("layers.")?.1.split_once('.')?;
    let parts = inner.split('.').filter(|part| part.parse::<usize>().is_err());
    let parts: Vec<&str> =
        parts.map(|part| if FEED_FORWARD.has(part) { "*" } else { part }).collect();
    let weight = WEIGHTS.iter().find(|weight| weight.modules.has(&parts.join(".")))?;
    Some(Place { layer: layer.parse().ok()?, name: format!("blk.{layer}.{}.weight", weight.name) })
}

/// The number of the layer that a tensor of a GGUF file is in.
pub(crate) fn layer_of(name: &str) -> Option<usize> {
    name.strip_prefix("blk.")?.split('.').next()?.parse().ok()
}
