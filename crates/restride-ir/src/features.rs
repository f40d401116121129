//! What a target can do by itself.

/// What a target can do by itself. The default is a target that has none of it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize,
)]
#[non_exhaustive]
pub struct Features {
    /// It has `F64`. There is no rewrite for this.
    pub f64: bool,
    /// It decodes f16, and encodes it from `F32`.
    pub f16_conversions: bool,
    /// Its `F32` division and square root are correctly rounded.
    pub exact_division: bool,
    /// It adds `F32` atomically, in global and local memory.
    pub float_atomics: bool,
    /// It has block messages.
    pub blocks: bool,
    /// It has messages on surfaces. There is no rewrite for this.
    pub surfaces: bool,
}
