//! The bytes that a run's threads share.

use std::marker::PhantomData;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};

use crate::threads::share;

/// The bytes of one or more of a plan's buffers.
#[derive(Debug)]
pub enum Memory<'a> {
    /// For sources and parameters.
    Read(&'a [u8]),
    /// For destinations, and for sources that are other views of the same bytes.
    Write(&'a mut [u8]),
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
    share(chunks.len(), |(): &mut (), at| {
        let (dst, src) = &mut *chunks[at].lock().unwrap_or_else(PoisonError::into_inner);
        dst.copy_from_slice(src);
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
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: it is a borrow of plain bytes, and the callers of its unsafe methods rule out races.
unsafe impl Sync for Shared<'_> {}

impl<'a> Shared<'a> {
    pub(crate) fn new(memory: &'a mut Memory<'_>) -> Self {
        let (start, len, writable) = match memory {
            Memory::Read(bytes) => (bytes.as_ptr().cast_mut(), bytes.len(), false),
            Memory::Write(bytes) => (bytes.as_mut_ptr(), bytes.len(), true),
        };
        Self { start, len, writable, borrow: PhantomData }
    }

    #[inline(always)]
    fn at(self, byte: i64, count: usize) -> *mut u8 {
        let room = self.len.checked_sub(byte as usize);
        assert!(room.is_some_and(|room| count <= room), "a checked plan stays in its buffers");
        self.start.wrapping_add(byte as usize)
    }

    /// Reads the elements at these offsets, zero-extended.
    pub(crate) unsafe fn gather(self, bits: u32, offsets: &[i64], codes: &mut Vec<u64>) {
        macro_rules! read {
            ($word:ty) => {
                codes.extend(offsets.iter().map(|&offset| {
                    let at = self.at(offset * size_of::<$word>() as i64, size_of::<$word>());
                    // SAFETY: `at` checked the bounds, and the caller rules out stores.
                    u64::from(<$word>::from_le(unsafe { at.cast::<$word>().read_unaligned() }))
                }))
            };
        }
        codes.clear();
        match bits {
            4 => codes.extend(offsets.iter().map(|&offset| {
                let at = self.at(offset >> 1, 1);
                // SAFETY: `at` checked the bounds, and a byte that threads share is only ever
                // accessed atomically.
                let byte = unsafe {
                    if self.writable { AtomicU8::from_ptr(at).load(Relaxed) } else { *at }
                };
                u64::from(byte >> (offset % 2 * 4) & 0xf)
            })),
            8 => read!(u8),
            16 => read!(u16),
            32 => read!(u32),
            _ => read!(u64),
        }
    }

    /// Writes the low bits of each code at its offset.
    pub(crate) unsafe fn scatter(self, bits: u32, offsets: &[i64], codes: &[u64]) {
        assert!(self.writable, "a run checks that its destinations are writable");
        macro_rules! write {
            ($word:ty) => {
                for (&offset, &code) in offsets.iter().zip(codes) {
                    let at = self.at(offset * size_of::<$word>() as i64, size_of::<$word>());
                    // SAFETY: `at` checked the bounds, and the caller owns the element.
                    unsafe { at.cast::<$word>().write_unaligned((code as $word).to_le()) };
                }
            };
        }
        match bits {
            4 => {
                let mut nibbles = offsets.iter().zip(codes).peekable();
                while let Some((&offset, &code)) = nibbles.next() {
                    // SAFETY: `at` checks the bounds of this writable byte, and a byte that threads
                    // share is only ever accessed atomically.
                    let byte = unsafe { AtomicU8::from_ptr(self.at(offset >> 1, 1)) };
                    let (shift, code) = (offset % 2 * 4, code as u8 & 0xf);
                    match nibbles.next_if(|next| shift == 0 && *next.0 == offset + 1) {
                        Some((_, &high)) => byte.store(code | (high as u8) << 4, Relaxed),
                        None => {
                            _ = byte.update(Relaxed, Relaxed, |old| {
                                old & (0xf0 >> shift) | code << shift
                            })
                        }
                    }
                }
            }
            8 => write!(u8),
            16 => write!(u16),
            32 => write!(u32),
            _ => write!(u64),
        }
    }

    /// Copies `count` bytes from another memory, or from elsewhere in this one.
    pub(crate) unsafe fn copy_from(self, to: i64, (src, from): (Self, i64), count: usize) {
        assert!(self.writable, "a run checks that its destinations are writable");
        // SAFETY: `at` checks both ranges, and the caller owns the bytes that are written.
        unsafe { std::ptr::copy(src.at(from, count), self.at(to, count), count) }
    }
}
