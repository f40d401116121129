//! A converted model on its way to its place.
//!
//! An [`Output`] describes the files to write, and a [`Draft`] holds them until all are done.
//! `restride-output` does the hiding, locking and renaming. This module adds what is particular to
//! models: which of a folder's files belong to the old model, and in which order files may move.

mod existing;
mod names;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use restride::{Error, ErrorKind, Result};
use restride_output::{
    Access, Cancellation, HIDDEN_PREFIX, NewFile, StagedFile, StagedFiles, StagedFolder, Target,
};

use super::ExistingFiles;
use super::loaders::table;
use crate::file::{failed, resolved};

/// What a file is to a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// Weights, or the index of their shards.
    Weights,
    /// What a loader reads first, such as `config.json`. It is removed first and placed last, so
    /// that no mixture of two models loads.
    Configuration,
    /// Something else that a loader reads, such as the tokenizer.
    Companion,
    /// A file for people or for git, such as `README.md`. An existing folder keeps its own.
    Documentation,
}

/// One file to write.
#[derive(Clone, Debug)]
pub(super) struct OutputFile {
    /// Its path within the output folder. For [`Shape::File`], any file name.
    pub(super) path: PathBuf,
    /// The file that it is made from, whose permissions limit its own.
    pub(super) source: PathBuf,
    pub(super) role: Role,
}

/// What the output's path names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    /// A folder with all of the files.
    Folder,
    /// The only file.
    File,
}

/// All that a conversion writes, and where.
#[derive(Clone, Debug)]
pub(super) struct Output {
    /// The output as the user named it.
    pub(super) path: PathBuf,
    pub(super) shape: Shape,
    /// The model's folder, or its only file.
    pub(super) source: PathBuf,
    /// Each file that is read. Links may lead outside `source`, as in the Hugging Face cache.
    pub(super) source_files: Vec<PathBuf>,
    /// Whether a model that is already there may be replaced.
    pub(super) overwrite: bool,
    pub(super) files: Vec<OutputFile>,
}

impl Output {
    /// Says what writing would replace, remove and keep, or why it is refused. It changes nothing.
    pub(super) fn preview(&self) -> Result<ExistingFiles> {
        ExistingFiles::survey(self, &self.target()?)
    }

    fn refuse<T>(&self, problem: &str, fix: &str) -> Result<T> {
        Err(Error::new(ErrorKind::InvalidArgument, self.path.display(), problem, fix))
    }

    /// The output's path without links, once it is known to be apart from the source.
    fn target(&self) -> Result<PathBuf> {
        let is_stream = || self.refuse("is a stream", "name a place on a disk for the model");
        let target = match self.shape {
            Shape::Folder if self.path.as_os_str() == "-" => return is_stream(),
            Shape::Folder => {
                resolved(&self.path).map_err(|error| failed(&self.path, "written", &error))?
            }
            Shape::File => match Target::new(&self.path)? {
                Target::File(target) => target,
                Target::Stream(_) => return is_stream(),
            },
        };
        let source =
            resolved(&self.source).map_err(|error| failed(&self.source, "read", &error))?;
        let is_inside = |path: &PathBuf| resolved(path).is_ok_and(|path| path.starts_with(&target));
        // A lone file may lie in the model's folder.
        if self.shape == Shape::Folder && target.starts_with(&source)
            || is_inside(&source)
            || self.source_files.iter().any(is_inside)
        {
            return self.refuse("overlaps the source", "name a place apart from the model");
        }
        if source.iter().any(|part| part.to_string_lossy().starts_with(HIDDEN_PREFIX)) {
            let problem = "is among the hidden files of an unfinished output, which get removed";
            let name = self.source.display();
            return Err(Error::new(ErrorKind::InvalidArgument, name, problem, "move it elsewhere"));
        }
        let is_plain = |path: &Path| path.components().all(|x| matches!(x, Component::Normal(_)));
        match self.files.iter().find(|file| !is_plain(&file.path)) {
            Some(file) => Err(Error::internal(file.path.display(), "is outside the output")),
            None => Ok(target),
        }
    }

    /// When a file moves in a swap: see [`restride_output::Order`].
    fn rank(&self, path: &Path) -> u8 {
        let is_configuration = names::is_configuration(path)
            || self.files.iter().any(|file| file.path == path && file.role == Role::Configuration);
        if table::MAIN_CONFIGURATION_FILES.iter().any(|name| path == Path::new(name)) {
            3
        } else if is_configuration {
            2
        } else if names::is_index(path) {
            1
        } else {
            0
        }
    }

    /// The limits that a source sets, together with the folders of the model on the way to it.
    fn access_like(&self, source: &Path) -> Access {
        let mut access = Access::default();
        access.limit_to(source);
        for folder in source.ancestors().skip(1).take_while(|x| x.starts_with(&self.source)) {
            access.limit_to_visitors_of(folder);
        }
        access
    }
}

