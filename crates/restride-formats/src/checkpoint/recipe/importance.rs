//! llama.cpp's importance matrices, which hold the sum of the squares of each layer's inputs on some text.
//!
//! Only the ratios among one weight's columns matter to a search, so the sums are never divided by their
//! counts. An expert that no token reached has only zeros, and a search takes those for all alike.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use restride::{DataType, Error, ErrorKind, Result};

use crate::checkpoint::arithmetic::array::Array;
use crate::checkpoint::json;
use crate::checkpoint::layers::{Layer, Layers, expert_number, experts_module};
use crate::checkpoint::loaders::llama_cpp::{self, Place};
use crate::checkpoint::source::{Model, Tensor};
use crate::file::{self, invalid};
use crate::gguf::{self, Cursor};

const F32_BYTES: usize = size_of::<f32>();

pub(crate) struct ImportanceMatrix {
    path: PathBuf,
    /// By the weights' names in a GGUF file.
    sums: BTreeMap<String, Sums>,
}

/// An f32 for each column of each expert. A weight that is no expert's counts as one.
struct Sums {
    bytes: Bytes,
    /// The old format does not say.
    columns: Option<usize>,
}

/// For each tensor that has any, the importance of each of its matrices' columns.
pub(crate) type Importances<'a> = BTreeMap<&'a str, Vec<Array>>;

impl ImportanceMatrix {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let bytes = Bytes::from_owner(file::open(path)?);
        let sums = match bytes.starts_with(gguf::MAGIC) {
            true => read_gguf(path, bytes)?,
            false => read_old_format(path, bytes)?,
        };
        for (name, Sums { bytes, .. }) in &sums {
            let mut numbers = bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes);
            if let Some(number) = numbers.find(|number| !(0.0..f32::INFINITY).contains(number)) {
                let problem = format!("has {number} for {name}, which is no sum of squares");
                return Err(invalid(path, problem, "make it again with llama-imatrix"));
            }
        }
        Ok(Self { path: path.to_owned(), sums })
    }

    fn of_another_model(&self, problem: String) -> Error {
        let fix = "make one from this model with llama-imatrix";
        Error::new(ErrorKind::InvalidArgument, self.path.display(), problem, fix)
    }

    /// Refuses a matrix whose layers or sizes are not the model's.
    pub(crate) fn apply_to<'a>(
        &self,
        model: &'a Model,
        layers: &Layers<'_>,
    ) -> Result<Importances<'a>> {
        let weights: Vec<(&Tensor, Place)> = (model.tensors.values())
            .filter(|own| layers.tower(own.module()).is_none())
            .filter_map(|own| match layers.layer(own) {
                Layer::Linear => Some((own, llama_cpp::place(own.module())?)),
                Layer::MergedExperts => Some((own, llama_cpp::place(own.name())?)),
                _ => None,
            })
            .collect();
        self.check_layers(model, &weights)?;
        self.check_weights(&weights)?;
        let mut expert_counts = BTreeMap::new();
        for module in weights.iter().map(|(tensor, _)| tensor.module()) {
            let count = expert_counts.entry(experts_module(module)).or_insert(1);
            *count = expert_number(module).map_or(1, |number| number.saturating_add(1)).max(*count);
        }
        let mut importances = Importances::new();
        for (tensor, Place { name, .. }) in weights {
            let first = expert_number(tensor.module()).unwrap_or(0);
            let (columns, own, experts) = match tensor.entry.shape[..] {
                [_, columns] => {
                    (columns, first..first + 1, expert_counts[&experts_module(tensor.module())])
                }
                // The only merged experts that are ever quantized have a row for each input.
                [experts, columns, _] if layers.has_own_experts() => (columns, 0..experts, experts),
                _ => continue,
            };
            let rows = self.rows(&name, tensor.name(), [experts, columns], own)?;
            importances.extend(rows.map(|rows| (tensor.name(), rows)));
        }
        Ok(importances)
    }

    /// The importance of the columns of some experts of a weight, if the matrix has that. `dims` count all experts
    /// and the columns, and `tensor` is the model's name for the weight.
    fn rows(
        &self,
        name: &str,
        tensor: &str,
        dims: [usize; 2],
        own: Range<usize>,
    ) -> Result<Option<Vec<Array>>> {
        let (Some(sums), [experts, columns]) = (self.sums.get(name), dims) else { return Ok(None) };
        let (len, row_bytes) = (sums.bytes.len() / F32_BYTES, columns * F32_BYTES);
        if Some(len) != columns.checked_mul(experts) || sums.columns.is_some_and(|x| x != columns) {
            let of_experts =
                if experts > 1 { format!(" in each of {experts} experts") } else { String::new() };
            return Err(self.of_another_model(format!(
                "has {len} numbers for {name}, but {tensor} has {columns} columns{of_experts}"
            )));
        }
        let row = |expert: usize| {
            let bytes = sums.bytes.slice(expert * row_bytes..(expert + 1) * row_bytes);
            Array::row_major([1, columns], DataType::F32, bytes)
        };
        own.map(row).collect::<Result<_>>().map(Some)
    }

    /// The importance of the columns of each expert of a GGUF file's weight, or nothing.
    pub(crate) fn of_gguf_weight(
        &self,
        name: &str,
        columns: usize,
        experts: usize,
    ) -> Result<Vec<Array>> {
        Ok(self.rows(name, "the model's", [experts, columns], 0..experts)?.unwrap_or_default())
    }

    /// Refuses a matrix that is not for a GGUF file with tensors of these names.
    pub(crate) fn check_names<'a>(&self, names: impl Iterator<Item = &'a str>) -> Result<()> {
        let names = BTreeSet::from_iter(names);
        let measured = BTreeSet::from_iter(self.sums.keys().map(|name| llama_cpp::layer_of(name)));
        let is_unmeasured = |name: &&&str| {
            llama_cpp::layer_of(name).is_some_and(|layer| !measured.contains(&Some(layer)))
        };
        if let Some(name) = self.sums.keys().find(|name| !names.contains(name.as_str())) {
            return Err(
                self.of_another_model(format!("has {name}, but the model has no such tensor"))
            );
        }
        match names.iter().find(is_unmeasured) {
            Some(name) => {
                Err(self.of_another_model(format!("has nothing for the layer of {name}")))
            }
            None => Ok(()),
        }
    }

    /// The matrix must have some of the weights, and experts only in the layers where the model has them.
    fn check_weights(&self, weights: &[(&Tensor, Place)]) -> Result<()> {
        const DOWN_WEIGHTS: [&str; 2] = ["ffn_down", "ffn_down_exps"];
        let names = BTreeSet::from_iter(weights.iter().map(|(_, place)| &place.name));
        let has_other_kind = |place: &Place| {
            let kinds = DOWN_WEIGHTS.map(|kind| format!("blk.{}.{kind}.weight", place.layer));
            let is_foreign = |name: &String| self.sums.contains_key(name) && !names.contains(name);
            kinds.contains(&place.name) && kinds.iter().any(is_foreign)
        };
        let reaches_none = !names.iter().any(|name| self.sums.contains_key(*name));
        let mut unmeasured =
            weights.iter().filter(|(_, place)| !self.sums.contains_key(&place.name));
        match unmeasured.find(|(_, place)| reaches_none || has_other_kind(place)) {
            Some((tensor, Place { name, .. })) => Err(self.of_another_model(format!(
                "has no {name} for {}, and other weights in its place",
                tensor.name()
            ))),
            None => Ok(()),
        }
    }

    fn check_layers(&self, model: &Model, weights: &[(&Tensor, Place)]) -> Result<()> {
        let in_model: BTreeSet<usize> = weights.iter().map(|(_, place)| place.layer).collect();
        let measured: BTreeSet<usize> =
            self.sums.keys().filter_map(|name| llama_cpp::layer_of(name)).collect();
        let is_unknown =
            |name: &&String| llama_cpp::layer_of(name).is_some_and(|x| !in_model.contains(&x));
        if weights.is_empty() {
            let example = model
                .tensors
                .values()
                .find(|own| own.weight_dims().is_some())
                .map_or("", Tensor::name);
            let problem = format!(
                "cannot be applied, since llama.cpp's names for weights such as {example} are unknown"
            );
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                self.path.display(),
                problem,
                "leave it out",
            ));
        } else if let Some(name) = self.sums.keys().find(is_unknown) {
            return Err(
                self.of_another_model(format!("has {name}, but the model has no such layer"))
            );
        }
        // Layers past the configuration's predict further tokens, and llama.cpp does not run them.
        let depths = json::objects(model.config())
            .into_iter()
            .filter_map(|own| own.get("num_hidden_layers")?.as_u64());
        let depth = depths.max().unwrap_or(u64::MAX);
        match weights
            .iter()
            .find(|(_, place)| (place.layer as u64) < depth && !measured.contains(&place.layer))
        {
            Some((tensor, Place { name, .. })) => Err(self.of_another_model(format!(
                "has no {name} for {}, nor any other of that layer",
                tensor.name()
            ))),
            None => Ok(()),
        }
    }
}

