//! Everything that a reorder does to a value besides moving it.

use crate::{Compensation, PostOp, Scale, ZeroPoint};

/// The steps between a source element and a destination element. An absent one is not performed.
///
/// ```text
/// v   = (src - src_zero_point) * (src_scale * src_global_scale)
/// v   = post-ops, in order
/// dst = convert(v * (1 / (dst_scale * dst_global_scale)) + dst_zero_point)
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Attributes {
    /// Multiplies the source.
    pub src_scale: Option<Scale>,
    /// A second scale of the source, usually a single one.
    pub src_global_scale: Option<Scale>,
    /// Is taken from the source.
    pub src_zero_point: Option<ZeroPoint>,
    /// Applied in order.
    pub post_ops: Vec<PostOp>,
    /// Divides the destination.
    pub dst_scale: Option<Scale>,
    /// A second scale of the destination, usually a single one.
    pub dst_global_scale: Option<Scale>,
    /// Is added to the destination.
    pub dst_zero_point: Option<ZeroPoint>,
    /// Whether the destination's scale divides, or its reciprocal multiplies.
    pub scaling: Scaling,
    /// How the last step rounds.
    pub rounding: Rounding,
    /// What a value too large for an fp8 destination becomes.
    pub fp8_overflow: Fp8Overflow,
    /// The sums of the destination's codes that are written beside it.
    pub compensations: Vec<Compensation>,
}

/// How a destination's scale is applied. The two ways can give codes that are one step apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scaling {
    /// `v * (1 / scale)`, which is the faster.
    #[default]
    Reciprocal,
    /// `v / scale`.
    Division,
}

/// How a value is rounded to the destination's type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Rounding {
    /// To the nearest value, ties to even.
    #[default]
    NearestEven,
    /// Toward zero, as casts in Rust and NumPy do. For integer destinations.
    TowardZero,
    /// Up or down, without bias, as a function of the seed and the element's logical index. For
    /// f16, bf16, fp8 and fp4 destinations.
    Stochastic {
        /// The key of the Philox generator.
        seed: u64,
    },
}

/// What a value too large for an fp8 destination becomes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fp8Overflow {
    /// The largest finite value: 448 or 57344.
    #[default]
    Saturate,
    /// NaN in f8_e4m3 and infinity in f8_e5m2.
    NonFinite,
}
