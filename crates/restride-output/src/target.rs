//! What an output's name stands for, and whether that is ours to replace.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use restride_common::Result;

use crate::{failed, refused};

/// Where the bytes of one output file go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    /// A file that is made or replaced. The path is absolute, and has no links.
    File(PathBuf),
    /// Something that is written to, and never replaced.
    Stream(Stream),
}

/// An output that takes bytes in their order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stream {
    /// Named `-`, `/dev/stdout` or the like.
    StandardOutput,
    /// Named `/dev/stderr` or the like.
    StandardError,
    /// A pipe, a device, or another file that the shell has opened, such as `/dev/fd/3`.
    Other(PathBuf),
}

impl Target {
    /// Follows the links in `name`. Refuses a folder, a read-only file and a link that leads nowhere.
    pub fn new(name: &Path) -> Result<Self> {
        let failed = |error| failed(name, "written", &error);
        if name.as_os_str() == "-" {
            return Ok(Self::Stream(Stream::StandardOutput));
        }
        if let Some(stream) = open_descriptor(name) {
            return Ok(Self::Stream(stream));
        }
        if names_a_folder(name) {
            return Err(refused(name, "names a folder", "add the name of a file to it"));
        }
        match name.metadata() {
            Ok(metadata) if metadata.is_file() => check_replaceable(name)?,
            Ok(_) => return Ok(Self::Stream(Stream::Other(name.to_owned()))),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(failed(error)),
            Err(_) if name.is_symlink() => {
                return Err(refused(name, "is a link to nothing", "remove it, or name its target"));
            }
            Err(_) => {}
        }
        resolved(name).map(Self::File).map_err(failed)
    }
}

impl Stream {
    /// Writes the bytes after whatever the stream already has.
    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let mut stream: Box<dyn Write> = match self {
            Self::StandardOutput => Box::new(io::stdout().lock()),
            Self::StandardError => Box::new(io::stderr().lock()),
            // A pipe or a device has no end to append to.
            Self::Other(path) => {
                Box::new(File::options().write(true).append(path.is_file()).open(path)?)
            }
        };
        stream.write_all(bytes)?;
        stream.flush()
    }
}

/// Whether it is a folder, or is spelled as one. `Path` itself ignores a closing `/` or `/.`.
fn names_a_folder(name: &Path) -> bool {
    let text = name.to_string_lossy();
    let last = text.rsplit(std::path::is_separator).next().unwrap_or_default();
    name.is_dir() || matches!(last, "" | "." | "..")
}

/// The stream, if the name or one of its links is an entry of `/dev/fd` or `/proc/PID/fd`. Following
/// that entry too would lead to the file that the shell opened, which must not be replaced.
fn open_descriptor(name: &Path) -> Option<Stream> {
    // As many as Linux follows.
    const MOST_LINKS: usize = 40;
    let mut path = std::path::absolute(name).ok()?;
    for _ in 0..MOST_LINKS {
        let folder = path.parent()?.canonicalize().ok()?;
        if folder == Path::new("/dev/fd") || folder.starts_with("/proc") && folder.ends_with("fd") {
            let is_own = Path::new("/dev/fd").canonicalize().is_ok_and(|own| own == folder);
            return Some(match path.file_name()?.to_str() {
                Some("1") if is_own => Stream::StandardOutput,
                Some("2") if is_own => Stream::StandardError,
                _ => Stream::Other(path),
            });
        }
        path = folder.join(path.read_link().ok()?);
    }
    None
}

/// Refuses a file that is marked read-only or that this user may not write, and a link to one.
///
/// A rename would replace it all the same, since that only asks the folder. The mark holds for root
/// too, because containers run as root on caches that others share.
pub fn check_replaceable(path: &Path) -> Result<()> {
    let Ok(metadata) = path.metadata() else { return Ok(()) };
    #[cfg(unix)]
    let may_write = rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok();
    #[cfg(not(unix))]
    let may_write = true;
    if may_write && !metadata.permissions().readonly() {
        return Ok(());
    }
    if path.is_symlink() {
        let fix = "name another output, or remove the link";
        return Err(refused(path, "is a link to a read-only file", fix));
    }
    Err(refused(path, "is read-only", "name another output, or make this one writable"))
}

/// The file that a path names, whichever way it is spelled and whether or not it exists.
pub fn resolved(path: &Path) -> io::Result<PathBuf> {
    path.canonicalize().or_else(|error| {
        let whole = std::path::absolute(path)?;
        match whole.parent().zip(whole.file_name()) {
            Some((parent, name)) if !whole.is_symlink() => Ok(resolved(parent)?.join(name)),
            _ => Err(error),
        }
    })
}
