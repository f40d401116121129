//! Turns a piece's program into conversions. What depends on one parameter alone, such as a scale's
//! reciprocal, is computed on that parameter's few elements first.

use std::sync::Arc;

use restride_common::DataType;
use restride_common::convert::Mode;
use restride_plan::{Node, Piece, Program};

use super::number::mode;
use super::spread::Spread;
use super::{CHUNK, Conversion, GRAIN, Op, Place};
use crate::layout::{Array, element_bytes};
use crate::recipe::Recipe;

/// The inputs that a step depends on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reads {
    Nothing,
    One(usize),
    Several,
}

/// Adds the steps that compute `result` with one of the piece's programs. After the piece's inputs
/// come its logical indices, in the result's order, or else measures, in the source's type.
pub(crate) fn convert(
    recipe: &mut Recipe<'_>,
    (piece, program): (&Piece, &Arc<Program>),
    inputs: &[Array],
    (result, ty): (&Array, DataType),
) {
    let (nodes, number) = match &**program {
        Program::Float(program) => {
            (&program.nodes[..], if program.double { DataType::F64 } else { DataType::F32 })
        }
        _ => (&[Node::Input(0)][..], DataType::S64),
    };
    let mut reads = Vec::new();
    for node in nodes {
        let own = if let Node::Input(input) = *node { Reads::One(input) } else { Reads::Nothing };
        reads.push(operands(*node).into_iter().fold(own, |all, at| match (all, reads[at]) {
            (x, y) if x == y => x,
            (Reads::Nothing, other) | (other, Reads::Nothing) => other,
            _ => Reads::Several,
        }));
    }
    let mut builder =
        Builder::new(&Source { piece, program, nodes, number, reads: &reads, inputs }, result);
    let (mut value, mut how) = (builder.value(recipe, nodes.len() - 1), Mode::default());
    if let Program::Float(program) = &**program {
        how = mode(program);
        if let Some((seed, indices)) = program.seed.zip(inputs.last()) {
            value =
                builder.push(recipe, Op::Round(piece.scalars[seed], [value, Place::of(indices)]));
        }
    }
    builder.finish(recipe, value, ty, how);
}

fn operands(node: Node) -> Vec<usize> {
    match node {
        Node::Input(_) | Node::Scalar(_) | Node::Const(_) => vec![],
        Node::Unary(_, x) => vec![x],
        Node::Binary(_, x, y) => vec![x, y],
        Node::Select { left, right, then, otherwise, .. } => vec![left, right, then, otherwise],
    }
}

impl Place {
    fn of(array: &Array) -> Self {
        Self { is_source: array.is_source, offset: array.offset, step: array.bytes }
    }
}

#[derive(Clone, Copy)]
struct Source<'a> {
    piece: &'a Piece,
    program: &'a Arc<Program>,
    nodes: &'a [Node],
    number: DataType,
    reads: &'a [Reads],
    inputs: &'a [Array],
}

struct Builder<'a> {
    source: Source<'a>,
    result: &'a Array,
    places: Vec<Option<Place>>,
    conversion: Conversion,
}

impl<'a> Builder<'a> {
    fn new(source: &Source<'a>, result: &'a Array) -> Self {
        let conversion = Conversion {
            program: Arc::clone(source.program),
            number: source.number,
            len: result.len,
            source_reach: 0,
            once: Vec::new(),
            each: Vec::new(),
        };
        Self { source: *source, result, places: vec![None; source.nodes.len()], conversion }
    }

    fn push(&mut self, recipe: &mut Recipe<'_>, op: Op) -> Place {
        // A load waits for a recent store to the same place in another page, so chunks are staggered.
        let len = self.result.len.min(CHUNK + CHUNK / 2 - GRAIN);
        let offset = recipe.reserve(len, element_bytes(self.source.number));
        let Conversion { once, each, .. } = &mut self.conversion;
        let ops = if matches!(op, Op::Fill(_)) { once } else { each };
        let place = Place { is_source: false, offset, step: 0 };
        ops.push((op, place));
        place
    }

