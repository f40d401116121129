//! Prefetches and copies one burst.

use crate::memory::{load_byte, store_nibble};
use crate::simd::{Isa, LINE, keep_loop};
use crate::{Pair, Stores};

/// The most bytes in a burst of the traffic. A copy that is done at once may have longer bursts.
pub(super) const BURST_BYTES: usize = 1024;

/// What a burst does with its runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Copies bytes.
    Bytes,
    /// Gives each element of 4 bits a byte of its own.
    Unpack,
    /// Takes elements of 4 bits that each have a byte, and stores them two to a byte.
    Pack,
    /// Only brings the bytes into the caches.
    Prefetch,
}

/// A *burst* is either about 1 KiB of one long run, or a few short runs at equal distances. Its
/// addresses have been checked.
#[derive(Clone, Copy, Debug)]
pub(super) struct Burst {
    pub(super) from: *const u8,
    pub(super) to: *mut u8,
    /// The bytes from the start of one run to that of the next.
    pub(super) strides: Pair<isize>,
    /// The length of each run: in elements if it packs or unpacks, and else in bytes.
    pub(super) len: u32,
    pub(super) count: u16,
    pub(super) kind: Kind,
    /// Whether each run's first element of 4 bits is the high half of its byte in the tensor.
    pub(super) starts_in_high_half: bool,
}

impl Burst {
    /// The bytes of each run in the tensor.
    #[inline(always)]
    fn run_bytes(&self) -> usize {
        self.len as usize >> u8::from(matches!(self.kind, Kind::Unpack | Kind::Pack))
    }

    #[inline(always)]
    pub(super) fn bytes(&self) -> usize {
        self.run_bytes() * usize::from(self.count)
    }

    #[inline(always)]
    fn each_run(&self, mut visit: impl FnMut(*const u8, *mut u8)) {
        let Self { mut from, mut to, strides, count, .. } = *self;
        for _ in 0..count {
            visit(from, to);
            (from, to) = (from.wrapping_offset(strides.from), to.wrapping_offset(strides.to));
        }
    }

    /// Whether each run is stored as whole cache lines.
    #[inline(always)]
    fn stores_lines(&self) -> bool {
        let stride = if self.count > 1 { self.strides.to as usize } else { 0 };
        (self.to.addr() | stride | self.run_bytes()).is_multiple_of(LINE)
    }

    /// Brings what it reads into the caches.
    #[inline(always)]
    pub(super) fn prefetch_source<I: Isa>(&self, isa: I) {
        let bytes = self.run_bytes();
        self.each_run(
            #[inline(always)]
            |from, _| prefetch(isa, from, bytes),
        );
    }

    /// Prefetches the cache lines that it overwrites only partly. Those cannot be streamed, so the
    /// processor has to read them first.
    #[inline(always)]
    pub(super) fn prefetch_partial_lines<I: Isa>(&self, isa: I) {
        let bytes = self.run_bytes();
        if !self.stores_lines() {
            self.each_run(
                #[inline(always)]
                |_, to| {
                    for end in [to, to.wrapping_add(bytes)] {
                        if !end.addr().is_multiple_of(LINE) {
                            isa.prefetch(end);
                        }
                    }
                },
            );
        }
    }

    /// # Safety
    ///
    /// The memories that the burst points into are still borrowed. No other thread stores to the
    /// elements that it reads, or accesses those that it writes. No run overlaps its own copy.
    #[inline(always)]
    pub(super) unsafe fn copy<I: Isa>(&self, isa: I, stores: Stores) {
        let Self { starts_in_high_half, kind, .. } = *self;
        let streams = stores == Stores::Streamed;
        let len = self.len as usize;
        macro_rules! each {
            (|$from:ident, $to:ident| $body:expr) => {
                self.each_run(
                    #[inline(always)]
                    // SAFETY: each run is in its memories, and the caller rules out races for it.
                    |$from, $to| unsafe { $body },
                )
            };
        }
        match kind {
            Kind::Prefetch => {}
            // These are the single elements of a tensor that has no stride of 1.
            Kind::Bytes if len == 1 => each!(|from, to| copy_in::<1>(from, to, 1)),
            Kind::Bytes if len == 2 => each!(|from, to| copy_in::<2>(from, to, 2)),
            Kind::Bytes if len == 4 => each!(|from, to| copy_in::<4>(from, to, 4)),
            Kind::Bytes if streams && self.stores_lines() => {
                each!(|from, to| stream(isa, from, to, len))
            }
            Kind::Bytes if streams => each!(|from, to| store(isa, from, to, len, stores)),
            Kind::Bytes if (LINE..=BURST_BYTES).contains(&len) => {
                each!(|from, to| copy_in::<LINE>(from, to, len))
            }
            Kind::Bytes => each!(|from, to| copy(from, to, len)),
            Kind::Unpack => each!(|from, to| unpack(from, to, len, starts_in_high_half)),
            Kind::Pack => each!(|from, to| pack(isa, from, to, len, starts_in_high_half, stores)),
        }
    }
}

#[inline(always)]
pub(super) fn prefetch<I: Isa>(isa: I, start: *const u8, bytes: usize) {
    let (mut line, end) = (start.map_addr(|address| address & !(LINE - 1)), start.addr() + bytes);
    while line.addr() + 3 * LINE < end {
        (0..4).for_each(|at| isa.prefetch(line.wrapping_add(at * LINE)));
        line = line.wrapping_add(4 * LINE);
    }
    while line.addr() < end {
        isa.prefetch(line);
        line = line.wrapping_add(LINE);
    }
}

