//! Recognizes the nodes that make up an activation's [gate](restride_cpu_kernels::convert::Gating),
//! so that one instruction can compute them all.

use restride_cpu_kernels::convert::Curve;
use restride_plan::{BinaryFn, Node, NodeId, UnaryFn};

/// What a gate computes from which nodes.
pub(super) struct Gate {
    pub(super) curve: Curve,
    pub(super) factor: f32,
    pub(super) argument: NodeId,
    pub(super) passing: Option<NodeId>,
}

impl Gate {
    /// None unless the node is a gate, or the product of another node and a gate.
    pub(super) fn of(nodes: &[Node], node: NodeId) -> Option<Self> {
        let (passing, gate) = match nodes[node] {
            Node::Binary(BinaryFn::Mul, passing, gate) => (Some(passing), gate),
            _ => (None, node),
        };
        // The next three closures each give a node's first operand, or None if the node does not
        // apply the given function. The last two also need a constant as the second operand.
        let unary = |node: NodeId, function: UnaryFn| match nodes[node] {
            Node::Unary(own, x) if own == function => Some(x),
            _ => None,
        };
        let any_constant = |node: NodeId, function: BinaryFn| match nodes[node] {
            Node::Binary(own, x, y) if own == function => match nodes[y] {
                Node::Const(bits) => Some((x, f64::from_bits(bits))),
                _ => None,
            },
            _ => None,
        };
        let constant = |node: NodeId, function: BinaryFn, value: f64| {
            any_constant(node, function).and_then(|(x, own)| (own == value).then_some(x))
        };
        let (curve, scaled) = match unary(gate, UnaryFn::Reciprocal) {
            Some(sum) => {
                (Curve::Logistic, unary(constant(sum, BinaryFn::Add, 1.0)?, UnaryFn::Exp2)?)
            }
            None => {
                let half = constant(gate, BinaryFn::Add, 0.5)?;
                (Curve::Normal, unary(constant(half, BinaryFn::Mul, 0.5)?, UnaryFn::Erf)?)
            }
        };
        let (argument, factor) = any_constant(scaled, BinaryFn::Mul)?;
        Some(Self { curve, factor: factor as f32, argument, passing })
    }
}
