//! One tensor of a safetensors file.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use restride::{DataType, Error, ErrorKind, Result};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Serialize;

use crate::bytes::Bytes;
use crate::file::invalid;
use crate::names::not_found;
use crate::tensor::{Tensor, carrier};

const LENGTH_BYTES: usize = 8;
/// The format's own library reads no longer header.
const MOST_HEADER_BYTES: usize = 100_000_000;

const TYPES: [(Dtype, DataType); 17] = [
    (Dtype::F64, DataType::F64),
    (Dtype::F32, DataType::F32),
    (Dtype::F16, DataType::F16),
    (Dtype::BF16, DataType::Bf16),
    (Dtype::F8_E4M3, DataType::F8E4m3),
    (Dtype::F8_E5M2, DataType::F8E5m2),
    (Dtype::F8_E8M0, DataType::E8m0),
    (Dtype::F4, DataType::F4E2m1),
    (Dtype::I64, DataType::S64),
    (Dtype::I32, DataType::S32),
    (Dtype::I16, DataType::S16),
    (Dtype::I8, DataType::S8),
    (Dtype::U64, DataType::U64),
    (Dtype::U32, DataType::U32),
    (Dtype::U16, DataType::U16),
    (Dtype::U8, DataType::U8),
    (Dtype::BOOL, DataType::Bool),
];

pub(crate) fn data_type(dtype: Dtype) -> Option<DataType> {
    TYPES.iter().find(|known| known.0 == dtype).map(|known| known.1)
}

pub(crate) fn dtype(data_type: DataType) -> Option<Dtype> {
    TYPES.iter().find(|known| known.1 == data_type).map(|known| known.0)
}

/// Whether files have this type as unsigned integers. Those are the types that the format lacks,
/// and the two that it gained late: MXFP4 and NVFP4 checkpoints store their codes and scales as `U8`.
pub(crate) fn is_carried(data_type: DataType) -> bool {
    dtype(data_type).is_none() || matches!(data_type, DataType::F4E2m1 | DataType::E8m0)
}

/// A tensor as a header lists it.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<usize>,
}

impl Entry {
    /// How an array is stored.
    pub(crate) fn of(
        path: &Path,
        name: &str,
        data_type: DataType,
        shape: &[usize],
    ) -> Result<Self> {
        if name.is_empty() || name == "__metadata__" {
            let problem = format!("cannot have a tensor named {name:?}");
            return Err(invalid(path, problem, "choose another name"));
        }
        // PyTorch loads 4-bit elements only as pairs along the last axis.
        let has_whole_rows = data_type.bits() > 4 || shape.last().is_some_and(|size| size % 2 == 0);
        match dtype(data_type).filter(|_| has_whole_rows) {
            Some(dtype) => Ok(Self { name: name.to_owned(), dtype, shape: shape.to_vec() }),
            None => {
                let (data_type, shape) = carrier(data_type, shape);
                Self::of(path, name, data_type, &shape)
            }
        }
    }

    pub(crate) fn size_in_bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.bitsize() / 8
    }
}

/// The entry of a tensor of f32, f16 or bf16.
pub(crate) fn float_entry(name: &str, data_type: DataType, shape: &[usize]) -> Entry {
    let dtype = dtype(data_type).expect("safetensors has each plain format's type");
    Entry { name: name.to_owned(), dtype, shape: shape.to_owned() }
}

/// The library's own writer has the notes in another order each time, which changes a file's checksum.
#[derive(Serialize)]
struct Header<'a> {
    #[serde(rename = "__metadata__", skip_serializing_if = "Option::is_none")]
    notes: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    tensors: &'a Metadata,
}

