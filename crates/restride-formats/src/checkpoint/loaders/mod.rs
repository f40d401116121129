//! What the programs that load a model expect of it.
//!
//! [`table`] holds all of the facts, which [`support`] and [`layers`](super::layers) apply to a model.
//! `cargo xtask checkpoints` checks the facts against the loaders' own code.

mod architectures;
mod experts;
mod files;
pub(crate) mod gguf_architectures;
pub(crate) mod llama_cpp;
mod schemes;
pub(crate) mod support;
pub(crate) mod table;

use fancy_regex::Regex;
use serde_json::Value;
use wildmatch::WildMatch;

use super::json::{self, Object};

/// A list of names, with white space between them.
#[derive(Clone, Copy)]
pub(crate) struct Names(&'static str);

impl Names {
    pub(crate) fn iter(self) -> impl Iterator<Item = &'static str> + Clone {
        self.0.split_ascii_whitespace()
    }

    pub(crate) fn has(self, name: &str) -> bool {
        self.iter().any(|known| known == name)
    }

    /// Whether it has one of the words that underscores divide `name` into.
    pub(crate) fn has_word_of(self, name: &str) -> bool {
        name.split('_').any(|word| self.has(word))
    }

    /// Whether one of its names matches, with `*` for any text and in any case.
    pub(crate) fn matches(self, name: &str) -> bool {
        self.iter().any(|pattern| WildMatch::new_case_insensitive(pattern).matches(name))
    }
}

/// The name of a configuration's architecture, which is empty if it has none.
pub(crate) fn model_type(config: &Object) -> &str {
    config.get("model_type").and_then(Value::as_str).unwrap_or_default()
}

/// Whether the model or one of its parts has one of these types. In diffusers, the class counts.
pub(crate) fn has_architecture(config: &Object, types: Names) -> bool {
    let class = config.get("_class_name").and_then(Value::as_str);
    json::objects(config).into_iter().map(model_type).chain(class).any(|own| types.matches(own))
}

/// The class that the model was saved from, which is empty if the configuration does not say.
pub(crate) fn class_name(config: &Object) -> &str {
    config.get("architectures").and_then(|names| names[0].as_str()).unwrap_or_default()
}

/// Compiles compressed-tensors' `re:PATTERN`, which has to match from the start of a module's name.
/// Other text gives nothing.
pub(crate) fn python_pattern(text: &str) -> Option<Result<Regex, fancy_regex::Error>> {
    text.strip_prefix("re:").map(|pattern| Regex::new(&format!("^(?:{pattern})")))
}
