//! One tensor of a model, as a model that is not quantized would have it.

use bytes::Bytes;
use restride::DataType::{self, Bf16, F16, F32, F64};
use restride::{Error, Result};

use crate::checkpoint::arithmetic::array::Array;
use crate::checkpoint::arithmetic::matrix::Matrix;
use crate::safetensors::{self, Entry};

#[derive(Clone)]
pub(crate) struct Tensor {
    pub(crate) entry: Entry,
    /// Its place in [`Model::shards`](super::Model::shards).
    pub(crate) shard: usize,
    pub(super) contents: Contents,
}

#[derive(Clone)]
pub(super) enum Contents {
    /// The file has it just so.
    Stored(Bytes),
    /// It is decoded from the file's tensors, cut out of one, or joined from several.
    Derived { stored: Vec<Tensor>, sheets: Vec<Sheet> },
}

/// A matrix with some of a tensor's elements, or with all.
#[derive(Clone)]
pub(crate) struct Sheet {
    pub(crate) matrix: Matrix,
    /// The row-major position of its first element in the tensor.
    pub(crate) first: usize,
    /// How far apart its rows, and its columns, are there.
    pub(crate) strides: [usize; 2],
}

impl Sheet {
    /// The sheets of a tensor that has these matrices one after another.
    pub(super) fn stacked(matrices: impl IntoIterator<Item = Matrix>) -> Vec<Self> {
        let sheet = |(at, matrix): (usize, Matrix)| {
            let [rows, columns] = matrix.dims();
            Self { matrix, first: at * rows * columns, strides: [columns, 1] }
        };
        matrices.into_iter().enumerate().map(sheet).collect()
    }

    pub(crate) fn transposed(&self) -> Result<Self> {
        let strides = [self.strides[1], self.strides[0]];
        Ok(Self { matrix: self.matrix.transposed()?, first: self.first, strides })
    }

    /// The position of an element in the tensor.
    pub(crate) fn position(&self, row: usize, column: usize) -> usize {
        self.first + row * self.strides[0] + column * self.strides[1]
    }
}

impl Tensor {
    pub(crate) fn name(&self) -> &str {
        &self.entry.name
    }

    /// The name without its last part.
    pub(crate) fn module(&self) -> &str {
        self.name().rsplit_once('.').map_or("", |(module, _)| module)
    }

    /// The last part of the name, such as `weight`.
    pub(crate) fn leaf(&self) -> &str {
        self.name().rsplit_once('.').map_or(self.name(), |(_, leaf)| leaf)
    }

    pub(crate) fn element_count(&self) -> u64 {
        self.entry.shape.iter().map(|&size| size as u64).product()
    }

    pub(crate) fn data_type(&self) -> Option<DataType> {
        safetensors::data_type(self.entry.dtype)
    }

    /// Its type, if it holds values that need no scale.
    pub(crate) fn float_type(&self) -> Option<DataType> {
        self.data_type().filter(|own| matches!(own, F64 | F32 | F16 | Bf16))
    }

    /// The rows and columns of a module's `weight`, if that is a matrix with elements.
    pub(crate) fn weight_dims(&self) -> Option<[usize; 2]> {
        match self.entry.shape[..] {
            [rows @ (1..), columns @ (1..)] if self.name().ends_with(".weight") => {
                Some([rows, columns])
            }
            _ => None,
        }
    }

    /// A tensor of floats that is made of `stored`, and goes to the shard of the first of those.
    pub(super) fn derived(entry: Entry, stored: Vec<Self>, sheets: Vec<Sheet>) -> Self {
        Self { entry, shard: stored[0].shard, contents: Contents::Derived { stored, sheets } }
    }

    /// Its bytes, if the file has it just so.
    pub(crate) fn bytes(&self) -> Option<&Bytes> {
        match &self.contents {
            Contents::Stored(bytes) => Some(bytes),
            Contents::Derived { .. } => None,
        }
    }

    /// The file's tensors that it is made of.
    pub(crate) fn stored(&self) -> &[Self] {
        match &self.contents {
            Contents::Stored(_) => std::slice::from_ref(self),
            Contents::Derived { stored, .. } => stored,
        }
    }

    /// Its first matrix, if the file has codes for it.
    pub(crate) fn coded(&self) -> Option<&Matrix> {
        match &self.contents {
            Contents::Derived { sheets, .. } => {
                sheets.iter().map(|sheet| &sheet.matrix).find(|matrix| matrix.scaling.is_some())
            }
            Contents::Stored(_) => None,
        }
    }

    /// Its elements, with a sheet for each matrix of its last two dims.
    pub(crate) fn sheets(&self) -> Result<Vec<Sheet>> {
        match self.entry.shape[..] {
            [.., rows, columns] => self.sheets_of([rows, columns]),
            _ => self.sheets_in_any_shape(),
        }
    }

    /// Its elements, for work on each by itself. That needs the fewest calls if they are one column.
    pub(crate) fn sheets_in_any_shape(&self) -> Result<Vec<Sheet>> {
        self.sheets_of([self.element_count() as usize, 1])
    }

    /// `dims` are those of each sheet, if the file has it just so.
    fn sheets_of(&self, dims: [usize; 2]) -> Result<Vec<Sheet>> {
        let bytes = match &self.contents {
            Contents::Derived { sheets, .. } => return Ok(sheets.clone()),
            Contents::Stored(bytes) => bytes,
        };
        let ty =
            self.data_type().ok_or_else(|| Error::internal(self.name(), "has no known type"))?;
        let len = (dims[0] * dims[1] * ty.bits() as usize / 8).max(1);
        let matrix =
            |start| Array::row_major(dims, ty, bytes.slice(start..start + len)).map(Matrix::plain);
        Ok(Sheet::stacked((0..bytes.len()).step_by(len).map(matrix).collect::<Result<Vec<_>>>()?))
    }
}
