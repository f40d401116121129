//! Turns a program into conversions. Each *node* of a program is one operation, which reads the
//! values of earlier nodes.
//!
//! A *parameter* is an input or a reduction that has another layout than the results, and usually
//! far fewer values, such as a scale. A node that depends on one parameter alone, such as the
//! scale's reciprocal, gets a conversion of its own over that parameter's values. Its results are
//! then spread over the elements.

use restride_common::DataType;
use restride_common::convert::Mode;
use restride_cpu_kernels::convert::{CHUNK, GRAIN};
use restride_cpu_kernels::moves::{Address, Area};
use restride_plan::{BinaryFn, FloatProgram, InputId, Node, NodeId, Piece, Program, ReductionId};

use super::gate::Gate;
use super::{Cell, Conversion, Indices, Instruction, Op, Slot, Spread, Step, Steps};
use crate::schedule::image::Image;

/// The images that a program can read.
#[derive(Clone, Copy)]
pub(super) struct Readable<'a> {
    pub(super) inputs: &'a [Image],
    pub(super) reduced: &'a [Image],
    /// The candidate that has won each group's search.
    pub(super) winners: Option<&'a Image>,
}

impl<'a> Readable<'a> {
    /// Only the inputs, for a program that runs once for each point and not once for each group.
    pub(super) fn of(inputs: &'a [Image]) -> Self {
        Self { inputs, reduced: &[], winners: None }
    }
}

/// The images that a node's value depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dependence {
    None,
    Input(InputId),
    Reduced(ReductionId),
    Winners,
    Several,
}

impl Dependence {
    /// What each node depends on. If a node reads an image and also an input that has one value for
    /// all points, such as a global scale, it counts as depending on that image alone.
    fn of_each(piece: &Piece, nodes: &[Node]) -> Vec<Self> {
        let is_single = |own: Self| match own {
            Self::Input(input) => {
                input != InputId::SOURCE
                    && piece.inputs[input]
                        .mapping
                        .axes
                        .iter()
                        .all(|axis| axis.is_constant() && !axis.is_looked_up)
            }
            _ => false,
        };
        let mut all: Vec<Self> = Vec::with_capacity(nodes.len());
        for &node in nodes {
            let own = match node {
                Node::Input(input) => Self::Input(input),
                Node::Reduced(reduction) => Self::Reduced(reduction),
                Node::Candidate => Self::Winners,
                Node::RoundRandomly { .. } => Self::Several,
                _ => Self::None,
            };
            all.push(node.predecessors().into_iter().fold(own, |sum, earlier| {
                match (sum, all[earlier]) {
                    (Self::None, other) | (other, Self::None) => other,
                    (one, other) if one == other => one,
                    (one, other) if is_single(other) => one,
                    (one, other) if is_single(one) => other,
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
            // An f32 holds narrow integers exactly, and a vector holds twice as many f32s as s64s.
            let is_narrow = readable.inputs[InputId::SOURCE].data_type.bits() <= 16;
            let number_type = if is_narrow && results.data_type.bits() <= 16 {
                DataType::F32
            } else {
                DataType::S64
            };
            (&[Node::Input(InputId::SOURCE)][..], number_type, Mode::default())
        }
    };
    let to_odd = matches!(program, Program::Float(program) if program.source_to_odd);
    let context = Context {
        cell,
        nodes,
        dependences: &Dependence::of_each(cell.piece, nodes),
        number_type,
        to_odd,
        readable,
    };
    Builder::new(context, results).finish(steps, NodeId::new(nodes.len() - 1), mode);
}

/// Whether a node is constant, or depends only on one input that is not the source.
pub(super) fn is_parameter(piece: &Piece, nodes: &[Node], node: NodeId) -> bool {
    match Dependence::of_each(piece, nodes)[node] {
        Dependence::None => true,
        Dependence::Input(input) => input != InputId::SOURCE,
        Dependence::Reduced(_) | Dependence::Winners | Dependence::Several => false,
    }
}

/// Adds the steps that compute a node which [is a parameter](is_parameter), and spreads its values
/// over a layout.
pub(super) fn spread(
    steps: &mut Steps,
    cell: &Cell<'_>,
    program: &FloatProgram,
    readable: Readable<'_>,
    node: NodeId,
    layout: &Image,
) -> Spread {
    let FloatProgram { nodes, number_type, .. } = program;
    let dependences = &Dependence::of_each(cell.piece, nodes);
    let context =
        Context { cell, nodes, dependences, number_type: *number_type, to_odd: false, readable };
    let one_for_all =
        Image { strides: layout.strides.iter().map(|_| 0).collect(), len: 1, ..layout.clone() };
    context.spread(steps, node, context.only_image(node).unwrap_or(&one_for_all), layout)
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
            Dependence::Winners => self.readable.winners,
            Dependence::None | Dependence::Several => None,
        }
    }

    /// Adds the conversion that computes a node's values in the layout of `image`, and spreads
    /// those over `layout`.
    fn spread(self, steps: &mut Steps, node: NodeId, image: &Image, layout: &Image) -> Spread {
        let values = steps.reserve_like(image, self.number_type);
        Builder::new(self, &values).finish(steps, node, Mode::default());
        Spread::new(steps, self.cell, &values, layout)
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
        let copy = self.nodes[node].with_predecessors(|earlier| self.copy_constant(earlier, list));
        NodeId::push(list, copy)
    }
}

/// One conversion in the making.
struct Builder<'a> {
    context: Context<'a>,
    results: &'a Image,
    /// For each node, the slot that has its values, once it has an instruction.
    slots: Vec<Option<Slot>>,
    /// For each node, how many nodes that read it have no instruction yet.
    readers_left: Vec<usize>,
    /// The temporary arrays that no later instruction reads. Using them again keeps all arrays of a
    /// chunk in the fastest cache.
    free: Vec<Slot>,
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
        let mut readers_left = vec![0; context.nodes.len()];
        context
            .nodes
            .iter()
            .flat_map(|node| node.predecessors())
            .for_each(|earlier| readers_left[earlier] += 1);
        Self {
            context,
            results,
            slots: vec![None; context.nodes.len()],
            readers_left,
            free: Vec::new(),
            conversion,
        }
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
        steps.list.push(Step::Convert(self.conversion));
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
        let result = self.add_instruction(steps, op);
        for earlier in self.context.nodes[node].predecessors() {
            self.readers_left[earlier] -= 1;
            if self.readers_left[earlier] == 0 && !self.context.is_constant(earlier) {
                self.free.extend(self.slots[earlier]);
            }
        }
        *self.slots[node].insert(result)
    }

