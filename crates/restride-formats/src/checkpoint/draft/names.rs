//! The names under which loaders look for a model's files.

use std::path::Path;

use wildmatch::WildMatch;

/// What a loader reads first in the folder that it is given.
pub(super) const MAIN_CONFIGURATIONS: [&str; 2] = ["config.json", "model_index.json"];

/// Makes transformers apply the folder's adapter to the folder's model.
pub(super) const ADAPTER_CONFIGURATION: &str = "adapter_config.json";

/// The other files that say what a model is, or how it is quantized.
const OTHER_CONFIGURATIONS: [&str; 6] = [
    ADAPTER_CONFIGURATION,
    "modules.json",
    "hf_quant_config.json",
    "quant_config.json",
    "quantization_config.json",
    "quantize_config.json",
];

/// What transformers, diffusers, PEFT and Mistral call their weights. A variant such as `.fp16` or
/// a shard's number may follow.
const WEIGHT_STEMS: [&str; 7] = [
    "model",
    "pytorch_model",
    "tf_model",
    "flax_model",
    "diffusion_pytorch_model",
    "adapter_model",
    "consolidated",
];
const WEIGHT_EXTENSIONS: [&str; 5] = ["safetensors", "bin", "pth", "h5", "msgpack"];

/// Settings that a loader applies to whichever model is beside them.
const SETTINGS: [&str; 1] = ["generation_config.json"];

/// The files from which a tokenizer or a processor is put together. One that is left from an old
/// model adds to the new one's, or wins over them.
const PREPROCESSING: [&str; 16] = [
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "merges.txt",
    "preprocessor_config.json",
    "processor_config.json",
    "sentencepiece.bpe.model",
    "special_tokens_map.json",
    "spiece.model",
    "tekken.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "video_preprocessor_config.json",
    "vocab.json",
    "vocab.txt",
];

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub(super) fn is_configuration(path: &Path) -> bool {
    let name = file_name(path);
    MAIN_CONFIGURATIONS.contains(&name) || OTHER_CONFIGURATIONS.contains(&name)
}

pub(super) fn is_setting(path: &Path) -> bool {
    SETTINGS.contains(&file_name(path))
}

pub(super) fn is_preprocessing(path: &Path) -> bool {
    PREPROCESSING.contains(&file_name(path))
}

/// Whether a loader takes it for weights, in any format.
pub(super) fn is_weights(path: &Path) -> bool {
    weights_extension(path).is_some()
}

/// Whether a loader takes it for weights in safetensors.
pub(super) fn is_safetensors_weights(path: &Path) -> bool {
    weights_extension(path) == Some("safetensors")
}

/// The extension of a name such as `model.fp16-00001-of-00002.safetensors`. A name such as
/// `model.backup.safetensors` or `model-best.safetensors` is the user's own.
fn weights_extension(path: &Path) -> Option<&str> {
    const VARIANTS: [&str; 6] = ["fp32", "fp16", "bf16", "fp8", "ema", "non_ema"];
    let (name, extension) = file_name(path).rsplit_once('.')?;
    let mut parts = name.split(['.', '-']);
    let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let is_known = WEIGHT_STEMS.contains(&parts.next()?)
        && parts.all(|part| part == "of" || VARIANTS.contains(&part) || is_number(part))
        && (name.contains("-of-") || !name.contains('-'));
    (is_known && WEIGHT_EXTENSIONS.contains(&extension)).then_some(extension)
}

/// Whether it is the index of safetensors shards, such as `model.safetensors.index.fp16.json`.
pub(super) fn is_index(path: &Path) -> bool {
    let name = file_name(path);
    WEIGHT_STEMS.contains(&name.split('.').next().unwrap_or_default())
        && WildMatch::new("*.safetensors.index*.json").matches(name)
}