/// The start of a file with these tensors, and its table of contents.
pub(crate) fn header(
    path: &Path,
    notes: Option<HashMap<String, String>>,
    mut entries: Vec<&Entry>,
) -> Result<(Vec<u8>, Metadata)> {
    // The widest types come first, which keeps every tensor aligned.
    entries.sort_by_key(|entry| (Reverse(entry.dtype.bitsize()), &entry.name));
    let infos = entries.into_iter().scan(0, |end, entry| {
        let data_offsets = (*end, *end + entry.size_in_bytes());
        *end = data_offsets.1;
        let Entry { name, dtype, shape } = entry.clone();
        Some((name, TensorInfo { dtype, shape, data_offsets }))
    });
    let metadata = Metadata::new(None, infos.collect())
        .map_err(|error| Error::internal(path.display(), error))?;
    let header = Header { notes: notes.map(BTreeMap::from_iter), tensors: &metadata };
    let mut text =
        serde_json::to_vec(&header).map_err(|error| Error::internal(path.display(), error))?;
    text.resize(text.len().next_multiple_of(LENGTH_BYTES), b' ');
    if text.len() > MOST_HEADER_BYTES {
        let problem = format!("would have a header of {} bytes", text.len());
        let fix = format!("spread its tensors over files, to stay within {MOST_HEADER_BYTES}");
        return Err(Error::new(ErrorKind::LimitExceeded, path.display(), problem, fix));
    }
    Ok(([&(text.len() as u64).to_le_bytes()[..], &text].concat(), metadata))
}

/// The table of contents, and where the data starts. `SafeTensors::read_metadata` would overflow on
/// sizes that lie.
pub(crate) fn contents(path: &Path, bytes: &[u8]) -> Result<(Metadata, usize)> {
    let refuse = |why: String| {
        invalid(path, format!("is no valid safetensors file: {why}"), "save or download it again")
    };
    let parts = bytes.split_first_chunk::<LENGTH_BYTES>().and_then(|(length, rest)| {
        let length = usize::try_from(u64::from_le_bytes(*length)).ok()?;
        rest.split_at_checked(length).filter(|_| length <= MOST_HEADER_BYTES)
    });
    let (text, data) = parts.ok_or_else(|| {
        refuse(format!("its {} bytes do not start with a whole header", bytes.len()))
    })?;
    // Reading it checks that the tensors' sizes and offsets agree, and leave no gap.
    let metadata: Metadata = serde_json::from_slice(text).map_err(|x| refuse(x.to_string()))?;
    if metadata.data_len() != data.len() {
        let (held, listed) = (data.len(), metadata.data_len());
        return Err(refuse(format!("it has {held} bytes of data, but its header lists {listed}")));
    }
    Ok((metadata, LENGTH_BYTES + text.len()))
}

/// Each tensor with its bytes in a file whose data begins at `start`.
pub(crate) fn entries(
    metadata: &Metadata,
    start: usize,
) -> impl Iterator<Item = (Entry, Range<usize>)> {
    metadata.tensors().into_iter().map(move |(name, info)| {
        let range = start + info.data_offsets.0..start + info.data_offsets.1;
        (Entry { name, dtype: info.dtype, shape: info.shape.clone() }, range)
    })
}

/// A file's table of contents, from which its tensors are read.
pub(crate) struct Contents {
    metadata: Metadata,
    /// Where the data starts.
    start: usize,
}

impl Contents {
    pub(crate) fn read(path: &Path, file: &[u8]) -> Result<Self> {
        contents(path, file).map(|(metadata, start)| Self { metadata, start })
    }

    /// The tensor of this name, or else the only one.
    pub(crate) fn tensor(
        &self,
        path: &Path,
        file: Arc<Bytes>,
        name: Option<&str>,
    ) -> Result<Tensor> {
        let info = match name {
            Some(name) => self.metadata.info(name),
            None => match &self.metadata.offset_keys()[..] {
                [only] => self.metadata.info(only),
                _ => None,
            },
        };
        let info = info.ok_or_else(|| not_found(path, name, self.metadata.offset_keys()))?;
        let data_type = data_type(info.dtype).ok_or_else(|| {
            invalid(path, format!("holds {}", info.dtype), "convert it to a type that restride has")
        })?;
        let (start, end) = info.data_offsets;
        Ok(Tensor::new(file, self.start + start..self.start + end, data_type, info.shape.clone()))
    }
}

#[test]
fn no_header_is_written_that_could_not_be_read() {
    let name = "x".repeat(MOST_HEADER_BYTES);
    let entry = Entry { name, dtype: Dtype::U8, shape: Vec::new() };
    let kind = header(Path::new("x"), None, vec![&entry]).err().map(|error| error.kind());
    assert_eq!(kind, Some(ErrorKind::LimitExceeded));
}
