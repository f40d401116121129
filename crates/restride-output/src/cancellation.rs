//! Stopping a writer from another thread, without leaving anything behind.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use restride_common::{Error, ErrorKind, Result};

use crate::is_real_folder;

/// Lets one thread stop the outputs that others are writing. Its clones share one state.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<Mutex<State>>);

#[derive(Debug, Default)]
pub(crate) struct State {
    is_cancelled: bool,
    /// The hidden files and folders that exist now, in the order in which they were made.
    temporaries: BTreeMap<u64, PathBuf>,
    next_key: u64,
}

impl Cancellation {
    /// One that has not been cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// The one for outputs that no caller asks for, which are the kernel cache's entries. A program
    /// that is about to exit may cancel it, and may use it for its own outputs too.
    pub fn of_process() -> &'static Self {
        static OF_PROCESS: LazyLock<Cancellation> = LazyLock::new(Cancellation::new);
        &OF_PROCESS
    }

    /// Removes all unfinished outputs, and makes their writers fail at their next step.
    ///
    /// An output that is just being renamed into its place is completed first. So once this returns,
    /// each output is the old or the new one, whole, and the process may exit at once.
    pub fn cancel(&self) {
        let mut state = self.state();
        state.is_cancelled = true;
        // A staging folder is made after its lock, and so is removed before it.
        while let Some((_, path)) = state.temporaries.pop_last() {
            remove_or_warn(&path);
        }
    }

    /// Fails once [`Self::cancel`] has been called.
    pub fn check(&self) -> Result<()> {
        if self.state().is_cancelled { Err(cancelled()) } else { Ok(()) }
    }

    /// Runs `step` unless the work is cancelled. A cancellation waits until it is over, so `step`
    /// must be short, and must not use this `Cancellation` or drop a [`Temporary`].
    pub(crate) fn uninterrupted<T>(
        &self,
        step: impl FnOnce(&mut State) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut state = self.state();
        if state.is_cancelled { Err(io::Error::other(cancelled())) } else { step(&mut state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn cancelled() -> Error {
    Error::new(ErrorKind::Cancelled, "the output", "was cancelled", "start again to write it")
}

impl State {
    /// Notes that `path` has to be removed. `cancellation` is the one that has this state.
    pub(crate) fn track(&mut self, path: &Path, cancellation: &Cancellation) -> Temporary {
        let key = self.next_key;
        self.next_key += 1;
        self.temporaries.insert(key, path.to_owned());
        Temporary { key, cancellation: cancellation.clone() }
    }

    /// Leaves it on the disk after all.
    pub(crate) fn keep(&mut self, temporary: &Temporary) {
        self.temporaries.remove(&temporary.key);
    }
}

/// A hidden file or folder that is removed once: on cancellation, or else when this is dropped.
#[derive(Debug)]
pub(crate) struct Temporary {
    key: u64,
    cancellation: Cancellation,
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let mut state = self.cancellation.state();
        if let Some(path) = state.temporaries.remove(&self.key) {
            remove_or_warn(&path);
        }
    }
}

/// Removes a file, a link or a whole folder, if there is one.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    let removed =
        if is_real_folder(path) { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    match removed {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn remove_or_warn(path: &Path) {
    if let Err(error) = remove(path) {
        tracing::warn!("{} is no longer needed, but cannot be removed: {error}", path.display());
    }
}
