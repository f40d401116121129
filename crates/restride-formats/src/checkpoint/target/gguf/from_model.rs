//! A Hugging Face model as the source. Each of its tensors must have a place, and each place a tensor.

use std::collections::BTreeMap;
use std::path::Path;

use restride::{DataType, Error, ErrorKind, Result};

use super::settings::Settings;
use super::weight::{Change, Part, Values, Weight};
use super::{Contents, pooling, rope, tokenizer};
use crate::checkpoint::arithmetic::array::Array;
use crate::checkpoint::arithmetic::matrix::Matrix;
use crate::checkpoint::loaders::gguf_architectures::{GEMMA3, LLAMA, Size, Slot, VISION_PARTS};
use crate::checkpoint::loaders::table::ADAPTER_CONFIGURATION;
use crate::checkpoint::source::{CONFIG, Library, Model, Source, Tensor, experts};
use crate::file::invalid;
use crate::gguf::{Value, types};

const EMBEDDING: &str = "embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

pub(super) fn read(folder: &Path) -> Result<Contents> {
    let mut source = Source::open(folder)?;
    let (files, has_adapter) = (source.files(), source.carries(ADAPTER_CONFIGURATION));
    let model = match &mut source.models[..] {
        _ if has_adapter => {
            let problem = "has an adapter, which the GGUF file would lack";
            return Err(invalid(folder, problem, "merge it into the model, or move it away"));
        }
        [model] if model.library == Library::Transformers && !model.is_in_subfolder() => model,
        _ => {
            let problem = format!(
                "is no language model with a {CONFIG} and a tokenizer, which a GGUF file needs"
            );
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                folder.display(),
                problem,
                "name such a model's folder",
            ));
        }
    };
    experts::split(model)?;
    let settings = Settings::of(model)?;
    let mut sorter = Sorter {
        model,
        settings: &settings,
        left: model.tensors.values().map(|own| (short_name(own), own)).collect(),
    };
    let mut weights = sorter.weights()?;
    let dropped_tensors = sorter.finish()?;

    let (mut keys, tokens) = (settings.keys()?, weights[0].shape[0]);
    if settings.architecture.name == LLAMA {
        keys.insert(settings.key("vocab_size"), Value::of(tokens as u32));
    }
    let factors = rope::add_keys(&settings, &mut keys)?;
    weights.extend(factors.map(|own| rope_factors(&own)).transpose()?);
    pooling::add_key(&model.folder, &settings, &mut keys)?;
    tokenizer::add_keys(&model.folder, &settings, tokens, &mut keys)?;
    keys.insert("general.name".into(), Value::of(name_of(folder).as_str()));
    Ok(Contents { keys, weights, files, stored_bytes: model.stored_bytes, dropped_tensors })
}

/// The folder's name. In the Hugging Face cache, that of a revision's folder says nothing.
fn name_of(folder: &Path) -> String {
    let folder = std::path::absolute(folder).unwrap_or_default();
    let names = Vec::from_iter(folder.iter().rev().map(|name| name.to_string_lossy()));
    match &names[..] {
        [_, parent, model, ..] if parent == "snapshots" => {
            model.rsplit("--").next().unwrap_or_default().to_owned()
        }
        _ => names.first().map(ToString::to_string).unwrap_or_default(),
    }
}

/// A tensor's name without the modules that only hold the language model.
fn short_name(tensor: &Tensor) -> &str {
    let mut name = tensor.name();
    while let Some(rest) = name.strip_prefix("model.").or(name.strip_prefix("language_model.")) {
        name = rest;
    }
    name
}

fn rope_factors(factors: &[f32]) -> Result<Weight> {
    let name = "rope_freqs.weight".to_owned();
    let array = Array::row_major(
        [factors.len(), 1],
        DataType::F32,
        factors.iter().flat_map(|own| own.to_le_bytes()).collect(),
    )?;
    let part = Part {
        name: name.clone(),
        file: CONFIG.into(),
        values: Values::Matrix(Matrix::plain(array).into()),
    };
    Ok(Weight {
        name,
        shape: vec![factors.len()],
        parts: vec![part],
        own_type: &types::F32,
        change: Change::None,
    })
}

struct Sorter<'a> {
    model: &'a Model,
    settings: &'a Settings,
    /// The tensors that have no place yet, by their short names.
    left: BTreeMap<&'a str, &'a Tensor>,
}

