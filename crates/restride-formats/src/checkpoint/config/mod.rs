//! The changes that a conversion makes to `config.json`.

mod claims;

use std::collections::BTreeSet;

use restride::DataType;
use serde_json::{Value, json};

pub(super) use self::claims::Claims;
use super::json::{self, Object};
use super::layers::experts_module;
use super::loaders::has_architecture;
use super::loaders::support::Traits;
use super::loaders::table::{QUANTIZATION_KEYS, RUN_ONLY_IN_F32};
use super::{Format, Loader, Support, Verdict};

const KEY: &str = "quantization_config";
/// transformers reads what compressed-tensors' description has under this key in its place, and
/// all other loaders pass over it.
const ONLY_FOR_TRANSFORMERS: &str = "quantization_config";

pub(super) fn remove_quantization(config: &mut Object) {
    json::change_objects(config, &|object| object.retain(|key, _| !QUANTIZATION_KEYS.has(key)));
}

/// Gives the model and its parts this type, if they run in it.
pub(super) fn set_type(config: &mut Object, data_type: DataType) {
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
pub(super) fn ignore_too(config: &mut Object, decoded: &BTreeSet<&str>) {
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
pub(super) fn quantized(traits: &Traits<'_>, claims: &Claims<'_>, verdicts: &[Verdict]) -> Object {
    let mut quantization = match traits.format {
        Format::Fp8Block => block_fp8(traits, claims),
        _ => compressed_tensors(traits, claims),
    };
    let in_transformers = verdicts.iter().find(|verdict| verdict.loader == Loader::Transformers);
    let in_transformers = in_transformers.map_or(Support::Takes, |verdict| verdict.support);
    if in_transformers == Support::Decodes {
        quantization["dequantize"] = true.into();
    }
    if let Support::Refuses { cause } = in_transformers {
        stop_transformers(&mut quantization, traits.format, cause);
    } else if traits.needs_experts_as_fp8() {
        quantization[ONLY_FOR_TRANSFORMERS] = with_experts_as_fp8(quantization.clone());
    }
    let mut config = traits.config.clone();
    remove_quantization(&mut config);
    if let Some(data_type) = traits.format.float_type() {
        set_type(&mut config, data_type);
    }
    config.insert(KEY.into(), quantization);
    config
}

/// transformers could load the model and compute garbage. So it gets a value that only it checks,
/// and that its error then shows.
fn stop_transformers(quantization: &mut Value, format: Format, cause: &str) {
    let message = format!("transformers cannot run this model, since {cause}. Use vLLM.");
    match format {
        Format::Fp8Block => quantization["scale_fmt"] = message.into(),
        _ => quantization[ONLY_FOR_TRANSFORMERS] = json!({"config_groups": {message: null}}),
    }
}

/// transformers decodes experts by the first group that has a pattern with that word.
fn with_experts_as_fp8(mut quantization: Value) -> Value {
    quantization["config_groups"]["group_1"] = json!({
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
        "weight_block_size": [traits.group_size, traits.group_size],
        "modules_to_not_convert": ignored,
    })
}

fn compressed_tensors(traits: &Traits<'_>, claims: &Claims<'_>) -> Value {
    let (name, bits, kind, scale_type) = match traits.format {
        Format::Int8 => ("naive-quantized", 8, "int", None),
        Format::Int4 => ("pack-quantized", 4, "int", None),
        Format::Mxfp4 => ("mxfp4-pack-quantized", 4, "float", Some("torch.uint8")),
        Format::Mxfp8 => ("mxfp8-quantized", 8, "float", Some("torch.uint8")),
        Format::Nvfp4 => ("nvfp4-pack-quantized", 4, "float", Some("torch.float8_e4m3fn")),
        _ => ("naive-quantized", 8, "float", None),
    };
    let strategy = match (traits.format, traits.group_size) {
        (Format::Nvfp4, _) => "tensor_group",
        (_, Some(_)) => "group",
        (_, None) => "channel",
    };
    let mut weights = json!({
        "num_bits": bits,
        "type": kind,
        "strategy": strategy,
        "group_size": traits.group_size,
        "symmetric": true,
        "dynamic": false,
    });
    if let Some(scale_type) = scale_type {
        weights["scale_dtype"] = scale_type.into();
    }
    // A head is no linear layer to vLLM, so it needs a target of its own.
    let outside = claims::alternatives(claims.quantized_outside().map(claims::last_part));
    let mut targets = vec!["Linear".to_owned()];
    targets.extend(outside.map(|names| format!(r"re:(?!(.*\.)?\d+\.)(.*\.)?({names})$")));
    let mut group = json!({"targets": targets, "format": name, "weights": weights});
    if strategy == "channel" {
        // vLLM picks its 8-bit kernels by this. The scales are found at run time, so none is stored.
        group["input_activations"] = json!({
            "num_bits": bits,
            "type": kind,
            "strategy": "token",
            "symmetric": true,
            "dynamic": true,
        });
    }
    let mut ignored = claims.ignored_names();
    ignored.extend(claims.ignored_patterns().iter().map(|pattern| format!("re:{pattern}")));
    json!({
        "quant_method": "compressed-tensors",
        "format": name,
        "quantization_status": "compressed",
        "ignore": ignored,
        "config_groups": {"group_0": group},
    })
}
