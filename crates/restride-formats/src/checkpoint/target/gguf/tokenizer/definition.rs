//! Reads `tokenizer.json`, in which Hugging Face's library defines a whole tokenizer.

use std::collections::HashMap;
use std::path::PathBuf;

use restride::{Error, Result};
use serde::Deserialize;
use serde_json::Value as Json;

use super::{AddedToken, Algorithm, Kind, Token, Vocabulary, check_fits, pre_tokenizer, unused};
use crate::checkpoint::source::open;
use crate::file::invalid;

/// A token that no merge makes comes after all that one does.
const UNMERGED_SCORE: f32 = -1e9;

#[derive(Deserialize)]
pub(super) struct Definition {
    #[serde(skip)]
    path: PathBuf,
    #[serde(default)]
    pub(super) added_tokens: Vec<AddedToken>,
    #[serde(default)]
    normalizer: Json,
    #[serde(default)]
    pre_tokenizer: Json,
    #[serde(default)]
    post_processor: Json,
    model: Model,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Model {
    r#type: Option<String>,
    /// Only BPE has an object here.
    vocab: Json,
    merges: Vec<Merge>,
    byte_fallback: bool,
    ignore_merges: bool,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Merge {
    Joined(String),
    Pair([String; 2]),
}

impl Merge {
    fn parts(&self) -> [&str; 2] {
        match self {
            Self::Joined(text) => text.split_once(' ').map_or([text, ""], Into::into),
            Self::Pair([left, right]) => [left, right],
        }
    }
}

/// What a tokenizer puts before and after a text.
#[derive(Clone, Copy, Default)]
pub(super) struct Ends {
    pub(super) bos: End,
    pub(super) eos: End,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum End {
    /// The definition does not say.
    #[default]
    Unstated,
    Nothing,
    /// The token with this id.
    Token(usize),
}

impl End {
    pub(super) fn token(self) -> Option<usize> {
        match self {
            Self::Token(id) => Some(id),
            Self::Unstated | Self::Nothing => None,
        }
    }

    fn or(self, other: Self) -> Self {
        if self == Self::Unstated { other } else { self }
    }
}

/// The steps of one stage of a tokenizer, which may be nested sequences.
fn steps(stage: &Json) -> Vec<&Json> {
    let inner = ["normalizers", "pretokenizers", "processors"]
        .into_iter()
        .find_map(|key| stage[key].as_array());
    match inner {
        Some(inner) => inner.iter().flat_map(steps).collect(),
        None => Vec::from_iter(Some(stage).filter(|own| !own.is_null())),
    }
}

impl Definition {
    pub(super) fn read(path: PathBuf) -> Result<Self> {
        let bytes = open(&path)?;
        match serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)) {
            Ok(definition) => Ok(Self { path, ..definition }),
            Err(error) => {
                Err(invalid(&path, format!("defines no tokenizer: {error}"), "download it again"))
            }
        }
    }

    fn unknown(&self, what: &str, value: impl std::fmt::Display) -> Error {
        let problem =
            format!("has the {what} {value}, which restride does not know llama.cpp to have");
        invalid(&self.path, problem, "use llama.cpp's own converter for such a model")
    }

    /// `count` is the number of the embedding's rows.
    pub(super) fn vocabulary(&self, count: usize) -> Result<Vocabulary> {
        let model = &self.model;
        let has_marks = [&model.continuing_subword_prefix, &model.end_of_word_suffix]
            .into_iter()
            .flatten()
            .any(|mark| !mark.is_empty());
        let kind = model.r#type.as_deref().unwrap_or("BPE");
        let Some(ids) = model.vocab.as_object().filter(|_| kind == "BPE" && !has_marks) else {
            return Err(
                self.unknown("model", if has_marks { "BPE with marks on its words" } else { kind })
            );
        };
        let id_of = |id: &Json| id.as_u64().map_or(usize::MAX, |id| id as usize);
        let len = ids.values().map(|id| id_of(id).saturating_add(1)).max().unwrap_or(0);
        check_fits(&self.path, len, count)?;
        let mut tokens = Vec::from_iter((0..len).map(unused));
        for (text, id) in ids {
            tokens[id_of(id)] =
                Token { text: text.clone(), kind: Kind::Normal, score: UNMERGED_SCORE };
        }
        let algorithm = if model.byte_fallback {
            self.as_sentencepiece(&mut tokens)?
        } else {
            self.as_byte_level()?
        };
        Ok(Vocabulary { tokens, algorithm })
    }

    fn as_byte_level(&self) -> Result<Algorithm> {
        // llama.cpp leaves NFC out for Qwen too. Nearly all text is in that form already.
        if let Some(step) = steps(&self.normalizer).into_iter().find(|step| step["type"] != "NFC") {
            return Err(self.unknown("normalizer", step));
        }
        let ignores_merges = self.model.ignore_merges;
        let Some(pre_tokenizer) =
            pre_tokenizer::recognize(&steps(&self.pre_tokenizer), ignores_merges)
        else {
            let found = format!("{} with ignore_merges {ignores_merges}", self.pre_tokenizer);
            return Err(self.unknown("pre-tokenizer", found));
        };
        // A space divides the two parts, so one within a part is written as a byte's letter.
        let merges = self
            .model
            .merges
            .iter()
            .map(|merge| merge.parts().map(|part| part.replace(' ', "Ġ")).join(" "));
        Ok(Algorithm::ByteLevel { pre_tokenizer, merges: merges.collect() })
    }

    /// llama.cpp joins the pair that gives the token with the highest score, so earlier merges get higher ones.
    fn as_sentencepiece(&self, tokens: &mut [Token]) -> Result<Algorithm> {
        let mut adds_space = false;
        for step in steps(&self.normalizer).into_iter().chain(steps(&self.pre_tokenizer)) {
            match step["type"].as_str().unwrap_or_default() {
                "Prepend" if step["prepend"] == "▁" => adds_space = true,
                "Metaspace" => {
                    adds_space |=
                        step["prepend_scheme"] != "never" && step["add_prefix_space"] != false
                }
                "Replace" | "Split" if step["pattern"]["String"] == " " => {}
                _ => return Err(self.unknown("step", step)),
            }
        }
        let ranked = self.model.merges.iter().enumerate().rev();
        let first_ranks: HashMap<String, usize> =
            ranked.map(|(rank, merge)| (merge.parts().concat(), rank)).collect();
        for token in tokens {
            token.score = first_ranks.get(&token.text).map_or(token.score, |&rank| -(rank as f32));
            let digits = token.text.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
            if digits.is_some_and(|own| own.len() == 2 && u8::from_str_radix(own, 16).is_ok()) {
                token.kind = Kind::Byte;
            }
        }
        Ok(Algorithm::SentencePiece { adds_space })
    }

    /// `count` is the number of the embedding's rows.
    pub(super) fn added_ends(&self, count: usize) -> Result<Ends> {
        let mut ends = Ends::default();
        for step in steps(&self.post_processor) {
            if let Some(template) = step["single"].as_array() {
                let mut sides = template.splitn(2, |item| !item["Sequence"].is_null());
                let mut next = || self.end(step, sides.next().unwrap_or_default(), count);
                ends = Ends { bos: next()?.or(ends.bos), eos: next()?.or(ends.eos) };
            } else if step["type"] == "ByteLevel" {
                ends = Ends { bos: ends.bos.or(End::Nothing), eos: ends.eos.or(End::Nothing) };
            }
        }
        Ok(ends)
    }

    /// What some items on one side of a step's template stand for. llama.cpp adds at most one token there.
    fn end(&self, step: &Json, items: &[Json], count: usize) -> Result<End> {
        let only_id = |item: &Json| {
            let name = item["SpecialToken"]["id"].as_str()?;
            let [id] = &step["special_tokens"][name]["ids"].as_array()?[..] else { return None };
            id.as_u64().filter(|&id| id < count as u64).map(|id| End::Token(id as usize))
        };
        let end = match items {
            [] => Some(End::Unstated),
            [item] => only_id(item),
            _ => None,
        };
        end.ok_or_else(|| self.unknown("post-processor", &step["single"]))
    }
}
