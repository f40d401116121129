//! The changes that a conversion makes to `config.json`.

mod claims;
mod groups;

use std::collections::BTreeSet;

use restride::DataType;
use serde_json::{Value, json};

pub(crate) use self::claims::Claims;
use crate::checkpoint::json::{self, Object};
use crate::checkpoint::layers::experts_module;
use crate::checkpoint::loaders::has_architecture;
use crate::checkpoint::loaders::support::Traits;
use crate::checkpoint::loaders::table::{QUANTIZATION_KEYS, RUN_ONLY_IN_F32};
use crate::checkpoint::recipe::Container;
use crate::checkpoint::{Loader, Support, Verdict};

const KEY: &str = "quantization_config";
/// transformers reads what compressed-tensors' description has under this key in its place, and
/// all other loaders pass over it.
const ONLY_FOR_TRANSFORMERS: &str = "quantization_config";

pub(crate) fn remove_quantization(config: &mut Object) {
    json::change_objects(config, &|object| object.retain(|key, _| !QUANTIZATION_KEYS.has(key)));
}

/// Gives the model and its parts this type, if they run in it.
pub(crate) fn set_type(config: &mut Object, data_type: DataType) {
    const KEYS: [&str; 2] = ["dtype", "torch_dtype"];
    const NAMES: [&str; 4] = ["float64", "float32", "float16", "bfloat16"];
    let name = match data_type {
        _ if has_architecture(config, RUN_ONLY_IN_F32) => "float32",
        DataType::F32 => "float32",
        DataType::F16 => "float16",
        _ => "bfloat16",
    };
    json::change_objects(config, &|object| {
        for (key, value) in object {
            if KEYS.contains(&key.as_str()) && NAMES.iter().any(|old| value == old) {
                *value = name.into();
            }
        }
    });
    if config.get("dtype").is_none_or(|dtype| dtype != name) {
        config.insert("torch_dtype".into(), name.into());
    }
}

/// Has a quantization that stays ignore the modules that were decoded.
pub(crate) fn ignore_too(config: &mut Object, decoded: &BTreeSet<&str>) {
    let holders = decoded.iter().filter_map(|module| experts_module(module));
    let names: BTreeSet<&str> = decoded.iter().copied().chain(holders).collect();
    json::change_objects(config, &|object| {
        let lists: &[&str] = match object.get("quant_method").and_then(Value::as_str) {
            Some("fp8") if object.contains_key("ignored_layers") => {
                &["modules_to_not_convert", "ignored_layers"]
            }
            Some("fp8") => &["modules_to_not_convert"],
            Some(_) => &["ignore"],
            None => return,
        };
        for &list in lists {
            let mut entries =
                object.get(list).and_then(Value::as_array).cloned().unwrap_or_default();
            entries.extend(names.iter().map(|&name| Value::from(name)));
            object.insert(list.into(), entries.into());
        }
        // The rest of the model has a new type, and the loader may have other names for these
        // modules. Decoding on load depends on neither.
        object.insert("dequantize".into(), true.into());
    });
}

/// The configuration of a model that was quantized.
pub(crate) fn quantized(traits: &Traits<'_>, claims: &Claims<'_>, verdicts: &[Verdict]) -> Object {
    let mut quantization = match traits.container {
        Container::FineGrainedFp8 => block_fp8(traits, claims),
        Container::CompressedTensors => compressed_tensors(traits, claims),
        Container::GptOss => gpt_oss(),
    };
    let in_transformers = verdicts.iter().find(|verdict| verdict.loader == Loader::Transformers);
    let in_transformers = in_transformers.map_or(Support::Takes, |verdict| verdict.support);
    if in_transformers == Support::Decodes {
        quantization["dequantize"] = true.into();
    }
    if let Support::Refuses { cause } = in_transformers {
        stop_transformers(&mut quantization, traits.container, cause);
    } else if traits.needs_experts_as_fp8() {
        quantization[ONLY_FOR_TRANSFORMERS] = with_experts_as_fp8(quantization.clone());
    }
    let mut config = traits.config.clone();
    remove_quantization(&mut config);
    config.insert(KEY.into(), quantization);
    config
}

/// transformers could load the model and compute garbage. So it gets a value that only it checks,
/// and that its error then shows.
fn stop_transformers(quantization: &mut Value, container: Container, cause: &str) {
    let message = format!("transformers cannot run this model, since {cause}. Use vLLM.");
    match container {
        Container::FineGrainedFp8 => quantization["scale_fmt"] = message.into(),
        _ => quantization[ONLY_FOR_TRANSFORMERS] = json!({"config_groups": {message: null}}),
    }
}

/// transformers decodes experts by the first group that has a pattern with that word, so this one's name comes
/// first in the alphabet.
fn with_experts_as_fp8(mut quantization: Value) -> Value {
    quantization["config_groups"]["experts"] = json!({
        "targets": ["re:experts are decoded as code times scale"],
        "format": "naive-quantized",
        "weights": {"num_bits": 8, "type": "float", "strategy": "channel"},
    });
    quantization
}

fn block_fp8(traits: &Traits<'_>, claims: &Claims<'_>) -> Value {
    let mut ignored = claims.ignored_names();
    ignored.retain(|name| !claims.is_ambiguous(name));
    ignored.extend(claims.ignored_patterns());
    json!({
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": ([traits.usages[0].group_size; 2]),
        "modules_to_not_convert": ignored,
    })
}

fn compressed_tensors(traits: &Traits<'_>, claims: &Claims<'_>) -> Value {
    let groups = groups::all(traits, claims);
    let is_mixed = groups.values().any(|group| group["format"] != groups["group_0"]["format"]);
    let mut ignored = claims.ignored_names();
    ignored.extend(claims.ignored_patterns().iter().map(|pattern| format!("re:{pattern}")));
    json!({
        "quant_method": "compressed-tensors",
        "format": if is_mixed { "mixed-precision".into() } else { groups["group_0"]["format"].clone() },
        "quantization_status": "compressed",
        "ignore": ignored,
        "config_groups": groups,
    })
}

/// As OpenAI's own models have it.
fn gpt_oss() -> Value {
    let others =
        ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"];
    json!({"quant_method": "mxfp4", "modules_to_not_convert": others})
}
