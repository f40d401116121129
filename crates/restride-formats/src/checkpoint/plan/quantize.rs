//! Plans a conversion to a quantized format.

use std::collections::{BTreeMap, BTreeSet};

use restride::{Error, ErrorKind, Result};

use super::{Action, Change, Planner};
use crate::checkpoint::config::{self, Claims};
use crate::checkpoint::json::Object;
use crate::checkpoint::layers::fused;
use crate::checkpoint::layers::{Layer, Layers, experts_module};
use crate::checkpoint::loaders::support::Traits;
use crate::checkpoint::loaders::table::ADAPTER_CONFIGURATION;
use crate::checkpoint::packing::Packing;
use crate::checkpoint::recipe::{Choice, Recipe, Wish};
use crate::checkpoint::source::{CONFIG, Library, Quantization, SENTENCE_MODULES, Source, Tensor};
use crate::checkpoint::{Format, Reason, Support, Verdict};
use crate::file::invalid;

impl<'a> Planner<'a, '_> {
    /// Gives the new configuration.
    pub(super) fn plan_quantization(&mut self, source: &Source) -> Result<Object> {
        self.check_can_be_quantized(source)?;
        let (model, format) = (self.model, self.conversion.format);
        let layers = Layers::of(model);
        let recipe = Recipe::new(self.conversion, model, &layers, self.patterns)?;
        let quantized = || recipe.choices.values().filter(|choice| choice.reason.is_none());
        let experts = || {
            let matrices = recipe.choices.values().filter(|choice| choice.layer != Layer::NoMatrix);
            matrices.filter(|choice| experts_module(choice.tensor.module()).is_some())
        };
        let traits = Traits {
            config: model.config(),
            format,
            group_size: recipe.group_size,
            has_quantized_experts: experts().any(|choice| choice.reason.is_none()),
            has_skipped_experts: experts().any(|choice| choice.reason.is_some()),
            has_skipped_layers: recipe.linear_weights.quantized != recipe.linear_weights.all,
            has_untried_layers: quantized().any(|choice| {
                choice.layer == Layer::Unknown || layers.tower(choice.tensor.module()).is_some()
            }),
            is_for_sentence_transformers: source.carries(SENTENCE_MODULES),
            has_adapter: source.carries(ADAPTER_CONFIGURATION),
        };
        let verdicts = traits.verdicts();
        self.check_has_a_loader(&verdicts)?;
        let shared_scales = match format {
            Format::Nvfp4 => self.shared_scales(quantized().map(|x| x.tensor.module()).collect()),
            _ => BTreeMap::new(),
        };
        for choice in recipe.choices.values() {
            match choice.reason {
                Some(reason) => self.pass_over(choice, reason, &layers),
                None => {
                    let scaled_with = shared_scales.get(choice.tensor.module()).cloned();
                    self.quantize(
                        choice.tensor,
                        recipe.group_size,
                        scaled_with.unwrap_or_default(),
                    )?;
                }
            }
        }
        let config = config::quantized(&traits, &Claims::of(&recipe, &layers), &verdicts);
        self.report.group_size = recipe.group_size;
        self.report.suggested_group_size = recipe.suggested_group_size;
        self.report.linear_weights = Some(recipe.linear_weights);
        self.report.loaders = verdicts;
        Ok(config)
    }

    fn check_can_be_quantized(&self, source: &Source) -> Result<()> {
        let model = self.model;
        let format = self.conversion.format;
        let problem = match model.library {
            _ if source.is_pipeline() => {
                format!("is a diffusers pipeline, and diffusers does not load {format}")
            }
            _ if model.is_in_subfolder() => {
                let problem = "has its models in subfolders, and only one is quantized at a time";
                let fix = format!("convert {} by itself, or all to f16 or bf16", model.name());
                return Err(Error::new(
                    ErrorKind::InvalidArgument,
                    source.path.display(),
                    problem,
                    fix,
                ));
            }
            Library::Diffusers => {
                format!("is a diffusers model, and diffusers does not load {format}")
            }
            Library::Timm => format!("is a timm model, and timm does not load {format}"),
            Library::Peft => format!("is a PEFT adapter, and PEFT does not load {format}"),
            Library::None => format!(
                "has no model.safetensors with a {CONFIG}, which transformers and vLLM need to load {format}"
            ),
            Library::Transformers if Quantization::of(model)?.is_some() => {
                let fix = "start from the unquantized model, or convert this one to bf16 first";
                return Err(invalid(&model.folder.join(CONFIG), "is of a quantized model", fix));
            }
            Library::Transformers => {
                return model.tensors.values().try_for_each(|tensor| self.check_is_no_code(tensor));
            }
        };
        let fix = "convert it to f32, f16 or bf16";
        Err(Error::new(ErrorKind::InvalidArgument, source.path.display(), problem, fix))
    }

    fn check_has_a_loader(&self, verdicts: &[Verdict]) -> Result<()> {
        if verdicts.iter().any(|verdict| !matches!(verdict.support, Support::Refuses { .. })) {
            return Ok(());
        }
        let format = self.conversion.format;
        let refusals: Vec<String> = verdicts.iter().map(Verdict::to_string).collect();
        let problem = format!("would have no loader in {format}: {}", refusals.join("; "));
        let fix = "use another scheme or group size, or convert it to f16 or bf16";
        Err(Error::new(ErrorKind::InvalidArgument, self.model.name(), problem, fix))
    }

    /// For each of these modules, the weights that share its global scale. vLLM keeps one for a
    /// fused layer, and does not adjust the other scales to it.
    fn shared_scales(&self, modules: BTreeSet<&'a str>) -> BTreeMap<&'a str, Vec<&'a Tensor>> {
        let model = self.model;
        let weights = |set: &[&str]| set.iter().filter_map(|x| model.get(x, "weight")).collect();
        let mut shared: BTreeMap<_, Vec<_>> = modules.iter().map(|&x| (x, weights(&[x]))).collect();
        for layer in fused::layers(&modules) {
            shared.extend(layer.members.iter().map(|&module| (module, weights(&layer.members))));
        }
        shared
    }

    fn quantize(
        &mut self,
        tensor: &'a Tensor,
        group_size: Option<usize>,
        scaled_with: Vec<&'a Tensor>,
    ) -> Result<()> {
        let format = self.conversion.format;
        let (Some(dims), Some(source_type)) = (tensor.weight_dims(), tensor.float_type()) else {
            return Err(Error::internal(tensor.name(), "was chosen, but is no matrix of floats"));
        };
        let columns = group_size.unwrap_or(dims[1]);
        let group = [if format == Format::Fp8Block { columns } else { 1 }, columns];
        let packing = Packing { format, dims, group, source_type };
        let outputs = packing.entries(tensor.module());
        let change = Change { name: tensor.name().into(), format, not_quantized: None };
        self.convert(tensor, Action::Quantize { packing, scaled_with }, outputs, change);
        Ok(())
    }

    /// Plans a tensor that is not quantized. Some formats still change its type.
    fn pass_over(&mut self, choice: &Choice<'a>, reason: Reason, layers: &Layers<'_>) {
        let (tensor, rest) = (choice.tensor, self.conversion.format.float_type());
        match (tensor.float_type(), rest) {
            _ if choice.wish == Wish::Excluded => self.copy(tensor, reason),
            (Some(from), Some(to)) if from != to && !layers.stays_wide(tensor, rest) => {
                self.cast(tensor, from, to, Some(reason));
            }
            _ => self.leave(tensor, reason),
        }
    }
}
