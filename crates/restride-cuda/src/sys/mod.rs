//! The part of `cuda.h` that restride uses, under the header's names.
//!
//! Published bindings make a status an enum, so a code from a newer driver is undefined behaviour.
//! They also open `libcuda.so`, which can be a toolkit's stub.

#![allow(non_snake_case, clippy::too_many_arguments, reason = "these are the header's functions")]

mod error;

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;

use restride_common::Result;

pub(crate) use self::error::{INSTALL, unavailable};

pub(crate) type CUdevice = i32;
pub(crate) type CUdeviceptr = u64;
pub(crate) type CUcontext = *mut c_void;
pub(crate) type CUevent = *mut c_void;
pub(crate) type CUfunction = *mut c_void;
pub(crate) type CUlinkState = *mut c_void;
pub(crate) type CUmodule = *mut c_void;
pub(crate) type CUstream = *mut c_void;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub(crate) struct CUresult(pub(crate) u32);

pub(crate) const CUDA_SUCCESS: CUresult = CUresult(0);
pub(crate) const CUDA_ERROR_OUT_OF_MEMORY: CUresult = CUresult(2);
pub(crate) const CUDA_ERROR_UNSUPPORTED_PTX_VERSION: CUresult = CUresult(222);

pub(crate) const CU_DEVICE_ATTRIBUTE_CLOCK_RATE: u32 = 13;
pub(crate) const CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: u32 = 16;
pub(crate) const CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: u32 = 36;
pub(crate) const CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: u32 = 37;
pub(crate) const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: u32 = 75;
pub(crate) const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: u32 = 76;
pub(crate) const CU_EVENT_DEFAULT: u32 = 0;
pub(crate) const CU_EVENT_DISABLE_TIMING: u32 = 2;
pub(crate) const CU_JIT_INFO_LOG_BUFFER: u32 = 3;
pub(crate) const CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES: u32 = 4;
pub(crate) const CU_JIT_ERROR_LOG_BUFFER: u32 = 5;
pub(crate) const CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6;
pub(crate) const CU_JIT_LOG_VERBOSE: u32 = 12;
pub(crate) const CU_JIT_INPUT_PTX: u32 = 1;
pub(crate) const CU_MEM_ATTACH_GLOBAL: u32 = 1;
pub(crate) const CU_STREAM_CAPTURE_MODE_RELAXED: u32 = 2;
pub(crate) const CU_STREAM_CAPTURE_STATUS_NONE: u32 = 0;
pub(crate) const CU_STREAM_NON_BLOCKING: u32 = 1;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

static LOADED: OnceLock<Result<Functions>> = OnceLock::new();

/// Loads the driver. Each function of this module may be called only once this has succeeded.
pub(crate) fn load() -> Result<()> {
    let open = || {
        // SAFETY: this is NVIDIA's driver, whose initializers ask nothing of their process.
        let library = unsafe { libloading::Library::new(LIBRARY) }
            .map_err(|_| unavailable(format_args!("{LIBRARY} cannot be loaded"), INSTALL))?;
        Functions::find(Box::leak(Box::new(library))).map_err(|missing| {
            unavailable(format_args!("{LIBRARY} lacks {missing}"), "update NVIDIA's driver")
        })
    };
    LOADED.get_or_init(open).as_ref().map(drop).map_err(Clone::clone)
}

fn functions() -> &'static Functions {
    LOADED.get().and_then(|loaded| loaded.as_ref().ok()).expect("devices come from a loaded driver")
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $ty:ty),*);)*) => {
        struct Functions { $($name: unsafe extern "system" fn($($ty),*) -> CUresult),* }

        impl Functions {
            /// The error is the name of a function that the driver lacks.
            fn find(driver: &'static libloading::Library) -> Result<Self, &'static str> {
                // SAFETY: each function has the type that the header gives it.
                Ok(Self { $($name: *unsafe { driver.get(stringify!($name)) }.map_err(|_| stringify!($name))?),* })
            }
        }

        $(pub(crate) unsafe fn $name($($argument: $ty),*) -> CUresult {
            // SAFETY: the caller keeps to the driver's reference.
            unsafe { (functions().$name)($($argument),*) }
        })*
    };
}

functions! {
    cuInit(flags: u32);
    cuGetErrorName(status: CUresult, name: *mut *const c_char);
    cuDriverGetVersion(version: *mut i32);
    cuDeviceGetCount(count: *mut i32);
    cuDeviceGet(device: *mut CUdevice, ordinal: i32);
    cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: CUdevice);
    cuDeviceGetName(name: *mut u8, len: i32, device: CUdevice);
    cuDeviceGetUuid(uuid: *mut [u8; 16], device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuThreadExchangeStreamCaptureMode(mode: *mut u32);
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemAllocManaged(address: *mut CUdeviceptr, bytes: usize, flags: u32);
    cuMemHostAlloc(start: *mut *mut c_void, bytes: usize, flags: u32);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemFreeHost(start: *mut c_void);
    cuMemsetD8Async(address: CUdeviceptr, byte: u8, bytes: usize, stream: CUstream);
    cuMemcpyAsync(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuStreamCreate(stream: *mut CUstream, flags: u32);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamGetCtx(stream: CUstream, context: *mut CUcontext);
    cuStreamIsCapturing(stream: CUstream, status: *mut u32);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: u32);
    cuEventCreate(event: *mut CUevent, flags: u32);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuLinkCreate_v2(count: u32, options: *mut u32, values: *mut *mut c_void, link: *mut CUlinkState);
    cuLinkAddData_v2(
        link: CUlinkState, kind: u32, data: *mut c_void, bytes: usize, name: *const c_char,
        count: u32, options: *mut u32, values: *mut *mut c_void
    );
    cuLinkComplete(link: CUlinkState, cubin: *mut *mut c_void, bytes: *mut usize);
    cuLinkDestroy(link: CUlinkState);
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuLaunchKernel(
        function: CUfunction, groups_x: u32, groups_y: u32, groups_z: u32, threads_x: u32,
        threads_y: u32, threads_z: u32, local_bytes: u32, stream: CUstream,
        arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
}
