//! A stage: one pass over some pieces, how the pieces lie to each other, and when the pass may
//! start.

use crate::{AxisId, BufferId, Lookup, Operand, Piece, Storage};

/// One pass of a plan. Its points may run in any order, or all at once.
///
/// Its axes come from the tensors' dims. A dim of size 1 is dropped, unless it has padding or is
/// the varying dim. Dims that are contiguous in every operand are merged into one axis. There is at
/// least one axis.
#[derive(Clone, Debug)]
pub struct Stage {
    pub(crate) arrangement: Arrangement,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) lookups: Vec<Lookup>,
    pub(crate) timing: Timing,
    pub(crate) variability: Variability,
}

/// How a stage relates to the one before it. Stages that need not wait for each other make a
/// *phase*, which a GPU can do in one launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Timing {
    /// It starts a phase, once all earlier stages are done.
    AfterEarlier,
    /// It is independent of the other stages of its phase.
    Independent,
    /// It is independent too, and it has the same axes and source as the stage before it. An engine
    /// can therefore do both stages for one box of points before it starts on the next box, so that
    /// it fetches the source only once.
    SameSource,
}

/// How the stages of later plans will differ from this stage. An engine writes its kernels so that
/// they serve those later stages too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Variability {
    /// They will not differ.
    Fixed,
    /// Strides, offsets and the extent of one axis will differ. That axis comes from the problem's
    /// varying dim. Its extent in this stage says nothing about the later ones, so an engine should
    /// not fit its kernels to that extent.
    OneAxis,
    /// Strides, offsets and the extents that are [known](crate::Span::known) only at execution will
    /// differ.
    Layouts,
}

/// How a stage's pieces lie to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arrangement {
    /// There is one piece.
    Single,
    /// The pieces are the parts of one tensor.
    Joined(Join),
}

/// Pieces that lie end to end along an axis, each with its padding. On the other axes they all
/// start at 0 and have the same end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Join {
    /// The axis. Where one piece ends on it and the next one starts, there is a *seam*.
    pub axis: AxisId,
    /// The side that has the *whole*, which is the one tensor that all pieces share. On the other
    /// side, each piece has a tensor of its own, which is a *part*.
    pub whole: Side,
}

/// One of the two tensors that a piece's elements move between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// The tensor that they come from.
    Source,
    /// The tensor that they go to.
    Destination,
}

impl Side {
    /// The opposite side.
    pub fn other(self) -> Self {
        match self {
            Self::Source => Self::Destination,
            Self::Destination => Self::Source,
        }
    }
}

impl Arrangement {
    /// The join, if the pieces are joined.
    pub fn join(self) -> Option<Join> {
        match self {
            Self::Joined(join) => Some(join),
            Self::Single => None,
        }
    }

    /// Whether this axis has seams between pieces.
    pub fn has_seams_on(self, axis: AxisId) -> bool {
        self.join().is_some_and(|join| join.axis == axis)
    }
}

impl Stage {
    pub(crate) fn single(piece: Piece) -> Self {
        Self::arranged(Arrangement::Single, vec![piece])
    }

    pub(crate) fn arranged(arrangement: Arrangement, pieces: Vec<Piece>) -> Self {
        Self {
            arrangement,
            pieces,
            lookups: Vec::new(),
            timing: Timing::AfterEarlier,
            variability: Variability::Fixed,
        }
    }

    /// How its pieces lie to each other.
    pub fn arrangement(&self) -> Arrangement {
        self.arrangement
    }

    /// Its pieces, which all do the same kind of work. There is at least one.
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// What its points look up.
    pub fn lookups(&self) -> &[Lookup] {
        &self.lookups
    }

    /// Whether a lookup can give its points different integers, or skip only some of them. That is
    /// so with every [rule](crate::Rule) but that of a slide.
    pub fn has_slices(&self) -> bool {
        self.lookups.iter().any(|lookup| !lookup.is_slide())
    }

    /// How it relates to the stage before it.
    pub fn timing(&self) -> Timing {
        self.timing
    }

    /// How the stages of later plans will differ from it.
    pub fn variability(&self) -> Variability {
        self.variability
    }

    /// How many axes it has.
    pub fn rank(&self) -> usize {
        self.pieces[0].spans.len()
    }

    /// Whether it writes this buffer.
    pub fn writes(&self, buffer: BufferId) -> bool {
        let mut outputs = self.pieces.iter().flat_map(Piece::outputs);
        outputs.any(|output| output.storage == Storage::Buffer(buffer))
    }

    /// The operands of all pieces, and those of the lookups.
    pub(crate) fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        let of_lookups =
            self.lookups.iter_mut().flat_map(|own| [&mut own.integers, &mut own.slice_number]);
        self.pieces.iter_mut().flat_map(Piece::operands_mut).chain(of_lookups)
    }
}
