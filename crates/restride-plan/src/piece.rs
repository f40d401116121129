//! A piece: a box of points, and the tensors in which each point has an element.

use std::sync::Arc;

use restride_common::DataType;

use crate::{BufferId, InputId, Mapping, ScalarId, Work};

/// A box of points that all do the same work.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Piece {
    /// The box's coordinates on each axis.
    pub spans: Vec<Span>,
    /// The operand that the results go to. Its mapping gives offsets to the padding points too.
    pub dst: Operand,
    /// The operands that the work reads. The first is the source, and a fill has none. If a program
    /// reads the destination's old elements, the destination is one of the inputs too. The
    /// destination of a reduce is not, although the reduce combines elements into it.
    pub inputs: Vec<Operand>,
    /// The numbers that the work reads.
    pub scalars: Vec<ScalarId>,
    /// What is done at each point.
    pub work: Arc<Work>,
}

/// A piece's range of coordinates on one axis. A point at or past `end` on any axis is *padding*:
/// it is written as zero bits, and no input is read for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// The first coordinate.
    pub start: i64,
    /// One past the last coordinate that holds data.
    pub end: i64,
    /// One past the last coordinate that is written.
    pub padded_end: i64,
    /// When these bounds become known.
    pub known: Known,
}

/// Whether a kernel may rely on one of a plan's numbers, such as an extent, or must expect other
/// values in later problems. Either way, the plan holds the actual value for the problem that it
/// was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Known {
    /// It is the same in every execution of a primitive, so a kernel may have it built in.
    AtCreation,
    /// Plans with other values will follow, so a kernel should take it as an argument.
    AtExecution,
}

/// A tensor that a piece reads or writes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operand {
    /// What holds its elements.
    pub storage: Storage,
    /// The type of its elements.
    pub data_type: DataType,
    /// Which element each point has.
    pub mapping: Mapping,
}

/// What holds an operand's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    /// One of the plan's buffers.
    Buffer(BufferId),
    /// No memory holds them: the value of each element is its own offset, in 64 bits. With a
    /// row-major mapping, this numbers the points in row-major order.
    Offsets,
}

impl Operand {
    /// The operand whose elements are the offsets of a mapping.
    pub(crate) fn offsets(data_type: DataType, mapping: Mapping) -> Self {
        Self { storage: Storage::Offsets, data_type, mapping }
    }

    /// Its buffer, if it is in one.
    #[inline]
    pub fn buffer(&self) -> Option<BufferId> {
        match self.storage {
            Storage::Buffer(buffer) => Some(buffer),
            Storage::Offsets => None,
        }
    }
}

impl Span {
    /// How many coordinates hold data.
    pub fn data_len(self) -> i64 {
        self.end - self.start
    }

    /// How many coordinates there are, with the padding.
    pub fn padded_len(self) -> i64 {
        self.padded_end - self.start
    }
}

impl Piece {
    /// Its source. A fill has none.
    pub fn src(&self) -> Option<&Operand> {
        self.inputs.first()
    }

    /// The buffer of its destination.
    pub fn dst_buffer(&self) -> BufferId {
        self.dst.buffer().expect("a destination is in a buffer")
    }

    /// How many points it has, with the padding.
    pub fn points(&self) -> i64 {
        self.spans.iter().map(|span| span.padded_len()).product()
    }

    /// Its destination, and then its inputs.
    pub fn operands(&self) -> impl Iterator<Item = &Operand> + Clone {
        std::iter::once(&self.dst).chain(&self.inputs)
    }

    pub(crate) fn operands_mut(&mut self) -> impl Iterator<Item = &mut Operand> {
        std::iter::once(&mut self.dst).chain(&mut self.inputs)
    }

    /// What it writes: its destination, and the inputs that it finds by a
    /// [`Grouping`](crate::Grouping).
    pub fn outputs(&self) -> impl Iterator<Item = &Operand> {
        let found = InputId::each(&self.inputs).filter(|&(input, _)| self.work.finds(input));
        std::iter::once(&self.dst).chain(found.map(|(_, operand)| operand))
    }

    /// Whether its program reads what the destination held, as a sum post-op does.
    pub fn reads_dst(&self) -> bool {
        self.inputs.iter().any(|input| input.storage == self.dst.storage)
    }

    /// The operand that has one element for each group, if the piece has groups. [`Work::Reduce`]
    /// and [`Grouping`](crate::Grouping) say what a group is.
    pub fn per_group(&self) -> Option<&Operand> {
        self.work.per_group(&self.dst, &self.inputs)
    }

    /// The size of its groups on each axis, if it has groups. The first group starts at the
    /// coordinate 0.
    pub fn group_sizes(&self) -> Option<Vec<i64>> {
        let axes = self.per_group()?.mapping.axes.iter().zip(&self.spans);
        let sizes = axes.map(|(map, span)| match map.digits.first() {
            _ if map.is_looked_up || map.lowest_stride() != 0 => 1,
            Some(group) => group.size,
            None => span.padded_end,
        });
        Some(sizes.collect())
    }
}
