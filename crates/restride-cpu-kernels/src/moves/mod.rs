//! A *move* copies elements to another place in a workspace, and may change their order on the way.
//!
//! A move repeats a small operation, its *body*, at many offsets. The elements that one such
//! operation shuffles or transposes are a *tile*.
//!
//! A move may read up to one vector past its last element. It may also rewrite the bytes next to
//! its elements, with the values that those bytes already have. Its reach includes both.

mod nibbles;
mod repeats;
mod shuffle;
mod transpose;

use std::ops::Range;

use smallvec::SmallVec;

use self::nibbles::Squares;
pub use self::nibbles::has_squares;
use self::repeats::Repeats;
pub use self::repeats::offsets;
use self::shuffle::Shuffle;
pub use self::shuffle::StraightShuffle;
use self::transpose::Interleave;
pub use self::transpose::{Prefetches, Transpose};
use crate::copy::copy_in;
use crate::simd::{Isa, Kernel, LINE, ShuffleKernel, Shuffler, Simd};
use crate::{Loop, Pair};

/// About how many bytes are moved in one *unit* of work.
pub const UNIT_BYTES: usize = 2048;

/// The loops of a move.
pub type Loops = SmallVec<[Loop; 8]>;

/// The loops of a move that may go backward through its source.
pub type SignedLoops = SmallVec<[Loop<isize>; 8]>;

fn signed(loops: &[Loop]) -> SignedLoops {
    loops.iter().map(|own| own.signed()).collect()
}

/// None if one of the loops goes backward.
fn forward(loops: &[Loop<isize>]) -> Option<Loops> {
    loops.iter().map(|own| own.forward()).collect()
}

/// Some copies take several moves. This is the distance in bytes from the first element of the
/// whole copy to the first element of one of those moves.
#[derive(Clone, Copy, Debug, Default)]
struct Skipped {
    from: isize,
    to: usize,
}

impl Skipped {
    fn along(along: Loop<isize>, iterations: usize) -> Self {
        Self { from: along.from * iterations as isize, to: along.to * iterations }
    }
}

/// Where an array starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// The bytes that the array lies in.
    pub area: Area,
    /// The array's offset in that area, in bytes.
    pub offset: usize,
}

/// One of the two ranges of bytes that a move is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// A range of a tensor, which is read where it lies instead of from a copy in the workspace.
    Source,
    /// The workspace.
    Workspace,
}

impl Address {
    /// This offset in the workspace.
    pub fn in_workspace(offset: usize) -> Self {
        Self { area: Area::Workspace, offset }
    }
}

/// Rewrites loops over elements as loops over bytes, and merges those that continue each other. The
/// first of the resulting loops is over the *row*, which is the bytes that lie next to each other
/// on both sides.
fn in_bytes(loops: &[Loop<isize>], element_bytes: usize) -> SignedLoops {
    let scale = |own: &Loop<isize>| Loop {
        from: own.from * element_bytes as isize,
        to: own.to * element_bytes,
        ..*own
    };
    let mut scaled: SignedLoops = loops.iter().map(scale).filter(|own| own.size > 1).collect();
    scaled.sort_by_key(|own| own.to);
    let mut joined: SignedLoops = smallvec::smallvec![Loop { size: element_bytes, from: 1, to: 1 }];
    for next in scaled {
        match joined.last_mut() {
            Some(last) if last.is_continued_by_signed(next) => last.size *= next.size,
            _ => joined.push(next),
        }
    }
    joined
}

/// The small operation that a move repeats at many offsets.
#[derive(Debug)]
enum Body {
    /// Copies a row of this many bytes.
    Row(usize, Repeats),
    Shuffle(Shuffle, Repeats),
    Transpose(Transpose),
    Interleave(Interleave),
    /// Transposes squares of nibbles in place.
    Squares(Squares),
}

/// A planned move.
#[derive(Debug)]
pub struct Move {
    body: Body,
    reads: Area,
    /// The offsets at which its body first runs.
    starts: Pair<usize>,
    /// On each side, the end of all bytes that it may access.
    reach: Pair<usize>,
    /// How many times the body runs.
    count: usize,
    /// How many of those times make a unit of work.
    per_unit: usize,
}

