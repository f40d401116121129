//! Carries out a plan, tensor by tensor.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use restride::{Error, Result};
use safetensors::tensor::Metadata;
use serde_json::{Value, json};

use super::draft::Draft;
use super::json::{self, Object};
use super::matrix::Matrix;
use super::model::{INDEX, Model, Shard};
use super::packing::Packed;
use super::plan::{Action, Plan, Step};
use super::values::{self, Flaw};
use super::{Progress, Report};
use crate::file::{self, failed};
use crate::safetensors::{Entry, header};

/// A safetensors file whose header is written, and whose tensors come in any order.
struct ShardFile {
    name: PathBuf,
    file: Mutex<File>,
    contents: Metadata,
    start: usize,
}

impl ShardFile {
    fn new(draft: &Draft, shard: &Shard, entries: Vec<&Entry>) -> Result<Self> {
        let (name, mut notes) = (draft.name(&shard.name), shard.notes.clone());
        notes.entry("format".into()).or_insert("pt".into());
        let (header, contents) = header(&name, Some(notes), entries)?;
        let create = || {
            let mut file = draft.create(&shard.name)?;
            file.write_all(&header).map(|()| Mutex::new(file))
        };
        let file = create().map_err(|error| failed(&name, "written", &error))?;
        Ok(Self { name, file, contents, start: header.len() })
    }

    fn with_file(&self, action: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
        action(&mut self.file.lock().unwrap_or_else(PoisonError::into_inner))
            .map_err(|error| failed(&self.name, "written", &error))
    }

    fn write(&self, entry: &Entry, offset: usize, bytes: &[u8]) -> Result<()> {
        let info = self.contents.info(&entry.name);
        let info = info.ok_or_else(|| Error::internal(&entry.name, "is not in the header"))?;
        self.with_file(|file| {
            file.seek(SeekFrom::Start((self.start + info.data_offsets.0 + offset) as u64))?;
            file.write_all(bytes)
        })
    }
}

pub(super) fn write(
    model: &Model,
    Plan { steps, config, mut report }: Plan<'_>,
    draft: Draft,
    progress: &mut dyn FnMut(Progress<'_>),
) -> Result<Report> {
    let (mut packed, mut weight_map, mut done) = (Packed::default(), Object::new(), 0);
    for (at, shard) in model.shards.iter().enumerate() {
        let steps: Vec<&Step<'_>> = steps.iter().filter(|step| step.source.shard == at).collect();
        if steps.is_empty() && model.index.is_some() {
            continue;
        }
        let file = ShardFile::new(&draft, shard, steps.iter().flat_map(|x| &x.outputs).collect())?;
        for step in steps {
            progress(Progress { tensor: &step.source.entry.name, done, total: report.bytes_after });
            let relative_error = run(model, step, &file, &mut packed)?;
            if let Some(at) = step.converted {
                report.converted[at].relative_error = Some(relative_error);
            }
            for entry in &step.outputs {
                done += entry.size_in_bytes() as u64;
                weight_map.insert(entry.name.clone(), shard.name.as_str().into());
            }
        }
        file.with_file(|file| file.sync_all())?;
    }
    for name in &model.other_files {
        put(&draft, name, &file::open(&model.folder.join(name))?)?;
    }
    if let Some(index) = &model.index {
        let metadata = index.get("metadata").and_then(Value::as_object);
        let mut metadata = metadata.cloned().unwrap_or_default();
        metadata.insert("total_size".into(), report.bytes_after.into());
        let index = json!({"metadata": metadata, "weight_map": weight_map});
        put(&draft, Path::new(INDEX), json::print(&index).as_bytes())?;
    }
    draft.finish(&json::print(&config.into()))?;
    Ok(report)
}

fn put(draft: &Draft, name: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = draft.create(name)?;
        file.write_all(bytes)?;
        file.sync_all()
    };
    write().map_err(|error| failed(&draft.name(name), "written", &error))
}

/// Writes a step's tensors, and gives its relative error.
fn run(model: &Model, step: &Step<'_>, file: &ShardFile, packed: &mut Packed) -> Result<f64> {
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
            packing.pack(bytes, packed)?;
            let source = Matrix::plain(packing.dims, packing.source_type, bytes);
            let mut tensors = step.outputs.iter().zip(packed.tensors());
            let (written, relative_error) = rayon::join(
                || tensors.try_for_each(|(entry, bytes)| file.write(entry, 0, bytes)),
                || values::compare(&source, &packing.matrix(packed)?, &blame),
            );
            written.and(relative_error)
        }
    }
}
