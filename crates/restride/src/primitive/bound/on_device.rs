//! Runs a primitive on a GPU or the interpreter, by launching its kernels.

use std::sync::{Arc, Mutex};

use restride_common::Result;

use crate::Buffer;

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
