//! The devices that this build's runtimes offer.

use restride_common::{Error, Result};

/// What an engine runs on.
#[derive(Clone, Debug)]
pub struct Device {
    pub(crate) engine_name: String,
    pub(crate) name: String,
    pub(crate) driver: String,
    pub(crate) is_gpu: bool,
    pub(crate) keeps_subnormals: bool,
    pub(crate) memory_bytes: Option<u64>,
    pub(crate) max_buffer_bytes: Option<u64>,
}

impl Device {
    pub(crate) fn host(engine_name: &str) -> Self {
        Self {
            engine_name: engine_name.into(),
            name: "host processor".into(),
            driver: "built in".into(),
            is_gpu: false,
            keeps_subnormals: true,
            memory_bytes: None,
            max_buffer_bytes: None,
        }
    }

    /// The name with which [`Engine::open`](crate::Engine::open) opens it, such as `opencl:0`.
    pub fn engine_name(&self) -> &str {
        &self.engine_name
    }

    /// The hardware's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The driver's name and version.
    pub fn driver(&self) -> &str {
        &self.driver
    }

    /// Whether it is a real GPU.
    pub fn is_gpu(&self) -> bool {
        self.is_gpu
    }

    /// Whether its hardware keeps subnormal floats. The results are the same if not, but data near
    /// the subnormals is slower.
    pub fn keeps_subnormals(&self) -> bool {
        self.keeps_subnormals
    }

    /// The size of its memory, unless that is the host's.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.memory_bytes
    }

    /// The size of its largest buffer, unless only the host's memory limits that.
    pub fn max_buffer_bytes(&self) -> Option<u64> {
        self.max_buffer_bytes
    }
}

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
pub(crate) use crate::gpu::RUNTIMES;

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
