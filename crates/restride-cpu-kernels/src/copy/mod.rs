//! Copies runs of bytes between tensors and a workspace.
//!
//! A *run* is some elements that lie next to each other on both sides. Long runs are cut, and short
//! ones are put together, into *bursts* of about 1 KiB, so that [`Traffic`] can spread them over
//! the time that a thread computes.

mod burst;
mod listed;
mod traffic;

pub(crate) use self::burst::copy_in;
use self::burst::{BURST_BYTES, Burst, Kind};
pub use self::listed::ListedRuns;
pub use self::traffic::{Queue, Traffic};
use crate::simd::{Isa, Kernel, LINE};
use crate::{Pair, SharedBytes, Simd, Stores};

/// Runs of equal length at equal distances.
#[derive(Clone, Copy, Debug)]
pub struct Runs<'a> {
    /// The memories that they lie in.
    pub memories: Pair<SharedBytes<'a>>,
    /// Where the first run starts.
    pub starts: Pair<i64>,
    /// The distance from the start of one run to that of the next.
    pub strides: Pair<i64>,
    /// How many runs there are.
    pub count: i64,
    /// The length of each.
    pub len: i64,
    /// What the starts, the strides and the length count.
    pub measure: Measure,
    /// Which side is a tensor.
    pub direction: Direction,
}

/// What the starts, the strides and the length of some [`Runs`] count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// Bytes.
    Byte,
    /// Elements of 4 bits. A tensor has two of them in a byte, and a workspace gives each its own
    /// byte.
    Nibble,
}

/// Which side of a copy is a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// It goes from a tensor to the workspace.
    Load,
    /// It goes from the workspace to a tensor.
    Store,
    /// It goes from one tensor to another, in whole bytes.
    Direct,
}

/// The most bursts that `count` runs of `bytes` can become.
pub fn most_bursts(count: usize, bytes: usize, measure: Measure) -> usize {
    match measure {
        _ if bytes > BURST_BYTES => count * (bytes.div_ceil(BURST_BYTES) + 1),
        Measure::Nibble => count,
        Measure::Byte => count.div_ceil(runs_in_burst(bytes, BURST_BYTES)),
    }
}

/// How many runs of length `len` go in a burst of length `most`, which is a power of two. Each run
/// counts as the next power of two, and as at least a cache line.
#[inline(always)]
fn runs_in_burst(len: usize, most: usize) -> usize {
    (most >> len.next_power_of_two().max(LINE).ilog2()).min(u16::MAX.into())
}

