//! The groups in a box, for work that reduces them. Each group has a few words of local memory.

use restride_ir::symbolic::gcd;
use restride_plan::AxisId;

use super::digits::div_ceil;
use crate::form::Form;

/// The groups in a box. The box of a reduce may cut a group. The part of that group which lies in
/// the box then counts as a group here.
#[derive(Clone, Debug)]
pub(crate) struct Groups {
    /// How many coordinates one group takes on each axis.
    pub(crate) sizes: Vec<i64>,
    /// How many groups there are along each axis.
    pub(crate) counts: Vec<i64>,
    /// The axes in the order in which the groups are numbered, the fastest first. It is the order
    /// in which the groups' results lie in memory.
    pub(crate) order: Vec<AxisId>,
    /// How many words of local memory each group has. They first hold its reductions. Later they
    /// hold its *found* inputs, which the work computes from the reductions, such as a scale.
    pub(crate) words: usize,
    /// The position of the first word that holds a sum of errors. If the work searches for its
    /// scales, each candidate of that search has one such word.
    pub(crate) first_sum: usize,
}

/// What a box's extent must be a multiple of on each axis, if the work needs whole groups.
pub(super) fn least_extents(form: &Form) -> Option<Vec<i64>> {
    form.work().grouping()?;
    let axes = form.per_group()?.mapping.axes.iter().zip(&form.window);
    // No box can hold a group that takes all of an axis whose extent is open.
    let sizes = axes.map(|(map, span)| map.repeats().or(span.padded_end.constant()));
    Some(sizes.map(|size| size.unwrap_or(i64::MAX)).collect())
}

impl Groups {
    /// The groups in each box, or None if the work has no groups. The boxes start at multiples of
    /// `extents`, and their walks cover the extents `loaded`.
    pub(super) fn new(form: &Form, extents: &[i64], loaded: &[i64]) -> Option<Self> {
        let maps = &form.per_group()?.mapping.axes;
        let size =
            |axis: AxisId| maps[axis].repeats().map_or(loaded[axis], |x| gcd(x, extents[axis]));
        let sizes: Vec<i64> = form.axes().map(size).collect();
        let counts = form.axes().map(|axis| div_ceil(loaded[axis], sizes[axis])).collect();
        let mut order: Vec<AxisId> = form.axes().collect();
        order.sort_by_key(|&axis| maps[axis].stride_at(1));
        let found = form.work().grouping().map_or(0, |grouping| grouping.found.len());
        let first_sum = form.work().reductions().len().max(found);
        let words = first_sum + form.work().trials().map_or(0, |trials| trials.candidates);
        Some(Self { sizes, counts, order, words, first_sum })
    }

    pub(crate) fn count(&self) -> i64 {
        self.counts.iter().product()
    }

    /// The local memory that they need.
    pub(crate) fn bytes(&self) -> i64 {
        4 * self.words as i64 * self.count()
    }
}
