//! Finds where each slice of the current box is, and what becomes of it.

use restride_cpu_kernels::copy::{Direction, ListedRuns, Runs};
use restride_cpu_kernels::{Pair, SharedBytes, element_bytes};
use restride_plan::{AxisId, LookupId, Rule};

use super::current::CurrentBox;
use super::lookups::{Fate, Strand};
use crate::schedule::nest::Few;
use crate::schedule::slices::{Corner, Deciding, Slices};
use crate::schedule::transfer::{End, Home, RunOffsets, Transfer};

/// How many slices are looked up at once.
const AT_ONCE: usize = 256;
/// The zeros that are copied into slices whose fate is padding.
static ZEROS: [u8; 4096] = [0; 4096];

#[derive(Clone, Copy)]
pub(super) struct Slice {
    /// How far its first element lies from the box's, at each end of a transfer.
    pub(super) distance: Pair<i64>,
    pub(super) fate: Fate,
}

impl CurrentBox<'_> {
    /// Whether the count skips this box's corner.
    pub(super) fn is_beyond_count(&self, corner: &Corner) -> bool {
        let point = corner.point(self.shares);
        let mut counts = self.args.stage.lookups().iter().filter(|own| own.rule == Rule::Count);
        counts.any(|count| {
            let (strand, mut limit) =
                (Strand { first: &point, axis: AxisId::new(0), stride: 0 }, [0]);
            self.args.look_up_strand(count, strand, &mut limit);
            count.slice_number.mapping.offset(&point) >= limit[0]
        })
    }

    /// Calls `visit` with each of a transfer's slices in this box.
    #[inline(always)]
    pub(super) fn each_slice(
        &self,
        ends: &Pair<End>,
        slices: &Slices,
        mut visit: impl FnMut(Slice),
    ) {
        self.each_strand(ends, slices, |strand| strand.iter().copied().for_each(&mut visit))
    }

    /// As [`Self::each_slice`], with up to [`AT_ONCE`] slices at a time.
    #[inline(always)]
    fn each_strand(&self, ends: &Pair<End>, slices: &Slices, mut visit: impl FnMut(&[Slice])) {
        let (inner, outer) = slices.loops.split_first().expect("there is at least one");
        let (corner, len) = (slices.corner.point(self.shares), inner.size(self.shares));
        let mut all = [Slice { distance: Pair::default(), fate: Fate::Live }; AT_ONCE];
        for mut rest in 0..outer.iter().map(|own| own.size(self.shares)).product::<i64>() {
            let (mut point, mut distance): (Few<i64>, Pair<i64>) =
                (corner.clone(), Pair::default());
            for own in outer {
                let iteration = rest % own.size(self.shares);
                rest /= own.size(self.shares);
                point[own.along.axis] += iteration * own.along.weight;
                distance.from += iteration * own.strides.from;
                distance.to += iteration * own.strides.to;
            }
            for first in (0..len).step_by(AT_ONCE) {
                let some = &mut all[..AT_ONCE.min((len - first) as usize)];
                for (slice, iteration) in some.iter_mut().zip(first..) {
                    let from = distance.from + iteration * inner.strides.from;
                    let to = distance.to + iteration * inner.strides.to;
                    *slice = Slice { distance: Pair { from, to }, fate: Fate::Live };
                }
                let strand =
                    Strand { first: &point, axis: inner.along.axis, stride: inner.along.weight };
                self.apply_lookups(ends, slices.deciding, strand, some);
                visit(some);
                point[inner.along.axis] += AT_ONCE as i64 * inner.along.weight;
            }
        }
    }

    /// Applies the lookups to the slices of a strand: adds what they look up to each slice's
    /// distance, and sets its fate.
    fn apply_lookups(
        &self,
        ends: &Pair<End>,
        deciding: Deciding,
        strand: Strand<'_>,
        slices: &mut [Slice],
    ) {
        let integers = &mut [0; AT_ONCE][..slices.len()];
        for (id, lookup) in LookupId::each(self.args.stage.lookups()) {
            let [from, to] = [&ends.from, &ends.to]
                .map(|end| end.looked_up().iter().find(|own| own.lookup == id).map(|own| &own.map));
            if deciding == Deciding::Own && from.or(to).is_none() {
                continue;
            }
            self.args.look_up_strand(lookup, strand, integers);
            // Usually every slice of a strand is live, and the offsets grow by a fixed stride for
            // each integer. That case takes far less time.
            let is_linear = [from, to].into_iter().flatten().all(|map| map.digits.is_empty());
            let all_live = |bound| integers.iter().all(|&integer| (integer as u64) < bound as u64);
            if is_linear && lookup.rule.bound().is_some_and(all_live) {
                let starts = [from, to].map(|map| map.map_or(0, |map| map.offset(0)));
                let strides = [from, to].map(|map| map.map_or(0, |map| map.stride));
                for (slice, integer) in slices.iter_mut().zip(&*integers) {
                    slice.distance.from += starts[0] + integer * strides[0];
                    slice.distance.to += starts[1] + integer * strides[1];
                }
                continue;
            }
            for ((slice, &integer), position) in
                slices.iter_mut().zip(&*integers).zip(strand.positions(lookup))
            {
                match Fate::by(lookup.rule, integer, position) {
                    Fate::Live => {
                        slice.distance.from += from.map_or(0, |map| map.offset(integer));
                        slice.distance.to += to.map_or(0, |map| map.offset(integer));
                    }
                    fate => slice.fate = slice.fate.max(fate),
                }
            }
        }
    }

    /// Does a transfer that [is listed](Transfer::is_listed).
    ///
    /// # Safety
    ///
    /// No other thread races for the box's elements.
    pub(super) unsafe fn copy_listed(&self, transfer: &Transfer) {
        let slices = transfer.slices.as_deref().expect("a listed transfer has slices");
        let (from, to) = (self.in_tensor(&transfer.ends.from), self.in_tensor(&transfer.ends.to));
        let (setting, size) = (self.args.setting, element_bytes(transfer.data_type) as i64);
        let mut live = [Pair::default(); AT_ONCE];
        let mut copy = |strand: &[Slice], first: Pair<i64>, len: i64| {
            let (len, stores, mut count) = ((len * size) as usize, setting.volume.stores(), 0);
            for Slice { distance, fate } in strand {
                let start = Pair {
                    from: (first.from + distance.from) * size,
                    to: (first.to + distance.to) * size,
                };
                live[count] = start;
                count += usize::from(*fate == Fate::Live);
                if *fate == Fate::Padding {
                    let memories = Pair { from: SharedBytes::reading(&ZEROS), to: to.memory };
                    let starts = &[Pair { from: 0, ..start }];
                    // SAFETY: the caller rules out races.
                    unsafe { ListedRuns { memories, starts, len, stores }.copy(setting.simd) };
                }
            }
            let memories = Pair { from: from.memory, to: to.memory };
            // SAFETY: the caller rules out races, and a plan's destinations overlap no source.
            unsafe {
                ListedRuns { memories, starts: &live[..count], len, stores }.copy(setting.simd)
            };
        };
        self.each_strand(&transfer.ends, slices, |strand| {
            transfer.each_runs(self.shares, |RunOffsets { starts, strides, count, len }| {
                for run in 0..count {
                    let from = from.first + starts.from + run * strides.from;
                    copy(strand, Pair { from, to: to.first + starts.to + run * strides.to }, len);
                }
            })
        });
    }

    /// Runs a [`Step::Blank`](crate::schedule::steps::Step::Blank).
    pub(super) fn blank(&self, transfer: &Transfer, workspace: &mut [u8]) {
        let (Home::Workspace(offset), Some(slices)) = (&transfer.ends.to.home, &transfer.slices)
        else {
            unreachable!("only the slices of an image are blanked")
        };
        let (image, size) = (&mut workspace[*offset..], element_bytes(transfer.data_type));
        self.each_slice(&transfer.ends, slices, |Slice { distance, fate }| {
            if fate == Fate::Live {
                return;
            }
            transfer.each_runs(self.shares, |RunOffsets { starts, strides, count, len }| {
                for first in (0..count).map(|run| distance.to + starts.to + run * strides.to) {
                    image[first as usize * size..][..len as usize * size].fill(0);
                }
            });
        });
    }
}

/// Calls `visit` with runs that store zeros wherever `runs` would store elements.
pub(super) fn each_zeros(runs: &Runs<'_>, visit: &mut dyn FnMut(&Runs<'_>)) {
    for done in (0..runs.len).step_by(ZEROS.len()) {
        visit(&Runs {
            memories: Pair { from: SharedBytes::reading(&ZEROS), to: runs.memories.to },
            starts: Pair { from: 0, to: runs.starts.to + done },
            strides: Pair { from: 0, to: runs.strides.to },
            len: (runs.len - done).min(ZEROS.len() as i64),
            direction: Direction::Store,
            ..*runs
        });
    }
}
