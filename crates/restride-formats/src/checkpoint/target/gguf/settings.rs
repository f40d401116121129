//! A model's configuration, and the keys that follow from it.

use std::path::PathBuf;

use restride::{Error, Result};
use serde_json::Value as Json;

use crate::checkpoint::json::Object;
use crate::checkpoint::loaders::gguf_architectures::{
    ARCHITECTURES, Architecture, GEMMA3, LLAMA, Size,
};
use crate::checkpoint::loaders::model_type;
use crate::checkpoint::source::{CONFIG, Model};
use crate::file::invalid;
use crate::gguf::{Keys, Value};

/// Gemma 3 of this depth scales its queries by another size than that of a head.
const LARGEST_GEMMA_LAYERS: usize = 62;
/// Every this many of Gemma 3's layers attend to all tokens.
const GEMMA_PERIOD: usize = 6;

pub(super) struct Settings {
    pub(super) architecture: &'static Architecture,
    /// Those of the language model, with its defaults.
    all: Object,
    path: PathBuf,
}

fn object(json: &str) -> Object {
    serde_json::from_str(json).expect("the table has valid JSON")
}

impl Settings {
    pub(super) fn of(model: &Model) -> Result<Self> {
        let (config, path) = (model.config(), model.folder.join(CONFIG));
        let Some(architecture) =
            ARCHITECTURES.iter().find(|known| known.model_types.has(model_type(config)))
        else {
            let known =
                Vec::from_iter(ARCHITECTURES.iter().flat_map(|known| known.model_types.iter()));
            let problem = format!(
                "has the model_type {:?}, which restride cannot write as GGUF",
                model_type(config)
            );
            return Err(invalid(
                &path,
                problem,
                format!("use llama.cpp's own converter, or a model of {}", known.join(", ")),
            ));
        };
        let mut all = object(architecture.defaults);
        let given = config
            .iter()
            .chain(config.get("text_config").and_then(Json::as_object).into_iter().flatten());
        all.extend(
            given
                .filter(|(_, value)| !value.is_null())
                .map(|(key, value)| (key.clone(), value.clone())),
        );
        let settings = Self { architecture, all, path };
        for (key, only) in object(architecture.fixed) {
            settings.check_is(&key, &only)?;
        }
        Ok(settings)
    }

    /// Null if it is missing.
    pub(super) fn get(&self, key: &str) -> &Json {
        self.all.get(key).unwrap_or(&Json::Null)
    }

    /// The error for a setting with which llama.cpp would compute something else than transformers.
    pub(super) fn unsupported(&self, key: &str, value: &Json) -> Error {
        let problem = format!(
            "has {value} for {key}, which llama.cpp's {} does not have",
            self.architecture.name
        );
        invalid(&self.path, problem, "convert it to a folder, for another loader")
    }

    fn check_is(&self, key: &str, only: &Json) -> Result<()> {
        match self.get(key) {
            value
                if value.is_null()
                    || value == only
                    || value.is_number() && value.as_f64() == only.as_f64() =>
            {
                Ok(())
            }
            value => Err(self.unsupported(key, value)),
        }
    }

    fn bad(&self, key: &str, value: &Json) -> Error {
        invalid(&self.path, format!("has {value} for {key}"), "give a positive number")
    }

    fn count(&self, key: &str) -> Result<usize> {
        let value = self.get(key);
        value
            .as_u64()
            .filter(|own| (1..1 << 31).contains(own))
            .map(|own| own as usize)
            .ok_or_else(|| self.bad(key, value))
    }

    /// A setting's value, which may be one of a group such as `rope_parameters`.
    pub(super) fn number(&self, key: &str, value: &Json) -> Result<f32> {
        value
            .as_f64()
            .map(|own| own as f32)
            .filter(|own| own.is_finite() && *own > 0.0)
            .ok_or_else(|| self.bad(key, value))
    }

    /// The first of these that the model has, or else the last.
    fn first_count(&self, [first, last]: [&str; 2]) -> Result<usize> {
        self.count(if self.all.contains_key(first) { first } else { last })
    }

