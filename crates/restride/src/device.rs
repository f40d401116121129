//! The devices that this build's runtimes offer.

use restride_common::{Error, Result};
use restride_xpu::{DeviceInfo, DeviceKind};

use crate::Engine;

/// What an engine runs on.
#[derive(Clone, Debug)]
pub struct Device {
    pub(crate) engine: String,
    pub(crate) info: Option<DeviceInfo>,
}

impl Device {
    /// The name with which [`Engine::open`] opens it, such as `opencl:0`.
    pub fn engine_name(&self) -> &str {
        &self.engine
    }

    /// The hardware's name.
    pub fn name(&self) -> &str {
        self.info.as_ref().map_or("host processor", |info| &info.name)
    }

    /// The driver's name and version.
    pub fn driver(&self) -> &str {
        self.info.as_ref().map_or("built in", |info| &info.driver)
    }

    /// Whether it is a real GPU.
    pub fn is_gpu(&self) -> bool {
        self.info.as_ref().is_some_and(|info| info.kind == DeviceKind::Gpu)
    }

    /// Whether its hardware keeps subnormal floats. The results are the same if not, but data near
    /// the subnormals is slower.
    pub fn keeps_subnormals(&self) -> bool {
        self.info.as_ref().is_none_or(|info| info.features.subnormals)
    }

    /// The size of its memory, unless that is the host's.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.info.as_ref().map(|info| info.memory_bytes)
    }

    /// The size of its largest buffer, unless only the host's memory limits that.
    pub fn max_buffer_bytes(&self) -> Option<u64> {
        self.info.as_ref().map(|info| info.max_alloc_bytes)
    }
}

/// A driver interface, by the name that opens it.
pub(crate) struct Runtime {
    pub(crate) name: &'static str,
    /// Each device by its index, or why it cannot be used.
    survey: fn() -> Result<Vec<Result<DeviceInfo>>>,
    /// Opens a device by its index, with its cache blob if there is one.
    pub(crate) open: fn(usize, Option<&[u8]>) -> Result<restride_xpu::Engine>,
}

/// Those in this build. Where two offer one GPU, the earlier one is its maker's own.
pub(crate) const RUNTIMES: &[Runtime] = &[
    #[cfg(feature = "cuda")]
    Runtime { name: "cuda", survey: restride_cuda::survey, open: restride_cuda::open_with },
    #[cfg(feature = "ze")]
    Runtime { name: "ze", survey: restride_ze::survey, open: restride_ze::open_with },
    #[cfg(feature = "opencl")]
    Runtime {
        name: "opencl",
        survey: restride_ocl::survey,
        open: |index, blob| restride_ocl::open_with(index, Default::default(), blob),
    },
    #[cfg(feature = "vulkan")]
    Runtime {
        name: "vulkan",
        survey: restride_vk::survey,
        open: |index, blob| restride_vk::open_with(index, None, blob),
    },
];

impl Runtime {
    fn devices(&self) -> Result<Vec<Result<Device>>> {
        let named = |(index, info): (usize, Result<DeviceInfo>)| {
            Ok(Device { engine: format!("{}:{index}", self.name), info: Some(info?) })
        };
        Ok((self.survey)()?.into_iter().enumerate().map(named).collect())
    }
}

/// The CPU, and every device that a driver offers and restride can use.
pub fn devices() -> Vec<Device> {
    [Engine::cpu().device().clone()].into_iter().chain(offered()).collect()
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
    found.ok_or_else(|| Error::unknown("runtime", runtime, &runtimes()))?.devices()
}

/// It loads each driver only when it gets there.
pub(crate) fn offered() -> impl Iterator<Item = Device> {
    RUNTIMES.iter().flat_map(|runtime| runtime.devices().unwrap_or_default().into_iter().flatten())
}
