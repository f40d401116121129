//! Moves bytes between the tensors and scratch memory, a little at a time, so that memory is busy
//! while a thread computes.

use crate::memory::{Shared, load_shared, store_nibble};
use crate::moves::copy_in;
use crate::simd::{Isa, Kernel, LINE};
use crate::transfer::{Place, Runs, SPAN_BYTES, Transfer};
use crate::worker::Arguments;

/// How far the prefetches run ahead of the copies.
const AHEAD_BYTES: usize = 16384;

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

/// The spans that are to be loaded, or those to be stored.
#[derive(Default)]
pub(crate) struct Queue {
    pub(crate) spans: Vec<Span>,
    bytes: usize,
    /// Whether their sources are outside scratch memory.
    reads_memory: bool,
    prefetched: usize,
    copied: usize,
    /// How many spans the prefetches are ahead, and how far all advance in a turn, in 65,536ths.
    lead: usize,
    pace: usize,
}

impl Queue {
    pub(crate) fn clear(&mut self) {
        self.spans.clear();
        (self.bytes, self.prefetched, self.copied, self.reads_memory) = (0, 0, 0, false);
    }

    /// Adds a box's spans, which it checks to be inside their memories. It writes indices at once.
    ///
    /// # Safety
    ///
    /// Nothing else is using `scratch`.
    pub(crate) unsafe fn add(
        &mut self,
        transfer: &Transfer,
        ranges: &[(i64, i64)],
        args: &Arguments<'_>,
        scratch: Shared<'_>,
    ) {
        let size = i64::from(transfer.bits.div_ceil(8));
        let [(from, from_base), (to, to_base)] = [0, 1].map(|end| match transfer.ends[end].place {
            Place::Buffer(buffer) => (args.memories[buffer], args.shift(buffer)),
            Place::Scratch(offset) => (scratch.skipping(offset), 0),
            Place::Indices => (scratch, 0),
        });
        assert!(to.writable, "a run checks that its destinations are writable");
        let is_load = matches!(transfer.ends[1].place, Place::Scratch(_));
        self.reads_memory |= matches!(transfer.ends[0].place, Place::Buffer(_));
        let (memories, bases) = ([from, to], [from_base, to_base]);
        transfer.each_runs(ranges, |runs| {
            let starts = [0, 1].map(|end| (runs.starts[end] + bases[end]) * size);
            let strides = runs.strides.map(|stride| stride * size);
            let scaled = Runs { starts, strides, len: runs.len * size, ..runs };
            match (transfer.ends[0].place, transfer.bits, is_load) {
                // SAFETY: it is in the caller's scratch memory.
                (Place::Indices, ..) => unsafe { write_indices(to, runs) },
                (_, 4, true) => self.push::<1, 0>(Kind::Unpack, memories, scaled, 0),
                (_, 4, false) => self.push::<0, 1>(Kind::Pack, memories, scaled, 1),
                _ => self.push::<0, 0>(Kind::Bytes, memories, scaled, usize::from(!is_load)),
            }
        });
    }

    /// The runs count bytes, or nibbles at an end whose parameter is 1. A long run is cut where the
    /// `outer` end is aligned.
    #[inline(always)]
    fn push<const FROM: usize, const TO: usize>(
        &mut self,
        kind: Kind,
        memories: [Shared<'_>; 2],
        runs: Runs,
        outer: usize,
    ) {
        let (Runs { starts, strides, count, len }, shifts) = (runs, [FROM, TO]);
        let checked = |end: usize| {
            let last = starts[end] + (count - 1) * strides[end];
            let past = (starts[end].max(last) + len + shifts[end] as i64) >> shifts[end];
            let first = starts[end].min(last) >> shifts[end];
            memories[end].at(first, (past - first) as usize).wrapping_offset(-first as isize)
        };
        let origins = [checked(0), checked(1)];
        let span = |run: i64, done: i64, len: i64| {
            let (from, to) =
                (starts[0] + run * strides[0] + done, starts[1] + run * strides[1] + done);
            Span {
                from: origins[0].wrapping_offset(from as isize >> FROM),
                to: origins[1].wrapping_offset(to as isize >> TO),
                len: len as u32,
                kind,
                is_odd: from as usize & FROM | to as usize & TO == 1,
            }
        };
        let most = (SPAN_BYTES << (FROM | TO)) as i64;
        self.bytes += (count * len) as usize >> (FROM | TO);
        if len <= most {
            return self.spans.extend((0..count).map(|run| span(run, 0, len)));
        }
        for run in 0..count {
            let start = (origins[outer].addr() << (FROM | TO)) as i64
                + starts[outer]
                + run * strides[outer];
            let phase = start & (most - 1);
            self.spans.extend((0..(phase + len + most - 1) / most).map(|at| {
                let done = (at * most - phase).max(0);
                span(run, done, len.min((at + 1) * most - phase) - done)
            }));
        }
    }

    /// Shares its spans out over this many turns.
    fn begin(&mut self, turns: usize) {
        static A: std::sync::LazyLock<usize> =
            std::sync::LazyLock::new(|| crate::region::knob("AHEAD", AHEAD_BYTES as i64) as usize);
        self.lead = (*A * self.spans.len() / self.bytes.max(*A)).min(*A / LINE);
        self.pace = ((self.spans.len() + self.lead) << 16).div_ceil(turns);
    }

    /// Prefetches a span and copies an earlier one, unless it has done its share of these turns.
    #[inline(always)]
    unsafe fn step<I: Isa>(&mut self, isa: I, turns: usize, streams: bool) -> bool {
        if self.prefetched >= (self.pace * turns) >> 16 || self.copied == self.spans.len() {
            return false;
        }
        if let Some(span) = self.spans.get(self.prefetched) {
            span.prefetch(isa, self.reads_memory, streams);
        }
        self.prefetched += 1;
        if self.prefetched > self.lead {
            // SAFETY: as the caller says.
            unsafe { self.spans[self.copied].copy(isa, streams) };
            self.copied += 1;
        }
        true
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

/// The stores of one box and the loads of another.
#[derive(Default)]
pub(crate) struct Traffic {
    pub(crate) loads: Queue,
    pub(crate) stores: Queue,
    /// Whether the stores go around the caches.
    pub(crate) streams: bool,
    turns: usize,
}

impl Traffic {
    /// Shares all spans out over this many turns.
    pub(crate) fn begin(&mut self, turns: usize) {
        self.loads.begin(turns);
        self.stores.begin(turns);
        self.turns = 0;
    }

    /// Its next turn, to be run.
    ///
    /// # Safety
    ///
    /// The spans' memories are still there, no other thread stores to their elements, and none
    /// accesses those that they store.
    pub(crate) unsafe fn turn(&mut self) -> impl Kernel<Output = ()> {
        self.turns += 1;
        Turn(self)
    }
}

struct Turn<'a>(&'a mut Traffic);

impl Kernel for Turn<'_> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        let Traffic { loads, stores, streams, turns } = self.0;
        // SAFETY: as the maker of the turn says.
        while unsafe { loads.step(isa, *turns, false) | stores.step(isa, *turns, *streams) } {}
    }
}

/// Makes streamed stores visible.
pub(crate) struct Fence;

impl Kernel for Fence {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        isa.fence();
    }
}

impl Span {
    #[inline(always)]
    fn prefetch<I: Isa>(&self, isa: I, reads_memory: bool, streams: bool) {
        let bytes = (self.len as usize) >> u8::from(self.kind != Kind::Bytes);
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

    #[inline(always)]
    unsafe fn copy<I: Isa>(&self, isa: I, streams: bool) {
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
