//! Engines, by name.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use restride_common::{Error, ErrorKind, MemoryDesc, Result};
use restride_cpu::Simd;
use restride_gpu::Gpu;
use restride_xpu::DeviceInfo;
use restride_xpu::driver::unavailable;

use crate::device::{RUNTIMES, offered};
use crate::{Buffer, Device, Stream};

#[rustfmt::skip]
const NAMES: [&str; 14] = [
    "cpu", "cpu:avx512", "cpu:avx2", "cpu:portable", "gpu", "cuda", "cuda:0", "vulkan", "vulkan:0",
    "opencl", "opencl:0", "ze", "ze:0", "interp",
];

/// A device that runs primitives. A clone shares its buffers and its compiled kernels.
#[derive(Clone)]
pub struct Engine {
    device: Arc<Device>,
    /// None on the CPU.
    pub(crate) gpu: Option<Arc<Gpu>>,
    /// What the CPU runs with.
    pub(crate) simd: Simd,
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
        Self { device: Arc::new(Device { engine: name.into(), info: None }), gpu: None, simd }
    }

    /// Opens an engine by name. One that is missing is an error, never a fallback.
    ///
    /// | Name | Engine |
    /// |---|---|
    /// | `cpu` | the host's threads |
    /// | `cpu:SET` | the same with one instruction set: `avx512`, `avx2` or `portable` |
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
        let (name, engine) = match (kind, RUNTIMES.iter().find(|runtime| runtime.name == kind)) {
            (_, Some(runtime)) => (format!("{kind}:{}", index()?), (runtime.open)(index()?, blob)?),
            ("cpu", _) if matches!(detail, None | Some("0")) => {
                return check_no_blob(blob).map(|()| Self::cpu());
            }
            ("cpu", _) if matches!(detail, Some("avx512" | "avx2" | "portable")) => {
                let simd = Simd::available().find(|simd| Some(simd.name()) == detail);
                let lacks =
                    || unavailable(name, "needs instructions that this processor lacks", "use cpu");
                return check_no_blob(blob)
                    .and(simd.ok_or_else(lacks))
                    .map(|simd| Self::on_host(name, simd));
            }
            ("gpu", _) if detail.is_none() => {
                let fix =
                    "install your GPU's CUDA, Level Zero, OpenCL or Vulkan driver, or use cpu";
                let gpus = offered().filter(Device::is_gpu);
                let opened = first_available(gpus.map(|x| Self::open_with(x.engine_name(), blob)));
                return opened.ok_or_else(|| unavailable(name, "no driver offers a GPU", fix))?;
            }
            ("interp", _) => {
                let engine = restride_xpu::Engine::interpreter(detail)?;
                blob.map(|blob| engine.info().replaced_by(blob)).transpose()?;
                (name.to_owned(), engine)
            }
            ("cuda" | "opencl" | "vulkan" | "ze", _) => {
                return Err(unavailable(
                    name,
                    "is not in this build",
                    "turn on restride's feature of that name",
                ));
            }
            _ => return Err(unknown()),
        };
        Ok(Self::on_device(name, engine))
    }

    /// An engine that a runtime's crate opened, such as one on the caller's own context.
    pub fn from_runtime(engine: restride_xpu::Engine) -> Self {
        Self::on_device("adopted".to_owned(), engine)
    }

    fn on_device(name: String, engine: restride_xpu::Engine) -> Self {
        tracing::info!("{name} is {} ({})", engine.info().name, engine.info().driver);
        let extensions = restride_intel::extensions(engine.info());
        let device = Arc::new(Device { engine: name, info: Some(engine.info().clone()) });
        let gpu = Some(Arc::new(Gpu::with_extensions(engine, &extensions)));
        Self { device, gpu, simd: Simd::default() }
    }

    /// The runtime's engine, for its raw handles and for kernels of your own. The CPU has none.
    pub fn runtime(&self) -> Option<&restride_xpu::Engine> {
        self.gpu.as_deref().map(Gpu::engine)
    }

    /// The device's description, for [`Engine::open_from_blob`]. The CPU's is empty.
    pub fn cache_blob(&self) -> Vec<u8> {
        self.device.info.as_ref().map_or(Vec::new(), DeviceInfo::cache_blob)
    }

    /// What it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The names of its implementations, in the order in which dispatch tries them. The last is
    /// `ref:any`, and a release may change the others.
    pub fn implementations(&self) -> Vec<&'static str> {
        self.gpu.as_deref().map_or_else(restride_cpu::implementations, Gpu::implementations)
    }

    /// How many kernels its driver has compiled so far.
    pub fn compilations(&self) -> u64 {
        self.gpu.as_ref().map_or(0, |gpu| gpu.engine().compilations())
    }

    /// Where it keeps compiled kernels for later processes, if anywhere.
    ///
    /// At first this is the folder that `RESTRIDE_CACHE_DIR` names, or nowhere if that says `off`,
    /// or else `restride` in the user's cache folder.
    pub fn cache_folder(&self) -> Option<PathBuf> {
        self.runtime()?.cache_folder()
    }

    /// Moves the cache on disk, or turns it off. Whoever can write there can run code on the device.
    pub fn set_cache_folder(&self, folder: Option<&Path>) {
        self.runtime().inspect(|runtime| runtime.set_cache_folder(folder));
    }

    /// While this is false, a problem whose kernels are in no cache is refused with
    /// [`ErrorKind::NotCached`]. A server can so warm up, and then meet no new kernel.
    pub fn allow_compiling(&self, allowed: bool) {
        self.runtime().inspect(|runtime| runtime.allow_compiling(allowed));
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

    /// Checks that a runtime's object was made for this engine.
    pub(crate) fn check_runtime(&self, argument: &str, owner: &restride_xpu::Engine) -> Result<()> {
        if self.runtime().is_some_and(|runtime| runtime.same_as(owner)) {
            return Ok(());
        }
        let problem = format!("belongs to another engine than {}", self.device.engine);
        Err(Error::new(
            ErrorKind::InvalidArgument,
            argument,
            problem,
            "make it from `Engine::runtime`",
        ))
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

#[test]
fn a_gpu_that_one_driver_cannot_use_is_left_to_the_next() {
    let old = |name| Err(unavailable(name, "is too old", "use another driver"));
    let refused = check_no_blob(Some(&[0])).map(|()| 0);
    let first = |outcomes: &[Result<i32>]| first_available(outcomes.iter().cloned()).unwrap();
    assert_eq!(first(&[old("cuda"), Ok(1), Ok(2)]).unwrap(), 1);
    assert_eq!(first(&[refused, Ok(1)]).unwrap_err().kind(), ErrorKind::InvalidBlob);
    assert!(first(&[old("cuda"), old("opencl")]).unwrap_err().to_string().contains("cuda"));
}
