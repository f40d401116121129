//! The methods by which a source may be quantized. A new one is a module here, and a line in [`method`].

mod awq;
mod compressed_tensors;
mod gpt_oss;
mod gptq;
mod modelopt;
mod parts;

use std::path::PathBuf;

use restride::{DataType, Result};
use serde_json::Value;

use self::parts::Weight;
use super::{CONFIG, Model, Tensor, optional_json, read_json};
use crate::checkpoint::json::Object;
use crate::checkpoint::layers::commonest_type;
use crate::checkpoint::loaders::table::{
    AWQ_FILE, GPTQ_FILE, MODELOPT_FILE, QUANTIZATION_FILES, QUANTIZATION_KEYS,
};
use crate::file::invalid;
use crate::safetensors::float_entry;

/// What a quantized model has beside its weights.
pub(crate) struct Quantized {
    /// Tensors that the configuration declares and a model of floats has no use for, such as the scales of
    /// activations.
    pub(crate) accessories: Vec<Tensor>,
    /// Whether its configuration can be told that some of its weights have been decoded.
    pub(crate) can_decode_some: bool,
    /// The type of its tensors that are not quantized.
    pub(crate) float_type: DataType,
}

trait Method {
    /// The weight whose codes this tensor holds, if it holds any.
    fn weight(&self, model: &Model, codes: &Tensor) -> Result<Option<Weight>>;

    /// Whether the tensor is an [accessory](Quantized::accessories). A model's own parameter may have the
    /// name of one.
    fn is_accessory(&self, _: &Tensor) -> bool {
        false
    }

    /// See [`Quantized::can_decode_some`].
    fn can_decode_some(&self) -> bool {
        false
    }
}

/// A method, or the setting that keeps it from being decoded.
type Understood<T> = std::result::Result<T, String>;

/// How a model is quantized, as one of its files says.
struct Description {
    file: PathBuf,
    /// The `quant_method`, which a library's own file may leave out.
    method: Value,
    settings: Value,
}

impl Description {
    /// The method's name in lower case.
    fn name(&self) -> String {
        self.method.as_str().unwrap_or_default().to_ascii_lowercase()
    }
}

/// The method of a model's descriptions. Only those of compressed-tensors and fp8 may differ.
/// `gptq_file` is what GPTQ's own file has, which may say more than the configuration.
fn method(descriptions: &[Description], gptq_file: &Value) -> Understood<Box<dyn Method>> {
    let Description { method, settings, .. } = &descriptions[0];
    Ok(match descriptions[0].name().as_str() {
        "compressed-tensors" | "fp8" => {
            let all = descriptions.iter().map(|own| &own.settings);
            Box::new(compressed_tensors::CompressedTensors::new(all)?)
        }
        _ if descriptions.iter().any(|own| own.settings != *settings) => {
            return Err("several quantizations".into());
        }
        "awq" => Box::new(awq::Awq::new(settings)?),
        "gptq" => Box::new(gptq::Gptq::new(settings, gptq_file)?),
        "modelopt" => Box::new(modelopt::ModelOpt::new(settings)?),
        "mxfp4" => Box::new(gpt_oss::GptOss),
        _ => return Err(format!("the quant_method {method}")),
    })
}

/// The descriptions of a quantization in a configuration, under whatever keys they lie.
fn within(config: &Object) -> Vec<&Value> {
    let mut found = Vec::new();
    for (key, value) in config {
        match value {
            Value::Null => {}
            _ if QUANTIZATION_KEYS.has(key) => found.push(value),
            Value::Object(inner) => found.extend(within(inner)),
            _ => {}
        }
    }
    found
}

