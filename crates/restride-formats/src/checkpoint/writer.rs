//! Carries out a plan, file by file and tensor by tensor.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use restride::Result;
use serde_json::json;

use super::draft::{Draft, OutputFile, Role};
use super::json::Object;
use super::matrix::Matrix;
use super::plan::{Action, ModelPlan, Plan, Step};
use super::shard_file::ShardFile;
use super::source::{CONFIG, Model, Shard, Source, Tensor};
use super::values::{self, Flaw};
use super::{Progress, Report};
use crate::file;

/// Small tensors are converted side by side, up to this many bytes of output.
const BATCH_BYTES: u64 = 16 << 20;

/// Describes the files that [`write`] makes.
pub(super) fn files(source: &Source, plan: &Plan<'_>) -> Vec<OutputFile> {
    let mut files = Vec::new();
    for plan in &plan.models {
        let model = plan.model;
        let shards =
            shards(plan).into_iter().map(|(shard, _)| (shard.name.as_str(), Role::Weights));
        let index = model.index.as_ref().map(|index| (index.name.as_str(), Role::Weights));
        let config = model.config_file.as_ref().map(|_| (CONFIG, Role::Configuration));
        files.extend(shards.chain(index).chain(config).map(|(name, role)| OutputFile {
            path: output_path(model, name),
            source: model.folder.join(name),
            role,
        }));
    }
    files.extend(source.carried_files.iter().map(|file| OutputFile {
        path: file.path.clone(),
        source: source.folder.join(&file.path),
        role: file.role,
    }));
    files
}

fn output_path(model: &Model, name: &str) -> PathBuf {
    model.subfolder.join(model.output_name(name))
}

/// The shards to write, each with its steps. One of several is left out if it would be empty.
fn shards<'a, 'b>(plan: &'a ModelPlan<'b>) -> Vec<(&'b Shard, Vec<&'a Step<'b>>)> {
    let mut shards: Vec<_> = plan.model.shards.iter().map(|shard| (shard, Vec::new())).collect();
    for step in &plan.steps {
        shards[step.tensor.shard].1.push(step);
    }
    shards.retain(|(_, steps)| !steps.is_empty() || plan.model.index.is_none());
    shards
}

pub(super) fn write(
    source: &Source,
    plan: Plan<'_>,
    draft: Draft,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Report> {
    let mut writer = Writer { draft: &draft, report: plan.report, progress, done: 0 };
    for model in &plan.models {
        writer.write_model(model)?;
    }
    let report = writer.report;
    for carried in &source.carried_files {
        draft.write(&carried.path, &file::open(&source.folder.join(&carried.path))?)?;
    }
    Ok(Report { existing_files: draft.finish()?, ..report })
}

struct Writer<'a> {
    draft: &'a Draft,
    report: Report,
    progress: &'a mut dyn FnMut(Progress<'_>),
    /// The bytes of tensors that have been written.
    done: u64,
}

/// The largest magnitude of each weight that a global scale depends on, by its name.
type Magnitudes<'a> = BTreeMap<&'a str, f32>;

impl Writer<'_> {
    fn write_model(&mut self, plan: &ModelPlan<'_>) -> Result<()> {
        let model = plan.model;
        let mut weight_map = Object::new();
        let mut magnitudes = Magnitudes::new();
        for (shard, steps) in shards(plan) {
            let path = output_path(model, &shard.name);
            self.write_shard(model, shard, &path, &steps, &mut magnitudes)?;
            for entry in steps.iter().flat_map(|step| &step.outputs) {
                weight_map.insert(entry.name.clone(), model.output_name(&shard.name).into());
            }
        }
        if let Some(index) = &model.index {
            let mut metadata = index.metadata.clone();
            let total_size: u64 = plan.steps.iter().map(Step::output_bytes).sum();
            metadata.insert("total_size".into(), total_size.into());
            let text = format!("{:#}\n", json!({"metadata": metadata, "weight_map": weight_map}));
            self.draft.write(output_path(model, &index.name), text.as_bytes())?;
        }
        if let Some(config) = &model.config_file {
            let text = config.rewritten(&plan.config)?;
            self.draft.write(output_path(model, CONFIG), text.as_bytes())?;
        }
        Ok(())
    }

    fn write_shard<'a>(
        &mut self,
        model: &Model,
        shard: &Shard,
        path: &Path,
        steps: &[&Step<'a>],
        magnitudes: &mut Magnitudes<'a>,
    ) -> Result<()> {
        let entries = steps.iter().flat_map(|step| &step.outputs).collect();
        let (file, name) = (self.draft.create(path)?, self.draft.name(path));
        let file = ShardFile::new(file, name, shard.notes.clone(), entries)?;
        file.fill(|flush| {
            for batch in batches(steps) {
                let (tensor, total) = (batch[0].tensor.name(), self.report.bytes_after);
                (self.progress)(Progress { tensor, done: self.done, total });
                self.draft.check_cancelled()?;
                measure_for_global_scales(model, batch, magnitudes)?;
                let errors: Vec<_> =
                    batch.par_iter().map(|step| run(model, step, magnitudes, &file)).collect();
                for (step, relative_error) in batch.iter().zip(errors) {
                    let relative_error = Some(relative_error?);
                    if let Some(at) = step.converted {
                        self.report.converted[at].relative_error = relative_error;
                    }
                    self.done += step.output_bytes();
                }
                flush();
            }
            Ok(())
        })
    }
}

