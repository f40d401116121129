//! Where a tensor is kept, and in which format.

use std::fmt;
use std::path::{Path, PathBuf};

use restride::{DataType, DisplayDims, Error, ErrorKind, Result};

use crate::file::{self, invalid};
use crate::tensor::{Tensor, byte_count};
use crate::{npy, safetensors};

#[derive(Clone, Debug, PartialEq, Eq)]
enum Format {
    Npy,
    /// The tensor's name may be left out if the file has only one.
    Safetensors(Option<String>),
    Raw,
}

/// One tensor in a file: `FILE.npy`, `FILE.safetensors:NAME`, or else raw little-endian bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    path: PathBuf,
    format: Format,
}

impl Location {
    /// Tells the format from the name.
    pub fn new(name: impl AsRef<Path>) -> Self {
        const MARK: &str = ".safetensors:";
        let path = name.as_ref();
        if let Some((text, at)) =
            path.to_str().and_then(|text| Some((text, text.to_ascii_lowercase().find(MARK)?)))
        {
            let (path, name) = (&text[..at + MARK.len() - 1], &text[at + MARK.len()..]);
            return Self { path: path.into(), format: Format::Safetensors(Some(name.to_owned())) };
        }
        let has = |wanted: &str| {
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
        };
        let format = match (has("npy"), has("safetensors")) {
            (true, _) => Format::Npy,
            (_, true) => Format::Safetensors(None),
            _ => Format::Raw,
        };
        Self { path: path.to_owned(), format }
    }

    /// Whether the file is bare bytes, with no shape or type.
    pub fn is_raw(&self) -> bool {
        self.format == Format::Raw
    }

    /// Reads the tensor, in row-major order and little-endian. The file is mapped, so no other
    /// program may change it while the tensor lives.
    ///
    /// `data_type` is needed for a raw file. Otherwise it is the file's own type, or says what the
    /// file's unsigned integers stand for: a type of their width, or pairs of a 4-bit one.
    pub fn read(&self, data_type: Option<DataType>) -> Result<Tensor> {
        let (path, bytes) = (&self.path, file::open(&self.path)?);
        let tensor = match &self.format {
            Format::Npy => npy::read(path, bytes)?,
            Format::Safetensors(name) => safetensors::read(path, bytes, name.as_deref())?,
            Format::Raw => {
                let fix = "state its type, or use a .npy or .safetensors file";
                let data_type = data_type
                    .ok_or_else(|| invalid(path, "is raw bytes of no stated type", fix))?;
                return Ok(Tensor { range: 0..bytes.len(), bytes, data_type, shape: None });
            }
        };
        match data_type {
            Some(wanted) => tensor.reinterpreted(wanted).map_err(|held| {
                let fix =
                    format!("state {held}, or store the bits of {wanted} as unsigned integers");
                Error::new(
                    ErrorKind::TypeMismatch,
                    self,
                    format!("holds {held}, not {wanted}"),
                    fix,
                )
            }),
            None => Ok(tensor),
        }
    }

    /// Writes a row-major array. A type that the format lacks is stored as unsigned integers. The
    /// other tensors of an existing safetensors file are kept.
    pub fn write(&self, data_type: DataType, shape: &[usize], bytes: &[u8]) -> Result<()> {
        if byte_count(data_type, shape) != Some(bytes.len()) {
            let problem =
                format!("cannot be {data_type} {} from {} bytes", DisplayDims(shape), bytes.len());
            return Err(Error::new(
                ErrorKind::BufferSize,
                self,
                problem,
                "give exactly the array's bytes",
            ));
        }
        match &self.format {
            Format::Npy => npy::write(&self.path, data_type, shape, bytes),
            Format::Safetensors(Some(name)) => {
                safetensors::write(&self.path, name, (data_type, shape), bytes)
            }
            Format::Safetensors(None) => {
                Err(invalid(&self.path, "has no tensor name", format!("write {self}:NAME")))
            }
            Format::Raw => file::write_whole(&self.path, &[bytes]),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)?;
        match &self.format {
            Format::Safetensors(Some(name)) => write!(f, ":{name}"),
            _ => Ok(()),
        }
    }
}
