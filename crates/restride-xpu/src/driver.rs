//! What a runtime implements.
//!
//! These traits check nothing and order nothing across queues. [`Engine`](crate::Engine) and its
//! handles do both, so a runtime reports only what the driver alone knows.
//!
//! Any handle may be dropped while a queue still uses it. The runtime keeps the resource alive
//! until the device is done.

use std::any::Any;

use restride_common::Result;
use restride_ir::VerifiedKernel;

/// An open device.
pub trait Device: Send + Sync {
    /// Allocates zeros, aligned to 16 bytes, and returns when they are there. `bytes` may be 0,
    /// and is within the device's limit.
    fn alloc(&self, bytes: u64) -> Result<Box<dyn Memory>>;

    /// Like [`Device::alloc`], with these contents.
    fn upload(&self, data: &[u8]) -> Result<Box<dyn Memory>>;

    /// Makes a queue.
    fn queue(&self) -> Result<Box<dyn Queue>>;

    /// Compiles a kernel that is within the device's limits and features.
    fn compile(&self, kernel: &VerifiedKernel) -> Result<Box<dyn Program>>;
}

/// An allocation.
pub trait Memory: Any + Send + Sync {}

/// A compiled kernel.
pub trait Program: Send + Sync {
    /// Fixes the grid and the arguments.
    ///
    /// # Safety
    ///
    /// `groups` is positive and within the limits of the kernel and the device. `args` match the
    /// kernel's parameters, and their memory is this device's and outlives the binding.
    unsafe fn bind(&self, groups: u64, args: &[Argument<'_>]) -> Result<Box<dyn Binding>>;
}

/// The value of one parameter.
pub enum Argument<'a> {
    /// A number's bits, zero-extended.
    Scalar(u64),
    /// As many allocations as the parameter has buffers.
    Buffers(Vec<&'a dyn Memory>),
}

/// A program with its grid and arguments, ready to run any number of times.
pub trait Binding: Any + Send + Sync {}

/// Runs commands in the order in which they were enqueued. Only [`Queue::finish`] has to wait.
///
/// For every command the caller owes that its handles are this device's, that its ranges are not
/// empty and lie inside their allocations, and that no other queue makes a conflicting access
/// while it runs.
pub trait Queue: Any + Send + Sync {
    /// Enqueues a transfer from the host.
    ///
    /// # Safety
    ///
    /// See [`Queue`]. `data` stays valid and unchanged until a later [`Queue::finish`] returns.
    unsafe fn write(&self, dst: &dyn Memory, offset: u64, data: *const [u8]) -> Result<()>;

    /// Enqueues a transfer to the host.
    ///
    /// # Safety
    ///
    /// See [`Queue`]. `data` stays valid and unused until a later [`Queue::finish`] returns.
    unsafe fn read(&self, src: &dyn Memory, offset: u64, data: *mut [u8]) -> Result<()>;

    /// Enqueues a copy. Each side is an allocation and an offset.
    ///
    /// # Safety
    ///
    /// See [`Queue`]. The two ranges do not overlap.
    unsafe fn copy(
        &self,
        src: (&dyn Memory, u64),
        dst: (&dyn Memory, u64),
        bytes: u64,
    ) -> Result<()>;

    /// Enqueues a kernel.
    ///
    /// # Safety
    ///
    /// See [`Queue`]. With these arguments the kernel stays in bounds and is free of races.
    unsafe fn launch(&self, binding: &dyn Binding) -> Result<()>;

    /// Holds later commands back until all that another queue of this device has so far is done.
    fn follow(&self, other: &dyn Queue) -> Result<()>;

    /// Makes sure that the commands so far start without another call.
    fn flush(&self) -> Result<()>;

    /// Returns when the commands so far have ended, also if it reports that one failed.
    fn finish(&self) -> Result<()>;
}

/// The runtime's own type behind a [`Memory`], [`Binding`] or [`Queue`].
///
/// # Panics
///
/// If the handle is another runtime's, which an [`Engine`](crate::Engine) rules out.
pub fn concrete<T: Any>(handle: &dyn Any) -> &T {
    handle.downcast_ref().expect("an engine passes a runtime only its own handles")
}
