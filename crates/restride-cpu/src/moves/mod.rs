//! Moves elements from one image to another, which is in scratch memory, in any order.
//!
//! A kernel may read a vector past its elements, and rewrite the bytes beside those that it stores.

mod nibbles;
mod repeats;
mod shuffle;
mod transpose;

use std::ops::Range;

use smallvec::SmallVec;

use self::nibbles::Squares;
pub(crate) use self::nibbles::has_squares;
use self::repeats::Repeats;
pub(crate) use self::repeats::offsets;
use self::shuffle::Shuffle;
pub(crate) use self::transpose::{Ahead, Transpose};
use crate::layout::Array;
use crate::simd::{Isa, Kernel, LINE, ShuffleKernel, Shuffler, Simd, keep_loop};

/// About how many bytes a move takes between two turns of the memory traffic.
pub(crate) const UNIT_BYTES: usize = 2048;

/// A loop of a move, with its strides.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loop {
    pub(crate) size: usize,
    pub(crate) from: usize,
    pub(crate) to: usize,
}

pub(crate) type Loops = SmallVec<[Loop; 8]>;

/// The fewest loops over the bytes of these, whose elements have `bytes`. The first is the row that
/// both sides have.
pub(crate) fn in_bytes(loops: &[Loop], bytes: usize) -> Loops {
    let scaled = loops.iter().map(|x| Loop { from: x.from * bytes, to: x.to * bytes, ..*x });
    let mut scaled: Loops = scaled.filter(|x| x.size > 1).collect();
    scaled.sort_by_key(|x| x.to);
    let mut joined: Loops = smallvec::smallvec![Loop { size: bytes, from: 1, to: 1 }];
    for next in scaled {
        match joined.last_mut() {
            Some(x) if (x.from * x.size, x.to * x.size) == (next.from, next.to) => {
                x.size *= next.size
            }
            _ => joined.push(next),
        }
    }
    joined
}

#[derive(Debug)]
enum Body {
    /// Copies this many bytes.
    Row(usize, Repeats),
    Shuffle(Shuffle, Repeats),
    Transpose(Transpose),
    /// Stays within one image.
    Squares(Squares),
}

#[derive(Debug)]
pub(crate) struct Move {
    body: Body,
    /// Whether it reads the source itself, and not scratch memory.
    reads_source: bool,
    /// Where its images start, and the end of all that it may access in each.
    starts: (usize, usize),
    reach: (usize, usize),
    /// How often the body runs, and how many times make a unit.
    count: usize,
    batch: usize,
}

impl Move {
    /// The moves for these loops, whose strides count elements, from an array to an offset.
    pub(crate) fn plan(simd: Simd, from: &Array, to: usize, loops: &[Loop]) -> Vec<Self> {
        let (starts, bytes) = ((from.offset, to), from.bytes);
        let joined = in_bytes(loops, bytes);
        let (row, loops) = (joined[0].size, &joined[1..]);
        let end = |start: usize, stride: fn(&Loop) -> usize| {
            start + joined.iter().map(|x| (x.size - 1) * stride(x)).sum::<usize>() + 1
        };
        let ends = (end(starts.0, |x| x.from), end(starts.1, |x| x.to));
        let new = |starts, body: Body, count: usize, bytes: usize| {
            let beyond = if matches!(body, Body::Shuffle(..)) { LINE } else { 0 };
            let (reach, batch) = ((ends.0 + beyond, ends.1 + beyond), (UNIT_BYTES / bytes).max(1));
            Self { body, reads_source: from.is_source, starts, reach, count, batch }
        };
        if let Some(transpose) = Transpose::new(simd, row, loops) {
            let (count, bytes) = (transpose.tiles(), transpose.tile_bytes());
            return vec![new(starts, Body::Transpose(transpose), count, bytes)];
        }
        let shuffles =
            Shuffle::plan(simd, (row, to), loops).into_iter().map(|(shuffle, skipped, rest)| {
                let (repeats, bytes) = (Repeats::new(&rest), shuffle.bytes().min(UNIT_BYTES / 16));
                let (starts, count) = ((starts.0 + skipped.0, starts.1 + skipped.1), repeats.len());
                new(starts, Body::Shuffle(shuffle, repeats), count, bytes)
            });
        let shuffles: Vec<Self> = shuffles.collect();
        if !shuffles.is_empty() {
            return shuffles;
        }
        // A long row is cut up, so that the memory traffic gets its turns.
        let (whole, rest) = (row / UNIT_BYTES, row % UNIT_BYTES);
        let parts = [(0, UNIT_BYTES, whole), (whole * UNIT_BYTES, rest, usize::from(rest > 0))];
        let rows = parts.into_iter().filter(|part| part.2 > 0).map(|(skipped, bytes, size)| {
            let repeats = Repeats::new(&[&[Loop { size, from: bytes, to: bytes }], loops].concat());
            let count = repeats.len();
            new((starts.0 + skipped, starts.1 + skipped), Body::Row(bytes, repeats), count, bytes)
        });
        rows.collect()
    }

