//! Intel's unified shared memory. The loader does not export it, and `opencl3` only looks there.

use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};

use opencl3::device::Device;
use opencl3::error_codes::{CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_RESOURCES, CL_SUCCESS};
use opencl3::types::{
    cl_command_queue, cl_context, cl_device_id, cl_event, cl_int, cl_kernel, cl_platform_id,
};
use restride_common::{Error, ErrorKind, Result};
use restride_xpu::{DeviceInfo, MemoryKind, driver};

use crate::error::Doing;

const EXTENSION: &str = "cl_intel_unified_shared_memory";
/// The most that may be asked for is the size of the largest type, which is `long16`.
const ALIGNMENT: u32 = 128;
const CL_MEM_FLAGS_INTEL: u64 = 0x1_0001;

type Pointer = *mut c_void;
type HostAlloc =
    unsafe extern "system" fn(cl_context, *const u64, usize, u32, *mut cl_int) -> Pointer;
type DeviceAlloc = unsafe extern "system" fn(
    cl_context,
    cl_device_id,
    *const u64,
    usize,
    u32,
    *mut cl_int,
) -> Pointer;

#[derive(Clone, Copy)]
pub(crate) struct Usm {
    host: HostAlloc,
    device: DeviceAlloc,
    shared: DeviceAlloc,
    pub(crate) free: unsafe extern "system" fn(cl_context, Pointer) -> cl_int,
    pub(crate) set_arg: unsafe extern "system" fn(cl_kernel, u32, *const c_void) -> cl_int,
    copy: unsafe extern "system" fn(
        cl_command_queue,
        u32,
        Pointer,
        *const c_void,
        usize,
        u32,
        *const cl_event,
        *mut cl_event,
    ) -> cl_int,
    fill: unsafe extern "system" fn(
        cl_command_queue,
        Pointer,
        *const c_void,
        usize,
        usize,
        u32,
        *const cl_event,
        *mut cl_event,
    ) -> cl_int,
}

pub(crate) fn status(code: cl_int) -> Result<(), cl_int> {
    if code == CL_SUCCESS { Ok(()) } else { Err(code) }
}

fn lacks(name: &str) -> Error {
    let problem = format!("is USM, but the device's driver lacks {name}");
    Error::new(ErrorKind::Unsupported, "allocator", problem, "use `Allocator::Buffers`")
}

/// # Safety
///
/// `F` is the type of the function with this name.
unsafe fn find<F>(platform: cl_platform_id, name: &CStr) -> Result<F> {
    let missing = || lacks(&name.to_string_lossy());
    let names = if cfg!(windows) { "OpenCL.dll" } else { "libOpenCL.so.1" };
    // SAFETY: this is the loader that `opencl3` keeps loaded, and its function has this type.
    let address = unsafe {
        let loader = libloading::Library::new(names).map_err(|_| missing())?;
        let lookup = loader
            .get::<unsafe extern "system" fn(cl_platform_id, *const std::ffi::c_char) -> Pointer>(
                "clGetExtensionFunctionAddressForPlatform",
            );
        lookup.map_err(|_| missing())?(platform, name.as_ptr())
    };
    // SAFETY: the caller vouches for the type of this function pointer.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) }).ok_or_else(missing)
}

impl Usm {
    pub(crate) fn new(device: Device, info: &DeviceInfo) -> Result<Self> {
        // A platform may give out functions that this device of it does not support.
        if !info.extensions.iter().any(|name| name == EXTENSION) {
            return Err(lacks(EXTENSION));
        }
        let platform = device.platform().doing("finding the platform")?;
        // SAFETY: each field has its function's type in the extension.
        unsafe {
            Ok(Self {
                host: find(platform, c"clHostMemAllocINTEL")?,
                device: find(platform, c"clDeviceMemAllocINTEL")?,
                shared: find(platform, c"clSharedMemAllocINTEL")?,
                free: find(platform, c"clMemBlockingFreeINTEL")?,
                set_arg: find(platform, c"clSetKernelArgMemPointerINTEL")?,
                copy: find(platform, c"clEnqueueMemcpyINTEL")?,
                fill: find(platform, c"clEnqueueMemFillINTEL")?,
            })
        }
    }

    /// # Safety
    ///
    /// The context is alive and has this device.
    pub(crate) unsafe fn alloc(
        &self,
        context: cl_context,
        device: cl_device_id,
        kind: MemoryKind,
        bytes: usize,
        flags: u64,
    ) -> Result<Pointer> {
        let (mut code, with_flags) = (CL_SUCCESS, [CL_MEM_FLAGS_INTEL, flags, 0]);
        let properties = if flags == 0 { null() } else { with_flags.as_ptr() };
        // SAFETY: the caller vouches for the handles, and the properties end in a zero.
        let pointer = unsafe {
            match kind {
                MemoryKind::Host => {
                    (self.host)(context, properties, bytes, ALIGNMENT, &raw mut code)
                }
                MemoryKind::Device => {
                    (self.device)(context, device, properties, bytes, ALIGNMENT, &raw mut code)
                }
                MemoryKind::Shared => {
                    (self.shared)(context, device, properties, bytes, ALIGNMENT, &raw mut code)
                }
                _ => return Err(driver::no_such_memory(kind)),
            }
        };
        // The extension has no code of its own for a device that is full.
        let is_full = code == CL_OUT_OF_RESOURCES;
        let outcome = status(if is_full { CL_MEM_OBJECT_ALLOCATION_FAILURE } else { code });
        outcome.map(|()| pointer).doing(&format!("allocating {bytes} bytes"))
    }

    /// # Safety
    ///
    /// Both ranges are valid until the queue is done, and do not overlap.
    pub(crate) unsafe fn copy(
        &self,
        queue: cl_command_queue,
        to: Pointer,
        from: *const c_void,
        bytes: usize,
    ) -> Result<(), cl_int> {
        // SAFETY: the caller vouches for the ranges.
        status(unsafe { (self.copy)(queue, 0, to, from, bytes, 0, null(), null_mut()) })
    }

    /// # Safety
    ///
    /// The range is valid until the queue is done.
    pub(crate) unsafe fn zero(
        &self,
        queue: cl_command_queue,
        start: Pointer,
        bytes: usize,
    ) -> Result<(), cl_int> {
        // SAFETY: the caller vouches for the range, and the pattern is static.
        status(unsafe {
            (self.fill)(queue, start, c"".as_ptr().cast(), 1, bytes, 0, null(), null_mut())
        })
    }
}
