//! The scales and zero points that a search tries.
//!
//! Candidate 0 is the [plain formula](super). Each other candidate maps the group's amplitude to a
//! limit of its own. A greater limit gives a *finer* scale, which clips the extreme elements but
//! rounds the others more closely. A lesser limit gives a *coarser* scale, whose codes may happen
//! to lie nearer to the elements.

use restride_common::Search;
use restride_common::grid::{Gaps, Grid};

use crate::BinaryFn::{Add, Div, Mul, Sub};
use crate::draft::formula::{Formula, equal};
use crate::draft::groups::Groups;
use crate::{Node, NodeId, UnaryFn};

/// Codes count as *fine* if the plain formula has at least this limit. By default, integers of 6
/// bits or more do.
const FINE_LIMIT: f32 = 24.0;

/// With integer codes, this is about the most clipping that a trial can measure. An element of
/// importance 1 reaches the trial's greatest error when it lies about this many codes beyond the
/// least or the greatest code. If a candidate clips it by more than that, the trial counts no
/// further error.
pub(super) const MOST_CODES_OFF: f32 = 4.0;

/// The most elements of a *small* group.
///
/// A trial undercounts the error of a candidate that clips an element by more than
/// [`MOST_CODES_OFF`] codes, because it caps that element's error at the greatest error. In a small
/// group, that does no harm. The plain formula misses each element by at most half a code, so its
/// errors add up to no more than one capped error, and such a candidate cannot win. In a larger
/// group the candidate could win wrongly, so the limits that would clip by that much are not tried
/// there.
const MOST_IN_SMALL_GROUP: usize = (2 * MOST_CODES_OFF as usize).pow(2);

/// The candidates after the first. Their limits are evenly spaced, and each limit is tried with one
/// or more zero points.
#[derive(Clone, Copy)]
pub(super) struct Candidates {
    /// The limit of the plain formula.
    plain_limit: f32,
    /// The least limit that is tried.
    first_limit: f32,
    /// The difference between neighbouring limits.
    spacing: f32,
    /// How many limits are tried.
    limits: usize,
    zero_points: ZeroPoints,
}

/// Whether a quantize finds zero points, and so which ones a search tries. The *centring* zero
/// point is the one that puts the middle of the group's range in the middle of the codes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ZeroPoints {
    /// There are none, or their value is given.
    Fixed,
    /// They are found as integers. Each limit is tried with the two integers that are nearest to
    /// the centring zero point.
    Integer,
    /// They are found without rounding. Each limit is tried with four values around the centring
    /// zero point.
    Fractional,
}

impl ZeroPoints {
    /// How many zero points are tried with each limit.
    fn for_each_limit(self) -> u8 {
        match self {
            Self::Fixed => 1,
            Self::Integer => 2,
            Self::Fractional => 4,
        }
    }
}

impl Candidates {
    /// Picks the limits to try. Spacing them more closely, or over a wider range, takes less than
    /// 1% off the error of normally distributed and of heavy-tailed weights.
    pub(super) fn new(
        search: &Search,
        plain_limit: f32,
        grid: Grid,
        zero_points: ZeroPoints,
        groups: Groups<'_>,
    ) -> Self {
        // Two of the spacings below are measured in this unit, which is normally one code. It
        // shrinks for a limit below 7.5, so that the least limit that is tried stays well above 0.
        let unit = (plain_limit / 7.5).min(1.0);
        // With an importance, a few elements may outweigh all others. Even a scale far from the
        // plain one then wins if it happens to suit those few. So more limits are tried in two of
        // the cases below: for fine integer codes whose zero points are not found, and for
        // fractional zero points.
        let is_weighted = search.importance.is_some();
        let coarser = if is_weighted { 6 } else { 0 };
        let is_fine = plain_limit >= FINE_LIMIT;
        // `below` is how many spacings the first limit lies below the plain one.
        let (limits, below, spacing) = match (grid.gaps, zero_points) {
            // The codes of a float type repeat with each power of two, so the limits only need to
            // cover a factor of 2.
            (Gaps::Floats { .. }, _) => (15, 10.5, plain_limit / 24.0),
            // These limits reach 16 codes above the plain one for a small group, and else 3.
            (Gaps::Integers, ZeroPoints::Fixed) if is_fine && is_weighted => {
                let is_small = groups.points_in_one() <= MOST_IN_SMALL_GROUP;
                (if is_small { 49 } else { 23 }, 16.0, 0.5)
            }
            // With fine codes and equally important elements, clipping costs more than it gains, so
            // most limits lie below the plain one.
            (Gaps::Integers, ZeroPoints::Fixed) if is_fine => (15, 11.0, 0.3),
            (Gaps::Integers, ZeroPoints::Fixed) => (15, 4.5, 0.25 * unit),
            (Gaps::Integers, ZeroPoints::Integer) => (12, 2.5, 0.2 * unit),
            // The formats with fractional zero points often store a scale as a 6-bit integer times
            // a float that several groups share. One step of that integer changes the scale by
            // about a fiftieth of its value. The limits are therefore a fiftieth of the plain limit
            // apart, but never more than 0.3 codes.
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

    /// Adds the nodes that compute which of the limits a candidate uses, counted from 0.
    fn limit_number(self, formula: &mut Formula, candidate: NodeId) -> NodeId {
        if self.zero_points == ZeroPoints::Fixed {
            return formula.with_constant(Sub, candidate, 1);
        }
        let count = f32::from(self.zero_points.for_each_limit());
        let share = formula.with_constant(Mul, candidate, 1.0 / count);
        let near = formula.with_constant(Sub, share, (count + 1.0) / (2.0 * count));
        formula.unary(UnaryFn::Round, near)
    }

    /// Adds the nodes that multiply a group's amplitude by the plain limit over the candidate's
    /// limit. The plain formula turns the result into the candidate's scale.
    pub(super) fn stretched(self, formula: &mut Formula, amplitude: NodeId) -> NodeId {
        let (candidate, zero) = (formula.push(Node::Candidate), formula.constant(0));
        let limit_number = self.limit_number(formula, candidate);
        let distance = formula.with_constant(Mul, limit_number, self.spacing);
        let limit = formula.with_constant(Add, distance, self.first_limit);
        let (plain_limit, one) = (formula.constant(self.plain_limit), formula.constant(1));
        let stretch = formula.binary(Div, plain_limit, limit);
        let stretch = formula.select(equal(candidate, zero), one, stretch);
        formula.binary(Mul, amplitude, stretch)
    }

    /// Adds the nodes for the candidate's zero point before it is rounded. `plain` is the zero
    /// point of the plain formula, and `centring` is the [centring](ZeroPoints) one.
    pub(super) fn zero_point(
        self,
        formula: &mut Formula,
        plain: NodeId,
        centring: NodeId,
    ) -> NodeId {
        let (candidate, zero) = (formula.push(Node::Candidate), formula.constant(0));
        let limit_number = self.limit_number(formula, candidate);
        let count = f32::from(self.zero_points.for_each_limit());
        let before = formula.with_constant(Mul, limit_number, count);
        let from_one = formula.binary(Sub, candidate, before);
        let from_middle = formula.with_constant(Sub, from_one, (count + 1.0) / 2.0);
        let gap = if self.zero_points == ZeroPoints::Integer { 1.0 } else { 0.2f32 };
        let from_centring = formula.with_constant(Mul, from_middle, gap);
        let own = formula.binary(Add, centring, from_centring);
        formula.select(equal(candidate, zero), plain, own)
    }
}
