//! Starts the drivers, and knows what each version of one can do.

use std::ptr::null_mut;
use std::sync::Mutex;

use restride_common::Result;

use crate::api::{check, functions, listed, text};
use crate::ffi::{self, Handle};

/// Intel's driver adds the last number of its release, as 27191 in 23.35.27191, to this.
const INTEL_VERSION_BASE: u32 = 0x0103_0000;
/// Release 23.35. From 23.22 to 23.30 a list takes the in-order flag, and ignores it.
const INTEL_BUILD_WITH_ORDER: u32 = 27_191;
/// Release 25.35. The compilers of earlier ones may not know `SPV_INTEL_2d_block_io`, and they end
/// the process when they meet an extension that they do not know.
const INTEL_BUILD_WITH_2D_MESSAGES: u32 = 35_096;

/// Starts the GPUs' drivers. An NPU's is left alone, since it runs no SPIR-V.
pub(crate) fn start() -> Result<Vec<Handle>> {
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = STARTING.lock();
    // The older calls are undefined once any part of the process has used the newer one.
    if let Some(drivers) = start_by_type()? {
        return Ok(drivers);
    }
    // SAFETY: `listed` gives the call room for as many handles as it counts.
    unsafe {
        ze!(zeInit(ffi::ZE_INIT_FLAG_GPU_ONLY))?;
        listed(null_mut(), |count, drivers| ze!(zeDriverGet(count, drivers)))
    }
}

/// None if the loader or all the drivers are older than `zeInitDrivers`.
fn start_by_type() -> Result<Option<Vec<Handle>>> {
    let Some(start) = functions()?.zeInitDrivers else { return Ok(None) };
    let drivers = listed(null_mut(), |count, drivers| {
        let flags = ffi::ZE_INIT_DRIVER_TYPE_FLAG_GPU;
        let mut wanted = ffi::ze_init_driver_type_desc_t { flags, ..Default::default() };
        // SAFETY: `listed` makes room for what it counts, and the descriptor outlives the call.
        match unsafe { start(count, drivers, &raw mut wanted) } {
            ffi::ZE_RESULT_ERROR_UNINITIALIZED
            | ffi::ZE_RESULT_ERROR_UNSUPPORTED_VERSION
            | ffi::ZE_RESULT_ERROR_UNSUPPORTED_FEATURE => Ok(()),
            status => check("zeInitDrivers", status),
        }
    })?;
    let started = Vec::from_iter(drivers.into_iter().filter(|driver| !driver.is_null()));
    Ok((!started.is_empty()).then_some(started))
}

/// A driver, and what it says of itself.
#[derive(Clone)]
pub(crate) struct Driver {
    pub(crate) handle: Handle,
    /// Each maker packs it in its own way.
    version: u32,
    api_version: u32,
    extensions: Vec<String>,
}

/// Who made a driver, which says how to read its version.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Maker {
    Intel,
    Other,
}

impl Driver {
    /// # Safety
    ///
    /// The handle is a driver's.
    pub(crate) unsafe fn new(handle: Handle) -> Result<Self> {
        let (mut properties, mut api_version) = (ffi::ze_driver_properties_t::default(), 0);
        // SAFETY: the caller vouches for the handle, and each answer has a place to go.
        let extensions = unsafe {
            ze!(zeDriverGetProperties(handle, &raw mut properties))?;
            ze!(zeDriverGetApiVersion(handle, &raw mut api_version))?;
            listed(Default::default(), |count, extensions| {
                ze!(zeDriverGetExtensionProperties(handle, count, extensions))
            })?
        };
        let extensions = extensions.iter().map(|extension| text(&extension.name)).collect();
        Ok(Self { handle, version: properties.driverVersion, api_version, extensions })
    }

    pub(crate) fn has(&self, extension: &str) -> bool {
        self.extensions.iter().any(|name| name == extension)
    }

    /// None also for a driver that was built without its release's number.
    fn intel_build(&self, maker: Maker) -> Option<u32> {
        let build = self.version.checked_sub(INTEL_VERSION_BASE)?;
        (maker == Maker::Intel && (1..=0xffff).contains(&build)).then_some(build)
    }

    pub(crate) fn name(&self, maker: Maker) -> String {
        let build = (self.intel_build(maker))
            .map_or_else(|| format!("{:#x}", self.version), |build| build.to_string());
        format!(
            "Level Zero {}.{}, build {build}",
            self.api_version >> 16,
            self.api_version & 0xffff
        )
    }

    /// In-order lists came with version 1.7. Intel's driver had them while it still reported 1.3.
    pub(crate) fn keeps_order(&self, maker: Maker) -> bool {
        match (maker, self.intel_build(maker)) {
            (_, Some(build)) => build >= INTEL_BUILD_WITH_ORDER,
            (Maker::Intel, None) => self.api_version > ffi::version(1, 3),
            (Maker::Other, None) => self.api_version >= ffi::version(1, 7),
        }
    }

    /// No query lists a compiler's SPIR-V extensions, so only the release can tell.
    pub(crate) fn compiles_2d_messages(&self, maker: Maker) -> bool {
        self.intel_build(maker).is_some_and(|build| build >= INTEL_BUILD_WITH_2D_MESSAGES)
    }
}
