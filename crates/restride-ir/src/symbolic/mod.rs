//! The symbolic level: offsets and masks as expressions, and the messages that they allow.
//!
//! A [`Layout`] turns the coordinates of the elements that one thread handles into offsets. A
//! [`SendPlan`] merges those into the widest messages that are provably contiguous and aligned,
//! and the bridge, [`SendPlan::load`] and [`SendPlan::store`], lowers them to concrete sends.
//! Sizes, strides and bases may stay unknown: what a proof needs of one is its [`Requirement`].
//!
//! ```
//! use restride_ir::symbolic::*;
//! use restride_ir::Builder;
//!
//! // Each thread takes 8 halves of a row whose pitch is any multiple of 4.
//! let mut cx = Context::new(Builder::new("rows", 32, 100));
//! let pitch = cx.parameter(Requirement { multiple: 4, least: 256, greatest: 1 << 20 });
//! let layout = Layout { base: 0.into(), dims: vec![Dim::linear(pitch), Dim::linear(1.into())] };
//! let (row, thread) = (cx.group(), cx.thread());
//! let tile = (0..8).map(|i| layout.offset(&mut cx, &[row.clone(), &thread * 8 + i]));
//! let tile: Vec<_> = tile.map(|offset| Element::at(offset, Mask::always())).collect();
//!
//! assert_eq!(SendPlan::new(&cx, 16, &tile).widths(), [8, 8]);
//! ```

mod bits;
mod bridge;
mod context;
mod expr;
mod layout;
mod lower;
mod mask;
mod plane;
mod send;

pub use bits::Bits;
pub use bridge::{BridgeError, Place};
pub use context::{Context, Requirement};
pub use expr::{Expr, gcd};
pub use layout::{Dim, Layout};
pub use mask::Mask;
pub use plane::{Plane, Rectangle};
pub use send::{Element, SendPlan};
