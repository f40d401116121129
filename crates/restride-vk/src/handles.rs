//! The raw Vulkan objects behind an engine.

use ash::vk;

/// The Vulkan objects that an engine works with.
#[derive(Clone)]
#[non_exhaustive]
pub struct Handles {
    /// An instance made for Vulkan 1.2 or later.
    pub instance: ash::Instance,
    /// One of its devices.
    pub physical_device: vk::PhysicalDevice,
    /// A logical device on that.
    pub device: ash::Device,
    /// A family of queues that compute.
    pub queue_family: u32,
    /// One of the device's queues in that family.
    pub queue: vk::Queue,
}

impl Handles {
    /// The caller's own objects, for [`adopt`](crate::adopt).
    pub fn new(
        instance: ash::Instance,
        physical_device: vk::PhysicalDevice,
        device: ash::Device,
        queue_family: u32,
        queue: vk::Queue,
    ) -> Self {
        Self { instance, physical_device, device, queue_family, queue }
    }
}

impl std::fmt::Debug for Handles {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Handles").field(&self.device.handle()).field(&self.queue).finish()
    }
}
