//! The devices that this build's runtimes offer.

#[cfg(feature = "gpu")]
mod gpu;

use restride_common::{Error, Result};

use crate::Device;

/// A driver interface.
pub(crate) struct Runtime {
    /// The name that opens it.
    pub(crate) name: &'static str,
    /// Each device by its index, or why it cannot be used.
    pub(crate) survey: fn() -> Result<Vec<Result<Device>>>,
    /// Opens a device by its index, with its cache blob if there is one.
    pub(crate) open: fn(usize, Option<&[u8]>) -> Result<crate::Engine>,
}

#[cfg(not(feature = "gpu"))]
pub(crate) const RUNTIMES: &[Runtime] = &[];
#[cfg(feature = "gpu")]
pub(crate) use self::gpu::RUNTIMES;

/// The CPU, and every device that a driver offers and restride can use.
pub fn devices() -> Vec<Device> {
    [Device::host("cpu")].into_iter().chain(offered()).collect()
}

/// The names of this build's runtimes, such as `cuda`.
pub fn runtimes() -> Vec<&'static str> {
    RUNTIMES.iter().map(|runtime| runtime.name).collect()
}

/// Each device that one of the [`runtimes`] lists, or why restride passes it over. It loads no
/// other runtime's driver, but Level Zero asks OpenCL's about its devices.
///
/// # Errors
///
/// If the runtime has no driver or no device. The error says what to install.
pub fn survey(runtime: &str) -> Result<Vec<Result<Device>>> {
    let found = RUNTIMES.iter().find(|known| known.name == runtime);
    found
        .ok_or_else(|| Error::unknown("runtime", runtime, &runtimes()))
        .and_then(|found| (found.survey)())
}

/// The devices of all runtimes. Each driver is loaded only when the iterator gets to it.
pub(crate) fn offered() -> impl Iterator<Item = Device> {
    RUNTIMES.iter().flat_map(|runtime| (runtime.survey)().unwrap_or_default().into_iter().flatten())
}
