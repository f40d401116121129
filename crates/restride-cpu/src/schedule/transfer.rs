//! A *transfer* is the load or the store of one image, or a *direct* copy from one tensor to
//! another. Its two *ends* are where it reads and where it writes.

use restride_common::DataType;
use restride_cpu_kernels::copy::{ListedRuns, Measure, most_bursts};
use restride_cpu_kernels::{LINE, Pair};
use restride_plan::{AxisId, BufferId, LookedUp, Operand, Storage};

use super::image::{Gaps, Image};
use super::nest::{Few, Nest};
use super::slices::{Deciding, Slices};
use super::tiling::{BoxLoops, Extent, Share, Tiling};

/// Where a box's elements are at one end of a transfer.
#[derive(Clone, Debug)]
pub(crate) struct End {
    pub(crate) home: Home,
    /// The offset, in elements, of the first point of the region's first box.
    pub(crate) base: i64,
    /// The stride in elements, for each of the nest's own loops and then each shared one.
    pub(crate) strides: Few<i64>,
}

/// What holds the elements of an [`End`].
#[derive(Clone, Debug)]
pub(crate) enum Home {
    /// One of the plan's buffers, with the lookups that add to the offsets in it.
    Buffer(BufferId, Vec<LookedUp>),
    /// The workspace, from this byte on. The offset is the same for every box.
    Workspace(usize),
    /// No memory holds them: each element is its own offset, as in [`Storage::Offsets`]. No
    /// transfer has such an end.
    Offsets,
}

impl End {
    pub(crate) fn of_operand(operand: &Operand, nest: &Nest, tiling: &Tiling) -> Self {
        let mapping = &operand.mapping;
        let home = match operand.storage {
            Storage::Buffer(buffer) => Home::Buffer(buffer, mapping.looked_up.clone()),
            Storage::Offsets => Home::Offsets,
        };
        Self {
            home,
            base: mapping.offset(&nest.origin),
            strides: nest
                .loops
                .iter()
                .chain(&tiling.shared)
                .map(|along| nest.exact_stride(mapping, along))
                .collect(),
        }
    }

    pub(crate) fn of_image(image: &Image) -> Self {
        let strides = image.strides.iter().map(|&stride| stride as i64).collect();
        Self { home: Home::Workspace(image.address.offset), base: 0, strides }
    }

    pub(crate) fn buffer(&self) -> Option<BufferId> {
        match self.home {
            Home::Buffer(buffer, _) => Some(buffer),
            Home::Workspace(_) | Home::Offsets => None,
        }
    }

    /// What the lookups add to its offsets.
    #[inline(always)]
    pub(crate) fn looked_up(&self) -> &[LookedUp] {
        match &self.home {
            Home::Buffer(_, looked_up) => looked_up,
            Home::Workspace(_) | Home::Offsets => &[],
        }
    }

    /// The offset of the first point of the box with these shares. It leaves out what the lookups
    /// add, and what the region's [translation](super::outline::Translation) adds.
    #[inline(always)]
    pub(crate) fn first(&self, shares: &[Share]) -> i64 {
        if let Home::Workspace(_) = self.home {
            return self.base;
        }
        let of_shared = &self.strides[self.strides.len() - shares.len()..];
        self.base
            + of_shared.iter().zip(shares).map(|(stride, share)| stride * share.first).sum::<i64>()
    }
}

/// One loop of a transfer, with its stride at each end.
#[derive(Clone, Copy, Debug)]
struct TransferLoop {
    /// Its iterations in a full box.
    size: i64,
    /// Its position among the shared loops, if a last box may have fewer iterations of it.
    shared: Option<usize>,
    strides: Pair<i64>,
}

