//! Tells from a file's name what a loader takes it for.

use std::path::Path;

use wildmatch::WildMatch;

use crate::checkpoint::loaders::table;

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub(super) fn is_configuration(path: &Path) -> bool {
    let name = file_name(path);
    table::CONFIGURATION_FILES.has(name) || table::QUANTIZATION_FILES.has(name)
}

pub(super) fn is_setting(path: &Path) -> bool {
    table::SETTING_FILES.has(file_name(path))
}

pub(super) fn is_preprocessing(path: &Path) -> bool {
    table::PREPROCESSING_FILES.has(file_name(path))
}

fn is_weight_stem(stem: &str) -> bool {
    table::WEIGHT_STEMS.has(stem) || table::OTHER_WEIGHT_STEMS.has(stem)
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
    let (name, extension) = file_name(path).rsplit_once('.')?;
    let mut parts = name.split(['.', '-']);
    let is_number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let is_variant = |part: &str| table::VARIANTS.has(part) || table::OTHER_VARIANTS.has(part);
    let is_known = is_weight_stem(parts.next()?)
        && parts.all(|part| part == "of" || is_variant(part) || is_number(part))
        && (name.contains("-of-") || !name.contains('-'));
    (is_known && table::WEIGHT_EXTENSIONS.has(extension)).then_some(extension)
}

/// Whether it is the index of safetensors shards, such as `model.safetensors.index.fp16.json`.
pub(super) fn is_index(path: &Path) -> bool {
    let name = file_name(path);
    is_weight_stem(name.split('.').next().unwrap_or_default())
        && WildMatch::new("*.safetensors.index*.json").matches(name)
}
