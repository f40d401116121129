//! The drivers and their devices. A reference stands for each pointer that the API requires, and a
//! `usize` for a handle.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use opencl3::device::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT;
use restride_ze::ffi::*;

use crate::awkward::Way::{self, *};
use crate::awkward::{ASKED, pairs, way_of};
use crate::state::{OPENCL, call, opencl};

const NAME: &str = "restride's test driver (no GPU: Intel's CPU OpenCL)";
/// The limit that a driver with [`SmallBuffers`] states.
pub(crate) const SMALL_BUFFER_BYTES: u64 = 64;
const ARC_B580_IP_VERSION: u32 = 20 << 22 | 1 << 14;

static WAS_STARTED_BY_TYPE: AtomicBool = AtomicBool::new(false);

fn array(text: &str) -> [u8; 256] {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(0))
}

/// Answers a query for a list.
///
/// # Safety
///
/// `items` is null, or has room for `count`.
unsafe fn list<T>(count: &mut u32, items: *mut T, all: impl FnOnce() -> Vec<T>) -> u32 {
    call(|_| {
        let (all, room) = (all(), if items.is_null() { 0 } else { *count as usize });
        *count = all.len() as u32;
        // SAFETY: the caller vouches for the room.
        (0..room).zip(all).for_each(|(at, item)| unsafe { items.add(at).write(item) });
        Ok(())
    })
}

fn start() -> u32 {
    call(|_| OPENCL.as_ref().map(drop).ok_or(ZE_RESULT_ERROR_UNINITIALIZED))
}

pub(crate) extern "C" fn init(_flags: u32) -> u32 {
    assert!(!WAS_STARTED_BY_TYPE.load(Relaxed), "zeInit is called beside zeInitDrivers");
    start()
}

pub(crate) unsafe extern "C" fn drivers(count: &mut u32, drivers: *mut usize) -> u32 {
    // SAFETY: the application has room for `count`.
    unsafe { list(count, drivers, || pairs().iter().map(|pair| pair.driver).collect()) }
}

/// It lists an NPU's driver too, as a loader does that something else has started.
pub(crate) unsafe extern "C" fn init_drivers(
    count: &mut u32,
    handles: *mut usize,
    _: usize,
) -> u32 {
    if *ASKED == Some(OldApi) {
        return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    }
    let status = start();
    if status != ZE_RESULT_SUCCESS {
        return status;
    }
    WAS_STARTED_BY_TYPE.store(true, Relaxed);
    // SAFETY: the application has room for `count`.
    unsafe { drivers(count, handles) }
}

pub(crate) unsafe extern "C" fn devices(
    driver: usize,
    count: &mut u32,
    devices: *mut usize,
) -> u32 {
    match way_of(driver) {
        Some(FailingDriver) => return ZE_RESULT_ERROR_DEVICE_LOST,
        Some(Aborts) => std::process::abort(),
        Some(Hangs) => loop {
            std::thread::park();
        },
        _ => {}
    }
    let own = || pairs().iter().filter(|x| x.driver == driver).map(|x| x.device).collect();
    // SAFETY: the application has room for `count`.
    unsafe { list(count, devices, own) }
}

pub(crate) extern "C" fn api_version(driver: usize, api_version: &mut u32) -> u32 {
    let is_old = matches!(way_of(driver), Some(OldApi | NoOrder));
    *api_version = version(1, if is_old { 3 } else { 10 });
    call(|_| Ok(()))
}

pub(crate) unsafe extern "C" fn extensions(
    driver: usize,
    count: &mut u32,
    extensions: *mut ze_driver_extension_properties_t,
) -> u32 {
    let names = match way_of(driver) {
        Some(NoExtensions) => &[][..],
        _ => &[
            ZE_DEVICE_IP_VERSION_EXT_NAME,
            ZE_EU_COUNT_EXT_NAME,
            ZE_FLOAT_ATOMICS_EXT_NAME,
            ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME,
        ],
    };
    let named = |name: &&str| ze_driver_extension_properties_t {
        name: array(name),
        version: version(1, 0),
    };
    // SAFETY: the application has room for `count`.
    unsafe { list(count, extensions, || names.iter().map(named).collect()) }
}

pub(crate) extern "C" fn driver(driver: usize, properties: &mut ze_driver_properties_t) -> u32 {
    // Binaries are the OpenCL runtime's, so this version has to follow that one.
    let text = opencl().device.driver_version().unwrap_or_default();
    let digest = text.bytes().fold(1u32, |sum, byte| sum.wrapping_mul(31) ^ u32::from(byte));
    let intel_build = way_of(driver).and_then(Way::intel_build);
    properties.driverVersion = intel_build.map_or(digest, |build| 0x0103_0000 + build);
    call(|_| Ok(()))
}

