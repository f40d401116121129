//! How a map that finds its scales tries several of them for each group.

use restride_common::grid::Grid;

use crate::{FloatProgram, InputId};

/// The trials of a search. A *candidate* is one way to compute a group's found inputs. The
/// candidates are numbered, and the programs of the found inputs read that number as
/// [`Node::Candidate`](crate::Node::Candidate).
///
/// In the *trial* of a candidate, an engine computes the found inputs without storing them, and
/// sums the [`Self::error`] of the group's points. The errors are integers, so the order of the
/// additions does not matter. The sums are compared as f32s. The candidate with the least sum
/// *wins*, and in a tie the first one does. The winner's found inputs are the ones that are stored.
///
/// In the formula of a point's error, `factor` is the reciprocal of the candidate's scale, and
/// `shift` is its zero point. If there is a *global scale*, which is one more factor that many
/// groups share, the scale is first multiplied by that. `gain` converts a distance in the
/// candidate's codes to a unit that all candidates share.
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
    /// The programs of `factor`, `shift` and `gain`, in that order. These are the same for all
    /// points of a group, so an engine can compute them once and do the rest of the formula in a
    /// loop of its own.
    pub of_group: [FloatProgram; 3],
    /// The numbers that the codes can hold.
    pub codes: Grid,
    /// The input with each point's *importance*, which is an f32 from 0 to 1 that weights its
    /// error. Without such an input, every importance is 1.
    pub importance: Option<InputId>,
    /// The greatest error of one point. It is a power of two up to 2^22, and is small enough that
    /// no group's sum overflows.
    pub most_error: u32,
}
