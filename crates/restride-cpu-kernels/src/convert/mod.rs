//! Decodes elements to numbers, computes with those, and encodes them again.
//!
//! A *code* is an element's bits, in little-endian order. The kernels take up to a [`CHUNK`] of
//! elements at a time, in multiples of a [`GRAIN`]. A *parameter* is an operand with far fewer values
//! than there are elements, such as a scale.

mod arithmetic;
mod codes;
mod fixed;
mod number;
mod scaled;
#[cfg(test)]
mod tests;

pub use self::arithmetic::{Operation, Parameter, Pattern, Stretch};
pub use self::codes::BLOCK;
pub use self::number::{Float, Number, binary, holds, round_randomly, unary};
pub use self::scaled::Scaling;

/// The most elements that a kernel takes at a time. A few arrays of that many fit the fastest cache.
pub const CHUNK: usize = 1024;
/// The kernels take a multiple of this many elements. Those with a parameter may also access this
/// many past their last.
pub const GRAIN: usize = 64;
