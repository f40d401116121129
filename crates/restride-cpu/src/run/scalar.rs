//! Evaluates a program's nodes for a single point.

use restride_cpu_kernels::convert::{Float, binary, holds, round_randomly, unary};
use restride_plan::{InputId, Node, Piece};
use smallvec::SmallVec;

/// The inputs of one point.
pub(super) trait Inputs<F> {
    /// The point's element of an input, decoded to a number.
    fn number(&self, input: InputId) -> F;
    /// The point's element of an input that is in no memory, and whose elements are their own
    /// offsets.
    fn offset(&self, input: InputId) -> u64;
}

/// Stands in for the inputs when the nodes are constant, and so read none.
pub(super) struct NoInputs;

impl<F> Inputs<F> for NoInputs {
    fn number(&self, _: InputId) -> F {
        unreachable!("a constant reads no input")
    }

    fn offset(&self, _: InputId) -> u64 {
        unreachable!("a constant reads no input")
    }
}

/// The value of the last of a piece's nodes. `scalars` are the plan's.
pub(super) fn evaluate<F: Float>(
    nodes: &[Node],
    piece: &Piece,
    scalars: &[u64],
    inputs: &impl Inputs<F>,
) -> F {
    let mut values = SmallVec::<[F; 32]>::new();
    for &node in nodes {
        values.push(match node {
            Node::Input(input) => inputs.number(input),
            Node::Reduced(_) | Node::Candidate => unreachable!("only a box has a whole group"),
            Node::Scalar(scalar) => F::nearest(f64::from_bits(scalars[piece.scalars[scalar]])),
            Node::Const(bits) => F::nearest(f64::from_bits(bits)),
            Node::Unary(function, x) => unary(function, values[x]),
            Node::Binary(function, x, y) => binary(function, values[x], values[y]),
            Node::Select { condition, then, otherwise } => {
                let is_met = holds(condition.test, values[condition.left], values[condition.right]);
                values[if is_met { then } else { otherwise }]
            }
            Node::RoundRandomly { value, to, seed, counter } => round_randomly(
                values[value],
                to,
                scalars[piece.scalars[seed]],
                inputs.offset(counter),
            ),
        });
    }
    values[values.len() - 1]
}
