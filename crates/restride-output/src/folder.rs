//! Files that only make sense together, as a new folder or as part of an existing one.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use restride_common::{Error, ErrorKind, Result};

use crate::staging::Staging;
use crate::swap::{self, Failure, NEW, Order, Swap};
use crate::{Access, Cancellation, Durability, failed, hidden_name, refused};

/// The staging folder of an output that exists. It is inside, since the output may be a mount
/// point, onto which nothing can be moved from outside.
const INNER_STAGING: &str = ".restride-partial";

/// A folder's files, while they are written. Only one writer at a time stages a folder.
#[derive(Debug)]
pub struct StagedFolder {
    /// The output as the user named it, for messages.
    name: PathBuf,
    target: PathBuf,
    staging: Staging,
    cancellation: Cancellation,
}

/// A staged file, and who may use it.
#[derive(Clone, Debug)]
pub struct NewFile {
    /// Its path within the folder.
    pub path: PathBuf,
    /// The limits on its permissions.
    pub access: Access,
}

impl StagedFolder {
    /// Finishes or undoes the swap of a writer that was killed in `target`, if there was one.
    pub fn recover(
        name: &Path,
        target: &Path,
        order: Order<'_>,
        cancellation: &Cancellation,
    ) -> Result<()> {
        let staging = target.join(INNER_STAGING);
        if swap::waiting_tree(&staging).is_some() {
            Self::new(name, target, order, cancellation)?;
        }
        Ok(())
    }

    /// The files that [`Self::recover`] would move into `target`. This changes nothing.
    pub fn files_to_recover(target: &Path) -> io::Result<Vec<PathBuf>> {
        let tree = swap::waiting_tree(&target.join(INNER_STAGING));
        tree.map_or(Ok(Vec::new()), |tree| swap::files_in(&tree))
    }

    /// Starts on the folder `target`, which is what [`crate::resolved`] gives for `name`.
    pub fn new(
        name: &Path,
        target: &Path,
        order: Order<'_>,
        cancellation: &Cancellation,
    ) -> Result<Self> {
        let failed = |error| failed(name, "written", &error);
        let mut nearest = None;
        for outer in outer_stagings(target) {
            Staging::clear_if_abandoned(&outer, cancellation);
            if nearest.is_none() && outer.parent().is_some_and(Path::exists) {
                nearest = Some(outer);
            }
        }
        let path = nearest.filter(|_| !target.exists()).unwrap_or(target.join(INNER_STAGING));
        let lock = Staging::try_lock(&path, cancellation).map_err(failed)?.ok_or_else(|| {
            refused(name, "is being written by another run", "wait, or name another folder")
        })?;
        if path.starts_with(target) {
            let swap = Swap { staging: &path, folder: target, order };
            let recovered = cancellation.uninterrupted(|_| swap.recover());
            cancellation.check()?;
            recovered.map_err(|error| half_swapped(name, &error))?;
        }
        let staging = Staging::new(&path, lock, cancellation).map_err(failed)?;
        cancellation.uninterrupted(|_| fs::create_dir(path.join(NEW))).map_err(failed)?;
        let cancellation = cancellation.clone();
        Ok(Self { name: name.to_owned(), target: target.to_owned(), staging, cancellation })
    }

    /// Makes an empty file. `path` is within the folder, and may have subfolders.
    pub fn create(&self, path: &Path) -> Result<File> {
        let hidden = self.staging.path.join(NEW).join(path);
        let created = self.cancellation.uninterrupted(|_| {
            hidden.parent().map(fs::create_dir_all).transpose()?;
            File::create_new(&hidden)
        });
        created.map_err(|error| failed(&self.name.join(path), "written", &error))
    }

    /// Drops a file that was created, so that it is not placed.
    pub fn discard(&self, path: &Path) -> Result<()> {
        let hidden = self.staging.path.join(NEW).join(path);
        let removed = self.cancellation.uninterrupted(|_| fs::remove_file(hidden));
        removed.map_err(|error| failed(&self.name.join(path), "written", &error))
    }

    /// Waits until the files are on the disk, and puts them in their places. Windows needs them to
    /// be closed first.
    ///
    /// `files` are all that are staged. `folders` limits the permissions of the folders that are
    /// new, by their paths within the output, whose own is empty. `old` has the files that are
    /// replaced or removed. Nothing else in an existing folder changes.
    pub fn place(
        self,
        files: &[NewFile],
        folders: &BTreeMap<PathBuf, Access>,
        old: Vec<PathBuf>,
        order: Order<'_>,
    ) -> Result<()> {
        let new = self.staging.path.join(NEW);
        for NewFile { path, access } in files {
            let sealed =
                access.seal_file(&new.join(path), &self.target.join(path), Durability::Flushed);
            self.cancellation.check()?;
            sealed.map_err(|error| failed(&self.name.join(path), "written", &error))?;
        }
        let placed = self.cancellation.uninterrupted(|state| {
            folders.iter().try_for_each(|(path, access)| access.apply(&new.join(path), None))?;
            if !self.staging.path.starts_with(&self.target) {
                // The rename fails if somebody has made and filled the folder meanwhile.
                self.target.parent().map(fs::create_dir_all).transpose()?;
                return fs::rename(&new, &self.target);
            }
            match (Swap { staging: &self.staging.path, folder: &self.target, order }).run(old) {
                Ok(()) => Ok(()),
                Err(Failure::Undone(error)) => Err(error),
                Err(Failure::Stuck(error)) => {
                    state.keep(&self.staging.temporary);
                    Err(io::Error::other(half_swapped(&self.name, &error)))
                }
            }
        });
        placed.map_err(|error| failed(&self.name, "written", &error))
    }
}

/// Where `target` is staged while it does not exist: in the nearest folder above it that does. This
/// gives the place in each folder above it, from the nearest on.
fn outer_stagings(target: &Path) -> impl Iterator<Item = PathBuf> {
    target.ancestors().skip(1).filter_map(|above| {
        let parts = Vec::from_iter(target.strip_prefix(above).ok()?.iter().rev());
        Some(above.join(hidden_name(&parts.join("+".as_ref()), "partial")))
    })
}

fn half_swapped(name: &Path, error: &io::Error) -> Error {
    let problem =
        format!("has some of its files in {INNER_STAGING}, and they cannot be moved: {error}");
    Error::new(ErrorKind::Io, name.display(), problem, "mend that, and run the command again")
}
