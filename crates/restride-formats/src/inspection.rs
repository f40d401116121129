//! What the headers of a file or of a model's folder say.

use std::collections::BTreeMap;
use std::path::Path;

use restride::Result;
use serde_json::Value;

use crate::checkpoint::source::{self, Model, Source, method_name};
use crate::location::{self, Location};
use crate::{file, gguf, npy};

/// The metadata and the tensors of a file or a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Inspection {
    /// A GGUF file's keys, a model's configuration, or a safetensors file's notes. A long array of a GGUF file is an object
    /// with its `length`.
    pub metadata: BTreeMap<String, Value>,
    /// How it says that it is quantized, or else the type of most of its elements.
    pub scheme: Option<String>,
    /// A quantized weight is one tensor, with the bytes of its scales too, unless restride does not know its method.
    pub tensors: Vec<TensorSummary>,
}

/// One tensor of an [`Inspection`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TensorSummary {
    /// Its name.
    pub name: String,
    /// The type of its elements, its codes or its blocks.
    pub type_name: String,
    /// The outermost dim comes first, also for a GGUF file.
    pub shape: Vec<usize>,
    /// What it takes in the files.
    pub bytes: u64,
}

impl TensorSummary {
    /// How many numbers it holds.
    pub fn element_count(&self) -> u64 {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size as u64))
    }
}

impl Inspection {
    /// Reads the headers of a GGUF, safetensors or `.npy` file, or of a model's folder.
    pub fn of(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut inspection = match Location::new(path).format {
            location::Format::Gguf(None) if !path.is_dir() => Self::of_gguf(path)?,
            location::Format::Npy if !path.is_dir() => Self {
                metadata: BTreeMap::new(),
                scheme: None,
                tensors: vec![npy::summary(path, &file::open(path)?)?],
            },
            _ => Self::of_models(path)?,
        };
        inspection.scheme = inspection.scheme.take().or_else(|| inspection.commonest_type());
        Ok(inspection)
    }

    fn commonest_type(&self) -> Option<String> {
        let mut counts = BTreeMap::<&str, u128>::new();
        for tensor in &self.tensors {
            *counts.entry(&tensor.type_name).or_default() += u128::from(tensor.element_count());
        }
        counts.into_iter().max_by_key(|&(_, count)| count).map(|(name, _)| name.to_owned())
    }

    fn of_gguf(path: &Path) -> Result<Self> {
        let gguf::File { keys, tensors, .. } = gguf::File::open(path)?;
        let file_type = keys.get("general.file_type").and_then(gguf::Value::integer);
        let summary = |gguf::Tensor { record, bytes }| TensorSummary {
            name: record.name,
            type_name: record.ty.name.into(),
            shape: record.shape,
            bytes: bytes.len() as u64,
        };
        Ok(Self {
            metadata: keys.into_iter().map(|(key, value)| (key, value.to_json())).collect(),
            scheme: file_type.and_then(gguf::types::name_of_file_type).map(String::from),
            tensors: tensors.into_iter().map(summary).collect(),
        })
    }

    fn of_models(path: &Path) -> Result<Self> {
        let mut source = Source::open_as_stored(path)?;
        if source.decode().is_err() {
            source = Source::open_as_stored(path)?;
        }
        let mut inspection = Self { metadata: BTreeMap::new(), scheme: None, tensors: Vec::new() };
        for model in &source.models {
            let notes = model
                .shards
                .iter()
                .flat_map(|shard| &shard.notes)
                .map(|(key, text)| (key, Value::from(text.as_str())));
            let settings = model.config().iter().map(|(key, value)| (key, value.clone()));
            inspection
                .metadata
                .extend(notes.chain(settings).map(|(key, value)| (model.full_name(key), value)));
            inspection.scheme = inspection.scheme.or(method_name(model)?);
            inspection.tensors.extend(model.tensors.values().map(|tensor| summary(model, tensor)));
        }
        Ok(inspection)
    }
}

fn summary(model: &Model, tensor: &source::Tensor) -> TensorSummary {
    let ty = tensor.coded().map(|matrix| matrix.codes.data_type()).or(tensor.data_type());
    TensorSummary {
        name: model.full_name(tensor.name()),
        type_name: ty.map_or(tensor.entry.dtype.to_string(), |own| own.to_string()),
        shape: tensor.entry.shape.clone(),
        bytes: tensor.stored().iter().map(|own| own.entry.size_in_bytes() as u64).sum(),
    }
}
