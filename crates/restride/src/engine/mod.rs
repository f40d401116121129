//! Engines, by name, with the buffers and streams that they make.

mod buffer;
#[cfg(feature = "gpu")]
mod interop;
#[cfg(feature = "gpu")]
mod launches;
mod runtimes;
mod stream;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use restride_common::{Error, ErrorKind, MemoryDesc, Result};
use restride_cpu::Simd;

pub use self::buffer::Buffer;
pub(crate) use self::buffer::Storage;
use self::runtimes::{RUNTIMES, offered};
pub use self::runtimes::{devices, runtimes, survey};
pub use self::stream::Stream;
use crate::Device;

#[rustfmt::skip]
const NAMES: [&str; 15] = [
    "cpu", "cpu:avx512", "cpu:avx2", "cpu:neon", "cpu:portable", "gpu", "cuda", "cuda:0", "vulkan", "vulkan:0",
    "opencl", "opencl:0", "ze", "ze:0", "interp",
];

/// A device that runs primitives. A clone shares its buffers and its compiled kernels.
#[derive(Clone)]
pub struct Engine {
    pub(crate) device: Arc<Device>,
    pub(crate) backend: Backend,
}

#[derive(Clone)]
pub(crate) enum Backend {
    Cpu(Simd),
    #[cfg(feature = "gpu")]
    Gpu(Arc<restride_gpu::Gpu>),
}

/// Gives `$on_gpu` if an engine has a GPU, and else `$on_cpu`. Without the feature, `$on_gpu` is left out.
macro_rules! with_gpu {
    ($engine:expr, $gpu:pat => $on_gpu:expr, else $on_cpu:expr) => {
        match &$engine.backend {
            #[cfg(feature = "gpu")]
            Backend::Gpu($gpu) => $on_gpu,
            Backend::Cpu(_) => $on_cpu,
        }
    };
}

fn unavailable(name: &str, problem: &str, fix: &str) -> Error {
    Error::new(ErrorKind::EngineUnavailable, format!("engine {name}"), problem, fix)
}

/// The CPU compiles nothing, so its blobs are empty.
pub(crate) fn check_no_blob(blob: Option<&[u8]>) -> Result<()> {
    match blob.unwrap_or_default().len() {
        0 => Ok(()),
        len => Err(Error::new(
            ErrorKind::InvalidBlob,
            "cache blob",
            format!("of {len} bytes is not for the cpu engine"),
            "create without it",
        )),
    }
}

/// The first outcome but for those of devices that cannot be opened, or else the first of those.
fn first_available<T>(mut outcomes: impl Iterator<Item = Result<T>>) -> Option<Result<T>> {
    let faults = [ErrorKind::EngineUnavailable, ErrorKind::Device];
    let is_available = |x: &Result<T>| x.as_ref().err().is_none_or(|x| !faults.contains(&x.kind()));
    let first = outcomes.next()?;
    Some(if is_available(&first) { first } else { outcomes.find(is_available).unwrap_or(first) })
}

impl Engine {
    /// The host's threads, which need no driver.
    pub fn cpu() -> Self {
        Self::on_host("cpu", Simd::default())
    }

    fn on_host(name: &str, simd: Simd) -> Self {
        Self { device: Arc::new(Device::host(name)), backend: Backend::Cpu(simd) }
    }

    /// Opens an engine by name. One that is missing is an error, never a fallback.
    ///
    /// | Name | Engine |
    /// |---|---|
    /// | `cpu` | the host's threads |
    /// | `cpu:SET` | the same with one instruction set: `avx512`, `avx2`, `neon` or `portable` |
    /// | `cuda`, `cuda:N` | an NVIDIA GPU, by its CUDA ordinal |
    /// | `vulkan`, `vulkan:N` | a Vulkan device; GPUs are numbered first |
    /// | `opencl`, `opencl:N` | an OpenCL device; GPUs are numbered first |
    /// | `ze`, `ze:N` | a Level Zero device |
    /// | `gpu` | the first GPU of [`devices`](crate::devices) that its driver can use |
    /// | `interp`, `interp:PROFILE` | the checking interpreter, as `h100`, `v100`, `pvc`, `dg2`, `bmg` or `minimal` |
    pub fn open(name: &str) -> Result<Self> {
        Self::open_with(name, None)
    }

    /// As [`Engine::open`], with the device's description from an earlier [`Engine::cache_blob`].
    /// One that is damaged, or is for another device, driver or version of restride, is refused.
    pub fn open_from_blob(name: &str, blob: &[u8]) -> Result<Self> {
        Self::open_with(name, Some(blob))
    }

    fn open_with(name: &str, blob: Option<&[u8]>) -> Result<Self> {
        let unknown = || Error::unknown("engine", name, &NAMES);
        let (kind, detail) = name.split_once(':').map_or((name, None), |(x, y)| (x, Some(y)));
        let index = || detail.map_or(Ok(0), |index| index.parse::<usize>().map_err(|_| unknown()));
        match (kind, RUNTIMES.iter().find(|runtime| runtime.name == kind)) {
            (_, Some(runtime)) => (runtime.open)(index()?, blob),
            ("cpu", _) if matches!(detail, None | Some("0")) => {
                check_no_blob(blob).map(|()| Self::cpu())
            }
            ("cpu", _) if matches!(detail, Some("avx512" | "avx2" | "neon" | "portable")) => {
                check_no_blob(blob)?;
                let simd = Simd::available().find(|simd| Some(simd.name()) == detail);
                let lacks =
                    || unavailable(name, "needs instructions that this processor lacks", "use cpu");
                Ok(Self::on_host(name, simd.ok_or_else(lacks)?))
            }
            ("gpu", _) if detail.is_none() => {
                let fix =
                    "install your GPU's CUDA, Level Zero, OpenCL or Vulkan driver, or use cpu";
                let gpus = offered().filter(Device::is_gpu);
                let opened =
                    first_available(gpus.map(|own| Self::open_with(own.engine_name(), blob)));
                opened.ok_or_else(|| unavailable(name, "no driver offers a GPU", fix))?
            }
            #[cfg(feature = "gpu")]
            ("interp", _) => Self::interpreter(name, detail, blob),
            #[cfg(not(feature = "gpu"))]
            ("interp", _) => {
                Err(unavailable(name, "is not in this build", "turn on restride's feature `gpu`"))
            }
            ("cuda" | "opencl" | "vulkan" | "ze", _) => Err(unavailable(
                name,
                "is not in this build",
                "turn on restride's feature of that name",
            )),
            _ => Err(unknown()),
        }
    }

