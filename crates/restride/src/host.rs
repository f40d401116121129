//! Buffers in the host's memory, and running on them.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use restride_common::{Error, ErrorKind, Result};
use restride_cpu::Memory;

/// Zeros, or an error if the host has no room for them.
pub(crate) fn zeros<T: bytemuck::Zeroable>(count: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(count).map_err(|()| {
        let problem =
            format!("the host cannot allocate {} bytes", count.saturating_mul(size_of::<T>()));
        Error::new(ErrorKind::OutOfMemory, "buffer", problem, "free some memory or split the data")
    })
}

/// A panic cannot leave plain bytes invalid, so its locks ignore poison.
#[derive(Clone)]
pub(crate) struct HostBuffer(Arc<RwLock<Vec<u8>>>);

pub(crate) enum Guard<'a> {
    Read(RwLockReadGuard<'a, Vec<u8>>),
    Write(RwLockWriteGuard<'a, Vec<u8>>),
}

impl HostBuffer {
    pub(crate) fn new(bytes: Vec<u8>) -> Self {
        Self(Arc::new(RwLock::new(bytes)))
    }

    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Vec<u8>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, Vec<u8>> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Locks each buffer once, for writing if any use writes it. All callers lock in the order of the
/// identities, which is also the order of the result, so they cannot deadlock.
pub(crate) fn lock_all<'a>(
    uses: impl Iterator<Item = (&'a HostBuffer, bool)>,
) -> Vec<(usize, Guard<'a>)> {
    let mut uses: Vec<_> = uses.collect();
    uses.sort_by_key(|&(buffer, writes)| (buffer.identity(), !writes));
    uses.dedup_by_key(|(buffer, _)| buffer.identity());
    let guard = |buffer: &'a HostBuffer, writes| {
        if writes { Guard::Write(buffer.write()) } else { Guard::Read(buffer.read()) }
    };
    uses.into_iter().map(|(buffer, writes)| (buffer.identity(), guard(buffer, writes))).collect()
}

impl Guard<'_> {
    pub(crate) fn memory(&mut self) -> Memory<'_> {
        match self {
            Self::Read(bytes) => Memory::Read(bytes),
            Self::Write(bytes) => Memory::Write(bytes),
        }
    }
}
