//! Decides, from the headers, what becomes of each tensor.

use std::collections::BTreeSet;

use restride::DataType::{self, Bf16, F16, F32, F64};
use restride::Result;

use super::chooser::{Chooser, matrix};
use super::config::{self, Quantization};
use super::json::Object;
use super::layers;
use super::model::{CONFIG, Model, Source};
use super::packing::{PACKED, Packing};
use super::patterns::Patterns;
use super::stored::{PARAMETERS, Stored};
use super::{Conversion, Converted, LeftAlone, Reason, Report};
use crate::file::invalid;
use crate::safetensors::{Entry, dtype};

/// The ends of the names of parameters for activations and for the KV cache.
const OF_ACTIVATIONS: &str = "activation_scale input_scale input_global_scale input_zero_point \
    output_scale output_zero_point q_scale k_scale v_scale";

pub(super) enum Action<'a> {
    Copy,
    /// From one float type to another, or to the same, which checks the values.
    Cast(DataType, DataType),
    Decode(Stored<'a>, DataType),
    Quantize(Packing),
}

pub(super) struct Step<'a> {
    pub(super) source: &'a Source,
    pub(super) action: Action<'a>,
    pub(super) outputs: Vec<Entry>,
    /// Its place in [`Report::converted`].
    pub(super) converted: Option<usize>,
}

pub(super) struct Plan<'a> {
    pub(super) steps: Vec<Step<'a>>,
    pub(super) config: Object,
    pub(super) report: Report,
}

fn float_type(source: &Source) -> Option<DataType> {
    source.data_type().filter(|own| matches!(own, F64 | F32 | F16 | Bf16))
}

impl<'a> Plan<'a> {
    pub(super) fn new(conversion: &Conversion, model: &'a Model) -> Result<Self> {
        let group_size = conversion.format.group_size(conversion.group_size)?;
        let (patterns, quantization) =
            (Patterns::new(conversion, model)?, Quantization::of(model)?);
        let report = Report { skipped_files: model.skipped_files.clone(), ..Report::default() };
        let mut plan = Self { steps: Vec::new(), config: Object::new(), report };
        match (conversion.format.float_type(), conversion.format.is_quantized()) {
            (Some(to), false) => plan.cast(model, to, &patterns, quantization.as_ref())?,
            _ if quantization.is_some() => {
                let fix = "start from the unquantized model, or convert this one to bf16 first";
                return Err(invalid(&model.folder.join(CONFIG), "is of a quantized model", fix));
            }
            _ => {
                let format = conversion.format;
                plan.quantize(&Chooser { model, format, group_size, patterns })?;
            }
        }
        let mut names = BTreeSet::new();
        for step in &plan.steps {
            if let Some(entry) = step.outputs.iter().find(|entry| !names.insert(&entry.name)) {
                let problem = format!("would be a second {}", entry.name);
                return Err(model.fault(step.source, problem, "start from the unquantized model"));
            }
        }
        let size = |entry: &Entry| entry.size_in_bytes() as u64;
        plan.report.bytes_before = model.tensors.values().map(|x| size(&x.entry)).sum();
        plan.report.bytes_after = plan.steps.iter().flat_map(|x| &x.outputs).map(size).sum();
        Ok(plan)
    }

    fn convert(&mut self, source: &'a Source, name: &str, action: Action<'a>, outputs: Vec<Entry>) {
        let converted = Some(self.report.converted.len());
        self.report.converted.push(Converted { name: name.into(), relative_error: None });
        self.steps.push(Step { source, action, outputs, converted });
    }

    /// Floats become `to`, if that is given.
    fn leave(&mut self, source: &'a Source, reason: Reason, to: Option<DataType>) {
        let mut entry = source.entry.clone();
        self.report.left_alone.push(LeftAlone { name: entry.name.clone(), reason });
        let types = float_type(source).zip(to);
        entry.dtype = types.and_then(|(_, to)| dtype(to)).unwrap_or(entry.dtype);
        let action = types.map_or(Action::Copy, |(from, to)| Action::Cast(from, to));
        self.steps.push(Step { source, action, outputs: vec![entry], converted: None });
    }

    fn cast(
        &mut self,
        model: &'a Model,
        to: DataType,
        patterns: &Patterns,
        quantization: Option<&Quantization>,
    ) -> Result<()> {
        self.config = config::plain(&model.config, Some(to));
        for (name, source) in &model.tensors {
            let (module, leaf) = name.rsplit_once('.').unwrap_or(("", name));
            let entry = |name, shape| dtype(to).map(|dtype| Entry { name, dtype, shape });
            if let Some(quantization) = quantization {
                let stored = Stored::find(model, module, quantization)?;
                let is_parameter = PARAMETERS.contains(&leaf);
                match stored {
                    Some(_) if is_parameter => continue,
                    Some(stored) if leaf == "weight" || leaf == PACKED => {
                        let name = format!("{module}.weight");
                        let outputs = entry(name.clone(), stored.dims.into()).into_iter().collect();
                        self.convert(source, &name, Action::Decode(stored, to), outputs);
                        continue;
                    }
                    _ if is_parameter || OF_ACTIVATIONS.split(' ').any(|end| end == leaf) => {
                        self.report.dropped_tensors.push(name.clone());
                        continue;
                    }
                    _ if source.data_type().is_some_and(|x| x.is_float() && x.bits() <= 8) => {
                        let problem = "is quantized, but is no module's weight".to_owned();
                        return Err(model.fault(
                            source,
                            problem,
                            "start from the unquantized model",
                        ));
                    }
                    _ => {}
                }
            }
            match float_type(source) {
                _ if patterns.leaves_out(name) => self.leave(source, Reason::Pattern, None),
                None => self.leave(source, Reason::OtherType, None),
                Some(from) if from == to => self.leave(source, Reason::SameType, Some(to)),
                Some(from) => {
                    let outputs = entry(name.clone(), source.entry.shape.clone());
                    self.convert(source, name, Action::Cast(from, to), Vec::from_iter(outputs));
                }
            }
        }
        Ok(())
    }

    fn quantize(&mut self, chooser: &Chooser<'a>) -> Result<()> {
        let (Chooser { model, format, group_size, patterns }, choices) =
            (chooser, chooser.choose());
        chooser.check_experts(&choices)?;
        let (mut left, mut quantized) = (BTreeSet::new(), BTreeSet::new());
        self.report.suggested_group_size = chooser.suggestion(&choices);
        for (source, choice) in model.tensors.values().zip(choices) {
            let (name, module) = (&source.entry.name, matrix(source).map(|matrix| matrix.0));
            match choice {
                Ok(packing) => {
                    let outputs = packing.entries(module.unwrap_or_default());
                    quantized.extend(module);
                    self.convert(source, name, Action::Quantize(packing), outputs);
                }
                Err(reason) => {
                    left.extend(module.filter(|_| reason != Reason::Embedding));
                    left.extend(layers::experts(name).filter(|_| source.entry.shape.len() > 1));
                    let to = format.float_type().or(float_type(source));
                    self.leave(source, reason, to.filter(|_| !patterns.excludes(name)));
                }
            }
        }
        if quantized.is_empty() {
            return Err(chooser.nothing_to_quantize(&self.report));
        }
        self.config = config::quantized(&model.config, (*format, *group_size), &left, &quantized);
        Ok(())
    }
}
