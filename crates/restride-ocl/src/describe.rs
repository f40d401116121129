//! Asks what a device can do, and only in ways that its driver has declared.

use opencl3::device::{
    CL_DEVICE_TYPE_GPU, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, CL_FP_DENORM, Device,
};
use opencl3::platform::Platform;
use restride_common::Result;
use restride_xpu::{DeviceInfo, DeviceKind, IntelGpu};

use crate::error::{Doing, unavailable};
use crate::query;

const ACTION: &str = "examining a device";

pub(crate) fn describe(device: Device) -> Result<DeviceInfo> {
    if let Some(lack) = lack(device).doing(ACTION)? {
        let problem = format!("{} {lack}", device.name().doing(ACTION)?.trim());
        return Err(unavailable(&problem, "use another device or engine"));
    }
    let mut info = limits(device).doing(ACTION)?.checked("opencl")?;
    info.derive_features();
    Ok(info)
}

/// What rules a device out, if anything does.
fn lack(device: Device) -> opencl3::Result<Option<&'static str>> {
    // A version reads `OpenCL 3.0`, and then the vendor's words.
    let version = device.version()?;
    let lacks = [
        (
            version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1"),
            "is older than OpenCL 1.2",
        ),
        // That profile may round otherwise, and have no NaN and no 64-bit integers.
        (device.profile()? != "FULL_PROFILE", "has only the embedded profile"),
        (!device.endian_little()?, "is big-endian"),
        (!device.available()?, "is not available"),
        (!device.compiler_available()?, "has no compiler"),
    ];
    Ok(lacks.into_iter().find_map(|(holds, lack)| holds.then_some(lack)))
}

fn limits(device: Device) -> opencl3::Result<DeviceInfo> {
    let clamp = |value: u64| u32::try_from(value).unwrap_or(u32::MAX);
    let is_gpu = device.dev_type()? & CL_DEVICE_TYPE_GPU != 0;
    let kind = if is_gpu { DeviceKind::Gpu } else { DeviceKind::Cpu };
    let driver =
        format!("{} {}", Platform::new(device.platform()?).name()?, device.driver_version()?);
    let mut info = DeviceInfo::minimal(device.name()?.trim(), driver.trim(), kind);
    info.compute_units = device.max_compute_units()?;
    let first_dim = device.max_work_item_sizes()?.first().copied().unwrap_or(usize::MAX);
    info.max_group_size = clamp(device.max_work_group_size()?.min(first_dim) as u64);
    // OpenCL states no limit.
    info.describe_grid(u32::MAX);
    info.lanes = query::lanes(device).unwrap_or(16);
    info.local_memory_bytes = clamp(device.local_mem_size()?);
    info.describe_parameters(device.max_parameter_size()? as u64);
    info.max_alloc_bytes = device.max_mem_alloc_size()?;
    info.memory_bytes = device.global_mem_size()?;
    info.extensions = device.extensions()?.split_whitespace().map(str::to_owned).collect();
    info.sub_group_sizes = query::sub_group_sizes(device);
    info.float_atomics = query::float_atomics(device);
    info.uuid = query::uuid(device);
    info.intel =
        IntelGpu::new(query::ip_version(device), info.compute_units, query::has_systolic(device))
            .filter(|_| is_gpu);
    if info.intel.is_some() && device.address_bits()? == 64 {
        // Intel's driver lifts its stated limit for a buffer that asks.
        info.max_alloc_bytes = info.max_alloc_bytes.max(info.memory_bytes);
    }
    let single = device.single_fp_config()?;
    info.features.f64 = info.extensions.iter().any(|name| name == "cl_khr_fp64");
    info.features.f16_conversions = true;
    info.features.bf16_encoding = query::compute_capability(device) >= [8, 0];
    info.features.fp8_conversions = query::compute_capability(device) >= [8, 9];
    info.features.functions = true;
    info.features.subnormals = single & CL_FP_DENORM != 0;
    info.features.exact_division = single & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0;
    Ok(info)
}
