//! Turns a verified restride kernel into a driver's input.
//!
//! An emitter prints instruction by instruction. Whatever a target lacks is rewritten beforehand,
//! by [`restride_ir::compile`].
//!
//! ```
//! use restride_ir::{Builder, Features, compile};
//!
//! let kernel = compile(Builder::new("nothing", 64, 1).finish(), Features::default())?;
//! let source = restride_codegen::opencl_c(&kernel)?;
//! assert!(source.contains("reqd_work_group_size(64, 1, 1)"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// A new variant of the IR must stop the build until each emitter has been taught it.
#![warn(clippy::wildcard_enum_match_arm)]

mod buffers;
mod opencl;
mod ptx;
mod spirv;
mod target;

pub use opencl::opencl_c;
pub use ptx::ptx;
use restride_common::{Error, ErrorKind};
pub use spirv::{Shader, Slot, VulkanTarget, spirv, spirv_vulkan};
pub use target::Target;

fn lacks(kernel: &restride_ir::Kernel, target: &str, what: impl std::fmt::Debug) -> Error {
    Error::new(
        ErrorKind::Unsupported,
        format!("kernel {}", kernel.name()),
        format!("{target} has no {what:?}"),
        "pass it through `restride_ir::compile` with that target's features",
    )
}
