//! Looks through a stage's indices before anything is written.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use restride_common::{IndexFault, IndexKind};
use restride_plan::{AxisId, Lookup, Rule, Stage};

use super::Arguments;
use super::lookups::{Fate, Integers, Line};
use crate::schedule::nest::Few;
use crate::threads::share;

/// How many points are read at once.
const LINE_POINTS: usize = 256;
/// With fewer lines than this, other threads would wake up too late to help.
const MANY_LINES: usize = 64;

/// The points that stand for all of a stage's slices, as lines along one axis.
struct Lines {
    /// How many coordinates matter on each axis.
    sizes: Few<i64>,
    axis: AxisId,
    per_row: usize,
}

impl Lines {
    fn new(stage: &Stage) -> Self {
        let matters = |axis| stage.lookups().iter().any(|lookup| lookup.varies_along(axis));
        let spans = AxisId::each(&stage.pieces()[0].spans);
        let sizes: Few<i64> =
            spans.map(|(axis, span)| if matters(axis) { span.end } else { 1 }).collect();
        let axis =
            AxisId::all(sizes.len()).max_by_key(|&axis| sizes[axis]).expect("it has an axis");
        Self { per_row: (sizes[axis] as usize).div_ceil(LINE_POINTS), sizes, axis }
    }

    fn count(&self) -> usize {
        (self.sizes.iter().product::<i64>() / self.sizes[self.axis]) as usize * self.per_row
    }

    /// Calls `visit` with each line and its length, on many threads if there are many.
    fn each(&self, visit: impl Fn(Line<'_>, usize) + Sync) {
        let work = |numbers: &mut dyn Iterator<Item = usize>| {
            for number in numbers {
                let (mut first, mut rest) = (self.sizes.clone(), (number / self.per_row) as i64);
                for axis in AxisId::all(first.len()).filter(|&axis| axis != self.axis) {
                    (first[axis], rest) = (rest % self.sizes[axis], rest / self.sizes[axis]);
                }
                first[self.axis] = (number % self.per_row * LINE_POINTS) as i64;
                let len = LINE_POINTS.min((self.sizes[self.axis] - first[self.axis]) as usize);
                visit(Line { first: &first, axis: self.axis, step: 1 }, len);
            }
        };
        if self.count() < MANY_LINES {
            work(&mut (0..self.count()))
        } else {
            share(self.count(), work)
        }
    }
}

impl Arguments<'_> {
    /// The first index that is too large, if there is one.
    pub(super) fn find_fault(&self) -> Option<IndexFault> {
        let lookups = self.stage.lookups();
        let has_chain = lookups.iter().any(|own| !own.index.mapping.looked_up.is_empty());
        let first = Mutex::new(None::<IndexFault>);
        let note = |lookup: &Lookup, value: i64, position: i64| {
            let Rule::Index { bound, kind } = lookup.rule else { return };
            if value >= bound {
                let mut first = first.lock().expect("no holder panics");
                if first.is_none_or(|known| position < known.position) {
                    *first = Some(IndexFault { kind, position, value, bound });
                }
            }
        };
        Lines::new(self.stage).each(|line, len| {
            if has_chain {
                return self.each_last_integer(line, len, note);
            }
            for lookup in lookups.iter().filter(|own| own.rule != Rule::Count) {
                self.each_counted_integer(lookup, line, len, |value, at| note(lookup, value, at));
            }
        });
        first.into_inner().expect("no holder panics")
    }

    /// Whether two points could write one element, because two of a destination's indices are equal.
    pub(super) fn has_duplicates(&self) -> bool {
        let is_of_dst =
            |own: &&Lookup| matches!(own.rule, Rule::Index { kind: IndexKind::Destination, .. });
        let Some(lookup) = self.stage.lookups().iter().find(is_of_dst) else { return false };
        let words = lookup.rule.bound().map_or(0, |bound| (bound as usize).div_ceil(64));
        // Marks for far more slices than there are points would take longer than the work itself.
        if words as i64 > self.stage.pieces()[0].points() {
            return true;
        }
        let (marks, found): (Vec<_>, _) =
            ((0..words).map(|_| AtomicU64::new(0)).collect(), AtomicBool::new(false));
        Lines::new(self.stage).each(|line, len| {
            self.each_counted_integer(lookup, line, len, |slice, _| {
                let (word, bit) = (marks.get((slice >> 6) as usize), 1 << (slice & 63));
                if word.is_some_and(|word| word.fetch_or(bit, Relaxed) & bit != 0) {
                    found.store(true, Relaxed);
                }
            })
        });
        found.into_inner()
    }

    /// Calls `visit` with an index's integer and its position, for each point that no count skips.
    #[inline(always)]
    fn each_counted_integer(
        &self,
        lookup: &Lookup,
        line: Line<'_>,
        len: usize,
        mut visit: impl FnMut(i64, i64),
    ) {
        let [mut integers, mut counts] = [[0; LINE_POINTS]; 2];
        self.look_up_line(lookup, line, &mut integers[..len]);
        for count in self.stage.lookups().iter().filter(|own| own.rule == Rule::Count) {
            self.look_up_line(count, line, &mut counts[..len]);
            for ((integer, &limit), position) in
                integers.iter_mut().zip(&counts[..len]).zip(line.positions(count))
            {
                if Fate::by(Rule::Count, limit, position) == Fate::Skipped {
                    *integer = -1;
                }
            }
        }
        integers[..len]
            .iter()
            .zip(line.positions(lookup))
            .for_each(|(&value, at)| visit(value, at));
    }

    /// Calls `visit` with the last lookup that each point reads, its integer and its position.
    fn each_last_integer(&self, line: Line<'_>, len: usize, visit: impl Fn(&Lookup, i64, i64)) {
        let (mut point, mut integers) = (Few::from_slice(line.first), Integers::new());
        for _ in 0..len {
            self.look_up(&point, &mut integers);
            let last = &self.stage.lookups()[integers.len() - 1];
            visit(last, integers[integers.len() - 1], last.position.mapping.offset(&point));
            point[line.axis] += 1;
        }
    }
}
