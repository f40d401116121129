//! Finds the devices, and opens one.

use std::ptr::null_mut;
use std::sync::Arc;

use restride_common::Result;
use restride_xpu::driver::{device_at, usable};
use restride_xpu::{DeviceInfo, DeviceKind, Engine};

use crate::api::{listed, no_device};
use crate::describe::Found;
use crate::device::OpenDevice;
use crate::drivers::{self, Driver};
use crate::ffi::Handle;

/// The devices of all drivers that restride can use, GPUs first.
///
/// # Errors
///
/// `EngineUnavailable` if there is no loader or no such device.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    usable(survey()?)
}

/// As [`devices`], and after them the reason for each device or driver that was passed over.
pub fn survey() -> Result<Vec<Result<DeviceInfo>>> {
    Ok(search()?.into_iter().map(|found| Ok(found?.describe())).collect())
}

/// Opens the device at this position in [`devices`].
pub fn open(index: usize) -> Result<Engine> {
    open_with(index, None)
}

/// As [`open`]. With a [`DeviceInfo::cache_blob`], the device's OpenCL driver is not loaded to
/// complete its description.
pub fn open_with(index: usize, blob: Option<&[u8]>) -> Result<Engine> {
    let found = Arc::clone(device_at("ze", &search()?, index)?);
    let info = blob.map_or_else(|| Ok(found.describe()), |blob| found.info.replaced_by(blob))?;
    OpenDevice::open(found, None, info)
}

fn search() -> Result<Vec<Result<Arc<Found>>>> {
    let mut all = Vec::new();
    for driver in drivers::start()? {
        // SAFETY: the loader just gave this driver.
        all.extend(unsafe { devices_of(driver) }.unwrap_or_else(|error| vec![Err(error)]));
    }
    if all.is_empty() {
        return Err(no_device());
    }
    all.sort_by_key(|found| found.as_ref().map(|x| x.info.kind != DeviceKind::Gpu).map_err(drop));
    Ok(all)
}

/// # Safety
///
/// The handle is a driver's.
unsafe fn devices_of(handle: Handle) -> Result<Vec<Result<Arc<Found>>>> {
    // SAFETY: the caller vouches for the driver, and `listed` makes room for its devices.
    unsafe {
        let driver = Driver::new(handle)?;
        let devices =
            listed(null_mut(), |count, devices| ze!(zeDeviceGet(handle, count, devices)))?;
        Ok(devices.into_iter().map(|device| Found::new(driver.clone(), device)).collect())
    }
}
