//! Has the driver build a module.

use std::ffi::CString;
use std::ptr::null_mut;

use opencl3::error_codes::{CL_INVALID_BUILD_OPTIONS, ClError};
use opencl3::program::{Program as Module, build_program};
use opencl3::types::cl_device_id;

/// Unlike `opencl3`, this does not ask for the kernels' names afterwards. That crashes NVIDIA's
/// driver if there are none.
pub(crate) fn build(
    module: &Module,
    devices: &[cl_device_id],
    options: &str,
) -> Result<(), ClError> {
    let options = CString::new(options).map_err(|_| CL_INVALID_BUILD_OPTIONS)?;
    Ok(build_program(module.get(), devices, &options, None, null_mut())?)
}
