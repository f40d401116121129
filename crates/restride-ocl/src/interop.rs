//! Engines and streams on the caller's own objects, and the way back to the driver's handles.

use opencl3::context::Context;
use opencl3::context::context::retain_context;
use opencl3::device::Device;
use opencl3::types::{cl_command_queue, cl_context, cl_device_id};
use restride_common::Result;
use restride_xpu::{Engine, Stream};

use crate::device::{Allocator, OpenDevice};
use crate::discover::describe;
use crate::error::Doing;
use crate::queue::Queue;

/// An engine on the caller's context. It holds a reference of its own.
///
/// # Safety
///
/// `context` is alive, and `device` is one of its devices.
pub unsafe fn adopt(
    context: cl_context,
    device: cl_device_id,
    allocator: Allocator,
) -> Result<Engine> {
    let info = describe(Device::new(device)).doing("examining a device")?;
    // SAFETY: the caller vouches for the context, and the wrapper releases this reference.
    unsafe { retain_context(context) }.doing("keeping a context")?;
    let opened =
        OpenDevice::new(Context::new(context, &[device]), Device::new(device), &info, allocator)?;
    Ok(Engine::new(info, Box::new(opened)))
}

/// A stream on the caller's in-order queue. It holds a reference of its own.
///
/// # Safety
///
/// `queue` is alive.
pub unsafe fn adopt_queue(engine: &Engine, queue: cl_command_queue) -> Result<Stream> {
    let (context, device) = handles(engine)?;
    // SAFETY: the caller vouches for the queue.
    Ok(engine.stream_on(Box::new(unsafe { Queue::adopt(queue, context, device) }?)))
}

/// The context and the device of an engine that this crate opened.
pub fn handles(engine: &Engine) -> Result<(&Context, Device)> {
    engine.runtime::<OpenDevice>().map(|opened| (&*opened.context, opened.device))
}
