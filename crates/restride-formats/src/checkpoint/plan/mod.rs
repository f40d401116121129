//! Decides, from the headers, what becomes of each tensor.

mod floats;
mod quantize;

use std::collections::BTreeSet;

use restride::{DataType, Result};

use super::json::Object;
use super::packing::Packing;
use super::recipe::Patterns;
use super::source::{Model, QuantizedWeight, Source, Tensor};
use super::{Conversion, Converted, Format, LeftAlone, Reason, Report};
use crate::safetensors::{Entry, dtype};

pub(super) enum Action<'a> {
    Copy,
    /// From one float type to another, or to the same, which checks the values.
    Cast {
        from: DataType,
        to: DataType,
    },
    Decode {
        weight: QuantizedWeight<'a>,
        to: DataType,
    },
    Quantize {
        packing: Packing,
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
    pub(super) fn new(conversion: &Conversion, source: &'a Source) -> Result<Self> {
        conversion.format.group_size(conversion.group_size)?;
        let patterns = Patterns::new(conversion, source)?;
        let mut report = Report {
            carried_files: source.carried_files.iter().map(|file| file.path.clone()).collect(),
            skipped_files: source.skipped_files.clone(),
            ..Report::default()
        };
        let mut models = Vec::new();
        for model in &source.models {
            let mut planner = Planner {
                conversion,
                patterns: &patterns,
                model,
                steps: vec![],
                report: &mut report,
            };
            let config = match conversion.format.float_type() {
                Some(to) if !conversion.format.is_quantized() => planner.plan_floats(to)?,
                _ => planner.plan_quantization(source)?,
            };
            models.push(planner.finish(config)?);
        }
        Ok(Self { models, report })
    }
}

/// Plans one model.
struct Planner<'a, 'b> {
    conversion: &'b Conversion,
    patterns: &'b Patterns,
    model: &'a Model,
    steps: Vec<Step<'a>>,
    report: &'b mut Report,
}

/// How a tensor that changes is reported.
struct Change {
    /// Its name in a model that is not quantized.
    name: String,
    format: Format,
    not_quantized: Option<Reason>,
}

impl<'a> Planner<'a, '_> {
    fn convert(
        &mut self,
        tensor: &'a Tensor,
        action: Action<'a>,
        outputs: Vec<Entry>,
        change: Change,
    ) {
        let converted = Some(self.report.converted.len());
        self.report.converted.push(Converted {
            name: self.model.full_name(&change.name),
            format: change.format,
            not_quantized: change.not_quantized,
            relative_error: None,
        });
        self.steps.push(Step { tensor, action, outputs, converted });
    }

    fn cast(&mut self, tensor: &'a Tensor, from: DataType, to: DataType, reason: Option<Reason>) {
        let output = float_entry(tensor.name(), to, &tensor.entry.shape);
        let change =
            Change { name: tensor.name().into(), format: Format::plain(to), not_quantized: reason };
        self.convert(tensor, Action::Cast { from, to }, vec![output], change);
    }

    /// Keeps a tensor's bytes, and checks its values if they are floats.
    fn leave(&mut self, tensor: &'a Tensor, reason: Reason) {
        let check = tensor.float_type().map(|own| Action::Cast { from: own, to: own });
        self.keep_bytes(tensor, reason, check.unwrap_or(Action::Copy));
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

    fn finish(self, config: Object) -> Result<ModelPlan<'a>> {
        let Self { model, steps, report, .. } = self;
        let mut names = BTreeSet::new();
        for step in &steps {
            if let Some(entry) = step.outputs.iter().find(|entry| !names.insert(&entry.name)) {
                let problem = format!("would be a second {}", entry.name);
                return Err(model.fault(step.tensor, problem, "start from the unquantized model"));
            }
        }
        let sizes = model.tensors.values().map(|tensor| tensor.entry.size_in_bytes() as u64);
        report.bytes_before += sizes.sum::<u64>();
        report.bytes_after += steps.iter().map(Step::output_bytes).sum::<u64>();
        Ok(ModelPlan { model, steps, config })
    }
}

fn float_entry(name: &str, data_type: DataType, shape: &[usize]) -> Entry {
    let dtype = dtype(data_type).expect("safetensors has each plain format's type");
    Entry { name: name.to_owned(), dtype, shape: shape.to_owned() }
}
