//! The bytes that a run's threads share.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};
use std::sync::{Mutex, PoisonError};

use crate::threads::share;

/// The bytes of one or more of a plan's buffers.
#[derive(Debug)]
#[non_exhaustive]
pub enum Memory<'a> {
    /// For sources and parameters.
    Read(&'a [u8]),
    /// For destinations, and for sources that are other views of the same bytes.
    Write(&'a mut [u8]),
    /// For a view between whose elements others may be at work.
    Gapped(Gapped<'a>),
}

/// Bytes of which only a tensor's own elements are borrowed, so that no slice may span them.
#[derive(Debug)]
pub struct Gapped<'a> {
    start: *mut u8,
    len: usize,
    writable: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: it is a borrow of plain bytes.
unsafe impl Send for Gapped<'_> {}
// SAFETY: as above, and a shared one gives no access.
unsafe impl Sync for Gapped<'_> {}

impl Gapped<'_> {
    /// The `len` bytes from `start` on.
    ///
    /// # Safety
    ///
    /// They are in one allocation. While it lasts, each element that a plan which is run on it has
    /// there can be read and is written by nothing else. If it is `writable`, nothing else reads them.
    pub unsafe fn new(start: *mut u8, len: usize, writable: bool) -> Self {
        Self { start, len, writable, borrow: PhantomData }
    }

    /// The same bytes, for a shorter time.
    pub fn reborrow(&mut self) -> Gapped<'_> {
        Gapped { ..*self }
    }

    /// The bytes from its first element to the end of its last.
    pub fn size_in_bytes(&self) -> usize {
        self.len
    }
}

/// Copies bytes with `memcpy`, on all threads if there are many.
///
/// # Panics
///
/// If the lengths differ.
pub fn copy(src: &[u8], dst: &mut [u8]) {
    const LEAST_PER_THREAD: usize = 1 << 18;
    if src.len() != dst.len() || src.len() <= LEAST_PER_THREAD {
        return dst.copy_from_slice(src);
    }
    let size = src.len().div_ceil(rayon::current_num_threads()).max(LEAST_PER_THREAD);
    let chunks: Vec<_> = dst.chunks_mut(size).zip(src.chunks(size)).map(Mutex::new).collect();
    share(chunks.len(), |numbers| {
        for at in numbers {
            let (dst, src) = &mut *chunks[at].lock().unwrap_or_else(PoisonError::into_inner);
            dst.copy_from_slice(src);
        }
    });
}

/// A memory that several threads access at once. Every access checks its bounds.
///
/// Its unsafe methods ask that no other thread stores to the elements that they access. Elements of
/// 4 bits may share a byte with another thread's.
#[derive(Clone, Copy)]
pub(crate) struct Shared<'a> {
    start: *mut u8,
    pub(crate) len: usize,
    pub(crate) writable: bool,
    /// Whether the bytes between its elements are somebody else's.
    pub(crate) is_gapped: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: it is a borrow of plain bytes, and the callers of its unsafe methods rule out races.
unsafe impl Sync for Shared<'_> {}

impl<'a> Shared<'a> {
    pub(crate) fn new(memory: &'a mut Memory<'_>) -> Self {
        let is_gapped = matches!(memory, Memory::Gapped(_));
        let (start, len, writable) = match memory {
            Memory::Read(bytes) => (bytes.as_ptr().cast_mut(), bytes.len(), false),
            Memory::Write(bytes) => (bytes.as_mut_ptr(), bytes.len(), true),
            Memory::Gapped(own) => (own.start, own.len, own.writable),
        };
        Self { start, len, writable, is_gapped, borrow: PhantomData }
    }

    pub(crate) fn writable(bytes: &'a mut [u8]) -> Self {
        let (start, len) = (bytes.as_mut_ptr(), bytes.len());
        Self { start, len, writable: true, is_gapped: false, borrow: PhantomData }
    }

    /// Its bytes, unless something may write them.
    pub(crate) fn read_only(self) -> Option<&'a [u8]> {
        // SAFETY: one that is neither was made from a shared slice.
        (!self.writable && !self.is_gapped)
            .then(|| unsafe { std::slice::from_raw_parts(self.start, self.len) })
    }

    /// All but its first bytes.
    pub(crate) fn skipping(self, bytes: usize) -> Self {
        Self { start: self.at(bytes as i64, 0), len: self.len - bytes, ..self }
    }

    /// The address of `count` bytes.
    #[inline(always)]
    pub(crate) fn at(self, byte: i64, count: usize) -> *mut u8 {
        let room = self.len.checked_sub(byte as usize);
        assert!(room.is_some_and(|room| count <= room), "a checked plan stays in its buffers");
        self.start.wrapping_add(byte as usize)
    }

    /// Reads the element at an offset, zero-extended.
    pub(crate) unsafe fn read(self, bits: u32, offset: i64) -> u64 {
        let (mut code, size) = ([0; 8], bits as usize / 8);
        // SAFETY: `at` checks the bounds, and the caller rules out stores.
        unsafe {
            match bits {
                4 => code[0] = load_shared(self.at(offset >> 1, 1)) >> (offset % 2 * 4) & 0xf,
                _ => self.at(offset * size as i64, size).copy_to(code.as_mut_ptr(), size),
            }
        }
        u64::from_le_bytes(code)
    }

    /// Whether [`Self::raise`] can use it.
    pub(crate) fn has_words(self) -> bool {
        self.start.cast::<AtomicU32>().is_aligned()
    }

    /// Makes the 32 bits at an offset at least `code`. Other threads may be doing the same.
    pub(crate) unsafe fn raise(self, offset: i64, code: u32) {
        assert!(self.writable && self.has_words(), "a run checks what it merges into");
        // SAFETY: it is in bounds and aligned, and the caller rules out other kinds of access.
        let word = unsafe { AtomicU32::from_ptr(self.at(offset * 4, 4).cast()) };
        let raised = |old| (u32::from_le(old) < code).then_some(code.to_le());
        _ = word.fetch_update(Relaxed, Relaxed, raised);
    }

    /// Writes the low bits of a code at an offset.
    #[inline(always)]
    pub(crate) unsafe fn write(self, bits: u32, offset: i64, code: u64) {
        assert!(self.writable, "a run checks that its destinations are writable");
        let size = bits as usize / 8;
        // SAFETY: `at` checks the bounds, and the caller owns the element.
        unsafe {
            match bits {
                4 => store_nibble(self.at(offset >> 1, 1), (offset % 2 * 4) as u8, code as u8),
                _ => {
                    self.at(offset * size as i64, size).copy_from(code.to_le_bytes().as_ptr(), size)
                }
            }
        }
    }
}

/// Reads a byte whose other half another thread may be storing.
pub(crate) unsafe fn load_shared(byte: *const u8) -> u8 {
    // SAFETY: the caller gives a valid byte. A relaxed load is allowed on read-only memory.
    unsafe { AtomicU8::from_ptr(byte.cast_mut()).load(Relaxed) }
}

/// Stores half of a byte whose other half another thread may be storing.
pub(crate) unsafe fn store_nibble(byte: *mut u8, shift: u8, code: u8) {
    // SAFETY: the caller gives a writable byte.
    let byte = unsafe { AtomicU8::from_ptr(byte) };
    let stored = |old: u8| Some(old & (0xf0 >> shift) | (code & 0xf) << shift);
    _ = byte.fetch_update(Relaxed, Relaxed, stored);
}
