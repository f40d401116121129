//! An in-order queue of work, behind its checks.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};

use restride_common::{Error, ErrorKind, Result};

use crate::driver::Queue;
use crate::order::{Access, History, Timeline};
use crate::{Buffer, Engine, Event, Launch};

/// Runs work in the order of its submission. A clone is the same stream, and dropping the last one
/// waits for it.
///
/// Buffers and launches may be dropped as soon as they are submitted.
#[derive(Clone)]
pub struct Stream(Arc<Shared>);

struct Shared {
    timeline: Arc<Timeline>,
    engine: Engine,
    may_record: bool,
    attachment: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Stream {
    pub(crate) fn new(engine: &Engine, queue: Box<dyn Queue>, may_record: bool) -> Self {
        Self(Arc::new(Shared {
            timeline: Timeline::new(queue),
            engine: engine.clone(),
            may_record,
            attachment: OnceLock::new(),
        }))
    }

    /// The engine that made it.
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// The runtime's own queue, if it is of this type.
    pub fn runtime<T: Queue>(&self) -> Result<&T> {
        (self.0.timeline.queue() as &dyn Any).downcast_ref().ok_or_else(|| {
            let problem = format!("on {} is of another kind", self.engine().info().name);
            Error::new(ErrorKind::InvalidArgument, "stream", problem, "ask the crate that made it")
        })
    }

    /// A value that the layer above keeps with this stream. It starts as the default.
    ///
    /// # Panics
    ///
    /// If it has been asked for as another type before.
    pub fn attachment<T: Any + Default + Send + Sync>(&self) -> &T {
        let attachment = self.0.attachment.get_or_init(|| Box::new(T::default()));
        attachment.downcast_ref().expect("a stream has one type of attachment")
    }

    /// Copies `data` into a buffer, and returns when that is done.
    pub fn write(&self, dst: &Buffer, offset: u64, data: &[u8]) -> Result<()> {
        let offset = self.check("dst", dst, offset, data.len() as u64)?;
        dst.check_writable("dst")?;
        // SAFETY: the range was checked, and `transfer` orders it and outwaits the use of `data`.
        let write = |queue: &dyn Queue| unsafe { queue.write(dst.memory(), offset, data) };
        self.transfer(data.len(), (dst.history(), Access::Write), write)
    }

    /// Fills `data` from a buffer, and returns when that is done.
    pub fn read(&self, src: &Buffer, offset: u64, data: &mut [u8]) -> Result<()> {
        let offset = self.check("src", src, offset, data.len() as u64)?;
        let data: *mut [u8] = data;
        // SAFETY: the range was checked, and `transfer` orders it and outwaits the use of `data`.
        let read = |queue: &dyn Queue| unsafe { queue.read(src.memory(), offset, data) };
        self.transfer(data.len(), (src.history(), Access::Read), read)
    }

    /// It waits also after a failure, since a part may have been enqueued.
    fn transfer(
        &self,
        bytes: usize,
        used: (&History, Access),
        enqueue: impl FnOnce(&dyn Queue) -> Result<()>,
    ) -> Result<()> {
        let (timeline, clock) = (&self.0.timeline, self.engine().clock());
        let enqueued = if bytes == 0 { Ok(()) } else { timeline.transfer(clock, used, enqueue) };
        enqueued.and(self.wait())
    }

    /// Enqueues the driver's own copy between two ranges that do not overlap.
    pub fn copy(
        &self,
        src: &Buffer,
        src_offset: u64,
        dst: &Buffer,
        dst_offset: u64,
        bytes: u64,
    ) -> Result<()> {
        let from = self.check("src", src, src_offset, bytes)?;
        let to = self.check("dst", dst, dst_offset, bytes)?;
        dst.check_writable("dst")?;
        if src.same_as(dst) && src_offset.abs_diff(dst_offset) < bytes {
            return Err(Error::new(
                ErrorKind::Overlap,
                "dst",
                format!("{bytes} bytes at offset {dst_offset} overlap src at offset {src_offset}"),
                "copy through another buffer",
            ));
        }
        if bytes == 0 {
            return Ok(());
        }
        self.submit([(src.history(), Access::Read), (dst.history(), Access::Write)], |queue| {
            // SAFETY: the ranges were checked and are disjoint, and `submit` orders them.
            unsafe { queue.copy((src.memory(), from), (dst.memory(), to), bytes) }
        })
    }

    /// Enqueues a kernel, without allocating or waiting.
    pub fn launch(&self, launch: &Launch) -> Result<()> {
        self.engine().check_owns("launch", launch.engine())?;
        let Some(binding) = launch.binding() else { return Ok(()) };
        // SAFETY: the caller of `Kernel::bind` vouched for the kernel, and `submit` orders it.
        self.submit(launch.accesses(), |queue| unsafe { queue.launch(binding) })
    }

    /// Marks the end of the work so far. This needs a stream from [`Engine::timed_stream`], or an
    /// adopted one that its driver can time.
    pub fn record(&self) -> Result<Event> {
        if !self.0.may_record {
            let (problem, fix) = ("is not timed", "use `Engine::timed_stream`");
            return Err(Error::new(ErrorKind::InvalidArgument, "stream", problem, fix));
        }
        let mut event = None;
        self.submit([], |queue| queue.record().map(|recorded| event = Some(recorded)))?;
        Ok(Event {
            event: event.expect("the submission succeeded").into(),
            engine: self.engine().clone(),
        })
    }

    /// Starts the work so far, which a driver may otherwise hold back until something waits for it.
    pub fn flush(&self) -> Result<()> {
        self.0.timeline.queue().flush()
    }

    /// Whether work that is given to it now is only recorded, in a graph or a command buffer that
    /// the caller replays.
    pub fn is_recording(&self) -> Result<bool> {
        self.0.timeline.queue().is_recording()
    }

    /// Returns when the work so far is done.
    pub fn wait(&self) -> Result<()> {
        self.0.timeline.wait(self.engine().clock())
    }

    /// Gives the offset in the runtime's memory.
    fn check(&self, argument: &str, buffer: &Buffer, offset: u64, bytes: u64) -> Result<u64> {
        self.engine().check_owns(argument, buffer.engine())?;
        buffer.check_range(argument, offset, bytes).map(|()| buffer.lead() + offset)
    }

    fn submit<'a>(
        &self,
        accesses: impl IntoIterator<Item = (&'a History, Access), IntoIter: Clone>,
        enqueue: impl FnOnce(&dyn Queue) -> Result<()>,
    ) -> Result<()> {
        self.0.timeline.submit(self.engine().clock(), accesses.into_iter(), enqueue)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Buffers can then forget this stream, and no driver is busy when the process exits.
        // Whoever wants the outcome calls `wait`.
        let _ = self.timeline.wait(self.engine.clock());
        self.timeline.queue().close();
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(self.engine()).finish()
    }
}
