//! Reads many tensors, and each of their files only once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::PathBuf;
use std::sync::Arc;

use restride::{DataType, Error, ErrorKind, Result};

use crate::bytes::Bytes;
use crate::file::invalid;
use crate::location::{Format, Location};
use crate::tensor::Tensor;
use crate::{gguf, npy, safetensors};

/// Reads tensors as [`Location::read`] does. It maps each file and parses its header once, however
/// many tensors come from it, and keeps the files mapped until it is dropped.
#[derive(Default)]
pub struct Reader {
    files: HashMap<PathBuf, Arc<Bytes>>,
    contents: HashMap<PathBuf, safetensors::Contents>,
    gguf_files: HashMap<PathBuf, gguf::File>,
}

impl Reader {
    /// One that has read nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// See [`Location::read`].
    pub fn read(&mut self, location: &Location, data_type: Option<DataType>) -> Result<Tensor> {
        let path = &location.path;
        location.check_is_no_text()?;
        let mut bytes = || -> Result<Arc<Bytes>> {
            let bytes = match self.files.entry(path.clone()) {
                Entry::Occupied(known) => known.get().clone(),
                Entry::Vacant(new) => new.insert(Arc::new(Bytes::read(path)?)).clone(),
            };
            tracing::info!("{location} has {} bytes", bytes.len());
            Ok(bytes)
        };
        let (tensor, is_carried): (Tensor, fn(DataType) -> bool) = match &location.format {
            Format::Npy => (npy::read(path, bytes()?, data_type)?, npy::lacks),
            Format::Gguf(name) => {
                let file = match self.gguf_files.entry(path.clone()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(gguf::File::open(path)?),
                };
                (file.array(path, name.as_deref())?, |_| false)
            }
            Format::Safetensors(name) => {
                let bytes = bytes()?;
                let contents = match self.contents.entry(path.clone()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => new.insert(safetensors::Contents::read(path, &bytes)?),
                };
                (contents.tensor(path, bytes, name.as_deref())?, safetensors::is_carried)
            }
            Format::Raw => {
                let bytes = bytes()?;
                let fix = "state its type, or use a .npy or .safetensors file";
                let data_type = data_type
                    .ok_or_else(|| invalid(path, "is raw bytes of no stated type", fix))?;
                return Ok(Tensor::raw(bytes, data_type));
            }
        };
        let held = tensor.data_type();
        let Some(wanted) = data_type.filter(|&wanted| wanted != held) else { return Ok(tensor) };
        let mismatch = |fix: String| {
            let problem = format!("holds {held}, not {wanted}");
            Error::new(ErrorKind::TypeMismatch, location, problem, fix)
        };
        if !is_carried(wanted) {
            return Err(mismatch(format!("state {held}, or convert the file to {wanted} first")));
        }
        tensor.carrying(wanted).ok_or_else(|| {
            mismatch(format!("state {held}, or store the bits of {wanted} as unsigned integers"))
        })
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reader").field("files", &self.files.len()).finish()
    }
}

impl Location {
    /// Reads the tensor, in row-major order and little-endian. The file is mapped, so no other
    /// program may change it while the tensor lives. A [`Reader`] is faster for many of one file.
    ///
    /// A GGUF file's quantized tensor is decoded to f32.
    ///
    /// `data_type` is needed for a raw file. Otherwise it is the file's own type, or one that the
    /// format lacks, for which the file has unsigned integers: of its width, or with 4-bit pairs.
    pub fn read(&self, data_type: Option<DataType>) -> Result<Tensor> {
        Reader::new().read(self, data_type)
    }
}
