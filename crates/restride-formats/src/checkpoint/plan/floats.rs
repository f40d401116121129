//! Plans a conversion to a plain type, which decodes what is quantized.

use std::collections::{BTreeMap, BTreeSet};

use restride::DataType::{self, F8E4m3, F8E5m2};
use restride::Result;

use super::Planner;
use crate::checkpoint::Reason;
use crate::checkpoint::json::Object;
use crate::checkpoint::layers::Layers;
use crate::checkpoint::layers::fused;
use crate::checkpoint::recipe::Wish;
use crate::checkpoint::source::{Library, Tensor, looks_like_codes};
use crate::checkpoint::target::config;

impl<'a> Planner<'a, '_> {
    /// Gives the new configuration.
    pub(super) fn plan_floats(&mut self, to: DataType) -> Result<Object> {
        let (model, layers) = (self.model, Layers::of(self.model));
        let kept = self.weights_that_stay_quantized()?;
        let mut decoded = BTreeSet::new();
        for tensor in model.tensors.values() {
            self.check_is_no_code(tensor)?;
            // fp8 with no scale beside it and no quantization holds plain values.
            let is_plain_fp8 =
                |own: &DataType| matches!(own, F8E4m3 | F8E5m2) && model.quantized.is_none();
            match (
                kept.get(tensor.name()),
                tensor.float_type().or(tensor.data_type().filter(is_plain_fp8)),
            ) {
                (Some(&reason), _) => {
                    tensor.stored().iter().for_each(|part| self.copy(part, reason))
                }
                _ if tensor.bytes().is_none() => {
                    decoded.insert(tensor.module());
                    self.cast(tensor, to, None);
                }
                _ if self.patterns.leave_out(model, tensor) => self.copy(tensor, Reason::Pattern),
                (_, None) => self.copy(tensor, Reason::OtherType),
                (_, Some(from)) if from == to => self.leave(tensor, Reason::SameType),
                _ if self.stays_wide(tensor, &layers, to) => self.leave(tensor, Reason::Wide),
                _ => self.cast(tensor, to, None),
            }
        }
        for tensor in model.quantized.iter().flat_map(|own| &own.accessories) {
            match kept.is_empty() || decoded.contains(tensor.module()) {
                true => self.drop(tensor),
                false => self.copy(tensor, Reason::Pattern),
            }
        }
        let mut config = model.config().clone();
        match kept.is_empty() {
            true => config::remove_quantization(&mut config),
            false => config::ignore_too(&mut config, &decoded),
        }
        // The other libraries take the type from their caller, and warn of keys that they lack.
        if model.library == Library::Transformers {
            config::set_type(&mut config, to);
        }
        Ok(config)
    }

    /// A pattern that includes a wide tensor casts it all the same.
    fn stays_wide(&self, tensor: &Tensor, layers: &Layers<'_>, to: DataType) -> bool {
        self.patterns.wish(self.model, tensor) == Wish::None && layers.stays_wide(tensor, Some(to))
    }

    /// The quantized weights that the patterns leave out, and those that a loader fuses with one.
    fn weights_that_stay_quantized(&self) -> Result<BTreeMap<&'a str, Reason>> {
        let model = self.model;
        let coded = || model.tensors.values().filter(|tensor| tensor.coded().is_some());
        let left_out = coded().filter(|tensor| self.patterns.leave_out(model, tensor));
        let mut kept: BTreeMap<_, _> =
            left_out.map(|tensor| (tensor.name(), Reason::Pattern)).collect();
        for set in fused::sets_of_one_format(&coded().map(Tensor::module).collect()) {
            let weights = || set.iter().filter_map(|module| model.get(module, "weight"));
            let has = |wanted| weights().any(|weight| self.patterns.wish(model, weight) == wanted);
            if has(Wish::Excluded) {
                weights().for_each(|weight| _ = kept.entry(weight.name()).or_insert(Reason::Fused));
            } else if has(Wish::Included) {
                weights().for_each(|weight| _ = kept.remove(weight.name()));
            }
        }
        match kept.keys().next() {
            Some(name) if model.quantized.as_ref().is_some_and(|own| !own.can_decode_some) => {
                let problem =
                    "would stay quantized, but this format has no models that are decoded in part";
                Err(model.fault(&model.tensors[*name], problem.into(), "leave the patterns out"))
            }
            _ => Ok(kept),
        }
    }

    /// Refuses codes that will not be decoded, since their scales would be cast or lose their meaning.
    pub(super) fn check_is_no_code(&self, tensor: &Tensor) -> Result<()> {
        if !looks_like_codes(self.model, tensor) {
            return Ok(());
        }
        let problem = "is quantized, in a way that no config.json beside it describes as decodable";
        Err(self.model.fault(tensor, problem.into(), "start from the unquantized model"))
    }
}
