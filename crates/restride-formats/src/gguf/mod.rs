//! llama.cpp's container: typed keys, a record for each tensor, and the tensors' data.
//!
//! | Module | Job |
//! |---|---|
//! | [`read`] | reads a file, or all shards of one |
//! | [`write`] | lays a new file out |
//! | [`tensor`] | gives one tensor as an array |
//! | [`value`] | holds the value of a key |
//! | [`types`] | lists the tensors' types, and where each kind of block has its numbers |
//! | [`fields`] | moves such numbers out of a block's bits, and into them |

mod cursor;
pub(crate) mod fields;
mod read;
mod tensor;
pub(crate) mod types;
mod value;
pub(crate) mod write;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ::bytes::Bytes;

pub(crate) use self::cursor::Cursor;
pub(crate) use self::types::Type;
pub(crate) use self::value::Value;

pub(crate) const MAGIC: &[u8] = b"GGUF";
const DEFAULT_ALIGNMENT: usize = 32;
const ALIGNMENT_KEY: &str = "general.alignment";

pub(crate) type Keys = BTreeMap<String, Value>;

/// What a header says of a tensor.
#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) name: String,
    /// The outermost comes first, as everywhere else in restride. The file has them the other way round.
    pub(crate) shape: Vec<usize>,
    pub(crate) ty: &'static Type,
}

impl Record {
    pub(crate) fn element_count(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn size_in_bytes(&self) -> usize {
        self.ty.bytes_for(self.element_count())
    }
}

pub(crate) struct Tensor {
    pub(crate) record: Record,
    pub(crate) bytes: Bytes,
}

/// A file, or all of its shards as one.
pub(crate) struct File {
    pub(crate) paths: Vec<PathBuf>,
    /// They leave out those that only say how the file is cut and aligned.
    pub(crate) keys: Keys,
    /// In the file's order.
    pub(crate) tensors: Vec<Tensor>,
}

impl File {
    /// The value of a key, if it is a string.
    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.keys.get(key)?.text()
    }
}

/// Whether a path names a GGUF file. A folder has such a name only by the user's own choice.
pub(crate) fn names_a_file(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"))
        && !path.is_dir()
}
