//! One tensor of a safetensors file.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;
use restride::{DataType, Error, ErrorKind, Result};
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Serialize;

use crate::draft::Array;
use crate::file::{self, NewFile, invalid};
use crate::tensor::{Tensor, carrier};

const LENGTH_BYTES: usize = 8;
/// The format's own library reads no longer header.
const MOST_HEADER_BYTES: usize = 100_000_000;
const MOST_LISTED_NAMES: usize = 8;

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

/// A tensor as a header lists it.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) dtype: Dtype,
    pub(crate) shape: Vec<usize>,
}

impl Entry {
    fn of(path: &Path, name: &str, data_type: DataType, shape: &[usize]) -> Result<Self> {
        if name.is_empty() || name == "__metadata__" {
            let problem = format!("cannot have a tensor named {name:?}");
            return Err(invalid(path, problem, "choose another name"));
        }
        let has_whole_bytes = data_type.bits() > 4 || shape.iter().any(|size| size % 2 == 0);
        match dtype(data_type).filter(|_| has_whole_bytes) {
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

pub(crate) fn read(path: &Path, bytes: Mmap, name: Option<&str>) -> Result<Tensor> {
    let (metadata, start) = contents(path, &bytes)?;
    let mut names = metadata.offset_keys();
    let only = names.first().filter(|_| names.len() == 1).map(String::as_str);
    let Some(info) = name.or(only).and_then(|name| metadata.info(name)) else {
        let problem = name.map_or(format!("has {} tensors", names.len()), |name| {
            format!("has no tensor {name:?}")
        });
        // A slip leaves the name's start and its end.
        let shared = |known: &str| {
            let (x, y, same) =
                (known.bytes(), name.unwrap_or_default().bytes(), |x: &(u8, u8)| x.0 == x.1);
            x.clone().zip(y.clone()).take_while(same).count()
                + x.rev().zip(y.rev()).take_while(same).count()
        };
        names.sort_by_cached_key(|known| Reverse(shared(known)));
        names.truncate(MOST_LISTED_NAMES);
        return Err(invalid(path, problem, format!("add :NAME, for a name such as {names:?}")));
    };
    let data_type = data_type(info.dtype).ok_or_else(|| {
        invalid(path, format!("holds {}", info.dtype), "convert it to a type that restride has")
    })?;
    let range = start + info.data_offsets.0..start + info.data_offsets.1;
    Ok(Tensor { range, data_type, shape: Some(info.shape.clone()), bytes })
}

/// A file with the existing one's other tensors, and where each of these arrays goes. They come with
/// their positions in the result.
pub(crate) fn create(
    path: &Path,
    arrays: &BTreeMap<&str, (usize, Array<'_>)>,
) -> Result<(NewFile, Vec<Range<usize>>)> {
    let is_filled = path.metadata().is_ok_and(|existing| existing.is_file() && existing.len() > 0);
    let existing = is_filled.then(|| file::open(path)).transpose()?;
    let (mut kept, mut notes) = (Vec::new(), None);
    if let Some(existing) = &existing {
        let (metadata, start) = contents(path, existing)?;
        notes.clone_from(metadata.metadata());
        let others = entries(&metadata, start).filter(|x| !arrays.contains_key(&*x.0.name));
        kept.extend(others.map(|(entry, range)| (entry, &existing[range])));
    }
    let new = arrays
        .iter()
        .map(|(name, (at, array))| Ok((Entry::of(path, name, array.data_type, array.shape)?, *at)));
    let new = new.collect::<Result<Vec<_>>>()?;
    let all = kept.iter().map(|x| &x.0).chain(new.iter().map(|x| &x.0));
    let (header, metadata) = header(path, notes, all.collect())?;
    let range = |entry: &Entry| {
        let (start, end) = metadata.info(&entry.name).map_or((0, 0), |info| info.data_offsets);
        header.len() + start..header.len() + end
    };
    let mut file = NewFile::new(path, header.len() + metadata.data_len())?;
    file.bytes[..header.len()].copy_from_slice(&header);
    kept.iter().for_each(|(entry, bytes)| file.bytes[range(entry)].copy_from_slice(bytes));
    let mut ranges = vec![0..0; new.len()];
    new.iter().for_each(|(entry, at)| ranges[*at] = range(entry));
    Ok((file, ranges))
}

#[test]
fn no_header_is_written_that_could_not_be_read() {
    let name = "x".repeat(MOST_HEADER_BYTES);
    let entry = Entry { name, dtype: Dtype::U8, shape: Vec::new() };
    let kind = header(Path::new("x"), None, vec![&entry]).err().map(|error| error.kind());
    assert_eq!(kind, Some(ErrorKind::LimitExceeded));
}
