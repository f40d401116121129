//! How a map that finds its scales tries several of them for each group.

use restride_common::grid::Grid;

use crate::{FloatProgram, InputId};

/// The trials of a search. A *candidate* is one way to compute a group's found inputs, whose programs
/// read its number as [`Node::Candidate`](crate::Node::Candidate).
///
/// For each candidate, an engine computes the found inputs without storing them, and sums the
/// [`Self::error`] of the group's points. The sums are integers, so their order does not matter. They
/// are compared as f32s, and the first of the least *wins*. The found inputs are then the winner's.
///
/// ```text
/// t     = src * factor + shift
/// miss  = (t - the nearest code to t) * gain
/// error = round(min(miss * miss * importance, most_error)), where a NaN gives most_error
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Trials {
    /// How many candidates there are.
    pub candidates: usize,
    /// The whole formula, for one point. Its result is an s32.
    pub error: FloatProgram,
    /// The parts of the formula that are the same for a whole group, for an engine that has a loop of
    /// its own for the rest: the factor, the shift and the gain.
    pub of_group: [FloatProgram; 3],
    /// The numbers that the codes can hold.
    pub codes: Grid,
    /// The input with each point's importance, an f32 from 0 to 1. Without one, that is 1.
    pub importance: Option<InputId>,
    /// A power of two up to 2^22, with which no group's sum overflows.
    pub most_error: u32,
}
