//! The keys that say how a model rotates its queries and keys by their positions.

use std::f32::consts::TAU;

use restride::Result;
use serde_json::Value as Json;

use super::settings::Settings;
use crate::checkpoint::loaders::gguf_architectures::{GEMMA3, LLAMA, Size};
use crate::gguf::{Keys, Value};

const ORIGINAL_CONTEXT: &str = "original_max_position_embeddings";

/// The parameters of one kind of layer, which older configurations keep among their other settings.
struct Rope<'a> {
    settings: &'a Settings,
    own: &'a Json,
    /// The model's `rope_parameters`. They still give the base if a `rope_scaling` has been added by hand.
    original: &'a Json,
}

impl Rope<'_> {
    fn get(&self, key: &str) -> &Json {
        let mut given = [&self.own[key], &self.original[key]].into_iter();
        given.find(|value| !value.is_null()).unwrap_or(self.settings.get(key))
    }

    fn number(&self, key: &str) -> Result<f32> {
        self.settings.number(key, self.get(key))
    }

    fn number_or(&self, key: &str, default: f32) -> Result<f32> {
        if self.get(key).is_null() { Ok(default) } else { self.number(key) }
    }

    fn kind(&self) -> &Json {
        if self.own["rope_type"].is_null() { &self.own["type"] } else { &self.own["rope_type"] }
    }
}

/// Gives the factors that divide each frequency, if a tensor has to hold those.
pub(super) fn add_keys(settings: &Settings, keys: &mut Keys) -> Result<Option<Vec<f32>>> {
    let [scaling, parameters] =
        ["rope_scaling", "rope_parameters"].map(|key| match settings.get(key) {
            group @ (Json::Null | Json::Object(_)) => Ok(group),
            other => Err(settings.unsupported(key, other)),
        });
    let (scaling, parameters) = (scaling?, parameters?);
    let all = if scaling.is_null() { parameters } else { scaling };
    let [own, original] =
        [all, parameters].map(|group| group.get("full_attention").unwrap_or(group));
    let rope = Rope { settings, own, original };
    let mut add = |name: &str, value| keys.insert(settings.key(&format!("rope.{name}")), value);
    add("freq_base", Value::of(rope.number("rope_theta")?));
    if rope.number_or("partial_rotary_factor", 1.0)? != 1.0 {
        return Err(
            settings.unsupported("partial_rotary_factor", rope.get("partial_rotary_factor"))
        );
    }
    if settings.architecture.name == GEMMA3 {
        let local = Rope {
            settings,
            own: &all["sliding_attention"],
            original: &parameters["sliding_attention"],
        };
        if local.kind().as_str().is_some_and(|kind| kind != "default") {
            return Err(settings.unsupported("the rope_type of sliding layers", local.kind()));
        }
        let has_own_base =
            [local.own, local.original].iter().any(|own| !own["rope_theta"].is_null());
        let key = if has_own_base { "rope_theta" } else { "rope_local_base_freq" };
        add("freq_base_swa", Value::of(local.number(key)?));
    }
    // A factor without a kind could be meant for any of them.
    let is_plain = rope.kind().is_null() && own["factor"].is_null();
    match rope.kind().as_str().or(is_plain.then_some("default")).unwrap_or_default() {
        "default" => {}
        "llama3" if settings.architecture.name == LLAMA => return llama3_factors(&rope).map(Some),
        kind @ ("linear" | "yarn") => {
            add("scaling.type", Value::of(kind));
            add("scaling.factor", Value::of(rope.number("factor")?));
            if kind == "yarn" {
                check_yarn(&rope)?;
                let context =
                    rope.number_or(ORIGINAL_CONTEXT, rope.number("max_position_embeddings")?)?;
                add("scaling.original_context_length", Value::of(context as u32));
            }
        }
        _ => return Err(settings.unsupported("rope_type", rope.kind())),
    }
    Ok(None)
}

/// llama.cpp runs these architectures only with YaRN's usual parameters.
fn check_yarn(rope: &Rope<'_>) -> Result<()> {
    let is_usual = |key: &str, value: &Json| match key {
        "rope_type"
        | "type"
        | "rope_theta"
        | "factor"
        | "partial_rotary_factor"
        | ORIGINAL_CONTEXT => true,
        // DeepSeek's Qwen3 has it, and both transformers and llama.cpp run that model without.
        "attn_factor" => true,
        "beta_fast" => value.as_f64() == Some(32.0),
        "beta_slow" => value.as_f64() == Some(1.0),
        "truncate" => *value == true,
        _ => false,
    };
    let mut all = rope.own.as_object().into_iter().flatten();
    match all.find(|(key, value)| !value.is_null() && !is_usual(key, value)) {
        Some((key, value)) => Err(rope.settings.unsupported(key, value)),
        None => Ok(()),
    }
}

/// Llama 3 slows its slow rotations down, keeps its fast ones, and blends those in between.
fn llama3_factors(rope: &Rope<'_>) -> Result<Vec<f32>> {
    let (base, head) = (rope.number("rope_theta")?, rope.settings.size(Size::Head)?);
    let (factor, context) =
        (rope.number_or("factor", 8.0)?, rope.number_or(ORIGINAL_CONTEXT, 8192.0)?);
    let (low, high) =
        (rope.number_or("low_freq_factor", 1.0)?, rope.number_or("high_freq_factor", 4.0)?);
    let of_pair = |first: usize| {
        let turns = context / (TAU * base.powf(first as f32 / head as f32));
        let kept = if turns >= high { 1.0 } else { ((turns - low) / (high - low)).max(0.0) };
        1.0 / ((1.0 - kept) / factor + kept)
    };
    Ok((0..head).step_by(2).map(of_pair).collect())
}
