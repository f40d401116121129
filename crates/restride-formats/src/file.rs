//! Files as memory. Nothing as large as a tensor is ever on the heap.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use memmap2::{Mmap, MmapMut};
use restride::{Error, ErrorKind, Result};
pub(crate) use restride_output::{failed, resolved};
use tempfile::TempPath;

pub(crate) fn invalid(
    path: &Path,
    problem: impl std::fmt::Display,
    fix: impl std::fmt::Display,
) -> Error {
    Error::new(ErrorKind::InvalidFile, path.display(), problem, fix)
}

/// Maps a file, or a temporary copy of what a pipe gives.
pub(crate) fn open(path: &Path) -> Result<Mmap> {
    let read = || {
        let mut file = File::open(path)?;
        let kind = file.metadata()?.file_type();
        #[cfg(unix)]
        if std::os::unix::fs::FileTypeExt::is_char_device(&kind) {
            let problem = "it is a device, which may never end";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        if !kind.is_file() {
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut file, &mut copy)?;
            file = copy;
        }
        // SAFETY: restride replaces files and never changes one in place. That no other program
        // does while it is read is a condition that `Location::read` states.
        unsafe { Mmap::map(&file) }
    };
    read().map_err(|error| failed(path, "read", &error))
}

/// Zeros in a temporary file, unless they are few.
pub(crate) fn scratch(len: usize) -> io::Result<MmapMut> {
    const MOST_IN_MEMORY: usize = 1 << 20;
    if len <= MOST_IN_MEMORY {
        return MmapMut::map_anon(len);
    }
    let file = tempfile::tempfile()?;
    reserve(&file, &std::env::temp_dir(), len)?;
    // SAFETY: the file has no name, so nothing else can change it.
    unsafe { MmapMut::map_mut(&file) }
}

/// Takes the disk's space now, since a mapping that finds it full kills the process.
fn reserve(file: &File, folder: &Path, len: usize) -> io::Result<()> {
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

/// A file of zeros that is being filled. It replaces the one of its name only when it is finished.
pub(crate) struct NewFile {
    pub(crate) bytes: MmapMut,
    name: PathBuf,
    /// The hidden file, and where it goes. A pipe or a device has none, and is written in the end.
    hidden: Option<(TempPath, PathBuf)>,
    /// Whether the bytes are the hidden file's own, which not every file system allows.
    is_mapped: bool,
}

impl NewFile {
    pub(crate) fn new(path: &Path, len: usize) -> Result<Self> {
        let create = || {
            let (existing, name) = (path.metadata().ok(), path.to_owned());
            match &existing {
                Some(existing) if existing.is_dir() => Err(io::ErrorKind::IsADirectory)?,
                Some(existing) if !existing.is_file() => {
                    return Ok(Self { bytes: scratch(len)?, name, hidden: None, is_mapped: false });
                }
                _ => {}
            }
            let target = resolved(path).or_else(|_| std::path::absolute(path))?;
            let folder = target.parent().ok_or(io::ErrorKind::IsADirectory)?;
            folder.metadata()?;
            let mut builder = tempfile::Builder::new();
            let hidden = builder.prefix(".restride").make_in(folder, |x| File::create_new(x))?;
            let (file, hidden) = hidden.into_parts();
            existing.map(|existing| file.set_permissions(existing.permissions())).transpose()?;
            reserve(&file, folder, len)?;
            // SAFETY: the file is new, and no other program knows its name.
            let mapped = unsafe { MmapMut::map_mut(&file) };
            let (is_mapped, bytes) = (mapped.is_ok(), mapped.or_else(|_| scratch(len))?);
            Ok(Self { bytes, name, hidden: Some((hidden, target)), is_mapped })
        };
        create().map_err(|error| failed(path, "written", &error))
    }

    /// Waits until it is on the disk, and gives the last step, which puts it in its place.
    pub(crate) fn save(self) -> Result<impl FnOnce() -> Result<()>> {
        let Self { bytes, name, hidden, is_mapped } = self;
        let save = || {
            if is_mapped {
                return bytes.flush();
            }
            let mut file =
                File::options().write(true).open(hidden.as_ref().map_or(&*name, |x| &*x.0))?;
            io::Write::write_all(&mut file, &bytes)?;
            hidden.as_ref().map_or(Ok(()), |_| file.sync_all())
        };
        save().map_err(|error| failed(&name, "written", &error))?;
        Ok(move || {
            let moved = hidden.map_or(Ok(()), |(hidden, target)| hidden.persist(target));
            moved.map_err(|error| failed(&name, "written", &error.error))
        })
    }
}

/// Writes a file, which appears whole or not at all.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let mut file = NewFile::new(path, bytes.len())?;
    file.bytes.copy_from_slice(bytes);
    file.save()?()
}