    /// The device's description, for [`Engine::open_from_blob`]. The CPU's is empty.
    pub fn cache_blob(&self) -> Vec<u8> {
        with_gpu!(self, gpu => gpu.engine().info().cache_blob(), else Vec::new())
    }

    /// What it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The names of its implementations, in the order in which dispatch tries them. The last is
    /// `ref:any`, and a release may change the others.
    pub fn implementations(&self) -> Vec<&'static str> {
        with_gpu!(self, gpu => gpu.implementations(), else restride_cpu::implementations())
    }

    /// How many kernels its driver has compiled so far.
    pub fn compilations(&self) -> u64 {
        with_gpu!(self, gpu => gpu.engine().compilations(), else 0)
    }

    /// Where it keeps compiled kernels for later processes, if anywhere.
    ///
    /// At first this is the folder that `RESTRIDE_CACHE_DIR` names, or nowhere if that says `off`,
    /// or else `restride` in the user's cache folder.
    pub fn cache_folder(&self) -> Option<PathBuf> {
        with_gpu!(self, gpu => gpu.engine().cache_folder(), else None)
    }

    /// Moves the cache on disk, or turns it off. Whoever can write there can run code on the device.
    pub fn set_cache_folder(&self, folder: Option<&Path>) {
        with_gpu!(self, gpu => gpu.engine().set_cache_folder(folder), else _ = folder)
    }

    /// While this is false, a problem whose kernels are in no cache is refused with
    /// [`ErrorKind::NotCached`]. A server can so warm up, and then meet no new kernel.
    pub fn allow_compiling(&self, allowed: bool) {
        with_gpu!(self, gpu => gpu.engine().allow_compiling(allowed), else _ = allowed)
    }

    /// While this is true, a GPU times several kernels for each new kind of problem and takes the fastest,
    /// which gives the same bits. That takes up to 2 seconds for each problem, and as much memory again as
    /// its tensors have. The [cache's folder](Self::cache_folder) and cache blobs keep the winners, for
    /// processes that tune and for those that do not. The CPU has nothing to tune.
    pub fn set_tuning(&self, tunes: bool) {
        with_gpu!(self, gpu => gpu.set_tuning(tunes), else _ = tunes)
    }

    /// A new stream.
    pub fn stream(&self) -> Result<Stream> {
        Stream::new(self)
    }

    /// A buffer of zeros for a tensor, which remembers the tensor's type.
    pub fn alloc(&self, desc: &MemoryDesc) -> Result<Buffer> {
        Ok(self.alloc_bytes(desc.size_in_bytes())?.typed(Some(desc.data_type())))
    }

    /// As [`Self::alloc`], in *pinned* memory: the host's, which the device reaches directly. An indexed
    /// reorder to or from it swaps pages out or in. Where the device has no such memory, it is an error.
    pub fn alloc_pinned(&self, desc: &MemoryDesc) -> Result<Buffer> {
        let len = desc.size_in_bytes();
        let buffer = with_gpu!(self, gpu => {
            let pinned = gpu.engine().alloc_in(restride_xpu::MemoryKind::Host, len as u64)?;
            Buffer::new(self, Storage::Device(pinned), len)
        }, else self.alloc_bytes(len)?);
        Ok(buffer.typed(Some(desc.data_type())))
    }

    /// A buffer of zeros for tensors of any type.
    pub fn alloc_bytes(&self, bytes: usize) -> Result<Buffer> {
        Buffer::zeroed(self, bytes)
    }

    pub(crate) fn is_cpu(&self) -> bool {
        self.simd().is_some()
    }

    /// The instruction set, if this is the CPU.
    pub(crate) fn simd(&self) -> Option<Simd> {
        match self.backend {
            Backend::Cpu(simd) => Some(simd),
            #[cfg(feature = "gpu")]
            Backend::Gpu(_) => None,
        }
    }

    /// Whether they share their buffers. All CPU engines do.
    pub(crate) fn same_as(&self, other: &Self) -> bool {
        with_gpu!(self, gpu => other.runtime().is_some_and(|own| own.same_as(gpu.engine())), else other.is_cpu())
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
        f.debug_tuple("Engine").field(&self.device.engine_name).finish()
    }
}

#[test]
fn a_gpu_that_one_driver_cannot_use_is_left_to_the_next() {
    let old = |name| Err(unavailable(name, "is too old", "use another driver"));
    let refused = check_no_blob(Some(&[0])).map(|()| 0);
    let first = |outcomes: &[Result<i32>]| first_available(outcomes.iter().cloned()).unwrap();
    assert_eq!(first(&[old("cuda"), Ok(1), Ok(2)]).unwrap(), 1);
    assert_eq!(first(&[refused, Ok(1)]).unwrap_err().kind(), ErrorKind::InvalidBlob);
    assert!(first(&[old("cuda"), old("opencl")]).unwrap_err().to_string().contains("cuda"));
}
