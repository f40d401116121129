//! Chooses how many iterations of each shared loop a box takes, so that it has long runs on both
//! sides.
//!
//! A *run* is some elements that lie next to each other in a tensor. The two *sides* are the source
//! and the destination.
//!
//! A box's *counts* are its numbers of iterations of each shared loop. They have nothing to do with
//! the kind of lookup that is called a count.

use std::sync::LazyLock;

use restride_cpu_kernels::moves::Loops;
use restride_cpu_kernels::{LINE, Loop, element_bytes};
use restride_plan::{Operand, Piece, Work};
use smallvec::SmallVec;

use super::Volume;
use super::cache::{CACHE_BYTES, ROOMY_CACHE_BYTES};
use super::nest::{AxisLoop, Few, Nest, Outline, guide, source};

/// Longer runs than this are no faster.
const LONG_RUN_BYTES: i64 = 4096;
/// Shorter runs than this cost more than a box that overflows the cache.
const SHORT_RUN_BYTES: i64 = 256;
/// A smaller box than this spends too much of its time on getting started.
const LEAST_BOX_BYTES: i64 = 32 << 10;
/// This replaces [`LEAST_BOX_BYTES`] in three cases. A gather or a scatter starts its prefetches
/// afresh in each box. A search starts many steps for each candidate. And larger boxes save time
/// if the stage is large, or if the region still has [`ENOUGH_BOXES`] of this size.
const LEAST_LONG_BOX_BYTES: i64 = 128 << 10;
/// This many boxes keep all cores busy until a stage is nearly done.
static ENOUGH_BOXES: LazyLock<i64> =
    LazyLock::new(|| 8 * std::thread::available_parallelism().map_or(1, usize::from) as i64);

/// A box of a reduce should have this many points of each of its groups.
const LEAST_REDUCED_POINTS: i64 = 128;

/// How a region's shared loops are divided into boxes.
#[derive(Clone, Debug)]
pub(crate) struct Tiling {
    /// The shared loops. From one box to the next, the first one advances fastest.
    pub(crate) shared: Few<AxisLoop>,
    /// How many iterations of each shared loop a *full* box takes. The last box along a loop may
    /// have fewer.
    pub(crate) counts: Few<i64>,
}

/// A box's *share* of one shared loop: the `count` iterations from `first` on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Share {
    pub(crate) first: i64,
    pub(crate) count: i64,
}

/// A box's share of each shared loop. It has room for any rank, so that an execution allocates
/// nothing.
pub(crate) type Shares = SmallVec<[Share; 24]>;

/// The loops of a nest in a full box: its own, and then the shared ones.
#[derive(Clone, Debug, Default)]
pub(crate) struct BoxLoops {
    pub(crate) extents: Few<Extent>,
    /// How many of them are the nest's own.
    pub(crate) own: usize,
}

/// How many iterations of a loop a full box has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub(crate) size: usize,
    /// Whether those are all of the loop's iterations, so that no box has fewer.
    pub(crate) is_whole: bool,
}

impl BoxLoops {
    pub(crate) fn sizes(&self) -> impl Iterator<Item = usize> + Clone {
        self.extents.iter().map(|extent| extent.size)
    }

    /// These loops, with a stride in each of two arrays.
    pub(crate) fn between(&self, from: &[usize], to: &[usize]) -> Loops {
        self.sizes()
            .zip(from.iter().zip(to))
            .map(|(size, (&from, &to))| Loop { size, from, to })
            .collect()
    }
}

