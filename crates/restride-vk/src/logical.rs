//! Where a logical device comes from, and what becomes of it.

use std::sync::Mutex;

use ash::{khr, vk};
use restride_common::Result;
use restride_xpu::driver::lock;

use crate::describe::Description;
use crate::error::{Doing, unavailable};
use crate::features::has_extension;
use crate::{Features, Handles};

/// Idle devices that may not be destroyed, with the features that they were made with.
static SPARE: Mutex<Vec<(Features, Handles)>> = Mutex::new(Vec::new());

/// It is dropped after everything that was made on it.
pub(crate) struct Logical {
    pub(crate) handles: Handles,
    fate: Fate,
}

enum Fate {
    Borrowed,
    Destroyed,
    Spared(Features),
}

impl Logical {
    pub(crate) fn borrow(handles: Handles) -> Self {
        Self { handles, fate: Fate::Borrowed }
    }

    /// # Safety
    ///
    /// The description is of this device, whose instance is never destroyed.
    pub(crate) unsafe fn open(
        instance: &ash::Instance,
        device: vk::PhysicalDevice,
        description: &Description,
    ) -> Result<Self> {
        let features = description.features;
        let spare = (lock(&SPARE))
            .extract_if(.., |spare| spare.0 == features && spare.1.physical_device == device)
            .next();
        let handles = match spare {
            Some((_, handles)) => handles,
            // SAFETY: the caller vouches for these.
            None => unsafe { create(instance, device, description) }?,
        };
        let fate =
            if description.destroys_safely { Fate::Destroyed } else { Fate::Spared(features) };
        Ok(Self { handles, fate })
    }

    pub(crate) fn is_ours(&self) -> bool {
        !matches!(self.fate, Fate::Borrowed)
    }
}

impl Drop for Logical {
    fn drop(&mut self) {
        let device = &self.handles.device;
        match self.fate {
            Fate::Borrowed => {}
            // SAFETY: everything that was made on the device is gone.
            Fate::Destroyed => unsafe { device.destroy_device(None) },
            Fate::Spared(features) => {
                // SAFETY: nothing else uses its queue. Only a lost device fails, and that is no use.
                if unsafe { device.device_wait_idle() }.is_ok() {
                    lock(&SPARE).push((features, self.handles.clone()));
                }
            }
        }
    }
}

/// # Safety
///
/// The description is of this device, which is this instance's.
unsafe fn create(
    instance: &ash::Instance,
    physical_device: vk::PhysicalDevice,
    description: &Description,
) -> Result<Handles> {
    // SAFETY: the caller vouches for the device.
    let (families, is_subset) = unsafe {
        let families = instance.get_physical_device_queue_family_properties(physical_device);
        (families, has_extension(instance, physical_device, khr::portability_subset::NAME))
    };
    // Beside graphics, NVIDIA's driver leaves far less of a processor's memory to work-groups. So a family
    // that cannot draw comes first.
    let can = |at: usize, flag| families[at].queue_flags.contains(flag);
    let computing = (0..families.len()).filter(|&at| can(at, vk::QueueFlags::COMPUTE));
    let queue_family =
        computing.min_by_key(|&at| can(at, vk::QueueFlags::GRAPHICS)).ok_or_else(|| {
            let name = &description.info.name;
            unavailable(format_args!("{name} has no queue that computes"), "use another device")
        })? as u32;

    let queues = [vk::DeviceQueueCreateInfo::default()
        .queue_family_index(queue_family)
        .queue_priorities(&[1.0])];
    let mut chain = description.features.request();
    chain.twelve.timeline_semaphore = vk::TRUE;
    let has_layouts = description.features.workgroup_memory_explicit_layout;
    // A device that has the second extension must be told to enable it.
    let extensions = [
        (has_layouts, khr::workgroup_memory_explicit_layout::NAME),
        (is_subset, khr::portability_subset::NAME),
    ];
    let extensions: Vec<_> = extensions.iter().filter(|x| x.0).map(|x| x.1.as_ptr()).collect();
    let mut request = vk::DeviceCreateInfo::default()
        .queue_create_infos(&queues)
        .enabled_extension_names(&extensions)
        .enabled_features(&chain.base)
        .push_next(&mut chain.eleven)
        .push_next(&mut chain.twelve);
    if has_layouts {
        request = request.push_next(&mut chain.layout);
    }
    // SAFETY: the request holds only what the device supports, and it has that one queue.
    unsafe {
        let device =
            instance.create_device(physical_device, &request, None).doing("opening the device")?;
        let queue = device.get_device_queue(queue_family, 0);
        Ok(Handles { instance: instance.clone(), physical_device, device, queue_family, queue })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::Context;
    use crate::describe::describe;
    use crate::device::OpenDevice;

    #[test]
    fn a_device_that_may_not_be_destroyed_serves_the_next_engine_with_its_features() -> Result<()> {
        let Ok(first) = crate::open(0) else {
            assert!(std::env::var("CI").as_deref() != Ok("true"), "run `cargo xtask test`");
            return Ok(());
        };
        let Handles { instance, physical_device, .. } = crate::handles(&first)?;
        let use_one = |features| -> Result<vk::Device> {
            // SAFETY: the device is of the instance that this crate keeps.
            let context = unsafe {
                let mut description = describe(instance, *physical_device, features)?;
                description.destroys_safely = false;
                Context::new(Logical::open(instance, *physical_device, &description)?, description)?
            };
            let engine = OpenDevice::open(context)?;
            let (stream, buffer, mut read) = (engine.stream()?, engine.alloc(4)?, [9; 4]);
            stream.write(&buffer, 1, &[1, 2])?;
            stream.read(&buffer, 0, &mut read)?;
            assert_eq!(read, [0, 1, 2, 0]);
            Ok(crate::handles(&engine)?.device.handle())
        };
        let fewer = Some(Features { shader_int64: true, ..Features::default() });
        let devices = [use_one(None)?, use_one(fewer)?];
        assert_eq!([use_one(None)?, use_one(fewer)?], devices);
        assert!(devices[0] != devices[1] && lock(&SPARE).len() == 2);
        Ok(())
    }
}
