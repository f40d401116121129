//! An in-order immediate command list, and what its unfinished commands use.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use restride_common::Result;
use restride_xpu::driver::{self, Held, Memory, Timestamp, concrete, lock};

use crate::allocation::Allocation;
use crate::api::{Owned, check, functions};
use crate::ffi::{self, Handle};
use crate::module::Binding;
use crate::place::Place;

/// A stream that nobody waits for does so itself once it holds this much.
const MOST_HELD: usize = 4096;
const FOREVER: u64 = u64::MAX;
/// How long a wait keeps other threads from the list. A longer one is worth an event.
const BRIEF_NANOSECONDS: u64 = 100_000;

pub(crate) struct Queue {
    list: Arc<Owned>,
    place: Place,
    /// Level Zero keeps nothing alive by itself. The lock also keeps the list to one thread.
    held: Mutex<Held>,
}

struct Event {
    event: Arc<Owned>,
    place: Place,
}

fn address(memory: &dyn Memory, offset: u64) -> (Handle, Arc<Owned>) {
    let Allocation(memory) = concrete(memory);
    (memory.raw.wrapping_byte_add(offset as usize), Arc::clone(memory))
}

impl Queue {
    pub(crate) fn new(place: &Place) -> Result<Self> {
        let ordinal = place.found.ordinal;
        let (flags, mode) =
            (ffi::ZE_COMMAND_QUEUE_FLAG_IN_ORDER, ffi::ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS);
        let desc = ffi::ze_command_queue_desc_t { ordinal, flags, mode, ..Default::default() };
        let (context, device) = (&place.context, place.found.device);
        // SAFETY: the handles are live, and the descriptor outlives the call.
        let list = unsafe {
            owned!(
                Some(context),
                zeCommandListCreateImmediate(context.raw, device, &raw const desc),
                zeCommandListDestroy
            )
        }?;
        Ok(Self::on(list, place))
    }

    pub(crate) fn on(list: Arc<Owned>, place: &Place) -> Self {
        Self { list, place: place.clone(), held: Mutex::default() }
    }

    /// Appends a command, and keeps what it uses until the next wait.
    fn append<const N: usize>(
        &self,
        uses: [Arc<impl Send + Sync + 'static>; N],
        command: impl FnOnce(Handle) -> Result<()>,
    ) -> Result<()> {
        let mut held = lock(&self.held);
        if held.count() >= MOST_HELD {
            self.drain(&mut held)?;
        }
        uses.into_iter().for_each(|used| held.keep(used));
        command(self.list.raw)
    }

    fn drain(&self, held: &mut Held) -> Result<()> {
        // SAFETY: the list is live, and the caller has its lock.
        let wait = || unsafe { ze!(zeCommandListHostSynchronize(self.list.raw, FOREVER)) };
        let outcome = driver::wait_out(wait);
        held.clear();
        outcome
    }

    /// Waits briefly. If the commands go on, gives an event for their end, which `held` keeps too.
    fn mark_if_busy(&self, held: &mut Held) -> Result<Option<Arc<Owned>>> {
        let (wait, list) = (functions()?.zeCommandListHostSynchronize, self.list.raw);
        // SAFETY: the list is live, and the caller has its lock.
        let status = unsafe { wait(list, BRIEF_NANOSECONDS) };
        if status != ffi::ZE_RESULT_NOT_READY {
            return check("zeCommandListHostSynchronize", status).map(|()| None);
        }
        let event = self.event(0)?;
        held.keep(event.clone());
        // SAFETY: as above. The event is new and is held, and has the list's context.
        unsafe { ze!(zeCommandListAppendBarrier(list, event.raw, 0, null_mut())) }?;
        Ok(Some(event))
    }

    /// # Safety
    ///
    /// The allocation has this size, and nothing else uses it.
    pub(crate) unsafe fn zero(&self, memory: &Allocation, bytes: usize) -> Result<()> {
        let (start, used) = address(memory, 0);
        // SAFETY: the caller vouches for the range, and the pattern is static.
        self.append([used], |list| unsafe {
            ze!(zeCommandListAppendMemoryFill(
                list,
                start,
                c"".as_ptr().cast(),
                1,
                bytes,
                null_mut(),
                0,
                null_mut()
            ))
        })
    }

    /// # Safety
    ///
    /// Both ranges are valid until the next wait, and do not overlap.
    unsafe fn transfer<const N: usize>(
        &self,
        uses: [Arc<Owned>; N],
        to: Handle,
        from: *const c_void,
        bytes: usize,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        self.append(uses, |list| unsafe {
            ze!(zeCommandListAppendMemoryCopy(list, to, from, bytes, null_mut(), 0, null_mut()))
        })
    }

    /// An event that is signalled when the commands so far are done.
    fn mark(&self, flags: u32) -> Result<Arc<Owned>> {
        let event = self.event(flags)?;
        self.signal(Arc::clone(&event)).map(|()| event)
    }

    /// A new event, in a pool of its own with these flags.
    fn event(&self, flags: u32) -> Result<Arc<Owned>> {
        let pool_desc = ffi::ze_event_pool_desc_t {
            flags: flags | ffi::ZE_EVENT_POOL_FLAG_HOST_VISIBLE,
            count: 1,
            ..Default::default()
        };
        let desc =
            ffi::ze_event_desc_t { signal: ffi::ZE_EVENT_SCOPE_FLAG_HOST, ..Default::default() };
        let (context, mut device) = (&self.place.context, self.place.found.device);
        // SAFETY: the handles are live, and the descriptors outlive the calls.
        unsafe {
            let pool = owned!(
                Some(context),
                zeEventPoolCreate(context.raw, &raw const pool_desc, 1, &raw mut device),
                zeEventPoolDestroy
            )?;
            owned!(Some(&pool), zeEventCreate(pool.raw, &raw const desc), zeEventDestroy)
        }
    }

    pub(crate) fn signal(&self, event: Arc<Owned>) -> Result<()> {
        let raw = event.raw;
        // SAFETY: the event is live and is held, and has the list's context.
        self.append([event], |list| unsafe {
            ze!(zeCommandListAppendBarrier(list, raw, 0, null_mut()))
        })
    }

    pub(crate) fn wait_for(&self, event: Arc<Owned>) -> Result<()> {
        let mut raw = event.raw;
        // SAFETY: the event is live and is held, and has the list's context.
        self.append([event], |list| unsafe {
            ze!(zeCommandListAppendBarrier(list, null_mut(), 1, &raw mut raw))
        })
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let mut held = lock(&self.held);
        if held.count() > 0 {
            let _ = self.drain(&mut held);
        }
    }
}

fn wait_for_event(event: &Owned) -> Result<()> {
    // SAFETY: the event is live, and any number of threads may wait for it.
    driver::wait_out(|| unsafe { ze!(zeEventHostSynchronize(event.raw, FOREVER)) })
}

impl driver::Event for Event {
    fn wait(&self) -> Result<()> {
        wait_for_event(&self.event)
    }

