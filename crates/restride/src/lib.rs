//! Changes a tensor's layout and type, quantizes it, and joins, splits, gathers or scatters
//! tensors, usually in one pass over the data. Every engine gives the same bits, except in a NaN's sign and payload and in
//! transcendental post-ops.
//!
//! Host slices need no engine:
//!
//! ```
//! let nchw = [1u8, 2, 3, 4, 5, 6];
//! let mut nhwc = [0f32; 6];
//! restride::reorder(&[1, 3, 1, 2], (&nchw, "nchw"), (&mut nhwc, "nhwc"))?;
//! assert_eq!(nhwc, [1.0, 3.0, 5.0, 2.0, 4.0, 6.0]);
//! # Ok::<(), restride::Error>(())
//! ```
//!
//! Otherwise there are three steps. *Creation* checks, plans and compiles. *Binding* names the
//! buffers. *Running* enqueues the work.
//!
//! ```
//! use restride::{DataType, Engine, MemoryDesc, Reorder, Scale};
//!
//! let engine = Engine::open("cpu")?; // or "opencl:0"; nothing below changes
//! let plain = MemoryDesc::new(&[1, 2, 1, 2], DataType::F32, "nchw")?;
//! let blocked = MemoryDesc::new(&[1, 2, 1, 2], DataType::S8, "nChw4c")?; // 2 channels pad to 4
//! let reorder = Reorder::builder(&plain, &blocked).dst_scale(Scale::per_dim(1)).build(&engine)?;
//!
//! let stream = engine.stream()?;
//! let src = stream.upload(&plain, &[1f32, 2.0, 3.0, 400.0])?;
//! let scales = stream.upload_slice(&[0.5f32, 1.0])?;
//! let mut dst = engine.alloc(&blocked)?;
//! reorder.bind(&src, &mut dst).dst_scales(&scales).run(&stream)?;
//! assert_eq!(stream.read::<i8>(&dst)?, [2, 3, 0, 0, 4, 127, 0, 0]);
//! # Ok::<(), restride::Error>(())
//! ```
//!
//! Callers whose shapes change on every call get all three steps in one from [`Stream::reorder`],
//! [`Stream::concat`] and [`Stream::split`]. Callers that pick the operation as they run fill in a
//! [`Problem`], and create a [`Primitive`] from it.

mod argument;
mod batch;
mod builder;
mod concat;
mod device;
#[cfg(feature = "dlpack")]
pub mod dlpack;
mod element;
mod engine;
mod host;
mod one_step;
mod primitive;
mod quantize;
mod reorder;
mod slots;
mod split;

pub use argument::{Input, Output};
pub use batch::{Batch, BatchBuilder};
pub use builder::IntoProblem;
pub use concat::{Concat, ConcatBuilder};
pub use device::Device;
pub use element::Element;
pub use engine::{Buffer, Engine, Stream, devices, runtimes, survey};
#[cfg(feature = "half")]
pub use half::{bf16, f16};
pub use primitive::{Binding, Bound, Emit, Explanation, Primitive};
pub use quantize::{Quantize, QuantizeBuilder};
pub use reorder::{Reorder, ReorderBuilder, reorder};
pub use restride_common::{
    Attributes, Binary, Block, Compensation, Count, DataType, DisplayDims, Eltwise, Error,
    ErrorKind, ExponentRule, Fp8Overflow, Index, MAX_DIMS, MAX_INNER_BLOCKS, MAX_PARTS,
    MAX_POST_OPS, MemoryDesc, Multiples, Operation, OperationKind, PageLayout, Paging, PostOp,
    Problem, QuantParam, Result, Role, Rounding, Scale, Scaling, Scheme, Search, Slide, Sources,
    Tag, ZeroPoint,
};
#[cfg(feature = "cuda")]
pub use restride_cuda as cuda;
#[cfg(feature = "opencl")]
pub use restride_ocl as opencl;
pub use restride_plan::{BufferArg, Refusal};
#[cfg(feature = "vulkan")]
pub use restride_vk as vulkan;
#[cfg(feature = "gpu")]
pub use restride_xpu as xpu;
#[cfg(feature = "ze")]
pub use restride_ze as ze;
pub use slots::{Slots, SlotsBuilder};
pub use split::{Split, SplitBuilder};
