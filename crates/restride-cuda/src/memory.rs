//! An allocation on the device.

use std::sync::Arc;

use restride_xpu::driver::{self, concrete};

use crate::context::Owned;
use crate::sys::CUdeviceptr;

/// A captured graph shares an allocation, and so keeps it alive.
pub(crate) struct Memory(pub(crate) Arc<Owned<CUdeviceptr>>);

impl driver::Memory for Memory {}

pub(crate) fn allocation(memory: &dyn driver::Memory) -> &Arc<Owned<CUdeviceptr>> {
    &concrete::<Memory>(memory).0
}
