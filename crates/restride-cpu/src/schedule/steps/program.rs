//! Turns a program into conversions.
//!
//! A *parameter* is an input or a reduction that has another layout than the results, and usually
//! far fewer values, such as a scale. A node that depends on one parameter alone, such as the
//! scale's reciprocal, gets a conversion of its own over that parameter's values. Its results are
//! then spread over the elements.

use restride_common::DataType;
use restride_common::convert::Mode;
use restride_cpu_kernels::convert::{CHUNK, GRAIN};
use restride_cpu_kernels::moves::{Address, Area};
use restride_plan::{InputId, Node, NodeId, Program, ReductionId};

use super::{Cell, Conversion, Instruction, Op, Slot, Spread, Step, Steps, fuse};
use crate::schedule::image::Image;

/// The images that a program can read.
#[derive(Clone, Copy)]
pub(super) struct Readable<'a> {
    pub(super) inputs: &'a [Image],
    pub(super) reduced: &'a [Image],
}

/// The images that a node's value depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dependence {
    None,
    Input(InputId),
    Reduced(ReductionId),
    Several,
}

impl Dependence {
    fn of_each(nodes: &[Node]) -> Vec<Self> {
        let mut all: Vec<Self> = Vec::with_capacity(nodes.len());
        for &node in nodes {
            let own = match node {
                Node::Input(input) => Self::Input(input),
                Node::Reduced(reduction) => Self::Reduced(reduction),
                Node::RoundRandomly { .. } => Self::Several,
                _ => Self::None,
            };
            all.push(node.operands().into_iter().fold(own, |sum, operand| {
                match (sum, all[operand]) {
                    (Self::None, other) | (other, Self::None) => other,
                    (one, other) if one == other => one,
                    _ => Self::Several,
                }
            }));
        }
        all
    }
}

/// Adds the steps that fill `results` by a program.
pub(super) fn add(
    steps: &mut Steps,
    cell: &Cell<'_>,
    program: &Program,
    readable: Readable<'_>,
    results: &Image,
) {
    let (nodes, number_type, mode) = match program {
        Program::Float(program) => (&program.nodes[..], program.number_type, program.mode),
        Program::Copy | Program::Integer => {
            (&[Node::Input(InputId::SOURCE)][..], DataType::S64, Mode::default())
        }
    };
    let to_odd = matches!(program, Program::Float(program) if program.source_to_odd);
    let context = Context {
        cell,
        nodes,
        dependences: &Dependence::of_each(nodes),
        number_type,
        to_odd,
        readable,
    };
    Builder::new(context, results).finish(steps, NodeId::new(nodes.len() - 1), mode);
}

/// What all conversions of one program share.
#[derive(Clone, Copy)]
struct Context<'a> {
    cell: &'a Cell<'a>,
    nodes: &'a [Node],
    dependences: &'a [Dependence],
    number_type: DataType,
    to_odd: bool,
    readable: Readable<'a>,
}

impl<'a> Context<'a> {
    /// The image that a node depends on, if there is just one.
    fn only_image(self, node: NodeId) -> Option<&'a Image> {
        match self.dependences[node] {
            Dependence::Input(input) => Some(&self.readable.inputs[input]),
            Dependence::Reduced(reduction) => Some(&self.readable.reduced[reduction]),
            Dependence::None | Dependence::Several => None,
        }
    }

    fn is_constant(self, node: NodeId) -> bool {
        self.dependences[node] == Dependence::None
    }

    /// Whether codes of this type already are the numbers that the program computes with, so that
    /// they need no decoding or encoding.
    fn is_native(self, ty: DataType) -> bool {
        ty == self.number_type && cfg!(target_endian = "little")
    }

    /// Copies a constant node to the end of `list`, after copies of all the nodes that it reads.
    fn copy_constant(self, node: NodeId, list: &mut Vec<Node>) -> NodeId {
        let copy = self.nodes[node].with_operands(|operand| self.copy_constant(operand, list));
        NodeId::push(list, copy)
    }
}

/// One conversion in the making.
struct Builder<'a> {
    context: Context<'a>,
    results: &'a Image,
    /// For each node, the slot that has its values, once it has an instruction.
    slots: Vec<Option<Slot>>,
    conversion: Conversion,
}

impl<'a> Builder<'a> {
    fn new(context: Context<'a>, results: &'a Image) -> Self {
        let conversion = Conversion {
            piece: context.cell.piece_index,
            number_type: context.number_type,
            len: results.len,
            source_reach: 0,
            once: Vec::new(),
            per_chunk: Vec::new(),
        };
        Self { context, results, slots: vec![None; context.nodes.len()], conversion }
    }

