//! Plans a conversion to a quantized format.

use std::collections::{BTreeMap, BTreeSet};

use restride::{DataType, Engine, Error, ErrorKind, Result};

use super::{Action, Planner, Way};
use crate::checkpoint::arithmetic::Calculator;
use crate::checkpoint::arithmetic::packing::Packing;
use crate::checkpoint::format::{GroupSizes, Offsets};
use crate::checkpoint::json::Object;
use crate::checkpoint::layers::fused;
use crate::checkpoint::layers::{Layer, Layers, experts_module};
use crate::checkpoint::loaders::support::{Traits, Usage, loses_zero_points};
use crate::checkpoint::loaders::table::ADAPTER_CONFIGURATION;
use crate::checkpoint::recipe::{Choice, ImportanceMatrix, Importances, Recipe, Wish};
use crate::checkpoint::source::{CONFIG, Library, SENTENCE_MODULES, Source, Tensor};
use crate::checkpoint::target::config::{self, Claims};
use crate::checkpoint::target::tensors;
use crate::checkpoint::{Reason, Support, Verdict};

/// What planning one weight needs to know of the whole model.
struct Context<'a, 'r> {
    recipe: &'r Recipe<'a>,
    /// See [`Recipe::float_type`].
    float_type: Option<DataType>,
    /// For each module whose scheme has a global scale, the weights that share it.
    shared_scales: BTreeMap<&'a str, Vec<&'a Tensor>>,
    importances: Importances<'a>,
    host: Calculator,
}

