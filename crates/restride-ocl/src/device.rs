//! An open device and its allocations.

use std::ptr;

use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::cl_mem;
use restride_common::Result;
use restride_ir::VerifiedKernel;
use restride_xpu::DeviceInfo;
use restride_xpu::driver::{self, Queue as _, concrete};

use crate::error::Doing;
use crate::program::Program;
use crate::queue::Queue;

pub(crate) struct OpenDevice {
    /// Fills new buffers, so that a lack of memory shows at once and not at their first use.
    setup: Queue,
    context: Context,
    build_options: &'static str,
}

pub(crate) struct Allocation(Buffer<u8>);

impl driver::Memory for Allocation {}

/// The driver's handle of one of this runtime's allocations.
pub(crate) fn handle(memory: &dyn driver::Memory) -> cl_mem {
    concrete::<Allocation>(memory).0.get()
}

impl OpenDevice {
    pub(crate) fn new(device: Device, info: &DeviceInfo) -> Result<Self> {
        let context = Context::from_device(&device).doing("opening the device")?;
        let exact = info.features.exact_division;
        let build_options = if exact { "-w -cl-fp32-correctly-rounded-divide-sqrt" } else { "-w" };
        Ok(Self { setup: Queue::new(&context)?, context, build_options })
    }

    fn allocate(&self, bytes: u64) -> Result<Allocation> {
        let len = usize::try_from(bytes).unwrap_or(usize::MAX).max(1);
        // SAFETY: no host pointer is given.
        let buffer =
            unsafe { Buffer::create(&self.context, CL_MEM_READ_WRITE, len, ptr::null_mut()) };
        buffer.map(Allocation).doing(&format!("allocating {bytes} bytes"))
    }
}

impl driver::Device for OpenDevice {
    fn alloc(&self, bytes: u64) -> Result<Box<dyn driver::Memory>> {
        let mut memory = self.allocate(bytes)?;
        if bytes > 0 {
            self.setup.zero(&mut memory.0, bytes as usize)?;
        }
        Ok(Box::new(memory))
    }

    fn upload(&self, data: &[u8]) -> Result<Box<dyn driver::Memory>> {
        let memory = self.allocate(data.len() as u64)?;
        if !data.is_empty() {
            // SAFETY: the buffer is new and has this size, and `data` outlives the wait below.
            unsafe { self.setup.write(&memory, 0, data) }?;
            self.setup.finish()?;
        }
        Ok(Box::new(memory))
    }

    fn queue(&self) -> Result<Box<dyn driver::Queue>> {
        Ok(Box::new(Queue::new(&self.context)?))
    }

    fn compile(&self, kernel: &VerifiedKernel) -> Result<Box<dyn driver::Program>> {
        Ok(Box::new(Program::build(&self.context, kernel, self.build_options)?))
    }
}
