//! Chooses the weights to quantize, and says why not the others.

use std::collections::{BTreeMap, BTreeSet};

use restride::DataType::{Bf16, F16, F32};
use restride::{Error, ErrorKind};

use super::layers::{self, Layer};
use super::model::{Model, Source};
use super::packing::Packing;
use super::patterns::Patterns;
use super::{Format, Reason, Report};

/// Smaller groups save too little to be suggested.
const LEAST_SUGGESTED: usize = 8;

pub(super) type Choice = Result<Packing, Reason>;

pub(super) struct Chooser<'a> {
    pub(super) model: &'a Model,
    pub(super) format: Format,
    pub(super) group_size: Option<usize>,
    pub(super) patterns: Patterns,
}

/// The module and the dims of a weight matrix.
pub(super) fn matrix(source: &Source) -> Option<(&str, [usize; 2])> {
    let &[rows @ (1..), columns @ (1..)] = &source.entry.shape[..] else { return None };
    Some((source.entry.name.strip_suffix(".weight")?, [rows, columns]))
}

fn group_size_fix(size: usize) -> String {
    format!("use a group size of {size} (--group-size={size})")
}

impl Chooser<'_> {
    /// A choice for each of the model's tensors.
    pub(super) fn choose(&self) -> Vec<Choice> {
        let sources = || self.model.tensors.values();
        let mut choices: Vec<Choice> = sources().map(|source| self.choice(source)).collect();
        // A layer's experts become one tensor, so all of them are quantized or none.
        fn experts(source: &Source) -> Option<&str> {
            layers::experts(&source.entry.name).filter(|_| source.entry.shape.len() > 1)
        }
        let refused = sources().zip(&choices).filter(|pair| pair.1.is_err());
        let mixed: BTreeSet<&str> = refused.filter_map(|pair| experts(pair.0)).collect();
        for (source, choice) in sources().zip(&mut choices).filter(|pair| pair.1.is_ok()) {
            if experts(source).is_some_and(|module| mixed.contains(module)) {
                *choice = Err(Reason::Expert);
            }
        }
        choices
    }

    fn choice(&self, source: &Source) -> Choice {
        let (name, format) = (&source.entry.name, self.format);
        let Some((module, dims)) = matrix(source) else {
            let is_merged = layers::experts(name).is_some() && source.entry.shape.len() > 2;
            return Err(if is_merged { Reason::Expert } else { Reason::NoMatrix });
        };
        let source_type = source.data_type().filter(|own| matches!(own, F32 | F16 | Bf16));
        let source_type = source_type.ok_or(Reason::OtherType)?;
        let merges = matches!(format, Format::Fp8Block | Format::Fp8 | Format::Int4);
        match layers::layer(module, &self.model.config) {
            Layer::Embedding => return Err(Reason::Embedding),
            Layer::NotLinear => return Err(Reason::NotLinear),
            _ if self.patterns.leaves_out(name) => return Err(Reason::Pattern),
            _ if self.patterns.includes(name) => {}
            Layer::Expert if !merges => return Err(Reason::Expert),
            Layer::Outside => return Err(Reason::OutsideLayers),
            Layer::Unknown => return Err(Reason::Unknown),
            Layer::Linear | Layer::Expert => {}
        }
        let group =
            self.group(self.group_size.unwrap_or(dims[1]), dims).ok_or(Reason::GroupSize)?;
        Ok(Packing { format, dims, group, source_type })
    }

    /// The rows and columns that share a scale, if they divide `dims`. Loaders take no partial ones.
    fn group(&self, size: usize, dims: [usize; 2]) -> Option<[usize; 2]> {
        let group = [if self.format == Format::Fp8Block { size } else { 1 }, size];
        [0, 1].iter().all(|&dim| dims[dim].is_multiple_of(group[dim])).then_some(group)
    }

    /// The largest smaller size that fits the most weights. Kernels prefer a power of two.
    pub(super) fn suggestion(&self, choices: &[Choice]) -> Option<usize> {
        let size = self.group_size.filter(|_| self.format.has_free_group_size())?;
        let candidates = self.model.tensors.values().zip(choices);
        let candidates = candidates.filter(|pair| matches!(pair.1, Ok(_) | Err(Reason::GroupSize)));
        let shapes: Vec<[usize; 2]> = candidates.filter_map(|x| Some(matrix(x.0)?.1)).collect();
        let fitted = |size| shapes.iter().filter(|&&dims| self.group(size, dims).is_some()).count();
        let best = (LEAST_SUGGESTED..=size.clamp(128, 1024))
            .max_by_key(|&size| (fitted(size), size.is_power_of_two(), size))?;
        (fitted(best) > fitted(size)).then_some(best)
    }

    /// In these formats, transformers takes all experts for quantized.
    pub(super) fn check_experts(&self, choices: &[Choice]) -> restride::Result<()> {
        let format = self.format;
        let is_left = |(source, choice): &(&Source, &Choice)| {
            let layer = matrix(source).map(|(module, _)| layers::layer(module, &self.model.config));
            layer == Some(Layer::Expert)
                && matches!(choice, Err(Reason::Expert | Reason::GroupSize))
        };
        match self.model.tensors.values().zip(choices).find(is_left) {
            Some((source, _))
                if !matches!(format, Format::Fp8Block | Format::Fp8 | Format::Mxfp8) =>
            {
                let problem =
                    format!("is one of experts that transformers would not load in {format}");
                let fix = match self.suggestion(choices) {
                    Some(size) if format == Format::Int4 => group_size_fix(size),
                    _ => "use fp8-block, fp8, or int4 for all experts; for another loader, \
                        include or exclude the experts by name"
                        .into(),
                };
                Err(Error::new(ErrorKind::InvalidArgument, &source.entry.name, problem, fix))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn nothing_to_quantize(&self, report: &Report) -> Error {
        let mut counts = BTreeMap::new();
        for left in report.left_alone.iter().filter(|left| left.reason != Reason::NoMatrix) {
            counts.entry(left.reason).or_insert((0, &left.name)).0 += 1;
        }
        let reasons = counts
            .iter()
            .map(|(reason, (count, name))| format!("\n  {count} such as {name}: {reason}"));
        let fix = match report.suggested_group_size {
            Some(size) => group_size_fix(size),
            None if counts.contains_key(&Reason::GroupSize) => "use int8 or fp8".into(),
            None => "include the weights of linear layers by name, if it has any".into(),
        };
        let problem = format!("has no weight to quantize to {}", self.format);
        let fix = fix + &reasons.collect::<String>();
        Error::new(ErrorKind::InvalidArgument, self.model.folder.display(), problem, fix)
    }
}
