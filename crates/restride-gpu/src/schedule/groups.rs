//! The groups in a box, for a form that finds parameters. Each has words in local memory.

use crate::form::{AxisForm, Form};

/// A box's groups, or its shares of them if the form merges.
#[derive(Clone, Debug)]
pub(crate) struct Groups {
    /// Per axis, how many coordinates one takes, and how many of them there are.
    pub(crate) sizes: Vec<i64>,
    pub(crate) counts: Vec<i64>,
    /// The axes in the order of the found parameters' strides.
    pub(crate) order: Vec<usize>,
    measures: i64,
}

fn found_axes(form: &Form) -> Option<&[AxisForm]> {
    Some(&form.classes[0].inputs[form.search()?.found[0].input].mapping.axes)
}

/// Per axis, what a box's extent must be a multiple of to hold whole groups.
pub(super) fn grain(form: &Form) -> Option<Vec<i64>> {
    let axes = found_axes(form).filter(|_| !form.merges())?.iter().zip(&form.window);
    let each = axes.map(|(axis, span)| match axis.repeats() {
        0 => span.padded_end.constant().unwrap_or(i64::MAX),
        size => size,
    });
    Some(each.collect())
}

impl Groups {
    /// Boxes start at multiples of `extents`, and their walks cover `loaded`.
    pub(super) fn new(form: &Form, extents: &[i64], loaded: &[i64]) -> Option<Self> {
        let axes = found_axes(form)?;
        let size = |at: usize| match axes[at].repeats() {
            0 => loaded[at],
            size => restride_ir::symbolic::gcd(size, extents[at]),
        };
        let sizes: Vec<i64> = (0..axes.len()).map(size).collect();
        let counts = sizes.iter().zip(loaded).map(|(size, all)| (all + size - 1) / size).collect();
        let mut order: Vec<usize> = (0..axes.len()).collect();
        order.sort_by_key(|&at| axes[at].stride_at(1));
        Some(Self { sizes, counts, order, measures: form.search()?.found.len() as i64 })
    }

    pub(crate) fn count(&self) -> i64 {
        self.counts.iter().product()
    }

    pub(crate) fn bytes(&self) -> i64 {
        4 * self.measures * self.count()
    }
}