/// Those of the configuration, or else the one in a library's own file.
fn descriptions(model: &Model) -> Result<Vec<Description>> {
    let in_config = within(model.config()).into_iter().map(|settings| Description {
        file: model.folder.join(CONFIG),
        // ModelOpt has not always named itself.
        method: match &settings["quant_method"] {
            Value::Null if settings["quant_algo"].is_string() => "modelopt".into(),
            method => method.clone(),
        },
        settings: settings.clone(),
    });
    let mut all: Vec<Description> = in_config.collect();
    let own_file = QUANTIZATION_FILES.iter().find(|name| model.folder.join(name).exists());
    if let Some(name) = own_file.filter(|_| all.is_empty()) {
        let file = model.folder.join(name);
        let settings = Value::Object(read_json(&file)?.object);
        let (method, settings) = match name {
            MODELOPT_FILE => ("modelopt".into(), settings["quantization"].clone()),
            _ if !settings["quant_method"].is_null() => {
                (settings["quant_method"].clone(), settings)
            }
            AWQ_FILE => ("awq".into(), settings),
            GPTQ_FILE => ("gptq".into(), settings),
            _ => (Value::Null, settings),
        };
        all.push(Description { file, method, settings });
    }
    Ok(all)
}

/// What a model calls its quantization, if it has one.
pub(crate) fn method_name(model: &Model) -> Result<Option<String>> {
    let name = |own: &Description| {
        let words =
            [&own.method, &own.settings["format"], &own.settings["quant_algo"]].map(Value::as_str);
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    };
    Ok(descriptions(model)?.first().map(name))
}

/// Replaces the tensors of each quantized weight by one tensor of floats, which is decoded when it is read.
pub(super) fn decode(model: &mut Model) -> Result<()> {
    let descriptions = descriptions(model)?;
    let Some(Description { file, .. }) = descriptions.first() else { return Ok(()) };
    // Another method has no use for GPTQ's own file, so a fault in that must not stop it.
    let gptq_file = match descriptions[0].name().as_str() {
        "gptq" => Value::Object(optional_json(&model.folder, GPTQ_FILE)?),
        _ => Value::Null,
    };
    let method = method(&descriptions, &gptq_file).map_err(|what| {
        let codes = model.tensors.values().find(|tensor| looks_like_codes(model, tensor));
        let codes = codes.map_or("its weights", Tensor::name);
        let problem = format!("has {what}, so {codes} cannot be decoded");
        invalid(file, problem, "start from the unquantized model")
    })?;
    let mut weights = Vec::new();
    for codes in model.tensors.values() {
        weights.extend(method.weight(model, codes)?);
    }
    for part in weights.iter().flat_map(|weight| &weight.stored) {
        model.tensors.remove(part.name());
    }
    let accessories = model.tensors.extract_if(.., |_, tensor| method.is_accessory(tensor));
    let accessories = accessories.map(|(_, tensor)| tensor).collect();

    let float_type = commonest_type(model.tensors.values()).filter(|&own| own != DataType::F64);
    let float_type = float_type.unwrap_or(DataType::Bf16);
    for Weight { name, shape, stored, sheets } in weights {
        let tensor = Tensor::derived(float_entry(&name, float_type, &shape), stored, sheets);
        if let Some(other) = model.tensors.get(&name) {
            let problem =
                format!("stands beside {}, which cannot be decoded so", tensor.stored()[0].name());
            return Err(model.fault(other, problem, "decode it with the library that made it"));
        }
        model.tensors.insert(name, tensor);
    }
    model.quantized =
        Some(Quantized { accessories, can_decode_some: method.can_decode_some(), float_type });
    Ok(())
}

/// A setting that is a size.
fn size(value: &Value) -> Option<usize> {
    value.as_u64().filter(|size| (1..1 << 31).contains(size)).map(|size| size as usize)
}

/// Whether a tensor looks like codes that mean nothing without scales beside them.
pub(crate) fn looks_like_codes(model: &Model, tensor: &Tensor) -> bool {
    let is_narrow_float = tensor.data_type().is_some_and(|own| own.is_float() && own.bits() <= 8);
    let is_named_so = tensor.leaf().contains("weight") || tensor.leaf().ends_with("_blocks");
    if tensor.float_type().is_some() || !(is_narrow_float || is_named_so) {
        return false;
    }
    let prefix = format!("{}.", tensor.module());
    let after_prefix = model.tensors.range(prefix.clone()..).map(|(name, _)| name);
    let mut neighbours = after_prefix.map_while(|name| name.strip_prefix(&prefix));
    neighbours.any(|name| ["scale", "absmax", "SCB"].iter().any(|word| name.contains(word)))
}
