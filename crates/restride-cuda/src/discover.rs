//! Finds the devices and asks what each can do.

use std::ffi::CStr;
use std::sync::OnceLock;

use restride_common::Result;
use restride_xpu::driver::device_at;
use restride_xpu::{DeviceInfo, DeviceKind, Engine};

use crate::context::Context;
use crate::device::OpenDevice;
use crate::sys::{self, CUdevice, INSTALL, unavailable};

struct Found {
    device: CUdevice,
    info: DeviceInfo,
}

/// The devices, by their CUDA ordinals. One that restride cannot use keeps its place, with the
/// reason as its name.
///
/// # Errors
///
/// [`EngineUnavailable`](restride_common::ErrorKind::EngineUnavailable) if there is no driver or no
/// device.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    let place_holder = |reason: &str| DeviceInfo::minimal(reason, "CUDA", DeviceKind::Gpu);
    let all = survey()?.into_iter();
    Ok(all.map(|info| info.unwrap_or_else(|error| place_holder(error.problem()))).collect())
}

/// For each CUDA ordinal, the device or why restride cannot use it.
pub fn survey() -> Result<Vec<Result<DeviceInfo>>> {
    let all = found()?;
    Ok((0..all.len()).map(|index| Ok(device_at("cuda", all, index)?.info.clone())).collect())
}

/// Opens the device with this ordinal.
pub fn open(index: usize) -> Result<Engine> {
    open_with(index, None)
}

/// As [`open`]. A [`DeviceInfo::cache_blob`] replaces what the driver says about the device.
pub fn open_with(index: usize, blob: Option<&[u8]>) -> Result<Engine> {
    let Found { device, info } = device_at("cuda", found()?, index)?;
    let info = blob.map_or_else(|| Ok(info.clone()), |blob| info.replaced_by(blob))?;
    Ok(Engine::new(info, Box::new(OpenDevice::new(Context::retain(*device)?)?)))
}

/// The ordinal of a CUDA engine's device.
pub fn ordinal(engine: &Engine) -> Result<usize> {
    let device = engine.runtime::<OpenDevice>()?.context.device;
    Ok(found()?
        .iter()
        .take_while(|found| !found.as_ref().is_ok_and(|x| x.device == device))
        .count())
}

fn found() -> Result<&'static [Result<Found>]> {
    static FOUND: OnceLock<Result<Vec<Result<Found>>>> = OnceLock::new();
    FOUND.get_or_init(search).as_deref().map_err(Clone::clone)
}

fn search() -> Result<Vec<Result<Found>>> {
    sys::load()?;
    let mut count = 0;
    // SAFETY: the driver is loaded, and the count has a place to go.
    unsafe {
        let status = sys::cuInit(0);
        if status != sys::CUDA_SUCCESS {
            return Err(unavailable(format_args!("the driver does not start ({status})"), INSTALL));
        }
        sys::cuDeviceGetCount(&raw mut count).doing("counting the devices")?;
    }
    if count == 0 {
        return Err(unavailable("the driver offers no device", "check CUDA_VISIBLE_DEVICES"));
    }
    Ok((0..count).map(describe).collect())
}

fn describe(ordinal: i32) -> Result<Found> {
    const ACTION: &str = "examining a device";
    let (mut device, mut version, mut memory, mut name, mut uuid) = (0, 0, 0, [0; 256], [0; 16]);
    // SAFETY: the driver counted this device, and each answer has a place to go.
    unsafe {
        sys::cuDeviceGet(&raw mut device, ordinal).doing(ACTION)?;
        sys::cuDriverGetVersion(&raw mut version).doing(ACTION)?;
        sys::cuDeviceTotalMem_v2(&raw mut memory, device).doing(ACTION)?;
        sys::cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, device).doing(ACTION)?;
        sys::cuDeviceGetUuid(&raw mut uuid, device).doing(ACTION)?;
    }
    let ask = |attribute| {
        let mut value = 0;
        // SAFETY: as above.
        let status = unsafe { sys::cuDeviceGetAttribute(&raw mut value, attribute, device) };
        status.doing(ACTION).map(|()| value as u32)
    };
    let major = ask(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = ask(sys::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
    if major < 7 {
        let problem = format!("{name} is sm_{major}{minor}, older than sm_70");
        return Err(unavailable(problem, "use it through opencl or vulkan"));
    }
    let driver = format!("CUDA {}.{}", version / 1000, version % 1000 / 10);
    let mut info = DeviceInfo::minimal(&name, &driver, DeviceKind::Gpu);
    let units = ask(sys::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    info.describe_cuda((major, minor), units, memory as u64);
    // A driver that does not tell its clocks leaves the hint as it is.
    let rate = |attribute| ask(attribute).ok().filter(|&value| value > 0).map(u64::from);
    if let Some(clock) = rate(sys::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)
        && let Some(memory_clock) = rate(sys::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)
        && let Some(bus_bits) = rate(sys::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)
    {
        // The bus moves data twice in each of its cycles.
        info.bytes_per_cycle =
            (memory_clock * bus_bits / 4 / clock / u64::from(units.max(1))) as u32;
    }
    if info.features.fp8_conversions && version < 12_010 {
        info.features.fp8_conversions = false;
        let reason = "The hardware's fp8 conversions are not used, since they need CUDA 12.1.";
        info.declined.push(reason.to_owned());
    }
    info.uuid = Some(uuid);
    Ok(Found { device, info: info.checked("cuda")? })
}
