//! Stages a concat of narrow, ragged parts by their *packed runs*.
//!
//! A walk loads each row of each part by itself. If a row has only a few bytes, that takes a load
//! for each element. But where a part's rows follow each other without gaps, all of its rows in a
//! box are one run in memory, the part's packed run. The packed runs go to local memory as they
//! are, in whole vectors and one after the other.

use restride_plan::AxisId;

use super::VECTOR_BITS;
use super::tiling::Path;
use crate::form::{Form, Pieces, Ragged};

/// How the packed runs of a box lie in local memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PackedRuns {
    pub(crate) row_axis: AxisId,
    pub(crate) seam_axis: AxisId,
    /// How many rows the box has.
    pub(crate) rows: i64,
    /// How many elements a row of all parts together has.
    pub(crate) width: i64,
    /// How many elements a vector has. Each packed run is followed by a gap of one vector, so that
    /// the runs start in different banks.
    pub(crate) vector: i64,
    pub(super) pieces: Ragged,
}

impl PackedRuns {
    /// The packed runs of a box, if it is staged in this way. The box must cover the whole seam
    /// axis. Its number of rows must make each packed run a whole number of vectors, and its stores
    /// must need no skew.
    pub(super) fn of(form: &Form, path: Path, extents: &[i64]) -> Option<Self> {
        let ([class], Path::Local) = (&form.classes[..], path) else { return None };
        let (Pieces::Ragged(ragged), true) = (class.pieces, class.has_packed_rows) else {
            return None;
        };
        let seam_axis = form.seam_axis()?;
        let row_axis = form.axes().find(|&axis| axis != seam_axis)?;
        let (bits, span) = (class.src().bits(), form.window[seam_axis]);
        let (rows, width, vector) =
            (extents[row_axis], span.padded_end.constant()?, VECTOR_BITS / bits);
        let suits_the_form = form.one_dst
            && form.lookups.is_empty()
            && bits >= 8
            && span.start.constant() == Some(0)
            && span.end == span.padded_end
            && ragged.starts.multiple() % vector != 0;
        let dst = &class.dst.mapping;
        let needs_no_skew = dst.axes[row_axis].stride.constant() == Some(width)
            && dst.base_multiple() * class.dst.bits() % form.sector_bits == 0
            && rows * width * class.dst.bits() % VECTOR_BITS == 0;
        let suits_the_box = extents[seam_axis] == width && rows % vector == 0 && needs_no_skew;
        let packed_runs = Self { row_axis, seam_axis, rows, width, vector, pieces: ragged };
        (suits_the_form && suits_the_box).then_some(packed_runs)
    }

    /// How many vectors all packed runs have together.
    pub(crate) fn vectors(self) -> i64 {
        self.rows * self.width / self.vector
    }

    /// The local memory that they need.
    pub(crate) fn bytes(self) -> i64 {
        (self.vectors() + self.pieces.count) * VECTOR_BITS / 8
    }
}
