//! The key that says how a model of sentence-transformers pools its tokens' embeddings into one for the text.

use std::path::Path;

use restride::Result;
use serde::Deserialize;

use super::settings::Settings;
use crate::checkpoint::source::{CONFIG, SENTENCE_MODULES, names_in, open, read_json};
use crate::file::invalid;
use crate::gguf::{Keys, Value};

const FIX: &str = "convert it to a folder, for another loader";

#[derive(Deserialize)]
struct Module {
    /// Its class in Python.
    r#type: String,
    /// Its folder, within the model's.
    path: String,
}

/// A way to pool that llama.cpp has.
struct Mode {
    name: &'static str,
    /// The setting that turns it on in an older configuration.
    flag: &'static str,
    in_llama_cpp: u32,
}

const MODES: [Mode; 3] = [
    Mode { name: "mean", flag: "pooling_mode_mean_tokens", in_llama_cpp: 1 },
    Mode { name: "cls", flag: "pooling_mode_cls_token", in_llama_cpp: 2 },
    Mode { name: "lasttoken", flag: "pooling_mode_lasttoken", in_llama_cpp: 3 },
];

pub(super) fn add_key(folder: &Path, settings: &Settings, keys: &mut Keys) -> Result<()> {
    let path = folder.join(SENTENCE_MODULES);
    if !path.exists() {
        return Ok(());
    }
    let modules: Vec<Module> = serde_json::from_slice(&open(&path)?).map_err(|error| {
        invalid(&path, format!("lists no modules: {error}"), "download it again")
    })?;
    for module in modules {
        match module.r#type.rsplit('.').next() {
            // llama.cpp's programs normalize an embedding themselves.
            Some("Transformer" | "Normalize") => {}
            Some("Pooling") if names_in(folder)?.contains(&module.path) => {
                let mode = mode(&folder.join(module.path).join(CONFIG))?;
                keys.insert(settings.key("pooling_type"), Value::of(mode.in_llama_cpp));
            }
            Some("Pooling") => {
                let problem = format!("names the folder {:?}, which is not beside it", module.path);
                return Err(invalid(&path, problem, "download the whole model again"));
            }
            _ => {
                let problem =
                    format!("has the module {:?}, which the GGUF file would lack", module.r#type);
                return Err(invalid(&path, problem, FIX));
            }
        }
    }
    Ok(())
}

fn mode(path: &Path) -> Result<&'static Mode> {
    let configuration = read_json(path)?.object;
    let flags = configuration
        .iter()
        .filter(|(key, value)| key.starts_with("pooling_mode_") && **value == true);
    let named = configuration.get("pooling_mode").and_then(|name| name.as_str());
    let chosen = Vec::from_iter(flags.map(|(key, _)| key.as_str()).chain(named));
    let known = MODES.iter().find(|mode| chosen == [mode.name] || chosen == [mode.flag]);
    known
        .ok_or_else(|| invalid(path, format!("pools by {chosen:?}, which llama.cpp does not"), FIX))
}