impl Move {
    /// The moves that together take the elements of these loops from an address to an offset in the
    /// workspace. The strides count elements.
    pub fn plan(
        simd: Simd,
        from: Address,
        to: usize,
        loops: &[Loop],
        element_bytes: usize,
    ) -> Vec<Self> {
        Self::plan_signed(simd, from, to, &signed(loops), element_bytes)
    }

    /// As [`Self::plan`], for loops that may go backward from the address of their first element.
    pub fn plan_signed(
        simd: Simd,
        from: Address,
        to: usize,
        loops: &[Loop<isize>],
        element_bytes: usize,
    ) -> Vec<Self> {
        let joined = in_bytes(loops, element_bytes);
        let (row, loops) = (joined[0].size, &joined[1..]);
        let extent = |stride: fn(&Loop<isize>) -> isize| {
            joined.iter().map(|own| (own.size - 1) * stride(own).max(0) as usize).sum::<usize>()
        };
        assert!(extent(|own| -own.from) <= from.offset, "a move stays in its memories");
        let ends = Pair {
            from: from.offset + extent(|own| own.from) + 1,
            to: to + extent(|own| own.to as isize) + 1,
        };
        let new = |skipped: Skipped, body: Body| {
            let (count, bytes, beyond) = match &body {
                Body::Row(bytes, repeats) => (repeats.len(), *bytes, 0),
                Body::Shuffle(own, repeats) => {
                    (repeats.len(), own.bytes().min(UNIT_BYTES / 16), LINE)
                }
                Body::Transpose(own) => (own.tiles(), own.tile_bytes(), own.overreach()),
                Body::Interleave(own) => (own.repeats.len(), own.tile_bytes(), LINE),
                Body::Squares(_) => unreachable!("they are planned as nibbles"),
            };
            Self {
                body,
                reads: from.area,
                starts: Pair {
                    from: from.offset.strict_add_signed(skipped.from),
                    to: to + skipped.to,
                },
                reach: Pair { from: ends.from + beyond, to: ends.to + beyond },
                count,
                per_unit: (UNIT_BYTES / bytes).max(1),
            }
        };
        let forward = forward(loops);
        // The `row` bytes that are neighbours on both sides stay together, so a transpose or an
        // interleave takes them as one element. In the code of those two, the word "row" therefore
        // means something longer, which consists of several such elements.
        let transposed = |other_cost: f32| {
            let loops = forward.as_ref()?;
            if let Some(transpose) = Transpose::of_rows(simd, row, loops, other_cost) {
                return Some(vec![new(Skipped::default(), Body::Transpose(transpose))]);
            }
            let each = Interleave::plan(simd, row, loops, other_cost).into_iter();
            Some(Vec::from_iter(each.map(|own| new(own.skipped, Body::Interleave(own)))))
                .filter(|all| !all.is_empty())
        };
        if let Some(moves) = transposed(0.0) {
            return moves;
        }
        // These loops allow no transpose that uses whole lanes on both sides. One that uses only a
        // part of each lane wastes the rest, so it is taken only if it is clearly cheaper than
        // shuffling or copying row by row.
        let shuffles = Shuffle::plan(simd, row, loops, to);
        let cost = shuffles.first().map_or(3.0 / row as f32, |own| own.shuffle.cost());
        if let Some(moves) = transposed(0.75 * cost) {
            return moves;
        } else if !shuffles.is_empty() {
            let each = shuffles.into_iter();
            return each
                .map(|own| new(own.skipped, Body::Shuffle(own.shuffle, own.repeats)))
                .collect();
        }
        // A long row is cut into lengths of one unit of work each, so that the traffic can advance
        // between them.
        let rows = |skipped: usize, bytes: usize, size: usize| {
            let repeats =
                Repeats::new(&[&[Loop { size, from: bytes, to: bytes }.signed()], loops].concat());
            new(Skipped::along(joined[0], skipped), Body::Row(bytes, repeats))
        };
        let (units, rest) = (row / UNIT_BYTES, row % UNIT_BYTES);
        let whole_units = (units > 0).then(|| rows(0, UNIT_BYTES, units));
        whole_units.into_iter().chain((rest > 0).then(|| rows(row - rest, rest, 1))).collect()
    }

