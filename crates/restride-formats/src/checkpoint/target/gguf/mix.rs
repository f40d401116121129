//! Picks each weight's type as llama-quantize does, so that a file has the size and the speed that its name promises.

use super::weight::Weight;
use crate::checkpoint::loaders::llama_cpp::layer_of;
use crate::checkpoint::recipe::{Orders, Patterns, Wish};
use crate::checkpoint::{Format, Reason};
use crate::gguf::types::{F16, F32, Q4_0, Q4_1, Q4_K, Q5_0, Q5_1, Q5_K, Q6_K, Q8_0};
use crate::gguf::{Keys, Type, Value};

/// The models of about 70 billion weights have this many layers.
const LARGE_MODEL_LAYERS: u64 = 80;

pub(super) struct Mix<'a> {
    orders: &'a Orders,
    patterns: &'a Patterns,
    /// The weight that gives the logits.
    head: &'static str,
    layers: usize,
    has_eight_experts: bool,
    /// Whether `attn_v` is so small a part of a large model that more bits for it cost little.
    has_small_attn_v: bool,
}

pub(super) struct Choice {
    pub(super) ty: &'static Type,
    /// Why it is not quantized.
    pub(super) reason: Option<Reason>,
    /// See [`Converted::is_fallback`](crate::checkpoint::Converted::is_fallback).
    pub(super) is_fallback: bool,
}

impl<'a> Mix<'a> {
    pub(super) fn new(
        orders: &'a Orders,
        patterns: &'a Patterns,
        keys: &Keys,
        weights: &[Weight],
    ) -> Self {
        let architecture =
            keys.get("general.architecture").and_then(Value::text).unwrap_or_default();
        let count =
            |name: &str| keys.get(&format!("{architecture}.{name}")).and_then(Value::integer);
        let has_shared_heads = count("attention.head_count") != count("attention.head_count_kv");
        let has_head = weights.iter().any(|weight| weight.name == "output.weight");
        Self {
            orders,
            patterns,
            head: if has_head { "output.weight" } else { "token_embd.weight" },
            layers: count("block_count").unwrap_or(0).min(u32::MAX.into()) as usize,
            has_eight_experts: count("expert_count") == Some(8),
            has_small_attn_v: count("block_count") == Some(LARGE_MODEL_LAYERS)
                && (architecture == "qwen2" || architecture == "llama" && has_shared_heads),
        }
    }

    pub(super) fn choose(&self, weight: &Weight) -> Choice {
        let name = &weight.name;
        let left = |ty, reason| Choice { ty, reason: Some(reason), is_fallback: false };
        let is_matrix =
            weight.shape.len() >= 2 && name.ends_with(".weight") && !name.contains("_norm.");
        if weight.own_type.plain().is_some_and(|own| !own.is_float()) {
            return left(weight.own_type, Reason::NoMatrix);
        } else if !is_matrix {
            // llama.cpp computes with these, and with routers, only in f32.
            return left(&F32, Reason::NoMatrix);
        } else if name.ends_with("ffn_gate_inp.weight") {
            return left(&F32, Reason::NotLinear);
        } else if matches!(
            self.patterns.wish_for(weight.names()),
            Wish::Excluded | Wish::NotIncluded
        ) {
            return left(weight.own_type, Reason::Pattern);
        }
        let asked = self.patterns.format_for(weight.names()).and_then(Format::gguf_type);
        let wanted = asked.unwrap_or_else(|| self.of_the_mix(name));
        let fits = |ty: &&Type| weight.columns().is_multiple_of(ty.elements);
        let fallback = [(&Q4_K, &Q5_0), (&Q5_K, &Q5_1), (&Q6_K, &Q8_0)]
            .into_iter()
            .find(|(from, _)| *from == wanted);
        match [wanted].into_iter().chain(fallback.map(|(_, to)| to)).find(fits) {
            Some(ty) => Choice { ty, reason: None, is_fallback: ty != wanted },
            None => Choice { is_fallback: true, ..left(&F16, Reason::GroupSize) },
        }
    }

    fn of_the_mix(&self, name: &str) -> &'static Type {
        let base = self.orders.format.gguf_type().unwrap_or(&F16);
        let (layer, eighth) = (layer_of(name).unwrap_or(0), self.layers / 8);
        let is_favoured =
            layer < eighth || layer >= 7 * self.layers / 8 || (layer - eighth) % 3 == 2;
        let is_medium = *base == Q4_K || *base == Q5_K;
        // Even with a matrix, the first layers' `ffn_down` can go far wrong in a type without offsets.
        let is_guarded = layer < eighth && self.orders.importance_matrix.is_some();
        match name.split('.').nth(2).unwrap_or_default() {
            _ if base.plain().is_some() || *base == Q8_0 => base,
            _ if name == self.head => &Q6_K,
            "attn_k" | "attn_v" | "attn_qkv" if self.has_eight_experts => &Q8_0,
            "attn_output" if self.has_eight_experts && *base == Q4_K => &Q5_K,
            "attn_v" | "attn_qkv" | "ffn_down" | "ffn_down_exps" if is_medium && is_favoured => {
                &Q6_K
            }
            "attn_v" | "attn_qkv" if *base == Q4_K && self.has_small_attn_v => &Q5_K,
            "ffn_down" | "ffn_down_exps" if is_guarded && *base == Q4_0 => &Q4_1,
            "ffn_down" | "ffn_down_exps" if is_guarded && *base == Q5_0 => &Q5_1,
            _ => base,
        }
    }
}
