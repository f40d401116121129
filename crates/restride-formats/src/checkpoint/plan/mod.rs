//! Decides, from the headers, what becomes of each tensor.

mod floats;
mod quantize;

use std::collections::BTreeSet;

use restride::{DataType, Result};

use super::arithmetic::array::Array;
use super::arithmetic::packing::Packing;
use super::json::Object;
use super::recipe::{Container, Orders, Patterns};
use super::source::{Model, Source, Tensor};
use super::{Converted, Format, LeftAlone, Origin, Reason, Report};
use crate::safetensors::{Entry, float_entry};

pub(super) enum Action<'a> {
    Copy,
    /// To a float type. That may be the tensor's own, which checks its values.
    Cast(DataType),
    Pack {
        packing: Packing,
        container: Container,
        way: Way<'a>,
    },
}

/// How a weight gets its codes.
pub(super) enum Way<'a> {
    /// It keeps those that it has.
    Repack,
    Quantize {
        searches: bool,
        /// The importance of each matrix's columns, or nothing.
        importance: Vec<Array>,
        /// The weights that share its global scale, if the format has one. It is among them.
        scaled_with: Vec<&'a Tensor>,
    },
}

/// The work on one tensor of the source.
pub(super) struct Step<'a> {
    pub(super) tensor: &'a Tensor,
    pub(super) action: Action<'a>,
    pub(super) outputs: Vec<Entry>,
    /// Its place in [`Report::converted`].
    pub(super) converted: Option<usize>,
}

impl Step<'_> {
    pub(super) fn output_bytes(&self) -> u64 {
        self.outputs.iter().map(|entry| entry.size_in_bytes() as u64).sum()
    }
}

pub(super) struct ModelPlan<'a> {
    pub(super) model: &'a Model,
    pub(super) steps: Vec<Step<'a>>,
    pub(super) config: Object,
}

pub(super) struct Plan<'a> {
    pub(super) models: Vec<ModelPlan<'a>>,
    pub(super) report: Report,
}

impl<'a> Plan<'a> {
    pub(super) fn new(orders: &Orders, patterns: &Patterns, source: &'a Source) -> Result<Self> {
        orders.check()?;
        let mut report = Report {
            carried_files: source.carried_files.iter().map(|file| file.path.clone()).collect(),
            skipped_files: source.skipped_files.clone(),
            ..Report::default()
        };
        let mut models = Vec::new();
        for model in &source.models {
            let mut planner =
                Planner { orders, patterns, model, steps: vec![], report: &mut report };
            let config = match orders.format.float_type() {
                Some(to) if !orders.format.is_quantized() => planner.plan_floats(to)?,
                _ => planner.plan_quantization(source)?,
            };
            models.push(planner.finish(config)?);
        }
        Ok(Self { models, report })
    }
}

/// Plans one model.
struct Planner<'a, 'b> {
    orders: &'b Orders,
    patterns: &'b Patterns,
    model: &'a Model,
    steps: Vec<Step<'a>>,
    report: &'b mut Report,
}

impl<'a> Planner<'a, '_> {
    fn convert(
        &mut self,
        tensor: &'a Tensor,
        action: Action<'a>,
        outputs: Vec<Entry>,
        format: Format,
    ) -> &mut Converted {
        let converted = Converted {
            name: self.model.full_name(tensor.name()),
            format,
            not_quantized: None,
            origin: match &action {
                Action::Pack { way: Way::Repack, .. } => Origin::Repacked,
                _ if tensor.coded().is_some() => Origin::Decoded,
                _ => Origin::Floats,
            },
            has_importance: matches!(&action,
                Action::Pack { way: Way::Quantize { importance, .. }, .. } if !importance.is_empty()),
            is_fallback: false,
            relative_error: None,
        };
        let at = self.report.converted.len();
        self.steps.push(Step { tensor, action, outputs, converted: Some(at) });
        self.report.converted.push(converted);
        &mut self.report.converted[at]
    }

    fn cast(&mut self, tensor: &'a Tensor, to: DataType, not_quantized: Option<Reason>) {
        let output = float_entry(tensor.name(), to, &tensor.entry.shape);
        self.convert(tensor, Action::Cast(to), vec![output], Format::plain(to)).not_quantized =
            not_quantized;
    }

    /// Keeps a tensor's bytes, and checks its values if they are floats.
    fn leave(&mut self, tensor: &'a Tensor, reason: Reason) {
        self.keep_bytes(tensor, reason, tensor.float_type().map_or(Action::Copy, Action::Cast));
    }

    /// Keeps a tensor's bytes, whatever they are.
    fn copy(&mut self, tensor: &'a Tensor, reason: Reason) {
        self.keep_bytes(tensor, reason, Action::Copy);
    }

    fn keep_bytes(&mut self, tensor: &'a Tensor, reason: Reason, action: Action<'a>) {
        let name = self.model.full_name(tensor.name());
        self.report.left_alone.push(LeftAlone { name, reason });
        let outputs = vec![tensor.entry.clone()];
        self.steps.push(Step { tensor, action, outputs, converted: None });
    }

    /// Notes a tensor of the source that the output has no use for.
    fn drop(&mut self, tensor: &Tensor) {
        self.report.dropped_tensors.push(self.model.full_name(tensor.name()));
    }

    fn finish(self, config: Object) -> Result<ModelPlan<'a>> {
        let Self { model, steps, report, .. } = self;
        let mut names = BTreeSet::new();
        for step in &steps {
            if let Some(entry) = step.outputs.iter().find(|entry| !names.insert(&entry.name)) {
                let problem = format!("would be a second {}", entry.name);
                return Err(model.fault(step.tensor, problem, "start from the unquantized model"));
            }
        }
        report.bytes_before += model.stored_bytes;
        report.bytes_after += steps.iter().map(Step::output_bytes).sum::<u64>();
        Ok(ModelPlan { model, steps, config })
    }
}
