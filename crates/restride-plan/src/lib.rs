//! Validates a reorder, a concat, a split or a quantize and reduces it to a [`Plan`]: boxes of points,
//! the offset of each point in each operand, and an element-wise program. It knows of no device.
//!
//! The boxes, the offsets and the arguments can be read here. The program can be printed, as part of
//! the plan, and `restride-cpu` and `restride-gpu` run it.
//!
//! ```
//! use restride_common::{Attributes, DataType, MemoryDesc};
//! use restride_plan::Plan;
//!
//! let nchw = MemoryDesc::new(&[8, 3, 32, 32], DataType::F32, "nchw")?;
//! let nhwc = MemoryDesc::new(&[8, 3, 32, 32], DataType::F16, "nhwc")?;
//! let plan = Plan::reorder(&nchw, &nhwc, &Attributes::default())?;
//!
//! // Height and width are neighbours on both sides, so they become one axis.
//! let piece = &plan.pieces()[0];
//! let extents: Vec<i64> = piece.spans.iter().map(|span| span.end).collect();
//! assert_eq!(extents, [8, 3, 1024]);
//! assert_eq!(piece.inputs[0].mapping.offset(&[0, 1, 5]), 1024 + 5);
//! assert_eq!(piece.dst.mapping.offset(&[0, 1, 5]), 5 * 3 + 1);
//! # Ok::<(), restride_common::Error>(())
//! ```

mod buffers;
mod check;
mod formula;
mod mapping;
mod overlap;
mod piece;
mod place;
mod plan;
mod print;
mod problems;
mod program;
mod quantize;
mod refusal;
mod search;
mod simplify;

pub use mapping::{AxisMap, Digit, Mapping};
pub use plan::{BufferArg, Operand, Piece, Plan, Primitive, Role, ScalarArg, Span};
pub use problems::concat_destination;
pub use quantize::Ways;
pub use refusal::Refusal;
// Hidden items are for restride's engines, which must know every step and are released with this.
#[doc(hidden)]
pub use {
    buffers::BufferFacts,
    check::destination as check_destination,
    place::Position,
    program::{BinaryFn, FloatProgram, Node, Program, Test, UnaryFn},
    refusal::{REFERENCE, candidates},
    search::{Found, Measure, Search},
};