    /// As [`Self::plan`], for 4-bit elements that stay two to a byte, in loops that [`has_squares`]
    /// accepts. The elements are read from the range `bytes` of the workspace, and the moves
    /// overwrite that range too.
    pub fn plan_nibbles(simd: Simd, bytes: Range<usize>, to: usize, loops: &[Loop]) -> Vec<Self> {
        let (squares, loops) = Squares::new(loops);
        let first = Self {
            reads: Area::Workspace,
            starts: Pair { from: bytes.start, to: bytes.start },
            reach: Pair { from: bytes.end, to: bytes.end },
            count: squares.repeats.len(),
            per_unit: (UNIT_BYTES / squares.bytes()).max(1),
            body: Body::Squares(squares),
        };
        let from = Address::in_workspace(bytes.start);
        [first].into_iter().chain(Self::plan(simd, from, to, &loops, 1)).collect()
    }

    /// How many units of work it is.
    #[inline]
    pub fn units(&self) -> usize {
        self.count.div_ceil(self.per_unit)
    }

    /// How many bytes the source must have. It is 0 if this reads the workspace.
    pub fn source_reach(&self) -> usize {
        match self.reads {
            Area::Source => self.reach.from,
            Area::Workspace => 0,
        }
    }

    /// Runs this range of its units of work. The workspace must start on a cache line.
    ///
    /// # Safety
    ///
    /// The elements that it reads do not overlap those that it writes, and no two elements are
    /// written to the same place.
    pub unsafe fn run(&self, simd: Simd, source: &[u8], workspace: &mut [u8], units: Range<usize>) {
        let (written, written_len) = (workspace.as_mut_ptr(), workspace.len());
        let (read, read_len) = match self.reads {
            Area::Source => (source.as_ptr(), source.len()),
            Area::Workspace => (written.cast_const(), written_len),
        };
        let fits = self.reach.from <= read_len && self.reach.to <= written_len;
        assert!(fits, "a move stays in its memories");
        let (from, to) =
            (read.wrapping_add(self.starts.from), written.wrapping_add(self.starts.to));
        let range = units.start * self.per_unit..self.count.min(units.end * self.per_unit);
        match &self.body {
            Body::Row(bytes, repeats) => {
                simd.run(Bodies { body: (*bytes, repeats), from, to, range })
            }
            Body::Shuffle(shuffle, repeats) => {
                simd.shuffle(Bodies { body: (shuffle, repeats), from, to, range })
            }
            Body::Transpose(body) => simd.run(Bodies { body, from, to, range }),
            Body::Interleave(body) => simd.run(Bodies { body, from, to, range }),
            Body::Squares(body) => simd.run(Bodies { body, from, to, range }),
        }
    }

    /// The name of its body, for the description of a schedule.
    pub fn name(&self) -> &'static str {
        match self.body {
            Body::Row(..) => "rows",
            Body::Shuffle(..) => "shuffle",
            Body::Transpose(_) => "transpose",
            Body::Interleave(_) => "interleave",
            Body::Squares(_) => "squares",
        }
    }
}

/// The kernel that runs a move's body for a range of its repeats. Whoever makes one has checked
/// that every access of the body is in bounds.
struct Bodies<Body> {
    body: Body,
    from: *const u8,
    to: *mut u8,
    range: Range<usize>,
}

impl Kernel for Bodies<(usize, &Repeats)> {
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

impl ShuffleKernel for Bodies<(&Shuffle, &Repeats)> {
    #[inline(always)]
    fn run<S: Shuffler>(self, shuffler: S) {
        let Self { body: (shuffle, repeats), from, to, range } = self;
        // SAFETY: the checked reach includes the one vector that a shuffle may access past its
        // elements, and `to` is at the offset in the workspace for which its stores were aligned.
        unsafe { shuffle.run(shuffler, repeats, range, from, to) }
    }
}

impl Kernel for Bodies<&Transpose> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, _: I) {
        // SAFETY: its loops and its overreach are within the reach, and a value of `I` exists only
        // if the processor has those instructions.
        unsafe { self.body.run::<I>(self.range, self.from, self.to) }
    }
}

impl Kernel for Bodies<&Interleave> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, _: I) {
        // SAFETY: its loops and a lane more are within the reach, and `I` proves the instructions.
        unsafe { self.body.run::<I>(self.range, self.from, self.to) }
    }
}

impl Kernel for Bodies<&Squares> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, _: I) {
        // SAFETY: the array is within the reach, and each of its elements has a place of its own.
        unsafe { self.body.run(self.range, self.to) }
    }
}
