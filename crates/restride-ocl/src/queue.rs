//! An in-order command queue.

use std::ptr::{null, null_mut};
use std::time::Duration;

use opencl3::command_queue::{
    self as cl, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, CL_QUEUE_PROFILING_ENABLE,
};
use opencl3::context::Context;
use opencl3::device::Device;
use opencl3::error_codes::DLOPEN_FUNCTION_NOT_AVAILABLE;
use opencl3::event::{Event, release_event};
use opencl3::types::{CL_NON_BLOCKING, cl_command_queue, cl_event, cl_int};
use restride_common::{Error, ErrorKind, Result};
use restride_xpu::driver::{self, Memory, concrete};

use crate::allocation::{Handle, handle};
use crate::error::Doing;
use crate::owned::Owned;
use crate::program::Binding;
use crate::usm::status;

/// It holds one reference to the driver's queue.
pub(crate) struct Queue {
    raw: cl_command_queue,
    timed: bool,
}

// SAFETY: OpenCL's queues are thread-safe.
unsafe impl Send for Queue {}
// SAFETY: as above.
unsafe impl Sync for Queue {}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: this gives up the one reference. Nothing can be done if that fails.
        let _ = unsafe { cl::release_command_queue(self.raw) };
    }
}

/// Releases a command's event, which nothing waits for.
fn release(event: cl_event) {
    // SAFETY: this gives up the one reference. A failure has no remedy.
    let _ = unsafe { release_event(event) };
}

impl Queue {
    pub(crate) fn new(context: &Context, device: Device, timed: bool) -> Result<Self> {
        let properties = if timed { CL_QUEUE_PROFILING_ENABLE } else { 0 };
        #[allow(deprecated, reason = "its successor needs OpenCL 2.0")]
        // SAFETY: the context has this device.
        let raw = unsafe { cl::create_command_queue(context.get(), device.id(), properties) };
        Ok(Self { raw: raw.doing("creating a queue")?, timed })
    }

    /// # Safety
    ///
    /// `raw` is a live queue.
    pub(crate) unsafe fn adopt(
        raw: cl_command_queue,
        context: &Context,
        device: Device,
    ) -> Result<Self> {
        let ask = |query| cl::get_command_queue_info(raw, query).doing("examining a queue");
        let properties = ask(cl::CL_QUEUE_PROPERTIES)?.to_ulong();
        let owners = (ask(cl::CL_QUEUE_CONTEXT)?.to_ptr(), ask(cl::CL_QUEUE_DEVICE)?.to_ptr());
        let (problem, fix) = if owners != (context.get() as isize, device.id() as isize) {
            ("is for another context or device than the engine", "adopt the queue's own")
        } else if properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 {
            ("is out of order", "give an in-order one")
        } else {
            // SAFETY: the caller vouches for the queue.
            unsafe { cl::retain_command_queue(raw) }.doing("keeping a queue")?;
            return Ok(Self { raw, timed: properties & CL_QUEUE_PROFILING_ENABLE != 0 });
        };
        Err(Error::new(ErrorKind::InvalidArgument, "queue", problem, fix))
    }

    /// Fills an allocation with zeros, and waits.
    ///
    /// # Safety
    ///
    /// It has this size, and nothing else uses it.
    pub(crate) unsafe fn zero(&self, memory: &dyn Memory, bytes: usize) -> Result<()> {
        // NVIDIA's fill faults far into a large buffer, so the first zeros are copied there.
        const FILLED: usize = 1 << 30;
        let first = FILLED.min(bytes);
        // SAFETY: the caller vouches for the range, and the pattern is static.
        let filled = unsafe {
            match handle(memory) {
                Handle::Buffer(buffer) => cl::enqueue_fill_buffer(
                    self.raw,
                    buffer,
                    c"".as_ptr().cast(),
                    1,
                    0,
                    first,
                    0,
                    null(),
                )
                .map(release),
                Handle::Usm(start, usm) => usm.zero(self.raw, start, first),
            }
        };
        filled.doing("clearing a buffer")?;
        for start in (FILLED..bytes).step_by(FILLED) {
            // SAFETY: as above, and the two ranges do not overlap.
            unsafe {
                driver::Queue::copy(
                    self,
                    (memory, 0),
                    (memory, start as u64),
                    FILLED.min(bytes - start) as u64,
                )
            }?;
        }
        cl::finish(self.raw).doing("clearing a buffer")
    }

    /// # Safety
    ///
    /// The event is alive.
    pub(crate) unsafe fn wait_for(&self, event: cl_event) -> Result<()> {
        // SAFETY: the caller vouches for the event, and the driver checks its context.
        let barrier = unsafe { cl::enqueue_barrier_with_wait_list(self.raw, 1, &raw const event) };
        barrier.map(release).doing("waiting for an event")
    }