/// Copies `len` nibbles, and gives each a byte of its own. A first or last byte that holds only one
/// of them is read atomically, because another thread may be storing its other half.
///
/// # Safety
///
/// Both ranges are valid, `len` is not 0, and no other thread races for their elements.
#[inline(always)]
unsafe fn unpack(mut from: *const u8, mut to: *mut u8, mut len: usize, starts_in_high_half: bool) {
    // SAFETY: the caller gives valid ranges, and rules out races for their elements.
    unsafe {
        if starts_in_high_half {
            *to = load_byte(from) >> 4;
            (from, to, len) = (from.add(1), to.add(1), len - 1);
        }
        let pairs = std::slice::from_raw_parts_mut(to.cast::<[u8; 2]>(), len / 2);
        separate_nibbles(std::slice::from_raw_parts(from, len / 2), pairs);
        if len % 2 == 1 {
            *to.add(len - 1) = load_byte(from.add(len / 2)) & 0xf;
        }
    }
}

/// This is a function of its own so that the compiler knows that `bytes` and `pairs` do not
/// overlap.
#[inline(always)]
fn separate_nibbles(bytes: &[u8], pairs: &mut [[u8; 2]]) {
    for (pair, &byte) in pairs.iter_mut().zip(bytes) {
        *pair = ((u16::from(byte) | u16::from(byte) << 4) & 0xf0f).to_le_bytes();
    }
}

/// The reverse of [`unpack`]: stores `len` nibbles that each have a byte, two to a byte.
///
/// # Safety
///
/// As for [`unpack`]. Also, `len` is at most twice [`BURST_BYTES`].
#[inline(always)]
unsafe fn pack<I: Isa>(
    isa: I,
    mut from: *const u8,
    mut to: *mut u8,
    mut len: usize,
    starts_in_high_half: bool,
    stores: Stores,
) {
    // SAFETY: the caller gives valid ranges, and rules out races for their elements.
    unsafe {
        if starts_in_high_half {
            store_nibble(to, 4, *from);
            (from, to, len) = (from.add(1), to.add(1), len - 1);
        }
        let mut bytes = [std::mem::MaybeUninit::<u8>::uninit(); BURST_BYTES];
        for (byte, &pair) in bytes.iter_mut().zip(std::slice::from_raw_parts(from.cast(), len / 2))
        {
            let pair = u16::from_le_bytes(pair);
            byte.write((pair | pair >> 4) as u8);
        }
        store(isa, bytes.as_ptr().cast(), to, len / 2, stores);
        if len % 2 == 1 {
            store_nibble(to.add(len / 2), 0, *from.add(len - 1));
        }
    }
}

/// Copies bytes. If `stores` is streamed, the whole cache lines among them bypass the caches.
///
/// # Safety
///
/// Both ranges are valid, and they do not overlap.
#[inline(always)]
pub(super) unsafe fn store<I: Isa>(
    isa: I,
    from: *const u8,
    to: *mut u8,
    len: usize,
    stores: Stores,
) {
    let head = to.addr().wrapping_neg() % LINE;
    // SAFETY: the caller gives valid ranges, and the head, the whole lines and the tail together
    // are exactly those ranges.
    unsafe {
        if stores == Stores::Cached || len < head + LINE {
            return copy(from, to, len);
        }
        let tail = head + (len - head) / LINE * LINE;
        if head > 0 {
            copy(from, to, head);
        }
        stream(isa, from.add(head), to.add(head), tail - head);
        if tail < len {
            copy(from.add(tail), to.add(tail), len - tail);
        }
    }
}

/// Copies whole cache lines with streamed stores.
///
/// # Safety
///
/// Both ranges are valid and do not overlap, and the destination is whole cache lines.
#[inline(always)]
unsafe fn stream<I: Isa>(isa: I, from: *const u8, to: *mut u8, len: usize) {
    let mut at = 0;
    while at < len {
        // SAFETY: the caller gives valid ranges, and a destination that is made of lines.
        unsafe { isa.stream(from.add(at), to.add(at), LINE) };
        at += LINE;
    }
}

/// Copies bytes with ordinary stores. Short copies are inlined instead of calling `memcpy`.
///
/// # Safety
///
/// Both ranges are valid, and they do not overlap.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller gives valid ranges.
    unsafe {
        match len {
            0 => {}
            _ if len > BURST_BYTES => to.copy_from_nonoverlapping(from, len),
            64.. => copy_in::<64>(from, to, len),
            32.. => copy_in::<32>(from, to, len),
            16.. => copy_in::<16>(from, to, len),
            8.. => copy_in::<8>(from, to, len),
            4.. => copy_in::<4>(from, to, len),
            2.. => copy_in::<2>(from, to, len),
            1 => copy_in::<1>(from, to, len),
        }
    }
}

/// Copies `bytes` bytes in accesses of `WIDTH` bytes each. The last access may overlap the one
/// before it. If `WIDTH` is less than a cache line, there are at most two accesses, so `bytes` must
/// then be at most twice `WIDTH`.
///
/// # Safety
///
/// Both ranges are valid, and they do not overlap. `bytes` is at least `WIDTH`.
#[inline(always)]
pub(crate) unsafe fn copy_in<const WIDTH: usize>(from: *const u8, to: *mut u8, bytes: usize) {
    // SAFETY: each access ends within `bytes`.
    let copy = |at: usize| unsafe { to.add(at).copy_from_nonoverlapping(from.add(at), WIDTH) };
    let (last, mut at) = (bytes - WIDTH, 0);
    while at < last {
        copy(at);
        at = if WIDTH == LINE { at + WIDTH } else { last };
        keep_loop();
    }
    copy(last);
}
