//! Files as memory.

use std::fs::File;
use std::io;
use std::path::Path;

use memmap2::{Mmap, MmapMut};
use restride::{Error, ErrorKind, Result};
pub(crate) use restride_output::{failed, resolved};

pub(crate) fn invalid(
    path: &Path,
    problem: impl std::fmt::Display,
    fix: impl std::fmt::Display,
) -> Error {
    Error::new(ErrorKind::InvalidFile, path.display(), problem, fix)
}

/// Maps a file, or a temporary copy of what a pipe gives.
pub(crate) fn open(path: &Path) -> Result<Mmap> {
    let mapped = open_or_copy(path).and_then(|file| map(&file));
    mapped.map_err(|error| failed(path, "read", &error))
}

/// Opens a file, or a temporary copy of what a pipe gives. `-` is standard input.
pub(crate) fn open_or_copy(path: &Path) -> io::Result<File> {
    if path.as_os_str() == "-" {
        return temporary_copy(io::stdin().lock());
    }
    let file = File::open(path)?;
    let kind = file.metadata()?.file_type();
    #[cfg(unix)]
    if std::os::unix::fs::FileTypeExt::is_char_device(&kind) {
        let problem = "it is a device, which may never end";
        return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
    }
    if kind.is_file() { Ok(file) } else { temporary_copy(file) }
}

fn temporary_copy(mut stream: impl io::Read) -> io::Result<File> {
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut stream, &mut copy)?;
    io::Seek::rewind(&mut copy)?;
    Ok(copy)
}

pub(crate) fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: restride replaces files and never changes one in place. That no other program does
    // while it is read is a condition that `Location::read` states.
    unsafe { Mmap::map(file) }
}

/// Maps a file that this process has just made, and that no other one can reach.
pub(crate) fn map_own(file: &File) -> io::Result<MmapMut> {
    // SAFETY: the file has no name, or is in a private staging folder, so nothing else changes it.
    unsafe { MmapMut::map_mut(file) }
}

/// Takes the disk's space now, since a mapping that finds it full kills the process.
pub(crate) fn reserve(file: &File, folder: &Path, len: usize) -> io::Result<()> {
    // Some file systems report no space at all, and are then simply tried.
    if let Ok(free @ 1..) = fs4::available_space(folder)
        && free < len as u64
    {
        let problem = format!("it needs {len} bytes, and {} has {free}", folder.display());
        return Err(io::Error::new(io::ErrorKind::StorageFull, problem));
    }
    match fs4::FileExt::allocate(file, len.max(1) as u64) {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => {
            io::copy(&mut io::Read::take(io::repeat(0), len as u64), &mut &*file).map(drop)
        }
        allocated => allocated,
    }?;
    file.set_len(len as u64)
}
