//! Shows a primitive's kernels.

use restride_codegen::Target;
use restride_common::Result;

use crate::Emit;

/// The kernels in one of their languages.
pub(crate) fn emit(
    code: &restride_gpu::Primitive,
    engine: &restride_xpu::Engine,
    language: Emit,
) -> Result<Vec<u8>> {
    let kernels = code.kernels().into_iter().map(|(ir, _)| ir);
    let (target, most) = match language {
        Emit::Plan | Emit::Ir => {
            return Ok(kernels.flat_map(|ir| ir.to_string().into_bytes()).collect());
        }
        Emit::OpenCl if engine.info().extensions.iter().any(|name| name.starts_with("cl_nv_")) => {
            (Target::OpenClCWithPtx, usize::MAX)
        }
        Emit::OpenCl => (Target::OpenClC, usize::MAX),
        Emit::Spirv => (Target::Spirv, 1),
        #[cfg(feature = "vulkan")]
        Emit::SpirvVulkan => (Target::Vulkan(restride_vk::target(engine).unwrap_or_default()), 1),
        #[cfg(not(feature = "vulkan"))]
        Emit::SpirvVulkan => (Target::Vulkan(Default::default()), 1),
        Emit::Ptx => (Target::Ptx, 1),
    };
    let each = kernels.take(most).map(|ir| target.emit(&ir, engine.info().features));
    Ok(each.collect::<Result<Vec<_>>>()?.concat())
}
