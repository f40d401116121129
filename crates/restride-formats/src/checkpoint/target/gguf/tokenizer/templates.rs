//! The templates that turn a chat into a text.

use std::collections::BTreeMap;
use std::path::Path;

use restride::Result;
use serde_json::Value as Json;

use crate::checkpoint::json::Object;
use crate::checkpoint::loaders::table::TEMPLATE_FOLDER;
use crate::checkpoint::source::optional_json;
use crate::checkpoint::source::{names_in, open};
use crate::file::invalid;
use crate::gguf::{Keys, Value};

const KEY: &str = "tokenizer.chat_template";
const DEFAULT: &str = "default";

pub(super) fn add_keys(folder: &Path, configuration: &Object, keys: &mut Keys) -> Result<()> {
    let mut templates = in_own_files(folder)?;
    if templates.is_empty() {
        let older_file = optional_json(folder, "chat_template.json")?;
        templates = in_json(
            older_file
                .get("chat_template")
                .or(configuration.get("chat_template"))
                .unwrap_or(&Json::Null),
        );
    }
    keys.extend(templates.remove(DEFAULT).map(|text| (KEY.to_owned(), Value::of(text.as_str()))));
    let names = Vec::from_iter(
        templates.keys().map(|name| name.replace(|own: char| !own.is_ascii_alphanumeric(), "_")),
    );
    keys.extend(
        names
            .iter()
            .zip(templates.values())
            .map(|(name, text)| (format!("{KEY}.{name}"), Value::of(text.as_str()))),
    );
    if !names.is_empty() {
        keys.insert(format!("{KEY}s"), Value::array(names.iter().map(String::as_str)));
    }
    Ok(())
}

/// By their names.
fn in_own_files(folder: &Path) -> Result<BTreeMap<String, String>> {
    let (mut files, others) = (
        vec![(DEFAULT.to_owned(), folder.join("chat_template.jinja"))],
        folder.join(TEMPLATE_FOLDER),
    );
    if others.is_dir() {
        let names = names_in(&others)?;
        files.extend(
            names.iter().filter_map(|name| {
                Some((name.strip_suffix(".jinja")?.to_owned(), others.join(name)))
            }),
        );
    }
    let read = |(name, path): (String, std::path::PathBuf)| match str::from_utf8(&open(&path)?) {
        // Python reads the ends of lines from Windows in this way too.
        Ok(text) => Ok((name, text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))),
        Err(error) => Err(invalid(&path, format!("is not UTF-8: {error}"), "save it as UTF-8")),
    };
    files.into_iter().filter(|(_, path)| path.exists()).map(read).collect()
}

fn in_json(entry: &Json) -> BTreeMap<String, String> {
    let named = entry
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|own| own["name"].as_str().zip(own["template"].as_str()));
    let all = named.chain(entry.as_str().map(|text| (DEFAULT, text)));
    all.map(|(name, text)| (name.to_owned(), text.to_owned())).collect()
}
