//! Finds the devices, and opens one.

use std::sync::OnceLock;

use ash::{khr, vk};
use restride_common::Result;
use restride_xpu::driver::{device_at, usable};
use restride_xpu::{DeviceInfo, Engine};

use crate::Features;
use crate::context::Context;
use crate::describe::describe;
use crate::device::OpenDevice;
use crate::error::{Doing, unavailable};
use crate::logical::Logical;

const INSTALL_DRIVER: &str = "install your GPU's Vulkan driver (NVIDIA's, or mesa-vulkan-drivers)";
const INSTALL_LOADER: &str = match cfg!(target_os = "macos") {
    true => {
        "install vulkan-loader and molten-vk, and name their folder in DYLD_FALLBACK_LIBRARY_PATH"
    }
    false => "install it (libvulkan1 on Debian) and your GPU's Vulkan driver",
};

/// One instance serves the process, and lasts as long.
struct Found {
    instance: ash::Instance,
    devices: Vec<Result<Listed>>,
}

struct Listed {
    handle: vk::PhysicalDevice,
    /// Devices are numbered in this order.
    rank: u8,
    info: DeviceInfo,
}

/// The devices that restride can use: discrete GPUs first, and software last.
///
/// # Errors
///
/// [`EngineUnavailable`](restride_common::ErrorKind::EngineUnavailable) if there is no loader or no
/// such device.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    usable(survey()?)
}

/// As [`devices`], and after them the reason for each device that was passed over.
pub fn survey() -> Result<Vec<Result<DeviceInfo>>> {
    let all = &found()?.devices;
    Ok((0..all.len()).map(|index| Ok(device_at("vulkan", all, index)?.info.clone())).collect())
}

/// Opens the device at this position in [`devices`].
pub fn open(index: usize) -> Result<Engine> {
    open_with(index, None, None)
}

/// As [`open`], with at most these features. A [`DeviceInfo::cache_blob`] is checked against the
/// device, but the features that are enabled decide what the engine does.
pub fn open_with(index: usize, features: Option<Features>, blob: Option<&[u8]>) -> Result<Engine> {
    let Found { instance, devices } = found()?;
    let &Listed { handle: physical_device, ref info, .. } = device_at("vulkan", devices, index)?;
    blob.map(|blob| info.replaced_by(blob)).transpose()?;
    // SAFETY: the device is this instance's, which lasts, and it is opened as it is described.
    let context = unsafe {
        let description = describe(instance, physical_device, features)?;
        Context::new(Logical::open(instance, physical_device, &description)?, description)?
    };
    OpenDevice::open(context)
}

fn found() -> Result<&'static Found> {
    static FOUND: OnceLock<Result<Found>> = OnceLock::new();
    FOUND.get_or_init(search).as_ref().map_err(Clone::clone)
}

fn search() -> Result<Found> {
    let instance = start()?;
    // SAFETY: the instance is live and has Vulkan 1.2, and this is one of its devices.
    let examine = |handle| unsafe {
        let rank = match instance.get_physical_device_properties(handle).device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => 0,
            vk::PhysicalDeviceType::CPU => 2,
            _ => 1,
        };
        Ok(Listed { handle, rank, info: describe(&instance, handle, None)?.info })
    };
    // SAFETY: the instance is live.
    let handles = unsafe { instance.enumerate_physical_devices() }.unwrap_or_default();
    let mut devices: Vec<Result<Listed>> = handles.into_iter().map(examine).collect();
    if devices.is_empty() {
        return Err(unavailable("no Vulkan driver offers a device", INSTALL_DRIVER));
    }
    devices.sort_by_key(|device| device.as_ref().map(|device| device.rank).map_err(drop));
    Ok(Found { instance, devices })
}

/// Makes the instance. The loader is never unloaded, since the drivers that it starts may have
/// threads running.
fn start() -> Result<ash::Instance> {
    // SAFETY: this is the system's Vulkan loader.
    let loader = unsafe { ash::Entry::load() }
        .map_err(|_| unavailable("the Vulkan loader library cannot be loaded", INSTALL_LOADER))?;
    let (loader, action) = (&*Box::leak(Box::new(loader)), "examining the loader");
    // SAFETY: neither question needs an instance.
    let (version, extensions) = unsafe {
        let version = loader.try_enumerate_instance_version().doing(action)?;
        (version, loader.enumerate_instance_extension_properties(None).unwrap_or_default())
    };
    if version.is_none_or(|version| version < vk::API_VERSION_1_2) {
        return Err(unavailable("the Vulkan loader is older than 1.2", "update it"));
    }
    let application =
        vk::ApplicationInfo::default().engine_name(c"restride").api_version(vk::API_VERSION_1_2);
    let mut request = vk::InstanceCreateInfo::default().application_info(&application);
    // The loader hides a driver on top of another API, such as MoltenVK, unless it is asked for one.
    let portability = khr::portability_enumeration::NAME;
    let enabled = [portability.as_ptr()];
    if extensions.iter().any(|extension| extension.extension_name_as_c_str() == Ok(portability)) {
        let flags = vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR;
        request = request.flags(flags).enabled_extension_names(&enabled);
    }
    // SAFETY: the request names no layer, and only an extension that the loader has.
    unsafe { loader.create_instance(&request, None) }.map_err(|code| {
        unavailable(format_args!("no Vulkan driver starts ({code:?})"), INSTALL_DRIVER)
    })
}
