//! Chooses how much of each shared loop a box takes, for long runs in memory on both sides.

use restride_plan::{Operand, Plan};

use super::cache::CACHE_BYTES;
use super::group_loops;
use super::{Dim, Few, Nest, Outline, element_bytes};
use crate::simd::LINE;

/// Longer runs than this are no faster.
const LONG_RUN_BYTES: i64 = 4096;
/// Shorter runs than this cost more than a box that overflows the cache.
const SHORT_RUN_BYTES: i64 = 256;
/// The cache that the largest boxes need. A thread has two, and their sources pass through it too.
const ROOMY_CACHE_BYTES: i64 = 2 << 20;
/// A smaller box than this spends too long starting.
const LEAST_BOX_BYTES: i64 = 32 << 10;

/// A region's shared loops, in the order in which its boxes count them.
#[derive(Clone, Debug)]
pub(crate) struct Tiling {
    pub(crate) dims: Few<Dim>,
    /// How many values of each a box takes. The last box may have fewer.
    pub(crate) counts: Few<i64>,
}

/// An operand's loops from the finest on: the stride in bits, the size, and which shared one it is.
struct Side {
    bits: i64,
    loops: Few<(i64, i64, Option<usize>)>,
}

impl Side {
    fn new(nest: &Nest, operand: &Operand, shared: &[Dim]) -> Self {
        let bits = i64::from(operand.data_type.bits());
        let dims = nest.dims.iter().chain(shared).zip(nest.strides(&operand.mapping, shared));
        let each = dims.enumerate().map(|(at, (dim, stride))| {
            (stride.abs().saturating_mul(bits), dim.size, at.checked_sub(nest.dims.len()))
        });
        let mut loops: Few<_> = each.filter(|x| x.0 != 0).collect();
        loops.sort_unstable();
        Self { bits, loops }
    }

    /// The bytes of a box's runs, and the shared loop that would make them longer.
    fn run(&self, counts: &[i64]) -> Option<(i64, usize)> {
        let mut run = self.bits;
        for &(stride, size, shared) in self.loops.iter() {
            if stride > run + 8 * LINE as i64 {
                break;
            }
            match shared.filter(|&at| counts[at] < size) {
                Some(at) => return Some((stride * counts[at] / 8, at)),
                None => run = stride.saturating_mul(size),
            }
        }
        None
    }
}

