//! What is converted: a folder or a file, the models in it, and the files around them.
//!
//! The rest of the converter sees a model as if it were not quantized. Only [`methods`] knows how one is.

mod carried;
pub(crate) mod experts;
mod mentions;
mod methods;
mod model;
mod tensor;
mod weight_files;

use std::path::{Path, PathBuf};

use memmap2::Mmap;
use restride::Result;

pub(crate) use self::carried::CarriedFile;
pub(crate) use self::methods::{looks_like_codes, method_name};
pub(crate) use self::model::{CONFIG, Library, Model, Shard};
pub(crate) use self::tensor::{Sheet, Tensor};
use self::weight_files::WeightFiles;
use super::json::{Document, Object};
use crate::file::{self, failed, invalid};

/// Lists the parts of a diffusers pipeline, each of which has a subfolder of its name.
const PIPELINE_INDEX: &str = "model_index.json";
/// Lists the modules of a sentence transformer.
pub(crate) const SENTENCE_MODULES: &str = "modules.json";

pub(crate) struct Source {
    /// The folder or the lone file, as the user named it.
    pub(crate) path: PathBuf,
    /// The folder that all other paths start from.
    pub(crate) folder: PathBuf,
    /// A pipeline has one model for each of its parts, and most folders have just one.
    pub(crate) models: Vec<Model>,
    pub(crate) carried_files: Vec<CarriedFile>,
    /// The files and whole subfolders that stay behind.
    pub(crate) skipped_files: Vec<PathBuf>,
}

impl Source {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let mut source = Self::open_as_stored(path)?;
        source.decode()?;
        if path.is_dir() {
            let files = carried::sort_files(path, &source.models)?;
            (source.carried_files, source.skipped_files) = (files.carried, files.skipped);
        }
        Ok(source)
    }

    /// Only the models, with the tensors that their files have.
    pub(crate) fn open_as_stored(path: &Path) -> Result<Self> {
        if path.is_dir() { Self::open_folder(path) } else { Self::open_file(path) }
    }

    /// Makes one tensor of those that each quantized weight has.
    pub(crate) fn decode(&mut self) -> Result<()> {
        self.models
            .iter_mut()
            .filter(|model| model.config_file.is_some())
            .try_for_each(methods::decode)
    }

    fn open_file(path: &Path) -> Result<Self> {
        let name = path.file_name().and_then(|name| name.to_str());
        let Some(name) = name.filter(|name| name.ends_with(".safetensors")) else {
            let problem = match path.exists() {
                true => "is neither a folder nor a .safetensors or .gguf file",
                false => "does not exist",
            };
            return Err(invalid(path, problem, "download the model, and name its folder"));
        };
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        let model = Model::open(&folder, Path::new(""), WeightFiles::single(name))?;
        Ok(Self {
            path: path.to_owned(),
            folder,
            models: vec![model],
            carried_files: vec![],
            skipped_files: vec![],
        })
    }

    fn open_folder(folder: &Path) -> Result<Self> {
        let mut models = Vec::new();
        if folder.join(PIPELINE_INDEX).exists() {
            let parts = read_json(&folder.join(PIPELINE_INDEX))?.object;
            for name in names_in(folder)? {
                if parts.contains_key(&name) && folder.join(&name).is_dir() {
                    models.extend(Model::open_all(folder, Path::new(&name))?);
                }
            }
        }
        if models.is_empty() {
            models = Model::open_all(folder, Path::new(""))?;
        }
        if models.is_empty() && folder.join(SENTENCE_MODULES).exists() {
            models = Self::open_modules(folder, Path::new(""))?;
        }
        if models.is_empty() {
            let problem = "has neither a .safetensors file nor an index of some";
            let fix = "name the folder that holds the weights, or save them as safetensors";
            return Err(invalid(folder, problem, fix));
        }
        Ok(Self {
            path: folder.to_owned(),
            folder: folder.to_owned(),
            models,
            carried_files: vec![],
            skipped_files: vec![],
        })
    }

    /// The modules of a sentence transformer that are in subfolders. A router has its own in those.
    fn open_modules(root: &Path, parent: &Path) -> Result<Vec<Model>> {
        let mut models = Vec::new();
        for name in names_in(&root.join(parent))? {
            let subfolder = parent.join(&name);
            let whole_path = root.join(&subfolder);
            if whole_path.is_dir() && !whole_path.is_symlink() && carried::is_allowed(&name) {
                models.extend(Model::open_all(root, &subfolder)?);
                if whole_path.join("router_config.json").exists() {
                    models.extend(Self::open_modules(root, &subfolder)?);
                }
            }
        }
        Ok(models)
    }

    /// Whether it is a diffusers pipeline.
    pub(crate) fn is_pipeline(&self) -> bool {
        self.path.join(PIPELINE_INDEX).exists()
    }

    /// Whether a file of this name goes along, beside the model.
    pub(crate) fn carries(&self, name: &str) -> bool {
        self.carried_files.iter().any(|file| file.path == Path::new(name))
    }

    /// Every file that is read.
    pub(crate) fn files(&self) -> Vec<PathBuf> {
        let carried = self.carried_files.iter().map(|file| file.path.clone());
        let all = self.models.iter().flat_map(Model::files).chain(carried);
        all.map(|path| self.folder.join(path)).collect()
    }
}

/// The names in a folder, in order. A name that is not Unicode is made so, and then opens nothing.
pub(crate) fn names_in(folder: &Path) -> Result<Vec<String>> {
    let list = || -> std::io::Result<Vec<String>> {
        let entries = folder.read_dir()?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    };
    let mut names = list().map_err(|error| failed(folder, "read", &error))?;
    names.sort();
    Ok(names)
}

/// Maps a file of the model.
pub(crate) fn open(path: &Path) -> Result<Mmap> {
    // A pipe would never end.
    if !path.is_file() {
        return Err(invalid(path, "is missing, or no file", "download the whole model again"));
    }
    let bytes = file::open(path)?;
    if bytes.starts_with(b"version https://git-lfs.") {
        let problem = "is a Git LFS pointer, and not the file that it stands for";
        return Err(invalid(path, problem, "run `git lfs pull` in the model's folder"));
    }
    Ok(bytes)
}

pub(crate) fn read_json(path: &Path) -> Result<Document> {
    Document::parse(path, &open(path)?)
}

/// A file's object, which is empty if there is no such file.
pub(crate) fn optional_json(folder: &Path, name: &str) -> Result<Object> {
    let path = folder.join(name);
    if path.exists() { Ok(read_json(&path)?.object) } else { Ok(Object::new()) }
}
