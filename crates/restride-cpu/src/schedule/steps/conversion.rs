//! A *conversion* runs a program over an image: a chunk of its elements at a time, and on each
//! chunk one instruction at a time. A *chunk* is up to [`CHUNK`] elements, and an *instruction* is
//! one operation on all of them.

use restride_common::DataType;
use restride_common::convert::Mode;
use restride_cpu_kernels::convert::{CHUNK, Curve};
use restride_cpu_kernels::moves::Address;
use restride_plan::{BinaryFn, Node, PieceScalarId, Test, UnaryFn};

use super::{Indices, Spread};
use crate::schedule::image::Image;

#[derive(Debug)]
pub(crate) struct Conversion {
    /// The position in the stage of the piece whose scalars it reads.
    pub(crate) piece: usize,
    /// What it computes in: f32, f64, or s64 for integers that are only saturated.
    pub(crate) number_type: DataType,
    /// How many elements it converts, with the gaps between them.
    pub(crate) len: usize,
    /// How many bytes it may read of a source that is not loaded.
    pub(crate) source_reach: usize,
    /// The instructions whose results are the same for all chunks, so that they run only once.
    pub(crate) once: Vec<Instruction>,
    pub(crate) per_chunk: Vec<Instruction>,
}

#[derive(Debug)]
pub(crate) struct Instruction {
    pub(crate) op: Op,
    pub(crate) result: Slot,
}

/// A *slot* is an array that an instruction reads or writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Slot {
    pub(crate) address: Address,
    /// A chunk that starts at element `n` lies `n * advance` bytes after the address. In an image
    /// this is the size of an element. In a temporary array it is 0, since that holds only the
    /// current chunk.
    pub(crate) advance: usize,
}

/// What an instruction does to each element of a chunk.
#[derive(Debug)]
pub(crate) enum Op {
    /// Turns codes of this type into numbers.
    Decode(DataType, Slot),
    /// Decodes integers, and [rounds to odd](restride_common::convert::round_integer_to_odd) those
    /// that the numbers cannot hold exactly, so that encoding them does not round twice.
    DecodeToOdd(DataType, Slot),
    /// Turns numbers into codes of this type.
    Encode(DataType, Mode, Slot),
    /// Gives all elements the value of the last of these nodes, which read no input.
    Fill(Vec<Node>),
    /// Gives each element its value of a [parameter](super::program), such as its scale.
    Spread(Spread),
    /// A function of each number and its value of a parameter.
    WithParameter(BinaryFn, Slot, Spread),
    Unary(UnaryFn, Slot),
    Binary(BinaryFn, [Slot; 2]),
    /// The third number if the test holds between the first two, and else the fourth.
    Select(Test, [Slot; 4]),
    /// Computes the [gate](restride_cpu_kernels::convert::Gating) of `factor` times each argument.
    /// If there are `passing` numbers, it multiplies each gate by one of them.
    Gate {
        curve: Curve,
        factor: f32,
        arguments: Slot,
        passing: Option<Slot>,
    },
    /// Gives each element the 32 random bits, called its *random word*, that follow from its
    /// [index](Indices) and this seed.
    Draw(Box<Indices>, PieceScalarId),
    /// Rounds each number stochastically to a value that the type `to` can hold.
    RoundRandomly {
        values: Slot,
        to: DataType,
        words: Slot,
    },
}

impl Slot {
    pub(super) fn of(image: &Image) -> Self {
        Self { address: image.address, advance: image.element_bytes() }
    }
}

impl Op {
    /// About how many units of work it is for one chunk.
    pub(crate) fn work(&self) -> usize {
        match self {
            Self::Decode(ty, _) | Self::Encode(ty, ..) if ty.is_float() && ty.bits() <= 8 => 3,
            Self::Encode(..) => 2,
            Self::Unary(function, _) if function.is_transcendental() => 4,
            Self::Gate { .. } | Self::Draw(..) | Self::RoundRandomly { .. } => 4,
            _ => 1,
        }
    }
}

impl Conversion {
    pub(super) fn work(&self) -> usize {
        self.len.div_ceil(CHUNK) * self.per_chunk.iter().map(|own| own.op.work()).sum::<usize>()
    }
}
