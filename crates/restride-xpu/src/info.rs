//! What a device is and how much it can take.

use restride_common::Result;
use restride_ir::Features;
use serde::{Deserialize, Serialize};

use crate::driver::unavailable;
use crate::{Architecture, FloatAtomics, IntelGpu};

/// The sort of hardware behind an engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU or another accelerator.
    Gpu,
    /// The host's processor, behind a GPU driver's interface.
    Cpu,
    /// The IR interpreter, posing as a device.
    Interpreter,
}

/// What a device is and how much it can take.
///
/// Its `serde` form may gain fields in any release. Store [`DeviceInfo::cache_blob`] instead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The device's name.
    pub name: String,
    /// The driver's name and version.
    pub driver: String,
    /// The sort of hardware.
    pub kind: DeviceKind,
    /// How many independent processors the driver counts.
    pub compute_units: u32,
    /// The most threads in a work-group.
    pub max_group_size: u32,
    /// The most work-groups in one launch.
    pub max_groups: u64,
    /// How many threads access memory together. A hint for tuning; no result may depend on it.
    pub lanes: u32,
    /// How many elements a thread can hold without running out of registers. A hint as well.
    pub elements_per_thread: u32,
    /// How many bytes the memory can move for each processor in one of its cycles. The more it is, the
    /// fewer instructions a kernel can spend on a byte. Also a hint.
    pub bytes_per_cycle: u32,
    /// The bytes that memory moves at the least. A store to a part of them costs more. Also a hint.
    pub sector_bytes: u32,
    /// The bytes that neighbouring threads should cover with one access. Also a hint.
    pub line_bytes: u32,
    /// The most local memory of a work-group, where each array counts as a multiple of 16 bytes.
    pub local_memory_bytes: u32,
    /// The most buffers in one launch, which leaves room for [`Self::SCALAR_ARGS`] numbers.
    pub max_buffer_args: u32,
    /// The size of the largest buffer.
    pub max_alloc_bytes: u64,
    /// The size of the device's memory.
    pub memory_bytes: u64,
    /// What its kernels can do without a rewrite.
    pub features: Features,
    /// The sub-group sizes that a kernel can ask for.
    pub sub_group_sizes: Vec<u32>,
    /// Its OpenCL extensions.
    pub extensions: Vec<String>,
    /// Its native atomics on floats.
    pub float_atomics: FloatAtomics,
    /// What tells it from other devices, in every runtime.
    pub uuid: Option<[u8; 16]>,
    /// More, if it is an Intel Xe GPU.
    pub intel: Option<IntelGpu>,
    /// What the hardware has but is not used, each as a sentence with the reason.
    pub declined: Vec<String>,
}

impl DeviceInfo {
    /// How many 8-byte numbers a launch can take beside [`Self::max_buffer_args`] buffers. Each
    /// buffer that it leaves out makes room for one more.
    pub const SCALAR_ARGS: u32 = 32;

    /// A device with small limits and no optional feature, to be filled in.
    pub fn minimal(name: &str, driver: &str, kind: DeviceKind) -> Self {
        Self {
            name: name.to_owned(),
            driver: driver.to_owned(),
            kind,
            compute_units: 1,
            max_group_size: 64,
            max_groups: 65_535,
            lanes: 8,
            elements_per_thread: 256,
            bytes_per_cycle: 12,
            sector_bytes: 32,
            line_bytes: 128,
            local_memory_bytes: 16 << 10,
            max_buffer_args: 16,
            max_alloc_bytes: 1 << 30,
            memory_bytes: 4 << 30,
            features: Features::default(),
            sub_group_sizes: Vec::new(),
            extensions: Vec::new(),
            float_atomics: FloatAtomics::default(),
            uuid: None,
            intel: None,
            declined: Vec::new(),
        }
    }

    /// The description that a driver of this runtime gave, with its hints made sensible. A limit that
    /// leaves no room for a kernel is an error, since drivers do report zeros.
    pub fn checked(mut self, runtime: &str) -> Result<Self> {
        let least = Self::minimal("", "", self.kind);
        for (what, limit, needed) in [
            ("threads in a work-group", self.max_group_size.into(), least.max_group_size.into()),
            ("work-groups in a launch", self.max_groups, 1),
            (
                "bytes of local memory",
                self.local_memory_bytes.into(),
                least.local_memory_bytes.into(),
            ),
            ("buffers in a launch", self.max_buffer_args.into(), 2),
            ("bytes in a buffer", self.max_alloc_bytes, 1),
        ] {
            if limit < needed {
                let problem =
                    format!("{} allows {limit} {what}, and restride needs {needed}", self.name);
                return Err(unavailable(
                    runtime,
                    problem,
                    "update its driver, or use another engine",
                ));
            }
        }
        self.compute_units = self.compute_units.max(1);
        self.memory_bytes = self.memory_bytes.max(self.max_alloc_bytes);
        self.lanes = self.lanes.clamp(1, 64).next_power_of_two();
        self.sub_group_sizes.retain(|&size| size.is_power_of_two() && size <= self.max_group_size);
        Ok(self)
    }

