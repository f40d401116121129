//! Engines, by name.

use std::fmt;
use std::sync::Arc;

use restride_common::{Error, ErrorKind, MemoryDesc, Result};
use restride_gpu::Gpu;
use restride_xpu::{DeviceInfo, DeviceKind};

use crate::{Buffer, Stream};

const NAMES: &str = "cpu, opencl, opencl:N, gpu, interp or interp:PROFILE";

/// A device that runs primitives. A clone shares its buffers and its compiled kernels.
#[derive(Clone)]
pub struct Engine {
    device: Arc<Device>,
    /// None on the CPU.
    pub(crate) gpu: Option<Gpu>,
}

/// What an engine runs on.
#[derive(Clone, Debug)]
pub struct Device {
    engine: String,
    info: Option<DeviceInfo>,
}

impl Device {
    /// The name that opens it, such as `opencl:0`.
    pub fn engine(&self) -> &str {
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

    /// The size of its memory, unless that is the host's.
    pub fn memory_bytes(&self) -> Option<u64> {
        self.info.as_ref().map(|info| info.memory_bytes)
    }

    /// The size of its largest buffer, unless only the host's memory limits that.
    pub fn max_buffer_bytes(&self) -> Option<u64> {
        self.info.as_ref().map(|info| info.max_alloc_bytes)
    }
}

/// The CPU, and every device that a driver offers.
pub fn devices() -> Vec<Device> {
    let opencl = opencl::devices().unwrap_or_default().into_iter().enumerate();
    let opencl =
        opencl.map(|(index, info)| Device { engine: format!("opencl:{index}"), info: Some(info) });
    [Engine::cpu().device().clone()].into_iter().chain(opencl).collect()
}

#[cfg(feature = "opencl")]
use restride_ocl as opencl;

#[cfg(not(feature = "opencl"))]
mod opencl {
    use super::{DeviceInfo, Result, unavailable};

    pub(super) fn devices() -> Result<Vec<DeviceInfo>> {
        Ok(Vec::new())
    }

    pub(super) fn open(_: usize) -> Result<restride_xpu::Engine> {
        Err(unavailable("opencl", "is not in this build", "turn on restride's feature `opencl`"))
    }
}

fn unavailable(name: &str, problem: &str, fix: &str) -> Error {
    Error::new(ErrorKind::EngineUnavailable, format!("engine {name}"), problem, fix)
}

impl Engine {
    /// The host's threads, which need no driver.
    pub fn cpu() -> Self {
        Self { device: Arc::new(Device { engine: "cpu".into(), info: None }), gpu: None }
    }

    /// Opens an engine by name. One that is missing is an error, never a fallback.
    ///
    /// | Name | Engine |
    /// |---|---|
    /// | `cpu` | the host's threads |
    /// | `opencl`, `opencl:N` | an OpenCL device; GPUs are numbered first |
    /// | `gpu` | the first GPU of [`devices`] |
    /// | `interp`, `interp:PROFILE` | the checking interpreter, as `h100`, `pvc`, `dg2`, `bmg` or `minimal` |
    pub fn open(name: &str) -> Result<Self> {
        let unknown = || {
            Error::new(
                ErrorKind::InvalidArgument,
                "engine",
                format!("{name:?} is unknown"),
                format!("use {NAMES}"),
            )
        };
        let (runtime, detail) = name.split_once(':').map_or((name, None), |(x, y)| (x, Some(y)));
        let index = || detail.map_or(Ok(0), |index| index.parse::<usize>().map_err(|_| unknown()));
        let (name, engine) = match runtime {
            "cpu" if index()? == 0 => return Ok(Self::cpu()),
            "gpu" if detail.is_none() => {
                let fix = "install your GPU's OpenCL driver, or use cpu";
                let found = devices().into_iter().find(Device::is_gpu);
                return Self::open(
                    found.ok_or_else(|| unavailable(name, "no driver offers a GPU", fix))?.engine(),
                );
            }
            "opencl" => (format!("opencl:{}", index()?), opencl::open(index()?)?),
            "interp" => (name.to_owned(), restride_xpu::Engine::interpreter(detail)?),
            "ze" | "vulkan" | "cuda" => {
                let fix = "install the GPU's OpenCL driver and use opencl";
                return Err(unavailable(name, "this version of restride has no such engine", fix));
            }
            _ => return Err(unknown()),
        };
        let device = Arc::new(Device { engine: name, info: Some(engine.info().clone()) });
        Ok(Self { device, gpu: Some(Gpu::new(engine)) })
    }

    /// What it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The names of its implementations, in the order in which dispatch tries them.
    pub fn implementations(&self) -> Vec<&'static str> {
        if self.gpu.is_some() {
            restride_gpu::implementations()
        } else {
            restride_cpu::implementations()
        }
    }

    /// How many kernels its driver has compiled so far.
    pub fn compilations(&self) -> u64 {
        self.gpu.as_ref().map_or(0, |gpu| gpu.engine().compilations())
    }

    /// A new stream.
    pub fn stream(&self) -> Result<Stream> {
        Stream::new(self)
    }

    /// A buffer of zeros for a tensor, which remembers the tensor's type.
    pub fn alloc(&self, desc: &MemoryDesc) -> Result<Buffer> {
        Ok(self.alloc_bytes(desc.size_in_bytes())?.typed(Some(desc.data_type())))
    }

    /// A buffer of zeros for tensors of any type.
    pub fn alloc_bytes(&self, bytes: usize) -> Result<Buffer> {
        Buffer::zeroed(self, bytes)
    }

    /// Whether they share their buffers. All CPU engines do.
    pub(crate) fn same_as(&self, other: &Self) -> bool {
        match (&self.gpu, &other.gpu) {
            (Some(ours), Some(theirs)) => ours.engine().same_as(theirs.engine()),
            (ours, theirs) => ours.is_none() && theirs.is_none(),
        }
    }
}

impl Default for Engine {
    /// The CPU.
    fn default() -> Self {
        Self::cpu()
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.device.engine).finish()
    }
}
