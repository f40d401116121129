//! Integers that a stage's points read from tensors when the stage runs.

use restride_common::IndexKind;

use crate::{AxisId, Operand};

/// An integer that each point reads from a tensor. Operands can use it as one more coordinate,
/// through [`Mapping::looked_up`](crate::Mapping::looked_up).
///
/// A lookup can *skip* a point, which then writes nothing and counts in no reduction. A stage's
/// lookups are read in order. One is not read if a count has skipped the point, or if its own
/// `index` uses an earlier integer that is out of range.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lookup {
    /// The integers, which are s32 or s64.
    pub index: Operand,
    /// An operand of offsets that gives the number of each point's slice. A count is compared with
    /// it, and an error names it.
    pub position: Operand,
    /// What the integers mean.
    pub rule: Rule,
}

/// What a lookup's integer means. `N` is the type of its bound, so that an engine can keep that in a
/// form of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule<N = i64> {
    /// It is a coordinate. One of `bound` or more skips the point, and is an error. A negative one
    /// makes the point padding if it is a source's, and else skips the point.
    Index {
        /// What the integers must stay below.
        bound: N,
        /// What they are for.
        kind: IndexKind,
    },
    /// It is a coordinate. One outside `0..bound` skips the point, which is no error.
    Slide {
        /// What the integers should stay below.
        bound: N,
    },
    /// It skips the points whose position is not below it.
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

    /// The same rule, with its bound in another form.
    pub fn map<M>(self, convert: impl FnOnce(N) -> M) -> Rule<M> {
        match self {
            Self::Index { bound, kind } => Rule::Index { bound: convert(bound), kind },
            Self::Slide { bound } => Rule::Slide { bound: convert(bound) },
            Self::Count => Rule::Count,
        }
    }
}

impl Lookup {
    /// Whether it is a slide's. All points then read one integer, and are skipped together.
    pub fn is_slide(&self) -> bool {
        matches!(self.rule, Rule::Slide { .. })
    }

    /// Whether points that differ only on this axis can fare differently.
    pub fn varies_along(&self, axis: AxisId) -> bool {
        [&self.index, &self.position].iter().any(|own| !own.mapping.axes[axis].is_constant())
    }
}