    fn since(&self, earlier: &dyn driver::Event) -> Result<Duration> {
        Ok(self.time()?.since(concrete::<Self>(earlier).time()?.ticks))
    }
}

impl Event {
    fn time(&self) -> Result<Timestamp> {
        let (mut times, properties) =
            (ffi::ze_kernel_timestamp_result_t::default(), &self.place.found.properties);
        // SAFETY: the event is live, and is from a pool of timestamps.
        unsafe { ze!(zeEventQueryKernelTimestamp(self.event.raw, &raw mut times)) }?;
        let nanoseconds_per_tick = 1e9 / properties.timerResolution.max(1) as f64;
        Ok(Timestamp {
            ticks: times.global.kernelEnd,
            valid_bits: properties.kernelTimestampValidBits,
            nanoseconds_per_tick,
        })
    }
}

impl driver::Queue for Queue {
    unsafe fn write(&self, dst: &dyn Memory, offset: u64, data: *const [u8]) -> Result<()> {
        let (to, used) = address(dst, offset);
        // SAFETY: the caller vouches for both ranges.
        unsafe { self.transfer([used], to, data.cast(), data.len()) }
    }

    unsafe fn read(&self, src: &dyn Memory, offset: u64, data: *mut [u8]) -> Result<()> {
        let (from, used) = address(src, offset);
        // SAFETY: the caller vouches for both ranges.
        unsafe { self.transfer([used], data.cast(), from, data.len()) }
    }

    unsafe fn copy(
        &self,
        src: (&dyn Memory, u64),
        dst: (&dyn Memory, u64),
        bytes: u64,
    ) -> Result<()> {
        let ((from, read), (to, written)) = (address(src.0, src.1), address(dst.0, dst.1));
        // SAFETY: the caller vouches for both ranges.
        unsafe { self.transfer([read, written], to, from, bytes as usize) }
    }

    unsafe fn launch(&self, binding: &dyn driver::Binding) -> Result<()> {
        let Binding(call) = concrete(binding);
        // SAFETY: the caller vouches for the kernel and what it accesses.
        self.append([Arc::clone(call)], |list| unsafe {
            ze!(zeCommandListAppendLaunchKernel(
                list,
                call.kernel.raw,
                &raw const call.groups,
                null_mut(),
                0,
                null_mut()
            ))
        })
    }

    fn follow(&self, other: &dyn driver::Queue) -> Result<()> {
        self.wait_for(concrete::<Self>(other).mark(0)?)
    }

    fn record(&self) -> Result<Box<dyn driver::Event>> {
        Ok(Box::new(Event {
            event: self.mark(ffi::ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP)?,
            place: self.place.clone(),
        }))
    }

    /// An immediate list holds nothing back.
    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        let mut held = lock(&self.held);
        let end = match self.mark_if_busy(&mut held) {
            Ok(end) => end,
            Err(error) => return self.drain(&mut held).and(Err(error)),
        };
        let _used_until_then = std::mem::take(&mut *held);
        drop(held);
        end.map_or(Ok(()), |event| wait_for_event(&event))
    }
}
