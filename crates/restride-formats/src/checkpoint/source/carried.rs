//! Chooses the files that go from the source's folder to the output.
//!
//! People upload that folder, so a file goes only if a loader or the model card needs it: it has a
//! well-known name, or another file that goes names it, or it holds weights that have no other copy.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use restride::Result;

use super::weight_files::WeightFiles;
use super::{CONFIG, Model, mentions, names_in, open, read_json};
use crate::checkpoint::draft::Role;
use crate::checkpoint::loaders::{Names, model_type, table};

/// A file that is copied as it is.
pub(crate) struct CarriedFile {
    /// From the source's folder.
    pub(crate) path: PathBuf,
    pub(crate) role: Role,
}

#[derive(Default)]
pub(super) struct SortedFiles {
    pub(super) carried: Vec<CarriedFile>,
    /// Files, and subfolders of which nothing is carried.
    pub(super) skipped: Vec<PathBuf>,
}

/// Sorts all that the models themselves do not read.
pub(super) fn sort_files(root: &Path, models: &[Model]) -> Result<SortedFiles> {
    let mut sorter = Sorter {
        root,
        models,
        read: models.iter().flat_map(Model::files).collect(),
        named: BTreeSet::new(),
        shown: BTreeSet::new(),
    };
    // A file that is carried may name more, so this repeats until nothing new is named.
    loop {
        let files = sorter.sort_folder(Path::new(""), Contents::Model)?;
        let known = sorter.named.len() + sorter.shown.len();
        let carried = files.carried.iter().map(|file| file.path.clone());
        for path in sorter.read.clone().into_iter().chain(carried) {
            sorter.note_what_is_named_in(&path)?;
        }
        if sorter.named.len() + sorter.shown.len() == known {
            return Ok(files);
        }
    }
}

/// What may be taken from a folder.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Contents {
    /// All that a loader needs.
    Model,
    /// Only the files that the model card shows, or that another file names.
    Named,
}

struct Sorter<'a> {
    root: &'a Path,
    models: &'a [Model],
    /// The files that the models read.
    read: BTreeSet<PathBuf>,
    /// The paths that configurations and code may name.
    named: BTreeSet<PathBuf>,
    /// The pictures and the like that a model card links to.
    shown: BTreeSet<PathBuf>,
}

