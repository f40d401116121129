//! One tensor of a safetensors file.

use std::path::Path;

use restride::{DataType, Error, Result};
use safetensors::tensor::{Metadata, TensorInfo};
use safetensors::{Dtype, SafeTensors};

use crate::file::{self, Bytes, invalid, write_whole};
use crate::tensor::{Tensor, carrier};

const LENGTH_BYTES: usize = 8;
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

/// The table of contents, and where the data starts.
fn contents(path: &Path, bytes: &[u8]) -> Result<(Metadata, usize)> {
    let (length, metadata) = SafeTensors::read_metadata(bytes).map_err(|error| {
        invalid(path, format!("is no valid safetensors file: {error}"), "save or download it again")
    })?;
    Ok((metadata, LENGTH_BYTES + length))
}

pub(crate) fn read(path: &Path, bytes: Bytes, name: Option<&str>) -> Result<Tensor> {
    let (metadata, start) = contents(path, &bytes)?;
    let mut names = metadata.offset_keys();
    let only = names.first().filter(|_| names.len() == 1).map(String::as_str);
    let Some(info) = name.or(only).and_then(|name| metadata.info(name)) else {
        let problem = name.map_or(format!("has {} tensors", names.len()), |name| {
            format!("has no tensor {name:?}")
        });
        let shared = |known: &str| {
            known.bytes().zip(name.unwrap_or_default().bytes()).take_while(|(x, y)| x == y).count()
        };
        names.sort_by_key(|known| std::cmp::Reverse(shared(known)));
        names.truncate(MOST_LISTED_NAMES);
        return Err(invalid(path, problem, format!("add :NAME, for a name such as {names:?}")));
    };
    let known = TYPES.iter().find(|known| known.0 == info.dtype);
    let known = known.ok_or_else(|| {
        invalid(path, format!("holds {}", info.dtype), "convert it to a type that restride has")
    })?;
    let range = start + info.data_offsets.0..start + info.data_offsets.1;
    Ok(Tensor { range, data_type: known.1, shape: Some(info.shape.clone()), bytes })
}

pub(crate) fn write(
    path: &Path,
    name: &str,
    (data_type, shape): (DataType, &[usize]),
    bytes: &[u8],
) -> Result<()> {
    if name.is_empty() || name == "__metadata__" {
        return Err(invalid(
            path,
            format!("cannot have a tensor named {name:?}"),
            "choose another name",
        ));
    }
    let whole_bytes = data_type.bits() > 4 || shape.iter().product::<usize>() % 2 == 0;
    let Some(&(dtype, _)) = TYPES.iter().find(|known| known.1 == data_type && whole_bytes) else {
        let (data_type, shape) = carrier(data_type, shape);
        return write(path, name, (data_type, &shape), bytes);
    };
    let is_filled = path.metadata().is_ok_and(|existing| existing.is_file() && existing.len() > 0);
    let existing = is_filled.then(|| file::open(path)).transpose()?;
    let mut tensors = vec![(name.to_owned(), dtype, shape.to_vec(), bytes)];
    let mut notes = None;
    if let Some(existing) = &existing {
        let (metadata, start) = contents(path, existing)?;
        notes.clone_from(metadata.metadata());
        for (other, info) in metadata.tensors().into_iter().filter(|(other, _)| other != name) {
            tensors.push((
                other,
                info.dtype,
                info.shape.clone(),
                &existing[start..][info.data_offsets.0..info.data_offsets.1],
            ));
        }
    }
    // The widest types come first, which keeps every tensor aligned.
    tensors.sort_by(|x, y| y.1.bitsize().cmp(&x.1.bitsize()).then(x.0.cmp(&y.0)));
    let infos = tensors.iter().scan(0, |end, (name, dtype, shape, bytes)| {
        let data_offsets = (*end, *end + bytes.len());
        *end = data_offsets.1;
        Some((name.clone(), TensorInfo { dtype: *dtype, shape: shape.clone(), data_offsets }))
    });
    let metadata = Metadata::new(notes, infos.collect())
        .map_err(|error| Error::internal(path.display(), error))?;
    let mut header =
        serde_json::to_vec(&metadata).map_err(|error| Error::internal(path.display(), error))?;
    header.resize(header.len().next_multiple_of(LENGTH_BYTES), b' ');
    let length = (header.len() as u64).to_le_bytes();
    let pieces = [&length[..], &header].into_iter().chain(tensors.iter().map(|tensor| tensor.3));
    write_whole(path, &pieces.collect::<Vec<_>>())
}
