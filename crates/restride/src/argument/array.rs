//! `ndarray`'s arrays and views as arguments.

use ndarray::{ArrayBase, ArrayView, ArrayViewMut, DataMut, Dimension};
use restride_common::{Error, ErrorKind, MemoryDesc, Result};
use restride_cpu::Gapped;

use super::{Argument, Data, Input, Output};
use crate::Element;
use crate::element::declared;

/// An array whose element at index 0 is at `first`.
///
/// # Safety
///
/// Its elements are borrowed for `'a`, and mutably if it is `writable`.
unsafe fn argument<'a, T: Element>(
    first: *mut T,
    shape: &[usize],
    strides: &[isize],
    writable: bool,
) -> Argument<'a> {
    let desc = MemoryDesc::from_lowest(shape, T::DATA_TYPE, strides);
    let (offset, len) = desc.as_ref().map_or((0, 0), |desc| (desc.offset(), desc.byte_range().end));
    let start = first.wrapping_sub(offset).cast::<u8>();
    // If no two elements overlap, as many bytes mean that none is skipped.
    let is_dense = desc.as_ref().is_ok_and(|desc| {
        len == desc.element_count() * size_of::<T>()
            && forwards(desc).is_ok_and(|x| restride_plan::check_destination("", &x).is_ok())
    });
    // SAFETY: a dense array borrows all those bytes. One with gaps goes only with `desc`.
    let data = unsafe {
        match (is_dense, writable) {
            (true, false) => Data::Slice(std::slice::from_raw_parts(start, len)),
            (true, true) => Data::SliceMut(std::slice::from_raw_parts_mut(start, len)),
            (false, _) => Data::Gapped(Gapped::new(start, len, writable)),
        }
    };
    Argument { array: Some(Box::new(desc)), ..Argument::new(data, declared::<T>()) }
}

impl<'a, T: Element, D: Dimension> From<ArrayView<'a, T, D>> for Input<'a> {
    fn from(view: ArrayView<'a, T, D>) -> Self {
        // SAFETY: the view borrows them.
        Self(unsafe { argument(view.as_ptr().cast_mut(), view.shape(), view.strides(), false) })
    }
}

impl<'a, T: Element, D: Dimension> From<ArrayViewMut<'a, T, D>> for Output<'a> {
    fn from(mut view: ArrayViewMut<'a, T, D>) -> Self {
        // SAFETY: the view borrows them mutably, and is used up.
        Self::new(unsafe { argument(view.as_mut_ptr(), view.shape(), view.strides(), true) })
    }
}

impl<'a, S: ndarray::Data<Elem: Element>, D: Dimension> From<&'a ArrayBase<S, D>> for Input<'a> {
    fn from(array: &'a ArrayBase<S, D>) -> Self {
        array.view().into()
    }
}

impl<'a, S: DataMut<Elem: Element>, D: Dimension> From<&'a mut ArrayBase<S, D>> for Output<'a> {
    fn from(array: &'a mut ArrayBase<S, D>) -> Self {
        array.view_mut().into()
    }
}

pub(crate) fn refusal(argument: impl std::fmt::Display, problem: impl std::fmt::Display) -> Error {
    let fix =
        "pass its elements as a slice, or create the primitive for row-major tensors of its type";
    Error::new(ErrorKind::InvalidArgument, argument, problem, fix)
}

/// An array's descriptor, unless the caller has `given` it another.
pub(crate) fn own_desc<'a>(
    array: &'a Result<MemoryDesc>,
    given: Option<&MemoryDesc>,
) -> Result<&'a MemoryDesc> {
    match given {
        Some(given) => Err(refusal("array", format!("has its own layout, but is given {given}"))),
        None => array.as_ref().map_err(Error::clone),
    }
}

/// The same elements, with each dim that runs backwards turned round.
pub(crate) fn forwards(desc: &MemoryDesc) -> Result<MemoryDesc> {
    let strides: Vec<isize> = desc.strides().iter().map(|stride| stride.abs()).collect();
    MemoryDesc::with_strides(desc.dims(), desc.data_type(), &strides, 0)
}

/// Whether an array is to be written with a negative stride, which no destination may have.
pub(crate) fn is_backwards(array: &Argument<'_>, desc: &MemoryDesc) -> bool {
    array.is_output && desc.offset() > 0
}
