//! Reads the integers of a stage's lookups, for one point or for a [`Strand`] of points.

use restride_plan::{AxisId, Lookup, Rule};
use smallvec::SmallVec;

use super::Arguments;

/// The integer of each of a stage's lookups.
pub(super) type Integers = SmallVec<[i64; 8]>;

/// A point's *fate* is what the lookups decide about it. If two lookups give it different fates, it
/// gets the one that is listed later here.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    /// It is computed and written as usual.
    Live,
    /// It is written as zero bits.
    Padding,
    /// It is not written.
    Skipped,
}

impl Fate {
    /// The fate that one lookup gives to a point. `integer` is what the point has read, and
    /// `position` is the number of the point's slice, which a count is compared with.
    #[inline(always)]
    pub(super) fn by(rule: Rule, integer: i64, position: i64) -> Self {
        match rule.bound() {
            None if position < integer => Self::Live,
            Some(bound) if (0..bound).contains(&integer) => Self::Live,
            Some(_) if integer < 0 && rule.pads() => Self::Padding,
            _ => Self::Skipped,
        }
    }
}

/// A *strand* is some points at equal distances along one axis.
#[derive(Clone, Copy)]
pub(super) struct Strand<'a> {
    pub(super) first: &'a [i64],
    pub(super) axis: AxisId,
    /// How many coordinates it is from one point to the next.
    pub(super) stride: i64,
}

impl Strand<'_> {
    /// For each point, the number of its slice in a lookup.
    #[inline(always)]
    pub(super) fn positions(self, lookup: &Lookup) -> impl Iterator<Item = i64> + use<> {
        let mapping = &lookup.slice_number.mapping;
        let (first, stride) =
            (mapping.offset(self.first), mapping.axes[self.axis].stride * self.stride);
        (0..).map(move |at| first + at * stride)
    }
}

impl Arguments<'_> {
    /// One of a lookup's integers.
    #[inline(always)]
    fn integer(&self, Lookup { integers, .. }: &Lookup, offset: i64) -> i64 {
        // SAFETY: a stage does not write its own indices, and they overlap nothing that it writes.
        let code = unsafe { self.read(integers, offset) };
        if integers.data_type.bits() == 32 { i64::from(code as i32) } else { code as i64 }
    }

    /// Whether a point has one of a lookup's integers. Padding may have none.
    fn has_integer(&self, lookup: &Lookup, point: &[i64]) -> bool {
        let spans = self.stage.pieces()[0].spans.iter().zip(point);
        spans
            .zip(&lookup.integers.mapping.axes)
            .all(|((span, &at), map)| at < span.end || map.is_constant())
    }

    /// Reads the integers of a point, up to the first lookup that skips it. Where the point has
    /// no integer, it gets -1.
    pub(super) fn look_up(&self, point: &[i64], integers: &mut Integers) -> Fate {
        let mut fate = Fate::Live;
        integers.clear();
        for lookup @ Lookup { slice_number, rule, .. } in self.stage.lookups() {
            let mapping = &lookup.integers.mapping;
            let offset = mapping.offset(point) + mapping.looked_up_offset(integers);
            let integer =
                if self.has_integer(lookup, point) { self.integer(lookup, offset) } else { -1 };
            integers.push(integer);
            fate = fate.max(Fate::by(*rule, integer, slice_number.mapping.offset(point)));
            if fate == Fate::Skipped {
                break;
            }
        }
        fate
    }

    /// Fills `integers` with what a lookup reads along a strand. The lookup must not depend on
    /// other lookups.
    #[inline(always)]
    pub(super) fn look_up_strand(&self, lookup: &Lookup, strand: Strand<'_>, integers: &mut [i64]) {
        let (mapping, start) = (&lookup.integers.mapping, strand.first[strand.axis]);
        let (map, end) =
            (&mapping.axes[strand.axis], self.stage.pieces()[0].spans[strand.axis].end);
        let first = mapping.offset(strand.first);
        if !self.has_integer(lookup, strand.first) {
            return integers.fill(-1);
        } else if map.is_constant() {
            return integers.fill(self.integer(lookup, first));
        }
        let are_neighbours = map.digits.is_empty() && map.stride * strand.stride == 1;
        let are_present = start + (integers.len() as i64 - 1) * strand.stride < end;
        if let Some(buffer) = lookup.integers.buffer().filter(|_| are_neighbours && are_present) {
            let bits = lookup.integers.data_type.bits();
            // SAFETY: a stage does not write its own indices, and they overlap nothing that it
            // writes.
            return unsafe { self.memories[buffer].read_integers(bits, first, integers) };
        }
        let others = first - map.offset(start);
        for (integer, point) in integers.iter_mut().zip(0..) {
            let at = start + point * strand.stride;
            *integer = if at < end { self.integer(lookup, others + map.offset(at)) } else { -1 };
        }
    }
}
