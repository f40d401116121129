//! Cuts a box's transfer into short runs of checked addresses, and copies those.

use crate::memory::{Shared, load_shared, store_nibble};
use crate::moves::copy_in;
use crate::simd::{Isa, LINE};
use crate::transfer::{Place, Runs, SPAN_BYTES, Transfer};
use crate::worker::Arguments;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Bytes,
    /// To a byte for each element of 4 bits, and back.
    Unpack,
    Pack,
}

/// A short run.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    from: *const u8,
    to: *mut u8,
    /// In bytes, or in elements of 4 bits.
    len: u32,
    kind: Kind,
    /// Whether the first of those is the high half of its byte.
    is_odd: bool,
}

/// A box, and the memories that its transfers go between.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    pub(crate) ranges: &'a [(i64, i64)],
    pub(crate) args: &'a Arguments<'a>,
    pub(crate) scratch: Shared<'a>,
}

impl Route<'_> {
    /// Gives a transfer's spans, of which those of whole bytes have up to `MOST`. It writes indices
    /// at once.
    ///
    /// # Safety
    ///
    /// No other thread is using the scratch memory.
    #[inline(always)]
    pub(crate) unsafe fn spans<const MOST: usize>(
        self,
        transfer: &Transfer,
        mut visit: impl FnMut(Span),
    ) {
        let size = i64::from(transfer.bits.div_ceil(8));
        let [(from, from_base), (to, to_base)] =
            [self.memory(transfer.ends[0].place), self.memory(transfer.ends[1].place)];
        assert!(to.writable, "a run checks that its destinations are writable");
        let is_load = matches!(transfer.ends[1].place, Place::Scratch(_));
        transfer.each_runs(
            self.ranges,
            #[inline(always)]
            |runs| {
                let starts =
                    [(runs.starts[0] + from_base) * size, (runs.starts[1] + to_base) * size];
                let strides = [runs.strides[0] * size, runs.strides[1] * size];
                let (ends, scaled) =
                    ([from, to], Runs { starts, strides, len: runs.len * size, ..runs });
                match (transfer.ends[0].place, transfer.bits, is_load) {
                    // SAFETY: it is in the caller's scratch memory.
                    (Place::Indices, ..) => unsafe { write_indices(to, runs) },
                    (_, 4, true) => cut::<1, 0>(ends, scaled, (0, 2 * SPAN_BYTES), &mut visit),
                    (_, 4, false) => cut::<0, 1>(ends, scaled, (1, 2 * SPAN_BYTES), &mut visit),
                    _ => cut::<0, 0>(ends, scaled, (usize::from(!is_load), MOST), &mut visit),
                }
            },
        );
    }

    /// A place's memory, and how many elements the position moves it.
    #[inline(always)]
    fn memory(&self, place: Place) -> (Shared<'_>, i64) {
        match place {
            Place::Buffer(buffer) => (self.args.memories[buffer], self.args.shift(buffer)),
            Place::Scratch(offset) => (self.scratch.skipping(offset), 0),
            Place::Indices => (self.scratch, 0),
        }
    }
}