    /// Adds an instruction whose results go to a temporary array, and gives the slot of that array.
    fn add_instruction(&mut self, steps: &mut Steps, op: Op) -> Slot {
        // A processor makes a load wait for a recent store to the same offset in another page. So
        // the temporary arrays of a long conversion are half a chunk longer than they need to be,
        // which gives neighbouring arrays different offsets in their pages.
        let len = self.results.len.min(CHUNK + CHUNK / 2 - GRAIN);
        let mut fresh = || Slot {
            address: Address::in_workspace(steps.reserve(len, self.context.number_type)),
            advance: 0,
        };
        let (list, result) = match op {
            Op::Fill(_) => (&mut self.conversion.once, fresh()),
            _ => (&mut self.conversion.per_chunk, self.free.pop().unwrap_or_else(fresh)),
        };
        list.push(Instruction { op, result });
        result
    }

    /// Computes a node that depends on one parameter alone. This adds a conversion over the
    /// parameter's image, and gives the spread of its results. For any other node it gives None.
    fn parameter(&self, steps: &mut Steps, node: NodeId) -> Option<Spread> {
        let image =
            self.context.only_image(node).filter(|image| image.strides != self.results.strides)?;
        Some(self.context.spread(steps, node, image, self.results))
    }

    /// The operation for a node that is neither constant nor computed from one parameter alone.
    fn op(&mut self, steps: &mut Steps, node: NodeId) -> Op {
        let Context { cell, nodes, readable, number_type, .. } = self.context;
        if let Some(Gate { curve, factor, argument, passing }) =
            Gate::of(nodes, node).filter(|_| number_type == DataType::F32)
        {
            let (arguments, passing) =
                (self.values(steps, argument), passing.map(|own| self.values(steps, own)));
            return Op::Gate { curve, factor, arguments, passing };
        }
        match nodes[node] {
            Node::Input(input) => self.decode(&readable.inputs[input]),
            Node::Reduced(reduction) => self.decode(&readable.reduced[reduction]),
            Node::Candidate => self.decode(readable.winners.expect("the search has ended")),
            Node::Unary(function, x) => Op::Unary(function, self.values(steps, x)),
            // A power is so slow that nothing is gained by treating its exponent as a parameter.
            Node::Binary(BinaryFn::Pow, x, y) => {
                Op::Binary(BinaryFn::Pow, [x, y].map(|earlier| self.values(steps, earlier)))
            }
            Node::Binary(function, x, y) if self.context.is_constant(y) => {
                let constant =
                    Spread::uniform(self.values(steps, y).address.offset, self.results.len);
                Op::WithParameter(function, self.values(steps, x), constant)
            }
            Node::Binary(function, x, y) => match self.parameter(steps, y) {
                Some(spread) => Op::WithParameter(function, self.values(steps, x), spread),
                None => Op::Binary(function, [x, y].map(|earlier| self.values(steps, earlier))),
            },
            Node::Select { condition, then, otherwise } => {
                let operands = [condition.left, condition.right, then, otherwise];
                Op::Select(condition.test, operands.map(|earlier| self.values(steps, earlier)))
            }
            Node::RoundRandomly { value, to, seed, .. } => {
                let end = cell.indices.as_ref().expect("it has an input of indices");
                let indices = Box::new(Indices::new(&cell.loops, end, self.results));
                let words = self.add_instruction(steps, Op::Draw(indices, seed));
                Op::RoundRandomly { values: self.values(steps, value), to, words }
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
