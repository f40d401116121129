//! How a quantize finds its scales and zero points.

use crate::{Rounding, Scale, ZeroPoint};

/// The choices of a quantize. A parameter with a value is given, and one with a buffer is found.
/// A global scale in a buffer can be either: it is given if its buffer is bound as an input.
///
/// ```text
/// global_scale = the tensor's largest magnitude / (limit * the scale type's largest number)
/// scale        = the group's largest magnitude / limit / global_scale
/// dst          = convert(src * (1 / (scale * global_scale)) + zero_point)
/// ```
///
/// Where zero points are found, half of the group's range, with 0 in it, takes the place of its
/// largest magnitude. Each parameter is rounded to its type before it is used. A group with a NaN
/// or an infinity has the scale NaN.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Scheme {
    /// The groups, and how their scales are stored.
    pub scale: Scale,
    /// Found for the scale's groups, or one value that shifts symmetric codes.
    pub zero_point: Option<ZeroPoint>,
    /// One f32 for the whole tensor, which brings fp8 scales into their range.
    pub global_scale: Option<Scale>,
    /// What a group's largest magnitude becomes. By default it is 127.5 or 7.5 for integers, and
    /// the largest number of a float.
    pub limit: Option<f32>,
    /// How an e8m0 scale picks its power of two.
    pub exponent_rule: ExponentRule,
    /// The scale of a group that is all zeros, or so small that its scale would be. By default it
    /// is 1, and in e8m0 the byte 0.
    pub zero_group_scale: Option<f32>,
    /// How the elements are rounded.
    pub rounding: Rounding,
}

impl Scheme {
    /// Symmetric codes with this scale, and the defaults.
    pub fn new(scale: Scale) -> Self {
        Self {
            scale,
            zero_point: None,
            global_scale: None,
            limit: None,
            exponent_rule: ExponentRule::default(),
            zero_group_scale: None,
            rounding: Rounding::default(),
        }
    }
}

/// How an e8m0 scale follows from a group's largest magnitude.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ExponentRule {
    /// The magnitude's exponent less the limit's, as the OCP's MX formats define it. The largest
    /// elements may saturate.
    #[default]
    Floor,
    /// The least power of two with which no element passes the limit.
    Ceil,
    /// As `Floor`, once the magnitude is rounded to a short mantissa, ties up.
    Even {
        /// The bits of that mantissa: the element type's in torchao, and 1 in compressed-tensors.
        mantissa_bits: u8,
    },
}
