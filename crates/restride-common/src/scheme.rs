//! How a quantize finds its scales and zero points.

use crate::{Attributes, MemoryDesc, PostOp, Rounding, Scale, Scaling, ZeroPoint};

/// The choices of a quantize. A parameter with a value is given, and one with a buffer is found.
/// Only a global scale can also be given in a buffer.
///
/// ```text
/// v            = src, and then the post-ops in order
/// global_scale = the largest magnitude of all v / (limit * the scale type's largest number)
/// magnitude    = the largest of the group's v, kept between its floor and its ceiling
/// scale        = magnitude / limit / global_scale, kept between its floor and its ceiling
/// dst          = convert(v * (1 / (scale * global_scale)) + zero_point)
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
    /// Whether the global scale's buffer is read, and not found. Such a scale may also vary
    /// along dims that have the scale's own groups, as one for each expert does.
    pub global_scale_is_given: bool,
    /// Applied to the source first. A sum is not allowed.
    pub post_ops: Vec<PostOp>,
    /// The least that a group's largest magnitude counts as.
    pub magnitude_floor: Option<f32>,
    /// The most that a group's largest magnitude counts as. Larger elements saturate.
    pub magnitude_ceiling: Option<f32>,
    /// The least scale.
    pub scale_floor: Option<f32>,
    /// The greatest scale. Where scales are powers of two, it is raised to one too.
    pub scale_ceiling: Option<f32>,
    /// Whether each scale is raised to the next power of two, after its floor and its ceiling. For
    /// e8m0 that is [`ExponentRule::Ceil`].
    pub power_of_two: bool,
    /// Whether the scale divides, or its reciprocal multiplies.
    pub scaling: Scaling,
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
    /// Whether other scales and zero points are tried beside those of the formula.
    pub search: Option<Search>,
    /// How many bits integer codes use, if fewer than their type has.
    pub code_bits: Option<u32>,
    /// Whether a scale is negative where its group's largest magnitude is only that of positive elements.
    /// That magnitude then always gets a negative code, of which there is one more.
    pub signed_scales: bool,
    /// Whether zero points are found without rounding them to integers. They are then f32.
    pub fractional_zero_points: bool,
    /// Makes each scale's magnitude a whole multiple of a base, and at least that base.
    pub scale_multiples: Option<Multiples>,
    /// Makes each group's *offset* a whole multiple of a base, for fractional zero points. The offset is how
    /// far below 0 the value of the least code is.
    pub offset_multiples: Option<Multiples>,
}

/// The values that a format can store if it has a small integer for each group, and a float for several groups.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Multiples {
    /// Those floats, as f32, f16 or bf16. The tensor has the source's rank, and the size 1 on the dims along
    /// which it does not vary. Those include each dim on which a group has several elements.
    pub base: MemoryDesc,
    /// The greatest integer.
    pub most: u16,
}

impl Multiples {
    /// Up to `most` times a base.
    pub fn new(base: &MemoryDesc, most: u16) -> Self {
        Self { base: base.clone(), most }
    }
}

/// Tries several scales and zero points for each group, and keeps those with the least sum of squared
/// errors. Those of the plain formula are among them, and win a tie.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Search {
    /// A tensor of f32, f16 or bf16 that multiplies each squared error. It has the source's rank, and
    /// the size 1 on the dims along which it does not vary. Only the ratios within a group count.
    pub importance: Option<MemoryDesc>,
}

impl Search {
    /// A search in which all elements count alike.
    pub fn new() -> Self {
        Self::default()
    }

    /// A search with this [importance](Self::importance).
    pub fn weighted(importance: &MemoryDesc) -> Self {
        Self { importance: Some(importance.clone()) }
    }
}

impl Scheme {
    /// The attributes of the reorder that writes the codes, once the parameters are found.
    pub fn attributes(&self) -> Attributes {
        Attributes {
            post_ops: self.post_ops.clone(),
            dst_scale: Some(self.scale.clone()),
            dst_global_scale: self.global_scale.clone(),
            dst_zero_point: self.zero_point.clone(),
            scaling: self.scaling,
            rounding: self.rounding,
            ..Attributes::default()
        }
    }

    /// Symmetric codes with this scale, and the defaults.
    pub fn new(scale: Scale) -> Self {
        Self {
            scale,
            zero_point: None,
            global_scale: None,
            global_scale_is_given: false,
            post_ops: Vec::new(),
            magnitude_floor: None,
            magnitude_ceiling: None,
            scale_floor: None,
            scale_ceiling: None,
            power_of_two: false,
            scaling: Scaling::default(),
            limit: None,
            exponent_rule: ExponentRule::default(),
            zero_group_scale: None,
            rounding: Rounding::default(),
            search: None,
            code_bits: None,
            signed_scales: false,
            fractional_zero_points: false,
            scale_multiples: None,
            offset_multiples: None,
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