fn read_gguf(path: &Path, bytes: Bytes) -> Result<BTreeMap<String, Sums>> {
    let file = gguf::File::with_bytes(path, bytes)?;
    if file.text("general.type") != Some("imatrix") {
        let problem = "is a GGUF file, but no importance matrix";
        return Err(invalid(path, problem, "name the file that llama-imatrix wrote"));
    }
    let mut all = BTreeMap::new();
    for gguf::Tensor { record, bytes } in file.tensors {
        let Some(weight) = record.name.strip_suffix(".in_sum2") else { continue };
        if *record.ty != gguf::types::F32 {
            let problem = format!("has {} in {}, and not in F32", record.name, record.ty.name);
            return Err(invalid(path, problem, "make or download it again"));
        }
        all.insert(weight.to_owned(), Sums { bytes, columns: record.shape.last().copied() });
    }
    Ok(all)
}

/// The format of `.dat` files. What follows their entries describes the text.
fn read_old_format(path: &Path, bytes: Bytes) -> Result<BTreeMap<String, Sums>> {
    let (mut cursor, mut all) = (Cursor::new(path, "importance matrix", bytes), BTreeMap::new());
    for _ in 0..cursor.u32()? {
        let len = cursor.u32()?;
        let (name, _calls, count) = (cursor.text(len.into())?, cursor.u32()?, cursor.u32()?);
        let sums = Sums { bytes: cursor.take(u64::from(count) * F32_BYTES as u64)?, columns: None };
        if all.insert(name.clone(), sums).is_some() {
            return cursor.refuse(format!("it has {name} twice"));
        }
    }
    Ok(all)
}
