//! Buffers in the host's memory, and their locks.

use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use memmap2::MmapMut;
use restride_common::{Error, ErrorKind, Result};
use restride_cpu::Memory;

/// Room for the arguments of most runs, so that those allocate nothing.
pub(crate) type Several<T> = smallvec::SmallVec<[T; 8]>;

/// Zeros, or an error if the host has no room for them.
pub(crate) fn zeros<T: bytemuck::Zeroable>(count: usize) -> Result<Vec<T>> {
    let zeros = bytemuck::allocation::try_zeroed_vec(count);
    zeros.map_err(|()| no_room(count.saturating_mul(size_of::<T>())))
}

fn no_room(bytes: usize) -> Error {
    let problem = format!("the host cannot allocate {bytes} bytes");
    Error::new(ErrorKind::OutOfMemory, "buffer", problem, "free some memory or split the data")
}

/// Bytes that start on a cache line. Many are in huge pages, where a transpose misses the TLB less.
pub(crate) enum Bytes {
    Heap(Vec<u8>, Range<usize>),
    Pages(MmapMut),
    /// Another library's, which may start anywhere.
    #[cfg(feature = "dlpack")]
    Foreign(Box<dyn DerefMut<Target = [u8]> + Send + Sync>),
}

impl Bytes {
    pub(crate) fn zeroed(len: usize) -> Result<Self> {
        const LINE: usize = 64;
        const LEAST_MAPPED: usize = 4 << 20;
        if len < LEAST_MAPPED {
            let bytes = zeros::<u8>(len + LINE)?;
            let start = bytes.as_ptr().addr().wrapping_neg() % LINE;
            return Ok(Self::Heap(bytes, start..start + len));
        }
        let pages = MmapMut::map_anon(len).map_err(|_| no_room(len))?;
        // Small pages are only slower.
        #[cfg(target_os = "linux")]
        let _ = pages.advise(memmap2::Advice::HugePage);
        Ok(Self::Pages(pages))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Heap(bytes, own) => &bytes[own.clone()],
            Self::Pages(pages) => pages,
            #[cfg(feature = "dlpack")]
            Self::Foreign(bytes) => bytes,
        }
    }
}

impl DerefMut for Bytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Heap(bytes, own) => &mut bytes[own.clone()],
            Self::Pages(pages) => pages,
            #[cfg(feature = "dlpack")]
            Self::Foreign(bytes) => bytes,
        }
    }
}

/// A panic cannot leave plain bytes invalid, so its locks ignore poison.
#[derive(Clone)]
pub(crate) struct HostBuffer {
    bytes: Arc<RwLock<Bytes>>,
    is_read_only: bool,
}

pub(crate) enum Guard<'a> {
    Read(RwLockReadGuard<'a, Bytes>),
    Write(RwLockWriteGuard<'a, Bytes>),
}

impl HostBuffer {
    pub(crate) fn new(bytes: Bytes) -> Self {
        Self { bytes: Arc::new(RwLock::new(bytes)), is_read_only: false }
    }

    /// A buffer of bytes that were lent only to be read.
    #[cfg(feature = "dlpack")]
    pub(crate) fn read_only(bytes: Bytes) -> Self {
        Self { is_read_only: true, ..Self::new(bytes) }
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.is_read_only
    }

    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.bytes).addr()
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, Bytes> {
        self.bytes.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, Bytes> {
        self.bytes.write().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A buffer to lock.
pub(crate) struct Lock {
    pub(crate) buffer: HostBuffer,
    pub(crate) is_written: bool,
}

impl Lock {
    #[inline(always)]
    pub(crate) fn guard(&self) -> Guard<'_> {
        match self.is_written {
            true => Guard::Write(self.buffer.write()),
            false => Guard::Read(self.buffer.read()),
        }
    }
}

/// Buffers to lock, each once. All are locked in the order of their identities, so that callers
/// cannot deadlock.
pub(crate) struct Locks(Vec<Lock>);

impl Locks {
    pub(crate) fn new(uses: impl IntoIterator<Item = Lock>) -> Self {
        let mut locks = Vec::from_iter(uses);
        locks.sort_by_key(|lock| (lock.buffer.identity(), !lock.is_written));
        locks.dedup_by_key(|lock| lock.buffer.identity());
        Self(locks)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn position(&self, buffer: &HostBuffer) -> usize {
        self.0.partition_point(|lock| lock.buffer.identity() < buffer.identity())
    }

    /// The locks, in the order in which they must be taken.
    pub(crate) fn in_order(&self) -> &[Lock] {
        &self.0
    }
}

impl std::fmt::Debug for Locks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} buffers", self.len())
    }
}

impl Guard<'_> {
    #[inline(always)]
    pub(crate) fn memory(&mut self) -> Memory<'_> {
        match self {
            Self::Read(bytes) => Memory::Read(bytes),
            Self::Write(bytes) => Memory::Write(bytes),
        }
    }
}
