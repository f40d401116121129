//! Where a tensor is kept, and in which format.

use std::fmt;
use std::path::{Path, PathBuf};

use restride::Result;

use crate::file::invalid;
use crate::names::{self, Suggestion};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Format {
    Npy,
    /// The tensor's name may be left out if the file has only one.
    Safetensors(Option<String>),
    /// It is only read.
    Gguf(Option<String>),
    Raw,
}

/// One tensor in a file: `FILE.npy`, `FILE.safetensors:NAME`, `FILE.gguf:NAME`, or else raw little-endian bytes.
/// `-` is raw bytes on standard input or output.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub(crate) path: PathBuf,
    pub(crate) format: Format,
}

/// The file and the tensor in a name that has this extension, with its colon.
fn split_after(name: &Path, mark: &str) -> Option<(PathBuf, String)> {
    let bytes = name.as_os_str().as_encoded_bytes();
    let end = mark.len()
        + bytes.windows(mark.len()).position(|x| x.eq_ignore_ascii_case(mark.as_bytes()))?;
    // SAFETY: the bytes are an `OsStr`'s, cut right after ASCII.
    let path = unsafe { std::ffi::OsStr::from_encoded_bytes_unchecked(&bytes[..end - 1]) };
    Some((path.into(), String::from_utf8_lossy(&bytes[end..]).into_owned()))
}

impl Location {
    /// Tells the format from the name.
    pub fn new(name: impl AsRef<Path>) -> Self {
        let path = name.as_ref();
        if let Some((path, name)) = split_after(path, ".safetensors:") {
            return Self { path, format: Format::Safetensors(Some(name)) };
        } else if let Some((path, name)) = split_after(path, ".gguf:") {
            return Self { path, format: Format::Gguf(Some(name)) };
        }
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let format = match extension.to_str() {
            Some("npy") => Format::Npy,
            Some("safetensors") => Format::Safetensors(None),
            Some("gguf") => Format::Gguf(None),
            _ => Format::Raw,
        };
        Self { path: path.to_owned(), format }
    }

    /// Whether the file is bare bytes, with no shape or type.
    pub fn is_raw(&self) -> bool {
        self.format == Format::Raw
    }

    /// Refuses raw bytes under the name of another format, such as `.npz`, or under a near miss of
    /// `.npy` or `.safetensors`. Writing checks this by itself.
    pub fn check_name(&self) -> Result<()> {
        let (problem, fix) = match names::suggestion(&self.path).filter(|_| self.is_raw()) {
            None => return Ok(()),
            Some(Suggestion::Text(extension) | Suggestion::Binary(extension)) => (
                format!("is named as a .{extension} file, which restride neither reads nor writes"),
                "use FILE.npy or FILE.safetensors:NAME, or FILE.bin for raw bytes",
            ),
            Some(Suggestion::Npy) => (
                "is named almost as a .npy file".to_owned(),
                "end the name with .npy, or with .bin for raw bytes",
            ),
            Some(Suggestion::Safetensors) => (
                "is named almost as a safetensors file".to_owned(),
                "write FILE.safetensors:NAME, or FILE.bin for raw bytes",
            ),
        };
        Err(invalid(&self.path, problem, fix))
    }

    /// Refuses raw bytes under the name of a text format. Digits and commas can have just the
    /// length of a few numbers, and would pass for them.
    pub(crate) fn check_is_no_text(&self) -> Result<()> {
        match names::suggestion(&self.path) {
            Some(Suggestion::Text(_)) => self.check_name(),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)?;
        match &self.format {
            Format::Safetensors(Some(name)) | Format::Gguf(Some(name)) => write!(f, ":{name}"),
            _ => Ok(()),
        }
    }
}
