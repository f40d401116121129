//! An in-order queue of work, and its transfers.

use std::fmt;
use std::sync::Arc;

use restride_common::{Error, ErrorKind, MemoryDesc, Result};
use restride_cpu::Memory;

use super::Backend;
use super::buffer::Storage;
use crate::element::{check_type, declared};
use crate::host::{self, Guard, Lock, Locks, Several};
use crate::{Buffer, Element, Engine};

/// Runs work in the order of its submission. A clone is the same stream. On the CPU, work is done
/// when the call that submits it returns.
#[derive(Clone)]
pub struct Stream {
    pub(crate) engine: Engine,
    /// None on the CPU.
    #[cfg(feature = "gpu")]
    pub(crate) queue: Option<restride_xpu::Stream>,
    /// None on the CPU.
    #[cfg(feature = "gpu")]
    pub(super) launches: Option<Arc<std::sync::Mutex<super::launches::Launches>>>,
    should_stop: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.engine).finish()
    }
}

impl Stream {
    pub(crate) fn new(engine: &Engine) -> Result<Self> {
        #[cfg(feature = "gpu")]
        if let Some(runtime) = engine.runtime() {
            return Ok(Self::on_queue(engine, runtime.stream()?));
        }
        Ok(Self::without_queue(engine))
    }

    fn without_queue(engine: &Engine) -> Self {
        Self {
            engine: engine.clone(),
            #[cfg(feature = "gpu")]
            queue: None,
            #[cfg(feature = "gpu")]
            launches: None,
            should_stop: None,
        }
    }

    #[cfg(feature = "gpu")]
    pub(super) fn on_queue(engine: &Engine, queue: restride_xpu::Stream) -> Self {
        Self { queue: Some(queue), launches: Some(Arc::default()), ..Self::without_queue(engine) }
    }

    /// The same stream, on which long work on the CPU can be stopped. The thread that has submitted the
    /// work calls `should_stop` often. Once that says yes, the call fails with
    /// [`ErrorKind::Cancelled`], and leaves its destinations partly written.
    #[must_use]
    pub fn interruptible(self, should_stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { should_stop: Some(Arc::new(should_stop)), ..self }
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        self.should_stop.as_ref().is_some_and(|should_stop| should_stop())
    }

    /// The engine that made it.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Returns when the work so far is done. If that has met an index that was too large, this gives
    /// the error that names it, once.
    pub fn wait(&self) -> Result<()> {
        #[cfg(feature = "gpu")]
        self.queue.iter().try_for_each(restride_xpu::Stream::wait)?;
        self.check_indices()
    }

    /// Gives the error of an index that was too large, if the device has reported one by now. Otherwise it
    /// returns at once. Only CUDA reports before the stream is waited for.
    pub fn poll(&self) -> Result<()> {
        match &self.engine.backend {
            #[cfg(feature = "gpu")]
            Backend::Gpu(gpu) => gpu.poll_indices(self.device_queue()),
            Backend::Cpu(_) => Ok(()),
        }
    }

    /// Gives the error of an index that was too large in a device's work so far.
    fn check_indices(&self) -> Result<()> {
        match &self.engine.backend {
            #[cfg(feature = "gpu")]
            Backend::Gpu(gpu) => gpu.check_indices(self.device_queue()),
            Backend::Cpu(_) => Ok(()),
        }
    }

    /// Starts the work so far, which a driver may otherwise hold back until something waits for it.
    pub fn flush(&self) -> Result<()> {
        #[cfg(feature = "gpu")]
        self.queue.iter().try_for_each(restride_xpu::Stream::flush)?;
        Ok(())
    }

    pub(crate) fn check_engine(&self, argument: &str, owner: &Engine) -> Result<()> {
        if self.engine.same_as(owner) {
            return Ok(());
        }
        let (theirs, ours) = (owner.device().engine_name(), self.engine.device().engine_name());
        let problem = format!("belongs to another engine ({theirs}) than the stream ({ours})");
        Err(Error::new(
            ErrorKind::InvalidArgument,
            argument,
            problem,
            "make both from one engine, or from clones of it",
        ))
    }

    /// A buffer that holds a copy of a tensor.
    pub fn upload<T: Element>(&self, desc: &MemoryDesc, values: &[T]) -> Result<Buffer> {
        check_type(|| "values".into(), declared::<T>(), Some(desc.data_type()))?;
        let (held, needed) = (size_of_val(values), desc.byte_range().end);
        if held < needed {
            let problem = format!("hold {held} bytes, but {desc} needs {needed}");
            return Err(Error::new(
                ErrorKind::BufferSize,
                "values",
                problem,
                "give every element, and the padding too",
            ));
        }
        Ok(self.upload_slice(values)?.typed(Some(desc.data_type())))
    }

