//! A short cut for small problems, which take less time to run than to plan.
//!
//! Their kernel has a thread for each element or each 16 bytes, and takes every size and stride as
//! an argument. The *whole* is the tensor on the side that has only one, and the *parts* are the
//! tensors on the other side. A reorder's whole is its destination. A call that does not fit here,
//! or is invalid, is left to the planner, which also reports the errors.

use restride_common::{Attributes, Error, MemoryDesc, Result};
use restride_ir::compile;
use restride_plan::{Plan, check_destination};
use restride_xpu::{Arg, Buffer, DeviceInfo, Kernel, Stream};
use smallvec::SmallVec;

use super::Gpu;
use crate::emit::strided::{self, MOST_STRIDE, SmallForm};

/// The most parts in a small call. Each takes arguments for its strides.
const MOST_PARTS: usize = 4;

/// A tensor in a buffer.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    /// The buffer.
    pub buffer: &'a Buffer,
    /// Where its elements are.
    pub desc: &'a MemoryDesc,
}

/// A reorder, a concat or a split without attributes. Either `srcs` or `dsts` must have exactly one
/// view.
#[derive(Clone, Copy, Debug)]
pub struct SmallCall<'a> {
    /// The sources.
    pub srcs: &'a [View<'a>],
    /// The destinations.
    pub dsts: &'a [View<'a>],
    /// The axis of a concat or a split. A reorder has none.
    pub axis: Option<isize>,
}

/// The kernel that a small call needs, and how to launch it.
struct SmallLaunch {
    form: SmallForm,
    work_groups: u64,
    args: Vec<Arg>,
}

impl View<'_> {
    /// The offset of the first element from the address that a kernel gets. None unless the view is
    /// *plain*: it is not empty, has no padding, no blocks and no 4-bit type, and lies inside its
    /// buffer.
    fn base(self) -> Option<i64> {
        let (desc, bytes) = (self.desc, u64::from(self.desc.data_type().bits() / 8));
        let mut dims = desc.dims().iter().zip(desc.padded_dims()).enumerate();
        let is_plain =
            dims.all(|(dim, (size, padded))| size == padded && desc.blocks_of(dim).len() == 1);
        let fits = desc.byte_range().end as u64 <= self.buffer.len().min(MOST_STRIDE as u64);
        let lead = self.buffer.lead();
        (is_plain && fits && !desc.is_empty() && bytes > 0 && lead.is_multiple_of(bytes))
            .then(|| (lead / bytes + desc.offset() as u64) as i64)
    }

    /// The stride of a dim. A dim of size 1 may have any stride without effect, so it gets 0.
    #[inline]
    fn stride(self, dim: usize) -> i64 {
        if self.desc.dims()[dim] == 1 { 0 } else { self.desc.blocks_of(dim)[0].stride as i64 }
    }
}