fn batches<'a, 'b>(mut steps: &'a [&'a Step<'b>]) -> impl Iterator<Item = &'a [&'a Step<'b>]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = steps.iter().take_while(|step| {
            bytes += step.output_bytes();
            bytes <= BATCH_BYTES
        });
        steps.split_off(..fitting.count().max(1))
    })
}

/// Measures each weight once, just before the first step that needs it, so that it is read from the
/// disk only once.
fn measure_for_global_scales<'a>(
    model: &Model,
    batch: &[&Step<'a>],
    magnitudes: &mut Magnitudes<'a>,
) -> Result<()> {
    let mut missing: BTreeMap<&str, &Tensor> = BTreeMap::new();
    for step in batch {
        if let Action::Quantize { scaled_with, .. } = &step.action {
            let new = scaled_with.iter().filter(|weight| !magnitudes.contains_key(weight.name()));
            missing.extend(new.map(|&weight| (weight.name(), weight)));
        }
    }
    let measured = missing.into_par_iter().filter_map(|(name, weight)| {
        let matrix =
            Matrix::plain(weight.weight_dims()?, weight.float_type()?, model.bytes(weight));
        Some(values::largest_magnitude(&matrix).map(|magnitude| (name, magnitude)))
    });
    magnitudes.extend(measured.collect::<Result<Vec<_>>>()?);
    Ok(())
}

/// Writes a step's tensors, and gives its relative error.
fn run(
    model: &Model,
    step: &Step<'_>,
    magnitudes: &Magnitudes<'_>,
    file: &ShardFile,
) -> Result<f64> {
    let (bytes, output) = (model.bytes(step.tensor), &step.outputs[0]);
    let shape = match step.action {
        Action::Decode { .. } => &output.shape,
        _ => &step.tensor.entry.shape,
    };
    let blame = |Flaw { mut position, value }: Flaw| {
        let mut index = shape.clone();
        for at in index.iter_mut().rev() {
            (position, *at) = (position / *at, position % *at);
        }
        const EXCLUDE: &str = "mend the model, or exclude the tensor to copy it as it is";
        let (problem, fix) = match value as f32 {
            single if single.is_finite() => (
                format!("has {single:?} at {index:?}, which is too large for the format"),
                "convert to a wider type, or exclude the tensor to copy it as it is",
            ),
            _ if value.is_finite() => {
                (format!("has {value:e} at {index:?}, which is too large even for f32"), EXCLUDE)
            }
            _ => (format!("has {value} at {index:?}"), EXCLUDE),
        };
        model.fault(step.tensor, problem, fix)
    };
    let write = |offset, bytes: &[u8]| file.write(output, offset, bytes);
    match &step.action {
        Action::Copy => write(0, bytes).map(|()| 0.0),
        Action::Cast { from, to } => {
            let column = Matrix::plain([shape.iter().product(), 1], *from, bytes);
            values::cast(&column, *to, &blame, write)
        }
        Action::Decode { weight, to } => values::cast(&weight.matrix()?, *to, &blame, write),
        Action::Quantize { packing, scaled_with } => {
            let magnitudes = scaled_with.iter().map(|weight| magnitudes[weight.name()]);
            let packed = packing.pack(bytes, magnitudes.fold(0.0, f32::max))?;
            let source = Matrix::plain(packing.dims, packing.source_type, bytes);
            let mut tensors = step.outputs.iter().zip(packed.tensors());
            let (written, relative_error) = rayon::join(
                || tensors.try_for_each(|(entry, bytes)| file.write(entry, 0, bytes)),
                || values::compare(&source, &packing.matrix(&packed)?, &blame),
            );
            written.and(relative_error)
        }
    }
}
