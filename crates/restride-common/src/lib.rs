//! The vocabulary of restride: data types, memory descriptors, tags, attributes and errors.
//! Nothing here knows of a device.
//!
//! ```
//! use restride_common::{DataType, MemoryDesc};
//!
//! let image = MemoryDesc::new(&[1, 3, 4, 4], DataType::U8, "nhwc")?;
//! assert_eq!(image.strides(), [48, 1, 12, 3]);
//! assert_eq!(image.offset_of(&[0, 2, 1, 0]), Some(14));
//! # Ok::<(), restride_common::Error>(())
//! ```

mod attributes;
mod compensation;
pub mod convert;
mod data_type;
mod desc;
mod error;
pub mod function;
pub mod grid;
mod index;
mod post_op;
mod problem;
mod quantization;
mod recent;
mod scheme;
mod slide;
mod tag;

pub use attributes::{Attributes, Fp8Overflow, Rounding, Scaling};
pub use compensation::Compensation;
pub use data_type::DataType;
pub use desc::{Block, DisplayDims, MemoryDesc, PageLayout};
pub use error::{Error, ErrorKind, Result};
pub use index::{Count, Index, IndexFault, IndexKind, Paging};
pub use post_op::{Binary, Eltwise, PostOp};
pub use problem::{Operation, OperationKind, Problem, Role, Sources};
pub use quantization::{QuantParam, Scale, ZeroPoint};
pub use recent::Recent;
pub use scheme::{ExponentRule, Multiples, Scheme, Search};
pub use slide::{Slide, Track};
pub use tag::Tag;

/// The most dims that a tensor can have.
pub const MAX_DIMS: usize = 12;
/// The most inner blocks that a layout can have.
pub const MAX_INNER_BLOCKS: usize = 12;
/// The most post-ops that a reorder can have.
pub const MAX_POST_OPS: usize = 32;
/// The most inputs that a concat can have, the most outputs of a split, and the most items of a
/// batch.
pub const MAX_PARTS: usize = 65_536;
