//! Shuffles bytes from one tensor straight into another.
//!
//! A shuffle within the workspace keeps the [picks](Pick) of one store in registers, and goes over
//! all its tiles once for each store. A *straight* shuffle reads the picks from a table instead. So
//! it can write its vectors in the order of their addresses, as streamed stores need.

use bytemuck::Zeroable;

use super::{MOST_PICKS, Shuffle};
use crate::moves::repeats::{offsets, signed_offsets};
use crate::moves::{Prefetches, forward, in_bytes, signed};
use crate::simd::{LINE, Lanes, Pick, ShuffleKernel, Shuffler, Simd};
use crate::{Loop, Pair, Stores};

/// A table with more picks than this would not stay in the fastest cache beside the source.
const MOST_PICKS_IN_A_TILE: usize = 256;

/// A vector is stored only after this many later ones have been loaded. A processor makes a load
/// wait for an earlier store whose address has the same low bits. If both tensors start at the same
/// offset in a page, the loads for the next vectors would otherwise all wait in that way.
const LAG: usize = 4;

/// A planned shuffle, each of whose runs in the destination is whole cache lines.
#[derive(Debug)]
pub struct StraightShuffle {
    /// The picks of each vector of a tile. All vectors have equally many, of which some may pick
    /// nothing.
    picks: Vec<Pick>,
    picks_in_a_vector: usize,
    /// The loop over the tiles of one run, in bytes.
    tiles: Loop,
    /// Where each run starts, in bytes.
    runs: Vec<Pair<u32>>,
}

impl StraightShuffle {
    /// How many bytes it may read past its last element.
    pub const OVERREACH: usize = LINE;

    /// The shuffle for loops whose strides count elements. It is None unless two conditions hold.
    /// Each vector of the destination must come from only a few vectors of the source. And every
    /// run in the destination must be whole cache lines, provided that the first run starts on a
    /// cache line.
    pub fn new(simd: Simd, loops: &[Loop], element_bytes: usize) -> Option<Self> {
        let joined = forward(&in_bytes(&signed(loops), element_bytes))?;
        let sizes = simd.shuffle_sizes().filter(|sizes| joined[0].size < sizes.input)?;
        // A tile has the finest loops whole, and as many iterations of the next loop as fill whole
        // vectors.
        let last = joined.iter().position(|own| (own.size * own.to).is_multiple_of(LINE))?;
        let (whole, cut, others) = (&joined[..last], joined[last], &joined[last + 1..]);
        let iterations = (sizes.output >> cut.to.trailing_zeros().min(sizes.output.ilog2())).max(1);
        let is_dense =
            joined[..=last].windows(2).all(|pair| pair[0].size * pair[0].to == pair[1].to);
        let vectors = iterations * cut.to / sizes.output;
        if !is_dense
            || vectors > MOST_PICKS_IN_A_TILE
            || others.iter().any(|own| !own.to.is_multiple_of(LINE))
        {
            return None;
        }

        let tile = signed(&[whole, &[Loop { size: iterations, ..cut }]].concat());
        let Shuffle { stores, .. } = Shuffle::new(signed_offsets(&tile), sizes, 0, sizes.output);
        let picks_in_a_vector = stores.iter().map(|store| store.picks.len()).max()?;
        // A straight shuffle writes each vector with a single store. If there are more stores than
        // vectors, some vector needs more than `MOST_PICKS` picks and has been split among several
        // stores.
        if stores.len() > vectors || vectors * picks_in_a_vector > MOST_PICKS_IN_A_TILE {
            return None;
        }
        let mut picks = Vec::with_capacity(vectors * picks_in_a_vector);
        for (at, store) in stores.into_iter().enumerate() {
            picks.extend(store.picks);
            picks.resize((at + 1) * picks_in_a_vector, Pick::of_nothing(0));
        }
        let tiles = Loop {
            size: cut.size / iterations,
            from: cut.from * iterations,
            to: cut.to * iterations,
        };
        Some(Self { picks, picks_in_a_vector, tiles, runs: offsets(others) })
    }