/// The runs count bytes, or nibbles at an end whose parameter is 1. One of more than `most` is cut
/// where the `outer` end is a multiple of that.
#[inline(always)]
fn cut<const FROM: usize, const TO: usize>(
    memories: [Shared<'_>; 2],
    Runs { starts, strides, count, len }: Runs,
    (outer, most): (usize, usize),
    visit: &mut impl FnMut(Span),
) {
    let (most, shifts) = (most as i64, [FROM, TO]);
    let checked = |end: usize| {
        let last = starts[end] + (count - 1) * strides[end];
        let past = (starts[end].max(last) + len + shifts[end] as i64) >> shifts[end];
        let first = starts[end].min(last) >> shifts[end];
        memories[end].at(first, (past - first) as usize).wrapping_offset(-first as isize)
    };
    let origins = [checked(0), checked(1)];
    let span = |run: i64, done: i64, len: i64| {
        let (from, to) = (starts[0] + run * strides[0] + done, starts[1] + run * strides[1] + done);
        Span {
            from: origins[0].wrapping_offset(from as isize >> FROM),
            to: origins[1].wrapping_offset(to as isize >> TO),
            len: len as u32,
            kind: [Kind::Bytes, Kind::Unpack, Kind::Pack][FROM + 2 * TO],
            is_odd: from as usize & FROM | to as usize & TO == 1,
        }
    };
    for run in 0..count {
        if len <= most {
            visit(span(run, 0, len));
            continue;
        }
        let start =
            (origins[outer].addr() << (FROM | TO)) as i64 + starts[outer] + run * strides[outer];
        let (mut done, mut next) = (0, most - (start & (most - 1)));
        while done < len {
            visit(span(run, done, next - done));
            (done, next) = (next, len.min(next + most));
        }
    }
}

/// # Safety
///
/// Nothing else is using `image`.
unsafe fn write_indices(image: Shared<'_>, Runs { starts, strides, count, len }: Runs) {
    for (run, step) in (0..count).flat_map(|run| (0..len).map(move |step| (run, step))) {
        let [index, at] = [0, 1].map(|end| starts[end] + run * strides[end] + step);
        // SAFETY: as the caller says.
        unsafe { image.write(64, at, (index as u64).to_le()) };
    }
}

impl Span {
    #[inline(always)]
    pub(crate) fn bytes(&self) -> usize {
        self.len as usize >> u8::from(self.kind != Kind::Bytes)
    }

    #[inline(always)]
    pub(crate) fn prefetch<I: Isa>(&self, isa: I, reads_memory: bool, streams: bool) {
        let bytes = self.bytes();
        if reads_memory {
            let mut line = self.from.map_addr(|address| address & !(LINE - 1));
            while line <= self.from.wrapping_add(bytes.max(1) - 1) {
                isa.prefetch(line);
                line = line.wrapping_add(LINE);
            }
        }
        // A line that is stored in part has to be read.
        for end in [self.to, self.to.wrapping_add(bytes)] {
            if streams && !end.addr().is_multiple_of(LINE) {
                isa.prefetch(end);
            }
        }
    }

    /// # Safety
    ///
    /// Its memories are still there, no other thread stores to its elements, and none accesses those
    /// that it stores.
    #[inline(always)]
    pub(crate) unsafe fn copy<I: Isa>(&self, isa: I, streams: bool) {
        let Self { mut from, mut to, is_odd, kind, .. } = *self;
        let mut len = self.len as usize;
        // SAFETY: the span is in its memories, and the caller rules out races for its elements. A byte
        // that it shares with another span is only ever accessed atomically.
        unsafe {
            match kind {
                Kind::Bytes => store(isa, from, to, len, streams),
                Kind::Unpack => {
                    if is_odd {
                        *to = load_shared(from) >> 4;
                        (from, to, len) = (from.add(1), to.add(1), len - 1);
                    }
                    let pairs = std::slice::from_raw_parts_mut(to.cast::<[u8; 2]>(), len / 2);
                    for (pair, &byte) in
                        pairs.iter_mut().zip(std::slice::from_raw_parts(from, len / 2))
                    {
                        *pair = ((u16::from(byte) | u16::from(byte) << 4) & 0xf0f).to_le_bytes();
                    }
                    if len % 2 == 1 {
                        *to.add(len - 1) = load_shared(from.add(len / 2)) & 0xf;
                    }
                }
                Kind::Pack => {
                    if is_odd {
                        store_nibble(to, 4, *from);
                        (from, to, len) = (from.add(1), to.add(1), len - 1);
                    }
                    let mut bytes = [std::mem::MaybeUninit::<u8>::uninit(); SPAN_BYTES];
                    for (byte, &pair) in
                        bytes.iter_mut().zip(std::slice::from_raw_parts(from.cast(), len / 2))
                    {
                        let pair = u16::from_le_bytes(pair);
                        byte.write((pair | pair >> 4) as u8);
                    }
                    store(isa, bytes.as_ptr().cast(), to, len / 2, streams);
                    if len % 2 == 1 {
                        store_nibble(to.add(len / 2), 0, *from.add(len - 1));
                    }
                }
            }
        }
    }
}

/// Copies bytes, and the whole lines among them around the caches if it `streams`.
#[inline(always)]
unsafe fn store<I: Isa>(isa: I, from: *const u8, to: *mut u8, len: usize, streams: bool) {
    let head = to.addr().wrapping_neg() % LINE;
    // SAFETY: the caller gives valid ranges, and these parts make them up.
    unsafe {
        if !streams || len < head + LINE {
            return copy(from, to, len);
        }
        copy(from, to, head);
        let mut at = head;
        while at + LINE <= len {
            isa.stream(from.add(at), to.add(at));
            at += LINE;
        }
        copy(from.add(at), to.add(at), len - at);
    }
}

#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller gives valid ranges.
    unsafe {
        match len {
            0 => {}
            _ if len > SPAN_BYTES => to.copy_from_nonoverlapping(from, len),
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