    /// Whether an array of this type holds the numbers as they are.
    fn is_native(&self, ty: DataType) -> bool {
        ty == self.source.number && cfg!(target_endian = "little")
    }

    /// Computes a step that reads only a parameter with a layout of its own.
    fn spread(&self, recipe: &mut Recipe<'_>, node: usize) -> Option<Spread> {
        let Reads::One(input) = self.source.reads[node] else { return None };
        let input =
            Some(&self.source.inputs[input]).filter(|x| x.strides != self.result.strides)?;
        let values = recipe.like(input, element_bytes(self.source.number));
        let mut builder = Builder::new(&self.source, &values);
        let value = builder.value(recipe, node);
        builder.keep(recipe, value);
        Some(Spread::new(recipe, &values, self.result))
    }

    fn value(&mut self, recipe: &mut Recipe<'_>, node: usize) -> Place {
        let Source { piece, nodes, reads, inputs, .. } = self.source;
        if let Some(place) = self.places[node] {
            return place;
        }
        if reads[node] == Reads::Nothing {
            return self.define(recipe, node, Op::Fill(node));
        } else if let Some(spread) = self.spread(recipe, node) {
            return self.define(recipe, node, Op::Spread(spread));
        } else if let Node::Binary(function, x, y) = nodes[node]
            && let Some(spread) = self.spread(recipe, y)
        {
            let op = Op::By(function, self.value(recipe, x), spread);
            return self.define(recipe, node, op);
        }
        let op = match (reads[node], nodes[node]) {
            (_, Node::Binary(function, x, y)) if reads[y] == Reads::Nothing => {
                let constant = Spread::uniform(self.value(recipe, y).offset, self.result.len);
                Op::By(function, self.value(recipe, x), constant)
            }
            (_, Node::Input(input)) => {
                let operand = piece.inputs.get(input).unwrap_or(&piece.inputs[0]);
                let Array { is_source, len, bytes, .. } = inputs[input];
                if is_source {
                    // Only arithmetic with a parameter reads past its last grain.
                    let spills = self.is_native(operand.data_type) && inputs.len() > 1;
                    let len = len.next_multiple_of(GRAIN) + if spills { GRAIN } else { 0 };
                    self.conversion.source_reach = len * bytes;
                }
                match (operand.data_type, Place::of(&inputs[input])) {
                    (ty, codes) if self.is_native(ty) => return codes,
                    (ty, codes) => Op::Decode(ty, codes),
                }
            }
            (_, Node::Unary(function, x)) => Op::Unary(function, self.value(recipe, x)),
            (_, Node::Binary(function, x, y)) => {
                Op::Binary(function, [x, y].map(|at| self.value(recipe, at)))
            }
            (_, Node::Select { test, left, right, then, otherwise }) => {
                Op::Select(test, [left, right, then, otherwise].map(|at| self.value(recipe, at)))
            }
            (_, Node::Scalar(_) | Node::Const(_)) => unreachable!("they read nothing"),
        };
        self.define(recipe, node, op)
    }

    /// Adds the operation that gives a node's values.
    fn define(&mut self, recipe: &mut Recipe<'_>, node: usize, op: Op) -> Place {
        let place = self.push(recipe, op);
        *self.places[node].insert(place)
    }

    fn finish(mut self, recipe: &mut Recipe<'_>, value: Place, ty: DataType, mode: Mode) {
        if self.is_native(ty) {
            return self.keep(recipe, value);
        }
        self.conversion.each.push((Op::Encode(ty, mode, value), Place::of(self.result)));
        recipe.add_conversion(self.conversion);
    }

    /// Makes the numbers at `value` the result.
    fn keep(mut self, recipe: &mut Recipe<'_>, value: Place) {
        let result = Place::of(self.result);
        match self.conversion.each.last_mut() {
            Some((_, place)) if *place == value => *place = result,
            _ => self
                .conversion
                .each
                .push((Op::Encode(self.source.number, Mode::default(), value), result)),
        }
        recipe.add_conversion(self.conversion);
    }
}
