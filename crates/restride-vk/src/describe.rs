//! What a device can do with the features that it has enabled.

use ash::{khr, vk};
use restride_codegen::VulkanTarget;
use restride_common::Result;
use restride_xpu::{DeviceInfo, DeviceKind};

use crate::Features;
use crate::error::unavailable;
use crate::features::has_extension;
use crate::floats::Floats;

/// Each buffer of a list is a branch at every access that goes through descriptors.
const MOST_DESCRIPTORS: u32 = 16;
/// Addresses go in a table, which has room for any number.
const MOST_ADDRESSES: u32 = 4096;

#[derive(Clone)]
pub(crate) struct Description {
    pub(crate) info: DeviceInfo,
    pub(crate) target: VulkanTarget,
    pub(crate) features: Features,
    pub(crate) limits: vk::PhysicalDeviceLimits,
    /// NVIDIA's `vkDestroyDevice` can deadlock with the exit of any thread that has used the driver.
    pub(crate) destroys_safely: bool,
}

/// `enabled` is cut down to what the device supports. None stands for all of that.
///
/// # Safety
///
/// The device is this instance's, and the instance has Vulkan 1.2.
pub(crate) unsafe fn describe(
    instance: &ash::Instance,
    device: vk::PhysicalDevice,
    enabled: Option<Features>,
) -> Result<Description> {
    // SAFETY: the caller vouches for the device.
    let (base, memory) = unsafe {
        (
            instance.get_physical_device_properties(device),
            instance.get_physical_device_memory_properties(device),
        )
    };
    let name = base.device_name_as_c_str().unwrap_or_default().to_string_lossy();
    if base.api_version < vk::API_VERSION_1_2 {
        let problem = format!("{name} has Vulkan 1.{}", vk::api_version_minor(base.api_version));
        return Err(unavailable(problem, "update its driver to one with 1.2"));
    }
    let mut eleven = vk::PhysicalDeviceVulkan11Properties::default();
    let mut twelve = vk::PhysicalDeviceVulkan12Properties::default();
    let mut sizes = vk::PhysicalDeviceMaintenance4Properties::default().max_buffer_size(u64::MAX);
    // SAFETY: as above, and it has Vulkan 1.2. Only its own extension is asked about.
    let supported = unsafe {
        let mut all =
            vk::PhysicalDeviceProperties2::default().push_next(&mut eleven).push_next(&mut twelve);
        if has_extension(instance, device, khr::maintenance4::NAME) {
            all = all.push_next(&mut sizes);
        }
        instance.get_physical_device_properties2(device, &mut all);
        Features::supported(instance, device)
    };
    let (features, limits) = (supported.and(enabled.unwrap_or(supported)), base.limits);
    if !features.shader_int64 {
        let fix = "enable it on a device that has it (in wgpu, `Features::SHADER_INT64`)";
        return Err(unavailable(format_args!("{name} is without shaderInt64"), fix));
    }
    let Some(floats) = Floats::new(features, &twelve) else {
        let problem = format!("{name} cannot be told to round f32 to nearest and to keep its NaNs");
        return Err(unavailable(problem, "update its driver, or use another engine"));
    };
    let mut target = target(features, &limits, floats);
    let is_lavapipe = twelve.driver_id == vk::DriverId::MESA_LLVMPIPE;
    (target.loads_ahead, target.rounds_doubles) = (is_lavapipe, !is_lavapipe);
    let is_nvidias = twelve.driver_id == vk::DriverId::NVIDIA_PROPRIETARY;
    (target.recomputes_wrongly, target.mistakes_masks) = (is_nvidias, is_nvidias);

    let driver = [twelve.driver_name_as_c_str(), twelve.driver_info_as_c_str()];
    let driver = driver.map(|text| text.unwrap_or_default().to_string_lossy()).join(" ");
    let is_cpu = base.device_type == vk::PhysicalDeviceType::CPU;
    let kind = if is_cpu { DeviceKind::Cpu } else { DeviceKind::Gpu };
    let mut info = DeviceInfo::minimal(&name, &format!("Vulkan, {driver}"), kind);
    info.max_group_size =
        limits.max_compute_work_group_invocations.min(limits.max_compute_work_group_size[0]);
    info.max_groups = limits.max_compute_work_group_count[0].min(i32::MAX as u32).into();
    info.lanes = eleven.subgroup_size;
    info.local_memory_bytes = limits.max_compute_shared_memory_size;
    (info.max_buffer_args, info.max_alloc_bytes) =
        (MOST_ADDRESSES, eleven.max_memory_allocation_size.min(sizes.max_buffer_size));
    if !features.buffer_device_address {
        info.max_buffer_args = MOST_DESCRIPTORS.min(most_bound_buffers(&limits));
        info.max_alloc_bytes = info.max_alloc_bytes.min(limits.max_storage_buffer_range.into());
    }
    info.max_alloc_bytes &= !3;
    let heaps = memory.memory_heaps_as_slice().iter();
    let local = heaps.filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
    info.memory_bytes = local.map(|heap| heap.size).max().unwrap_or(0);
    info.uuid = Some(eleven.device_uuid);
    [info.features.f16_conversions, _, info.features.f64] = floats.used;
    info.features.subnormals = floats.keep_subnormals == floats.used;
    if features.shader_float64 && !info.features.f64 {
        let reason = "f64 is not used, since it cannot be told to round to nearest and keep NaNs.";
        info.declined.push(reason.to_owned());
    }
    let info = info.checked("vulkan")?;
    let destroys_safely = !is_nvidias;
    Ok(Description { info, target, features, limits, destroys_safely })
}

/// How many of a kernel's buffers can have descriptors. Its table has one too.
pub(crate) fn most_bound_buffers(limits: &vk::PhysicalDeviceLimits) -> u32 {
    let of_stage =
        limits.max_per_stage_descriptor_storage_buffers.min(limits.max_per_stage_resources);
    of_stage.min(limits.max_descriptor_set_storage_buffers).saturating_sub(1)
}

fn target(features: Features, limits: &vk::PhysicalDeviceLimits, floats: Floats) -> VulkanTarget {
    let mut target = VulkanTarget::default();
    target.addresses = features.buffer_device_address;
    target.narrow_buffers =
        [features.storage_buffer_8bit_access, features.storage_buffer_16bit_access];
    target.narrow_locals = features.workgroup_memory_explicit_layout.then_some([
        features.workgroup_memory_explicit_layout_8bit_access,
        features.workgroup_memory_explicit_layout_16bit_access,
    ]);
    target.push_bytes = limits.max_push_constants_size;
    (target.round_to_nearest, target.keep_specials) = (floats.used, floats.used);
    target.keep_subnormals = floats.keep_subnormals;
    target
}
