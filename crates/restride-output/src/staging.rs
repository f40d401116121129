//! The hidden folder in which an output grows.

use std::io;
use std::path::{Path, PathBuf};

use crate::cancellation::{Temporary, remove};
use crate::{Cancellation, Lock, is_taken, private_folder};

/// A private folder that one writer owns. It is removed, with all in it, when this is dropped.
#[derive(Debug)]
pub(crate) struct Staging {
    pub(crate) path: PathBuf,
    // The folder is removed while the lock is still held.
    pub(crate) temporary: Temporary,
    _lock: Lock,
}

impl Staging {
    /// Takes the lock of the staging folder `path`, unless another writer is using that folder.
    /// The lock is beside the folder, since Windows cannot remove a folder with an open file.
    pub(crate) fn try_lock(path: &Path, cancellation: &Cancellation) -> io::Result<Option<Lock>> {
        Lock::try_take(&path.with_added_extension("lock"), cancellation)
    }

    /// Makes the folder, in place of one that a killed writer left. `lock` is from `try_lock`.
    pub(crate) fn new(path: &Path, lock: Lock, cancellation: &Cancellation) -> io::Result<Self> {
        let temporary = cancellation.uninterrupted(|state| {
            remove(path)?;
            private_folder().create(path)?;
            Ok(state.track(path, cancellation))
        })?;
        Ok(Self { path: path.to_owned(), temporary, _lock: lock })
    }

    /// Makes the folder, unless another writer is using it.
    pub(crate) fn try_new(path: &Path, cancellation: &Cancellation) -> io::Result<Option<Self>> {
        let lock = Self::try_lock(path, cancellation)?;
        lock.map(|lock| Self::new(path, lock, cancellation)).transpose()
    }

    /// Whether a writer, living or killed, has this folder or its lock.
    pub(crate) fn exists(path: &Path) -> bool {
        is_taken(path) || is_taken(&path.with_added_extension("lock"))
    }

    /// Removes the folder and its lock if a killed writer left them.
    pub(crate) fn clear_if_abandoned(path: &Path, cancellation: &Cancellation) {
        // What cannot be removed is another user's, and is not in this writer's way.
        if Self::exists(path) {
            let _ = Self::try_new(path, cancellation);
        }
    }
}