    /// Does the whole shuffle, and prefetches meanwhile.
    ///
    /// # Safety
    ///
    /// It was planned for `simd`. The addresses are valid for its loops, and the source can be read
    /// for [`Self::OVERREACH`] more bytes. No other thread stores to any of those bytes of the
    /// source, gaps included, or accesses the elements that the shuffle writes. With streamed
    /// stores, the destination starts on a cache line.
    pub unsafe fn run_all(
        &self,
        simd: Simd,
        starts: Pair<*mut u8>,
        stores: Stores,
        prefetches: Prefetches<'_>,
    ) {
        simd.shuffle(Running { shuffle: self, starts, stores, prefetches })
    }
}

/// The kernel of [`StraightShuffle::run_all`], and only that function creates it.
struct Running<'a> {
    shuffle: &'a StraightShuffle,
    starts: Pair<*mut u8>,
    stores: Stores,
    prefetches: Prefetches<'a>,
}

impl ShuffleKernel for Running<'_> {
    #[inline(always)]
    fn run<S: Shuffler>(self, shuffler: S) {
        const { assert!(MOST_PICKS == 8) };
        match self.shuffle.picks_in_a_vector {
            1 => self.with_picks::<S, 1>(shuffler),
            2 => self.with_picks::<S, 2>(shuffler),
            3 => self.with_picks::<S, 3>(shuffler),
            4 => self.with_picks::<S, 4>(shuffler),
            5 => self.with_picks::<S, 5>(shuffler),
            6 => self.with_picks::<S, 6>(shuffler),
            7 => self.with_picks::<S, 7>(shuffler),
            _ => self.with_picks::<S, 8>(shuffler),
        }
    }
}

impl Running<'_> {
    #[inline(always)]
    fn with_picks<S: Shuffler, const N: usize>(self, shuffler: S) {
        let Self {
            shuffle: StraightShuffle { picks, tiles, runs, .. },
            starts,
            stores,
            prefetches,
        } = self;
        let (vectors, mut lines) = (picks.as_chunks::<N>().0, prefetches.lines.iter());
        let width = size_of::<S::Vector>();
        // SAFETY: `to` is within a run, which the caller of `run_all` vouches for and has aligned.
        let store = |vector: S::Vector, to: *mut u8| unsafe {
            match stores {
                Stores::Streamed => vector.stream(to),
                Stores::Cached => to.cast::<S::Vector>().write_unaligned(vector),
            }
        };
        for run in runs {
            let mut from = starts.from.wrapping_add(run.from as usize);
            let to = starts.to.wrapping_add(run.to as usize);
            let (mut waiting, mut count) = ([S::Vector::zeroed(); LAG], 0);
            for _ in 0..tiles.size {
                for picks in vectors {
                    // One line is prefetched for each line that is stored. That covers about all of
                    // the next shuffle's source, which has about as many lines as a destination.
                    if count % (LINE / width) == 0
                        && let Some(&line) = lines.next()
                    {
                        shuffler.prefetch_source(prefetches.start.wrapping_add(line as usize));
                    }
                    // SAFETY: each pick starts at an element, and the caller of `run_all` vouches
                    // for a vector more.
                    let latest = unsafe { shuffler.picked(picks, from) };
                    let [oldest, second, third, fourth] = waiting;
                    if count >= LAG {
                        store(oldest, to.wrapping_add((count - LAG) * width));
                    }
                    (waiting, count) = ([second, third, fourth, latest], count + 1);
                }
                from = from.wrapping_add(tiles.from);
            }
            for (vector, behind) in
                waiting.into_iter().zip((1..=LAG).rev()).filter(|own| own.1 <= count)
            {
                store(vector, to.wrapping_add((count - behind) * width));
            }
        }
    }
}