    /// Fills in the most work-groups of a driver that counts a launch's threads in 32 bits, as
    /// OpenCL's and Level Zero's do. The largest work-group is already known.
    pub fn describe_grid(&mut self, stated_groups: u32) {
        self.max_groups = stated_groups.min(u32::MAX / self.max_group_size.clamp(2, 1024)).into();
    }

    /// Fills in the most buffers of a kernel that has a parameter for each argument, in `bytes`.
    pub fn describe_parameters(&mut self, bytes: u64) {
        // The limit of both OpenCL and SPIR-V, however much room a device has.
        const MOST_PARAMETERS: u64 = 255;
        let parameters = (bytes / 8).min(MOST_PARAMETERS) as u32;
        self.max_buffer_args = parameters.saturating_sub(Self::SCALAR_ARGS);
    }

    /// Fills in what an NVIDIA GPU of this compute capability can do through PTX.
    pub fn describe_cuda(&mut self, capability: (u32, u32), compute_units: u32, memory_bytes: u64) {
        (self.compute_units, self.lanes) = (compute_units, 32);
        (self.max_group_size, self.max_groups) = (1024, i32::MAX as u64);
        self.local_memory_bytes = 48 << 10;
        self.max_buffer_args = 4096 / 8 - Self::SCALAR_ARGS;
        (self.max_alloc_bytes, self.memory_bytes) = (memory_bytes, memory_bytes);
        let features = &mut self.features;
        (features.f64, features.f16_conversions) = (true, true);
        (features.exact_division, features.subnormals) = (true, true);
        features.coarse_division = true;
        features.bf16_encoding = capability >= (8, 0);
        features.fp8_conversions = capability >= (8, 9);
    }

    /// Sets the features that follow from the extensions, the architecture and the atomics.
    pub fn derive_features(&mut self) {
        let has = |name: &str| {
            self.extensions.iter().any(|known| known.strip_prefix("cl_intel_") == Some(name))
        };
        let blocks = ["subgroups", "subgroups_short", "subgroups_char", "required_subgroup_size"]
            .into_iter()
            .all(has);
        // Level Zero lists no extensions by itself. The self-check of 2D messages has the last word.
        let unlisted = self.intel.filter(|_| self.extensions.is_empty());
        self.features.blocks = (blocks || unlisted.is_some()) && self.sub_group_sizes.contains(&16);
        self.features.surfaces = self.features.blocks
            && (has("subgroup_2d_block_io")
                || unlisted.is_some_and(|gpu| gpu.architecture >= Architecture::XeHpc));
        self.features.float_atomics = self.float_atomics.f32.add;
        if self.intel.is_some() {
            // Up to 32 threads share 128 registers of 64 bytes.
            self.elements_per_thread = 16;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_of_zero_is_refused_and_a_hint_of_zero_is_mended() {
        let sound = || DeviceInfo::minimal("device", "driver", DeviceKind::Gpu);
        let limits = [
            DeviceInfo { max_group_size: 0, ..sound() },
            DeviceInfo { max_groups: 0, ..sound() },
            DeviceInfo { local_memory_bytes: 0, ..sound() },
            DeviceInfo { max_buffer_args: 0, ..sound() },
            DeviceInfo { max_alloc_bytes: 0, ..sound() },
        ];
        for info in limits {
            assert!(info.checked("opencl").unwrap_err().problem().starts_with("device allows 0 "));
        }
        let sub_group_sizes = vec![0, 16, 24, 1024];
        let hints =
            DeviceInfo { compute_units: 0, lanes: 0, memory_bytes: 0, sub_group_sizes, ..sound() };
        let mended =
            DeviceInfo { lanes: 1, memory_bytes: 1 << 30, sub_group_sizes: vec![16], ..sound() };
        assert_eq!(hints.checked("opencl").unwrap(), mended);
    }

    #[test]
    fn a_kernel_has_at_most_255_parameters() {
        let mut info = DeviceInfo::minimal("device", "driver", DeviceKind::Gpu);
        for (bytes, parameters) in [(1024, 128), (2048, 255), (4352, 255), (u64::MAX, 255)] {
            info.describe_parameters(bytes);
            assert_eq!(info.max_buffer_args + DeviceInfo::SCALAR_ARGS, parameters);
        }
    }
}
