//! Which accesses make one stream wait for another, seen from a driver that only takes notes.

use std::sync::{Arc, Mutex};

use restride_common::{ErrorKind, Result};
use restride_ir::{Builder, Features, VerifiedKernel, compile};
use restride_xpu::driver::{Binding, Device, Event, Memory, Program, Queue};
use restride_xpu::{DeviceInfo, DeviceKind, Engine, MemoryKind};

/// Counts how often any queue was made to follow another.
#[derive(Clone, Default)]
struct Notes(Arc<Mutex<usize>>);

impl Memory for Notes {}

impl Device for Notes {
    fn alloc(&self, _: u64, _: MemoryKind) -> Result<Box<dyn Memory>> {
        Ok(Box::new(self.clone()))
    }
    fn upload(&self, _: &[u8]) -> Result<Box<dyn Memory>> {
        self.alloc(0, MemoryKind::Device)
    }
    fn queue(&self, _: bool) -> Result<Box<dyn Queue>> {
        Ok(Box::new(self.clone()))
    }
    fn compile(&self, _: &VerifiedKernel) -> Result<Box<dyn Program>> {
        unreachable!("nothing is compiled here")
    }
}

impl Queue for Notes {
    unsafe fn write(&self, _: &dyn Memory, _: u64, _: *const [u8]) -> Result<()> {
        Ok(())
    }
    unsafe fn read(&self, _: &dyn Memory, _: u64, _: *mut [u8]) -> Result<()> {
        Ok(())
    }
    unsafe fn copy(&self, _: (&dyn Memory, u64), _: (&dyn Memory, u64), _: u64) -> Result<()> {
        Ok(())
    }
    unsafe fn launch(&self, _: &dyn Binding) -> Result<()> {
        Ok(())
    }
    fn follow(&self, _: &dyn Queue) -> Result<()> {
        *self.0.lock().unwrap() += 1;
        Ok(())
    }
    fn record(&self) -> Result<Box<dyn Event>> {
        unreachable!("nothing is timed here")
    }
    fn flush(&self) -> Result<()> {
        Ok(())
    }
    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

#[test]
fn only_unfinished_conflicts_make_a_stream_wait() -> Result<()> {
    // One stream copies buffer 0 to 1. Then another copies between these two, and waits this often.
    for (from, to, finished, waits) in [
        (0, 2, false, 0),
        (1, 2, false, 1),
        (2, 0, false, 1),
        (2, 1, false, 1),
        (1, 0, false, 1),
        (1, 0, true, 0),
    ] {
        let notes = Notes::default();
        let engine = Engine::new(
            DeviceInfo::minimal("notes", "none", DeviceKind::Cpu),
            Box::new(notes.clone()),
        );
        let (first, second) = (engine.stream()?, engine.stream()?);
        let buffers = [engine.alloc(4)?, engine.alloc(4)?, engine.alloc(4)?];
        first.copy(&buffers[0], 0, &buffers[1], 0, 4)?;
        if finished {
            first.wait()?;
        }
        second.copy(&buffers[from], 0, &buffers[to], 0, 4)?;
        assert_eq!(*notes.0.lock().unwrap(), waits, "{from} to {to}");
    }
    Ok(())
}

#[test]
fn nothing_unchecked_reaches_the_driver() -> Result<()> {
    let (engine, other) = (Engine::interpreter(Some("minimal"))?, Engine::interpreter(None)?);
    let (stream, buffer) = (engine.stream()?, engine.alloc(8)?);
    assert_eq!(stream.write(&buffer, u64::MAX, &[1]).unwrap_err().kind(), ErrorKind::BufferSize);
    assert_eq!(stream.copy(&buffer, 0, &buffer, 3, 4).unwrap_err().kind(), ErrorKind::Overlap);
    assert_eq!(
        stream.read(&other.alloc(8)?, 0, &mut [0]).unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
    let wide = compile(Builder::new("wide", 128, 1).finish(), Features::default()).unwrap();
    assert_eq!(engine.kernel(&wide).unwrap_err().kind(), ErrorKind::Unsupported);
    Ok(())
}
