//! A stream's command buffers, which it fills, submits and reuses.

mod event;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use ash::vk;
use gpu_allocator::MemoryLocation;
use restride_common::{Error, Result};
use restride_xpu::driver::{self, Held, Memory, lock};

use self::event::Event;
use crate::commands::{Between, Command, barrier};
use crate::context::{Context, Owned};
use crate::error::Doing;
use crate::memory::{Range, range};

/// While the device is busy, this many commands share a submission.
const MOST_COMMANDS: usize = 128;
/// A transfer goes through host-visible buffers of at most this size.
const STAGED_BYTES: usize = 32 << 20;

pub(crate) struct Queue {
    pub(crate) context: Arc<Context>,
    batches: Mutex<Batches>,
}

/// A command buffer, and what its commands use.
struct Batch {
    buffer: vk::CommandBuffer,
    /// Those who wait for it share it, so that they need no lock.
    done: Arc<Owned<vk::Fence>>,
    commands: usize,
    ends_in_launch: bool,
    held: Held,
}

struct Batches {
    open: Option<Batch>,
    /// The oldest comes first.
    submitted: VecDeque<Batch>,
    spare: Vec<Batch>,
    /// Why commands that were accepted never ran, until a wait has reported it.
    lost: Option<Error>,
    pool: Owned<vk::CommandPool>,
}

impl Batches {
    fn begin(&mut self) -> Result<Batch> {
        let (context, action) = (&self.pool.context, "starting a command buffer");
        let request = vk::CommandBufferAllocateInfo::default()
            .command_pool(self.pool.raw)
            .command_buffer_count(1);
        let once = vk::CommandBufferBeginInfo::default()
            .flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        // SAFETY: `&mut self` keeps the pool to one thread, and a spare batch has ended.
        unsafe {
            let batch = match self.spare.pop() {
                Some(batch) if Arc::strong_count(&batch.done) == 1 => batch,
                Some(batch) => Batch { done: context.fence()?.into(), ..batch },
                None => Batch {
                    done: context.fence()?.into(),
                    buffer: context.device().allocate_command_buffers(&request).doing(action)?[0],
                    commands: 0,
                    ends_in_launch: false,
                    held: Held::default(),
                },
            };
            context.device().reset_fences(&[batch.done.raw]).doing(action)?;
            context.device().begin_command_buffer(batch.buffer, &once).doing(action)?;
            Ok(batch)
        }
    }

    fn submit(&mut self) -> Result<()> {
        let (Some(batch), context) = (self.open.take(), &self.pool.context) else { return Ok(()) };
        // SAFETY: the buffer is recording, and the batch holds what it uses until its fence signals.
        let submitted = unsafe {
            barrier(context.device(), batch.buffer, Between::CommandsAndHost);
            let ended = context.device().end_command_buffer(batch.buffer);
            ended.doing("ending a command buffer").and_then(|()| {
                let buffers = [batch.buffer];
                context.submit(vk::SubmitInfo::default().command_buffers(&buffers), batch.done.raw)
            })
        };
        match &submitted {
            Ok(()) => self.submitted.push_back(batch),
            Err(error) => self.lost = Some(error.clone()),
        }
        submitted
    }

    /// Lets go of the batches that have ended.
    fn retire(&mut self) -> Result<()> {
        while let Some(oldest) = self.submitted.front() {
            // SAFETY: the fence is live.
            let status = unsafe { self.pool.context.device().get_fence_status(oldest.done.raw) };
            let has_ended = status.doing("asking for progress")?;
            let Some(mut batch) = self.submitted.pop_front_if(|_| has_ended) else { break };
            batch.held.clear();
            self.spare.push(Batch { commands: 0, ..batch });
        }
        Ok(())
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        // This fails only on a device that is lost, which no longer uses anything.
        let _ = self.submitted.iter().try_for_each(|batch| batch.done.wait());
    }
}

impl Queue {
    pub(crate) fn new(context: &Arc<Context>) -> Result<Self> {
        let request = vk::CommandPoolCreateInfo::default()
            .flags(vk::CommandPoolCreateFlags::RESET_COMMAND_BUFFER)
            .queue_family_index(context.handles().queue_family);
        // SAFETY: the family is the device's, and the batches wait before they drop the pool.
        let pool = unsafe {
            let pool =
                context.device().create_command_pool(&request, None).doing("creating a stream")?;
            context.own(pool, ash::Device::destroy_command_pool)
        };
        let batches =
            Batches { open: None, submitted: VecDeque::new(), spare: Vec::new(), lost: None, pool };
        Ok(Self { context: Arc::clone(context), batches: Mutex::new(batches) })
    }