#[derive(Debug)]
pub(crate) struct Transfer {
    pub(crate) ends: Pair<End>,
    pub(crate) data_type: DataType,
    /// The loops that make a run, which has the same strides at both ends.
    within_run: Few<TransferLoop>,
    /// The other loops, the finest first.
    between_runs: Few<TransferLoop>,
    /// Whether its runs include gaps between the elements.
    pub(crate) has_gaps: bool,
    /// Whether its elements have 4 bits, and stay two to a byte in the workspace. Each run then has
    /// whole bytes.
    pub(crate) stays_packed: bool,
    /// Its slices, if it depends on an index or a count. Its runs are then those of one slice.
    pub(crate) slices: Option<Box<Slices>>,
}

/// Runs of `len` elements at equal distances.
#[derive(Clone, Copy)]
pub(crate) struct RunOffsets {
    /// Where the first one starts, counted from the box's first point.
    pub(crate) starts: Pair<i64>,
    pub(crate) strides: Pair<i64>,
    pub(crate) count: i64,
    pub(crate) len: i64,
}

impl Transfer {
    pub(crate) fn new(ends: Pair<End>, data_type: DataType, loops: &BoxLoops, gaps: Gaps) -> Self {
        let each = loops.extents.iter().enumerate().map(|(at, extent)| TransferLoop {
            size: extent.size as i64,
            shared: at.checked_sub(loops.own).filter(|_| !extent.is_whole),
            strides: Pair { from: ends.from.strides[at], to: ends.to.strides[at] },
        });
        let mut between_runs: Few<_> =
            each.filter(|own| own.size > 1 && own.strides.to != 0).collect();
        between_runs.sort_by_key(|own| own.strides.to.unsigned_abs());
        let (mut within_run, mut len, mut has_gaps) = (Few::<TransferLoop>::new(), 1, false);
        while let Some(&TransferLoop { size, strides: Pair { from, to }, .. }) =
            between_runs.first()
            && from == to
            && gaps.continue_run(len as usize, from.abs(), data_type)
            && within_run.last().is_none_or(|last| last.shared.is_none())
        {
            has_gaps |= from.abs() > len;
            len += (size - 1) * from.abs();
            within_run.push(between_runs.remove(0));
        }
        Self {
            ends,
            data_type,
            within_run,
            between_runs,
            has_gaps,
            stays_packed: false,
            slices: None,
        }
    }

    /// A transfer that goes slice by slice along the axes for which `has_slices` is true.
    pub(super) fn sliced(
        ends: Pair<End>,
        data_type: DataType,
        nest: &Nest,
        tiling: &Tiling,
        deciding: Deciding,
        has_slices: impl Fn(AxisId) -> bool,
    ) -> Self {
        let mut within_slice = tiling.box_loops(nest);
        let is_direct = ends.from.buffer().and(ends.to.buffer()).is_some();
        let slices = Slices::new(nest, tiling, deciding, |at, axis| {
            let strides = Pair { from: ends.from.strides[at], to: ends.to.strides[at] };
            // The image of an input such as a scale has one element for a whole group, and so no
            // stride in the group's loops. Those loops need no slices: the element is transferred
            // with the group's first point.
            let moves = is_direct || strides.from != 0 || strides.to != 0;
            (has_slices(axis) && moves).then(|| {
                within_slice.extents[at] = Extent { size: 1, is_whole: true };
                strides
            })
        });
        // The gaps of one slice may hold the elements of another.
        let within_slice = Self::new(ends, data_type, &within_slice, Gaps::Skipped);
        Self { slices: Some(Box::new(slices)), ..within_slice }
    }

    /// The bytes of each run of a full box.
    pub(crate) fn run_bytes(&self) -> usize {
        let len = 1 + self
            .within_run
            .iter()
            .map(|own| (own.size - 1) * own.strides.from.abs())
            .sum::<i64>();
        (len as usize * self.data_type.bits() as usize).div_ceil(8)
    }

