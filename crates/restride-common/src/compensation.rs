//! The sums of a destination's codes, which integer matrix products need beside their weights.

use crate::MemoryDesc;

/// Has a reorder also write `factor` times the sums of its destination's codes, modulo 2^32.
///
/// The sums are an s32 tensor of the destination's rank. They run over the dims on which that has
/// size 1. On each other dim it has the destination's size or its padded size, and padding sums to 0.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Compensation {
    /// Where the sums go.
    pub sums: MemoryDesc,
    /// What each sum is multiplied by.
    pub factor: i32,
}

impl Compensation {
    /// The sums times any factor.
    pub fn new(sums: &MemoryDesc, factor: i32) -> Self {
        Self { sums: sums.clone(), factor }
    }

    /// The sums times -128, for a product that adds 128 to its signed activations.
    pub fn s8s8(sums: &MemoryDesc) -> Self {
        Self::new(sums, -128)
    }

    /// The sums times -1, which a product multiplies by its activations' zero point.
    pub fn zero_point(sums: &MemoryDesc) -> Self {
        Self::new(sums, -1)
    }
}
