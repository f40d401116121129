//! Bytes that several threads access at once.

use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32};

/// Bytes that several threads access at once. Every access checks its bounds, and the callers of
/// the unsafe methods rule out races. An element of 4 bits may share its byte with another
/// thread's.
#[derive(Clone, Copy, Debug)]
pub struct SharedBytes<'a> {
    start: *mut u8,
    len: usize,
    access: Access,
    /// Whether the bytes between a tensor's elements belong to somebody else.
    is_gapped: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

/// What may be done with some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// They may only be read.
    Read,
    /// They may be read and written.
    Write,
}

// SAFETY: it is a borrow of plain bytes, and the callers of its unsafe methods rule out races.
unsafe impl Sync for SharedBytes<'_> {}
// SAFETY: plain bytes may be accessed from any thread, and the unsafe methods' callers rule out
// races.
unsafe impl Send for SharedBytes<'_> {}

impl<'a> SharedBytes<'a> {
    /// Bytes that all threads may read.
    #[inline]
    pub fn reading(bytes: &'a [u8]) -> Self {
        let (start, len) = (bytes.as_ptr().cast_mut(), bytes.len());
        Self { start, len, access: Access::Read, is_gapped: false, borrow: PhantomData }
    }

    /// Bytes that all threads may read and write.
    #[inline]
    pub fn writing(bytes: &'a mut [u8]) -> Self {
        let (start, len) = (bytes.as_mut_ptr(), bytes.len());
        Self { start, len, access: Access::Write, is_gapped: false, borrow: PhantomData }
    }

    /// The `len` bytes from `start` on, of which only a tensor's elements are borrowed.
    ///
    /// # Safety
    ///
    /// The bytes are in one allocation, and those elements are borrowed for `'a` with this access.
    #[inline]
    pub unsafe fn gapped(start: *mut u8, len: usize, access: Access) -> Self {
        Self { start, len, access, is_gapped: true, borrow: PhantomData }
    }

    /// How many bytes there are.
    #[inline]
    pub fn size_in_bytes(self) -> usize {
        self.len
    }

    /// Whether they may be written.
    #[inline]
    pub fn is_writable(self) -> bool {
        self.access == Access::Write
    }

    /// Whether the bytes between a tensor's elements belong to somebody else.
    #[inline]
    pub fn is_gapped(self) -> bool {
        self.is_gapped
    }