    /// Whether it is a direct copy of slices with short runs. Such a transfer is *listed*. If all
    /// of a region's transfers are listed and its stage is not small, the starts of the runs are
    /// collected in a list, and one kernel copies those runs without the traffic.
    pub(crate) fn is_listed(&self) -> bool {
        let is_direct = self.ends.from.buffer().and(self.ends.to.buffer()).is_some();
        self.slices.is_some() && is_direct && self.run_bytes() <= ListedRuns::MOST_BYTES
    }

    /// How many runs a full box has.
    pub(crate) fn runs(&self) -> usize {
        let slices = self.slices.as_ref().map_or(1, |slices| slices.count());
        slices * self.between_runs.iter().map(|own| own.size as usize).product::<usize>()
    }

    /// The bytes of a full box.
    pub(crate) fn bytes(&self) -> usize {
        self.runs() * self.run_bytes()
    }

    /// The most bursts that the runs of a box become.
    pub(crate) fn bursts(&self) -> usize {
        let at_a_time = self.between_runs.first().map_or(1, |own| own.size as usize);
        let measure = if self.data_type.bits() == 4 { Measure::Nibble } else { Measure::Byte };
        self.runs() / at_a_time * most_bursts(at_a_time, self.run_bytes(), measure)
    }

    /// Whether a full box that starts at this address stores only whole cache lines.
    pub(crate) fn stores_lines_from(&self, address: usize) -> bool {
        let strides = self.between_runs.iter().fold(0, |all, own| all | own.strides.to as usize);
        let stride_bytes = strides.wrapping_mul(self.data_type.bits() as usize) / 8;
        (address | self.run_bytes() | stride_bytes).is_multiple_of(LINE)
    }

    /// For each cache line that a box with these counts loads, the offset of one byte in that line.
    /// The offsets count from the box's first byte.
    pub(crate) fn loaded_lines(&self, counts: &[i64]) -> Vec<u32> {
        let shares: Few<_> = counts.iter().map(|&count| Share { first: 0, count }).collect();
        let (bytes, mut lines) = (self.data_type.bits() as usize / 8, Vec::new());
        self.each_runs(&shares, |RunOffsets { starts, strides, count, len }| {
            for run in 0..count {
                let start = (starts.from + run * strides.from) as usize * bytes;
                let end = start + len as usize * bytes;
                let last = Some(end - 1).filter(|_| !(start | end).is_multiple_of(LINE));
                lines.extend((start..end).step_by(LINE).chain(last).map(|at| at as u32));
            }
        });
        lines
    }

    /// Calls `visit` with all runs of the box that has these shares, several at a time. The loops
    /// in `between_runs` go from one run to the next, and each call gets the runs of all iterations
    /// of the finest of those loops.
    #[inline(always)]
    pub(crate) fn each_runs(&self, shares: &[Share], mut visit: impl FnMut(RunOffsets)) {
        let size = |own: &TransferLoop| own.shared.map_or(own.size, |at| shares[at].count);
        // A run that has a backward loop starts before its first point.
        let (mut len, mut start) = (1, 0);
        for own in &self.within_run {
            let distance = (size(own) - 1) * own.strides.from;
            (len, start) = (len + distance.abs(), start + distance.min(0));
        }
        let finest = self.between_runs.first();
        let (count, strides) = finest.map_or((1, Pair::default()), |own| (size(own), own.strides));
        let mut runs = RunOffsets { starts: Pair { from: start, to: start }, strides, count, len };
        // Each loop has two iterations or more, so a box with more loops than this would be too
        // large.
        let mut iterations = [0; 16];
        'runs: loop {
            visit(runs);
            for (own, taken) in self.between_runs.iter().skip(1).zip(&mut iterations) {
                let advance = if *taken + 1 < size(own) { 1 } else { -*taken };
                *taken += advance;
                runs.starts.from += advance * own.strides.from;
                runs.starts.to += advance * own.strides.to;
                if advance == 1 {
                    continue 'runs;
                }
            }
            return;
        }
    }
}
