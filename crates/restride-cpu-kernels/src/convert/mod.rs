//! Decodes elements to numbers, computes with those, and encodes them again.
//!
//! A *code* is an element's bits, in little-endian order, and a *number* is its value in the type
//! that a kernel computes in. The kernels take a *chunk* of up to [`CHUNK`] elements at a time,
//! whose length is a multiple of [`GRAIN`]. Only a [`recode`] goes by rows instead of chunks.
//!
//! A *parameter* is an operand with far fewer values than there are elements, such as a scale. A
//! list of [`Stretch`]es says which of those values each element of a chunk has.

mod blocks;
mod fixed;
mod number;
mod random;
pub mod recode;

pub use self::number::arithmetic::{Operation, Parameter, Pattern, Stretch};
pub use self::number::gate::{Curve, Gating};
pub use self::number::{Float, Number, binary, holds, round_randomly, unary};
pub use self::random::{Draw, IndexRun};
pub use crate::simd::BLOCK;

/// The most elements of a chunk. A few arrays of that length fit the fastest cache.
pub const CHUNK: usize = 1024;
/// A chunk has a multiple of this many elements. A kernel with a parameter may also access this
/// many elements past the end of its chunk.
pub const GRAIN: usize = 64;
