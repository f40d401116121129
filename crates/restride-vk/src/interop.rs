//! Engines, buffers and streams on the caller's own objects.

use std::sync::Arc;

use ash::vk;
use restride_codegen::VulkanTarget;
use restride_common::{Error, ErrorKind, Result};
use restride_xpu::driver::{ALIGNMENT, Queue as _};
use restride_xpu::{Buffer, Engine, Stream};

use crate::context::Context;
use crate::describe::describe;
use crate::device::OpenDevice;
use crate::logical::Logical;
use crate::memory::{Memory, Range, address_of, range};
use crate::queue::Queue;
use crate::recorder::Recorder;
use crate::{Features, Handles};

fn context(engine: &Engine) -> Result<&Arc<Context>> {
    engine.runtime::<OpenDevice>().map(|opened| &opened.setup.context)
}

/// An engine on the caller's device and queue, which uses only the features that are `enabled`.
///
/// Its streams submit each command at once, between barriers. So it is ordered with whatever else
/// goes to that queue.
///
/// # Safety
///
/// The handles are as [`Handles`] says, and the device was made with these features. They outlive
/// the engine and all that is made from it, and are never destroyed here. No other thread uses the
/// queue during a call on any of those. If `vulkanMemoryModel` is on, so is its device scope.
pub unsafe fn adopt(handles: Handles, enabled: Features) -> Result<Engine> {
    // SAFETY: the caller vouches for the handles.
    let context = unsafe {
        let description = describe(&handles.instance, handles.physical_device, Some(enabled))?;
        Context::new(Logical::borrow(handles), description)?
    };
    OpenDevice::open(context)
}

/// The objects behind an engine that this crate opened or adopted. They last as long as it does.
pub fn handles(engine: &Engine) -> Result<&Handles> {
    context(engine).map(|context| context.handles())
}

/// The object behind a buffer of such an engine, and the offset at which the buffer starts in it.
/// Its own buffers serve for storage and transfers, and have an address if the device allows.
pub fn buffer_object(buffer: &Buffer) -> Result<(vk::Buffer, u64)> {
    let range = context(buffer.engine()).map(|_| range(buffer.memory()))?;
    Ok((range.buffer, range.start + buffer.lead()))
}

/// What such an engine's shaders may use.
pub fn target(engine: &Engine) -> Result<VulkanTarget> {
    context(engine).map(|context| context.description.target)
}

/// `len` bytes of the caller's buffer from `offset` on, which is never destroyed here.
///
/// If `usage` lacks `SHADER_DEVICE_ADDRESS`, the buffer is bound through a descriptor.
///
/// # Safety
///
/// The buffer is the engine's device's, is bound to memory, and has at least this usage. It holds
/// the range, up to the next multiple of 4 bytes. If the caller reads, writes or copies it through
/// a stream, its usage allows transfers too. If it is exclusive, the engine's queue family owns it.
/// The rules for [wrapped memory](Buffer#wrapped-memory) hold.
pub unsafe fn wrap(
    engine: &Engine,
    buffer: vk::Buffer,
    usage: vk::BufferUsageFlags,
    offset: u64,
    len: u64,
) -> Result<Buffer> {
    let context = context(engine)?;
    let refusal =
        |problem: String, fix| Error::new(ErrorKind::InvalidArgument, "buffer", problem, fix);
    if !usage.contains(vk::BufferUsageFlags::STORAGE_BUFFER) {
        return Err(refusal(format!("has the usage {usage:?}"), "create it with STORAGE_BUFFER"));
    }
    let step = context.description.limits.min_storage_buffer_offset_alignment.max(ALIGNMENT);
    let (start, lead) = (offset - offset % step, offset % step);
    let addressed = context.description.features.buffer_device_address
        && usage.contains(vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS);
    // SAFETY: the caller vouches for the buffer and its usage.
    let address = addressed.then(|| unsafe { address_of(context, buffer) } + start);
    // Shaders make no wider access than this. A buffer that is bound off it needs a descriptor.
    let address = address.filter(|address| address % 16 == 0);
    let range = Range {
        buffer,
        start,
        len: (lead + len).max(1).next_multiple_of(4),
        address,
        backing: None,
    };
    // SAFETY: the caller vouches for the range.
    Ok(unsafe { Buffer::wrap(engine, Box::new(Memory(Arc::new(range))), lead, len) })
}

/// A stream that records into the caller's command buffer, with a barrier on both sides of each
/// command. It replaces the compute pipeline, descriptor set 0 and the push constants there. What
/// would have to wait on it is refused.
///
/// # Safety
///
/// Whenever work is given to the stream, the command buffer is recording outside a render pass, is
/// for the engine's queue family, and no other thread uses its pool. The stream keeps what the
/// commands use, so it outlives their last execution. The caller orders that with other work.
pub unsafe fn record_into(engine: &Engine, buffer: vk::CommandBuffer) -> Result<Stream> {
    let context = Arc::clone(context(engine)?);
    Ok(engine.stream_on(Box::new(Recorder { context, buffer, held: Default::default() })))
}

/// Holds later work on the engine's queue back until a timeline semaphore reaches `value`, or with
/// none, until a binary one is signalled.
///
/// # Safety
///
/// The semaphore is the device's and of that type, and lasts until the queue has passed it. A binary
/// one's signal is submitted already.
pub unsafe fn wait_for(
    stream: &Stream,
    semaphore: vk::Semaphore,
    value: Option<u64>,
) -> Result<()> {
    let (semaphores, stages) = ([semaphore], [vk::PipelineStageFlags::ALL_COMMANDS]);
    let work = vk::SubmitInfo::default().wait_semaphores(&semaphores).wait_dst_stage_mask(&stages);
    let values = vk::TimelineSemaphoreSubmitInfo::default().wait_semaphore_values(value.as_slice());
    // SAFETY: the caller vouches for the semaphore.
    unsafe { submit(stream, work, value.map(|_| values)) }
}

/// Sets a timeline semaphore to `value` when the stream's work so far is done, or with none, signals
/// a binary one.
///
/// # Safety
///
/// The semaphore is the device's and of that type, lasts until then, and has not got that far.
pub unsafe fn signal(stream: &Stream, semaphore: vk::Semaphore, value: Option<u64>) -> Result<()> {
    let semaphores = [semaphore];
    let values =
        vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(value.as_slice());
    // SAFETY: the caller vouches for the semaphore.
    unsafe {
        submit(
            stream,
            vk::SubmitInfo::default().signal_semaphores(&semaphores),
            value.map(|_| values),
        )
    }
}

/// # Safety
///
/// As for [`Context::submit`].
unsafe fn submit(
    stream: &Stream,
    work: vk::SubmitInfo<'_>,
    mut values: Option<vk::TimelineSemaphoreSubmitInfo<'_>>,
) -> Result<()> {
    let queue = stream.runtime::<Queue>()?;
    queue.flush()?;
    let work = values.as_mut().map_or(work, |values| work.push_next(values));
    // SAFETY: the caller vouches for the work.
    unsafe { queue.context.submit(work, vk::Fence::null()) }?;
    queue.mark()
}
