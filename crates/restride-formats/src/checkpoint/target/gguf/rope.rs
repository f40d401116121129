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
}

impl Rope<'_> {
    fn get(&self, key: &str) -> &Json {
        if self.own[key].is_null() { self.settings.get(key) } else { &self.own[key] }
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
    let all = [settings.get("rope_scaling"), settings.get("rope_parameters")]
        .into_iter()
        .find(|own| !own.is_null());
    let all = all.unwrap_or(&Json::Null);
    let rope = Rope { settings, own: all.get("full_attention").unwrap_or(all) };
    let mut add = |name: &str, value| keys.insert(settings.key(&format!("rope.{name}")), value);
    add("freq_base", Value::of(rope.number("rope_theta")?));
    if rope.number_or("partial_rotary_factor", 1.0)? != 1.0 {
        return Err(
            settings.unsupported("partial_rotary_factor", rope.get("partial_rotary_factor"))
        );
    }
    if settings.architecture.name == GEMMA3 {
        let local = Rope { settings, own: &all["sliding_attention"] };
        if local.kind().as_str().is_some_and(|kind| kind != "default") {
            return Err(settings.unsupported("the rope_type of sliding layers", local.kind()));
        }
        let key =
            if local.own["rope_theta"].is_null() { "rope_local_base_freq" } else { "rope_theta" };
        add("freq_base_swa", Value::of(local.number(key)?));
    }
    match rope.kind().as_str().unwrap_or("default") {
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
