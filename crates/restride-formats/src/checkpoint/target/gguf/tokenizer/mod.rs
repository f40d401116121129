//! The keys from which llama.cpp rebuilds a model's tokenizer.

mod definition;
mod pre_tokenizer;
mod sentencepiece;
mod templates;

use std::path::Path;

use restride::Result;
use serde_json::Value as Json;

use self::definition::Definition;
use super::settings::Settings;
use crate::checkpoint::json::Object;
use crate::checkpoint::loaders::gguf_architectures::{GEMMA3, LLAMA};
use crate::checkpoint::source::read_json;
use crate::file::invalid;
use crate::gguf::{Keys, Value};

const DEFINITION: &str = "tokenizer.json";
const SENTENCEPIECE: &str = "tokenizer.model";
const CONFIGURATION: &str = "tokenizer_config.json";

/// The score of an added token, and of a place that has no token.
const ADDED_SCORE: f32 = -1000.0;
const UNUSED_SCORE: f32 = -10000.0;

/// Hugging Face's word for each special token, and llama.cpp's.
const SPECIAL_TOKENS: [(&str, &str); 6] = [
    ("bos", "bos"),
    ("eos", "eos"),
    ("unk", "unknown"),
    ("sep", "seperator"),
    ("pad", "padding"),
    ("mask", "mask"),
];

/// The numbers are those of both llama.cpp and SentencePiece.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Normal = 1,
    Unknown = 2,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

struct Token {
    text: String,
    kind: Kind,
    /// SentencePiece makes the token with the highest first.
    score: f32,
}

/// A token that is matched before the text is split.
#[derive(serde::Deserialize)]
struct AddedToken {
    id: usize,
    content: String,
    #[serde(default)]
    special: bool,
}

