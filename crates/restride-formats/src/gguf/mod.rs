//! Reads llama.cpp's container: typed keys, a record for each tensor, and the tensors' data.

mod cursor;

use std::collections::BTreeMap;
use std::path::Path;

use ::bytes::Bytes;
use restride::Result;

pub(crate) use self::cursor::Cursor;

pub(crate) const MAGIC: &[u8] = b"GGUF";
/// The type of a tensor of f32.
pub(crate) const F32: u32 = 0;

const DEFAULT_ALIGNMENT: u64 = 32;
const MOST_DIMS: u32 = 4;

// The types of values that have no fixed size, and the one of `general.alignment`.
const U32: u32 = 4;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// The value of a key, as the file has it.
struct Value {
    kind: u32,
    bytes: Bytes,
}

pub(crate) struct Tensor {
    /// The innermost comes first.
    pub(crate) dims: Vec<u64>,
    pub(crate) kind: u32,
    offset: u64,
}

pub(crate) struct File {
    keys: BTreeMap<String, Value>,
    pub(crate) tensors: BTreeMap<String, Tensor>,
    data: Bytes,
}

impl File {
    /// Nothing is allocated for a count that the file only claims.
    pub(crate) fn parse(path: &Path, bytes: Bytes) -> Result<Self> {
        let mut cursor = Cursor::new(path, "GGUF file", bytes);
        if cursor.take(4)? != MAGIC {
            return cursor.refuse("it does not start with GGUF");
        }
        let version = cursor.u32()?;
        if !matches!(version, 2 | 3) {
            return cursor.refuse(format!("it has the version {version}, and not 2 or 3"));
        }
        let (tensor_count, key_count) = (cursor.u64()?, cursor.u64()?);
        let mut file = Self { keys: BTreeMap::new(), tensors: BTreeMap::new(), data: Bytes::new() };
        for _ in 0..key_count {
            let (key, kind) = (string(&mut cursor)?, cursor.u32()?);
            let value = Value { kind, bytes: cursor.passing(|cursor| skip_value(cursor, kind))? };
            if file.keys.insert(key.clone(), value).is_some() {
                return cursor.refuse(format!("it has the key {key:?} twice"));
            }
        }
        for _ in 0..tensor_count {
            let (name, rank) = (string(&mut cursor)?, cursor.u32()?);
            if rank > MOST_DIMS {
                return cursor.refuse(format!("its tensor {name:?} has {rank} dims"));
            }
            let dims = (0..rank).map(|_| cursor.u64()).collect::<Result<_>>()?;
            let tensor = Tensor { dims, kind: cursor.u32()?, offset: cursor.u64()? };
            if file.tensors.insert(name.clone(), tensor).is_some() {
                return cursor.refuse(format!("it has the tensor {name:?} twice"));
            }
        }
        let alignment = match file.keys.get("general.alignment") {
            None => DEFAULT_ALIGNMENT,
            Some(Value { kind: U32, bytes }) => {
                Cursor::new(path, "GGUF file", bytes.clone()).u32()?.into()
            }
            Some(_) => 0,
        };
        if !alignment.is_power_of_two() {
            return cursor.refuse("its general.alignment is no power of two in a u32");
        }
        file.data = cursor.rest_from_multiple_of(alignment);
        Ok(file)
    }

    /// The value of a key, if it is a string.
    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        let value = self.keys.get(key).filter(|value| value.kind == STRING)?;
        str::from_utf8(&value.bytes[size_of::<u64>()..]).ok()
    }

    /// The data of a tensor whose elements have this size, unless it passes the end of the file.
    pub(crate) fn data(&self, tensor: &Tensor, element_bytes: u64) -> Option<Bytes> {
        let len = tensor.dims.iter().try_fold(element_bytes, |len, &dim| len.checked_mul(dim))?;
        let end = tensor.offset.checked_add(len).filter(|&end| end <= self.data.len() as u64)?;
        Some(self.data.slice(tensor.offset as usize..end as usize))
    }
}

fn string(cursor: &mut Cursor<'_>) -> Result<String> {
    let len = cursor.u64()?;
    cursor.text(len)
}

/// The size of a number of this type.
fn number_bytes(kind: u32) -> Option<u64> {
    match kind {
        0 | 1 | 7 => Some(1),
        2 | 3 => Some(2),
        4..=6 => Some(4),
        10..=12 => Some(8),
        _ => None,
    }
}

fn skip_value(cursor: &mut Cursor<'_>, kind: u32) -> Result<()> {
    let (kind, count) = if kind == ARRAY { (cursor.u32()?, cursor.u64()?) } else { (kind, 1) };
    match number_bytes(kind) {
        Some(size) => cursor.take(count.saturating_mul(size)).map(drop),
        None if kind == STRING => (0..count).try_for_each(|_| {
            let len = cursor.u64()?;
            cursor.take(len).map(drop)
        }),
        None => cursor.refuse(format!("it has a value of the type {kind}")),
    }
}
