//! The architectures that can be written as GGUF files, and what llama.cpp expects of each.

use self::Size::{ExpertWidth, Experts, Head, Hidden, KeyWidth, QueryWidth, Width};
use super::Names;

pub(crate) struct Architecture {
    /// Its `model_type` in Hugging Face's configurations.
    pub(crate) model_types: Names,
    /// Its name in llama.cpp.
    pub(crate) name: &'static str,
    /// The settings that transformers assumes where a configuration has none, as JSON.
    pub(crate) defaults: &'static str,
    /// The settings for which llama.cpp has only one value, as JSON.
    pub(crate) fixed: &'static str,
    /// The tensors of each layer.
    pub(crate) layer: &'static [&'static [Slot]],
    /// Whether the size of a head is written even if the configuration leaves it out.
    pub(crate) states_head_size: bool,
}

/// A tensor that a layer may have.
pub(crate) struct Slot {
    /// What follows the layer's number in a GGUF file.
    pub(crate) name: &'static str,
    /// What may follow it in the source. `#` is the number of an expert.
    pub(crate) sources: Names,
    /// Its dims, or those of one expert's.
    pub(crate) shape: &'static [Size],
    pub(crate) is_optional: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Size {
    Hidden,
    Head,
    /// That of all heads of the queries.
    QueryWidth,
    /// That of all heads of the keys, or of the values.
    KeyWidth,
    /// The inner size of the feed-forward part.
    Width,
    ExpertWidth,
    Experts,
}

const fn slot(name: &'static str, sources: &'static str, shape: &'static [Size]) -> Slot {
    Slot { name, sources: Names(sources), shape, is_optional: false }
}

const fn optional(name: &'static str, sources: &'static str, shape: &'static [Size]) -> Slot {
    Slot { is_optional: true, ..slot(name, sources, shape) }
}

const ATTENTION: &[Slot] = &[
    slot("attn_norm.weight", "input_layernorm.weight", &[Hidden]),
    slot("attn_q.weight", "self_attn.q_proj.weight", &[QueryWidth, Hidden]),
    slot("attn_k.weight", "self_attn.k_proj.weight", &[KeyWidth, Hidden]),
    slot("attn_v.weight", "self_attn.v_proj.weight", &[KeyWidth, Hidden]),
    slot("attn_output.weight", "self_attn.o_proj.weight", &[Hidden, QueryWidth]),
];
const ATTENTION_BIASES: &[Slot] = &[
    optional("attn_q.bias", "self_attn.q_proj.bias", &[QueryWidth]),
    optional("attn_k.bias", "self_attn.k_proj.bias", &[KeyWidth]),
    optional("attn_v.bias", "self_attn.v_proj.bias", &[KeyWidth]),
];
const OTHER_BIASES: &[Slot] = &[
    optional("attn_output.bias", "self_attn.o_proj.bias", &[Hidden]),
    optional("ffn_gate.bias", "mlp.gate_proj.bias", &[Width]),
    optional("ffn_up.bias", "mlp.up_proj.bias", &[Width]),
    optional("ffn_down.bias", "mlp.down_proj.bias", &[Hidden]),
];
const HEAD_NORMS: &[Slot] = &[
    slot("attn_q_norm.weight", "self_attn.q_norm.weight", &[Head]),
    slot("attn_k_norm.weight", "self_attn.k_norm.weight", &[Head]),
];
const ONE_NORM: &[Slot] = &[slot("ffn_norm.weight", "post_attention_layernorm.weight", &[Hidden])];
const THREE_NORMS: &[Slot] = &[
    slot("post_attention_norm.weight", "post_attention_layernorm.weight", &[Hidden]),
    slot("ffn_norm.weight", "pre_feedforward_layernorm.weight", &[Hidden]),
    slot("post_ffw_norm.weight", "post_feedforward_layernorm.weight", &[Hidden]),
];
const DENSE: &[Slot] = &[
    slot("ffn_gate.weight", "mlp.gate_proj.weight", &[Width, Hidden]),
    slot("ffn_up.weight", "mlp.up_proj.weight", &[Width, Hidden]),
    slot("ffn_down.weight", "mlp.down_proj.weight", &[Hidden, Width]),
];
const EXPERTS: &[Slot] = &[
    slot("ffn_gate_inp.weight", "mlp.gate.weight block_sparse_moe.gate.weight", &[Experts, Hidden]),
    slot(
        "ffn_gate_exps.weight",
        "mlp.experts.#.gate_proj.weight block_sparse_moe.experts.#.w1.weight",
        &[ExpertWidth, Hidden],
    ),
    slot(
        "ffn_up_exps.weight",
        "mlp.experts.#.up_proj.weight block_sparse_moe.experts.#.w3.weight",
        &[ExpertWidth, Hidden],
    ),
    slot(
        "ffn_down_exps.weight",
        "mlp.experts.#.down_proj.weight block_sparse_moe.experts.#.w2.weight",
        &[Hidden, ExpertWidth],
    ),
];

pub(crate) const LLAMA: &str = "llama";
pub(crate) const GEMMA3: &str = "gemma3";

/// The settings for which llama.cpp has only one value, in all architectures but Gemma's.
const USUALLY_FIXED: &str = r#"{"hidden_act": "silu", "use_sliding_window": false, "norm_topk_prob": true, "is_causal": true}"#;

pub(crate) const ARCHITECTURES: &[Architecture] = &[
    Architecture {
        model_types: Names("llama"),
        name: LLAMA,
        defaults: r#"{"max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "rope_theta": 1e4}"#,
        fixed: USUALLY_FIXED,
        layer: &[ATTENTION, ATTENTION_BIASES, ONE_NORM, DENSE, OTHER_BIASES],
        states_head_size: true,
    },
    Architecture {
        model_types: Names("mistral"),
        name: LLAMA,
        defaults: r#"{"max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "num_key_value_heads": 8}"#,
        fixed: USUALLY_FIXED,
        layer: &[ATTENTION, ONE_NORM, DENSE],
        states_head_size: true,
    },
    Architecture {
        model_types: Names("mixtral"),
        name: LLAMA,
        defaults: r#"{"max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_key_value_heads": 8,
                      "num_local_experts": 8, "num_experts_per_tok": 2}"#,
        fixed: USUALLY_FIXED,
        layer: &[ATTENTION, ONE_NORM, EXPERTS],
        states_head_size: false,
    },
    Architecture {
        model_types: Names("qwen2"),
        name: "qwen2",
        defaults: r#"{"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4}"#,
        fixed: USUALLY_FIXED,
        layer: &[ATTENTION, ATTENTION_BIASES, ONE_NORM, DENSE],
        states_head_size: false,
    },
    Architecture {
        model_types: Names("qwen3"),
        name: "qwen3",
        defaults: r#"{"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "head_dim": 128}"#,
        fixed: USUALLY_FIXED,
        layer: &[ATTENTION, HEAD_NORMS, ONE_NORM, DENSE],
        states_head_size: true,
    },
    Architecture {
        model_types: Names("qwen3_moe"),
        name: "qwen3moe",
        defaults: r#"{"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "rope_theta": 1e4, "num_key_value_heads": 4,
                      "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768, "norm_topk_prob": false}"#,
        fixed: USUALLY_FIXED,
        layer: &[ATTENTION, HEAD_NORMS, ONE_NORM, EXPERTS],
        states_head_size: false,
    },
    Architecture {
        model_types: Names("gemma3 gemma3_text"),
        name: GEMMA3,
        defaults: r#"{"max_position_embeddings": 131072, "rms_norm_eps": 1e-6, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
                      "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,
                      "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096, "query_pre_attn_scalar": 256,
                      "tie_word_embeddings": true}"#,
        fixed: r#"{"hidden_activation": "gelu_pytorch_tanh", "attn_logit_softcapping": null, "sliding_window_pattern": 6,
                   "use_bidirectional_attention": false, "is_causal": true}"#,
        layer: &[ATTENTION, HEAD_NORMS, THREE_NORMS, DENSE],
        states_head_size: true,
    },
];

/// The first parts of the names of tensors that llama.cpp keeps in a file of their own, for images.
pub(crate) const VISION_PARTS: Names = Names("vision_tower multi_modal_projector");

/// The tensors of a GGUF file that are in no layer.
const OUTSIDE_LAYERS: Names =
    Names("token_embd.weight output_norm.weight output.weight rope_freqs.weight");

/// Whether the architecture with this name in llama.cpp has a tensor of this name.
pub(crate) fn has_tensor(architecture: &str, name: &str) -> bool {
    let Some((_, inner)) = name.strip_prefix("blk.").and_then(|rest| rest.split_once('.')) else {
        return OUTSIDE_LAYERS.has(name);
    };
    let all = ARCHITECTURES.iter().filter(|known| known.name == architecture);
    all.flat_map(|known| known.layer.iter().copied().flatten()).any(|slot| slot.name == inner)
}
