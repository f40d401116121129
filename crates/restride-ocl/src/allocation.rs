//! An allocation on the device, as a buffer object or in unified shared memory.

use std::ffi::c_void;
use std::sync::Arc;

use opencl3::context::Context;
use opencl3::memory::{Buffer, ClMem};
use opencl3::types::cl_mem;
use restride_xpu::driver::{self, concrete};

use crate::owned::Owned;
use crate::usm::Usm;

pub(crate) enum Allocation {
    Buffer(Owned<Buffer<u8>>),
    Usm {
        address: usize,
        usm: Usm,
        context: Arc<Owned<Context>>,
    },
    /// The caller's unified shared memory.
    Borrowed {
        address: usize,
        usm: Usm,
    },
}

/// What the driver calls an allocation.
pub(crate) enum Handle<'a> {
    Buffer(cl_mem),
    Usm(*mut c_void, &'a Usm),
}

impl driver::Memory for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Self::Usm { address, usm, context } = self {
            // SAFETY: this context made the allocation, and the call waits for its last use.
            unsafe { (usm.free)(context.get(), *address as *mut c_void) };
        }
    }
}

pub(crate) fn handle(memory: &dyn driver::Memory) -> Handle<'_> {
    match concrete(memory) {
        Allocation::Buffer(buffer) => Handle::Buffer(buffer.get()),
        Allocation::Usm { address, usm, .. } | Allocation::Borrowed { address, usm } => {
            Handle::Usm(*address as *mut c_void, usm)
        }
    }
}
