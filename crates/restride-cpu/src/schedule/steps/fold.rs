//! Computes a program's constant nodes once, so that no box has to.

use restride_common::DataType;
use restride_cpu_kernels::convert::{binary, holds, unary};
use restride_plan::{FloatProgram, Node, NodeId};

/// A simpler program with the same results. Each node that reads only constants becomes a constant.
/// Each selection that compares two constants is replaced by the node that it selects. Nodes that
/// the result does not need are dropped. A program that does not compute in f32 is left as it is.
pub(super) fn folded(program: &FloatProgram) -> FloatProgram {
    if program.number_type != DataType::F32 {
        return program.clone();
    }
    let mut nodes: Vec<Node> = Vec::new();
    // For each node, the one that is read in its place.
    let mut stand_ins: Vec<NodeId> = Vec::new();
    for node in &program.nodes {
        let node = node.with_predecessors(|earlier| stand_ins[earlier]);
        let stand_in = decided(node, &nodes);
        let constant = value(node, &nodes).map(|value| Node::Const(f64::from(value).to_bits()));
        let own = NodeId::push(&mut nodes, constant.unwrap_or(node));
        stand_ins.push(stand_in.unwrap_or(own));
    }

    let mut is_needed = vec![false; nodes.len()];
    is_needed[stand_ins[program.result()]] = true;
    for at in (0..nodes.len()).rev() {
        if is_needed[at] {
            nodes[at].predecessors().into_iter().for_each(|earlier| is_needed[earlier] = true);
        }
    }
    let mut folded = FloatProgram { nodes: Vec::new(), is_rough: Vec::new(), ..program.clone() };
    let mut places: Vec<NodeId> = Vec::new();
    for (at, node) in nodes.into_iter().enumerate() {
        places.push(NodeId::new(folded.nodes.len()));
        if is_needed[at] {
            folded.nodes.push(node.with_predecessors(|earlier| places[earlier]));
            folded.is_rough.push(program.is_rough[at]);
        }
    }
    folded
}

fn constant(node: NodeId, nodes: &[Node]) -> Option<f32> {
    let Node::Const(bits) = nodes[node] else { return None };
    Some(f64::from_bits(bits) as f32)
}

/// The value of a function of constants.
fn value(node: Node, nodes: &[Node]) -> Option<f32> {
    match node {
        Node::Unary(function, x) => Some(unary(function, constant(x, nodes)?)),
        Node::Binary(function, x, y) => {
            Some(binary(function, constant(x, nodes)?, constant(y, nodes)?))
        }
        _ => None,
    }
}

/// What a selection gives, if it compares two constants.
fn decided(node: Node, nodes: &[Node]) -> Option<NodeId> {
    let Node::Select { condition, then, otherwise } = node else { return None };
    let (left, right) = (constant(condition.left, nodes)?, constant(condition.right, nodes)?);
    Some(if holds(condition.test, left, right) { then } else { otherwise })
}
