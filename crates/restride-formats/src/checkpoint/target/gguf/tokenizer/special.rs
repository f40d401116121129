//! The keys that name the special tokens, and say which of them llama.cpp puts around a text.

use restride::Result;
use serde_json::Value as Json;

use super::Token;
use super::definition::{End, Ends};
use super::tokens::Files;
use crate::checkpoint::target::gguf::settings::Settings;
use crate::file::invalid;
use crate::gguf::{Keys, Value};

/// What a special token is called.
struct Role {
    in_transformers: &'static str,
    in_llama_cpp: &'static str,
}

const OTHER_ROLES: [Role; 4] = [
    Role { in_transformers: "unk", in_llama_cpp: "unknown" },
    Role { in_transformers: "sep", in_llama_cpp: "seperator" },
    Role { in_transformers: "pad", in_llama_cpp: "padding" },
    Role { in_transformers: "mask", in_llama_cpp: "mask" },
];

pub(super) struct SpecialTokens<'a> {
    pub(super) files: &'a Files<'a>,
    pub(super) settings: &'a Settings,
    pub(super) tokens: &'a [Token],
    /// Whether llama.cpp starts a text with a token, unless it is told not to.
    pub(super) assumes_bos: bool,
}

impl SpecialTokens<'_> {
    pub(super) fn add_keys(&self, keys: &mut Keys) -> Result<()> {
        let definition = self.files.definition.as_ref();
        let Ends { bos, eos } = definition
            .map(|own| own.added_ends(self.tokens.len()))
            .transpose()?
            .unwrap_or_default();
        let mut add_id = |role: &str, id: Option<usize>| {
            keys.extend(
                id.map(|id| (format!("tokenizer.ggml.{role}_token_id"), Value::of(id as u32))),
            );
        };
        // llama.cpp can add only its BOS and its EOS, so those are what the tokenizer adds. An EOS that
        // loses its place thereby still ends a turn.
        let named_eos = self.needed_id("eos")?;
        add_id("bos", bos.token().or(self.needed_id("bos")?));
        add_id("eos", eos.token().or(named_eos));
        add_id("eot", named_eos.filter(|&named| eos.token().is_some_and(|added| added != named)));
        OTHER_ROLES
            .iter()
            .for_each(|role| add_id(role.in_llama_cpp, self.id(role.in_transformers)));

        // A definition that is silent adds no token, so llama.cpp must not assume one.
        let unstated_bos = (self.assumes_bos && definition.is_some()).then_some(false);
        for (name, end, unstated) in
            [("add_bos_token", bos, unstated_bos), ("add_eos_token", eos, None)]
        {
            let adds = match end {
                End::Token(_) => Some(true),
                End::Nothing => Some(false),
                End::Unstated => {
                    self.files.configuration.get(name).and_then(Json::as_bool).or(unstated)
                }
            };
            keys.extend(adds.map(|adds| (format!("tokenizer.ggml.{name}"), Value::of(adds))));
        }
        Ok(())
    }

    fn text(&self, role: &str) -> Option<&str> {
        let entry = self.files.configuration.get(&format!("{role}_token"))?;
        entry.get("content").unwrap_or(entry).as_str()
    }

    fn position(&self, text: &str) -> Option<usize> {
        self.tokens.iter().position(|own| own.text == text)
    }

    /// The id that the tokenizer's configuration gives a role, or else the model's.
    fn id(&self, role: &str) -> Option<usize> {
        let by_number = self.settings.get(&format!("{role}_token_id")).as_u64();
        let by_number = by_number.filter(|&id| id < self.tokens.len() as u64).map(|id| id as usize);
        self.text(role).and_then(|text| self.position(text)).or(by_number)
    }

    /// The same for a role whose token the model must be able to take.
    fn needed_id(&self, role: &str) -> Result<Option<usize>> {
        match self.text(role) {
            Some(text) if self.position(text).is_none() && self.files.adds(text)? => {
                let rows = self.tokens.len();
                let problem =
                    format!("has the {role}_token {text:?} past the embedding's {rows} rows");
                Err(invalid(self.files.folder, problem, "resize the embedding to the tokenizer"))
            }
            _ => Ok(self.id(role)),
        }
    }
}
