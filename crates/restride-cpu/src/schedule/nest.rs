//! A region's points, as loops along which every operand's offset grows by a fixed stride.
//!
//! A region has some *shared loops*, which its boxes divide among them. At each point of those, it
//! has the same few *targets*: sets of a destination's elements that are put together and stored as
//! one. A target's data comes from its *cells*, each of which lies in one piece. What no cell
//! covers is padding.
//!
//! For example, a reorder of 3 channels into blocks of 4 shares its loops over the pixels. It has
//! one target, with a loop over 4 channels, and that target has one cell, with a loop over 3.

use restride_plan::{AxisId, InputId, Mapping, Operand, Piece, Work};
use smallvec::SmallVec;

/// A short list.
pub(crate) type Few<T> = SmallVec<[T; 8]>;

/// A piece's *guide*: the operand whose layout its targets follow. That is its destination, except
/// in a reduce. A reduce writes far less than it reads, so its guide is its source.
pub(crate) fn guide(piece: &Piece) -> &Operand {
    match *piece.work {
        Work::Reduce(_) => source(piece),
        Work::Fill | Work::Map { .. } => &piece.dst,
    }
}

/// The source of a piece that has cells. A fill has none: all its points count as padding.
pub(crate) fn source(piece: &Piece) -> &Operand {
    &piece.inputs[InputId::SOURCE]
}

/// A loop along an axis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AxisLoop {
    pub(crate) axis: AxisId,
    /// How many coordinates each iteration advances.
    pub(crate) weight: i64,
    /// How many iterations it has.
    pub(crate) size: i64,
}

/// A *nest* of loops over the points of a target or a cell, at the first point of the region's
/// shared loops.
#[derive(Clone, Debug, Default)]
pub(crate) struct Nest {
    /// The position of its piece in the stage.
    pub(crate) piece: usize,
    /// The coordinates of its first point.
    pub(crate) origin: Few<i64>,
    /// Its *own loops*. Unlike the shared loops they are not divided among boxes, so every box has
    /// all their iterations.
    pub(crate) loops: Few<AxisLoop>,
}

/// Some elements of a destination that a box puts together and stores as one.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    /// All its points, with the padding.
    pub(crate) bounds: Nest,
    pub(crate) cells: Vec<Nest>,
}

/// An *outline* is a region before the size of its boxes is chosen: its shared loops and its
/// targets.
#[derive(Debug)]
pub(crate) struct Outline {
    pub(crate) shared: Few<AxisLoop>,
    pub(crate) targets: Vec<Target>,
}

impl Outline {
    pub(crate) fn cells(&self) -> impl Iterator<Item = &Nest> + Clone {
        self.targets.iter().flat_map(|target| &target.cells)
    }
}

impl Target {
    pub(crate) fn has_padding(&self) -> bool {
        self.cells.iter().map(Nest::points).sum::<i64>() < self.bounds.points()
    }
}

impl Nest {
    pub(crate) fn points(&self) -> i64 {
        self.loops.iter().map(|own| own.size).product()
    }

    /// What one iteration of a loop adds to an operand's offsets, apart from what the lookups add.
    pub(crate) fn exact_stride(&self, mapping: &Mapping, along: &AxisLoop) -> i64 {
        let (map, start) = (&mapping.axes[along.axis], self.origin[along.axis]);
        map.offset(start + along.weight) - map.offset(start)
    }

    /// An operand's stride in one loop, by which boxes and images are laid out. Along an axis that
    /// is looked up, the true distances are unknown until the execution, so this pretends that
    /// consecutive slices are neighbours in the tensor.
    pub(crate) fn stride(&self, mapping: &Mapping, along: &AxisLoop) -> i64 {
        if !mapping.axes[along.axis].is_looked_up {
            return self.exact_stride(mapping, along);
        }
        mapping.looked_up[0].map.lowest_stride().abs().max(1).saturating_mul(along.weight)
    }

    /// An operand's strides in this nest's own loops, and then in the shared ones.
    pub(crate) fn strides(&self, mapping: &Mapping, shared: &[AxisLoop]) -> Few<i64> {
        self.loops.iter().chain(shared).map(|along| self.stride(mapping, along)).collect()
    }

    /// The position of an operand's *finest* loop, which is the one with its least stride. The own
    /// loops are counted first, and then the shared ones.
    fn finest_loop(&self, operand: &Operand, shared: &[AxisLoop]) -> Option<usize> {
        let strides = self.strides(&operand.mapping, shared);
        (0..strides.len()).min_by_key(|&at| strides[at].unsigned_abs())
    }

    /// Whether this cell's source and its target have different finest loops.
    pub(crate) fn transposes(&self, piece: &Piece, shared: &[AxisLoop]) -> bool {
        self.finest_loop(source(piece), shared) != self.finest_loop(guide(piece), shared)
    }

    /// Whether this cell only copies runs of more than 8 bytes. Shorter runs can be transposed as
    /// if each were one element.
    pub(crate) fn copies_runs(&self, piece: &Piece, shared: &[AxisLoop]) -> bool {
        let finest = self.finest_loop(source(piece), shared);
        let run = finest.and_then(|at| self.loops.iter().chain(shared).nth(at));
        let is_long = run.is_some_and(|run| run.size > 64 / i64::from(piece.dst.data_type.bits()));
        piece.work.is_copy() && !self.transposes(piece, shared) && is_long
    }

    /// For each own loop and then each shared one, whether all its iterations are in the same
    /// group. None unless this cell's piece finds inputs.
    pub(crate) fn loops_in_group(&self, piece: &Piece, shared: &[AxisLoop]) -> Option<Few<bool>> {
        let per_group = piece.work.grouping().and(piece.per_group())?;
        Some(self.strides(&per_group.mapping, shared).iter().map(|&stride| stride == 0).collect())
    }

    /// Whether this cell's piece finds inputs for groups that do not lie entirely in the cell.
    pub(crate) fn cuts_groups(&self, piece: &Piece, shared: &[AxisLoop]) -> bool {
        let Some(in_group) = self.loops_in_group(piece, shared) else { return false };
        let sizes = piece.group_sizes().expect("it finds inputs");
        AxisId::each(&sizes).any(|(axis, &group)| {
            let loops = self.loops.iter().chain(shared).zip(&in_group);
            let inner = loops.filter(|&(along, &is_in_group)| is_in_group && along.axis == axis);
            let (points, start) =
                (inner.map(|(along, _)| along.size).product::<i64>(), self.origin[axis]);
            start % group != 0 || points != group.min(piece.spans[axis].end - start)
        })
    }
}
