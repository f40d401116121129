//! `ndarray`'s arrays and views as arguments.

use ndarray::{ArrayBase, ArrayView, ArrayViewMut, DataMut, Dimension};
use restride_common::{DisplayDims, Error, ErrorKind, MemoryDesc, Result, Tag};
use restride_cpu::{Gapped, Memory};
use restride_plan::Role;

use crate::argument::{Argument, Data};
use crate::element::declared;
use crate::{Binding, Element, Engine, Input, Output, Primitive, Reorder, Stream};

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

fn refusal(argument: impl std::fmt::Display, problem: impl std::fmt::Display) -> Error {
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
fn forwards(desc: &MemoryDesc) -> Result<MemoryDesc> {
    let strides: Vec<isize> = desc.strides().iter().map(|stride| stride.abs()).collect();
    MemoryDesc::with_strides(desc.dims(), desc.data_type(), &strides, 0)
}

/// Whether an array is to be written with a negative stride, which no destination may have.
pub(crate) fn is_backwards(array: &Argument<'_>, desc: &MemoryDesc) -> bool {
    array.is_output && desc.offset() > 0
}

fn is_row_major(desc: &MemoryDesc) -> bool {
    desc.tag() == Some(&Tag::row_major(desc.rank()))
}

/// Checks that an array is what the primitive takes in this role, apart from its strides.
fn check(primitive: &Primitive, role: Role, array: &MemoryDesc) -> Result<()> {
    let plan = primitive.plan();
    let Some(arg) = plan.buffers().iter().find(|arg| arg.role == role) else { return Ok(()) };
    let squeezed = |x: &MemoryDesc| Vec::from_iter(x.dims().iter().copied().filter(|&x| x != 1));
    let fits = match role {
        Role::Src(_) | Role::Dst(_) => is_row_major(&arg.desc) || arg.desc == *array,
        _ => {
            is_row_major(&arg.desc) && (array.rank() == 1 || squeezed(array) == squeezed(&arg.desc))
        }
    };
    if fits && array.data_type() == arg.desc.data_type() {
        return Ok(());
    }
    let (ty, dims) = (array.data_type(), DisplayDims(array.dims()));
    let problem = format!("is an array of {ty} {dims}, but was created as {}", arg.desc);
    Err(refusal(role.name(plan.operation()), problem))
}

/// Runs a binding that has arrays. One goes through a row-major copy if it is a parameter, if it is
/// written backwards, or if it has gaps and the engine is a device.
pub(crate) fn run(mut binding: Binding<'_>, stream: &Stream) -> Result<()> {
    let (cpu, mut results) = (Engine::cpu(), Vec::new());
    for (role, argument) in &mut binding.arguments {
        let Some(desc) = argument.own_desc()?.filter(|_| argument.array.is_some()).cloned() else {
            continue;
        };
        check(&binding.primitive, *role, &desc)?;
        let is_tensor = matches!(role, Role::Src(_) | Role::Dst(_));
        let cannot_travel = matches!(argument.data, Data::Gapped(_)) && !stream.engine().is_cpu();
        if is_tensor && !is_backwards(argument, &desc) && !cannot_travel {
            continue;
        }
        let dense = MemoryDesc::row_major(desc.dims(), desc.data_type())?;
        let copy = cpu.alloc(&dense)?;
        let stand_in = Argument {
            array: is_tensor.then(|| Box::new(Ok(dense.clone()))),
            is_output: argument.is_output,
            ..Input::from(&copy).0
        };
        let mut original = std::mem::replace(argument, stand_in);
        let reorder = Reorder::builder(&desc, &dense).build(&cpu)?;
        reorder.bind(Input(lent(&mut original)), &mut copy.clone()).run_and_wait()?;
        results.extend(original.is_output.then_some((copy, original, desc)));
    }
    binding.resolve()?.run(stream)?;
    results.into_iter().try_for_each(|(copy, mut original, desc)| {
        // Only a source can run backwards, so the copy is turned round instead of the array.
        let dense = MemoryDesc::row_major(desc.dims(), desc.data_type())?;
        let signs = dense.strides().into_iter().zip(desc.strides());
        let strides =
            Vec::from_iter(signs.map(|(stride, own)| if own < 0 { -stride } else { stride }));
        let turned = MemoryDesc::from_lowest(desc.dims(), desc.data_type(), &strides)?;
        let reorder = Reorder::builder(&turned, &forwards(&desc)?).build(&cpu)?;
        reorder.bind(&copy, Output::new(lent(&mut original))).run_and_wait()
    })
}

/// An array's bytes without its descriptor, for a reorder that was created with those elements.
fn lent<'a>(array: &'a mut Argument<'_>) -> Argument<'a> {
    let data = match array.data.borrowed() {
        Some(Memory::Read(bytes)) => Data::Slice(bytes),
        Some(Memory::Write(bytes)) => Data::SliceMut(bytes),
        Some(Memory::Gapped(bytes)) => Data::Gapped(bytes),
        _ => unreachable!("an array is borrowed"),
    };
    Argument::new(data, None)
}
