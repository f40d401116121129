//! Asks what a device can do, and only in ways that its driver has declared.

use std::ptr::null_mut;
use std::sync::Arc;

use restride_common::Result;
use restride_xpu::{DeviceInfo, DeviceKind, FloatAtomics, IntelGpu};

use crate::api::{listed, text, unavailable};
use crate::drivers::{Driver, Maker};
use crate::ffi::{self, Handle};

const INTEL: u32 = 0x8086;
/// That of the kernels which `restride_codegen::spirv` emits.
const SPIRV_VERSION: u32 = ffi::version(1, 2);

/// A device that restride can use.
pub(crate) struct Found {
    pub(crate) driver: Driver,
    pub(crate) device: Handle,
    pub(crate) properties: ffi::ze_device_properties_t,
    /// The group of queues that can run kernels.
    pub(crate) ordinal: u32,
    /// What Level Zero says of it. [`Found::describe`] adds what only OpenCL tells.
    pub(crate) info: DeviceInfo,
    maker: Maker,
}

// SAFETY: drivers and devices are thread-safe and last as long as the process.
unsafe impl Send for Found {}
// SAFETY: as above.
unsafe impl Sync for Found {}

impl Found {
    /// # Safety
    ///
    /// `device` is one of `driver`'s.
    pub(crate) unsafe fn new(driver: Driver, device: Handle) -> Result<Arc<Self>> {
        // Nothing is chained to this first question, since an NPU's driver refuses what a GPU's takes.
        let mut properties = ffi::ze_device_properties_t::default();
        // SAFETY: the caller vouches for the device.
        unsafe { ze!(zeDeviceGetProperties(device, &raw mut properties)) }?;
        let name = text(&properties.name);
        let kind = match properties.r#type {
            ffi::ZE_DEVICE_TYPE_GPU => DeviceKind::Gpu,
            ffi::ZE_DEVICE_TYPE_CPU => DeviceKind::Cpu,
            _ => return Err(unavailable(format_args!("{name} is no GPU"), "use another device")),
        };
        let maker = if properties.vendorId == INTEL { Maker::Intel } else { Maker::Other };
        if !driver.keeps_order(maker) {
            let problem = format!("{name} has {}, which lacks in-order lists", driver.name(maker));
            return Err(unavailable(
                problem,
                "update Intel's driver to 23.35 or later, or use opencl",
            ));
        }
        let info = DeviceInfo::minimal(&name, &driver.name(maker), kind);
        let mut found = Self { driver, device, properties, ordinal: 0, info, maker };
        found.find_queues()?;
        found.ask_for_limits()?;
        let ip_version = found.ask_for_make_up()?;
        found.ask_for_features(ip_version)?;
        // A binary is for one chip, and two may have the same name.
        found.info.driver += &format!(", for {:#x} ({ip_version:#x})", properties.deviceId);
        found.info.uuid = Some(properties.uuid);
        found.info = found.info.checked("ze")?;
        Ok(Arc::new(found))
    }

    fn find_queues(&mut self) -> Result<()> {
        // SAFETY: the device is live, and `listed` makes room for the groups.
        let groups = listed(Default::default(), |count, groups| unsafe {
            ze!(zeDeviceGetCommandQueueGroupProperties(self.device, count, groups))
        })?;
        let computes = ffi::ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
        let position = groups.iter().position(|group| group.flags & computes != 0);
        self.ordinal = position.ok_or_else(|| {
            let problem = format!("{} has no queue that computes", self.info.name);
            unavailable(problem, "use another device")
        })? as u32;
        Ok(())
    }

    fn ask_for_limits(&mut self) -> Result<()> {
        let mut compute = ffi::ze_device_compute_properties_t::default();
        // SAFETY: the device is live, and each answer has a place to go.
        let memories = unsafe {
            ze!(zeDeviceGetComputeProperties(self.device, &raw mut compute))?;
            listed(Default::default(), |count, memories| {
                ze!(zeDeviceGetMemoryProperties(self.device, count, memories))
            })?
        };
        let info = &mut self.info;
        info.max_group_size = compute.maxTotalGroupSize.min(compute.maxGroupSizeX);
        info.describe_grid(compute.maxGroupCountX);
        info.lanes = 16;
        info.local_memory_bytes = compute.maxSharedLocalMemory;
        info.sub_group_sizes =
            compute.subGroupSizes.into_iter().take(compute.numSubGroupSizes as usize).collect();
        info.memory_bytes = memories.iter().map(|x| x.totalSize).fold(0, u64::saturating_add);
        info.max_alloc_bytes = self.properties.maxMemAllocSize;
        if self.driver.has(ffi::ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME) {
            info.max_alloc_bytes = info.max_alloc_bytes.max(info.memory_bytes);
        }
        Ok(())
    }

    /// Gives the IP version, or 0 if the driver does not tell.
    fn ask_for_make_up(&mut self) -> Result<u32> {
        let mut ip = ffi::ze_device_ip_version_ext_t::default();
        let mut eus = ffi::ze_eu_count_ext_t::default();
        let extensions: [(&str, Handle); 2] = [
            (ffi::ZE_DEVICE_IP_VERSION_EXT_NAME, (&raw mut ip).cast()),
            (ffi::ZE_EU_COUNT_EXT_NAME, (&raw mut eus).cast()),
        ];
        for (_, answer) in extensions.into_iter().filter(|(name, _)| self.driver.has(name)) {
            let mut chain = ffi::ze_device_properties_t { pNext: answer, ..Default::default() };
            // SAFETY: the device is live, and the whole chain outlives the call.
            unsafe { ze!(zeDeviceGetProperties(self.device, &raw mut chain)) }?;
        }
        let own = &self.properties;
        let sub_slices = own.numSlices.saturating_mul(own.numSubslicesPerSlice);
        let counted = sub_slices.saturating_mul(own.numEUsPerSubslice);
        self.info.compute_units = if eus.numTotalEUs > 0 { eus.numTotalEUs } else { counted };
        self.info.intel = IntelGpu::new(ip.ipVersion, self.info.compute_units, false)
            .filter(|_| self.maker == Maker::Intel);
        Ok(ip.ipVersion)
    }

    fn ask_for_features(&mut self, ip_version: u32) -> Result<()> {
        let mut atomics = ffi::ze_float_atomic_ext_properties_t::default();
        let has_atomics = self.driver.has(ffi::ZE_FLOAT_ATOMICS_EXT_NAME);
        let mut module = ffi::ze_device_module_properties_t {
            pNext: if has_atomics { (&raw mut atomics).cast() } else { null_mut() },
            ..Default::default()
        };
        // SAFETY: the device is live, and the whole chain outlives the call.
        unsafe { ze!(zeDeviceGetModuleProperties(self.device, &raw mut module)) }?;
        let info = &mut self.info;
        if module.spirvVersionSupported < SPIRV_VERSION {
            let problem = format!("{} does not take SPIR-V 1.2", info.name);
            return Err(unavailable(problem, "update its driver, or use opencl"));
        }
        info.describe_parameters(module.maxArgumentsSize.into());
        let flags = [atomics.fp16Flags, atomics.fp32Flags, atomics.fp64Flags];
        info.float_atomics = FloatAtomics::from_flags(flags.map(u64::from), ip_version);
        info.features.f64 = module.flags & ffi::ZE_DEVICE_MODULE_FLAG_FP64 != 0;
        info.features.f16_conversions = module.flags & ffi::ZE_DEVICE_MODULE_FLAG_FP16 != 0;
        info.features.functions = true;
        info.features.subnormals = module.fp32flags & ffi::ZE_DEVICE_FP_FLAG_DENORM != 0;
        info.features.exact_division =
            module.fp32flags & ffi::ZE_DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT != 0;
        Ok(())
    }

    /// The OpenCL device with the same UUID, and its index.
    pub(crate) fn pair(&self) -> Option<(usize, DeviceInfo)> {
        let mut all = restride_ocl::devices().ok()?.into_iter().enumerate();
        all.find(|(_, info)| info.uuid == Some(self.properties.uuid))
    }

    /// The whole description, which loads the OpenCL drivers.
    pub(crate) fn describe(&self) -> DeviceInfo {
        let mut info = self.info.clone();
        if let Some((_, pair)) = self.pair() {
            // OpenCL also knows of systolic arrays, and of the IP version on older drivers.
            info.intel = pair.intel.or(info.intel);
            info.extensions = pair.extensions;
        }
        info.derive_features();
        if info.features.surfaces && !self.driver.compiles_2d_messages(self.maker) {
            info.features.surfaces = false;
            let reason = "2D block messages are not used, since Intel's driver is not known to be \
                          25.35 or later, and an older compiler may end the process over them.";
            info.declined.push(reason.to_owned());
        }
        info
    }
}
