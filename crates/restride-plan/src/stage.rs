//! A stage: one pass over some pieces, how those lie to each other, and what they look up.

use crate::{AxisId, BufferId, Operand, Piece, Storage};

/// One pass of a plan. Its points may run in any order, or all at once.
///
/// Its axes are the tensor's dims without those of size 1, and with neighbours merged wherever they
/// are contiguous in every operand. There is at least one.
#[derive(Clone, Debug)]
pub struct Stage {
    pub(crate) arrangement: Arrangement,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) lookups: Vec<Lookup>,
}

/// How a stage's pieces lie to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arrangement {
    /// There is one piece.
    Single,
    /// The pieces are the parts of one tensor.
    Joined(Join),
    /// The pieces have nothing in common but the number of their axes.
    Independent,
}

/// Pieces that lie end to end along an axis, each with its padding. On the other axes they all
/// start at 0 and have the same end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Join {
    /// The axis. Where one piece ends on it and the next one starts, there is a *seam*.
    pub axis: AxisId,
    /// The side on which all pieces have the same tensor. On the other, each has its own.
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

/// An integer that each point reads from a tensor when the stage runs. Operands use it as one more
/// coordinate, through [`Mapping::looked_up`](crate::Mapping::looked_up).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lookup {
    /// The integers, which are s32 or s64.
    pub index: Operand,
    /// The integers must lie in `0..count`. A point whose integer does not is skipped: it reads and
    /// writes nothing.
    pub count: i64,
}

impl Arrangement {
    /// The join, if the pieces are joined.
    pub fn join(self) -> Option<Join> {
        match self {
            Self::Joined(join) => Some(join),
            Self::Single | Self::Independent => None,
        }
    }

    /// Whether this axis has seams between pieces.
    pub fn has_seams_on(self, axis: AxisId) -> bool {
        self.join().is_some_and(|join| join.axis == axis)
    }
}

impl Lookup {
    /// Whether all points read the same integer, so that an engine can read it once.
    pub fn is_uniform(&self) -> bool {
        self.index.mapping.axes.iter().all(|axis| axis.is_constant())
    }
}

impl Stage {
    pub(crate) fn single(piece: Piece) -> Self {
        Self::arranged(Arrangement::Single, vec![piece])
    }

    pub(crate) fn arranged(arrangement: Arrangement, pieces: Vec<Piece>) -> Self {
        Self { arrangement, pieces, lookups: Vec::new() }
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

    /// How many axes it has.
    pub fn rank(&self) -> usize {
        self.pieces[0].spans.len()
    }

    /// Whether it writes this buffer.
    pub fn writes(&self, buffer: BufferId) -> bool {
        let mut outputs = self.pieces.iter().flat_map(Piece::outputs);
        outputs.any(|output| output.storage == Storage::Buffer(buffer))
    }

    /// The operands of all pieces, and the indices of the lookups.
    pub(crate) fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        let indices = self.lookups.iter_mut().map(|lookup| &mut lookup.index);
        self.pieces.iter_mut().flat_map(Piece::operands_mut).chain(indices)
    }
}
