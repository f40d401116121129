//! Checks a problem and reduces it to a [`Plan`], which says what to do and knows of no device.
//!
//! A plan is a list of [`Stage`]s that run in order. A stage is one pass over some *points*, each
//! of which has a coordinate on each of the stage's *axes*. The number of coordinates on an axis is
//! its *extent*. The points come in boxes called [`Piece`]s. For each [`Operand`] of a piece, a
//! [`Mapping`] gives every point an offset, and the piece's [`Work`] says what happens to the
//! elements there.
//!
//! A *problem* is an operation with its source and destination tensors. These are the operations:
//!
//! - A *reorder* changes a tensor's layout and type, and may do arithmetic on the way. It can apply
//!   scales, zero points and *post-ops*, which are element-wise operations such as a ReLU. A *sum*
//!   is the post-op that adds what the destination held before.
//! - A *concat* joins several tensors, its *parts*, into one, its *whole*. A *split* does the
//!   reverse.
//! - A *quantize* is a reorder that computes its destination's scales from the source.
//! - A *slots* operation computes where tokens lie in a paged KV cache.
//! - A *batch* does several problems, its *items*, together.
//!
//! An *engine* is what runs a plan, on the CPU or on a GPU. A *primitive* is a problem that has
//! been planned and compiled for one engine. That happens once, at its *creation*. An *execution*
//! is one call of a primitive, for which the caller gives the *arguments*: buffers, and single
//! numbers called *scalars*. A *run* is some elements or bytes that lie next to each other in
//! memory.
//!
//! A plan holds the sizes of one problem. If an execution gives tensors of other sizes, those make
//! a *later problem*, which gets a plan of its own. It needs no new kernels if the first plan says
//! which numbers will differ. For that, a problem can name a *varying dim*, such as that of the
//! tokens, or be planned with a [`Variation`].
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
//!
//! The enums here are exhaustive on purpose. When one gains a variant, each engine fails to compile
//! until it handles that variant. The exception is [`Role`], which is non-exhaustive.

mod buffers;
mod draft;
mod ids;
mod lookup;
mod mapping;
mod overlap;
mod piece;
mod plan;
mod print;
mod program;
mod refusal;
mod search;
mod simplify;
mod stage;
mod work;

pub use buffers::BufferFacts;
pub use draft::{Variation, check_destination, concat_destination};
pub use ids::{AxisId, BufferId, InputId, LookupId, NodeId, PieceScalarId, ReductionId, ScalarId};
pub use lookup::{Lookup, Rule};
pub use mapping::{AxisMap, Digit, LookedUp, Mapping};
pub use piece::{Known, Operand, Piece, Span, Storage};
pub use plan::{BufferArg, Plan, ScalarArg};
pub use program::{Comparison, FloatProgram, Node, Program};
pub use refusal::{REFERENCE, Refusal, implementations_to_try};
pub use restride_common::Role;
pub use restride_common::function::{BinaryFn, Reduction, Test, UnaryFn};
pub use search::Trials;
pub use stage::{Arrangement, Join, Side, Stage, Timing, Variability};
pub use work::{Accumulator, Found, Grouping, Reduce, Work};
