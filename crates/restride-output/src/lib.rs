//! Puts output files and folders in their places, whole or not at all.
//!
//! Tensor files, models and the kernel cache are all written in the same three steps.
//!
//! 1. A [`Target`] says what the output's name stands for, and refuses what is not ours to replace.
//! 2. The new bytes grow in a *staging folder*: a hidden, private folder on the same file system,
//!    which a lock marks as in use. [`StagedFiles`] is for single files, and [`StagedFolder`] for
//!    files that only make sense together.
//! 3. The files get their permissions from an [`Access`], are flushed to the disk unless their
//!    [`Durability`] says otherwise, and are renamed.
//!
//! The staging folder is removed when its owner is dropped, or by a [`Cancellation`]. If the process
//! is killed, the system releases the lock, and the next writer of that output cleans up.
//!
//! This crate knows no file format, and installs no signal handler.

mod access;
mod cancellation;
mod files;
mod folder;
mod lock;
mod staging;
mod swap;
mod target;

use std::ffi::OsStr;
use std::io;
use std::path::Path;

use restride_common::{Error, ErrorKind};

pub use access::{Access, other_writers, private_folder};
pub use cancellation::Cancellation;
pub use files::{StagedFile, StagedFiles, write_whole};
pub use folder::{NewFile, StagedFolder};
pub use lock::Lock;
pub use swap::Order;
pub use target::{Stream, Target, check_replaceable, resolved};

/// How the name of each staging folder and each lock file starts.
pub const HIDDEN_PREFIX: &str = ".restride-";

/// Whether a file is sure to be whole after the system crashes or loses its power. If only the
/// process ends, a file is whole either way.
#[derive(Clone, Copy, Debug)]
pub enum Durability {
    /// The writer waits until the file is on the disk, and only then gives it its name.
    Flushed,
    /// The writer does not wait, which saves some milliseconds. This suits a file whose reader
    /// notices damage and can do without it.
    Unflushed,
}

/// The name of something hidden that belongs to the output `name`. It is the same in each run,
/// which is how the next run finds what a killed one left.
fn hidden_name(name: &OsStr, ending: &str) -> String {
    // File systems take names of 255 bytes. Two outputs that start alike only share their locks.
    const MOST_BYTES: usize = 200;
    let name = name.to_string_lossy();
    format!("{HIDDEN_PREFIX}{}.{ending}", &name[..name.floor_char_boundary(MOST_BYTES)])
}

/// The error for a file that the system could not read or write. `action` is as in "written".
pub fn failed(path: &Path, action: &str, error: &io::Error) -> Error {
    use io::ErrorKind::{InvalidFilename, InvalidInput, IsADirectory, NotADirectory, NotFound};
    if let Some(own) = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
        return own.clone();
    }
    let (kind, fix) = match error.kind() {
        NotFound | IsADirectory | NotADirectory | InvalidFilename | InvalidInput => {
            (ErrorKind::InvalidFile, "name a file in a folder that exists")
        }
        _ => (ErrorKind::Io, "check the permissions and the free space"),
    };
    Error::new(kind, path.display(), format!("cannot be {action}: {error}"), fix)
}

fn refused(path: &Path, problem: &str, fix: &str) -> Error {
    Error::new(ErrorKind::InvalidArgument, path.display(), problem, fix)
}

/// Whether anything has this name, even a link that leads nowhere.
fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Whether this is a folder, and not a link to one.
fn is_real_folder(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir())
}
