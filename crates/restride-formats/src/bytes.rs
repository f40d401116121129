//! The bytes of tensors' files: mapped if they are many, and on the heap if they are few.
//!
//! Linux allows a process 65,530 mappings, which is fewer than a concat's 65,536 inputs. So the
//! mappings are counted, and the files past a limit go on the heap too.

use std::fs::File;
use std::io::{self, Read};
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::{Mmap, MmapMut};
use restride::Result;

use crate::file::{self, failed};

/// A mapping takes a whole page, so anything smaller is cheaper on the heap.
const LEAST_MAPPED_BYTES: usize = 4096;
/// This leaves some 9,000 mappings for threads, libraries and drivers.
const MOST_MAPPINGS: usize = 56_000;

static MAPPINGS: AtomicUsize = AtomicUsize::new(0);

/// The right to keep one mapping.
pub(crate) struct Permit(());

impl Permit {
    /// Gives one if a file of this length should be mapped.
    pub(crate) fn for_len(len: usize) -> Option<Self> {
        let take =
            |count| (len >= LEAST_MAPPED_BYTES && count < MOST_MAPPINGS).then_some(count + 1);
        MAPPINGS.fetch_update(Relaxed, Relaxed, take).ok().map(|_| Self(()))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        MAPPINGS.fetch_sub(1, Relaxed);
    }
}

/// Bytes to read.
pub(crate) enum Bytes {
    Mapped {
        map: Mmap,
        _permit: Permit,
    },
    /// Those of a file that had to be rearranged, or that was not mapped.
    Copied(BytesMut),
    /// A part of a file that something else has mapped.
    Shared(::bytes::Bytes),
}

/// Bytes to write.
pub(crate) enum BytesMut {
    Mapped { map: MmapMut, _permit: Permit },
    Heap(Vec<u8>),
}

impl Bytes {
    /// All of a file, or of a pipe.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut file = file::open_or_copy(path)?;
            let len = usize::try_from(file.metadata()?.len()).map_err(io::Error::other)?;
            if let Some(permit) = Permit::for_len(len) {
                return Ok(Self::Mapped { map: file::map(&file)?, _permit: permit });
            }
            let mut bytes = BytesMut::on_heap(len)?;
            file.read_exact(&mut bytes)?;
            Ok(Self::Copied(bytes))
        };
        read().map_err(|error| failed(path, "read", &error))
    }
}

impl BytesMut {
    /// Zeros that belong to no output. They are in a temporary file, unless they are few.
    pub(crate) fn scratch(len: usize) -> io::Result<Self> {
        const MOST_ON_HEAP: usize = 1 << 20;
        match Permit::for_len(len).filter(|_| len > MOST_ON_HEAP) {
            Some(permit) => {
                let file = tempfile::tempfile()?;
                file::reserve(&file, &std::env::temp_dir(), len)?;
                Self::of_file(&file, permit)
            }
            None => Self::on_heap(len),
        }
    }

    /// The bytes of a file that this process has just made, and whose space is reserved.
    pub(crate) fn of_file(file: &File, permit: Permit) -> io::Result<Self> {
        Ok(Self::Mapped { map: file::map_own(file)?, _permit: permit })
    }

    fn on_heap(len: usize) -> io::Result<Self> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len)?;
        bytes.resize(len, 0);
        Ok(Self::Heap(bytes))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped { map, .. } => map,
            Self::Copied(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

impl Deref for BytesMut {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped { map, .. } => map,
            Self::Heap(bytes) => bytes,
        }
    }
}

impl DerefMut for BytesMut {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Mapped { map, .. } => map,
            Self::Heap(bytes) => bytes,
        }
    }
}
