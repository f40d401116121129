//! Tells which loaders take a quantized model, and how.

use super::table::{self, Case, Condition};
use super::{class_name, has_architecture, model_type};
use crate::checkpoint::json::Object;
use crate::checkpoint::recipe::Container;
use crate::checkpoint::{Format, Loader, Support, Verdict};

/// What decides whether a loader takes a quantized model.
pub(crate) struct Traits<'a> {
    pub(crate) config: &'a Object,
    pub(crate) container: Container,
    /// One for each scheme that the model has.
    pub(crate) usages: Vec<Usage>,
    /// Whether some experts that have weights of their own are left alone.
    pub(crate) has_skipped_experts: bool,
    /// Whether some that share one tensor are.
    pub(crate) has_merged_experts: bool,
    pub(crate) has_skipped_layers: bool,
    /// Whether a pattern included a tower, or a weight whose name tells nothing.
    pub(crate) has_untried_layers: bool,
    pub(crate) has_quantized_head: bool,
    pub(crate) is_for_sentence_transformers: bool,
    /// PEFT reads the weights of the layers that it adapts, and needs floats there.
    pub(crate) has_adapter: bool,
}

/// What one scheme is used for.
pub(crate) struct Usage {
    pub(crate) format: Format,
    pub(crate) group_size: Option<usize>,
    /// Whether experts have it, each with weights of its own.
    pub(crate) has_experts: bool,
    pub(crate) has_other_layers: bool,
}

impl Traits<'_> {
    pub(crate) fn verdicts(&self) -> Vec<Verdict> {
        if self.container == Container::GptOss {
            let takes =
                |loader| Verdict { loader, support: Support::Takes, knows_architecture: true };
            return vec![takes(Loader::Transformers), takes(Loader::Vllm)];
        }
        let model_type = model_type(self.config);
        let swept = [table::RUN_FROM_CODES, table::RUN_FROM_BLOCK_CODES, table::RUN_DECODED];
        let transformers = Verdict {
            loader: Loader::Transformers,
            support: self.refusal(Loader::Transformers).unwrap_or(match self.runs_from_codes() {
                true => Support::Takes,
                false => Support::Decodes,
            }),
            knows_architecture: swept.iter().any(|list| list.has(model_type)),
        };
        let vllm = Verdict {
            loader: Loader::Vllm,
            support: self.refusal(Loader::Vllm).unwrap_or(Support::Takes),
            knows_architecture: table::SERVED_BY_VLLM.has(model_type),
        };
        vec![transformers, vllm]
    }

    /// Whether transformers decodes the experts as it loads them, and joins them into one tensor.
    fn joins_experts(&self) -> bool {
        !has_architecture(self.config, table::EXPERTS_KEPT_APART)
    }

    fn is(&self, case: &Case) -> bool {
        let schemes_of =
            |is_in: &dyn Fn(&Usage) -> bool| self.usages.iter().filter(|own| is_in(own)).count();
        let joins = self.joins_experts();
        let holds = |usage: &Usage, condition: &Condition| match condition {
            Condition::Experts => usage.has_experts && joins,
            Condition::ExpertsApart => usage.has_experts && !joins,
            Condition::SkippedExperts => self.has_skipped_experts,
            Condition::MergedExperts => self.has_merged_experts,
            Condition::MixedExperts => joins && schemes_of(&|own| own.has_experts) > 1,
            Condition::DecodedMix => {
                schemes_of(&|own| own.has_other_layers || !joins) > 1 && !self.runs_from_codes()
            }
            Condition::SkippedLayers => self.has_skipped_layers,
            Condition::QuantizedHead => self.has_quantized_head,
            Condition::GroupsBut(sizes) => usage.group_size.is_some_and(|x| !sizes.contains(&x)),
            Condition::Architecture(types) => has_architecture(self.config, *types),
        };
        let mut usages = self.usages.iter().filter(|usage| case.formats.contains(&usage.format));
        usages.any(|usage| case.conditions.iter().all(|condition| holds(usage, condition)))
    }

    fn refusal(&self, loader: Loader) -> Option<Support> {
        let limit = table::LIMITS.iter().find(|x| x.loader == loader && self.is(&x.case));
        limit.map(|limit| Support::Refuses { cause: limit.cause })
    }

    /// Whether transformers has to be told that the model's experts are fp8, although they are not.
    ///
    /// It decodes experts either as fp8 or as packed integers. Its way for fp8 is code times scale,
    /// which is right for int8 too, and which passes on a tensor that has no scale.
    pub(crate) fn needs_experts_as_fp8(&self) -> bool {
        let of_experts = self.usages.iter().find(|usage| usage.has_experts);
        match of_experts.unwrap_or(&self.usages[0]).format {
            _ if !self.joins_experts() || self.container != Container::CompressedTensors => false,
            Format::Fp8 if of_experts.is_some() || self.usages.len() == 1 => false,
            Format::Int8 if of_experts.is_some() => true,
            _ => {
                self.has_skipped_experts || has_architecture(self.config, table::DECODED_AS_EXPERTS)
            }
        }
    }

    /// Whether transformers is known to run the model without decoding it as it loads.
    ///
    /// Decoding goes by the tensors' own names and is right for nearly any model. Running from codes goes
    /// by the loader's names for its modules, and where those differ it computes with bare codes.
    fn runs_from_codes(&self) -> bool {
        if table::NEVER_DECODED.iter().any(|case| self.is(case)) {
            return true;
        }
        let is_block = self.container == Container::FineGrainedFp8;
        let can = |model_type: &str| {
            table::RUN_FROM_CODES.has(model_type)
                || is_block && table::RUN_FROM_BLOCK_CODES.has(model_type)
        };
        // A model with towers can be built around any language model.
        let language_model = self.config.get("text_config").and_then(|inner| inner.as_object());
        let cannot = |inner: &Object| table::RUN_DECODED.has(model_type(inner));
        let class = class_name(self.config);
        let passes_hook_by = self.is_for_sentence_transformers
            || table::ENCODER_CLASSES.matches(class) && !table::GENERATIVE_CLASSES.matches(class);
        can(model_type(self.config))
            && !language_model.is_some_and(cannot)
            && !self.has_untried_layers
            && !self.has_adapter
            && (is_block || !passes_hook_by)
    }
}

/// Whether a loader gives a module's rows the zero points of other rows, so that all must have the same.
pub(crate) fn loses_zero_points(config: &Object, module: &str) -> bool {
    let layer = module.rsplit('.').next().unwrap_or_default();
    has_architecture(config, table::REORDERED_BY_VLLM) && table::REORDERED_LAYERS.has(layer)
}
