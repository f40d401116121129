//! Collects the tensors of one quantized weight, and checks that they agree.

use bytes::Bytes;
use restride::DataType::{self, F32, S32};
use restride::Result;

use crate::checkpoint::arithmetic::matrix::{Groups, Matrix};
use crate::checkpoint::source::{Model, Sheet, Tensor};

const FIX: &str = "save the model again with the library that made it";

/// A weight that has been found among a model's tensors.
pub(super) struct Weight {
    /// Its name and its shape in a model that is not quantized.
    pub(super) name: String,
    pub(super) shape: Vec<usize>,
    /// The tensors that it is stored in, with the codes first.
    pub(super) stored: Vec<Tensor>,
    pub(super) sheets: Vec<Sheet>,
}

/// The tensors of one module that belong to its weight.
pub(super) struct Parts<'a> {
    model: &'a Model,
    /// Those that have been asked for so far, with the codes first.
    taken: Vec<&'a Tensor>,
}

impl<'a> Parts<'a> {
    pub(super) fn new(model: &'a Model, codes: &'a Tensor) -> Self {
        Self { model, taken: vec![codes] }
    }

    /// The module's tensor with this last part, if it has one.
    pub(super) fn optional(&mut self, leaf: &str) -> Option<&'a Tensor> {
        let tensor = self.model.get(self.taken[0].module(), leaf)?;
        self.taken.push(tensor);
        Some(tensor)
    }

    pub(super) fn required(&mut self, leaf: &str) -> Result<&'a Tensor> {
        let tensor = self.optional(leaf);
        tensor.map_or_else(|| self.refuse(self.taken[0], format!("has no {leaf}")), Ok)
    }

    pub(super) fn refuse<T>(&self, tensor: &Tensor, problem: String) -> Result<T> {
        self.refuse_with(tensor, problem, FIX)
    }

    pub(super) fn refuse_with<T>(&self, tensor: &Tensor, problem: String, fix: &str) -> Result<T> {
        Err(self.model.fault(tensor, problem, fix))
    }

    pub(super) fn unexpected<T>(&self, tensor: &Tensor, expected: &str) -> Result<T> {
        let problem = format!("is {} {:?}, not {expected}", tensor.entry.dtype, tensor.entry.shape);
        self.refuse(tensor, problem)
    }

    /// The rows and columns of a matrix that has elements, and its type.
    pub(super) fn matrix(
        &self,
        tensor: &Tensor,
        types: &[DataType],
    ) -> Result<([usize; 2], DataType)> {
        match (&tensor.entry.shape[..], tensor.data_type()) {
            (&[rows @ (1..), columns @ (1..)], Some(own)) if types.contains(&own) => {
                Ok(([rows, columns], own))
            }
            _ => self.unexpected(tensor, &format!("a matrix of {}", listed(types))),
        }
    }

    /// The type of a tensor that must have this shape and one of these types.
    pub(super) fn check(
        &self,
        tensor: &Tensor,
        shape: &[usize],
        types: &[DataType],
    ) -> Result<DataType> {
        match tensor.data_type().filter(|own| types.contains(own) && tensor.entry.shape == shape) {
            Some(own) => Ok(own),
            None => self.unexpected(tensor, &format!("{} {shape:?}", listed(types))),
        }
    }

    /// The only element of a tensor.
    pub(super) fn number(&self, tensor: &Tensor) -> Result<f32> {
        match bytes(tensor)[..].try_into() {
            Ok(bytes) if tensor.data_type() == Some(F32) => Ok(f32::from_le_bytes(bytes)),
            _ => self.unexpected(tensor, "one F32"),
        }
    }

    /// How the columns fall into groups of `size`, which a `g_idx` says if there is one.
    pub(super) fn groups(
        &self,
        order: Option<&Tensor>,
        columns: usize,
        size: usize,
    ) -> Result<Groups> {
        let Some(order) = order else { return Ok(Groups::Runs(size)) };
        self.check(order, &[columns], &[S32])?;
        let groups: Vec<i32> =
            bytes(order).as_chunks().0.iter().copied().map(i32::from_le_bytes).collect();
        let count = columns.div_ceil(size);
        if let Some(at) =
            groups.iter().position(|&group| !(0..count as i64).contains(&group.into()))
        {
            return self.refuse(
                order,
                format!("has {} at [{at}], but there are {count} groups", groups[at]),
            );
        }
        let is_in_order = groups.iter().enumerate().all(|(at, &group)| group as usize == at / size);
        Ok(if is_in_order { Groups::Runs(size) } else { Groups::Listed(groups.into()) })
    }

    /// The module's weight, which is one matrix.
    pub(super) fn finish(self, matrix: Matrix) -> Weight {
        let name = format!("{}.weight", self.taken[0].module());
        self.finish_as(name, matrix.dims().into(), vec![matrix])
    }

    pub(super) fn finish_as(
        self,
        name: String,
        shape: Vec<usize>,
        matrices: Vec<Matrix>,
    ) -> Weight {
        let stored = self.taken.into_iter().cloned().collect();
        Weight { name, shape, stored, sheets: Sheet::stacked(matrices) }
    }
}

/// The bytes of a tensor of the file.
pub(super) fn bytes(tensor: &Tensor) -> Bytes {
    tensor.bytes().expect("no tensor is derived before all weights are found").clone()
}

fn listed(types: &[DataType]) -> String {
    Vec::from_iter(types.iter().map(|own| own.name())).join(" or ")
}
