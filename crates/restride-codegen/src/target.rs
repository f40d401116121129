//! Any kernel in any language.

use restride_common::{Error, Result};
use restride_ir::{Features, Kernel, VerifiedKernel, compile};

use crate::{VulkanTarget, opencl_c, ptx, spirv, spirv_vulkan};

/// A language that a driver takes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Target {
    /// See [`opencl_c`].
    OpenClC,
    /// The same for NVIDIA's driver, which takes the conversions of bf16 and fp8 as inline PTX.
    OpenClCWithPtx,
    /// See [`spirv`].
    Spirv,
    /// See [`spirv_vulkan`].
    Vulkan(VulkanTarget),
    /// See [`ptx`].
    Ptx,
}

impl Target {
    /// Emits a kernel that was compiled for these features, and rewrites those that this lacks.
    pub fn emit(self, kernel: &VerifiedKernel, features: Features) -> Result<Vec<u8>> {
        let (mut kept, mut kernel) = (features, kernel.clone());
        if !matches!(self, Self::Ptx | Self::OpenClCWithPtx) {
            (kept.bf16_encoding, kept.fp8_conversions) = (false, false);
        }
        if matches!(self, Self::Ptx | Self::Vulkan(_)) {
            (kept.functions, kept.blocks, kept.float_atomics) = (false, false, false);
        }
        kept.coarse_division &= matches!(self, Self::Ptx);
        kept.exact_division &= !matches!(self, Self::Vulkan(_));
        if kept != features {
            kernel = compile(Kernel::clone(&kernel), kept)
                .map_err(|error| Error::internal(kernel.name(), error))?;
        }
        match self {
            Self::OpenClC | Self::OpenClCWithPtx => opencl_c(&kernel).map(String::into_bytes),
            Self::Spirv => spirv(&kernel),
            Self::Vulkan(target) => {
                let words = spirv_vulkan(&kernel, &target)?.words;
                Ok(words.into_iter().flat_map(u32::to_le_bytes).collect())
            }
            Self::Ptx => ptx(&kernel).map(String::into_bytes),
        }
    }
}
