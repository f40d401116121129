//! One tensor of a GGUF file, as an array.

use std::path::Path;
use std::sync::Arc;

use restride::{DataType, Engine, Result};

use super::{File, Record};
use crate::bytes::{Bytes, BytesMut};
use crate::checkpoint::arithmetic::Calculator;
use crate::checkpoint::arithmetic::blocks::BlockType;
use crate::file::{failed, invalid};
use crate::names::not_found;
use crate::tensor::Tensor;

const BLOCKS_AT_A_TIME: usize = 1 << 14;

impl File {
    /// The tensor of this name, or else the only one. Blocks are decoded to f32.
    pub(crate) fn array(&self, path: &Path, name: Option<&str>) -> Result<Tensor> {
        let is_meant = |own: &&super::Tensor| {
            name.map_or(self.tensors.len() == 1, |name| own.record.name == name)
        };
        let Some(super::Tensor { record, bytes }) = self.tensors.iter().find(is_meant) else {
            return Err(not_found(
                path,
                name,
                self.tensors.iter().map(|own| own.record.name.clone()).collect(),
            ));
        };
        let Record { name, shape, ty } = record;
        if let Some(plain) = ty.plain() {
            return Ok(Tensor::new(
                Arc::new(Bytes::Shared(bytes.clone())),
                0..bytes.len(),
                plain,
                shape.clone(),
            ));
        }
        let Some(blocks) = BlockType::of(ty) else {
            let problem = format!("has {name} in {}, which restride does not decode", ty.name);
            return Err(invalid(path, problem, "use a file of another type"));
        };
        let (len, calculator) =
            (record.element_count() * size_of::<f32>(), Calculator::new(Engine::cpu()));
        let mut values = BytesMut::scratch(len)
            .map_err(|error| failed(path, "decoded into a temporary file", &error))?;
        let places = values.chunks_mut(BLOCKS_AT_A_TIME * ty.elements * size_of::<f32>());
        for (stored, place) in bytes.chunks(BLOCKS_AT_A_TIME * ty.bytes).zip(places) {
            place.copy_from_slice(&blocks.unpack(stored)?.values(&calculator, ty.elements)?.bytes);
        }
        Ok(Tensor::new(Arc::new(Bytes::Copied(values)), 0..len, DataType::F32, shape.clone()))
    }
}