impl Sorter<'_> {
    fn sort_folder(&self, folder: &Path, contents: Contents) -> Result<SortedFiles> {
        let mut files = SortedFiles::default();
        let has_safetensors = contents == Contents::Model && self.has_safetensors(folder)?;
        for name in names_in(&self.root.join(folder))? {
            let path = folder.join(&name);
            let whole_path = self.root.join(&path);
            if self.read.contains(&path) {
                continue;
            }
            if whole_path.is_dir() {
                // A link to a folder could lead anywhere, or in a circle.
                match self.contents_of(&path, &name).filter(|_| !whole_path.is_symlink()) {
                    Some(inner) => {
                        let inner = if contents == Contents::Named { contents } else { inner };
                        let inner = self.sort_folder(&path, inner)?;
                        files.carried.extend(inner.carried);
                        files.skipped.extend(inner.skipped);
                    }
                    None => files.skipped.push(path.join("")),
                }
                continue;
            }
            let role = match contents {
                _ if self.shown.contains(&path) => Some(Role::Documentation),
                Contents::Named => {
                    (self.named.contains(&path) && is_allowed(&name)).then_some(Role::Companion)
                }
                Contents::Model if has_safetensors && self.is_copy(&path, &name) => None,
                Contents::Model => self.role(&path, &name),
            };
            match role {
                // A clone may lack a card's pictures, and no loader misses those.
                Some(Role::Documentation) if open(&whole_path).is_err() => files.skipped.push(path),
                Some(role) => {
                    // A needed file that is missing or a pointer is an error before any work.
                    open(&whole_path)?;
                    files.carried.push(CarriedFile { path, role });
                }
                None => files.skipped.push(path),
            }
        }
        Ok(files)
    }

    fn role(&self, path: &Path, name: &str) -> Option<Role> {
        let is = |names: Names| names.matches(name);
        match name {
            _ if is(table::DOCUMENTATION_FILES) && !is(table::NEVER_CARRIED) => {
                Some(Role::Documentation)
            }
            _ if !is_allowed(name) => None,
            _ if is(table::QUANTIZATION_FILES) => None,
            _ if is(table::CONFIGURATION_FILES) => Some(Role::Configuration),
            _ if is(table::WEIGHT_FILES) => Some(Role::Weights),
            _ if is(table::COMPANION_FILES) || self.named.contains(path) => Some(Role::Companion),
            // Code may name a folder and a file in it apart, and join them as it runs.
            _ if self.named.contains(Path::new(name)) => Some(Role::Companion),
            _ => None,
        }
    }

    /// Whether a folder's own model is there as safetensors.
    fn has_safetensors(&self, folder: &Path) -> Result<bool> {
        let is_converted = |model: &Model| model.subfolder.starts_with(folder);
        Ok(self.models.iter().any(is_converted)
            || WeightFiles::of_a_loader(&self.root.join(folder))?.is_some())
    }

    /// Whether a file holds weights once more that its folder has as safetensors.
    fn is_copy(&self, path: &Path, name: &str) -> bool {
        let folder = path.parent().unwrap_or(Path::new(""));
        let is_safetensors = name.contains(".safetensors");
        if !table::WEIGHT_FILES.matches(name) {
            false
        } else if !is_safetensors && self.root.join(path).with_extension("safetensors").exists() {
            true
        } else if let Some(model) = self.models.iter().find(|model| model.subfolder == folder) {
            table::COPIES_OF_WEIGHTS.matches(name) || is_safetensors && self.repeats(model, name)
        } else if folder.as_os_str().is_empty() {
            !table::ADD_ON_WEIGHTS.matches(name)
        } else {
            !is_safetensors && table::COPIES_OF_WEIGHTS.matches(name)
        }
    }

    /// Whether a safetensors file beside a model has one of its tensors. vLLM would load that too.
    fn repeats(&self, model: &Model, name: &str) -> bool {
        let other = Model::open(self.root, &model.subfolder, WeightFiles::single(name));
        other.is_ok_and(|other| other.tensors.keys().any(|name| model.tensors.contains_key(name)))
    }

    /// Gives nothing if the whole subfolder stays behind.
    fn contents_of(&self, path: &Path, name: &str) -> Option<Contents> {
        if self.models.iter().any(|model| model.subfolder.starts_with(path)) {
            return Some(Contents::Model);
        }
        let has_one_inside = |paths: &BTreeSet<PathBuf>| {
            paths.range(path.to_owned()..).next().is_some_and(|first| first.starts_with(path))
        };
        if !is_allowed(name) {
            None
        } else if self.named.contains(path)
            || table::COMPANION_FOLDERS.matches(name)
            || self.is_part(path)
        {
            Some(Contents::Model)
        } else {
            (has_one_inside(&self.shown) || has_one_inside(&self.named)).then_some(Contents::Named)
        }
    }

    /// Whether a subfolder holds a further part of the model. One with the model's own type is
    /// another save of it.
    fn is_part(&self, path: &Path) -> bool {
        let folder = self.root.join(path);
        let is_another_save = read_json(&folder.join(CONFIG)).is_ok_and(|config| {
            let own = model_type(&config.object);
            !own.is_empty() && self.models.iter().any(|model| model_type(model.config()) == own)
        });
        !is_another_save && table::CONFIGURATION_FILES.iter().any(|x| folder.join(x).exists())
    }

    fn note_what_is_named_in(&mut self, path: &Path) -> Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let folder = path.parent().unwrap_or(Path::new(""));
        let is_card = name.ends_with(".md");
        let is_configuration = table::CONFIGURATION_FILES.has(&name)
            || name.ends_with("_config.json")
            || name.ends_with("_path.json");
        if !is_card && !is_configuration && !name.ends_with(".py") {
            return Ok(());
        }
        let bytes = open(&self.root.join(path))?;
        let text = String::from_utf8_lossy(&bytes);
        if is_card {
            self.shown.extend(mentions::pictures(&text).map(|picture| folder.join(picture)));
        } else {
            self.named.extend(mentions::paths(&text).into_iter().map(|path| folder.join(path)));
        }
        Ok(())
    }
}

/// Whether a file or a subfolder of this name may be carried over at all.
pub(super) fn is_allowed(name: &str) -> bool {
    let lower = name.to_lowercase();
    let mut words = lower.split(|letter: char| !letter.is_alphabetic());
    let is_private = |word: &str| {
        table::SECRET_WORDS.has(word) || table::TRAINING_WORDS.has(word) && !name.ends_with(".py")
    };
    !name.starts_with('.') && !table::NEVER_CARRIED.matches(name) && !words.any(is_private)
}