    pub(super) fn layers(&self) -> Result<usize> {
        self.count("num_hidden_layers")
    }

    pub(super) fn ties_head(&self) -> bool {
        *self.get("tie_word_embeddings") == true
    }

    fn key_heads(&self) -> Result<usize> {
        self.first_count(["num_key_value_heads", "num_attention_heads"])
    }

    pub(super) fn size(&self, size: Size) -> Result<usize> {
        Ok(match size {
            Size::Hidden => self.count("hidden_size")?,
            Size::Head => {
                let head = self.first_count(["head_dim", "hidden_size"])?
                    / if self.all.contains_key("head_dim") {
                        1
                    } else {
                        self.count("num_attention_heads")?
                    };
                if head == 0 || head % 2 == 1 {
                    return Err(self.unsupported("the size of a head", &head.into()));
                }
                head
            }
            Size::QueryWidth => self.count("num_attention_heads")? * self.size(Size::Head)?,
            Size::KeyWidth => self.key_heads()? * self.size(Size::Head)?,
            Size::Width => self.count("intermediate_size")?,
            Size::ExpertWidth => {
                self.first_count(["moe_intermediate_size", "intermediate_size"])?
            }
            Size::Experts => self.first_count(["num_local_experts", "num_experts"])?,
        })
    }

    /// The whole name of one of the architecture's keys.
    pub(super) fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.architecture.name)
    }

    /// All keys but those of the rotation and of the tokenizer.
    pub(super) fn keys(&self) -> Result<Keys> {
        let (architecture, head) = (self.architecture, self.size(Size::Head)?);
        let mut counts = vec![
            ("block_count", self.layers()?),
            ("context_length", self.count("max_position_embeddings")?),
            ("embedding_length", self.size(Size::Hidden)?),
            ("feed_forward_length", self.size(Size::Width)?),
            ("attention.head_count", self.count("num_attention_heads")?),
            ("attention.head_count_kv", self.key_heads()?),
        ];
        let mut numbers = vec![("attention.layer_norm_rms_epsilon", "rms_norm_eps")];
        if architecture.states_head_size || self.all.contains_key("head_dim") {
            counts.extend([("attention.key_length", head), ("attention.value_length", head)]);
        }
        let has = |size| {
            architecture.layer.iter().copied().flatten().any(|slot| slot.shape.contains(&size))
        };
        if has(Size::Experts) {
            counts.extend([
                ("expert_count", self.size(Size::Experts)?),
                ("expert_used_count", self.count("num_experts_per_tok")?),
            ]);
        }
        match architecture.name {
            LLAMA => counts.push(("rope.dimension_count", head)),
            GEMMA3 => {
                self.check_gemma()?;
                counts.push(("attention.sliding_window", self.count("sliding_window")?));
                let cap = "final_logit_softcapping";
                numbers.extend(self.all.contains_key(cap).then_some((cap, cap)));
            }
            _ if has(Size::Experts) => {
                counts.push(("expert_feed_forward_length", self.size(Size::ExpertWidth)?))
            }
            _ => {}
        }
        let mut keys = Keys::from_iter(
            counts.into_iter().map(|(name, count)| (self.key(name), Value::of(count as u32))),
        );
        for (name, setting) in numbers {
            keys.insert(self.key(name), Value::of(self.number(setting, self.get(setting))?));
        }
        keys.insert("general.architecture".into(), Value::of(architecture.name));
        keys.insert("general.type".into(), Value::of("model"));
        Ok(keys)
    }

    /// llama.cpp has no keys for these two settings, and assumes those of Google's models.
    fn check_gemma(&self) -> Result<()> {
        let scaled_by = match self.layers()? {
            LARGEST_GEMMA_LAYERS => self.size(Size::Hidden)? / self.count("num_attention_heads")?,
            _ => self.size(Size::Head)?,
        };
        self.check_is("query_pre_attn_scalar", &scaled_by.into())?;
        let kind = |layer: usize| {
            if layer.is_multiple_of(GEMMA_PERIOD) { "full_attention" } else { "sliding_attention" }
        };
        self.check_is("layer_types", &(1..=self.layers()?).map(kind).collect())
    }
}
