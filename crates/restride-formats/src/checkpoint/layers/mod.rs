//! Tells from a tensor's name what a loader will make of it.

pub(crate) mod fused;

use std::collections::BTreeMap;

use restride::DataType::{self, Bf16, F16};
use serde_json::Value;

use super::loaders::table::{self, Beside};
use super::loaders::{Names, class_name, has_architecture, model_type};
use crate::checkpoint::source::{Model, Tensor};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Layer {
    /// A linear layer inside the repeated layers. It may be one of an expert's.
    Linear,
    /// The linear layers of all of a layer's experts, in one tensor.
    MergedExperts,
    /// An embedding, or a head that shares one's weight.
    Embedding,
    /// A matrix outside the repeated layers.
    Outside,
    /// A router, or a layer that a loader has a class of its own for.
    NotLinear,
    /// A linear layer that a loader cuts into several.
    CutOnLoad,
    /// A matrix whose name tells nothing.
    Unknown,
    NoMatrix,
}

fn is_number(part: &str) -> bool {
    part.parse::<usize>().is_ok()
}

/// Whether a module is inside one of a list of layers.
pub(crate) fn is_repeated(module: &str) -> bool {
    module.rsplit('.').skip(1).any(is_number)
}

/// The module in which loaders hold all of a layer's experts, if this module is in one expert.
pub(crate) fn experts_module(module: &str) -> Option<&str> {
    let (parent, inner) = module.split_once(".experts.")?;
    let is_numbered = inner.split('.').next().is_some_and(is_number);
    is_numbered.then(|| &module[..parent.len() + ".experts".len()])
}

/// The number of the expert that a module is in.
pub(crate) fn expert_number(module: &str) -> Option<usize> {
    module.split_once(".experts.")?.1.split('.').next()?.parse().ok()
}

/// The module that holds a layer's experts, if this tensor has one weight of all of them.
pub(crate) fn merged_experts_module(tensor: &Tensor) -> Option<String> {
    // DBRX stacks the rows of its experts in one matrix.
    let is_stacked = tensor.entry.shape.len() == 2 && tensor.name().contains(".experts.mlp.");
    if tensor.entry.shape.len() != 3 && !is_stacked {
        return None;
    }
    if let Some((parent, _)) = tensor.name().split_once(".experts.") {
        return Some(format!("{parent}.experts"));
    }
    // Some files leave that module's own name out.
    let (start, _) = tensor.name().split_once("moe.")?;
    Some(format!("{start}moe.experts"))
}

/// What is known of one model's layers.
pub(crate) struct Layers<'a> {
    model_type: &'a str,
    /// Whether the head shares the embedding's weight.
    is_tied: bool,
    /// Whether it is a generative language model, which alone has towers.
    has_towers: bool,
    /// Whether that language model is one module of several.
    holds_language_model: bool,
    /// The type of most of its weights.
    main_type: Option<DataType>,
    held_in_f32: Vec<&'static table::HeldInF32>,
    /// The endings of the modules that transformers cuts into several.
    cut_on_load: Vec<&'static str>,
}

impl<'a> Layers<'a> {
    pub(crate) fn of(model: &'a Model) -> Self {
        let config = model.config();
        let has_module = |names: Names| {
            model.tensors.keys().any(|name| name.split('.').any(|part| names.has(part)))
        };
        let holds_language_model = has_module(table::LANGUAGE_MODELS);
        let is_generative = match class_name(config) {
            "" => has_module(table::GENERATIVE_MODULES),
            class => table::GENERATIVE_CLASSES.matches(class),
        };
        let mut layers = Self {
            model_type: model_type(config),
            is_tied: config.get("tie_word_embeddings").and_then(Value::as_bool).unwrap_or(true),
            has_towers: is_generative || holds_language_model,
            holds_language_model,
            main_type: None,
            held_in_f32: (table::HELD_IN_F32.iter())
                .filter(|rule| has_architecture(config, rule.architectures))
                .collect(),
            cut_on_load: (table::CUT_ON_LOAD.iter())
                .filter(|rule| has_architecture(config, rule.architectures))
                .flat_map(|rule| rule.endings.iter())
                .collect(),
        };
        let linear: Vec<&Tensor> =
            model.tensors.values().filter(|tensor| layers.layer(tensor) == Layer::Linear).collect();
        // A model of sound or images may have such a word in all of its names.
        layers.has_towers &= linear.iter().any(|tensor| layers.tower(tensor.module()).is_none());
        // A small model's embedding can outweigh its layers, so those are asked first. Their
        // convolutions count too, unless the linear layers are no floats and would be outvoted.
        let has_floats = linear.iter().any(|tensor| tensor.float_type().is_some());
        let larger = model.tensors.values().filter(|x| has_floats && x.entry.shape.len() > 2);
        let plain = model.tensors.values().filter(|x| !x.leaf().contains("scale"));
        layers.main_type =
            commonest_type(linear.into_iter().chain(larger)).or_else(|| commonest_type(plain));
        layers
    }