impl Runs<'_> {
    /// Copies the runs at once and without prefetches. That suits tensors that are in the caches,
    /// and long runs. Streamed stores need a [fence](Simd::fence) before anything else accesses
    /// their bytes.
    ///
    /// # Safety
    ///
    /// No other thread stores to the elements that this reads, or accesses those that it writes.
    /// No element is both read and written.
    pub unsafe fn copy(&self, simd: Simd, stores: Stores) {
        simd.run(AtOnce { runs: self, stores })
    }

    /// Checks the bounds, and calls `visit` with each burst. If the runs count bytes, a burst has
    /// at most `most_bytes`. A burst of nibbles always has at most [`BURST_BYTES`] in the tensor.
    #[inline(always)]
    fn each_burst(&self, most_bytes: usize, visit: impl FnMut(Burst)) {
        assert!(
            self.memories.to.is_writable(),
            "an execution checks that its destinations are writable"
        );
        match (self.measure, self.direction) {
            (Measure::Byte, _) => self.cut::<0, 0>(Kind::Bytes, most_bytes, visit),
            (Measure::Nibble, Direction::Load) => {
                self.cut::<1, 0>(Kind::Unpack, 2 * BURST_BYTES, visit)
            }
            (Measure::Nibble, _) => self.cut::<0, 1>(Kind::Pack, 2 * BURST_BYTES, visit),
        }
    }

    /// Calls `visit` with bursts of up to `most` bytes or nibbles, whichever the runs count. `FROM`
    /// or `TO` is 1 if that side has two nibbles in a byte, and else 0.
    #[inline(always)]
    fn cut<const FROM: usize, const TO: usize>(
        &self,
        kind: Kind,
        most: usize,
        mut visit: impl FnMut(Burst),
    ) {
        let Self { memories, starts, strides, count, len, .. } = *self;
        let checked_origin = |memory: SharedBytes<'_>, start: i64, stride: i64, shift: usize| {
            let last = start + (count - 1) * stride;
            let first_byte = start.min(last) >> shift;
            let past = (start.max(last) + len + shift as i64) >> shift;
            memory
                .address(first_byte, (past - first_byte) as usize)
                .wrapping_offset(-first_byte as isize)
        };
        let from_origin = checked_origin(memories.from, starts.from, strides.from, FROM);
        let to_origin = checked_origin(memories.to, starts.to, strides.to, TO);
        let burst = |run: i64, count: i64, skipped: i64, len: i64| {
            let from = starts.from + run * strides.from + skipped;
            let to = starts.to + run * strides.to + skipped;
            Burst {
                from: from_origin.wrapping_offset(from as isize >> FROM),
                to: to_origin.wrapping_offset(to as isize >> TO),
                strides: Pair {
                    from: strides.from as isize >> FROM,
                    to: strides.to as isize >> TO,
                },
                len: len as u32,
                count: count as u16,
                kind,
                starts_in_high_half: from as usize & FROM | to as usize & TO == 1,
            }
        };
        let most = most as i64;
        if len <= most {
            // With an odd stride of nibbles, every other run starts in the high half of a byte.
            let alternates = strides.from as usize & FROM | strides.to as usize & TO == 1;
            let together =
                if alternates { 1 } else { runs_in_burst(len as usize, most as usize) as i64 };
            let mut run = 0;
            while run < count {
                visit(burst(run, together.min(count - run), 0, len));
                run += together;
            }
            return;
        }
        // A long run is cut where its address in the tensor is a multiple of `most`, so that no
        // cache line is in two bursts.
        let (origin, start, stride) = match self.direction {
            Direction::Load => (from_origin, starts.from, strides.from),
            Direction::Store | Direction::Direct => (to_origin, starts.to, strides.to),
        };
        for run in 0..count {
            let address = (origin.addr() << (FROM | TO)) as i64 + start + run * stride;
            let (mut done, mut next) = (0, most - (address & (most - 1)));
            while done < len {
                visit(burst(run, 1, done, next - done));
                (done, next) = (next, len.min(next + most));
            }
        }
    }
}

/// The kernel of [`Runs::copy`].
struct AtOnce<'a, 'b> {
    runs: &'a Runs<'b>,
    stores: Stores,
}

impl Kernel for AtOnce<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<I: Isa>(self, isa: I) {
        self.runs.each_burst(
            1 << 30,
            #[inline(always)]
            // SAFETY: the burst's bounds were checked, and the caller of `copy` rules out races.
            |burst| unsafe { burst.copy(isa, self.stores) },
        )
    }
}

#[test]
fn nibbles_are_loaded_and_stored_from_any_half_of_a_byte() {
    let tensor: Vec<u8> = (0..8000u32).map(|at| (at * 37 + at / 5) as u8).collect();
    let nibble = |bytes: &[u8], at: i64| bytes[at as usize / 2] >> (at % 2 * 4) & 0xf;
    for simd in Simd::available() {
        for [start, stride, len] in [[0, 8, 8], [1, 7, 5], [3, 5001, 4999], [2, 130, 129]] {
            let (mut workspace, mut back) = (vec![0; 3 * len as usize], vec![0xff; tensor.len()]);
            let own = SharedBytes::writing(&mut workspace);
            let load = Runs {
                memories: Pair { from: SharedBytes::reading(&tensor), to: own },
                starts: Pair { from: start, to: 0 },
                strides: Pair { from: stride, to: len },
                count: 3,
                len,
                measure: Measure::Nibble,
                direction: Direction::Load,
            };
            let store = Runs {
                memories: Pair { from: own, to: SharedBytes::writing(&mut back) },
                starts: Pair { from: 0, to: start },
                strides: Pair { from: len, to: stride },
                direction: Direction::Store,
                ..load
            };
            let mut bursts = 0;
            store.each_burst(BURST_BYTES, |_| bursts += 1);
            assert!(bursts <= most_bursts(3, (len as usize).div_ceil(2), Measure::Nibble));
            // SAFETY: there is no other thread.
            [load, store].iter().for_each(|runs| unsafe { runs.copy(simd, Stores::Cached) });
            for at in 0..2 * tensor.len() as i64 {
                let is_in_a_run =
                    (start..start + 3 * stride).contains(&at) && (at - start) % stride < len;
                assert_eq!(nibble(&back, at), if is_in_a_run { nibble(&tensor, at) } else { 0xf });
            }
        }
    }
}
