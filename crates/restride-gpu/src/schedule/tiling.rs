//! The free choices of a schedule.

use restride_plan::{AxisId, InputId};
use restride_xpu::DeviceInfo;
use serde::{Deserialize, Serialize};

use super::digits::round_up;
use super::packed_runs::PackedRuns;
use super::tensor::Tensor;
use super::{VECTOR_BITS, WORD_BITS};
use crate::form::Form;

/// The size of a work-group, unless its box is small.
const USUAL_THREADS: u32 = 256;

/// How elements get from a source to a destination: through registers only, or through local
/// memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Path {
    /// Through registers, in the widest accesses.
    Vectors,
    /// Through registers, one word of the destination at a time.
    Words,
    /// Through local memory.
    Local,
}

/// How a kernel shares its points among work-groups and threads. Each work-group takes one *box* of
/// points. These are the free choices, which the cost model ranks; the rest of a schedule follows
/// from them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tiling {
    /// How elements get from a source to a destination.
    pub path: Path,
    /// The size of a work-group's box on each axis.
    pub extents: Vec<i64>,
    /// The size of a work-group.
    pub threads: i64,
    /// The most elements in a store.
    pub vector: i64,
    /// On [`Path::Local`], whether elements are converted before they go into local memory, and not
    /// after they come out of it.
    pub converts_first: bool,
    /// Sets the order in which boxes are given to consecutive work-groups. The boxes advance first
    /// along this many axes in the destination's order, then along the axis with the source's
    /// shortest stride, and then along the rest. With several destinations, as in a split, the
    /// source's order takes the place of the destination's.
    pub dst_axes_first: usize,
    /// On [`Path::Local`], whether a thread loads many neighbouring elements at once even if they
    /// are misaligned. It *realigns* them by loading whole words and shifting those into place.
    pub realigns: bool,
    /// Whether each work-group keeps to one part of a concat or a split whose parts have different
    /// widths. It then has to find its part only once, and not for each point.
    pub by_piece: bool,
}

/// Whether the program reads the destination, as a sum does. In a staged box it must then run after
/// the elements come out of local memory. Before that, the thread may hold points of the halo,
/// which another work-group writes.
pub(super) fn reads_dst(form: &Form) -> bool {
    let class = &form.classes[0];
    InputId::each(&class.inputs).any(|(id, input)| form.is_written(input) && !class.work.finds(id))
}

impl Tiling {
    /// The *usual* tiling of a box, from which `variants` derives the others.
    pub(super) fn new(form: &Form, path: Path, extents: Vec<i64>, info: &DeviceInfo) -> Self {
        let src_bits = Tensor::sources(form).map(Tensor::bits).fold(4, i64::max);
        let dst_bits = Tensor::targets(form).map(Tensor::bits).fold(4, i64::max);
        let vector = match path {
            // A vector is as long as the widest store, unless filling that would take more than two
            // of the widest loads.
            Path::Vectors => (VECTOR_BITS / dst_bits).min(2 * VECTOR_BITS / src_bits),
            Path::Words => (WORD_BITS / dst_bits).max(1),
            Path::Local => VECTOR_BITS / dst_bits,
        };
        // If only one side is a tensor that all pieces share, local memory holds that side's type.
        // If both are, it holds the narrower type, unless the program reads the destination. Packed
        // runs are the exception, because they always go to local memory unconverted.
        let narrows = dst_bits < src_bits && !reads_dst(form);
        let has_packed_runs = PackedRuns::of(form, path, &extents).is_some();
        let converts_first = form.one_dst && (!form.one_src || narrows) && !has_packed_runs;
        let per_thread = vector.min(VECTOR_BITS / src_bits.min(dst_bits));
        let busy_threads = (extents.iter().product::<i64>() / per_thread).max(1);
        let most = info.max_group_size.min(USUAL_THREADS).into();
        Self {
            path,
            extents,
            threads: round_up(busy_threads, info.lanes.into()).min(most),
            vector,
            converts_first,
            dst_axes_first: usize::MAX,
            realigns: false,
            by_piece: false,
        }
    }

    /// The [`box_order`] of its boxes.
    pub(super) fn box_order(&self, form: &Form) -> Vec<AxisId> {
        box_order(form, &self.extents, self.dst_axes_first)
    }
}

/// The axes along which the boxes of consecutive work-groups advance, the fastest first. Such
/// work-groups run at the same time, so they should touch neighbouring memory. See
/// [`Tiling::dst_axes_first`].
pub(super) fn box_order(form: &Form, extents: &[i64], dst_axes_first: usize) -> Vec<AxisId> {
    // The axes on which a tensor's digits count further than one box reaches, the finest first.
    let beyond = |tensor: Tensor<'_>| -> Vec<AxisId> {
        let digits = tensor.window_digits().into_iter();
        let outside = digits.filter(|digit| digit.place_value * digit.size > extents[digit.axis]);
        outside.map(|digit| digit.axis).collect()
    };
    let (dst, src) = (beyond(Tensor::guide(form)), Tensor::sources(form).next().map(beyond));
    let src_finest = src.iter().flatten().take(1);
    let preferred = dst.iter().take(dst_axes_first).chain(src_finest).chain(&dst).copied();
    let mut order = Vec::new();
    // A form that rereads its source goes through all slices of one strip first, so that the
    // strip stays in the cache.
    for axis in form.rereading_axis.into_iter().chain(preferred).chain(form.axes()) {
        if !order.contains(&axis) {
            order.push(axis);
        }
    }
    order
}

impl Tensor<'_> {
    /// The fraction of the work-groups that run the code which accesses this tensor. It is below 1
    /// only for staged boxes, which skip the code of the classes that they do not meet.
    pub(super) fn presence(self, tiling: &Tiling) -> f64 {
        let Some(axis) = self.own_axis().filter(|_| tiling.path == Path::Local) else { return 1.0 };
        (self.fraction() + tiling.extents[axis] as f64 / self.form.window[axis].extent as f64)
            .min(1.0)
    }
}