    /// A buffer that holds a copy of these values.
    pub fn upload_slice<T: Element>(&self, values: &[T]) -> Result<Buffer> {
        Ok(Buffer::holding(&self.engine, bytemuck::cast_slice(values))?.typed(declared::<T>()))
    }

    /// Waits for the work so far, and copies a whole buffer to the host.
    pub fn read<T: Element>(&self, src: &Buffer) -> Result<Vec<T>> {
        let mut values = host::zeros(src.size_in_bytes().div_ceil(size_of::<T>()))?;
        self.read_into(src, 0, &mut values)?;
        Ok(values)
    }

    /// Waits for the work so far, and fills `values` from a buffer, starting `offset` bytes in. It
    /// gives the error of an index as [`Self::wait`] does.
    pub fn read_into<T: Element>(
        &self,
        src: &Buffer,
        offset: usize,
        values: &mut [T],
    ) -> Result<()> {
        self.check("src", src, offset, size_of_val(values))?;
        check_type(|| "src".into(), src.data_type, declared::<T>())?;
        self.check_indices()?;
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(values);
        match &src.storage {
            #[cfg(feature = "gpu")]
            Storage::Device(src) => return self.device_queue().read(src, offset as u64, bytes),
            Storage::Host(src) => restride_cpu::copy(&src.read()[offset..][..bytes.len()], bytes),
        }
        Ok(())
    }

    /// Copies `values` into a buffer, starting `offset` bytes in, and returns when that is done.
    pub fn write<T: Element>(&self, dst: &mut Buffer, offset: usize, values: &[T]) -> Result<()> {
        self.check("dst", dst, offset, size_of_val(values))?;
        dst.check_writable(|| "dst".into())?;
        check_type(|| "dst".into(), dst.data_type, declared::<T>())?;
        let bytes: &[u8] = bytemuck::cast_slice(values);
        match &dst.storage {
            #[cfg(feature = "gpu")]
            Storage::Device(dst) => return self.device_queue().write(dst, offset as u64, bytes),
            Storage::Host(dst) => {
                restride_cpu::copy(bytes, &mut dst.write()[offset..][..bytes.len()])
            }
        }
        Ok(())
    }

    /// Enqueues a plain copy of `bytes` between two ranges that do not overlap. Each side is a
    /// buffer and an offset in bytes.
    pub fn copy(
        &self,
        (src, from): (&Buffer, usize),
        (dst, to): (&mut Buffer, usize),
        bytes: usize,
    ) -> Result<()> {
        self.check("src", src, from, bytes)?;
        self.check("dst", dst, to, bytes)?;
        dst.check_writable(|| "dst".into())?;
        if src.identity() == dst.identity() && from.abs_diff(to) < bytes {
            let problem = format!("{bytes} bytes at offset {to} overlap src at offset {from}");
            return Err(Error::new(
                ErrorKind::Overlap,
                "dst",
                problem,
                "copy through another buffer",
            ));
        }
        match (&src.storage, &dst.storage) {
            (Storage::Host(src), Storage::Host(dst)) => {
                let locks = Locks::new([
                    Lock { buffer: src.clone(), is_written: false },
                    Lock { buffer: dst.clone(), is_written: true },
                ]);
                let mut guards: Several<_> = locks.in_order().iter().map(Lock::guard).collect();
                match &mut guards.iter_mut().map(Guard::memory).collect::<Several<_>>()[..] {
                    [Memory::Read(src), Memory::Write(dst)]
                    | [Memory::Write(dst), Memory::Read(src)] => {
                        restride_cpu::copy(&src[from..][..bytes], &mut dst[to..][..bytes]);
                    }
                    [Memory::Write(both)] => both.copy_within(from..from + bytes, to),
                    _ => unreachable!("one buffer is locked for writing"),
                }
                Ok(())
            }
            #[cfg(feature = "gpu")]
            (Storage::Device(src), Storage::Device(dst)) => {
                self.device_queue().copy(src, from as u64, dst, to as u64, bytes as u64)
            }
            #[cfg(feature = "gpu")]
            _ => unreachable!("both buffers are this stream's"),
        }
    }

    fn check(&self, argument: &str, buffer: &Buffer, offset: usize, bytes: usize) -> Result<()> {
        self.check_engine(argument, buffer.engine())?;
        buffer.check_range(argument, offset, bytes)
    }
}
