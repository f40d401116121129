//! Tells from a matrix's name what layer transformers will load it into.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Format;
use super::json::Object;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Layer {
    Linear,
    /// A linear layer in the file, and a slice of one tensor of all experts when it is loaded.
    Expert,
    /// An embedding, or a head that shares one's weight.
    Embedding,
    Outside,
    NotLinear,
    Unknown,
}

/// The names of linear layers, beside those with `proj` as a word.
const LINEAR: &str = "dense dense1 dense2 dense_4h_to_h dense_h_to_4h fc1 fc2 fc_in fc_out \
    intermediate_dense k k_lin key lin1 lin2 linear1 linear2 linear_fc1 linear_fc2 \
    linear_k linear_out linear_q linear_v o out_lin output_dense q q_lin qkv query \
    query_key_value v v_lin value w1 w2 w3 Wi wi wi_0 wi_1 Wo wo Wqkv";
const EMBEDDINGS: &str = "shared wte wpe relative_attention_bias";
/// Routers, and what the loader keeps in f32 as it does those.
const ROUTERS: &str = "gate router shared_expert_gate weights_proj";
/// GPT-2's layers have these names, and are transposed. Only these model types' are linear.
const CONV1D: &str = "c_attn c_fc c_proj q_attn";
const WITHOUT_CONV1D: &str = "gpt_bigcode gpt_neo starcoder2";
/// Model types whose linear layers have a class of their own.
const WITH_OWN_CLASSES: &str = "deepseek_v4 ergo falcon ibert";
const T5: &str = "mt5 pop2piano t5 udop umt5";
/// The names of heads that may share an embedding's weight, and then are in no file.
pub(super) const HEADS: [&str; 8] = [
    "lm_head",
    "decoder",
    "embed_out",
    "generator_lm_head",
    "lm_loss",
    "output_projection",
    "proj_out",
    "vocab_projector",
];

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

fn is_number(part: &str) -> bool {
    part.parse::<usize>().is_ok()
}

/// The module that holds all of a layer's experts, if this name is inside one.
pub(super) fn experts(name: &str) -> Option<&str> {
    name.find(".experts.").map(|at| &name[..at + ".experts".len()])
}

fn model_type(config: &Object) -> &str {
    config.get("model_type").and_then(Value::as_str).unwrap_or_default()
}

/// Whether the model loads right only if transformers decodes its weights as it loads them.
pub(super) fn must_be_decoded(config: &Object, format: Format, quantized: &BTreeSet<&str>) -> bool {
    let is_t5 = is_among(T5, model_type(config));
    match format {
        // On a GPU it would take the codes of T5's `wo` for values.
        Format::Fp8Block => is_t5 && quantized.iter().any(|module| module.ends_with(".wo")),
        // These read their layers' `weight`, which a packed layer lacks.
        Format::Int4 | Format::Mxfp4 | Format::Nvfp4 => is_t5 || model_type(config) == "modernbert",
        _ => false,
    }
}

/// `module` is the name of a matrix without `.weight`.
pub(super) fn layer(module: &str, config: &Object) -> Layer {
    let model_type = model_type(config);
    let is_tied = config.get("tie_word_embeddings").and_then(Value::as_bool).unwrap_or(true);
    let mut parts = module.rsplit('.').skip_while(|part| is_number(part));
    let leaf = parts.next().unwrap_or_default();
    let is_linear = is_among(LINEAR, leaf) || leaf.split('_').any(|word| word == "proj");
    if !parts.any(is_number) {
        return match leaf {
            _ if HEADS.contains(&leaf) && is_tied => Layer::Embedding,
            _ if is_embedding(leaf) && !is_linear && !HEADS.contains(&leaf) => Layer::Embedding,
            _ => Layer::Outside,
        };
    }
    match leaf {
        _ if is_among(ROUTERS, leaf) => Layer::NotLinear,
        _ if is_among(CONV1D, leaf) && is_among(WITHOUT_CONV1D, model_type) => Layer::Linear,
        _ if is_among(CONV1D, leaf) && model_type.contains("gpt") => Layer::NotLinear,
        _ if is_among(CONV1D, leaf) || is_among(WITH_OWN_CLASSES, model_type) => Layer::Unknown,
        _ if is_linear && experts(module).is_some() => Layer::Expert,
        _ if is_linear => Layer::Linear,
        _ if is_embedding(leaf) => Layer::Embedding,
        _ => Layer::Unknown,
    }
}

fn is_embedding(leaf: &str) -> bool {
    let words = "emb embed embeds embedding embeddings";
    is_among(EMBEDDINGS, leaf) || leaf.split('_').any(|word| is_among(words, word))
}
