//! A stream that records into the caller's command buffer.

use std::sync::{Arc, Mutex};

use ash::vk;
use restride_common::{Error, ErrorKind, Result};
use restride_xpu::driver::{self, Held, Memory, lock};

use crate::commands::{Between, Command, barrier};
use crate::context::Context;

pub(crate) struct Recorder {
    pub(crate) context: Arc<Context>,
    pub(crate) buffer: vk::CommandBuffer,
    /// The lock also keeps the command buffer to one thread.
    pub(crate) held: Mutex<Held>,
}

fn cannot_wait<T>() -> Result<T> {
    let problem = "only records into a command buffer, so it cannot wait or reach the host";
    Err(Error::new(ErrorKind::InvalidArgument, "stream", problem, "do that on `Engine::stream`"))
}

impl Recorder {
    /// # Safety
    ///
    /// See [`driver::Queue`].
    unsafe fn append(&self, command: Command<'_>) -> Result<()> {
        let mut held = lock(&self.held);
        // SAFETY: whoever made the stream vouched for the buffer, and the caller for the command.
        unsafe {
            barrier(self.context.device(), self.buffer, Between::Commands);
            command.record(self.context.device(), self.buffer, &mut held);
            barrier(self.context.device(), self.buffer, Between::CommandsAndHost);
        }
        Ok(())
    }
}

impl driver::Queue for Recorder {
    unsafe fn write(&self, _: &dyn Memory, _: u64, _: *const [u8]) -> Result<()> {
        cannot_wait()
    }

    unsafe fn read(&self, _: &dyn Memory, _: u64, _: *mut [u8]) -> Result<()> {
        cannot_wait()
    }

    unsafe fn copy(
        &self,
        src: (&dyn Memory, u64),
        dst: (&dyn Memory, u64),
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe { self.append(Command::copy([src, dst], bytes)) }
    }

    unsafe fn launch(&self, binding: &dyn driver::Binding) -> Result<()> {
        // SAFETY: the caller vouches for the kernel and what it accesses.
        unsafe { self.append(Command::launch(binding)) }
    }

    fn follow(&self, other: &dyn driver::Queue) -> Result<()> {
        other.flush()
    }

    fn record(&self) -> Result<Box<dyn driver::Event>> {
        cannot_wait()
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        cannot_wait()
    }

    fn is_recording(&self) -> Result<bool> {
        Ok(true)
    }

    fn close(&self) {
        lock(&self.held).clear();
    }
}