    pub(crate) fn layer(&self, tensor: &Tensor) -> Layer {
        match tensor.weight_dims() {
            Some(_) => self.layer_named(tensor.module()),
            None if merged_experts_module(tensor).is_some() => Layer::MergedExperts,
            None => Layer::NoMatrix,
        }
    }

    fn layer_named(&self, module: &str) -> Layer {
        // A number at the end is only a place in a sequence of modules.
        let mut parts = module.rsplit('.').skip_while(|part| is_number(part));
        let leaf = parts.next().unwrap_or_default();
        let is_linear = table::LINEAR.has(leaf) || table::LINEAR_WORDS.has_word_of(leaf);
        let is_embedding = table::EMBEDDINGS.has(leaf) || table::EMBEDDING_WORDS.has_word_of(leaf);
        let is_in_router = parts.clone().next().is_some_and(|x| table::ROUTER_HOLDERS.has(x));
        if !parts.any(is_number) {
            return match table::HEADS.has(leaf) {
                true if self.is_tied => Layer::Embedding,
                false if is_embedding && !is_linear => Layer::Embedding,
                _ => Layer::Outside,
            };
        }
        if table::CONV1D.has(leaf) {
            return match self.model_type {
                known if table::WITHOUT_CONV1D.has(known) => Layer::Linear,
                known if known.contains("gpt") => Layer::NotLinear,
                _ => Layer::Unknown,
            };
        }
        match leaf {
            _ if table::NEVER_QUANTIZED.has(leaf) || is_in_router => Layer::NotLinear,
            _ if self.cut_on_load.iter().any(|end| module.ends_with(end)) => Layer::CutOnLoad,
            _ if is_linear => Layer::Linear,
            _ if is_embedding => Layer::Embedding,
            _ => Layer::Unknown,
        }
    }

    /// Whether its merged experts have a quantized format of their own.
    pub(crate) fn has_own_experts(&self) -> bool {
        table::GPT_OSS.has(self.model_type)
    }

    /// The name of the tower that a module is in.
    pub(crate) fn tower<'m>(&self, module: &'m str) -> Option<&'m str> {
        let mut parents = module.split('.').take_while(|part| !is_number(part));
        let is_beside = self.holds_language_model && module.starts_with("encoder.");
        let tower = parents.find(|part| is_beside || table::TOWER_WORDS.has_word_of(part));
        tower.filter(|_| self.has_towers)
    }

    /// Whether a float tensor must keep its precision, when the rest of the model becomes `rest` or
    /// keeps its type.
    pub(crate) fn stays_wide(&self, tensor: &Tensor, rest: Option<DataType>) -> bool {
        let (Some(own), Some(main)) = (tensor.float_type(), self.main_type) else { return false };
        let rest = rest.unwrap_or(main);
        let is_held_in_f32 = |rule: &&table::HeldInF32| {
            let applies = rest == F16 || rest == Bf16 && rule.beside == Beside::F16OrBf16;
            applies && rule.texts.iter().any(|text| tensor.name().contains(text))
        };
        own.bits() > main.bits().max(rest.bits()) || self.held_in_f32.iter().any(is_held_in_f32)
    }
}

/// The float type that has the most elements.
pub(crate) fn commonest_type<'a>(tensors: impl Iterator<Item = &'a Tensor>) -> Option<DataType> {
    let mut counts = BTreeMap::new();
    for tensor in tensors {
        if let Some(own) = tensor.float_type() {
            counts.entry(own.name()).or_insert((0, own)).0 += tensor.element_count();
        }
    }
    counts.into_values().max_by_key(|(count, _)| *count).map(|(_, own)| own)
}
