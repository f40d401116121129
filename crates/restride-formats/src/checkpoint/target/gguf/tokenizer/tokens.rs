//! Gathers a model's tokens from all of its tokenizer's files.
//!
//! transformers goes by `tokenizer.json` if there is one, and the other files may be left over from a base model.
//! So those count only where they agree with it.

use std::collections::HashMap;
use std::path::Path;

use restride::Result;
use serde_json::Value as Json;

use super::definition::Definition;
use super::{
    ADDED_SCORE, AddedToken, Algorithm, DEFINITION, Kind, Token, Vocabulary, sentencepiece, unused,
};
use crate::checkpoint::json::Object;
use crate::checkpoint::source::optional_json;
use crate::file::invalid;

const SENTENCEPIECE: &str = "tokenizer.model";

/// The files of a model's tokenizer.
pub(super) struct Files<'a> {
    pub(super) folder: &'a Path,
    pub(super) definition: Option<Definition>,
    /// What `tokenizer_config.json` has.
    pub(super) configuration: Object,
}

impl Files<'_> {
    /// It has a token for each of the embedding's `count` rows.
    pub(super) fn vocabulary(&self, count: usize) -> Result<Vocabulary> {
        let (model, listed) = (self.folder.join(SENTENCEPIECE), self.listed_tokens()?);
        let completed = |mut own: Vocabulary| {
            self.add_tokens(&mut own.tokens, &listed, count);
            own
        };
        let mut vocabulary = completed(match &self.definition {
            Some(definition) => definition.vocabulary(count)?,
            None if model.exists() => sentencepiece::read(&model, count)?,
            None => {
                let problem = format!("has neither a {DEFINITION} nor a {SENTENCEPIECE}");
                let fix = "download them, or save the tokenizer there with transformers";
                return Err(invalid(self.folder, problem, fix));
            }
        });
        // SentencePiece's own file has the tokens' true scores and kinds, which the definition only implies.
        if self.definition.is_some()
            && matches!(vocabulary.algorithm, Algorithm::SentencePiece { .. })
            && let Ok(original) = sentencepiece::read(&model, count).map(completed)
            && texts(&original.tokens).eq(texts(&vocabulary.tokens))
        {
            vocabulary.tokens = original.tokens;
        }
        self.check_are_distinct(&vocabulary.tokens)?;
        Ok(vocabulary)
    }

    /// Whether a file gives this text an id of its own, even one past the embedding.
    pub(super) fn adds(&self, text: &str) -> Result<bool> {
        let defined = self.definition.iter().flat_map(|own| &own.added_tokens);
        Ok(defined.chain(&self.listed_tokens()?).any(|added| added.content == text))
    }

    /// The model cannot take or give a token past its embedding, such as Gemma's for images, so those are left out.
    fn add_tokens(&self, tokens: &mut Vec<Token>, listed: &[AddedToken], count: usize) {
        tokens.extend((tokens.len()..count).map(unused));
        for added in listed {
            let gives_way = |token: &&mut Token| {
                self.definition.is_none()
                    || token.kind == Kind::Unused
                    || token.text == added.content
            };
            tokens
                .get_mut(added.id)
                .filter(gives_way)
                .into_iter()
                .for_each(|own| added.replace(own));
        }
        for added in self.definition.iter().flat_map(|own| &own.added_tokens) {
            tokens.get_mut(added.id).into_iter().for_each(|token| added.replace(token));
        }
    }

    /// llama.cpp aborts on a text that has two ids.
    fn check_are_distinct(&self, tokens: &[Token]) -> Result<()> {
        let mut ids = HashMap::with_capacity(tokens.len());
        for (id, Token { text, .. }) in
            tokens.iter().enumerate().filter(|own| !own.1.text.is_empty())
        {
            if let Some(first) = ids.insert(text, id) {
                let problem =
                    format!("has a tokenizer in which {text:?} has the ids {first} and {id}");
                let fix = "save the tokenizer again with transformers, into a folder without its old files";
                return Err(invalid(self.folder, problem, fix));
            }
        }
        Ok(())
    }

    /// The added tokens that the files beside the tokenizer's own list.
    fn listed_tokens(&self) -> Result<Vec<AddedToken>> {
        let by_text = optional_json(self.folder, "added_tokens.json")?.into_iter();
        let by_text = by_text.filter_map(|(content, id)| {
            Some(AddedToken { id: id.as_u64()? as usize, content, special: false })
        });
        let by_id = self.configuration.get("added_tokens_decoder").and_then(Json::as_object);
        let by_id = by_id.into_iter().flatten().filter_map(|(id, token)| {
            Some(AddedToken {
                id: id.parse().ok()?,
                content: token["content"].as_str()?.into(),
                special: token["special"] == true,
            })
        });
        Ok(by_text.chain(by_id).collect())
    }
}

/// The tokens' texts, with one spelling for a space.
fn texts(tokens: &[Token]) -> impl Iterator<Item = String> {
    tokens.iter().map(|token| token.text.replace('▁', " "))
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