    /// # Safety
    ///
    /// See [`driver::Queue`].
    pub(crate) unsafe fn enqueue(&self, command: Command<'_>) -> Result<()> {
        let mut batches = lock(&self.batches);
        batches.retire()?;
        let mut batch = batches.open.take().map_or_else(|| batches.begin(), Ok)?;
        let follows_launch =
            std::mem::replace(&mut batch.ends_in_launch, matches!(command, Command::Launch(_)));
        let between = if batch.commands > 0 && follows_launch && batch.ends_in_launch {
            Between::Launches
        } else {
            Between::Commands
        };
        // SAFETY: the buffer is recording under the lock, and the caller vouches for the command.
        unsafe {
            barrier(self.context.device(), batch.buffer, between);
            command.record(self.context.device(), batch.buffer, &mut batch.held);
        }
        batch.commands += 1;
        // On the caller's queue, what they submit next must find this there already.
        let can_wait = batch.commands < MOST_COMMANDS
            && !batches.submitted.is_empty()
            && self.context.is_ours();
        batches.open = Some(batch);
        if can_wait { Ok(()) } else { batches.submit() }
    }

    /// Submits a batch, even an empty one. Its fence covers all that went to the queue before it.
    pub(crate) fn mark(&self) -> Result<()> {
        let mut batches = lock(&self.batches);
        batches.open = Some(batches.open.take().map_or_else(|| batches.begin(), Ok)?);
        batches.submit()
    }

    /// Submits what is open, and waits for all batches but the latest `count`.
    fn wait_for_all_but(&self, count: usize) -> Result<()> {
        let mut batches = lock(&self.batches);
        let _ = batches.submit();
        let last = batches.submitted.iter().nth_back(count).map(|batch| Arc::clone(&batch.done));
        let lost = batches.lost.take();
        drop(batches);
        last.map_or(Ok(()), |fence| fence.wait())?;
        lock(&self.batches).retire().and(lost.map_or(Ok(()), Err))
    }

    /// A new buffer on the device that holds `data` when this returns.
    pub(crate) fn upload(&self, data: &[u8]) -> Result<Arc<Range>> {
        let range = Range::new(&self.context, data.len() as u64, MemoryLocation::GpuOnly)?;
        // SAFETY: the buffer is new and has this size.
        unsafe { self.send(&range, 0, data) }?;
        driver::Queue::finish(self).map(|()| range)
    }

    /// # Safety
    ///
    /// See [`driver::Queue`].
    unsafe fn send(&self, dst: &Arc<Range>, offset: u64, data: &[u8]) -> Result<()> {
        for (chunk, to) in data.chunks(STAGED_BYTES).zip((offset..).step_by(STAGED_BYTES)) {
            if to > offset {
                self.wait_for_all_but(1)?;
            }
            let bytes = chunk.len() as u64;
            let staging = Range::new(&self.context, bytes, MemoryLocation::GpuToCpu)?;
            // SAFETY: the staging buffer is new and has this size. The caller vouches for `dst`.
            unsafe {
                staging.mapped().copy_from_nonoverlapping(chunk.as_ptr(), chunk.len());
                self.enqueue(Command::Copy { src: (&staging, 0), dst: (dst, to), bytes })?;
            }
        }
        Ok(())
    }
}

impl driver::Queue for Queue {
    unsafe fn write(&self, dst: &dyn Memory, offset: u64, data: *const [u8]) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe { self.send(range(dst), offset, &*data) }
    }

    /// It waits, so that no failure can leave the device with the host's pointer.
    unsafe fn read(&self, src: &dyn Memory, offset: u64, data: *mut [u8]) -> Result<()> {
        let staging = Range::new(
            &self.context,
            data.len().min(STAGED_BYTES) as u64,
            MemoryLocation::GpuToCpu,
        )?;
        // SAFETY: the caller vouches for both ranges, and each copy has ended before it is read.
        unsafe {
            for (chunk, from) in
                (&mut *data).chunks_mut(STAGED_BYTES).zip((offset..).step_by(STAGED_BYTES))
            {
                let bytes = chunk.len() as u64;
                self.enqueue(Command::Copy { src: (range(src), from), dst: (&staging, 0), bytes })?;
                self.finish()?;
                staging.mapped().copy_to_nonoverlapping(chunk.as_mut_ptr(), chunk.len());
            }
        }
        Ok(())
    }

    unsafe fn copy(
        &self,
        src: (&dyn Memory, u64),
        dst: (&dyn Memory, u64),
        bytes: u64,
    ) -> Result<()> {
        // SAFETY: the caller vouches for both ranges.
        unsafe { self.enqueue(Command::copy([src, dst], bytes)) }
    }

    unsafe fn launch(&self, binding: &dyn driver::Binding) -> Result<()> {
        // SAFETY: the caller vouches for the kernel and what it accesses.
        unsafe { self.enqueue(Command::launch(binding)) }
    }

    /// Both feed one queue, where each command's barrier covers all that was submitted before it.
    fn follow(&self, other: &dyn driver::Queue) -> Result<()> {
        other.flush()
    }

    fn record(&self) -> Result<Box<dyn driver::Event>> {
        Ok(Box::new(Event::record(self)?))
    }

    fn flush(&self) -> Result<()> {
        lock(&self.batches).submit()
    }

    fn finish(&self) -> Result<()> {
        self.wait_for_all_but(0)
    }
}