fn check_chain(way: Option<Way>, next: Handle) -> Result<(), u32> {
    let is_refused = !next.is_null() && matches!(way, Some(Npu | NoExtensions));
    if is_refused { Err(ZE_RESULT_ERROR_INVALID_ARGUMENT) } else { Ok(()) }
}

pub(crate) unsafe extern "C" fn device(
    handle: usize,
    properties: &mut ze_device_properties_t,
) -> u32 {
    let (way, device) = (way_of(handle), opencl().device);
    let is_arc = matches!(way, Some(OldCompiler | NewCompiler));
    let is_unpaired = is_arc || std::env::var_os("RESTRIDE_ZE_UNPAIRED").is_some();
    let hint = u32::from(way != Some(ZeroHints));
    *properties = ze_device_properties_t {
        r#type: match way {
            Some(Npu) => ZE_DEVICE_TYPE_VPU,
            _ if is_arc => ZE_DEVICE_TYPE_GPU,
            _ => ZE_DEVICE_TYPE_CPU,
        },
        vendorId: way.and_then(Way::intel_build).map_or(0, |_| 0x8086),
        maxMemAllocSize: match way {
            Some(SmallBuffers) => SMALL_BUFFER_BYTES,
            _ => device.max_mem_alloc_size().unwrap_or_default(),
        },
        numSlices: hint,
        numSubslicesPerSlice: 1,
        numEUsPerSubslice: device.max_compute_units().unwrap_or_default(),
        timerResolution: u64::from(hint) * 1_000_000_000,
        kernelTimestampValidBits: hint * 64,
        uuid: device.uuid_khr().ok().filter(|_| !is_unpaired).unwrap_or([0xee; 16]),
        name: array(&way.map_or(NAME.to_owned(), |way| format!("{way:?} of {NAME}"))),
        ..*properties
    };
    // SAFETY: each chained structure starts with its type, and only one of that type is written.
    unsafe {
        let next = properties.pNext.cast::<ze_device_ip_version_ext_t>();
        if is_arc && !next.is_null() && (*next).stype == ZE_STRUCTURE_TYPE_DEVICE_IP_VERSION_EXT {
            (*next).ipVersion = ARC_B580_IP_VERSION;
        }
    }
    call(|_| check_chain(way, properties.pNext))
}

pub(crate) extern "C" fn compute(
    device: usize,
    properties: &mut ze_device_compute_properties_t,
) -> u32 {
    if way_of(device) != Some(ZeroLimits) {
        (properties.maxTotalGroupSize, properties.maxGroupSizeX) = (1024, 1024);
        properties.maxGroupCountX = u32::MAX;
        properties.maxSharedLocalMemory =
            opencl().device.local_mem_size().unwrap_or_default() as u32;
    }
    properties.numSubGroupSizes = 3;
    if way_of(device) != Some(ZeroHints) {
        properties.subGroupSizes = [8, 16, 32, 0, 0, 0, 0, 0];
    }
    call(|_| Ok(()))
}

pub(crate) extern "C" fn module(
    device: usize,
    properties: &mut ze_device_module_properties_t,
) -> u32 {
    let way = way_of(device);
    let single = opencl().device.single_fp_config().unwrap_or_default();
    let is_exact = single & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0;
    properties.fp32flags =
        ZE_DEVICE_FP_FLAG_DENORM | if is_exact { ZE_DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT } else { 0 };
    properties.flags = ZE_DEVICE_MODULE_FLAG_FP16 | ZE_DEVICE_MODULE_FLAG_FP64;
    properties.maxArgumentsSize = 2048;
    properties.spirvVersionSupported = if way == Some(NoSpirv) { 0 } else { version(1, 2) };
    call(|_| match way {
        Some(FailingQuery) => Err(ZE_RESULT_ERROR_UNSUPPORTED_FEATURE),
        _ => check_chain(way, properties.pNext),
    })
}

pub(crate) unsafe extern "C" fn queue_groups(
    device: usize,
    count: &mut u32,
    groups: *mut ze_command_queue_group_properties_t,
) -> u32 {
    let computes = way_of(device) != Some(NoComputeQueue);
    let flags = if computes { ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE } else { 0 };
    let group = ze_command_queue_group_properties_t { flags, numQueues: 1, ..Default::default() };
    // SAFETY: the application has room for `count`.
    unsafe { list(count, groups, || vec![group]) }
}

pub(crate) unsafe extern "C" fn memories(
    device: usize,
    count: &mut u32,
    memories: *mut ze_device_memory_properties_t,
) -> u32 {
    let bytes = opencl().device.global_mem_size().unwrap_or_default();
    let memory = ze_device_memory_properties_t { totalSize: bytes, ..Default::default() };
    let all = || vec![memory; usize::from(way_of(device) != Some(ZeroHints))];
    // SAFETY: the application has room for `count`.
    unsafe { list(count, memories, all) }
}
