//! Sorts the files that an output already has into the old model's and all others.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use restride::{Error, ErrorKind, Result};
use restride_output::{HIDDEN_PREFIX, StagedFolder, check_replaceable};
use serde::Deserialize;

use super::{Output, Role, Shape, names};
use crate::checkpoint::ExistingFiles;
use crate::checkpoint::loaders::table;
use crate::file::failed;

impl ExistingFiles {
    /// Looks at `target`, which is where `output` goes, and refuses it unless it may be written.
    pub(super) fn survey(output: &Output, target: &Path) -> Result<Self> {
        match output.shape {
            _ if !target.exists() => Ok(Self::default()),
            Shape::File if output.overwrite => {
                let replaced = Vec::from_iter(target.file_name().map(PathBuf::from));
                Ok(Self { replaced, ..Self::default() })
            }
            Shape::File => {
                output.refuse("exists", "name a new file, or overwrite this one (--force)")
            }
            Shape::Folder if target.is_dir() => Folder::read(output, target)?.sort(),
            Shape::Folder => output.refuse("is a file", "name a new folder"),
        }
    }
}

/// An existing output folder.
struct Folder<'a> {
    output: &'a Output,
    target: &'a Path,
    /// The role of each new file, by its path.
    new: BTreeMap<&'a Path, Role>,
    /// What is in the folder itself and in those subfolders that get new files or hold templates.
    entries: BTreeSet<PathBuf>,
}

