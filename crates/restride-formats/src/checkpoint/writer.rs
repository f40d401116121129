//! Carries out a plan, tensor by tensor.

use std::path::Path;

use rayon::prelude::*;
use restride::Result;
use serde_json::{Value, json};

use super::draft::{Draft, Output, OutputFile, Role, Shape};
use super::json::{self, Object};
use super::matrix::Matrix;
use super::model::{CONFIG, INDEX, Model};
use super::plan::{Action, Plan, Step};
use super::shard_file::ShardFile;
use super::values::{self, Flaw};
use super::{Conversion, Progress, Report};
use crate::file;
use crate::safetensors::Entry;

/// Small tensors are converted side by side, up to this many bytes of output.
const BATCH_BYTES: usize = 16 << 20;

/// Describes the files that [`write`] makes.
pub(super) fn output(
    conversion: &Conversion,
    model: &Model,
    plan: &Plan<'_>,
    out: &Path,
) -> Output {
    let file = |path: &Path, role| OutputFile {
        path: path.to_owned(),
        source: model.folder.join(path),
        role,
    };
    let mut files = vec![file(Path::new(CONFIG), Role::Configuration)];
    for (at, shard) in model.shards.iter().enumerate() {
        if model.index.is_none() || plan.steps.iter().any(|step| step.source.shard == at) {
            files.push(file(Path::new(&shard.name), Role::Weights));
        }
    }
    files.extend(model.index.as_ref().map(|_| file(Path::new(INDEX), Role::Weights)));
    for path in &model.other_files {
        let is_documentation =
            ["README.md", "LICENSE", ".gitattributes"].map(Path::new).contains(&&**path);
        files
            .push(file(path, if is_documentation { Role::Documentation } else { Role::Companion }));
    }
    Output {
        path: out.to_owned(),
        shape: Shape::Folder,
        source: model.folder.clone(),
        source_files: model.files().collect(),
        overwrite: conversion.overwrite,
        files,
    }
}

pub(super) fn write(
    model: &Model,
    Plan { steps, config, mut report }: Plan<'_>,
    draft: Draft,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Report> {
    let (mut weight_map, mut done) = (Object::new(), 0);
    for (at, shard) in model.shards.iter().enumerate() {
        let steps: Vec<&Step<'_>> = steps.iter().filter(|step| step.source.shard == at).collect();
        if steps.is_empty() && model.index.is_some() {
            continue;
        }
        let entries = steps.iter().flat_map(|step| &step.outputs).collect();
        let file = ShardFile::new(
            draft.create(&shard.name)?,
            draft.name(&shard.name),
            shard.notes.clone(),
            entries,
        )?;
        file.fill(|flush| {
            for batch in batches(&steps) {
                let (tensor, total) = (&batch[0].source.entry.name, report.bytes_after);
                progress(Progress { tensor, done, total });
                draft.check_cancelled()?;
                let errors: Vec<_> = batch.par_iter().map(|step| run(model, step, &file)).collect();
                for (step, relative_error) in batch.iter().zip(errors) {
                    let relative_error = Some(relative_error?);
                    if let Some(at) = step.converted {
                        report.converted[at].relative_error = relative_error;
                    }
                    done += size(step) as u64;
                }
                flush();
            }
            Ok(())
        })?;
        let names = steps.iter().flat_map(|step| &step.outputs).map(|entry| entry.name.clone());
        weight_map.extend(names.map(|name| (name, shard.name.as_str().into())));
    }
    for name in &model.other_files {
        draft.write(name, &file::open(&model.folder.join(name))?)?;
    }
    if let Some(index) = &model.index {
        let metadata = index.get("metadata").and_then(Value::as_object);
        let mut metadata = metadata.cloned().unwrap_or_default();
        metadata.insert("total_size".into(), report.bytes_after.into());
        let index = json!({"metadata": metadata, "weight_map": weight_map});
        draft.write(INDEX, json::print(&index).as_bytes())?;
    }
    draft.write(CONFIG, json::print(&config.into()).as_bytes())?;
    report.existing_files = draft.finish()?;
    Ok(report)
}

fn size(step: &Step<'_>) -> usize {
    step.outputs.iter().map(Entry::size_in_bytes).sum()
}

fn batches<'a, 'b>(mut steps: &'a [&'a Step<'b>]) -> impl Iterator<Item = &'a [&'a Step<'b>]> {
    std::iter::from_fn(move || {
        let mut bytes = 0;
        let fitting = steps.iter().take_while(|step| {
            bytes += size(step);
            bytes <= BATCH_BYTES
        });
        steps.split_off(..fitting.count().max(1))
    })
}

/// Writes a step's tensors, and gives its relative error.
fn run(model: &Model, step: &Step<'_>, file: &ShardFile) -> Result<f64> {
    let (bytes, output) = (model.bytes(step.source), &step.outputs[0]);
    let shape = match step.action {
        Action::Decode(..) => &output.shape,
        _ => &step.source.entry.shape,
    };
    let blame = |Flaw { mut position, value }: Flaw| {
        let mut index = shape.clone();
        for at in index.iter_mut().rev() {
            (position, *at) = (position / *at, position % *at);
        }
        let (excess, fix) = match value.is_finite() {
            true => (", which is too large for the format", "convert to bf16 or f32"),
            false => ("", "mend the model, or exclude the tensor to copy it as it is"),
        };
        model.fault(step.source, format!("has {value} at {index:?}{excess}"), fix)
    };
    let write = |offset, bytes: &[u8]| file.write(output, offset, bytes);
    match &step.action {
        Action::Copy => write(0, bytes).map(|()| 0.0),
        Action::Cast(from, to) => values::cast(
            &Matrix::plain([shape.iter().product(), 1], *from, bytes),
            *to,
            &blame,
            write,
        ),
        Action::Decode(stored, to) => values::cast(&stored.matrix()?, *to, &blame, write),
        Action::Quantize(packing) => {
            let packed = packing.pack(bytes)?;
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
