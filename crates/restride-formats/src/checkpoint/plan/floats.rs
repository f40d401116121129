//! Plans a conversion to a plain type, which decodes what is quantized.

use std::collections::{BTreeMap, BTreeSet};

use restride::DataType::{self, F8E4m3, F8E5m2};
use restride::Result;

use super::{Action, Change, Planner, float_entry};
use crate::checkpoint::json::Object;
use crate::checkpoint::layers::Layers;
use crate::checkpoint::layers::fused;
use crate::checkpoint::recipe::Wish;
use crate::checkpoint::source::{Library, Quantization, QuantizedWeight, Tensor, looks_like_codes};
use crate::checkpoint::{Format, Reason, config};

impl<'a> Planner<'a, '_> {
    /// Gives the new configuration.
    pub(super) fn plan_floats(&mut self, to: DataType) -> Result<Object> {
        let model = self.model;
        let quantization = Quantization::of(model)?;
        let mut weights = BTreeMap::new();
        if let Some(quantization) = &quantization {
            for tensor in model.tensors.values() {
                let weight = QuantizedWeight::find(model, tensor, quantization)?;
                weights.extend(weight.map(|weight| (tensor.module(), weight)));
            }
        }
        let parts = weights.values().flat_map(|weight| &weight.tensors).map(|part| part.name());
        let parts: BTreeSet<&str> = parts.collect();
        let kept = self.modules_that_stay_quantized(&weights);
        let decoded: BTreeSet<&str> =
            weights.keys().copied().filter(|module| !kept.contains_key(module)).collect();
        for (module, weight) in weights {
            match kept.get(module) {
                Some(&reason) => weight.tensors.iter().for_each(|part| self.copy(part, reason)),
                None => self.decode(weight, to),
            }
        }
        let layers = Layers::of(model);
        for tensor in model.tensors.values().filter(|tensor| !parts.contains(tensor.name())) {
            self.check_is_no_code(tensor)?;
            if quantization.as_ref().is_some_and(|quantization| quantization.declares(tensor)) {
                match kept.is_empty() || decoded.contains(tensor.module()) {
                    true => self.report.dropped_tensors.push(model.full_name(tensor.name())),
                    false => self.copy(tensor, Reason::Pattern),
                }
                continue;
            }
            // fp8 with no scale beside it and no quantization holds plain values.
            let plain_fp8 = tensor
                .data_type()
                .filter(|own| matches!(own, F8E4m3 | F8E5m2) && quantization.is_none());
            match tensor.float_type().or(plain_fp8) {
                _ if self.is_left_out(tensor.name()) => self.copy(tensor, Reason::Pattern),
                None => self.copy(tensor, Reason::OtherType),
                Some(from) if from == to => self.leave(tensor, Reason::SameType),
                Some(_) if self.stays_wide(tensor, &layers, to) => self.leave(tensor, Reason::Wide),
                Some(from) => self.cast(tensor, from, to, None),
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

    fn is_left_out(&self, tensor: &str) -> bool {
        let wish = self.patterns.wish(&self.model.full_name(tensor));
        matches!(wish, Wish::Excluded | Wish::NotIncluded)
    }

    /// A pattern that includes a wide tensor casts it all the same.
    fn stays_wide(&self, tensor: &Tensor, layers: &Layers<'_>, to: DataType) -> bool {
        let wish = self.patterns.wish(&self.model.full_name(tensor.name()));
        wish == Wish::None && layers.stays_wide(tensor, Some(to))
    }

    /// The quantized modules that the patterns leave out, and those that a loader fuses with one.
    fn modules_that_stay_quantized(
        &self,
        weights: &BTreeMap<&'a str, QuantizedWeight<'a>>,
    ) -> BTreeMap<&'a str, Reason> {
        let mut kept = BTreeMap::new();
        let wish =
            |module: &str| self.patterns.wish(&self.model.full_name(&format!("{module}.weight")));
        let modules: BTreeSet<&str> = weights.keys().copied().collect();
        for &module in &modules {
            if matches!(wish(module), Wish::Excluded | Wish::NotIncluded) {
                kept.insert(module, Reason::Pattern);
            }
        }
        for set in fused::sets_of_one_format(&modules) {
            let has = |wanted| set.iter().any(|module| wish(module) == wanted);
            if has(Wish::Excluded) {
                set.iter().for_each(|module| _ = kept.entry(*module).or_insert(Reason::Fused));
            } else if has(Wish::Included) {
                set.iter().for_each(|module| _ = kept.remove(module));
            }
        }
        kept
    }

    fn decode(&mut self, weight: QuantizedWeight<'a>, to: DataType) {
        let codes = weight.tensors[0];
        let name = format!("{}.weight", codes.module());
        let output = float_entry(&name, to, &weight.dims);
        let change = Change { name, format: Format::plain(to), not_quantized: None };
        self.convert(codes, Action::Decode { weight, to }, vec![output], change);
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