/// The loops of the source or of the destination, the finest first.
struct Side {
    element_bits: i64,
    loops: Few<SideLoop>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SideLoop {
    stride_bits: i64,
    size: i64,
    /// Its position among the shared loops, if it is one of them.
    shared: Option<usize>,
}

/// A box's run on one side. It would be longer if the box had more iterations of the shared loop at
/// the position `shared`.
#[derive(Clone, Copy)]
struct GrowableRun {
    bytes: i64,
    shared: usize,
}

impl Side {
    fn new(nest: &Nest, operand: &Operand, shared: &[AxisLoop]) -> Self {
        let element_bits = i64::from(operand.data_type.bits());
        let each = nest.loops.iter().chain(shared).enumerate().map(|(at, along)| SideLoop {
            stride_bits: nest.stride(&operand.mapping, along).abs().saturating_mul(element_bits),
            size: along.size,
            shared: at.checked_sub(nest.loops.len()),
        });
        let mut loops: Few<_> = each.filter(|own| own.stride_bits != 0).collect();
        loops.sort_unstable();
        Self { element_bits, loops }
    }

    /// This side's run in a box with these counts. None if no larger box would have a longer run.
    /// Gaps of up to a cache line do not end a run.
    fn run(&self, counts: &[i64]) -> Option<GrowableRun> {
        let mut run_bits = self.element_bits;
        for &SideLoop { stride_bits, size, shared } in &self.loops {
            if stride_bits > run_bits + 8 * LINE as i64 {
                break;
            }
            match shared.filter(|&at| counts[at] < size) {
                Some(at) => {
                    return Some(GrowableRun { bytes: stride_bits * counts[at] / 8, shared: at });
                }
                None => run_bits = stride_bits.saturating_mul(size),
            }
        }
        None
    }
}

/// How many bytes of its source and its destination a box may have.
#[derive(Clone, Copy)]
struct Limits {
    /// No box grows to more than this.
    most: i64,
    /// A box with more would not stay in the cache while it is worked on.
    cached: i64,
    /// A box with fewer should grow.
    least: i64,
}

impl Tiling {
    /// Boxes whose source and destination together have up to `most_bytes`. A box has more only if
    /// its own loops, or the points that it must take of each group, already need more.
    pub(crate) fn new(
        pieces: &[Piece],
        outline: &Outline,
        volume: Volume,
        most_bytes: i64,
    ) -> Self {
        // The tiling is chosen for the first target and the largest cell alone, and the others
        // follow it.
        let (target, cell) =
            (&outline.targets[0].bounds, outline.cells().max_by_key(|cell| cell.points()));
        let (dst, mut shared) = (guide(&pieces[target.piece]), outline.shared.clone());
        let looks_up = |operand: &Operand| operand.mapping.axes.iter().any(|own| own.is_looked_up);
        let is_indexed =
            looks_up(dst) || cell.is_some_and(|cell| looks_up(source(&pieces[cell.piece])));
        // A box is *revisited* if the work on it comes back to the same part of its data, so that
        // all of it should stay in the cache. Two kinds of box are revisited:
        // - A transpose goes over its whole box several times.
        // - A plain permutation of rows copies the rows in the destination's order. Rows that are
        //   neighbours in the source are then read at different times, so it comes back to each
        //   part of its source. That does not apply if an index picks the rows.
        //
        // Any other box needs only a little of its data in the cache at a time.
        let revisits = cell.is_some_and(|cell| {
            let (piece, is_alone) = (&pieces[cell.piece], outline.cells().count() == 1);
            cell.transposes(piece, &shared)
                || is_alone && !is_indexed && cell.copies_runs(piece, &shared)
        });
        // A box that is revisited counts on at most half of a roomy cache, because even such a
        // cache may be shared with another thread.
        let cache =
            if revisits { CACHE_BYTES.min(ROOMY_CACHE_BYTES / 2) } else { ROOMY_CACHE_BYTES };
        let searches = (cell.and_then(|cell| pieces[cell.piece].work.grouping()))
            .is_some_and(|grouping| grouping.trials.is_some());
        let bytes_per_point = bytes_per_shared_point(pieces, outline);
        let bytes = shared.iter().fold(bytes_per_point, |bytes, along| bytes * along.size);
        let has_enough = volume == Volume::Large || bytes >= *ENOUGH_BOXES * LEAST_LONG_BOX_BYTES;
        let least = if is_indexed || searches || has_enough {
            LEAST_LONG_BOX_BYTES
        } else {
            LEAST_BOX_BYTES
        };
        let limits =
            Limits { most: most_bytes, cached: most_bytes * cache / ROOMY_CACHE_BYTES, least };

        shared.sort_by_key(|along| target.stride(&dst.mapping, along).abs());
        // A box that was shrunk to fit the cache has short runs. Its loads gain most if the next
        // box continues those runs, so the boxes follow the source's order.
        if let Some(cell) = cell.filter(|_| limits.cached < limits.most) {
            shared.sort_by_key(|along| {
                cell.stride(&source(&pieces[cell.piece]).mapping, along).abs()
            });
        }
        let mut sides: Few<Side> = smallvec::smallvec![Side::new(target, dst, &shared)];
        sides.extend(cell.map(|cell| Side::new(cell, source(&pieces[cell.piece]), &shared)));

        let mut counts: Few<i64> = smallvec::smallvec![1; shared.len()];
        // A box that finds inputs must hold whole groups.
        if let Some(cell) = cell
            && let Some(in_group) = cell.loops_in_group(&pieces[cell.piece], &shared)
        {
            for at in (0..shared.len()).filter(|at| in_group[cell.loops.len() + at]) {
                counts[at] = shared[at].size;
            }
        }
        // Each result of a reduce is combined into its accumulator separately, which is slow. So a
        // box should have many points for each result.
        if let Some(cell) = cell.filter(|cell| matches!(*pieces[cell.piece].work, Work::Reduce(_)))
        {
            let in_group =
                |along: &AxisLoop| cell.stride(&pieces[cell.piece].dst.mapping, along) == 0;
            let own_points: i64 =
                cell.loops.iter().filter(|own| in_group(own)).map(|own| own.size).product();
            let mut wanted = LEAST_REDUCED_POINTS.min(most_bytes / LINE as i64) / own_points;
            for (count, along) in
                counts.iter_mut().zip(&shared).filter(|(_, along)| in_group(along))
            {
                *count = wanted.clamp(1, along.size);
                wanted /= *count;
            }
        }
        let mut tiling = Self { shared, counts };
        tiling.grow(&sides, bytes_per_point, limits);
        tiling.even_out(&sides);
        tiling
    }