impl<'a> Sorter<'a> {
    /// The embedding comes first.
    fn weights(&mut self) -> Result<Vec<Weight>> {
        let hidden = self.settings.size(Size::Hidden)?;
        let embedding = self.take(EMBEDDING)?;
        let tokens = embedding.weight_dims().map_or(1, |[rows, _]| rows);
        let mut all =
            vec![self.weight("token_embd.weight".into(), &[embedding], &[tokens, hidden])?];
        for layer in 0..self.settings.layers()? {
            for slot in self.settings.architecture.layer.iter().copied().flatten() {
                all.extend(self.of_layer(layer, slot)?);
            }
        }
        let norm = self.take("norm.weight")?;
        all.push(self.weight("output_norm.weight".into(), &[norm], &[hidden])?);
        // Without a head, llama.cpp uses the embedding.
        if self.left.contains_key(HEAD) || !self.settings.ties_head() {
            let head = self.take(HEAD)?;
            all.push(self.weight("output.weight".into(), &[head], &[tokens, hidden])?);
        }
        Ok(all)
    }

    fn take(&mut self, name: &str) -> Result<&'a Tensor> {
        self.left.remove(name).ok_or_else(|| {
            let problem = format!(
                "has no {name}, which llama.cpp's {} needs",
                self.settings.architecture.name
            );
            invalid(&self.model.folder, problem, "name the folder of a whole language model")
        })
    }

    fn of_layer(&mut self, layer: usize, slot: &Slot) -> Result<Option<Weight>> {
        let name = |source: &str, expert: usize| {
            format!("layers.{layer}.{}", source.replace('#', &expert.to_string()))
        };
        let source = slot.sources.iter().find(|source| self.left.contains_key(&*name(source, 0)));
        let Some(source) = source.or(slot.sources.iter().next().filter(|_| !slot.is_optional))
        else {
            return Ok(None);
        };
        let experts =
            source.contains('#').then(|| self.settings.size(Size::Experts)).transpose()?;
        let tensors = (0..experts.unwrap_or(1)).map(|expert| self.take(&name(source, expert)));
        let tensors: Vec<&Tensor> = tensors.collect::<Result<_>>()?;
        let shape: Vec<usize> =
            slot.shape.iter().map(|&size| self.settings.size(size)).collect::<Result<_>>()?;
        let mut weight = self.weight(format!("blk.{layer}.{}", slot.name), &tensors, &shape)?;
        weight.shape.splice(..0, experts);
        if self.settings.architecture.name == LLAMA
            && ["attn_q.", "attn_k."].iter().any(|own| slot.name.starts_with(own))
        {
            weight.change = Change::Interleaved { head: self.settings.size(Size::Head)? };
        }
        Ok(Some(weight))
    }

    fn weight(&self, name: String, tensors: &[&Tensor], shape: &[usize]) -> Result<Weight> {
        let part = |&tensor: &&Tensor| {
            if tensor.entry.shape != shape {
                let problem =
                    format!("is {:?}, but the configuration needs {shape:?}", tensor.entry.shape);
                return Err(self.model.fault(tensor, problem, "download the model again"));
            } else if tensor.float_type().is_none() {
                let problem =
                    format!("is {}, and nothing says how to decode it", tensor.entry.dtype);
                return Err(self.model.fault(tensor, problem, "start from the unquantized model"));
            }
            let file = self.model.file_of(tensor).display().to_string();
            Ok(Part {
                name: tensor.name().into(),
                file,
                values: Values::Matrix(tensor.sheets()?.swap_remove(0).matrix.into()),
            })
        };
        let adds_one = self.settings.architecture.name == GEMMA3 && name.ends_with("norm.weight");
        Ok(Weight {
            name,
            shape: shape.to_vec(),
            parts: tensors.iter().map(part).collect::<Result<_>>()?,
            own_type: match tensors[0].float_type() {
                Some(DataType::F16) => &types::F16,
                Some(DataType::Bf16) => &types::BF16,
                _ => &types::F32,
            },
            change: if adds_one { Change::PlusOne } else { Change::None },
        })
    }

    /// The names of the tensors that llama.cpp has no use for. Any other that is left is an error.
    fn finish(self) -> Result<Vec<String>> {
        let is_unused = |name: &str| {
            name.ends_with("rotary_emb.inv_freq")
                || VISION_PARTS.has(name.split('.').next().unwrap_or_default())
        };
        if let Some((_, tensor)) = self.left.iter().find(|(name, _)| !is_unused(name)) {
            let problem =
                format!("has no place in llama.cpp's {}", self.settings.architecture.name);
            return Err(self.model.fault(
                tensor,
                problem,
                "use llama.cpp's own converter for such a model",
            ));
        }
        let accessories = self.model.quantized.iter().flat_map(|own| &own.accessories);
        Ok(self
            .left
            .into_values()
            .chain(accessories)
            .map(|tensor| tensor.name().to_owned())
            .collect())
    }
}
