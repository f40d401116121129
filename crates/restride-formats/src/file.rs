//! Files in and out.

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Deref;
use std::path::Path;

use restride::{Error, ErrorKind, Result};

pub(crate) enum Bytes {
    Mapped(memmap2::Mmap),
    Owned(Vec<u8>),
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}

pub(crate) fn invalid(
    path: &Path,
    problem: impl std::fmt::Display,
    fix: impl std::fmt::Display,
) -> Error {
    Error::new(ErrorKind::InvalidFile, path.display(), problem, fix)
}

pub(crate) fn failed(path: &Path, action: &str, error: &io::Error) -> Error {
    use io::ErrorKind::{InvalidFilename, InvalidInput, IsADirectory, NotADirectory, NotFound};
    let problem = format!("cannot be {action}: {error}");
    match error.kind() {
        NotFound | IsADirectory | NotADirectory | InvalidFilename | InvalidInput => {
            invalid(path, problem, "name a file in a folder that exists")
        }
        _ => Error::new(
            ErrorKind::Io,
            path.display(),
            problem,
            "check the permissions and the free space",
        ),
    }
}

/// Maps a file, or reads a pipe.
pub(crate) fn open(path: &Path) -> Result<Bytes> {
    let read = || {
        let mut file = File::open(path)?;
        if file.metadata()?.is_file() {
            // SAFETY: restride replaces files and never changes one in place. That no other program
            // does while it is read is a condition that `Location::read` states.
            return unsafe { memmap2::Mmap::map(&file) }.map(Bytes::Mapped);
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map(|_| Bytes::Owned(bytes))
    };
    read().map_err(|error| failed(path, "read", &error))
}

/// Writes these pieces as one file, which appears whole or not at all.
pub fn write_whole(path: &Path, pieces: &[&[u8]]) -> Result<()> {
    let write = || {
        let fill = |file: &mut File| pieces.iter().try_for_each(|piece| file.write_all(piece));
        let existing = path.metadata().ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            // A pipe or a device must not be replaced by a file.
            return fill(&mut File::options().write(true).open(path)?);
        }
        let target = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = target.parent().ok_or(io::ErrorKind::IsADirectory)?;
        folder.metadata()?;
        let mut draft = tempfile::Builder::new()
            .prefix(".restride")
            .make_in(folder, |name| File::create_new(name))?;
        if let Some(existing) = existing {
            draft.as_file().set_permissions(existing.permissions())?;
        }
        fill(draft.as_file_mut())?;
        draft.as_file().sync_all()?;
        draft.persist(target).map(drop).map_err(|error| error.error)
    };
    write().map_err(|error| failed(path, "written", &error))
}
