//! An in-order command queue.

use std::ptr::null;

use opencl3::command_queue::{self as cl, CommandQueue};
use opencl3::context::Context;
use opencl3::event::Event;
use opencl3::memory::{Buffer, ClMem};
use opencl3::types::{CL_NON_BLOCKING, cl_event, cl_int};
use restride_common::Result;
use restride_xpu::driver::{self, Memory, concrete};

use crate::device::handle;
use crate::error::Doing;
use crate::program::Binding;

pub(crate) struct Queue(CommandQueue);

/// Releases a command's event, which nothing waits for.
fn enqueued(event: Result<cl_event, cl_int>, action: &str) -> Result<()> {
    event.map(|event| drop(Event::new(event))).doing(action)
}

impl Queue {
    pub(crate) fn new(context: &Context) -> Result<Self> {
        #[allow(deprecated, reason = "its successor needs OpenCL 2.0")]
        CommandQueue::create_default(context, 0).map(Self).doing("creating a queue")
    }

    /// Fills a new buffer of this size with zeros, and waits.
    pub(crate) fn zero(&self, buffer: &mut Buffer<u8>, bytes: usize) -> Result<()> {
        // NVIDIA's fill faults far into a large buffer, so the first zeros are copied there.
        const FILLED: usize = 1 << 30;
        // SAFETY: the range is inside the buffer, which nothing else uses yet.
        unsafe { self.0.enqueue_fill_buffer(buffer, &[0], 0, FILLED.min(bytes), &[]) }
            .doing("clearing a buffer")?;
        for start in (FILLED..bytes).step_by(FILLED) {
            let (queue, buffer, count) = (self.0.get(), buffer.get(), FILLED.min(bytes - start));
            // SAFETY: as above, and the two ranges do not overlap.
            let event = unsafe {
                cl::enqueue_copy_buffer(queue, buffer, buffer, 0, start, count, 0, null())
            };
            enqueued(event, "clearing a buffer")?;
        }
        self.0.finish().doing("clearing a buffer")
    }
}

impl driver::Queue for Queue {
    unsafe fn write(&self, dst: &dyn Memory, offset: u64, data: *const [u8]) -> Result<()> {
        let (queue, dst, at) = (self.0.get(), handle(dst), offset as usize);
        // SAFETY: the caller vouches for the handles and what they access.
        let event = unsafe {
            cl::enqueue_write_buffer(
                queue,
                dst,
                CL_NON_BLOCKING,
                at,
                data.len(),
                data.cast(),
                0,
                null(),
            )
        };
        enqueued(event, "writing a buffer")
    }

    unsafe fn read(&self, src: &dyn Memory, offset: u64, data: *mut [u8]) -> Result<()> {
        let (queue, src, at) = (self.0.get(), handle(src), offset as usize);
        // SAFETY: the caller vouches for the handles and what they access.
        let event = unsafe {
            cl::enqueue_read_buffer(
                queue,
                src,
                CL_NON_BLOCKING,
                at,
                data.len(),
                data.cast(),
                0,
                null(),
            )
        };
        enqueued(event, "reading a buffer")
    }

    unsafe fn copy(
        &self,
        src: (&dyn Memory, u64),
        dst: (&dyn Memory, u64),
        bytes: u64,
    ) -> Result<()> {
        let [from, to, bytes] = [src.1, dst.1, bytes].map(|count| count as usize);
        let (queue, src, dst) = (self.0.get(), handle(src.0), handle(dst.0));
        // SAFETY: the caller vouches for the handles and what they access.
        let event = unsafe { cl::enqueue_copy_buffer(queue, src, dst, from, to, bytes, 0, null()) };
        enqueued(event, "copying a buffer")
    }

    unsafe fn launch(&self, binding: &dyn driver::Binding) -> Result<()> {
        let Binding { kernel, threads, group_size } = concrete(binding);
        let (queue, kernel) = (self.0.get(), kernel.get());
        // SAFETY: the caller vouches for the handles and what they access.
        let event = unsafe {
            cl::enqueue_nd_range_kernel(queue, kernel, 1, null(), threads, group_size, 0, null())
        };
        enqueued(event, "launching a kernel")
    }

    fn follow(&self, other: &dyn driver::Queue) -> Result<()> {
        let other: &Self = concrete(other);
        // SAFETY: the wait list is empty.
        let marker =
            unsafe { other.0.enqueue_marker_with_wait_list(&[]) }.doing("marking a queue")?;
        other.flush()?;
        // SAFETY: the event is alive, and both queues have one context.
        let barrier = unsafe { self.0.enqueue_barrier_with_wait_list(&[marker.get()]) };
        barrier.map(drop).doing("waiting for another queue")
    }

    fn flush(&self) -> Result<()> {
        self.0.flush().doing("flushing a queue")
    }

    fn finish(&self) -> Result<()> {
        self.0.finish().doing("waiting for a queue")
    }
}
