//! All that the facade needs only for engines with kernels: the GPUs and the interpreter.

mod emit;
mod runtimes;
mod small;
pub(crate) mod transfer;

use std::sync::{Arc, Mutex};

use restride_common::{Error, ErrorKind, Result};
use restride_gpu::{Gpu, Options};
use restride_plan::Plan;
use restride_xpu::KernelBlob;

pub(crate) use self::emit::emit;
pub(crate) use self::runtimes::RUNTIMES;
use crate::buffer::Storage;
use crate::engine::Backend;
use crate::primitive::Code;
use crate::{Buffer, Engine, Stream};

pub(crate) fn create(
    gpu: &Gpu,
    plan: Arc<Plan>,
    implementation: Option<&str>,
    blob: Option<&KernelBlob<'_>>,
) -> Result<Code> {
    let mut options = Options::default();
    (options.implementation, options.blob) = (implementation, blob);
    gpu.create(plan, options).map(Code::Gpu)
}

/// The launches of a bound primitive.
#[derive(Clone, Debug)]
pub(crate) struct OnDevice {
    launches: restride_gpu::Bound,
    /// If there are several stages, threads take turns, so that none enqueues its own between another's.
    turn: Option<Arc<Mutex<()>>>,
}

impl OnDevice {
    /// `buffers` has one of the primitive's engine for each of its plan's.
    pub(crate) fn new(
        code: &restride_gpu::Primitive,
        buffers: &[Buffer],
        scalars: &[u64],
    ) -> Result<Self> {
        let buffers: Vec<_> = buffers.iter().filter_map(Buffer::runtime).cloned().collect();
        let turn = (code.plan().stages().len() > 1).then(Arc::default);
        Ok(Self { launches: code.bind(&buffers, scalars)?, turn })
    }

    pub(crate) fn run(&self, queue: &restride_xpu::Stream) -> Result<()> {
        let _turn = self.turn.as_deref().map(restride_xpu::driver::lock);
        self.launches.run(queue)
    }
}

impl Engine {
    /// An engine that a runtime's crate opened, such as one on the caller's own context.
    pub fn from_runtime(engine: restride_xpu::Engine) -> Self {
        Self::on_device("adopted".to_owned(), engine)
    }

    /// The runtime's engine, for its raw handles and for kernels of your own. The CPU has none.
    pub fn runtime(&self) -> Option<&restride_xpu::Engine> {
        match &self.backend {
            Backend::Gpu(gpu) => Some(gpu.engine()),
            Backend::Cpu(_) => None,
        }
    }

    /// Checks that a runtime's object was made for this engine.
    fn check_runtime(&self, argument: &str, owner: &restride_xpu::Engine) -> Result<()> {
        if self.runtime().is_some_and(|runtime| runtime.same_as(owner)) {
            return Ok(());
        }
        let problem = format!("belongs to another engine than {}", self.device.engine_name);
        Err(Error::new(
            ErrorKind::InvalidArgument,
            argument,
            problem,
            "make it from `Engine::runtime`",
        ))
    }
}

impl Stream {
    /// A stream that the runtime's crate made for this engine, such as one on the caller's queue.
    pub fn from_runtime(engine: &Engine, stream: restride_xpu::Stream) -> Result<Self> {
        engine.check_runtime("stream", stream.engine())?;
        Ok(Self { engine: engine.clone(), queue: Some(stream) })
    }

    /// The runtime's stream, for events and for kernels of your own. The CPU has none.
    pub fn runtime(&self) -> Option<&restride_xpu::Stream> {
        self.queue.as_ref()
    }

    /// The queue, of a stream that is known to be a device's.
    pub(crate) fn device_queue(&self) -> &restride_xpu::Stream {
        self.queue.as_ref().expect("a device's stream has a queue")
    }
}

impl Buffer {
    /// A buffer that the runtime's crate made for this engine, such as one in shared memory. One
    /// that is read-only stays so.
    pub fn from_runtime(engine: &Engine, buffer: restride_xpu::Buffer) -> Result<Self> {
        engine.check_runtime("buffer", buffer.engine())?;
        let len = buffer.len() as usize;
        Ok(Self::new(engine, Storage::Device(buffer), len))
    }

    /// The runtime's buffer, for its raw handle and for kernels of your own. The CPU has none.
    pub fn runtime(&self) -> Option<&restride_xpu::Buffer> {
        match &self.storage {
            Storage::Device(buffer) => Some(buffer),
            Storage::Host(_) => None,
        }
    }
}
