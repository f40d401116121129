//! The one driver and its one device. A reference stands for each pointer that the API requires.

use opencl3::device::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
use restride_ze::ffi::*;

use crate::state::{OPENCL, call, opencl};

const NAME: &[u8] = b"restride's test driver (no GPU: Intel's CPU OpenCL)";
static HANDLES: [u64; 2] = [0; 2];

/// Answers a query for a list of one item.
fn one<T>(count: &mut u32, item: Option<&mut T>, fill: impl FnOnce(&mut T)) -> u32 {
    call(|_| {
        item.filter(|_| *count > 0).map(fill);
        *count = 1;
        Ok(())
    })
}

pub(crate) extern "C" fn init(_flags: u32) -> u32 {
    call(|_| OPENCL.as_ref().map(drop).ok_or(ZE_RESULT_ERROR_UNINITIALIZED))
}

pub(crate) extern "C" fn drivers(count: &mut u32, driver: Option<&mut *const u64>) -> u32 {
    one(count, driver, |driver| *driver = &HANDLES[0])
}

pub(crate) extern "C" fn devices(
    _: usize,
    count: &mut u32,
    device: Option<&mut *const u64>,
) -> u32 {
    one(count, device, |device| *device = &HANDLES[1])
}

pub(crate) extern "C" fn version(_: usize, version: &mut u32) -> u32 {
    one(&mut 1, Some(version), |version| *version = 1 << 16 | 6)
}

pub(crate) extern "C" fn extensions(_: usize, count: &mut u32, _: usize) -> u32 {
    *count = 0;
    ZE_RESULT_SUCCESS
}

pub(crate) extern "C" fn driver(_: usize, properties: &mut ze_driver_properties_t) -> u32 {
    // Binaries are the OpenCL runtime's, so this version has to follow that one.
    let version = || {
        opencl()
            .device
            .driver_version()
            .unwrap_or_default()
            .bytes()
            .fold(1u32, |sum, byte| sum.wrapping_mul(31) ^ u32::from(byte))
    };
    one(&mut 1, Some(properties), |properties| properties.driverVersion = version())
}

pub(crate) extern "C" fn device(_: usize, properties: &mut ze_device_properties_t) -> u32 {
    one(&mut 1, Some(properties), |properties| {
        let device = opencl().device;
        let unpaired = std::env::var_os("RESTRIDE_ZE_UNPAIRED").is_some();
        *properties = ze_device_properties_t {
            r#type: ZE_DEVICE_TYPE_CPU,
            maxMemAllocSize: device.max_mem_alloc_size().unwrap_or_default(),
            numSlices: 1,
            numSubslicesPerSlice: 1,
            numEUsPerSubslice: device.max_compute_units().unwrap_or_default(),
            timerResolution: 1_000_000_000,
            kernelTimestampValidBits: 64,
            uuid: device.uuid_khr().ok().filter(|_| !unpaired).unwrap_or([0xee; 16]),
            name: std::array::from_fn(|at| NAME.get(at).copied().unwrap_or(0)),
            ..*properties
        };
    })
}

pub(crate) extern "C" fn compute(_: usize, properties: &mut ze_device_compute_properties_t) -> u32 {
    one(&mut 1, Some(properties), |properties| {
        (properties.maxTotalGroupSize, properties.maxGroupSizeX, properties.maxGroupCountX) =
            (1024, 1024, u32::MAX);
        properties.maxSharedLocalMemory =
            opencl().device.local_mem_size().unwrap_or_default() as u32;
        (properties.numSubGroupSizes, properties.subGroupSizes) = (3, [8, 16, 32, 0, 0, 0, 0, 0]);
    })
}

pub(crate) extern "C" fn module(_: usize, properties: &mut ze_device_module_properties_t) -> u32 {
    one(&mut 1, Some(properties), |properties| {
        let exact = opencl().device.single_fp_config().unwrap_or_default()
            & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
            != 0;
        properties.fp32flags = ZE_DEVICE_FP_FLAG_DENORM
            | if exact { ZE_DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT } else { 0 };
        (properties.flags, properties.maxArgumentsSize) =
            (ZE_DEVICE_MODULE_FLAG_FP16 | ZE_DEVICE_MODULE_FLAG_FP64, 2048);
    })
}

pub(crate) extern "C" fn queue_groups(
    _: usize,
    count: &mut u32,
    group: Option<&mut ze_command_queue_group_properties_t>,
) -> u32 {
    one(count, group, |group| {
        (group.flags, group.numQueues) = (ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE, 1)
    })
}

pub(crate) extern "C" fn memories(
    _: usize,
    count: &mut u32,
    memory: Option<&mut ze_device_memory_properties_t>,
) -> u32 {
    one(count, memory, |memory| {
        memory.totalSize = opencl().device.global_mem_size().unwrap_or_default()
    })
}