    /// Grows the box, one loop at a time. It first lengthens the shorter side's run until the runs
    /// are long, and then goes on until the box has the least size in `limits`. It stops earlier if
    /// the box would exceed those limits, or if it already has all iterations of every loop.
    fn grow(&mut self, sides: &[Side], bytes_per_point: i64, limits: Limits) {
        let Self { shared, counts } = self;
        loop {
            let box_bytes = bytes_per_point * counts.iter().product::<i64>();
            let shortest =
                sides.iter().filter_map(|side| side.run(counts)).min_by_key(|run| run.bytes);
            // While its runs are short, a box may grow even if it then overflows the cache.
            let most = match shortest.map(|run| run.bytes) {
                Some(..SHORT_RUN_BYTES) => limits.most,
                Some(bytes) if bytes < LONG_RUN_BYTES / 2 => limits.cached,
                _ => limits.cached.max(limits.least).min(limits.most),
            };
            let for_runs = shortest.filter(|run| run.bytes < LONG_RUN_BYTES).map(|run| run.shared);
            let unfinished = (0..shared.len()).find(|&at| counts[at] < shared[at].size);
            let for_size = unfinished.filter(|_| box_bytes < limits.least);
            let Some(at) = for_runs.or(for_size) else { return };
            // The count usually doubles. But if the box already has a third of the loop or more, it
            // takes the whole loop if that fits, since the runs may then join into longer ones.
            let grown = [shared[at].size, 2 * counts[at]].into_iter().find(|&grown| {
                grown <= shared[at].size.min(3 * counts[at])
                    && box_bytes / counts[at] * grown <= most
            });
            let Some(grown) = grown else { return };
            counts[at] = grown;
        }
    }

