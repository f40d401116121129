//! The IR interpreter as a runtime. Every command is done when its call returns.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use restride_common::{Error, ErrorKind, Result};
use restride_ir::{Features, InterpArg, VerifiedKernel, interpret_as};

use crate::driver::{Argument, Binding, Device, Event, Memory, Program, Queue, concrete};
use crate::{MemoryKind, lock};

/// The device and its queues, which only know what the device that they pose as can do.
#[derive(Clone, Copy)]
pub(crate) struct Interpreter(pub(crate) Features);

#[derive(Clone)]
struct HostMemory(Arc<Mutex<Vec<u8>>>);

struct Interpreted(Arc<VerifiedKernel>);

struct Call {
    kernel: Arc<VerifiedKernel>,
    groups: u64,
    args: Vec<InterpArg>,
    /// Each allocation once, so that the interpreter sees which arguments are the same.
    buffers: Vec<HostMemory>,
}

impl Memory for HostMemory {}

impl Binding for Call {}

/// Allocates without aborting when the host runs out.
fn allocate(bytes: u64, fill: impl FnOnce(&mut Vec<u8>, usize)) -> Result<Box<dyn Memory>> {
    let mut data = Vec::new();
    let len = usize::try_from(bytes).unwrap_or(usize::MAX);
    data.try_reserve_exact(len).map_err(|_| {
        let problem = format!("the host cannot give the interpreter {bytes} bytes");
        Error::new(ErrorKind::OutOfMemory, "buffer", problem, "use a smaller problem")
    })?;
    fill(&mut data, len);
    Ok(Box::new(HostMemory(Arc::new(Mutex::new(data)))))
}

impl Device for Interpreter {
    fn alloc(&self, bytes: u64, _: MemoryKind) -> Result<Box<dyn Memory>> {
        allocate(bytes, |memory, len| memory.resize(len, 0))
    }

    fn upload(&self, data: &[u8]) -> Result<Box<dyn Memory>> {
        allocate(data.len() as u64, |memory, _| memory.extend_from_slice(data))
    }

    fn queue(&self, _: bool) -> Result<Box<dyn Queue>> {
        Ok(Box::new(*self))
    }

    fn compile(&self, kernel: &VerifiedKernel) -> Result<Box<dyn Program>> {
        Ok(Box::new(Interpreted(Arc::new(kernel.clone()))))
    }

    unsafe fn restore(&self, kernel: &VerifiedKernel, _: &[u8]) -> Result<Box<dyn Program>> {
        self.compile(kernel)
    }
}

impl Event for Instant {
    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn since(&self, earlier: &dyn Event) -> Result<Duration> {
        Ok(self.duration_since(*concrete(earlier)))
    }
}

impl Program for Interpreted {
    /// The IR is all that it needs.
    fn binary(&self) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    unsafe fn bind(&self, groups: u64, args: &[Argument<'_>]) -> Result<Box<dyn Binding>> {
        let mut buffers: Vec<HostMemory> = Vec::new();
        let mut index_of = |&memory: &&dyn Memory| {
            let memory = concrete::<HostMemory>(memory);
            buffers.iter().position(|known| Arc::ptr_eq(&known.0, &memory.0)).unwrap_or_else(|| {
                buffers.push(memory.clone());
                buffers.len() - 1
            })
        };
        let args = args.iter().map(|arg| match arg {
            Argument::Scalar(bits) => InterpArg::Scalar(*bits),
            Argument::Buffers(list) => InterpArg::Buffers(list.iter().map(&mut index_of).collect()),
        });
        let args = args.collect();
        Ok(Box::new(Call { kernel: Arc::clone(&self.0), groups, args, buffers }))
    }
}

// Only copies and launches take several locks, and an engine submits those one at a time.
impl Queue for Interpreter {
    unsafe fn write(&self, dst: &dyn Memory, offset: u64, data: *const [u8]) -> Result<()> {
        // SAFETY: the caller keeps `data` valid and unchanged.
        let data = unsafe { &*data };
        lock(&concrete::<HostMemory>(dst).0)[offset as usize..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    unsafe fn read(&self, src: &dyn Memory, offset: u64, data: *mut [u8]) -> Result<()> {
        // SAFETY: the caller keeps `data` valid and does not use it.
        let data = unsafe { &mut *data };
        let src = lock(&concrete::<HostMemory>(src).0);
        data.copy_from_slice(&src[offset as usize..][..data.len()]);
        Ok(())
    }

    unsafe fn copy(
        &self,
        (src, src_offset): (&dyn Memory, u64),
        (dst, dst_offset): (&dyn Memory, u64),
        bytes: u64,
    ) -> Result<()> {
        let (src, dst) = (&concrete::<HostMemory>(src).0, &concrete::<HostMemory>(dst).0);
        let from = src_offset as usize..(src_offset + bytes) as usize;
        if Arc::ptr_eq(src, dst) {
            lock(dst).copy_within(from, dst_offset as usize);
        } else {
            lock(dst)[dst_offset as usize..][..from.len()].copy_from_slice(&lock(src)[from]);
        }
        Ok(())
    }

    unsafe fn launch(&self, binding: &dyn Binding) -> Result<()> {
        let Call { kernel, groups, args, buffers } = concrete(binding);
        let mut guards: Vec<_> = buffers.iter().map(|memory| lock(&memory.0)).collect();
        let mut slices: Vec<_> = guards.iter_mut().map(|guard| guard.as_mut_slice()).collect();
        interpret_as(self.0, kernel, *groups, args, &mut slices).map_err(|fault| {
            let fix =
                "fix the kernel or its arguments, since a real device would go wrong silently";
            Error::new(ErrorKind::Device, format!("kernel {}", kernel.name()), fault, fix)
        })
    }

    fn follow(&self, _: &dyn Queue) -> Result<()> {
        Ok(())
    }

    fn record(&self) -> Result<Box<dyn Event>> {
        Ok(Box::new(Instant::now()))
    }

    fn flush(&self) -> Result<()> {
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }
}
