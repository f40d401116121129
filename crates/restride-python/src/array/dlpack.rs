//! Reads arrays through DLPack: by its C exchange API where the class has that, and else from a capsule.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;

use pyo3::prelude::*;
use pyo3::{ffi, intern};
use restride::DataType;
use restride::dlpack::abi::{self, Legacy, Tensor, Versioned};

use super::{Element, Facts, Layout, Name, Packing};
use crate::Few;
use crate::device::Device;
use crate::errors::{raised, wrong_type, wrong_value};
use crate::library::{Family, Library, data_type};

/// `DLPackExchangeAPI`. A class's table lives as long as the process.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct ExchangeApi {
    version: [u32; 2],
    /// The address of an older table, and those of three functions that make or take over tensors.
    unused: [usize; 4],
    view: Option<unsafe extern "C" fn(*mut ffi::PyObject, *mut Tensor) -> c_int>,
    current_stream: unsafe extern "C" fn(c_int, i32, *mut *mut c_void) -> c_int,
}

/// What a capsule with this name holds.
fn contents(capsule: &Bound<'_, PyAny>, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: both functions take any object, and the second cannot fail once the first has agreed.
    unsafe {
        (ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0)
            .then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()))
    }
}

impl ExchangeApi {
    pub(crate) fn of(class: &Bound<'_, PyAny>) -> Option<&'static Self> {
        let table =
            contents(&class.getattr("__dlpack_c_exchange_api__").ok()?, c"dlpack_exchange_api")?;
        // SAFETY: every version of the table starts with its version, and ours has these fields.
        unsafe { (*table.cast::<u32>() == abi::VERSION[0]).then(|| &*table.cast::<Self>()) }
    }

    pub(crate) fn current_stream(&self, py: Python<'_>, ordinal: i32) -> PyResult<usize> {
        let mut stream = std::ptr::null_mut();
        // SAFETY: the thread is attached, and the stream has a place to go.
        match unsafe { (self.current_stream)(abi::CUDA, ordinal, &raw mut stream) } {
            0 => Ok(stream.addr()),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

pub(super) fn read(name: Name, array: &Bound<'_, PyAny>, library: &Library) -> PyResult<Facts> {
    let py = array.py();
    let refused = |cause: PyErr| {
        let text = cause.value(py).to_string();
        let problem =
            format!("cannot be read through DLPack ({})", text.lines().next().unwrap_or_default());
        let error = raised(wrong_type(name, problem, "give a dense array of a usual type"));
        error.set_cause(py, Some(cause));
        error
    };
    // A view has no flags, and only PyTorch is known to have no read-only arrays.
    let view =
        library.exchange_api.and_then(|api| api.view).filter(|_| library.family == Family::Torch);
    if let Some(view) = view {
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the table is that of the array's class. On success it has filled the view in, which is
        // valid until Python code runs.
        return unsafe {
            match view(array.as_ptr(), tensor.as_mut_ptr()) {
                0 => facts(name, tensor.assume_init_ref(), 0),
                _ => Err(refused(PyErr::fetch(py))),
            }
        };
    }
    // The capsule is only borrowed from, so it frees its tensor itself.
    let capsule =
        library.adapter.bind(py).call_method1(intern!(py, "export"), (array,)).map_err(refused)?;
    // SAFETY: a capsule's name says what it holds, and every version starts with its number.
    let facts = unsafe {
        match (contents(&capsule, c"dltensor_versioned"), contents(&capsule, c"dltensor")) {
            (Some(managed), _) if *managed.cast::<u32>() == abi::VERSION[0] => {
                let Versioned { tensor, flags, .. } = &*managed.cast::<Versioned>();
                facts(name, tensor, *flags)
            }
            (_, Some(managed)) => facts(name, &(*managed.cast::<Legacy>()).tensor, 0),
            _ => Err(raised(wrong_type(name, "gives no tensor of DLPack 1", "give another array"))),
        }
    };
    let mut facts = Facts { capsule: Some(capsule.unbind()), ..facts? };
    if library.family == Family::Torch && facts.layout.element.data_type == DataType::U8 {
        // Its adapter exports the floats of one byte as bytes.
        let data_type = data_type(name, &array.getattr(intern!(py, "dtype"))?)?;
        let packing = if data_type == DataType::F4E2m1 { Packing::Pairs } else { Packing::Plain };
        facts.layout.element = Element { data_type, packing };
    }
    Ok(facts)
}

/// # Safety
///
/// The tensor's shape, and its strides unless they are null, have an entry for each dim.
unsafe fn facts(name: Name, tensor: &Tensor, flags: u64) -> PyResult<Facts> {
    let device = match tensor.device {
        [abi::CPU | abi::CUDA_HOST, _] => Device::Cpu,
        [abi::CUDA | abi::CUDA_MANAGED, ordinal] => Device::Cuda(ordinal),
        [kind, _] => {
            let problem = format!("is on a device of DLPack's kind {kind}");
            return Err(raised(wrong_value(
                name,
                problem,
                "move it to the CPU or to a CUDA device",
            )));
        }
    };
    let element = element_of(tensor, flags).ok_or_else(|| {
        let Tensor { code, bits, lanes, .. } = tensor;
        let problem = format!(
            "has a type that restride lacks (DLPack's code {code}, {bits} bits, {lanes} lanes)"
        );
        raised(wrong_type(name, problem, "use real numbers or bools; view a complex array as real"))
    })?;
    let entries = |first: *const i64| {
        // SAFETY: the caller vouches for the entries.
        (0..tensor.rank.max(0) as usize).map(move |at| unsafe { *first.add(at) })
    };
    let dims: Few<usize> = entries(tensor.shape).map(|size| size as usize).collect();
    // CuPy divides a negative stride in bytes as if it had no sign, so its highest bits are lost.
    let lost_bits = (element.item_bits() / 8).max(1).ilog2();
    let signed = |stride: i64| (stride << lost_bits >> lost_bits) as isize;
    let layout = match tensor.strides.is_null() {
        true => Layout::row_major(&dims, element),
        false => Layout { element, dims, strides: entries(tensor.strides).map(signed).collect() },
    };
    Ok(Facts {
        layout,
        device,
        address: tensor.data.expose_provenance().wrapping_add(tensor.byte_offset as usize),
        is_writable: flags & (abi::READ_ONLY | abi::COPIED) == 0,
        capsule: None,
    })
}

fn element_of(tensor: &Tensor, flags: u64) -> Option<Element> {
    let packing = match (tensor.bits, tensor.lanes) {
        (4, 1) if flags & abi::PADDED != 0 => Packing::Unpacked,
        (4, 2) => Packing::Pairs,
        (_, 1) => Packing::Plain,
        _ => return None,
    };
    Some(Element { data_type: tensor.data_type()?, packing })
}
