//! Locks between processes, as hidden files that exist only while they are held.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use restride_common::Result;
use same_file::Handle;

use crate::cancellation::Temporary;
use crate::{Cancellation, failed, hidden_name};

/// A writer that waits for its turn tries this often, so that it notices a cancellation.
const RETRY_PERIOD: Duration = Duration::from_millis(2);

/// A lock that one writer holds until it drops this. The system releases a killed writer's.
#[derive(Debug)]
pub struct Lock {
    // The file is removed before it is closed, since closing it lets the next writer in.
    _name: Temporary,
    file: Handle,
}

impl Lock {
    /// Waits for the turn to update these files. A writer that keeps parts of an old file holds its
    /// lock from reading them until it has replaced the file, so that it drops nobody else's update.
    pub fn for_updating<'a>(
        files: impl IntoIterator<Item = &'a Path>,
        cancellation: &Cancellation,
    ) -> Result<Vec<Self>> {
        let lock_path = |file: &Path| {
            file.with_file_name(hidden_name(file.file_name().unwrap_or_default(), "lock"))
        };
        // All writers take their locks in the same order, so no two wait for each other.
        let by_path = BTreeMap::from_iter(files.into_iter().map(|file| (lock_path(file), file)));
        let mut held: Vec<Self> = Vec::new();
        for (path, file) in by_path {
            // Where case is ignored, two names can mean one lock.
            let is_held = |named: Handle| held.iter().any(|lock| lock.file == named);
            if path.is_file() && Handle::from_path(&path).is_ok_and(is_held) {
                continue;
            }
            held.push(
                Self::take(&path, cancellation).map_err(|error| failed(file, "locked", &error))?,
            );
        }
        Ok(held)
    }

    fn take(path: &Path, cancellation: &Cancellation) -> io::Result<Self> {
        loop {
            match Self::try_take(path, cancellation)? {
                Some(lock) => return Ok(lock),
                None => std::thread::sleep(RETRY_PERIOD),
            }
        }
    }

    /// Takes the lock whose file is `path`, unless another writer holds it.
    pub(crate) fn try_take(path: &Path, cancellation: &Cancellation) -> io::Result<Option<Self>> {
        cancellation.uninterrupted(|state| {
            let file = lock_file(path)?;
            Ok(file.map(|file| Self { _name: state.track(path, cancellation), file }))
        })
    }
}

fn lock_file(path: &Path) -> io::Result<Option<Handle>> {
    loop {
        let (file, is_new) = match File::create_new(path) {
            Ok(file) => (file, true),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => match reopen(path) {
                Ok(file) => (file, false),
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => return Err(error),
            },
            Err(error) => return Err(error),
        };
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            // Some network file systems have no locks. Having made the file is then the lock.
            Err(TryLockError::Error(error)) if means_no_locks(&error) && is_new => {}
            Err(TryLockError::Error(error)) if means_no_locks(&error) => {
                return Err(io::Error::other(format!(
                    "the file system has no locks, so only the absence of {} shows that no other \
                     run is writing",
                    path.display()
                )));
            }
            Err(TryLockError::Error(error)) => {
                if is_new {
                    // The lock's own error is the one to report.
                    let _ = std::fs::remove_file(path);
                }
                return Err(error);
            }
        }
        // The last holder may have removed the file since it was opened here. A lock on a removed
        // file keeps nobody out.
        let held = Handle::from_file(file)?;
        match Handle::from_path(path) {
            Ok(named) if named == held => return Ok(Some(held)),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
}

/// Opens a lock file that another writer made. NFS and Windows lock only what is open for writing.
fn reopen(path: &Path) -> io::Result<File> {
    if !path.symlink_metadata()?.is_file() {
        return Err(io::Error::other(format!("{} is in the way of its lock", path.display())));
    }
    File::options().read(true).write(true).open(path).or_else(|error| match error.kind() {
        // It is another user's, and a local file system locks it all the same.
        io::ErrorKind::PermissionDenied => File::open(path),
        _ => Err(error),
    })
}

fn means_no_locks(error: &io::Error) -> bool {
    #[cfg(unix)]
    if rustix::io::Errno::from_io_error(error) == Some(rustix::io::Errno::NOLCK) {
        return true;
    }
    error.kind() == io::ErrorKind::Unsupported
}