    /// As [`Self::plan`] for packed nibbles in scratch memory, whose loops [`has_squares`] accepts.
    /// It spoils the array.
    pub(crate) fn of_nibbles(simd: Simd, from: &Array, to: usize, loops: &[Loop]) -> Vec<Self> {
        let (squares, loops) = Squares::new(loops);
        let end = from.offset + from.len.div_ceil(2);
        let first = Self {
            reads_source: false,
            starts: (from.offset, from.offset),
            reach: (end, end),
            count: squares.repeats.len(),
            batch: (UNIT_BYTES / squares.bytes()).max(1),
            body: Body::Squares(squares),
        };
        [first].into_iter().chain(Self::plan(simd, from, to, &loops)).collect()
    }

    pub(crate) fn units(&self) -> usize {
        self.count.div_ceil(self.batch)
    }

    pub(crate) fn source_reach(&self) -> usize {
        if self.reads_source { self.reach.0 } else { 0 }
    }

    pub(crate) fn run(&self, simd: Simd, source: &[u8], scratch: &mut [u8], units: Range<usize>) {
        let own = (scratch.as_mut_ptr(), scratch.len());
        let read = if self.reads_source {
            (source.as_ptr(), source.len())
        } else {
            (own.0.cast_const(), own.1)
        };
        assert!(self.reach.0 <= read.1 && self.reach.1 <= own.1, "a move stays in its memories");
        let (from, to) = (read.0.wrapping_add(self.starts.0), own.0.wrapping_add(self.starts.1));
        let range = units.start * self.batch..self.count.min(units.end * self.batch);
        match &self.body {
            Body::Row(bytes, repeats) => {
                simd.run(Unit { body: (*bytes, repeats), from, to, range })
            }
            Body::Shuffle(shuffle, repeats) => {
                simd.shuffle(Unit { body: (shuffle, repeats), from, to, range })
            }
            Body::Transpose(body) => simd.run(Unit { body, from, to, range }),
            Body::Squares(body) => simd.run(Unit { body, from, to, range }),
        }
    }

    pub(crate) fn name(&self) -> &'static str {
        match self.body {
            Body::Row(..) => "rows",
            Body::Shuffle(..) => "shuffle",
            Body::Transpose(_) => "transpose",
            Body::Squares(_) => "squares",
        }
    }
}

/// Some of a move, whose reach was checked: its loops, and for a shuffle a vector beyond.
struct Unit<Body> {
    body: Body,
    from: *const u8,
    to: *mut u8,
    range: Range<usize>,
}

impl Kernel for Unit<(usize, &Repeats)> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, _: I) {
        let Self { body: (bytes, repeats), from, to, range } = self;
        macro_rules! rows {
            ($($width:literal)*) => {
                match bytes {
                    $(_ if bytes == $width => {
                        repeats.each(range, from, to, #[inline(always)] |from, to| {
                            copy_in::<$width>(from, to, $width)
                        })
                    })*
                    $($width.. => repeats.each(range, from, to, #[inline(always)] |from, to| {
                        copy_in::<$width>(from, to, bytes)
                    }),)*
                    _ => {}
                }
            };
        }
        // SAFETY: each row is within the reach.
        unsafe { rows!(64 32 16 8 4 2 1) }
    }
}

impl ShuffleKernel for Unit<(&Shuffle, &Repeats)> {
    #[inline(always)]
    fn run<S: Shuffler>(self, shuffler: S) {
        let Self { body: (shuffle, repeats), from, to, range } = self;
        // SAFETY: the reach has the vector that it needs beyond its loops, and `to` is at the offset
        // in scratch memory for which its stores were aligned.
        unsafe { shuffle.run(shuffler, repeats, range, from, to) }
    }
}

impl Kernel for Unit<&Transpose> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, _: I) {
        // SAFETY: its loops are within the reach, and the argument proves `I`.
        unsafe { self.body.run::<I>(self.range, self.from, self.to) }
    }
}

impl Kernel for Unit<&Squares> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, _: I) {
        // SAFETY: the image is within the reach, and each of its elements has a place of its own.
        unsafe { self.body.run(self.range, self.to) }
    }
}

/// Copies at least `WIDTH` bytes in accesses of that width. Unless that is a line, two suffice.
///
/// # Safety
///
/// Both ranges are valid, and they do not overlap.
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
