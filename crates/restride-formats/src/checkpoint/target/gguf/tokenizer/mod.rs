//! The keys from which llama.cpp rebuilds a model's tokenizer.

mod definition;
mod pre_tokenizer;
mod sentencepiece;
mod special;
mod templates;
mod tokens;

use std::path::Path;

use restride::Result;
use serde_json::Value as Json;

use self::definition::Definition;
use self::special::SpecialTokens;
use self::tokens::Files;
use super::settings::Settings;
use crate::checkpoint::loaders::gguf_architectures::{GEMMA3, LLAMA};
use crate::checkpoint::source::optional_json;
use crate::file::invalid;
use crate::gguf::{Keys, Value};

const DEFINITION: &str = "tokenizer.json";
const CONFIGURATION: &str = "tokenizer_config.json";

/// The score of an added token, and of a place that has no token.
const ADDED_SCORE: f32 = -1000.0;
const UNUSED_SCORE: f32 = -10000.0;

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
    /// SentencePiece first joins the pair that makes the token with the highest score.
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
    let files = Files { folder, definition, configuration: optional_json(folder, CONFIGURATION)? };
    let Vocabulary { tokens, algorithm } = files.vocabulary(count)?;

    let mut add = |name: &str, value| keys.insert(format!("tokenizer.ggml.{name}"), value);
    add("tokens", Value::array(tokens.iter().map(|token| token.text.as_str())));
    add("token_type", Value::array(tokens.iter().map(|token| token.kind as i32)));
    let stated_space = files.configuration.get("add_prefix_space").and_then(Json::as_bool);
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
    SpecialTokens { files: &files, settings, tokens: &tokens, assumes_bos }.add_keys(keys)?;
    templates::add_keys(folder, &files.configuration, keys)
}

fn unused(id: usize) -> Token {
    Token { text: format!("[PAD{id}]"), kind: Kind::Unused, score: UNUSED_SCORE }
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
