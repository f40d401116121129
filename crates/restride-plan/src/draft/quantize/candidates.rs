//! The scales and zero points that a search tries.
//!
//! Candidate 0 is the plain formula. Each other one maps the group's size to another limit: a greater
//! one clips the extremes and gives the rest finer steps, and a lesser one may suit the elements by chance.

use restride_common::Search;
use restride_common::grid::{Gaps, Grid};

use crate::BinaryFn::{Add, Div, Mul, Sub};
use crate::draft::formula::{Formula, equal};
use crate::{Node, NodeId, UnaryFn};

/// Symmetric integers of 6 bits or more have at least this limit.
const FINE_LIMIT: f32 = 24.0;

/// Evenly spaced limits.
#[derive(Clone, Copy)]
pub(super) struct Candidates {
    plain_limit: f32,
    first_limit: f32,
    spacing: f32,
    limits: usize,
    zero_points: ZeroPoints,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ZeroPoints {
    /// There are none, or their value is given.
    Fixed,
    /// Each limit is tried with the two integers that are nearest to centring the group among the codes.
    Whole,
    /// Each limit is tried with four fractions around that.
    Fractional,
}

impl ZeroPoints {
    fn for_each_limit(self) -> u8 {
        match self {
            Self::Fixed => 1,
            Self::Whole => 2,
            Self::Fractional => 4,
        }
    }
}

impl Candidates {
    /// Finer or wider ranges than these take less than 1% off the error of normal and of heavy-tailed
    /// weights.
    pub(super) fn new(
        search: &Search,
        plain_limit: f32,
        grid: Grid,
        zero_points: ZeroPoints,
    ) -> Self {
        // A limit that the caller has set may be too small for whole codes to be taken from it.
        let code = (plain_limit / 7.5).min(1.0);
        // Where a few elements count most, even steps that are far off win if they happen to suit those.
        let is_weighted = search.importance.is_some();
        let coarser = if is_weighted { 6 } else { 0 };
        let is_fine = plain_limit >= FINE_LIMIT;
        let (limits, below, spacing) = match (grid.gaps, zero_points) {
            // The codes of floats repeat with each power of two, so that is all there is to try.
            (Gaps::Floats { .. }, _) => (15, 10.5, plain_limit / 24.0),
            (Gaps::Integers, ZeroPoints::Fixed) if is_fine && is_weighted => (49, 16.0, 0.5),
            // With fine codes that all count alike, clipping costs more than it gains.
            (Gaps::Integers, ZeroPoints::Fixed) if is_fine => (15, 11.0, 0.3),
            (Gaps::Integers, ZeroPoints::Fixed) => (15, 4.5, 0.25 * code),
            (Gaps::Integers, ZeroPoints::Whole) => (12, 2.5, 0.2 * code),
            // A scale that is stored in 6 bits has steps of about a fiftieth.
            (Gaps::Integers, ZeroPoints::Fractional) => {
                (6 + coarser, 2.0 + coarser as f32, (plain_limit / 50.0).min(0.3))
            }
        };
        let first_limit = plain_limit - below * spacing;
        Self { plain_limit, first_limit, spacing, limits, zero_points }
    }

    pub(super) fn count(self) -> usize {
        1 + self.limits * usize::from(self.zero_points.for_each_limit())
    }

    /// Adds the steps for the position of a candidate's limit in the list of those.
    fn position(self, formula: &mut Formula, candidate: NodeId) -> NodeId {
        if self.zero_points == ZeroPoints::Fixed {
            return formula.with_constant(Sub, candidate, 1);
        }
        let count = f32::from(self.zero_points.for_each_limit());
        let share = formula.with_constant(Mul, candidate, 1.0 / count);
        let near = formula.with_constant(Sub, share, (count + 1.0) / (2.0 * count));
        formula.unary(UnaryFn::Round, near)
    }

    /// Adds the steps for the size from which the plain formula makes the candidate's scale.
    pub(super) fn stretched(self, formula: &mut Formula, size: NodeId) -> NodeId {
        let (candidate, zero) = (formula.push(Node::Candidate), formula.constant(0));
        let position = self.position(formula, candidate);
        let distance = formula.with_constant(Mul, position, self.spacing);
        let limit = formula.with_constant(Add, distance, self.first_limit);
        let (plain_limit, one) = (formula.constant(self.plain_limit), formula.constant(1));
        let stretch = formula.binary(Div, plain_limit, limit);
        let stretch = formula.select(equal(candidate, zero), one, stretch);
        formula.binary(Mul, size, stretch)
    }

    /// Adds the steps for the candidate's zero point before it is rounded. `plain` is that of the plain
    /// formula, and `centring` the one that puts the middle of the group in the middle of the codes.
    pub(super) fn zero_point(
        self,
        formula: &mut Formula,
        plain: NodeId,
        centring: NodeId,
    ) -> NodeId {
        let (candidate, zero) = (formula.push(Node::Candidate), formula.constant(0));
        let position = self.position(formula, candidate);
        let count = f32::from(self.zero_points.for_each_limit());
        let before = formula.with_constant(Mul, position, count);
        let from_one = formula.binary(Sub, candidate, before);
        let from_middle = formula.with_constant(Sub, from_one, (count + 1.0) / 2.0);
        let gap = if self.zero_points == ZeroPoints::Whole { 1.0 } else { 0.2f32 };
        let shift = formula.with_constant(Mul, from_middle, gap);
        let own = formula.binary(Add, centring, shift);
        formula.select(equal(candidate, zero), plain, own)
    }
}