impl<'a> Folder<'a> {
    fn read(output: &'a Output, target: &'a Path) -> Result<Self> {
        let new = BTreeMap::from_iter(output.files.iter().map(|file| (&*file.path, file.role)));
        let mut subfolders =
            BTreeSet::from_iter(new.keys().flat_map(|path| path.ancestors().skip(1)));
        let templates = Path::new(table::TEMPLATE_FOLDER);
        if target.join(templates).symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            subfolders.insert(templates);
        }
        // After a killed swap, a dry run tells what the real run will find once it has recovered.
        let waiting = StagedFolder::files_to_recover(target);
        let waiting = waiting.map_err(|error| failed(&output.path, "read", &error))?;
        let mut entries = BTreeSet::from_iter(waiting);
        for &subfolder in &subfolders {
            let Ok(metadata) = target.join(subfolder).symlink_metadata() else { continue };
            let name = output.path.join(subfolder);
            if !metadata.is_dir() {
                return Err(in_the_way(&name, "is a file or a link, where the model has a folder"));
            }
            let listed = list(target, subfolder).map_err(|error| failed(&name, "read", &error))?;
            entries.extend(listed.into_iter().filter(|path| !subfolders.contains(&**path)));
        }
        Ok(Self { output, target, new, entries })
    }

    fn sort(self) -> Result<ExistingFiles> {
        let shards = self.indexed_shards();
        self.check_may_write(&shards)?;
        let mut files = ExistingFiles::default();
        for path in &self.entries {
            let is_folder = self.target.join(path).is_dir();
            let name = self.output.path.join(path);
            let list = match self.new.get(&**path) {
                Some(Role::Documentation) => &mut files.kept,
                Some(_) if is_folder => {
                    return Err(in_the_way(&name, "is a folder, where the model has a file"));
                }
                Some(_) => &mut files.replaced,
                None if !is_folder && self.is_stale(path, &shards) => &mut files.removed,
                None => &mut files.kept,
            };
            list.push(path.clone());
        }
        for path in files.replaced.iter().chain(&files.removed) {
            check_replaceable(&self.output.path.join(path))?;
        }
        Ok(files)
    }

    /// The folder has to be empty, or to hold a model that may be overwritten.
    fn check_may_write(&self, shards: &BTreeSet<PathBuf>) -> Result<()> {
        // A new disk has `lost+found`, and is empty all the same.
        if self.entries.iter().all(|path| path == Path::new("lost+found")) {
            return Ok(());
        }
        let role_of = |path: &Path| self.new.get(path).copied();
        let has_weights = self.entries.iter().any(|path| {
            names::is_weights(path) || shards.contains(path) || role_of(path) == Some(Role::Weights)
        });
        // Only the folder's own configuration counts. One in a subfolder is that of a part.
        let is_own_configuration = |path: &Path| {
            path.parent() == Some(Path::new(""))
                && (names::is_configuration(path) || role_of(path) == Some(Role::Configuration))
        };
        let needs_configuration = self.new.keys().any(|path| is_own_configuration(path));
        let has_configuration = self.entries.iter().any(|path| is_own_configuration(path));
        if !has_weights || needs_configuration && !has_configuration {
            let problem = "exists, and holds something other than a model";
            return self.output.refuse(problem, "name a new folder");
        }
        if !self.output.overwrite {
            let fix = "name a new folder, or replace the model in this one (--force)";
            return self.output.refuse("exists", fix);
        }
        // An adapter is somebody's training, which no conversion makes again. So it is not removed,
        // and neither is the model that it was saved beside.
        let adapter = Path::new(table::ADAPTER_CONFIGURATION);
        if self.entries.contains(adapter) && !self.new.contains_key(adapter) {
            let problem = "holds an adapter, which loaders would apply to the new model";
            return self.output.refuse(problem, "move the adapter's files, or name a new folder");
        }
        let is_main = |path: &Path| table::MAIN_CONFIGURATION_FILES.iter().any(|x| path == x);
        if self.entries.iter().any(|path| is_main(path)) && !self.new.keys().any(|x| is_main(x)) {
            let problem = "holds a whole model, which an adapter or bare weights do not replace";
            return self.output.refuse(problem, "name a new folder");
        }
        Ok(())
    }

    /// The shards that the old model's indexes name, whatever they are called.
    fn indexed_shards(&self) -> BTreeSet<PathBuf> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, PathBuf>,
        }
        let mut shards = BTreeSet::new();
        for path in self.entries.iter().filter(|path| names::is_index(path)) {
            // A damaged index names nothing. Shards with the usual names are found without it.
            let file = Some(self.target.join(path)).filter(|file| file.is_file());
            let text = file.and_then(|file| std::fs::read(file).ok()).unwrap_or_default();
            let Ok(index) = serde_json::from_slice::<Index>(&text) else { continue };
            let named = index.weight_map.into_values().map(|shard| path.with_file_name(shard));
            shards.extend(named.filter(|x| x.extension().is_some_and(|x| x == "safetensors")));
        }
        shards
    }

    /// Whether a loader would take this file, which the new model lacks, for a part of that model.
    ///
    /// Weights in other formats are not: loaders prefer safetensors. Nor is the old tokenizer if the
    /// new model brings none, since it is then the only one.
    fn is_stale(&self, path: &Path, shards: &BTreeSet<PathBuf>) -> bool {
        let beside = || self.new.iter().filter(|(new, _)| new.parent() == path.parent());
        if path.starts_with(table::TEMPLATE_FOLDER)
            && path.extension().is_some_and(|x| x == "jinja")
        {
            return self.new.keys().any(|new| names::is_preprocessing(new));
        }
        if names::is_preprocessing(path) {
            return beside().any(|(new, _)| names::is_preprocessing(new));
        }
        let is_of_a_model = names::is_safetensors_weights(path)
            || names::is_index(path)
            || shards.contains(path)
            || names::is_configuration(path)
            || names::is_setting(path);
        is_of_a_model
            && beside().any(|(_, role)| matches!(role, Role::Weights | Role::Configuration))
    }
}

/// The entries of a subfolder of `target`, as paths within `target`, without restride's hidden ones.
fn list(target: &Path, subfolder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in target.join(subfolder).read_dir()? {
        let name = entry?.file_name();
        if !name.to_string_lossy().starts_with(HIDDEN_PREFIX) {
            paths.push(subfolder.join(name));
        }
    }
    Ok(paths)
}

fn in_the_way(path: &Path, problem: &str) -> Error {
    Error::new(ErrorKind::InvalidArgument, path.display(), problem, "move it, or name a new folder")
}