impl Tiling {
    /// Boxes whose source and destination together have up to `most` bytes.
    pub(crate) fn new(plan: &Plan, outline: &Outline, most: i64) -> Self {
        let (pieces, target) = (plan.pieces(), &outline.targets[0].whole);
        let cells = outline.targets.iter().flat_map(|target| &target.cells);
        let mut dims = outline.shared.clone();
        let src = cells.clone().max_by_key(|cell| cell.points());
        // A transpose goes over all of its box several times, and a lone copy comes back to each of
        // its source's rows. Other work goes over a little at once.
        let is_lone = cells.clone().count() == 1;
        let returns =
            |cell: &Nest| cell.transposes(plan, &dims) || is_lone && cell.copies_runs(plan, &dims);
        let cached = match src.is_some_and(returns) {
            true => most * CACHE_BYTES.min(ROOMY_CACHE_BYTES) / ROOMY_CACHE_BYTES,
            false => most,
        };
        let mut follow = |nest: &Nest, operand: &Operand| {
            dims.sort_by_key(|dim| nest.strides(&operand.mapping, &[*dim]).last().map(|x| x.abs()))
        };
        follow(target, &pieces[target.piece].dst);
        // Boxes that were shrunk have short runs, and loads gain most if the next box continues them.
        if let Some(cell) = src.filter(|_| cached < most) {
            follow(cell, &pieces[cell.piece].inputs[0]);
        }
        let whole = src.filter(|cell| !pieces[cell.piece].merges()).and_then(|cell| {
            Some(group_loops(&pieces[cell.piece], cell, &dims)?[cell.dims.len()..].to_vec())
        });
        let src = src.map(|cell| Side::new(cell, &pieces[cell.piece].inputs[0], &dims));
        let sides: Few<_> =
            [Side::new(target, &pieces[target.piece].dst, &dims)].into_iter().chain(src).collect();
        let bytes = |nest: &Nest, operand: &Operand| {
            nest.points() * element_bytes(operand.data_type) as i64
        };
        let stored = outline.targets.iter().map(|x| bytes(&x.whole, &pieces[x.whole.piece].dst));
        let point_bytes: i64 =
            cells.map(|cell| bytes(cell, &pieces[cell.piece].inputs[0])).chain(stored).sum();

        // A box that finds parameters holds whole groups.
        let least =
            |at: usize| if whole.as_ref().is_some_and(|x| x[at]) { dims[at].size } else { 1 };
        let mut counts: Few<i64> = (0..dims.len()).map(least).collect();
        loop {
            let box_bytes = point_bytes * counts.iter().product::<i64>();
            let shortest =
                sides.iter().filter_map(|side| side.run(&counts)).min_by_key(|run| run.0);
            // Only short runs are worth a box that crowds the cache.
            let most = match shortest {
                Some((..SHORT_RUN_BYTES, _)) => most,
                Some((run, _)) if run < LONG_RUN_BYTES / 2 => cached,
                _ => cached / 2,
            };
            let filler = || {
                (0..dims.len())
                    .find(|&at| counts[at] < dims[at].size)
                    .filter(|_| box_bytes < LEAST_BOX_BYTES)
            };
            let Some(at) =
                shortest.filter(|run| run.0 < LONG_RUN_BYTES).map(|run| run.1).or_else(filler)
            else {
                break;
            };
            // A loop that is nearly done is taken whole, since that joins its runs.
            let grown = [dims[at].size, 2 * counts[at]].into_iter().find(|&grown| {
                grown <= dims[at].size.min(3 * counts[at]) && box_bytes / counts[at] * grown <= most
            });
            let Some(grown) = grown else { break };
            counts[at] = grown;
        }
        // Equal shares waste the least, as long as they are whole lines.
        for (at, (count, dim)) in counts.iter_mut().zip(&dims).enumerate() {
            let own = sides.iter().flat_map(|side| &side.loops).filter(|x| x.2 == Some(at));
            let per_line =
                own.map(|x| (8 * LINE as u64) >> x.0.trailing_zeros().min(9)).max().unwrap_or(1);
            let share = (dim.size as u64).div_ceil((dim.size as u64).div_ceil(*count as u64));
            *count = (*count).min(share.next_multiple_of(per_line) as i64);
        }
        Self { dims, counts }
    }

    /// The size of a nest's loops and the shared ones in a box, and whether that is all of each.
    pub(crate) fn sizes(&self, nest: &Nest) -> Few<(usize, bool)> {
        let shared = self
            .counts
            .iter()
            .zip(&self.dims)
            .map(|(&count, dim)| (count as usize, count == dim.size));
        nest.dims.iter().map(|dim| (dim.size as usize, true)).chain(shared).collect()
    }

    /// A tiling for each size that its boxes have, the full one first.
    pub(crate) fn of_each_size(&self) -> impl Iterator<Item = Self> {
        let rests = self.dims.iter().zip(&self.counts).map(|(dim, count)| dim.size % count);
        let rests: Few<(usize, i64)> = rests.enumerate().filter(|rest| rest.1 > 0).collect();
        (0..1usize << rests.len()).map(move |choice| {
            let mut own = self.clone();
            for (_, &(at, rest)) in rests.iter().enumerate().filter(|x| choice >> x.0 & 1 == 1) {
                own.counts[at] = rest;
            }
            own
        })
    }

    /// The loops of which a box has several values.
    pub(crate) fn stepping(&self) -> Few<Dim> {
        self.dims.iter().zip(&self.counts).filter(|x| *x.1 > 1).map(|x| *x.0).collect()
    }

    pub(crate) fn boxes(&self) -> usize {
        let each = self.dims.iter().zip(&self.counts);
        each.map(|(dim, &count)| (dim.size as usize).div_ceil(count as usize)).product()
    }

    /// The first value and the number of values that a box has of each loop.
    #[inline(always)]
    pub(crate) fn find_ranges(&self, mut index: usize, ranges: &mut Ranges) {
        ranges.clear();
        for (dim, &count) in self.dims.iter().zip(&self.counts) {
            let mut first = 0;
            if index > 0 && count < dim.size {
                let along = (dim.size as usize).div_ceil(count as usize);
                (first, index) = ((index % along) as i64 * count, index / along);
            }
            ranges.push((first, count.min(dim.size - first)));
        }
    }
}

/// Room for the loops of any rank, so that a run allocates nothing.
pub(crate) type Ranges = smallvec::SmallVec<[(i64, i64); 24]>;
