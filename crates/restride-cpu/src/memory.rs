//! The bytes that a caller lends to an execution.
//!
//! A *memory* is one borrowed range of bytes. Several of a plan's buffers may be views of the same
//! memory. A view's *gaps* are the bytes that lie between its elements.

use std::marker::PhantomData;
use std::sync::{Mutex, PoisonError};

use restride_cpu_kernels::{Access, SharedBytes};

use crate::pool::Pool;
use crate::threads::share;

/// The bytes of one or more of a plan's buffers.
#[derive(Debug)]
#[non_exhaustive]
pub enum Memory<'a> {
    /// For sources and parameters.
    Read(&'a [u8]),
    /// For destinations, and for sources that are other views of the same bytes.
    Write(&'a mut [u8]),
    /// For a view whose gaps are not lent, so that other threads may use the gaps meanwhile.
    Gapped(Gapped<'a>),
}

impl Memory<'_> {
    #[inline]
    pub(crate) fn shared(&mut self) -> SharedBytes<'_> {
        match *self {
            Self::Read(bytes) => SharedBytes::reading(bytes),
            Self::Write(ref mut bytes) => SharedBytes::writing(bytes),
            Self::Gapped(Gapped { start, len, writable, .. }) => {
                let access = if writable { Access::Write } else { Access::Read };
                // SAFETY: the caller of `Gapped::new` has promised that the bytes are in one
                // allocation, and that the tensor's elements are borrowed with this access.
                unsafe { SharedBytes::gapped(start, len, access) }
            }
        }
    }
}

/// A range of bytes in which only a tensor's own elements are borrowed. It cannot be a `&[u8]`,
/// because that would borrow the gaps too.
#[derive(Debug)]
pub struct Gapped<'a> {
    start: *mut u8,
    len: usize,
    writable: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: a `Gapped` only borrows plain bytes, which any thread may access.
unsafe impl Send for Gapped<'_> {}
// SAFETY: a shared reference to a `Gapped` gives no access to its bytes.
unsafe impl Sync for Gapped<'_> {}

impl Gapped<'_> {
    /// The `len` bytes from `start` on.
    ///
    /// # Safety
    ///
    /// The bytes are in one allocation. While this value lasts, the elements that a plan accesses
    /// in them can be read, and nothing else writes those elements. If `writable` is set, they can
    /// also be written, and nothing else reads them.
    pub unsafe fn new(start: *mut u8, len: usize, writable: bool) -> Self {
        Self { start, len, writable, borrow: PhantomData }
    }

    /// Borrows the same bytes for a shorter time, as `&mut *bytes` does for a `&mut [u8]`.
    pub fn reborrow(&mut self) -> Gapped<'_> {
        Gapped { ..*self }
    }

    /// The bytes from its first element to the end of its last.
    pub fn size_in_bytes(&self) -> usize {
        self.len
    }
}

/// Copies bytes with `memcpy`. A long copy is divided among the threads.
///
/// # Panics
///
/// If the lengths differ.
pub fn copy(src: &[u8], dst: &mut [u8]) {
    const LEAST_PER_THREAD: usize = 1 << 18;
    if src.len() != dst.len() || src.len() <= LEAST_PER_THREAD {
        return dst.copy_from_slice(src);
    }
    let size = src.len().div_ceil(Pool::get().threads()).max(LEAST_PER_THREAD);
    let portions: Vec<_> = dst.chunks_mut(size).zip(src.chunks(size)).map(Mutex::new).collect();
    share(portions.len(), |numbers| {
        for at in numbers {
            let (dst, src) = &mut *portions[at].lock().unwrap_or_else(PoisonError::into_inner);
            dst.copy_from_slice(src);
        }
    });
}
