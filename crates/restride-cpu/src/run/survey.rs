//! Looks through a stage's indices before anything is written, for those that are too large and for
//! those that name one slice of the destination twice.

use std::sync::Mutex;

use restride_common::{IndexFault, IndexKind};
use restride_plan::{AxisId, Lookup, Rule, Stage};

use super::Arguments;
use super::lookups::{Fate, Integers, Strand};
use crate::schedule::nest::Few;
use crate::threads::share;

/// How many points are read at once.
const STRAND_POINTS: usize = 256;
/// With fewer strands than this, other threads would wake up too late to help.
const MANY_STRANDS: usize = 64;

/// One point of each of a stage's slices. The points are cut into numbered strands along one axis.
struct Strands {
    /// The number of coordinates on each axis along which a lookup varies, and 1 on the other axes.
    sizes: Few<i64>,
    axis: AxisId,
    /// How many strands it takes to cover that axis once.
    per_axis: usize,
}

impl Strands {
    fn new(stage: &Stage) -> Self {
        let matters = |axis| stage.lookups().iter().any(|lookup| lookup.varies_along(axis));
        let spans = AxisId::each(&stage.pieces()[0].spans);
        let sizes: Few<i64> =
            spans.map(|(axis, span)| if matters(axis) { span.end } else { 1 }).collect();
        let axis =
            AxisId::all(sizes.len()).max_by_key(|&axis| sizes[axis]).expect("it has an axis");
        Self { per_axis: (sizes[axis] as usize).div_ceil(STRAND_POINTS), sizes, axis }
    }

    fn count(&self) -> usize {
        (self.sizes.iter().product::<i64>() / self.sizes[self.axis]) as usize * self.per_axis
    }

    /// The strand with this number, and its length. Its first point is kept in `first`.
    fn strand<'a>(&self, number: usize, first: &'a mut Few<i64>) -> (Strand<'a>, usize) {
        let mut rest = (number / self.per_axis) as i64;
        first.clone_from(&self.sizes);
        for axis in AxisId::all(first.len()).filter(|&axis| axis != self.axis) {
            (first[axis], rest) = (rest % self.sizes[axis], rest / self.sizes[axis]);
        }
        first[self.axis] = (number % self.per_axis * STRAND_POINTS) as i64;
        let len = STRAND_POINTS.min((self.sizes[self.axis] - first[self.axis]) as usize);
        (Strand { first, axis: self.axis, stride: 1 }, len)
    }

    /// Calls `work` with the numbers of the strands, on several threads if there are many strands.
    fn share(&self, work: impl Fn(&mut dyn Iterator<Item = usize>) + Sync) {
        if self.count() < MANY_STRANDS {
            work(&mut (0..self.count()))
        } else {
            share(self.count(), work)
        }
    }
}

/// A bit for each slice of a destination, which is set once an index has named that slice.
struct Marks {
    masks: Vec<u64>,
    /// This is not 0 if a slice has been named twice.
    repeated: u64,
}

impl Marks {
    fn new(masks: usize) -> Self {
        Self { masks: vec![0; masks], repeated: 0 }
    }

    /// Marks these slices, except those with negative numbers.
    fn mark(&mut self, slices: &[i64]) {
        for slice in slices {
            if let Some(mask) = self.masks.get_mut((slice >> 6) as usize) {
                let bit = 1 << (slice & 63);
                self.repeated |= *mask & bit;
                *mask |= bit;
            }
        }
    }

    fn merge(&mut self, other: &Self) {
        self.repeated |= other.repeated;
        for (mask, theirs) in self.masks.iter_mut().zip(&other.masks) {
            self.repeated |= *mask & theirs;
            *mask |= theirs;
        }
    }
}