    /// Adds the conversion whose results are a node's values.
    fn finish(mut self, steps: &mut Steps, node: NodeId, mode: Mode) {
        let (values, ty, result) =
            (self.values(steps, node), self.results.data_type, Slot::of(self.results));
        match self.conversion.per_chunk.last_mut() {
            Some(last) if last.result == values && self.context.is_native(ty) => {
                last.result = result
            }
            _ => self
                .conversion
                .per_chunk
                .push(Instruction { op: Op::Encode(ty, mode, values), result }),
        }
        steps.list.push(Step::Convert(fuse::fused(self.conversion, steps.simd)));
    }

    /// The slot that has a node's values. This adds the instructions that compute them, unless it
    /// has done so before.
    fn values(&mut self, steps: &mut Steps, node: NodeId) -> Slot {
        if let Some(slot) = self.slots[node] {
            return slot;
        }
        let op = if self.context.is_constant(node) {
            let mut nodes = Vec::new();
            self.context.copy_constant(node, &mut nodes);
            Op::Fill(nodes)
        } else if let Some(spread) = self.parameter(steps, node) {
            Op::Spread(spread)
        } else {
            match self.op(steps, node) {
                Op::Decode(ty, codes) if self.context.is_native(ty) => return codes,
                op => op,
            }
        };
        // A processor makes a load wait for a recent store to the same offset in another page. So
        // each temporary array is half a chunk longer than it needs to be, which gives neighbouring
        // arrays different offsets in their pages.
        let len = self.results.len.min(CHUNK + CHUNK / 2 - GRAIN);
        let address = Address::in_workspace(steps.reserve(len, self.context.number_type));
        let Conversion { once, per_chunk, .. } = &mut self.conversion;
        let (list, result) = (
            if matches!(op, Op::Fill(_)) { once } else { per_chunk },
            Slot { address, advance: 0 },
        );
        list.push(Instruction { op, result });
        *self.slots[node].insert(result)
    }

    /// Computes a node that depends on one parameter alone. This adds a conversion over the
    /// parameter's image, and gives the spread of its results. For any other node it gives None.
    fn parameter(&self, steps: &mut Steps, node: NodeId) -> Option<Spread> {
        let image =
            self.context.only_image(node).filter(|image| image.strides != self.results.strides)?;
        let values = steps.reserve_like(image, self.context.number_type);
        Builder::new(self.context, &values).finish(steps, node, Mode::default());
        Some(Spread::new(steps, self.context.cell, &values, self.results))
    }

    /// The operation for a node that is neither constant nor computed from one parameter alone.
    fn op(&mut self, steps: &mut Steps, node: NodeId) -> Op {
        let Context { nodes, readable, .. } = self.context;
        match nodes[node] {
            Node::Input(input) => self.decode(&readable.inputs[input]),
            Node::Reduced(reduction) => self.decode(&readable.reduced[reduction]),
            Node::Unary(function, x) => Op::Unary(function, self.values(steps, x)),
            Node::Binary(function, x, y) if self.context.is_constant(y) => {
                let constant =
                    Spread::uniform(self.values(steps, y).address.offset, self.results.len);
                Op::WithParameter(function, self.values(steps, x), constant)
            }
            Node::Binary(function, x, y) => match self.parameter(steps, y) {
                Some(spread) => Op::WithParameter(function, self.values(steps, x), spread),
                None => Op::Binary(function, [x, y].map(|operand| self.values(steps, operand))),
            },
            Node::Select { condition, then, otherwise } => {
                let operands = [condition.left, condition.right, then, otherwise];
                Op::Select(condition.test, operands.map(|operand| self.values(steps, operand)))
            }
            Node::RoundRandomly { value, to, seed, counter } => {
                let counters = Slot::of(&readable.inputs[counter]);
                Op::RoundRandomly { values: self.values(steps, value), to, seed, counters }
            }
            Node::Scalar(_) | Node::Const(_) => unreachable!("they are constant"),
        }
    }

    fn decode(&mut self, image: &Image) -> Op {
        let (ty, codes) = (image.data_type, Slot::of(image));
        if image.address.area == Area::Source {
            // Codes that need no decoding are read by the arithmetic itself, and arithmetic with a
            // parameter may read up to `GRAIN` elements past the last.
            let reads_more = self.context.is_native(ty) && self.context.readable.inputs.len() > 1;
            let len = image.len.next_multiple_of(GRAIN) + if reads_more { GRAIN } else { 0 };
            self.conversion.source_reach = len * image.element_bytes();
        }
        if self.context.to_odd { Op::DecodeToOdd(ty, codes) } else { Op::Decode(ty, codes) }
    }
}