    /// The bytes as a `&[u8]`. None if they are writable or gapped, since something may then write
    /// them.
    #[inline]
    pub fn as_slice(self) -> Option<&'a [u8]> {
        // SAFETY: bytes that are neither writable nor gapped came from a `&[u8]`.
        (!self.is_writable() && !self.is_gapped)
            .then(|| unsafe { std::slice::from_raw_parts(self.start, self.len) })
    }

    /// All but the first `bytes`.
    #[inline]
    pub fn skipping(self, bytes: usize) -> Self {
        Self { start: self.address(bytes as i64, 0), len: self.len - bytes, ..self }
    }

    /// The address of the byte at the offset `first`. It panics unless the `count` bytes from there
    /// on are all in bounds.
    #[inline(always)]
    pub fn address(self, first: i64, count: usize) -> *mut u8 {
        let room = self.len.checked_sub(first as usize);
        assert!(room.is_some_and(|room| count <= room), "a checked plan stays in its buffers");
        self.start.wrapping_add(first as usize)
    }

    /// Reads the element at this offset in an array whose elements have `bits` bits, and extends
    /// its code with zeros.
    ///
    /// # Safety
    ///
    /// No other thread stores to that element.
    #[inline]
    pub unsafe fn read(self, bits: u32, offset: i64) -> u64 {
        let (mut code, size) = ([0; 8], bits as usize / 8);
        // SAFETY: `address` checks the bounds, and the caller rules out stores.
        unsafe {
            match bits {
                4 => code[0] = load_byte(self.address(offset >> 1, 1)) >> (offset % 2 * 4) & 0xf,
                _ => self.address(offset * size as i64, size).copy_to(code.as_mut_ptr(), size),
            }
        }
        u64::from_le_bytes(code)
    }

    /// Reads neighbouring signed integers of 32 or 64 `bits`, from the one with the offset `first`
    /// on.
    ///
    /// # Safety
    ///
    /// No other thread stores to them.
    #[inline]
    pub unsafe fn read_integers(self, bits: u32, first: i64, integers: &mut [i64]) {
        let size = if bits == 32 { 4 } else { 8 };
        let start = self.address(first * size as i64, integers.len() * size);
        for (at, integer) in integers.iter_mut().enumerate() {
            // SAFETY: `address` has checked the bounds, and the caller rules out stores.
            *integer = unsafe {
                match bits {
                    32 => start.cast::<i32>().add(at).read_unaligned().into(),
                    _ => start.cast::<i64>().add(at).read_unaligned(),
                }
            };
        }
    }

    /// Writes the low `bits` of a code to the element with this offset.
    ///
    /// # Safety
    ///
    /// No other thread accesses that element.
    #[inline(always)]
    pub unsafe fn write(self, bits: u32, offset: i64, code: u64) {
        assert!(self.is_writable(), "an execution checks that its destinations are writable");
        let (bytes, size) = (code.to_le_bytes(), bits as usize / 8);
        // SAFETY: `address` checks the bounds, and the caller owns the element.
        unsafe {
            match bits {
                4 => store_nibble(self.address(offset >> 1, 1), (offset % 2 * 4) as u8, bytes[0]),
                _ => self.address(offset * size as i64, size).copy_from(bytes.as_ptr(), size),
            }
        }
    }

    /// Whether [`Self::update`] is atomic, which needs bytes that are aligned for 32 bits.
    #[inline]
    pub fn updates_atomically(self) -> bool {
        self.start.cast::<AtomicU32>().is_aligned()
    }

    /// Replaces the 32-bit element with this offset by what `change` makes of it.
    ///
    /// # Safety
    ///
    /// No other thread accesses that element. If [`Self::updates_atomically`] is true, other
    /// threads may still access it through this method.
    #[inline]
    pub unsafe fn update(self, offset: i64, change: impl Fn(u32) -> u32) {
        if !self.updates_atomically() {
            // SAFETY: the caller rules out all other access.
            return unsafe { self.write(32, offset, change(self.read(32, offset) as u32).into()) };
        }
        assert!(self.is_writable(), "an execution checks that its destinations are writable");
        // SAFETY: the element is in bounds and aligned, and the caller rules out plain accesses.
        let word = unsafe { AtomicU32::from_ptr(self.address(offset * 4, 4).cast()) };
        // Most updates of a maximum change nothing, and need not take the line from other threads.
        let changed = |old| Some(change(u32::from_le(old)).to_le()).filter(|&new| new != old);
        _ = word.fetch_update(Relaxed, Relaxed, changed);
    }
}

/// Reads a byte whose other half another thread may be storing.
///
/// # Safety
///
/// The byte is valid for reads, and other threads store to it only atomically.
#[inline]
pub(crate) unsafe fn load_byte(byte: *const u8) -> u8 {
    // SAFETY: the caller gives a valid byte. A relaxed load is allowed on read-only memory.
    unsafe { AtomicU8::from_ptr(byte.cast_mut()).load(Relaxed) }
}

/// Stores half of a byte whose other half another thread may be storing.
///
/// `shift` is 0 for the low half, and 4 for the high half.
///
/// # Safety
///
/// The byte is valid for writes, and other threads access it only atomically.
#[inline]
pub(crate) unsafe fn store_nibble(byte: *mut u8, shift: u8, code: u8) {
    // SAFETY: the caller gives a writable byte.
    let byte = unsafe { AtomicU8::from_ptr(byte) };
    let stored = |old: u8| Some(old & (0xf0 >> shift) | (code & 0xf) << shift);
    _ = byte.fetch_update(Relaxed, Relaxed, stored);
}