/// The output while it is written. Unless it is finished, nothing changes and nothing stays.
pub(super) struct Draft {
    output: Output,
    target: PathBuf,
    staged: Staged,
    cancellation: Cancellation,
    /// The paths of the files that have been created.
    created: Mutex<Vec<PathBuf>>,
}

enum Staged {
    Folder(StagedFolder),
    File { files: StagedFiles, staged: StagedFile, file: File },
}

impl Draft {
    /// Refuses what [`Output::preview`] refuses, and an output that another run is writing. If a run
    /// was killed while it replaced this output, that is finished or undone first.
    pub(super) fn new(output: Output, cancellation: &Cancellation) -> Result<Self> {
        let target = output.target()?;
        let order = |path: &Path| output.rank(path);
        let staged = match output.shape {
            Shape::Folder => {
                StagedFolder::recover(&output.path, &target, &order, cancellation)?;
                ExistingFiles::survey(&output, &target)?;
                Staged::Folder(StagedFolder::new(&output.path, &target, &order, cancellation)?)
            }
            Shape::File => {
                ExistingFiles::survey(&output, &target)?;
                let mut files = StagedFiles::new(cancellation);
                let (staged, file) = files.create(&output.path, &target)?;
                Staged::File { files, staged, file }
            }
        };
        let cancellation = cancellation.clone();
        Ok(Self { output, target, staged, cancellation, created: Mutex::default() })
    }

    /// Long work checks this now and then.
    pub(super) fn cancellation(&self) -> &Cancellation {
        &self.cancellation
    }

    /// Where one of the output's files will be, for messages.
    pub(super) fn name(&self, path: impl AsRef<Path>) -> PathBuf {
        match self.output.shape {
            Shape::Folder => self.output.path.join(path),
            Shape::File => self.output.path.clone(),
        }
    }

    /// Opens one of the output's files, empty. It has to be closed before [`Self::finish`].
    pub(super) fn create(&self, path: impl AsRef<Path>) -> Result<File> {
        let path = path.as_ref();
        if !self.output.files.iter().any(|file| file.path == path) {
            return Err(Error::internal(path.display(), "is not among the output's files"));
        }
        self.created.lock().unwrap_or_else(PoisonError::into_inner).push(path.to_owned());
        match &self.staged {
            Staged::Folder(folder) => folder.create(path),
            Staged::File { file, .. } => {
                file.try_clone().map_err(|error| failed(&self.name(path), "written", &error))
            }
        }
    }

    /// Writes one of the output's files at once.
    pub(super) fn write(&self, path: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
        let written = self.create(&path)?.write_all(bytes);
        written.map_err(|error| failed(&self.name(path), "written", &error))
    }

    /// Puts the output in its place, and says what became of the files that were there.
    pub(super) fn finish(self) -> Result<ExistingFiles> {
        let Self { output, target, staged, created, .. } = self;
        let created = created.into_inner().unwrap_or_else(PoisonError::into_inner);
        if let Some(file) = output.files.iter().find(|file| !created.contains(&file.path)) {
            return Err(Error::internal(file.path.display(), "was never written"));
        }
        // The conversion took a while, so the place is looked at again.
        let existing = ExistingFiles::survey(&output, &target)?;
        match staged {
            Staged::Folder(folder) => place_folder(folder, &output, &target, &existing)?,
            Staged::File { files, staged, file } => {
                drop(file);
                files.place(&[(staged, &output.access_like(&output.files[0].source))])?;
            }
        }
        Ok(existing)
    }
}

fn place_folder(
    folder: StagedFolder,
    output: &Output,
    target: &Path,
    existing: &ExistingFiles,
) -> Result<()> {
    // Weights under new names still take the place of the old ones, so those limit them too.
    let old_weights = existing.removed.iter().filter(|path| names::is_weights(path));
    let old_weights = Vec::from_iter(old_weights.map(|path| target.join(path)));
    let mut files = Vec::new();
    let mut folders = BTreeMap::new();
    for file in &output.files {
        if existing.kept.contains(&file.path) {
            folder.discard(&file.path)?;
            continue;
        }
        let mut access = output.access_like(&file.source);
        if file.role == Role::Weights {
            old_weights.iter().for_each(|old| access.limit_to(old));
        }
        files.push(NewFile { path: file.path.clone(), access });
        for subfolder in file.path.ancestors().skip(1) {
            let access = || output.access_like(&output.source.join(subfolder));
            folders.entry(subfolder.to_owned()).or_insert_with(access);
        }
    }
    let old = [&existing.replaced[..], &existing.removed].concat();
    folder.place(&files, &folders, old, &|path| output.rank(path))
}
