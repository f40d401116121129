//! One model's tensors and its configuration, as they are read.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use restride::{Error, ErrorKind, Result};

use super::methods::Quantized;
use super::tensor::{Contents, Tensor};
use super::weight_files::{Index, Renaming, WeightFiles};
use super::{open, read_json};
use crate::checkpoint::json::{Document, Object};
use crate::file::invalid;
use crate::safetensors;

pub(crate) const CONFIG: &str = "config.json";

/// The library whose loader the files are laid out for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Library {
    Transformers,
    Diffusers,
    Timm,
    Peft,
    /// Weights without a configuration.
    None,
}

pub(crate) struct Shard {
    pub(crate) name: String,
    pub(crate) notes: HashMap<String, String>,
}

pub(crate) struct Model {
    /// The folder that holds its files.
    pub(crate) folder: PathBuf,
    /// That folder, from the source's. It is empty unless the model is a part of a larger one.
    pub(crate) subfolder: PathBuf,
    pub(crate) library: Library,
    pub(crate) config_file: Option<Document>,
    pub(crate) index: Option<Index>,
    pub(crate) shards: Vec<Shard>,
    /// By their names. A quantized weight is one tensor here, however many the file has for it.
    pub(crate) tensors: BTreeMap<String, Tensor>,
    /// The size of all tensors in its files.
    pub(crate) stored_bytes: u64,
    /// What else there is to a model that is quantized.
    pub(crate) quantized: Option<Quantized>,
    renaming: Option<Renaming>,
}

impl Model {
    /// The model that a loader would open in a subfolder. If there is none, each set of weights.
    pub(super) fn open_all(root: &Path, subfolder: &Path) -> Result<Vec<Self>> {
        let folder = root.join(subfolder);
        let Some(files) = WeightFiles::of_a_loader(&folder)? else {
            let all = WeightFiles::all(&folder)?.into_iter();
            return all.map(|files| Self::open(root, subfolder, files)).collect();
        };
        let mut model = Self::open(root, subfolder, files)?;
        if model.shards.iter().all(|shard| shard.name.starts_with("adapter_model")) {
            model.library = Library::Peft;
        } else if folder.join(CONFIG).symlink_metadata().is_ok() {
            let config = read_json(&folder.join(CONFIG))?;
            let has = |key| config.object.contains_key(key);
            model.library = match () {
                () if has("model_type") && !has("_diffusers_version") => Library::Transformers,
                () if has("_class_name") => Library::Diffusers,
                () if has("architecture") => Library::Timm,
                () => Library::Transformers,
            };
            model.config_file = Some(config);
        }
        Ok(vec![model])
    }

    /// Opens the weights alone.
    pub(super) fn open(root: &Path, subfolder: &Path, files: WeightFiles) -> Result<Self> {
        let mut model = Self {
            folder: root.components().chain(subfolder.components()).collect(),
            subfolder: subfolder.to_owned(),
            library: Library::None,
            config_file: None,
            index: files.index,
            shards: Vec::new(),
            tensors: BTreeMap::new(),
            stored_bytes: 0,
            quantized: None,
            renaming: files.renaming,
        };
        for name in files.shards {
            model.add_shard(name)?;
        }
        model.stored_bytes =
            model.tensors.values().map(|own| own.entry.size_in_bytes() as u64).sum();
        let mut listed = model.index.iter().flat_map(|index| &index.weight_map);
        if let Some((name, shard)) = listed.find(|(name, _)| !model.tensors.contains_key(*name)) {
            let problem = format!("lacks {name}, which the index puts there");
            return Err(invalid(&model.folder.join(shard), problem, "download the model again"));
        }
        Ok(model)
    }

    fn add_shard(&mut self, name: String) -> Result<()> {
        let path = self.folder.join(&name);
        let bytes = Bytes::from_owner(open(&path)?);
        let (metadata, start) = safetensors::contents(&path, &bytes)?;
        for (entry, range) in safetensors::entries(&metadata, start) {
            if let Some(earlier) = self.tensors.get(&entry.name) {
                // Of two tensors with one name, the index decides which is the model's.
                match self.index.as_ref().and_then(|index| index.weight_map.get(&entry.name)) {
                    Some(listed) if *listed == name => {}
                    Some(_) => continue,
                    None => {
                        let other = &self.shards[earlier.shard].name;
                        let problem = format!("has {}, as {other} does", entry.name);
                        let fix = "save the model again, into an empty folder";
                        return Err(invalid(&path, problem, fix));
                    }
                }
            }
            let tensor = Tensor {
                entry,
                shard: self.shards.len(),
                contents: Contents::Stored(bytes.slice(range)),
            };
            self.tensors.insert(tensor.entry.name.clone(), tensor);
        }
        let notes = metadata.metadata().clone().unwrap_or_default();
        self.shards.push(Shard { name, notes });
        Ok(())
    }

    /// Its folder, for messages.
    pub(crate) fn name(&self) -> impl std::fmt::Display {
        self.folder.display()
    }

    /// Whether it is a part of a diffusers pipeline or of a sentence transformer.
    pub(crate) fn is_in_subfolder(&self) -> bool {
        !self.subfolder.as_os_str().is_empty()
    }

    /// The configuration, which is empty if there is none.
    pub(crate) fn config(&self) -> &Object {
        static EMPTY: std::sync::LazyLock<Object> = std::sync::LazyLock::new(Object::new);
        self.config_file.as_ref().map_or(&EMPTY, |file| &file.object)
    }

    /// Where one of its files goes in the output.
    pub(crate) fn output_name(&self, file: &str) -> String {
        self.renaming.as_ref().map_or(file.to_owned(), |own| file.replace(&own.from, own.to))
    }

    /// A tensor's name in the report and for the patterns, after its part's if it is in a subfolder.
    pub(crate) fn full_name(&self, tensor: &str) -> String {
        match self.is_in_subfolder() {
            true => format!("{}.{tensor}", self.subfolder.display()),
            false => tensor.to_owned(),
        }
    }

    /// The tensor of a module that has this last part.
    pub(crate) fn get(&self, module: &str, leaf: &str) -> Option<&Tensor> {
        self.tensors.get(&format!("{module}.{leaf}"))
    }

    /// Every file that is read, from the source's folder.
    pub(super) fn files(&self) -> impl Iterator<Item = PathBuf> {
        let shards = self.shards.iter().map(|shard| shard.name.as_str());
        let index = self.index.as_ref().map(|index| index.name.as_str());
        let config = self.config_file.as_ref().map(|_| CONFIG);
        shards.chain(index).chain(config).map(|name| self.subfolder.join(name))
    }

    pub(crate) fn file_of(&self, tensor: &Tensor) -> PathBuf {
        self.folder.join(&self.shards[tensor.shard].name)
    }

    /// An error that names a tensor and its file.
    pub(crate) fn fault(&self, tensor: &Tensor, problem: String, fix: &str) -> Error {
        let name = format!("{}:{}", self.file_of(tensor).display(), tensor.name());
        Error::new(ErrorKind::InvalidFile, name, problem, fix)
    }
}