impl<'a> Planner<'a, '_> {
    /// Gives the new configuration.
    pub(super) fn plan_quantization(&mut self, source: &Source) -> Result<Object> {
        self.check_can_be_quantized(source)?;
        let (model, layers) = (self.model, Layers::of(self.model));
        let recipe = Recipe::new(self.orders, model, &layers, self.patterns)?;
        let traits = self.traits(source, &recipe, &layers);
        let verdicts = traits.verdicts();
        self.check_has_a_loader(&verdicts)?;
        let matrix =
            self.orders.importance_matrix.as_deref().map(ImportanceMatrix::open).transpose()?;
        let mut context = Context {
            recipe: &recipe,
            float_type: recipe.float_type(),
            shared_scales: self.shared_scales(&recipe),
            importances: matrix
                .map(|own| own.apply_to(model, &layers))
                .transpose()?
                .unwrap_or_default(),
            host: Calculator::new(Engine::cpu()),
        };
        for choice in recipe.choices.values() {
            match choice.reason {
                Some(reason) => self.pass_over(choice, reason, &layers, context.float_type),
                None => self.pack(choice, &mut context)?,
            }
        }
        model
            .quantized
            .iter()
            .flat_map(|own| &own.accessories)
            .for_each(|tensor| self.drop(tensor));

        let mut config = config::quantized(&traits, &Claims::of(&recipe, &layers), &verdicts);
        if let Some(float_type) =
            context.float_type.or(model.quantized.as_ref().map(|own| own.float_type))
        {
            config::set_type(&mut config, float_type);
        }
        self.report.group_size = recipe.group_sizes[&self.orders.format];
        self.report.suggested_group_size = recipe.suggested_group_size;
        self.report.linear_weights = Some(recipe.linear_weights);
        self.report.loaders = verdicts;
        Ok(config)
    }

    fn traits(&self, source: &Source, recipe: &Recipe<'_>, layers: &Layers<'_>) -> Traits<'a> {
        let is_expert = |choice: &Choice<'_>| experts_module(choice.tensor.module()).is_some();
        let usage = |(&format, &group_size)| {
            let mut own = recipe.quantized().filter(|choice| choice.format == format);
            let (has_experts, has_other_layers) =
                (own.clone().any(is_expert), own.any(|x| !is_expert(x)));
            (has_experts || has_other_layers).then_some(Usage {
                format,
                group_size,
                has_experts,
                has_other_layers,
            })
        };
        let mut left =
            recipe.choices.values().filter(|x| x.reason.is_some() && x.layer != Layer::NoMatrix);
        Traits {
            config: self.model.config(),
            container: recipe.container,
            usages: recipe.group_sizes.iter().filter_map(usage).collect(),
            has_skipped_experts: left.clone().any(is_expert),
            has_merged_experts: left.any(|choice| choice.layer == Layer::MergedExperts),
            has_skipped_layers: recipe.linear_weights.quantized != recipe.linear_weights.all,
            has_untried_layers: recipe.quantized().any(|choice| {
                choice.layer == Layer::Unknown || layers.tower(choice.tensor.module()).is_some()
            }),
            has_quantized_head: recipe.quantized().any(|x| x.tensor.module().ends_with("lm_head")),
            is_for_sentence_transformers: source.carries(SENTENCE_MODULES),
            has_adapter: source.carries(ADAPTER_CONFIGURATION),
        }
    }

    fn check_can_be_quantized(&self, source: &Source) -> Result<()> {
        let model = self.model;
        let format = self.orders.format;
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
        let format = self.orders.format;
        let refusals: Vec<String> = verdicts.iter().map(Verdict::to_string).collect();
        let problem = format!("would have no loader in {format}: {}", refusals.join("; "));
        let fix = "use another scheme or group size, or convert it to f16 or bf16";
        Err(Error::new(ErrorKind::InvalidArgument, self.model.name(), problem, fix))
    }

    /// vLLM keeps one global scale for a fused layer, and does not adjust the other scales to it.
    fn shared_scales(&self, recipe: &Recipe<'a>) -> BTreeMap<&'a str, Vec<&'a Tensor>> {
        let has_one =
            |choice: &&Choice<'a>| choice.format.coding().is_some_and(|own| own.has_global_scale);
        let modules: BTreeSet<&str> =
            recipe.quantized().filter(has_one).map(|x| x.tensor.module()).collect();
        let model = self.model;
        let weights = |set: &[&str]| set.iter().filter_map(|x| model.get(x, "weight")).collect();
        let mut shared: BTreeMap<_, Vec<_>> = modules.iter().map(|&x| (x, weights(&[x]))).collect();
        for layer in fused::layers(&modules) {
            shared.extend(layer.members.iter().map(|&module| (module, weights(&layer.members))));
        }
        shared
    }

    fn pack(&mut self, choice: &Choice<'a>, context: &mut Context<'a, '_>) -> Result<()> {
        let (Choice { tensor, format, .. }, container) = (*choice, context.recipe.container);
        let (Some(coding), Some(own_type)) = (format.coding(), tensor.float_type()) else {
            return Err(Error::internal(
                tensor.name(),
                "was chosen, but has no floats or no scheme",
            ));
        };
        let first = tensors::sheets(container, tensor)?.swap_remove(0).matrix;
        let columns = context.recipe.group_sizes[&format].unwrap_or(first.dims()[1]);
        let mut packing = Packing {
            coding,
            group: [
                if matches!(coding.groups, GroupSizes::Blocks(_)) { columns } else { 1 },
                columns,
            ],
            scale_type: coding.scales.or(context.float_type).unwrap_or(own_type),
            offsets: match coding.offsets {
                Offsets::Own if loses_zero_points(self.model.config(), tensor.module()) => {
                    Offsets::Middle
                }
                own => own,
            },
        };
        let scaled_with = context.shared_scales.remove(tensor.module()).unwrap_or_default();
        let global_scale = |weight: &Tensor| weight.coded()?.scaling.as_ref()?.global_scale;
        let shares_its_scale =
            scaled_with.iter().all(|other| global_scale(other) == global_scale(tensor));
        let way = match packing.for_repacking(&context.host, &first)?.filter(|_| shares_its_scale) {
            Some(own) => {
                packing = own;
                Way::Repack
            }
            None => {
                let searches = self.orders.searches && format.searches();
                let importance = context.importances.remove(tensor.name()).filter(|_| searches);
                Way::Quantize { searches, importance: importance.unwrap_or_default(), scaled_with }
            }
        };
        let outputs = tensors::entries(container, &packing, tensor);
        self.convert(tensor, Action::Pack { packing, container, way }, outputs, format);
        Ok(())
    }

    /// Plans a tensor that is not quantized. `rest` is the type that such tensors get, if any.
    fn pass_over(
        &mut self,
        choice: &Choice<'a>,
        reason: Reason,
        layers: &Layers<'_>,
        rest: Option<DataType>,
    ) {
        let tensor = choice.tensor;
        match (tensor.float_type(), rest) {
            (Some(own), _) if tensor.bytes().is_none() => {
                self.cast(tensor, rest.unwrap_or(own), Some(reason))
            }
            _ if choice.wish == Wish::Excluded => self.copy(tensor, reason),
            (Some(from), Some(to)) if from != to && !layers.stays_wide(tensor, rest) => {
                self.cast(tensor, to, Some(reason));
            }
            _ => self.leave(tensor, reason),
        }
    }
}
