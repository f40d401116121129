//! Integers that a stage's points read from tensors when the stage runs.
//!
//! A problem can ask for three kinds. In each, a *slice* is all the elements that have one
//! coordinate on the dim in question.
//! - An *index* is a list of integers that says which slices of a source are read, or which slices
//!   of a destination are written.
//! - A *count* says how many slices along one dim are moved. It is a single integer, or a tensor of
//!   integers that differ along the other dims, such as a number of tokens for each expert.
//! - A *slide* is a single integer that says where a destination lies in a larger tensor.

use restride_common::IndexKind;

use crate::{AxisId, Operand};

/// An integer that each point reads from a tensor. Operands can use it as one more coordinate,
/// through [`Mapping::looked_up`](crate::Mapping::looked_up).
///
/// A lookup can *skip* a point, which then writes nothing and adds to no reduction. A stage's
/// lookups are read in order. A lookup is not read for a point that a count has skipped. Nor is it
/// read if the mapping of its `integers` uses an earlier lookup's integer, and that integer is out
/// of range.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lookup {
    /// The operand that holds the integers, which are s32 or s64. Every kind of lookup has one.
    pub integers: Operand,
    /// An operand of [offsets](crate::Storage::Offsets) that gives each point the number of its
    /// slice. A count is compared with that number, and the error for an integer that is too large
    /// reports it.
    pub slice_number: Operand,
    /// What the integers mean.
    pub rule: Rule,
}

/// What a lookup's integer means. `N` is the type of the bound, so that an engine can keep the
/// bound in a type of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule<N = i64> {
    /// The integer is a coordinate. If it is `bound` or more, it skips the point and is an error.
    /// A negative integer is no error. If `kind` is [`IndexKind::Source`], it turns the point into
    /// padding, which is written as zero bits. With any other kind, it skips the point.
    Index {
        /// What the integers must stay below.
        bound: N,
        /// What they are for.
        kind: IndexKind,
    },
    /// The integer is a coordinate. If it is outside `0..bound`, it skips the point, which is no
    /// error.
    Slide {
        /// What the integers should stay below.
        bound: N,
    },
    /// The integer is a count. It skips each point whose [`Lookup::slice_number`] is not below it.
    Count,
}

impl<N: Copy> Rule<N> {
    /// What a coordinate must stay below.
    pub fn bound(self) -> Option<N> {
        match self {
            Self::Index { bound, .. } | Self::Slide { bound } => Some(bound),
            Self::Count => None,
        }
    }

    /// Whether a negative integer makes its point padding, which is written as zero bits.
    pub fn pads(self) -> bool {
        matches!(self, Self::Index { kind: IndexKind::Source, .. })
    }

    /// The same rule, with its bound converted to another type.
    pub fn map<M>(self, convert: impl FnOnce(N) -> M) -> Rule<M> {
        match self {
            Self::Index { bound, kind } => Rule::Index { bound: convert(bound), kind },
            Self::Slide { bound } => Rule::Slide { bound: convert(bound) },
            Self::Count => Rule::Count,
        }
    }
}

impl Lookup {
    /// Whether this is the lookup of a slide. All points then read the same integer, so either all
    /// are skipped or none is.
    pub fn is_slide(&self) -> bool {
        matches!(self.rule, Rule::Slide { .. })
    }

    /// Whether two points that differ only on this axis can read different integers, or lie in
    /// different slices.
    pub fn varies_along(&self, axis: AxisId) -> bool {
        [&self.integers, &self.slice_number].iter().any(|own| !own.mapping.axes[axis].is_constant())
    }
}
