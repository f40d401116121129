//! Carries out a plan, file by file and tensor by tensor.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use restride::{Engine, Error, Result};
use serde_json::json;

use super::scattered_file::ScatteredFile;
use crate::checkpoint::arithmetic::Calculators;
use crate::checkpoint::draft::{Draft, OutputFile, Role};
use crate::checkpoint::json::Object;
use crate::checkpoint::plan::{ModelPlan, Plan, Step};
use crate::checkpoint::source::{CONFIG, Model, Shard, Source};
use crate::checkpoint::work::Worker;
use crate::checkpoint::{Progress, Report};
use crate::file;
use crate::safetensors::{self, Entry};

/// Small tensors are converted side by side, up to this many bytes of output.
const BATCH_BYTES: u64 = 16 << 20;

/// Describes the files that [`write`] makes.
pub(crate) fn files(source: &Source, plan: &Plan<'_>) -> Vec<OutputFile> {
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

pub(crate) fn write(
    source: &Source,
    plan: Plan<'_>,
    draft: Draft,
    engine: &Engine,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Report> {
    let calculators = Calculators::new(engine);
    let mut writer = Writer { draft: &draft, report: plan.report, progress, done: 0 };
    for own in &plan.models {
        writer.write_model(own, Worker::new(own.model, &calculators, draft.cancellation()))?;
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

impl Writer<'_> {
    fn write_model<'a>(&mut self, plan: &ModelPlan<'a>, mut worker: Worker<'a, '_>) -> Result<()> {
        let model = plan.model;
        let mut weight_map = Object::new();
        for (shard, steps) in shards(plan) {
            let path = output_path(model, &shard.name);
            self.write_shard(shard, &path, &steps, &mut worker)?;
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
        shard: &Shard,
        path: &Path,
        steps: &[&Step<'a>],
        worker: &mut Worker<'a, '_>,
    ) -> Result<()> {
        let entries = steps.iter().flat_map(|step| &step.outputs).collect();
        let (name, mut notes) = (self.draft.name(path), shard.notes.clone());
        notes.entry("format".into()).or_insert("pt".into());
        let (header, contents) = safetensors::header(&name, Some(notes), entries)?;
        let file =
            ScatteredFile::new(self.draft.create(path)?, name, header.len() + contents.data_len())?;
        file.write(0, &header)?;
        let write = |entry: &Entry, offset, bytes: &_| {
            let info = contents
                .info(&entry.name)
                .ok_or_else(|| Error::internal(&entry.name, "is not in the header"))?;
            file.write(header.len() + info.data_offsets.0 + offset, bytes)
        };
        file.fill(|flush| {
            for batch in batches(steps) {
                let (tensor, total) = (batch[0].tensor.name(), self.report.bytes_after);
                (self.progress)(Progress { tensor, done: self.done, total });
                worker.prepare(batch)?;
                let errors: Vec<_> =
                    batch.par_iter().map(|step| worker.run(step, &write)).collect();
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