enum Algorithm {
    ByteLevel { pre_tokenizer: &'static pre_tokenizer::Known, merges: Vec<String> },
    SentencePiece { adds_space: bool },
}

/// A tokenizer's own tokens by their ids, and how it joins them.
struct Vocabulary {
    tokens: Vec<Token>,
    algorithm: Algorithm,
}

/// `count` is the number of the embedding's rows.
pub(super) fn add_keys(
    folder: &Path,
    settings: &Settings,
    count: usize,
    keys: &mut Keys,
) -> Result<()> {
    let definition = Some(folder.join(DEFINITION))
        .filter(|path| path.exists())
        .map(Definition::read)
        .transpose()?;
    let Vocabulary { mut tokens, algorithm } = match &definition {
        _ if folder.join(SENTENCEPIECE).exists() => {
            sentencepiece::read(&folder.join(SENTENCEPIECE), count)?
        }
        Some(definition) => definition.vocabulary(count)?,
        None => {
            let problem = format!("has neither a {DEFINITION} nor a {SENTENCEPIECE}");
            return Err(invalid(
                folder,
                problem,
                "download them, or save the tokenizer there with transformers",
            ));
        }
    };
    let configuration = optional_json(folder, CONFIGURATION)?;
    tokens.extend((tokens.len()..count).map(unused));
    let listed = added_tokens(folder, &configuration)?;
    for added in definition.iter().flat_map(|own| &own.added_tokens).chain(&listed) {
        // The model cannot take or give a token past its embedding, such as Gemma's for images.
        tokens.get_mut(added.id).into_iter().for_each(|token| added.replace(token));
    }

    let mut add = |name: &str, value| keys.insert(format!("tokenizer.ggml.{name}"), value);
    add("tokens", Value::array(tokens.iter().map(|token| token.text.as_str())));
    add("token_type", Value::array(tokens.iter().map(|token| token.kind as i32)));
    let stated_space = configuration.get("add_prefix_space").and_then(Json::as_bool);
    let (adds_space, assumes_bos) = match &algorithm {
        Algorithm::ByteLevel { pre_tokenizer, merges } => {
            add("model", Value::of("gpt2"));
            add("pre", Value::of(pre_tokenizer.name));
            add("merges", Value::array(merges.iter().map(String::as_str)));
            (
                stated_space.filter(|_| settings.architecture.name == LLAMA),
                pre_tokenizer.assumes_bos,
            )
        }
        Algorithm::SentencePiece { adds_space } => {
            add("model", Value::of("llama"));
            add("pre", Value::of("default"));
            add("scores", Value::array(tokens.iter().map(|token| token.score)));
            let has_none = !adds_space || settings.architecture.name == GEMMA3;
            (if has_none { Some(false) } else { stated_space }, true)
        }
    };
    adds_space.into_iter().for_each(|adds| _ = add("add_space_prefix", Value::of(adds)));
    for (ours, theirs) in SPECIAL_TOKENS {
        let entry = configuration.get(&format!("{ours}_token")).unwrap_or(&Json::Null);
        let by_text = entry
            .get("content")
            .unwrap_or(entry)
            .as_str()
            .and_then(|text| tokens.iter().position(|own| own.text == text));
        let by_number =
            settings.get(&format!("{ours}_token_id")).as_u64().filter(|&id| id < count as u64);
        if let Some(id) = by_text.or(by_number.map(|id| id as usize)) {
            add(&format!("{theirs}_token_id"), Value::of(id as u32));
        }
    }
    let ends = definition.as_ref().map(Definition::added_ends).unwrap_or_default();
    for (name, by_definition) in [("add_bos_token", ends.bos), ("add_eos_token", ends.eos)] {
        let is_assumed_wrongly = name == "add_bos_token" && assumes_bos && definition.is_some();
        let adds = by_definition
            .or(configuration.get(name).and_then(Json::as_bool))
            .or(is_assumed_wrongly.then_some(false));
        adds.into_iter().for_each(|adds| _ = add(name, Value::of(adds)));
    }
    templates::add_keys(folder, &configuration, keys)
}

/// A file's object, which is empty if there is no such file.
fn optional_json(folder: &Path, name: &str) -> Result<Object> {
    let path = folder.join(name);
    if path.exists() { Ok(read_json(&path)?.object) } else { Ok(Object::new()) }
}

fn unused(id: usize) -> Token {
    Token { text: format!("[PAD{id}]"), kind: Kind::Unused, score: UNUSED_SCORE }
}

/// Those that the files beside the tokenizer's own list.
fn added_tokens(folder: &Path, configuration: &Object) -> Result<Vec<AddedToken>> {
    let by_text = optional_json(folder, "added_tokens.json")?.into_iter();
    let by_text = by_text.filter_map(|(content, id)| {
        Some(AddedToken { id: id.as_u64()? as usize, content, special: false })
    });
    let by_id =
        configuration.get("added_tokens_decoder").and_then(Json::as_object).into_iter().flatten();
    let by_id = by_id.filter_map(|(id, token)| {
        Some(AddedToken {
            id: id.parse().ok()?,
            content: token["content"].as_str()?.into(),
            special: token["special"] == true,
        })
    });
    Ok(by_text.chain(by_id).collect())
}

impl AddedToken {
    /// Many models do not mark all of their special tokens, which llama.cpp would then print.
    fn looks_special(&self) -> bool {
        let is_between = |[start, end]: [&str; 2]| {
            self.content.starts_with(start) && self.content.ends_with(end)
        };
        [["<|", "|>"], ["<｜", "｜>"], ["<unused", ">"]].into_iter().any(is_between)
            || ["<pad>", "<mask>", "<2mass>", "[@BOS@]"].contains(&self.content.as_str())
    }

    fn replace(&self, token: &mut Token) {
        if token.text == self.content && matches!(token.kind, Kind::Control | Kind::Unknown) {
            return;
        }
        *token = match self.special || self.looks_special() {
            true => Token { text: self.content.clone(), kind: Kind::Control, score: ADDED_SCORE },
            false => Token::user_defined(&self.content, ADDED_SCORE),
        };
    }
}

impl Token {
    /// llama.cpp looks for such a token in the text as it was typed, where a space is still one.
    fn user_defined(text: &str, score: f32) -> Self {
        Self { text: text.replace('▁', " "), kind: Kind::UserDefined, score }
    }
}

/// The error for a tokenizer that is not the model's.
fn check_fits(path: &Path, tokens: usize, count: usize) -> Result<()> {
    match tokens > count {
        true => Err(invalid(
            path,
            format!("has {tokens} tokens, but the embedding has {count} rows"),
            "use the model's own tokenizer",
        )),
        false => Ok(()),
    }
}
