//! `quantization_config`, read and written, and the other keys that a conversion changes.

use std::collections::BTreeSet;

use restride::{DataType, Result};
use serde_json::{Value, json};

use super::Format;
use super::json::Object;
use super::layers::{HEADS, must_be_decoded};
use super::model::{CONFIG, Model};
use crate::file::invalid;

const KEYS: [&str; 2] = ["quantization_config", "compression_config"];

/// What decoding needs to know beside the tensors' types and shapes.
pub(super) struct Quantization {
    pub(super) has_integers: bool,
    /// The widths of packed integers.
    pub(super) bits: Vec<usize>,
    /// The rows and columns that share a scale, in each of the model's schemes.
    pub(super) groups: Vec<[usize; 2]>,
}

fn size(value: &Value) -> Option<usize> {
    value.as_u64().filter(|size| (1..1 << 31).contains(size)).map(|size| size as usize)
}

fn block(value: &Value) -> Option<[usize; 2]> {
    Some([size(&value[0])?, size(&value[1])?])
}

impl Quantization {
    /// Gives nothing if the model is not quantized.
    pub(super) fn of(model: &Model) -> Result<Option<Self>> {
        let inner = model.config.get("text_config").and_then(Value::as_object);
        let configs = [&model.config].into_iter().chain(inner);
        let mut found = configs.flat_map(|config| KEYS.map(|key| config.get(key))).flatten();
        let Some(config) = found.find(|config| !config.is_null()) else { return Ok(None) };
        let refuse = |what: String| {
            let problem = format!("has {what}, which cannot be decoded");
            Err(invalid(&model.folder.join(CONFIG), problem, "start from the unquantized model"))
        };
        match config["quant_method"].as_str() {
            Some("fp8") => {
                let groups = block(&config["weight_block_size"]).into_iter().collect();
                return Ok(Some(Self { has_integers: false, bits: Vec::new(), groups }));
            }
            Some("compressed-tensors") => {}
            _ => return refuse(format!("the quant_method {}", config["quant_method"])),
        }
        if config["transform_config"].as_object().is_some_and(|config| !config.is_empty()) {
            return refuse("a transform_config".into());
        }
        if let Some(format) = config["sparsity_config"]["format"].as_str().filter(|&x| x != "dense")
        {
            return refuse(format!("the sparse format {format:?}"));
        }
        let mut found = Self { has_integers: true, bits: Vec::new(), groups: Vec::new() };
        let schemes = config["config_groups"].as_object().into_iter().flat_map(Object::values);
        for weights in schemes.map(|scheme| &scheme["weights"]).filter(|x| x.is_object()) {
            match size(&weights["num_bits"]) {
                Some(bits @ (4 | 8)) => found.bits.push(bits),
                _ => return refuse(format!("weights of {} bits", weights["num_bits"])),
            }
            let group = size(&weights["group_size"]).map(|size| [1, size]);
            found.groups.extend(block(&weights["block_structure"]).or(group));
        }
        Ok(Some(found))
    }
}

/// The config without a quantization, and with this type for the model and its parts.
pub(super) fn plain(config: &Object, data_type: Option<DataType>) -> Object {
    fn rewrite(config: &mut Object, name: Option<&str>) {
        config.retain(|key, _| !KEYS.contains(&key.as_str()));
        for (key, value) in config {
            match (key.as_str(), value, name) {
                ("dtype" | "torch_dtype", Value::String(old), Some(name)) => *old = name.into(),
                (_, Value::Object(inner), _) if key.ends_with("_config") => rewrite(inner, name),
                _ => {}
            }
        }
    }
    let name = data_type.map(|data_type| match data_type {
        DataType::F32 => "float32",
        DataType::F16 => "float16",
        _ => "bfloat16",
    });
    let mut config = config.clone();
    rewrite(&mut config, name);
    if let Some(name) = name.filter(|_| !config.get("dtype").is_some_and(Value::is_string)) {
        config.insert("torch_dtype".into(), name.into());
    }
    config
}

/// Names the modules that the loader must leave alone. `pattern` marks a regular expression.
fn ignored(left: &BTreeSet<&str>, quantized: &BTreeSet<&str>, pattern: &str) -> Vec<String> {
    fn endings(module: &str) -> impl Iterator<Item = &str> {
        module.rmatch_indices('.').map(|dot| &module[dot.0 + 1..]).chain([module])
    }
    // A loader may rename a module's parents, and a tied head is in no file, so names go by their
    // ends too.
    let taken: BTreeSet<&str> = quantized.iter().flat_map(|module| endings(module)).collect();
    let modules = left.iter().copied().chain(HEADS);
    let ends = modules.filter_map(|module| endings(module).find(|end| !taken.contains(end)));
    let escape = |end: &str| {
        let is_special = |letter: char| letter.is_ascii_punctuation() && letter != '_';
        end.chars().flat_map(|x| is_special(x).then_some('\\').into_iter().chain([x])).collect()
    };
    let ends = Vec::from_iter(ends.map(escape).collect::<BTreeSet<String>>()).join("|");
    let head = Some("lm_head").filter(|head| !taken.contains(head) && !left.contains(head));
    let names = head.into_iter().chain(left.iter().copied()).map(String::from);
    names.chain([format!(r"{pattern}(.*\.)?({ends})$")]).collect()
}

/// The config of a quantized model. `left` has the modules that the loader might take for quantized.
pub(super) fn quantized(
    config: &Object,
    (format, group_size): (Format, Option<usize>),
    left: &BTreeSet<&str>,
    quantized: &BTreeSet<&str>,
) -> Object {
    let mut quantization = match format {
        Format::Fp8Block => json!({
            "quant_method": "fp8",
            "fmt": "e4m3",
            "activation_scheme": "dynamic",
            "weight_block_size": [group_size, group_size],
            "modules_to_not_convert": ignored(left, quantized, ""),
        }),
        _ => compressed_tensors(format, group_size, &ignored(left, quantized, "re:")),
    };
    if must_be_decoded(config, format, quantized) {
        quantization["dequantize"] = true.into();
    }
    let mut config = plain(config, format.float_type());
    config.insert(KEYS[0].into(), quantization);
    config
}

fn compressed_tensors(format: Format, group_size: Option<usize>, ignored: &[String]) -> Value {
    let (name, bits, kind, scale_type) = match format {
        Format::Int8 => ("naive-quantized", 8, "int", None),
        Format::Int4 => ("pack-quantized", 4, "int", None),
        Format::Mxfp4 => ("mxfp4-pack-quantized", 4, "float", Some("torch.uint8")),
        Format::Mxfp8 => ("mxfp8-quantized", 8, "float", Some("torch.uint8")),
        Format::Nvfp4 => ("nvfp4-pack-quantized", 4, "float", Some("torch.float8_e4m3fn")),
        _ => ("naive-quantized", 8, "float", None),
    };
    let strategy = match (format, group_size) {
        (Format::Nvfp4, _) => "tensor_group",
        (_, Some(_)) => "group",
        (_, None) => "channel",
    };
    let mut weights = json!({
        "num_bits": bits,
        "type": kind,
        "strategy": strategy,
        "group_size": group_size,
        "symmetric": true,
        "dynamic": false,
    });
    if let Some(scale_type) = scale_type {
        weights["scale_dtype"] = scale_type.into();
    }
    json!({
        "quant_method": "compressed-tensors",
        "format": name,
        "quantization_status": "compressed",
        "ignore": ignored,
        "config_groups": {"group_0": {"targets": ["Linear"], "format": name, "weights": weights}},
    })
}
