//! The element-wise program: what happens to a value between its source and its destination.
//!
//! A program is a list of [`Node`]s, each of which is one elementary operation. Every engine
//! computes the same nodes, which is what makes their bits agree.

use restride_common::DataType;
use restride_common::convert::Mode;
use restride_common::function::{BinaryFn, Test, UnaryFn};

use crate::{InputId, NodeId, PieceScalarId, ReductionId};

/// How an element is computed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Program {
    /// It has the source's bits.
    Copy,
    /// It is the source's integer, saturated to the destination's range.
    Integer,
    /// It comes from floating-point arithmetic.
    Float(FloatProgram),
}

/// Floating-point nodes, and then a conversion to the result's type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FloatProgram {
    /// The type of every node: f32 or f64.
    pub number_type: DataType,
    /// Whether the source is an integer that is rounded to odd as it is read. Such a program reads
    /// nothing else.
    ///
    /// *Rounding to odd* drops the bits that do not fit, and sets the lowest remaining bit if any
    /// of them was set. The conversion to the destination's type then gives the same result as a
    /// single rounding of the integer would.
    pub source_to_odd: bool,
    /// The nodes. Each reads only earlier ones, and the last one is the result.
    pub nodes: Vec<Node>,
    /// For each node, whether it is *rough*: it is a step in the formula of a post-op such as GELU,
    /// whose result only has to stay within a tolerance. An engine may fuse rough nodes, and may
    /// estimate a rough reciprocal. A post-op that needs no such formula is not marked. Tanh, for
    /// example, is a single node.
    pub is_rough: Vec<bool>,
    /// How the result is converted to its type.
    pub mode: Mode,
}

impl FloatProgram {
    /// The node that gives the result.
    pub fn result(&self) -> NodeId {
        NodeId::new(self.nodes.len() - 1)
    }

    /// Cuts the program in two after the node `last`. The later nodes may read `last`, but no node
    /// before it. The second program reads the first one's result as its source.
    pub(crate) fn split_after(&self, last: NodeId) -> [Self; 2] {
        let (mut first, mut second) = (self.clone(), self.clone());
        first.nodes.truncate(last.index() + 1);
        first.is_rough.truncate(last.index() + 1);
        first.mode = Mode::default();

        second.nodes.drain(..last.index());
        second.is_rough.drain(..last.index());
        second.nodes[0] = Node::Input(InputId::SOURCE);
        for node in &mut second.nodes {
            *node = node.with_predecessors(|earlier| NodeId::new(earlier.index() - last.index()));
        }
        [first, second]
    }

    /// The same program, with a constant in the place of [`Node::Candidate`].
    pub fn for_candidate(&self, number: usize) -> Self {
        let mut program = self.clone();
        for node in program.nodes.iter_mut().filter(|node| **node == Node::Candidate) {
            *node = Node::Const((number as f64).to_bits());
        }
        program
    }

    /// Whether a conversion to or from this type computes in f64.
    pub fn needs_double(ty: DataType) -> bool {
        matches!(ty, DataType::F64 | DataType::U32 | DataType::S64 | DataType::U64)
    }

    /// Whether a conversion without arithmetic could round twice: first to the f32 or f64 that it
    /// computes in, and again to the destination's type.
    ///
    /// Only the listed pairs can. In any other pair, the source fits the intermediate float
    /// exactly, or the destination is that float, or the destination overflows long before that
    /// float loses a bit. A conversion to e8m0 is defined as taking the exponent of the nearest
    /// f32. So it can round twice from the same sources as a conversion to f32 can.
    pub(crate) fn could_round_twice(from: DataType, to: DataType) -> bool {
        use DataType::{Bf16, E8m0, F32, S32, S64, U64};
        matches!((from, to), (S32, Bf16) | (S64 | U64, F32 | Bf16 | E8m0))
    }
}

/// One node of a float program. Arithmetic rounds to nearest even.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    /// The point's element of an input.
    Input(InputId),
    /// The result of a reduction over the point's group.
    Reduced(ReductionId),
    /// The number of the [candidate](crate::Trials) that is being tried, or that has won.
    Candidate,
    /// One of the piece's scalars, which holds the bits of an f64.
    Scalar(PieceScalarId),
    /// The f64 with these bits.
    Const(u64),
    /// A function of one node.
    Unary(UnaryFn, NodeId),
    /// A function of two nodes.
    Binary(BinaryFn, NodeId, NodeId),
    /// One of two nodes.
    Select {
        /// What decides between them.
        condition: Comparison,
        /// The result if the condition holds.
        then: NodeId,
        /// The result if it does not.
        otherwise: NodeId,
    },
    /// Rounds a value stochastically: it becomes the next lower or the next higher number of a
    /// type, with the odds that make the expected result equal to the value.
    RoundRandomly {
        /// The value.
        value: NodeId,
        /// The type.
        to: DataType,
        /// The key of the random generator.
        seed: PieceScalarId,
        /// The input that says which of the generator's numbers each point uses. Its storage is
        /// [`Storage::Offsets`](crate::Storage::Offsets).
        counter: InputId,
    },
}

/// Whether `left test right` holds, as in `left < right`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the line above names each field")]
pub struct Comparison {
    pub left: NodeId,
    pub test: Test,
    pub right: NodeId,
}

impl Node {
    /// Its *predecessors*: the earlier nodes that it reads.
    pub fn predecessors(self) -> Vec<NodeId> {
        match self {
            Self::Input(_)
            | Self::Reduced(_)
            | Self::Candidate
            | Self::Scalar(_)
            | Self::Const(_) => Vec::new(),
            Self::Unary(_, x) | Self::RoundRandomly { value: x, .. } => vec![x],
            Self::Binary(_, x, y) => vec![x, y],
            Self::Select { condition, then, otherwise } => {
                vec![condition.left, condition.right, then, otherwise]
            }
        }
    }

    /// The same node, with each of the earlier nodes that it reads replaced.
    pub fn with_predecessors(mut self, mut replace: impl FnMut(NodeId) -> NodeId) -> Self {
        let operands = match &mut self {
            Self::Input(_)
            | Self::Reduced(_)
            | Self::Candidate
            | Self::Scalar(_)
            | Self::Const(_) => Vec::new(),
            Self::Unary(_, x) | Self::RoundRandomly { value: x, .. } => vec![x],
            Self::Binary(_, x, y) => vec![x, y],
            Self::Select { condition, then, otherwise } => {
                vec![&mut condition.left, &mut condition.right, then, otherwise]
            }
        };
        operands.into_iter().for_each(|earlier| *earlier = replace(*earlier));
        self
    }
}