impl Arguments<'_> {
    /// The first index that is too large, if there is one.
    pub(super) fn find_fault(&self) -> Option<IndexFault> {
        let lookups = self.stage.lookups();
        let has_chain = lookups.iter().any(|own| !own.integers.mapping.looked_up.is_empty());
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
        let strands = Strands::new(self.stage);
        strands.share(|numbers| {
            let (mut point, mut integers) = (Few::new(), [0; STRAND_POINTS]);
            for number in numbers {
                let (strand, len) = strands.strand(number, &mut point);
                if has_chain {
                    self.each_last_integer(strand, len, note);
                    continue;
                }
                for lookup in lookups {
                    let Rule::Index { bound, .. } = lookup.rule else { continue };
                    self.look_up_counted(lookup, strand, &mut integers[..len]);
                    if let Some(at) = integers[..len].iter().position(|&value| value >= bound) {
                        let position = strand.positions(lookup).nth(at).expect("they do not end");
                        note(lookup, integers[at], position);
                    }
                }
            }
        });
        first.into_inner().expect("no holder panics")
    }

    /// Whether two points could write one element, because two of a destination's indices are equal.
    pub(super) fn has_duplicates(&self) -> bool {
        let is_of_dst =
            |own: &&Lookup| matches!(own.rule, Rule::Index { kind: IndexKind::Destination, .. });
        let Some(lookup) = self.stage.lookups().iter().find(is_of_dst) else { return false };
        let masks = lookup.rule.bound().map_or(0, |bound| (bound as usize).div_ceil(64));
        // If the destination has far more slices than the stage has points, clearing the marks
        // would take longer than the stage itself. Assuming duplicates is safe. It only keeps the
        // stage on one thread, and sends its stores through the caches.
        if masks as i64 > self.stage.pieces()[0].points() / 8 {
            return true;
        }
        // Each thread has marks of its own, since setting a shared mark atomically would take
        // longer than copying a short slice.
        let (strands, all) = (Strands::new(self.stage), Mutex::new(Marks::new(masks)));
        strands.share(|numbers| {
            let (mut point, mut integers, mut own) =
                (Few::new(), [0; STRAND_POINTS], Marks::new(masks));
            for number in numbers {
                let (strand, len) = strands.strand(number, &mut point);
                self.look_up_counted(lookup, strand, &mut integers[..len]);
                own.mark(&integers[..len]);
            }
            all.lock().expect("no holder panics").merge(&own);
        });
        all.into_inner().expect("no holder panics").repeated != 0
    }

    /// As [`Self::look_up_strand`], but with -1 for each point that a count skips.
    #[inline(always)]
    fn look_up_counted(&self, lookup: &Lookup, strand: Strand<'_>, integers: &mut [i64]) {
        self.look_up_strand(lookup, strand, integers);
        for count in self.stage.lookups().iter().filter(|own| own.rule == Rule::Count) {
            let counts = &mut [0; STRAND_POINTS][..integers.len()];
            self.look_up_strand(count, strand, counts);
            for ((integer, &limit), position) in
                integers.iter_mut().zip(&*counts).zip(strand.positions(count))
            {
                if Fate::by(Rule::Count, limit, position) == Fate::Skipped {
                    *integer = -1;
                }
            }
        }
    }

    /// For each point of a strand, calls `visit` with the last lookup that the point reads, the
    /// integer that it reads there, and the number of the point's slice. A point's lookups end at
    /// the first that skips it, so only the last can be at fault.
    fn each_last_integer(&self, strand: Strand<'_>, len: usize, visit: impl Fn(&Lookup, i64, i64)) {
        let (mut point, mut integers) = (Few::from_slice(strand.first), Integers::new());
        for _ in 0..len {
            self.look_up(&point, &mut integers);
            let last = &self.stage.lookups()[integers.len() - 1];
            visit(last, integers[integers.len() - 1], last.slice_number.mapping.offset(&point));
            point[strand.axis] += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Marks;

    #[test]
    fn a_slice_is_repeated_if_one_thread_or_two_name_it_twice() {
        let repeats = |first: &[i64], second: &[i64]| {
            let [mut own, mut other] = [2; 2].map(Marks::new);
            own.mark(first);
            other.mark(second);
            own.merge(&other);
            own.repeated != 0
        };
        assert!(!repeats(&[0, 64, -1, -1], &[1, 127, -1]));
        assert!(repeats(&[70, 3, 70], &[]));
        assert!(repeats(&[], &[5, 5]));
        assert!(repeats(&[127], &[0, 127]));
    }
}
