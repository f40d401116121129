//! Bytes on an engine.

use std::fmt;

use restride_common::{DataType, Error, ErrorKind, Result};

use super::{Backend, Engine};
use crate::host::{Bytes, HostBuffer};

/// Bytes on an engine. A clone names the same bytes, and conflicting work on them runs in the order
/// in which it was submitted.
#[derive(Clone)]
pub struct Buffer {
    pub(crate) storage: Storage,
    pub(crate) data_type: Option<DataType>,
    len: usize,
    engine: Engine,
}

#[derive(Clone)]
pub(crate) enum Storage {
    Host(HostBuffer),
    #[cfg(feature = "gpu")]
    Device(restride_xpu::Buffer),
}

impl Buffer {
    pub(crate) fn new(engine: &Engine, storage: Storage, len: usize) -> Self {
        Self { storage, data_type: None, len, engine: engine.clone() }
    }

    pub(crate) fn zeroed(engine: &Engine, len: usize) -> Result<Self> {
        let storage = match &engine.backend {
            #[cfg(feature = "gpu")]
            Backend::Gpu(gpu) => Storage::Device(gpu.engine().alloc(len as u64)?),
            Backend::Cpu(_) => Storage::Host(HostBuffer::new(Bytes::zeroed(len)?)),
        };
        Ok(Self::new(engine, storage, len))
    }

    pub(crate) fn holding(engine: &Engine, bytes: &[u8]) -> Result<Self> {
        let storage = match &engine.backend {
            #[cfg(feature = "gpu")]
            Backend::Gpu(gpu) => Storage::Device(gpu.engine().upload(bytes)?),
            Backend::Cpu(_) => {
                let mut copy = Bytes::zeroed(bytes.len())?;
                restride_cpu::copy(bytes, &mut copy);
                Storage::Host(HostBuffer::new(copy))
            }
        };
        Ok(Self::new(engine, storage, bytes.len()))
    }

    pub(crate) fn typed(self, data_type: Option<DataType>) -> Self {
        Self { data_type, ..self }
    }

    pub(crate) fn identity(&self) -> usize {
        match &self.storage {
            Storage::Host(buffer) => buffer.identity(),
            #[cfg(feature = "gpu")]
            Storage::Device(buffer) => buffer.identity(),
        }
    }

    /// Whether its owner lent it only to be read. The storage knows, so that every handle does.
    pub(crate) fn is_read_only(&self) -> bool {
        match &self.storage {
            Storage::Host(buffer) => buffer.is_read_only(),
            #[cfg(feature = "gpu")]
            Storage::Device(buffer) => buffer.is_read_only(),
        }
    }

    pub(crate) fn check_writable(&self, argument: impl FnOnce() -> String) -> Result<()> {
        if !self.is_read_only() {
            return Ok(());
        }
        let (problem, fix) = ("is written, but its owner made it read-only", "write to a copy");
        Err(Error::new(ErrorKind::InvalidArgument, argument(), problem, fix))
    }

    pub(crate) fn check_range(&self, argument: &str, offset: usize, bytes: usize) -> Result<()> {
        if offset.checked_add(bytes).is_some_and(|end| end <= self.len) {
            return Ok(());
        }
        let problem =
            format!("holds {} bytes, but {bytes} are needed at offset {offset}", self.len);
        Err(Error::new(
            ErrorKind::BufferSize,
            argument,
            problem,
            "keep the range inside the buffer",
        ))
    }

    /// The size in bytes.
    pub fn size_in_bytes(&self) -> usize {
        self.len
    }

    /// The type that it was made for, if any. Using it as another is an error.
    pub fn data_type(&self) -> Option<DataType> {
        self.data_type
    }

    /// The same bytes, for use as any type.
    pub fn untyped(&self) -> Self {
        self.clone().typed(None)
    }

    /// The engine that holds it.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { len, data_type, engine, .. } = self;
        f.debug_struct("Buffer")
            .field("len", len)
            .field("data_type", data_type)
            .field("engine", engine)
            .finish()
    }
}