    /// Shrinks the boxes without adding to their number, so that the last box along each loop is
    /// nearly full too. A count shrinks only to a number of iterations that makes whole cache
    /// lines.
    fn even_out(&mut self, sides: &[Side]) {
        for (at, (count, along)) in self.counts.iter_mut().zip(&self.shared).enumerate() {
            let loops =
                sides.iter().flat_map(|side| &side.loops).filter(|own| own.shared == Some(at));
            let iterations_in_a_line =
                |own: &SideLoop| (8 * LINE as u64) >> own.stride_bits.trailing_zeros().min(9);
            let granule = loops.map(iterations_in_a_line).max().unwrap_or(1);
            let boxes = (along.size as u64).div_ceil(*count as u64);
            *count =
                (*count).min((along.size as u64).div_ceil(boxes).next_multiple_of(granule) as i64);
        }
    }

    /// False if holding whole groups leaves a box with runs of less than a cache line, as when each
    /// group is a column and only a few columns fit. It is then faster to find the inputs in a
    /// stage of their own, although that reads the source once more.
    pub(super) fn suits_groups(&self, pieces: &[Piece], outline: &Outline) -> bool {
        outline.cells().filter(|cell| pieces[cell.piece].work.grouping().is_some()).all(|cell| {
            [source(&pieces[cell.piece]), &pieces[cell.piece].dst].into_iter().all(|operand| {
                let run = Side::new(cell, operand, &self.shared).run(&self.counts);
                run.is_none_or(|run| run.bytes >= LINE as i64)
            })
        })
    }

    pub(crate) fn box_loops(&self, nest: &Nest) -> BoxLoops {
        let own =
            nest.loops.iter().map(|along| Extent { size: along.size as usize, is_whole: true });
        let shared = self.shared.iter().zip(&self.counts);
        let shared = shared
            .map(|(along, &count)| Extent { size: count as usize, is_whole: count == along.size });
        BoxLoops { extents: own.chain(shared).collect(), own: nest.loops.len() }
    }

    /// For each size that a box can have, a tiling whose full box has that size. The first of them
    /// is this tiling itself.
    pub(crate) fn of_each_size(&self) -> impl Iterator<Item = Self> {
        let rest = |at: usize| self.shared[at].size % self.counts[at];
        let ragged: Few<usize> = (0..self.shared.len()).filter(|&at| rest(at) > 0).collect();
        (0..1usize << ragged.len()).map(move |subset| {
            let mut own = self.clone();
            for bit in (0..ragged.len()).filter(|bit| subset >> bit & 1 == 1) {
                own.counts[ragged[bit]] = rest(ragged[bit]);
            }
            own
        })
    }

    /// The shared loops of which a box has more than one iteration.
    pub(crate) fn iterated(&self) -> Few<AxisLoop> {
        (0..self.shared.len()).filter(|&at| self.counts[at] > 1).map(|at| self.shared[at]).collect()
    }

    pub(crate) fn boxes(&self) -> usize {
        let each = self.shared.iter().zip(&self.counts);
        each.map(|(along, &count)| (along.size as usize).div_ceil(count as usize)).product()
    }
}

/// The bytes of all targets and of all cells' sources, at one point of the shared loops.
fn bytes_per_shared_point(pieces: &[Piece], outline: &Outline) -> i64 {
    let bytes = |nest: &Nest, side: fn(&Piece) -> &Operand| {
        nest.points() * element_bytes(side(&pieces[nest.piece]).data_type) as i64
    };
    let of_targets = outline.targets.iter().map(|target| bytes(&target.bounds, guide));
    outline.cells().map(|cell| bytes(cell, source)).chain(of_targets).sum()
}
