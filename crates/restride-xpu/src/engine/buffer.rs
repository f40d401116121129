//! Bytes on a device.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use restride_common::{Error, ErrorKind, Result};

use crate::driver::Memory;
use crate::order::History;
use crate::{Engine, lock};

/// Bytes on a device. A clone names the same bytes.
///
/// A buffer tracks its last writer and its readers, so conflicting work on different streams runs
/// in the order in which it was submitted.
///
/// # Wrapped memory
///
/// Each runtime's `wrap` makes a buffer of the caller's own bytes. Those must stay allocated until the
/// buffer is dropped and the work on it is done, which [`Buffer::keep`] can see to. Nothing here knows
/// what else reaches them, be it the caller's own work or a second wrapping. So the caller orders such
/// accesses, and does not write one wrapping in a call that also uses an overlapping one. Views of
/// one wrapping are checked.
#[derive(Clone)]
pub struct Buffer(Arc<Allocation>);

struct Allocation {
    memory: Box<dyn Memory>,
    lead: u64,
    len: u64,
    history: History,
    engine: Engine,
    owners: Mutex<Vec<Box<dyn Send>>>,
    is_read_only: AtomicBool,
    is_ordered: AtomicBool,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let owners = std::mem::take(&mut *lock(&self.owners));
        if !owners.is_empty() && self.history.wait(self.engine.clock()).is_err() {
            // The device may still be using their memory.
            std::mem::forget(owners);
        }
    }
}

impl Buffer {
    pub(crate) fn new(engine: &Engine, memory: Box<dyn Memory>, len: u64) -> Self {
        // SAFETY: the engine's runtime allocated this much.
        unsafe { Self::wrap(engine, memory, 0, len) }
    }

    /// Puts the checks in front of memory that a runtime borrowed.
    ///
    /// # Safety
    ///
    /// It is the memory of this engine's runtime, starts on a multiple of 64 bytes, and has `len`
    /// bytes after the first `lead`, which are never accessed. The rules for
    /// [wrapped memory](Buffer#wrapped-memory) hold.
    pub unsafe fn wrap(engine: &Engine, memory: Box<dyn Memory>, lead: u64, len: u64) -> Self {
        Self(Arc::new(Allocation {
            memory,
            lead,
            len,
            history: History::default(),
            engine: engine.clone(),
            owners: Mutex::default(),
            is_read_only: AtomicBool::new(false),
            is_ordered: AtomicBool::new(true),
        }))
    }

    /// Marks wrapped memory that was lent only to be read. From now on it is an error to write to
    /// this buffer or any clone of it, or to bind it where a kernel writes. That cannot be undone.
    pub fn make_read_only(&self) {
        self.0.is_read_only.store(true, Ordering::Relaxed);
    }

    /// Whether it was [made read-only](Self::make_read_only).
    pub fn is_read_only(&self) -> bool {
        self.0.is_read_only.load(Ordering::Relaxed)
    }

    /// From now on, a launch that is bound to this buffer is not ordered against other streams' work
    /// on it.
    ///
    /// # Safety
    ///
    /// It does no harm if those launches run at the same time as any other access to the buffer.
    pub unsafe fn leave_unordered(&self) {
        self.0.is_ordered.store(false, Ordering::Relaxed);
    }

    pub(crate) fn is_ordered(&self) -> bool {
        self.0.is_ordered.load(Ordering::Relaxed)
    }

    /// Keeps what owns wrapped memory. Dropping the buffer's last clone then waits for the work on it,
    /// and drops the owner. A graph or command buffer that the caller replays does not count.
    pub fn keep(&self, owner: impl Send + 'static) {
        lock(&self.0.owners).push(Box::new(owner));
    }

    /// The size in bytes.
    pub fn len(&self) -> u64 {
        self.0.len
    }

    /// How many bytes after the address that a kernel gets its own bytes start. Only a buffer that
    /// wraps the caller's memory has any.
    pub fn lead(&self) -> u64 {
        self.0.lead
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether both name the same bytes.
    pub fn same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// A number that its clones share, and no other buffer has while this one lives.
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// The engine that made it.
    pub fn engine(&self) -> &Engine {
        &self.0.engine
    }

    /// The runtime's own allocation.
    pub fn memory(&self) -> &dyn Memory {
        &*self.0.memory
    }

    pub(crate) fn history(&self) -> &History {
        &self.0.history
    }

    pub(crate) fn check_writable(&self, argument: impl fmt::Display) -> Result<()> {
        if !self.is_read_only() {
            return Ok(());
        }
        let (problem, fix) = ("is written, but its owner made it read-only", "write to a copy");
        Err(Error::new(ErrorKind::InvalidArgument, argument, problem, fix))
    }

    pub(crate) fn check_range(&self, argument: &str, offset: u64, bytes: u64) -> Result<()> {
        if offset.checked_add(bytes).is_some_and(|end| end <= self.len()) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::BufferSize,
            argument,
            format!("holds {} bytes, but {bytes} are needed at offset {offset}", self.len()),
            "use a larger buffer or a range inside it",
        ))
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len()).field("engine", self.engine()).finish()
    }
}
