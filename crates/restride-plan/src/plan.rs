//! The plan: pieces over shared axes, and the arguments that they read and write.

use std::fmt;
use std::sync::Arc;

use restride_common::{DataType, MemoryDesc};

use crate::{Mapping, Position, Program, Search};

/// A validated problem, reduced to what an engine needs. An empty tensor has no pieces.
///
/// Its axes are the tensor's dims without those of size 1, and with neighbours merged wherever
/// they are contiguous in every operand. There is at least one.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) primitive: Primitive,
    pub(crate) pieces: Vec<Piece>,
    pub(crate) join_axis: Option<usize>,
    pub(crate) join_dim: Option<usize>,
    pub(crate) position: Option<Position>,
    pub(crate) buffers: Vec<BufferArg>,
    pub(crate) scalars: Vec<ScalarArg>,
}

impl Plan {
    /// The kind of problem that this came from.
    pub fn primitive(&self) -> Primitive {
        self.primitive
    }

    /// One piece for a reorder, and one for each part of a concat or a split that is not empty.
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// The axis along which the pieces lie end to end, padding included, if there are several.
    /// On the other axes they all start at 0 and have the same end.
    pub fn join_axis(&self) -> Option<usize> {
        self.join_axis
    }

    /// The tensors' dim along which a concat joins or a split cuts.
    pub fn join_dim(&self) -> Option<usize> {
        self.join_dim
    }

    /// The position of its sliding destinations, if it has any.
    #[doc(hidden)]
    pub fn position(&self) -> Option<Position> {
        self.position
    }

    /// The buffers that a run needs, sources first and then destinations.
    pub fn buffers(&self) -> &[BufferArg] {
        &self.buffers
    }

    /// Whether a run writes a buffer with this role.
    pub fn writes(&self, role: Role) -> bool {
        self.buffers.iter().any(|arg| arg.role == role && arg.is_written)
    }

    /// The numbers that a run needs.
    pub fn scalars(&self) -> &[ScalarArg] {
        &self.scalars
    }
}

/// A kind of problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Primitive {
    /// One source and one destination.
    Reorder,
    /// Several sources, one destination.
    Concat,
    /// One source, several destinations.
    Split,
    /// A reorder that finds its destination's scales, or one stage of that.
    Quantize,
}

/// A box of points, each of which becomes one element of a destination.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Piece {
    /// The box, per axis.
    pub spans: Vec<Span>,
    /// Where the elements go. It maps the padding too.
    pub dst: Operand,
    /// What the program reads: the source first. The old destination of a sum is one of these.
    pub inputs: Vec<Operand>,
    /// The numbers that the program reads, as positions in [`Plan::scalars`].
    #[doc(hidden)]
    pub scalars: Vec<usize>,
    /// Each point's row-major index in the tensor, if the program rounds stochastically.
    #[doc(hidden)]
    pub logical_index: Option<Mapping>,
    /// An offset in the destination that belongs to no element but is zeroed all the same, by
    /// whichever piece writes the low nibble of that byte.
    #[doc(hidden)]
    pub spare_nibble: Option<i64>,
    /// What each element goes through.
    #[doc(hidden)]
    pub program: Arc<Program>,
    /// The inputs that are not read but found in the source, and stored.
    #[doc(hidden)]
    pub search: Option<Search>,
}

impl Piece {
    /// The destination's mapping, then the inputs', then the logical index if there is one.
    #[doc(hidden)]
    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        let operands = std::iter::once(&self.dst).chain(&self.inputs);
        operands.map(|operand| &operand.mapping).chain(&self.logical_index)
    }

    pub(crate) fn mappings_mut(&mut self) -> impl Iterator<Item = &mut Mapping> {
        let operands = std::iter::once(&mut self.dst).chain(&mut self.inputs);
        operands.map(|operand| &mut operand.mapping).chain(&mut self.logical_index)
    }
}

/// A piece's indices on one axis. A point at or past `end` on any axis is written as zero bits,
/// and no input is read for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    /// The first index.
    pub start: i64,
    /// One past the last index that holds data.
    pub end: i64,
    /// One past the last index that is written.
    pub padded_end: i64,
}

/// A tensor that a piece reads or writes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Operand {
    /// Its position in [`Plan::buffers`].
    pub buffer: usize,
    /// The type of its elements.
    pub data_type: DataType,
    /// Where they are.
    pub mapping: Mapping,
}

/// What an argument is for. A number says which input, output or post-op it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "they have the names of the attributes")]
pub enum Role {
    Src(usize),
    Dst(usize),
    SrcScale(usize),
    DstScale(usize),
    SrcGlobalScale,
    DstGlobalScale,
    SrcZeroPoint,
    DstZeroPoint,
    /// The tensor of a binary, select or prelu post-op.
    Operand(usize),
    /// The condition of a select post-op.
    Condition(usize),
    Seed,
    /// Where the sliding destinations are.
    Position,
    /// What one stage of a quantize leaves for another.
    Scratch(usize),
}

impl Role {
    /// The argument's name in messages: `src` in a reorder, `src 2` in a concat.
    pub fn name(self, primitive: Primitive) -> String {
        let side = |name: &str, index: usize, numbered: Primitive| {
            if primitive == numbered { format!("{name} {index}") } else { name.to_owned() }
        };
        match self {
            Self::Src(index) => side("src", index, Primitive::Concat),
            Self::Dst(index) => side("dst", index, Primitive::Split),
            Self::SrcScale(index) => Self::Src(index).name(primitive) + " scale",
            Self::DstScale(index) => Self::Dst(index).name(primitive) + " scale",
            Self::SrcGlobalScale => "src global scale".into(),
            Self::DstGlobalScale => "dst global scale".into(),
            Self::SrcZeroPoint => "src zero point".into(),
            Self::DstZeroPoint => "dst zero point".into(),
            Self::Operand(index) => format!("post-op {index} operand"),
            Self::Condition(index) => format!("post-op {index} condition"),
            Self::Seed => "seed".into(),
            Self::Position => "position".into(),
            Self::Scratch(index) => format!("scratch {index}"),
        }
    }
}

/// A buffer that a run needs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BufferArg {
    /// What it is for.
    pub role: Role,
    /// Whether it is written, as a destination is.
    pub is_written: bool,
    /// What it holds. Nothing outside its `byte_range` is accessed.
    pub desc: MemoryDesc,
    /// How many elements its operands move for each step of [`Plan::position`].
    #[doc(hidden)]
    pub step: i64,
}

impl BufferArg {
    pub(crate) fn new(role: Role, desc: MemoryDesc) -> Self {
        Self { role, is_written: matches!(role, Role::Dst(_)), desc, step: 0 }
    }
}

/// A number that a run needs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ScalarArg {
    /// What it is for.
    pub role: Role,
    /// The value given at creation: the seed, or else the bits of an f64.
    pub bits: u64,
}

impl fmt::Display for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reorder => "reorder",
            Self::Concat => "concat",
            Self::Split => "split",
            Self::Quantize => "quantize",
        })
    }
}
