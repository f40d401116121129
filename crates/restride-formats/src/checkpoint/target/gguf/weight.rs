//! One tensor of a GGUF file that is to be written, and where its values come from.

use std::ops::Range;

use bytes::Bytes;
use restride::{Error, ErrorKind, Result};

use crate::checkpoint::arithmetic::Calculators;
use crate::checkpoint::arithmetic::array::Array;
use crate::checkpoint::arithmetic::blocks::BlockType;
use crate::checkpoint::arithmetic::matrix::{Matrix, Slab};
use crate::gguf::Type;
use crate::gguf::types::Contents;

pub(super) struct Weight {
    pub(super) name: String,
    pub(super) shape: Vec<usize>,
    /// One for each expert, or just one. That of a vector is one column.
    pub(super) parts: Vec<Part>,
    /// The type that it keeps if it is not to be converted.
    pub(super) own_type: &'static Type,
    pub(super) change: Change,
}

/// How llama.cpp's tensor differs from the source's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    None,
    /// The source's model adds 1 to this norm's weight as it runs.
    PlusOne,
    /// The two halves of each head of this many rows take turns. llama.cpp rotates neighbours with each other, and
    /// transformers the two halves.
    Interleaved {
        head: usize,
    },
}

pub(super) struct Part {
    /// Its tensor's name in the source.
    pub(super) name: String,
    /// The file that has it, for messages.
    pub(super) file: String,
    pub(super) values: Values,
}

pub(super) enum Values {
    Matrix(Box<Matrix>),
    /// Those of a GGUF file.
    Stored {
        ty: &'static Type,
        dims: [usize; 2],
        bytes: Bytes,
    },
}

impl Weight {
    /// What a pattern may match.
    pub(super) fn names(&self) -> impl Iterator<Item = &str> + Clone {
        [self.name.as_str()].into_iter().chain(self.parts.iter().map(|part| part.name.as_str()))
    }

    pub(super) fn columns(&self) -> usize {
        self.shape.last().copied().unwrap_or(1)
    }

    /// Whether the source has its very bytes in this type.
    pub(super) fn is_stored_as(&self, ty: &Type) -> bool {
        self.parts
            .iter()
            .all(|part| matches!(part.values, Values::Stored { ty: own, .. } if own == ty))
    }

    pub(super) fn has_codes(&self) -> bool {
        self.parts.iter().any(|part| match &part.values {
            Values::Matrix(matrix) => matrix.scaling.is_some(),
            Values::Stored { ty, .. } => ty.plain().is_none(),
        })
    }

    pub(super) fn check_can_become(&self, ty: &Type) -> Result<()> {
        match self.own_type.contents {
            Contents::Opaque if !self.is_stored_as(ty) => Err(self.parts[0].fault(
                format!("is {}, which restride does not decode", self.own_type.name),
                "start from a file of another type, or exclude the tensor to copy it as it is",
            )),
            _ => Ok(()),
        }
    }
}

impl Part {
    pub(super) fn dims(&self) -> [usize; 2] {
        match &self.values {
            Values::Matrix(matrix) => matrix.dims(),
            Values::Stored { dims, .. } => *dims,
        }
    }

    /// The bytes of some rows, if they come from a GGUF file.
    pub(super) fn stored(&self, rows: &Range<usize>) -> Option<Bytes> {
        let Values::Stored { ty, dims, bytes } = &self.values else { return None };
        Some(bytes.slice(ty.bytes_for(rows.start * dims[1])..ty.bytes_for(rows.end * dims[1])))
    }

    pub(super) fn slab(&self, calculators: &Calculators, rows: &Range<usize>) -> Result<Slab> {
        let (ty, columns) = match &self.values {
            Values::Matrix(matrix) => return matrix.slab(&calculators.host, rows),
            Values::Stored { ty, dims, .. } => (*ty, dims[1]),
        };
        let bytes = self.stored(rows).unwrap_or_default();
        let values = match (ty.plain(), BlockType::of(ty)) {
            (Some(plain), _) => Array::row_major([rows.len(), columns], plain, bytes),
            (_, Some(blocks)) => blocks.unpack(&bytes)?.values(&calculators.chosen, columns),
            _ => Err(Error::internal(&self.name, "cannot be decoded")),
        };
        values.map(Slab::plain)
    }

    pub(super) fn fault(&self, problem: String, fix: &str) -> Error {
        Error::new(ErrorKind::InvalidFile, format!("{}:{}", self.file, self.name), problem, fix)
    }
}
