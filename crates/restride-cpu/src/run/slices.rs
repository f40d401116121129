//! Finds where each slice of the current box is, and what becomes of it.

use restride_cpu_kernels::copy::{Direction, Runs};
use restride_cpu_kernels::{Pair, SharedBytes, element_bytes};
use restride_plan::{AxisId, LookupId, Rule};

use super::current::CurrentBox;
use super::lookups::{Fate, Line};
use crate::schedule::nest::Few;
use crate::schedule::slices::{Corner, Deciding, Slices};
use crate::schedule::transfer::{End, Home, RunOffsets, Transfer};

/// How many slices are looked up at once.
const AT_ONCE: usize = 64;
/// What the slices that are padding are stored from.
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
            let (line, mut limit) = (Line { first: &point, axis: AxisId::new(0), step: 0 }, [0]);
            self.args.look_up_line(count, line, &mut limit);
            count.position.mapping.offset(&point) >= limit[0]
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
        let (inner, outer) = slices.loops.split_first().expect("there is at least one");
        let (corner, len) = (slices.corner.point(self.shares), inner.size(self.shares));
        for mut rest in 0..outer.iter().map(|own| own.size(self.shares)).product::<i64>() {
            let (mut point, mut distance): (Few<i64>, Pair<i64>) =
                (corner.clone(), Pair::default());
            for own in outer {
                let step = rest % own.size(self.shares);
                rest /= own.size(self.shares);
                point[own.along.axis] += step * own.along.weight;
                distance.from += step * own.strides.from;
                distance.to += step * own.strides.to;
            }
            for first in (0..len).step_by(AT_ONCE) {
                let mut all: [Slice; AT_ONCE] = std::array::from_fn(|at| {
                    let step = first + at as i64;
                    let from = distance.from + step * inner.strides.from;
                    Slice {
                        distance: Pair { from, to: distance.to + step * inner.strides.to },
                        fate: Fate::Live,
                    }
                });
                let some = &mut all[..AT_ONCE.min((len - first) as usize)];
                let line = Line { first: &point, axis: inner.along.axis, step: inner.along.weight };
                self.apply_lookups(ends, slices.deciding, line, some);
                some.iter().copied().for_each(&mut visit);
                point[inner.along.axis] += AT_ONCE as i64 * inner.along.weight;
            }
        }
    }

    /// Moves the slices along a line by what they look up, and gives them their fates.
    fn apply_lookups(
        &self,
        ends: &Pair<End>,
        deciding: Deciding,
        line: Line<'_>,
        slices: &mut [Slice],
    ) {
        let integers = &mut [0; AT_ONCE][..slices.len()];
        for (id, lookup) in LookupId::each(self.args.stage.lookups()) {
            let [from, to] = [&ends.from, &ends.to]
                .map(|end| end.looked_up().iter().find(|own| own.lookup == id).map(|own| &own.map));
            if deciding == Deciding::Own && from.or(to).is_none() {
                continue;
            }
            self.args.look_up_line(lookup, line, integers);
            for ((slice, &integer), position) in
                slices.iter_mut().zip(&*integers).zip(line.positions(lookup))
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

/// Calls `visit` with runs that store zeros where these would store elements.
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
