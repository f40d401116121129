//! Reads a GGUF file. Nothing is allocated for a count that the file only claims.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use ::bytes::Bytes;
use restride::Result;

use super::{
    ALIGNMENT_KEY, Cursor, DEFAULT_ALIGNMENT, File, Keys, MAGIC, Record, Tensor, Type, Value,
};
use crate::file::{self, invalid};

const MOST_DIMS: u32 = 4;
/// With no more elements than this, no size in bits overflows.
const MOST_ELEMENTS: usize = usize::MAX / 128;

/// What a shard says of its place.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Split {
    /// From 0.
    number: u64,
    shards: u64,
    tensors: u64,
}

impl File {
    /// Given any one shard, it reads all.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Self::with_bytes(path, Bytes::from_owner(file::open(path)?))
    }

    /// As [`Self::open`], for a file that is in memory already.
    pub(crate) fn with_bytes(path: &Path, bytes: Bytes) -> Result<Self> {
        let mut file = Self::parse(path, bytes)?;
        if file.keys.get("split.count").and_then(Value::integer) > Some(1) {
            let problem = "is a shard without its split.no or its split.tensors.count";
            let split =
                file.split().ok_or_else(|| invalid(path, problem, "make or download it again"))?;
            file = Self::join(path, split)?;
        }
        let mut names = BTreeSet::new();
        if let Some(Tensor { record, .. }) =
            file.tensors.iter().find(|own| !names.insert(&own.record.name))
        {
            return Err(invalid(
                path,
                format!("has the tensor {:?} twice", record.name),
                "make or download it again",
            ));
        }
        file.keys.retain(|key, _| !key.starts_with("split.") && key != ALIGNMENT_KEY);
        Ok(file)
    }

    fn split(&self) -> Option<Split> {
        let number = |key: &str| self.keys.get(key)?.integer();
        Some(Split {
            number: number("split.no")?,
            shards: number("split.count")?,
            tensors: number("split.tensors.count")?,
        })
    }

    fn join(path: &Path, split: Split) -> Result<Self> {
        const FIX: &str = "download all shards of one model into one folder, under their own names";
        let ending =
            |number: u64| format!("-{:05}-of-{:05}.gguf", number.saturating_add(1), split.shards);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let Some(stem) = name.strip_suffix(&ending(split.number)) else {
            return Err(invalid(
                path,
                format!("is a shard whose name should end in {}", ending(split.number)),
                FIX,
            ));
        };
        let shard = |number| {
            let path: PathBuf = path.with_file_name(format!("{stem}{}", ending(number)));
            if !path.is_file() {
                return Err(invalid(&path, "is a shard that is missing", FIX));
            }
            let shard = Self::parse(&path, Bytes::from_owner(file::open(&path)?))?;
            match shard.split() == Some(Split { number, ..split }) {
                true => Ok(shard),
                false => Err(invalid(
                    &path,
                    "is another shard than its name says, or one of another model",
                    FIX,
                )),
            }
        };
        let mut whole = shard(0)?;
        for number in 1..split.shards {
            let Self { paths, tensors, .. } = shard(number)?;
            whole.paths.extend(paths);
            whole.tensors.extend(tensors);
        }
        if whole.tensors.len() as u64 != split.tensors {
            let problem = format!(
                "has {} tensors in its shards, and not {}",
                whole.tensors.len(),
                split.tensors
            );
            return Err(invalid(path, problem, FIX));
        }
        Ok(whole)
    }

    fn parse(path: &Path, bytes: Bytes) -> Result<Self> {
        let mut cursor = Cursor::new(path, "GGUF file", bytes);
        if cursor.take(4)? != MAGIC {
            return cursor.refuse("it does not start with GGUF");
        }
        let version = cursor.u32()?;
        if !matches!(version, 2 | 3) {
            return cursor.refuse(format!("it has the version {version}, and not 2 or 3"));
        }
        let (tensor_count, key_count) = (cursor.u64()?, cursor.u64()?);
        let mut keys = Keys::new();
        for _ in 0..key_count {
            let key = name(&mut cursor)?;
            if keys.insert(key.clone(), Value::read(&mut cursor)?).is_some() {
                return cursor.refuse(format!("it has the key {key:?} twice"));
            }
        }
        let alignment =
            keys.get(ALIGNMENT_KEY).map_or(Some(DEFAULT_ALIGNMENT as u64), Value::integer);
        let Some(alignment) =
            alignment.filter(|own| own.is_power_of_two() && *own <= u32::MAX.into())
        else {
            return cursor.refuse(format!("its {ALIGNMENT_KEY} is no power of two"));
        };
        let listed = (0..tensor_count).map(|_| Ok((record(&mut cursor)?, cursor.u64()?)));
        let listed: Vec<(Record, u64)> = listed.collect::<Result<_>>()?;

        let (data, mut end, mut tensors) =
            (cursor.rest_from_multiple_of(alignment), 0u64, Vec::new());
        for (record, offset) in listed {
            // llama.cpp demands this too. It keeps tensors from overlapping.
            let start = end.next_multiple_of(alignment);
            end = start + record.size_in_bytes() as u64;
            if offset != start {
                return cursor.refuse(format!(
                    "its tensor {:?} has the offset {offset}, and not {start}",
                    record.name
                ));
            } else if end > data.len() as u64 {
                let missing = end - data.len() as u64;
                return cursor.refuse(format!(
                    "it ends {missing} bytes before its tensor {:?} does",
                    record.name
                ));
            }
            tensors.push(Tensor { record, bytes: data.slice(start as usize..end as usize) });
        }
        Ok(Self { paths: vec![path.to_owned()], keys, tensors })
    }
}

fn name(cursor: &mut Cursor<'_>) -> Result<String> {
    let len = cursor.u64()?;
    cursor.text(len)
}

fn record(cursor: &mut Cursor<'_>) -> Result<Record> {
    let (name, rank) = (name(cursor)?, cursor.u32()?);
    if rank > MOST_DIMS {
        return cursor.refuse(format!("its tensor {name:?} has {rank} dims"));
    }
    let dims = (0..rank).map(|_| Ok(usize::try_from(cursor.u64()?).unwrap_or(usize::MAX)));
    let mut shape: Vec<usize> = dims.collect::<Result<_>>()?;
    shape.reverse();
    let id = cursor.u32()?;
    let Some(ty) = Type::with_id(id) else {
        return cursor.refuse(format!(
            "its tensor {name:?} has the type {id}, which restride does not know"
        ));
    };
    let count = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size.max(1)));
    if count > MOST_ELEMENTS || !shape.last().unwrap_or(&1).is_multiple_of(ty.elements) {
        return cursor.refuse(format!("its tensor {name:?} cannot be {shape:?} in {}", ty.name));
    }
    Ok(Record { name, shape, ty })
}
