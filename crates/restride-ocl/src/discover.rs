//! Finds the devices, and opens one.

use std::sync::OnceLock;

use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device};
use opencl3::error_codes::DLOPEN_RUNTIME_LOAD_FAILED;
use opencl3::platform::get_platforms;
use restride_common::Result;
use restride_xpu::driver::{device_at, usable};
use restride_xpu::{DeviceInfo, DeviceKind, Engine};

use crate::describe::describe;
use crate::device::{Allocator, OpenDevice};
use crate::error::{Doing, unavailable};

struct Found {
    device: Device,
    info: DeviceInfo,
}

/// The devices of all platforms that restride can use, GPUs first.
///
/// # Errors
///
/// [`EngineUnavailable`](restride_common::ErrorKind::EngineUnavailable) if there is no loader or no
/// such device.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    usable(survey()?)
}

/// As [`devices`], and after them the reason for each device or platform that was passed over.
pub fn survey() -> Result<Vec<Result<DeviceInfo>>> {
    let all = found()?;
    Ok((0..all.len()).map(|index| Ok(device_at("opencl", all, index)?.info.clone())).collect())
}

/// Opens the device at this position in [`devices`].
pub fn open(index: usize) -> Result<Engine> {
    open_with(index, Allocator::default(), None)
}

/// As [`open`], with a choice of allocator. A [`DeviceInfo::cache_blob`] replaces what the driver
/// says about the device.
pub fn open_with(index: usize, allocator: Allocator, blob: Option<&[u8]>) -> Result<Engine> {
    let Found { device, info } = device_at("opencl", found()?, index)?;
    let info = blob.map_or_else(|| Ok(info.clone()), |blob| info.replaced_by(blob))?;
    let opened = OpenDevice::new(
        Context::from_device(device).doing("opening the device")?,
        *device,
        &info,
        allocator,
    )?;
    Ok(Engine::new(info, Box::new(opened)))
}

/// Searches once, since some loaders crash when threads start them at the same time.
fn found() -> Result<&'static [Result<Found>]> {
    static FOUND: OnceLock<Result<Vec<Result<Found>>>> = OnceLock::new();
    FOUND.get_or_init(search).as_deref().map_err(Clone::clone)
}

fn search() -> Result<Vec<Result<Found>>> {
    let platforms = match get_platforms() {
        Err(error) if error.0 == DLOPEN_RUNTIME_LOAD_FAILED => {
            let fix = "install it (ocl-icd-libopencl1 on Debian) and your device's OpenCL driver";
            return Err(unavailable("the OpenCL loader library cannot be loaded", fix));
        }
        platforms => platforms.unwrap_or_default(),
    };
    let examine = |device| Ok(Found { device, info: describe(device)? });
    let mut all = Vec::new();
    for platform in platforms {
        match platform.get_devices(CL_DEVICE_TYPE_ALL).doing("listing a platform's devices") {
            Ok(devices) => all.extend(devices.into_iter().map(Device::new).map(examine)),
            Err(error) => all.push(Err(error)),
        }
    }
    if all.is_empty() {
        let fix = "install your device's OpenCL driver (intel-opencl-icd, NVIDIA's driver, \
                   mesa-opencl-icd with RUSTICL_ENABLE set, or pocl-opencl-icd for a CPU) and check \
                   that /etc/OpenCL/vendors names it";
        return Err(unavailable("no OpenCL driver offers a device", fix));
    }
    all.sort_by_key(|found| found.as_ref().map(|x| x.info.kind != DeviceKind::Gpu).map_err(drop));
    Ok(all)
}
