//! A timestamp in a stream.

use std::time::Duration;

use ash::vk;
use restride_common::{Error, ErrorKind, Result};
use restride_xpu::driver::{self, Queue as _, Timestamp, concrete};

use super::Queue;
use crate::Handles;
use crate::commands::Command;
use crate::context::Owned;
use crate::error::Doing;

pub(crate) struct Event {
    pool: Owned<vk::QueryPool>,
    reached: Owned<vk::Fence>,
    valid_bits: u32,
}

impl Event {
    pub(crate) fn record(queue: &Queue) -> Result<Self> {
        let context = &queue.context;
        let Handles { instance, physical_device, queue_family, device, .. } = context.handles();
        // SAFETY: the device is this instance's.
        let families =
            unsafe { instance.get_physical_device_queue_family_properties(*physical_device) };
        let valid_bits = families[*queue_family as usize].timestamp_valid_bits;
        if valid_bits == 0 {
            let problem = format!("is on queue family {queue_family}, which has no clock");
            return Err(Error::new(
                ErrorKind::Unsupported,
                "stream",
                problem,
                "time it on the host",
            ));
        }
        let request =
            vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP).query_count(1);
        let reached = context.fence()?;
        // SAFETY: the request is valid, and both ways out wait before the pool is dropped.
        unsafe {
            let pool = device.create_query_pool(&request, None).doing("creating an event")?;
            let pool = context.own(pool, ash::Device::destroy_query_pool);
            let recorded = queue.enqueue(Command::Timestamp(pool.raw)).and_then(|()| queue.flush());
            match recorded.and_then(|()| context.submit(Default::default(), reached.raw)) {
                Ok(()) => Ok(Self { pool, reached, valid_bits }),
                Err(error) => queue.finish().and(Err(error)),
            }
        }
    }

    fn ticks(&self) -> Result<u64> {
        let (device, mut ticks) = (self.pool.context.device(), [0u64]);
        // SAFETY: the pool has this one query.
        unsafe {
            device.get_query_pool_results(
                self.pool.raw,
                0,
                &mut ticks,
                vk::QueryResultFlags::TYPE_64,
            )
        }
        .doing("timing an event")?;
        Ok(ticks[0])
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // This fails only on a device that is lost, which no longer uses anything.
        let _ = self.reached.wait();
    }
}

impl driver::Event for Event {
    fn wait(&self) -> Result<()> {
        self.reached.wait()
    }

    fn since(&self, earlier: &dyn driver::Event) -> Result<Duration> {
        let nanoseconds_per_tick = self.pool.context.description.limits.timestamp_period.into();
        let now =
            Timestamp { ticks: self.ticks()?, valid_bits: self.valid_bits, nanoseconds_per_tick };
        Ok(now.since(concrete::<Self>(earlier).ticks()?))
    }
}