    pub(crate) fn marker(&self) -> Result<Event, cl_int> {
        // SAFETY: the wait list is empty.
        let marker =
            unsafe { cl::enqueue_marker_with_wait_list(self.raw, 0, null()) }.map(Event::new)?;
        cl::flush(self.raw).map(|()| marker)
    }
}

struct Marker(Owned<Event>);

impl driver::Event for Marker {
    fn wait(&self) -> Result<()> {
        self.0.wait().doing("waiting for an event")
    }

    fn since(&self, earlier: &dyn driver::Event) -> Result<Duration> {
        let [start, end] = [concrete(earlier), self]
            .map(|marker| marker.0.profiling_command_end().doing("timing an event"));
        Ok(Duration::from_nanos(end?.saturating_sub(start?)))
    }
}

impl driver::Queue for Queue {
    unsafe fn write(&self, dst: &dyn Memory, offset: u64, data: *const [u8]) -> Result<()> {
        let (at, len, data) = (offset as usize, data.len(), data.cast());
        // SAFETY: the caller vouches for both ranges.
        let enqueued = unsafe {
            match handle(dst) {
                Handle::Buffer(dst) => cl::enqueue_write_buffer(
                    self.raw,
                    dst,
                    CL_NON_BLOCKING,
                    at,
                    len,
                    data,
                    0,
                    null(),
                )
                .map(release),
                Handle::Usm(dst, usm) => usm.copy(self.raw, dst.wrapping_byte_add(at), data, len),
            }
        };
        enqueued.doing("writing a buffer")
    }

    unsafe fn read(&self, src: &dyn Memory, offset: u64, data: *mut [u8]) -> Result<()> {
        let (at, len, data) = (offset as usize, data.len(), data.cast());
        // SAFETY: the caller vouches for both ranges.
        let enqueued = unsafe {
            match handle(src) {
                Handle::Buffer(src) => cl::enqueue_read_buffer(
                    self.raw,
                    src,
                    CL_NON_BLOCKING,
                    at,
                    len,
                    data,
                    0,
                    null(),
                )
                .map(release),
                Handle::Usm(src, usm) => usm.copy(self.raw, data, src.wrapping_byte_add(at), len),
            }
        };
        enqueued.doing("reading a buffer")
    }

    unsafe fn copy(
        &self,
        src: (&dyn Memory, u64),
        dst: (&dyn Memory, u64),
        bytes: u64,
    ) -> Result<()> {
        let [from, to, bytes] = [src.1, dst.1, bytes].map(|count| count as usize);
        // SAFETY: the caller vouches for both ranges.
        let enqueued = unsafe {
            match (handle(src.0), handle(dst.0)) {
                (Handle::Buffer(src), Handle::Buffer(dst)) => {
                    cl::enqueue_copy_buffer(self.raw, src, dst, from, to, bytes, 0, null())
                        .map(release)
                }
                (Handle::Usm(src, usm), Handle::Usm(dst, _)) => usm.copy(
                    self.raw,
                    dst.wrapping_byte_add(to),
                    src.wrapping_byte_add(from),
                    bytes,
                ),
                _ => unreachable!("an engine has one allocator"),
            }
        };
        enqueued.doing("copying a buffer")
    }

    unsafe fn launch(&self, binding: &dyn driver::Binding) -> Result<()> {
        let Binding { kernel, threads, group_size } = concrete(binding);
        // An event costs a third of a small launch, and `opencl3` always asks for one.
        let launched = cl3::load_library().as_ref().ok().and_then(|driver| {
            let (raw, kernel, no_event) = (self.raw, kernel.get(), null_mut());
            driver.clEnqueueNDRangeKernel(
                raw,
                kernel,
                1,
                null(),
                threads,
                group_size,
                0,
                null(),
                no_event,
            )
        });
        status(launched.unwrap_or(DLOPEN_FUNCTION_NOT_AVAILABLE)).doing("launching a kernel")
    }

    fn follow(&self, other: &dyn driver::Queue) -> Result<()> {
        let marker = Owned::new(concrete::<Self>(other).marker().doing("marking a queue")?);
        // SAFETY: the event is alive.
        unsafe { self.wait_for(marker.get()) }
    }

    fn record(&self) -> Result<Box<dyn driver::Event>> {
        if !self.timed {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "stream",
                "does not profile",
                "use `Engine::timed_stream`",
            ));
        }
        Ok(Box::new(Marker(Owned::new(self.marker().doing("recording an event")?))))
    }

    fn flush(&self) -> Result<()> {
        cl::flush(self.raw).doing("flushing a queue")
    }

    fn finish(&self) -> Result<()> {
        driver::wait_out(|| cl::finish(self.raw).doing("waiting for a queue"))
    }
}
