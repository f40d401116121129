//! A logical device with its queue and its allocator, and the objects that are made on it.

use std::sync::{Arc, Mutex};

use ash::vk;
use gpu_allocator::vulkan::{Allocator, AllocatorCreateDesc};
use restride_common::Result;
use restride_xpu::driver::{lock, wait_out};

use crate::describe::Description;
use crate::error::Doing;
use crate::handles::Handles;
use crate::logical::Logical;

pub(crate) struct Context {
    /// It comes first so that it is dropped before the device.
    pub(crate) allocator: Mutex<Allocator>,
    logical: Logical,
    pub(crate) description: Description,
    /// Keeps the queue to one thread.
    submitting: Mutex<()>,
}

impl Context {
    /// # Safety
    ///
    /// The device is as [`Handles`] says, and has the description's features. A borrowed one outlives
    /// the context.
    pub(crate) unsafe fn new(logical: Logical, description: Description) -> Result<Arc<Self>> {
        let handles = &logical.handles;
        let request = AllocatorCreateDesc {
            instance: handles.instance.clone(),
            device: handles.device.clone(),
            physical_device: handles.physical_device,
            debug_settings: Default::default(),
            buffer_device_address: description.features.buffer_device_address,
            allocation_sizes: Default::default(),
        };
        let allocator = Mutex::new(Allocator::new(&request).doing("starting the allocator")?);
        Ok(Arc::new(Self { allocator, logical, description, submitting: Mutex::default() }))
    }

    pub(crate) fn handles(&self) -> &Handles {
        &self.logical.handles
    }

    pub(crate) fn device(&self) -> &ash::Device {
        &self.logical.handles.device
    }

    /// Whether nobody else submits to the queue.
    pub(crate) fn is_ours(&self) -> bool {
        self.logical.is_ours()
    }

    /// # Safety
    ///
    /// As for `vkQueueSubmit`, but for the queue's synchronization.
    pub(crate) unsafe fn submit(&self, work: vk::SubmitInfo<'_>, fence: vk::Fence) -> Result<()> {
        let _alone = lock(&self.submitting);
        // SAFETY: the caller vouches for the work, and the lock is held.
        unsafe { self.device().queue_submit(self.handles().queue, &[work], fence) }
            .doing("submitting work")
    }

    pub(crate) fn fence(self: &Arc<Self>) -> Result<Owned<vk::Fence>> {
        // SAFETY: the default request is valid, and the fence is this device's.
        unsafe {
            let fence =
                self.device().create_fence(&Default::default(), None).doing("creating a fence")?;
            Ok(self.own(fence, ash::Device::destroy_fence))
        }
    }

    /// # Safety
    ///
    /// `raw` is this device's and nothing else destroys it. The device is done with it when the
    /// result is dropped.
    pub(crate) unsafe fn own<T: Copy>(self: &Arc<Self>, raw: T, destroy: Destroy<T>) -> Owned<T> {
        Owned { raw, destroy, context: Arc::clone(self) }
    }
}

type Destroy<T> = unsafe fn(&ash::Device, T, Option<&vk::AllocationCallbacks<'_>>);

/// An object that is destroyed when this is dropped.
pub(crate) struct Owned<T: Copy> {
    pub(crate) raw: T,
    destroy: Destroy<T>,
    pub(crate) context: Arc<Context>,
}

impl<T: Copy> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the caller of `own` vouched for this.
        unsafe { (self.destroy)(self.context.device(), self.raw, None) };
    }
}

impl Owned<vk::Fence> {
    pub(crate) fn wait(&self) -> Result<()> {
        wait_out(|| {
            // SAFETY: the fence is live.
            unsafe { self.context.device().wait_for_fences(&[self.raw], true, u64::MAX) }
                .doing("waiting for the device")
        })
    }
}