/// Whether the parts' sizes add up to the whole's on `axis`, and equal the whole's on every other
/// dim.
fn dims_agree(whole: &MemoryDesc, parts: &[View<'_>], axis: Option<usize>) -> bool {
    let agrees = |dim: usize| {
        let mut sizes = parts.iter().map(|part| part.desc.dims()[dim]);
        match axis == Some(dim) {
            true => sizes.try_fold(0, usize::checked_add) == Some(whole.dims()[dim]),
            false => sizes.all(|size| size == whole.dims()[dim]),
        }
    };
    parts.iter().all(|part| part.desc.rank() == whole.rank()) && (0..whole.rank()).all(agrees)
}

impl Gpu {
    /// Enqueues a call without planning it, if it is small and its tensors have no blocks or
    /// padding. If this returns false, nothing was enqueued and the caller must create a primitive
    /// instead.
    pub fn run_if_small(&self, stream: &Stream, call: SmallCall<'_>) -> Result<bool> {
        let Some(SmallLaunch { form, work_groups, args }) = self.small_launch(call) else {
            return Ok(false);
        };
        // SAFETY: the views are inside their buffers, and the kernel accesses only their elements.
        // No two elements of a destination overlap, and no other view uses a destination's buffer.
        let launch = unsafe { self.small_kernel(form)?.bind(work_groups, args) }?;
        stream.launch(&launch).map(|()| true)
    }

    /// The kernel and the arguments for a call, or None if it is one for the planner.
    fn small_launch(&self, SmallCall { srcs, dsts, axis }: SmallCall<'_>) -> Option<SmallLaunch> {
        let (joins, whole, parts) = match (srcs, dsts) {
            (_, &[whole]) => (true, whole, srcs),
            (&[whole], _) => (false, whole, dsts),
            _ => return None,
        };
        let (dims, points, info) =
            (whole.desc.dims(), whole.desc.element_count(), self.engine().info());
        let rank = dims.len() as isize;
        let axis = match axis {
            Some(axis) => {
                Some((-rank..rank).contains(&axis).then(|| axis.rem_euclid(rank) as usize)?)
            }
            None => (parts.len() == 1).then_some(None)?,
        };
        let [from, to] = [srcs.first()?, dsts.first()?].map(|view| view.desc.data_type());
        let is_alone = |dst: &View<'_>| {
            srcs.iter().chain(dsts).filter(|view| view.buffer.same_as(dst.buffer)).count() == 1
        };
        let takes = parts.len() <= MOST_PARTS
            && dims_agree(whole.desc, parts, axis)
            && parts.iter().all(|part| part.desc.data_type() == parts[0].desc.data_type())
            && dsts.iter().all(|dst| is_alone(dst) && check_destination("dst", dst.desc).is_ok())
            && (info.features.f64
                || ![from, to].into_iter().any(restride_plan::FloatProgram::needs_double));

        if !takes {
            return None;
        }

        let mut order: SmallVec<[usize; 8]> =
            (0..dims.len()).filter(|&dim| dims[dim] > 1).collect();
        order.sort_by_key(|&dim| whole.stride(dim).unsigned_abs());
        let seam = axis.filter(|_| parts.len() > 1);
        let join = order.iter().position(|&dim| Some(dim) == seam);
        let views = || [&whole].into_iter().chain(parts);
        let bases = views().map(|view| view.base()).collect::<Option<SmallVec<[i64; 8]>>>()?;
        let vector = i64::from(128 / from.bits());
        let has_whole_vectors = |(view, base): (&View<'_>, &i64)| {
            let Some((&finest, others)) = order.split_first() else { return false };
            let numbers = others.iter().map(|&dim| view.stride(dim));
            view.stride(finest) == 1
                && numbers
                    .chain([*base, view.desc.dims()[finest] as i64])
                    .all(|number| number % vector == 0)
        };
        let vector =
            if from == to && views().zip(&bases).all(has_whole_vectors) { vector } else { 1 };
        let form =
            SmallForm { from, to, joins, parts: parts.len(), axes: order.len(), vector, join };
        let threads = points as i64 / vector;
        let work_groups = (threads as u64).div_ceil(strided::threads(info) as u64);
        if threads > form.most_points()
            || work_groups > info.max_groups
            || form.numbers() > DeviceInfo::SCALAR_ARGS as usize
        {
            return None;
        }

        // The kernel counts in vectors of `vector` elements. So the size of the finest dim is
        // divided by `vector`, and so is the stride of every other dim.
        let size = |view: &View<'_>, dim: usize| {
            view.desc.dims()[dim] as i64 / if dim == order[0] { vector } else { 1 }
        };
        let stride = |view: &View<'_>, dim: usize| {
            view.stride(dim) / if dim == order[0] { 1 } else { vector }
        };
        let (mut args, mut start) = (Vec::with_capacity(form.numbers() + 1 + parts.len()), 0);
        let number = |number: i64| Arg::Scalar(number as u64);
        args.extend(order.iter().map(|&dim| number(size(&whole, dim))));
        args.push(number(threads));
        for (at, (view, base)) in views().zip(bases).enumerate() {
            let mut base = base / vector;
            args.push(Arg::Buffers(vec![view.buffer.clone()]));
            args.extend(order.iter().map(|&dim| number(stride(view, dim))));
            if let Some(dim) = seam.filter(|_| at > 0) {
                // The kernel uses the whole's coordinates, so a part's base is lowered by where the
                // part starts.
                base -= start * stride(view, dim);
                start += size(view, dim);
                args.push(number(start));
            }
            args.push(number(base));
        }
        Some(SmallLaunch { form, work_groups, args })
    }

    fn small_kernel(&self, form: SmallForm) -> Result<Kernel> {
        if let Some(kernel) = self.small_kernels().get(&form) {
            return Ok(kernel.clone());
        }
        // The plan of a reorder of one element supplies the program that converts between the two
        // types.
        let [from, to] = [form.from, form.to].map(|ty| MemoryDesc::row_major(&[], ty));
        let (plan, info) =
            (Plan::reorder(&from?, &to?, &Attributes::default())?, self.engine().info());
        let internal = |error: &dyn std::fmt::Display| Error::internal("strided", error);
        let program = plan.pieces()[0].work.program().expect("a reorder is a map");
        let kernel = strided::kernel(form, program, info).map_err(|error| internal(&error))?;
        let kernel = self
            .engine()
            .kernel(&compile(kernel, info.features).map_err(|error| internal(&error))?)?;
        self.small_kernels().insert(form, kernel.clone());
        Ok(kernel)
    }
}
