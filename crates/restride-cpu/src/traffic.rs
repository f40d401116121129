//! Moves bytes between the tensors and scratch memory, a little at a time, so that memory is busy
//! while a thread computes.

use crate::memory::{Shared, load_shared, store_nibble};
use crate::moves::copy_in;
use crate::simd::{Isa, Kernel, LINE};
use crate::transfer::{Place, SPAN_BYTES, Transfer};
use crate::worker::Arguments;

/// How far the prefetches run ahead of the copies.
const AHEAD_BYTES: usize = 4096;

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
    len: u16,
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
        if transfer.ends[0].place == Place::Indices {
            return transfer.each_run(ranges, |[index, at], len| {
                // SAFETY: it is in the caller's scratch memory.
                (0..len as i64).for_each(|step| unsafe {
                    to.write(64, at + step, ((index + step) as u64).to_le())
                });
            });
        }
        let kind = match (transfer.bits, is_load) {
            (4, true) => Kind::Unpack,
            (4, false) => Kind::Pack,
            _ => Kind::Bytes,
        };
        let shifts = [Kind::Unpack, Kind::Pack].map(|packed| usize::from(kind == packed));
        transfer.each_run(ranges, |offsets, len| {
            let (starts, len) = (
                [(offsets[0] + from_base) * size, (offsets[1] + to_base) * size],
                len * size as usize,
            );
            // In bytes, or in nibbles on a packed side.
            let address = |memory: Shared<'_>, end: usize| {
                let (odd, shift) = (starts[end] as usize & shifts[end], shifts[end]);
                (memory.at(starts[end] >> shift, (odd + len + shift) >> shift), odd)
            };
            let (ends, outer) = ([address(from, 0), address(to, 1)], usize::from(!is_load));
            let (most, mut done) = (SPAN_BYTES << shifts[outer], 0);
            let phase = (ends[outer].0.addr() << shifts[outer]) + ends[outer].1;
            while done < len {
                let count =
                    if len <= most { len } else { (len - done).min(most - (phase + done) % most) };
                let [from, to] =
                    [0, 1].map(|end| ends[end].0.wrapping_add((ends[end].1 + done) >> shifts[end]));
                self.spans.push(Span {
                    from,
                    to,
                    len: count as u16,
                    kind,
                    is_odd: (phase + done) % 2 == 1,
                });
                done += count;
            }
            self.bytes += len >> shifts[outer];
        });
    }

    /// Shares its spans out over this many turns.
    fn begin(&mut self, turns: usize) {
        self.lead =
            (AHEAD_BYTES * self.spans.len() / self.bytes.max(AHEAD_BYTES)).min(AHEAD_BYTES / LINE);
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
        let bytes = usize::from(self.len) >> u8::from(self.kind != Kind::Bytes);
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
        let mut len = usize::from(self.len);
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
