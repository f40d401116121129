//! Reads the settings of compressed-tensors and of transformers' fp8.

use fancy_regex::Regex;
use serde_json::Value;

use crate::checkpoint::json::Object;
use crate::checkpoint::loaders::python_pattern;
use crate::checkpoint::source::Tensor;
use crate::checkpoint::source::methods::{Understood, size};

/// The formats of compressed-tensors whose tensors are decoded here.
const FORMATS: [&str; 9] = [
    "dense",
    "int-quantized",
    "float-quantized",
    "naive-quantized",
    "pack-quantized",
    "mixed-precision",
    "nvfp4-pack-quantized",
    "mxfp4-pack-quantized",
    "mxfp8-quantized",
];

/// What decoding needs to know beside the tensors' types and shapes.
#[derive(Default)]
pub(in crate::checkpoint::source::methods) struct CompressedTensors {
    schemes: Vec<Scheme>,
    pub(super) has_integers: bool,
    /// Whether modules store scales for their inputs or outputs.
    has_activation_scales: bool,
    /// Whether attention stores scales for its cache.
    has_cache_scales: bool,
    /// Whether the weights are still floats, beside the scales that were found for them.
    is_uncompressed: bool,
}

/// How some of a model's weights are quantized.
#[derive(Default)]
pub(super) struct Scheme {
    targets: Vec<Target>,
    /// The width of packed integers.
    pub(super) bits: Option<usize>,
    /// The rows and columns that share a scale, unless a whole row or the whole tensor does.
    pub(super) group: Option<[usize; 2]>,
    pub(super) has_float_codes: bool,
    pub(super) has_zero_points: bool,
    /// Whether its groups were formed in the order of the activations, so that only a `g_idx` tells them.
    pub(super) is_reordered: bool,
}

struct Target {
    text: String,
    pattern: Option<Regex>,
}

/// How a target matches a module. compressed-tensors prefers the earlier ways.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Match<'a> {
    Name,
    /// Of several patterns, it takes the first in the alphabet.
    Pattern(&'a str),
    Class,
}

impl Target {
    fn matches(&self, module: &str) -> Option<Match<'_>> {
        // A part's own configuration names its modules without the part's name before them.
        let mut names =
            [module].into_iter().chain(module.match_indices('.').map(|x| &module[x.0 + 1..]));
        match &self.pattern {
            Some(pattern) => {
                let is_match = names.any(|name| pattern.is_match(name).unwrap_or(false));
                is_match.then_some(Match::Pattern(&self.text))
            }
            None if names.any(|name| name == self.text) => Some(Match::Name),
            None => (self.text == "Linear").then_some(Match::Class),
        }
    }
}

fn block(value: &Value) -> Option<[usize; 2]> {
    Some([size(&value[0])?, size(&value[1])?])
}

fn check_format(format: &Value) -> Understood<()> {
    match format.is_null() || FORMATS.iter().any(|known| format == known) {
        true => Ok(()),
        false => Err(format!("the format {format}")),
    }
}

impl CompressedTensors {
    /// The parts of a model may each have a description.
    pub(in crate::checkpoint::source::methods) fn new<'a>(
        mut descriptions: impl Iterator<Item = &'a Value>,
    ) -> Understood<Self> {
        let mut settings = Self::default();
        descriptions.try_for_each(|description| settings.add(description))?;
        Ok(settings)
    }

    fn add(&mut self, description: &Value) -> Understood<()> {
        self.has_cache_scales |= !description["kv_cache_scheme"].is_null();
        match description["quant_method"].as_str() {
            Some("fp8") => {
                self.has_activation_scales |= description["activation_scheme"] == "static";
                let group = block(&description["weight_block_size"]);
                self.schemes.push(Scheme { group, has_float_codes: true, ..Scheme::default() });
                Ok(())
            }
            Some("compressed-tensors") => self.add_compressed_tensors(description),
            _ => Err(format!("the quant_method {}", description["quant_method"])),
        }
    }

    fn add_compressed_tensors(&mut self, description: &Value) -> Understood<()> {
        if description["transform_config"].as_object().is_some_and(|config| !config.is_empty()) {
            return Err("a transform_config".into());
        }
        let sparse_format = description["sparsity_config"]["format"].as_str();
        if let Some(format) = sparse_format.filter(|&format| format != "dense") {
            return Err(format!("the sparse format {format:?}"));
        }
        check_format(&description["format"])?;
        self.has_integers = true;
        let status = description["quantization_status"].as_str();
        self.is_uncompressed |= status.is_some_and(|status| status != "compressed");
        for group in description["config_groups"].as_object().into_iter().flat_map(Object::values) {
            let is_stored = |side: &str| group[side].is_object() && group[side]["dynamic"] != true;
            let has_scales = is_stored("input_activations") || is_stored("output_activations");
            let weights = &group["weights"];
            self.has_activation_scales |= has_scales;
            if !weights.is_object() {
                // Only attention is quantized without weights.
                self.has_cache_scales |= has_scales;
                continue;
            }
            let bits = size(&weights["num_bits"]).filter(|bits| matches!(bits, 4 | 8));
            if bits.is_none() {
                return Err(format!("weights of {} bits", weights["num_bits"]));
            }
            check_format(&group["format"])?;
            let has_float_codes = weights["type"] == "float";
            if !(has_float_codes || weights["type"] == "int" || weights["type"].is_null()) {
                return Err(format!("weights of the type {}", weights["type"]));
            }
            let mut targets = Vec::new();
            for text in group["targets"].as_array().into_iter().flatten().filter_map(Value::as_str)
            {
                let pattern = python_pattern(text).transpose();
                let pattern = pattern.map_err(|error| format!("the target {text:?} ({error})"))?;
                targets.push(Target { text: text.to_owned(), pattern });
            }
            let along_rows = size(&weights["group_size"]).map(|size| [1, size]);
            let group = block(&weights["block_structure"]).or(along_rows);
            let order = &weights["actorder"];
            self.schemes.push(Scheme {
                targets,
                bits,
                group,
                has_float_codes,
                has_zero_points: weights["symmetric"] == false,
                is_reordered: along_rows.is_some()
                    && (order == "group" || order == "dynamic" || order == true),
            });
        }
        Ok(())
    }

    /// The schemes whose targets match a module best. If none does, it may have any of them.
    pub(super) fn schemes_for(&self, module: &str) -> Vec<&Scheme> {
        let matches: Vec<Option<Match<'_>>> = (self.schemes.iter())
            .map(|scheme| scheme.targets.iter().filter_map(|x| x.matches(module)).min())
            .collect();
        let best = matches.iter().flatten().min();
        let chosen = self.schemes.iter().zip(&matches).filter(|(_, own)| own.as_ref() == best);
        chosen.map(|(scheme, _)| scheme).collect()
    }

    /// Whether the settings declare this tensor, which a model of floats has no use for.
    pub(super) fn declares(&self, tensor: &Tensor) -> bool {
        match tensor.leaf() {
            "activation_scale" | "input_scale" | "input_global_scale" | "input_zero_point"
            | "output_scale" | "output_zero_point" => self.has_activation_scales,
            "q_scale" | "k_scale" | "v_scale" | "kv_scale" => self.has_cache_scales,
            "weight_scale" | "weight_global_scale" | "weight_zero_point" | "weight_g_idx" => {
                self.is_uncompressed
            }
            _ => false,
        }
    }
}
