//! Loads what a class's program reads, and runs it on each point.

use std::ops::Range;

use restride_common::DataType;
use restride_ir::symbolic::{Bits, Context, Element, Mask};
use restride_ir::{BinaryOp, Builder, CompareOp, Conversion, Type, UnaryOp, Value};
use restride_plan::{BinaryFn, FloatProgram, Node, Program, Test, UnaryFn};

use super::frame::{Frame, Part};
use super::{convert, stochastic};
use crate::form::Class;
use crate::schedule::Point;

/// The inputs of one class at a thread's points, whose coordinates count from the tensor's origin.
pub(crate) struct Loaded<'a> {
    pub(super) class: &'a Class,
    pub(super) points: &'a [Point],
    pub(crate) parts: Vec<Part>,
    pub(super) has_data: Vec<Mask>,
    /// The class's, and then any measures, in the source's type.
    pub(super) inputs: Vec<Vec<Bits>>,
}

impl<'a> Loaded<'a> {
    /// Emits the loads, but not those of a source that is `staged`, or of inputs that are found.
    pub(crate) fn new(
        frame: &mut Frame<'_>,
        cx: &mut Context,
        class: &'a Class,
        points: &'a [Point],
        staged: bool,
    ) -> Self {
        let parts: Vec<Part> =
            points.iter().map(|point| frame.part(cx, class, &point.at)).collect();
        let each = || points.iter().zip(&parts).map(|(point, part)| (point, (&point.at[..], part)));
        let has_data: Vec<Mask> = each()
            .map(|(point, at)| frame.holds_data(cx, class, at, |_| true).and(&point.active))
            .collect();
        let mut inputs = if staged { vec![vec![Bits::Zero; points.len()]] } else { Vec::new() };
        for (index, input) in class.inputs.iter().enumerate().skip(inputs.len()) {
            if class.finds(index) {
                inputs.push(vec![Bits::Zero; points.len()]);
                continue;
            }
            let is_written = frame.form.buffers[input.buffers].writable;
            // A parameter needs no mask on axes that it does not vary on, so points share its load.
            let varies = |axis: usize| {
                let axis = &input.mapping.axes[axis];
                axis.rank != 0 || !axis.digits.is_empty()
            };
            let tile = each().zip(&has_data).map(|((_, at), has_data)| {
                let mask = match index == 0 || is_written || has_data.is_never() {
                    true => has_data.clone(),
                    false => frame.holds_data(cx, class, at, varies),
                };
                frame.element(cx, input, at, mask)
            });
            let tile: Vec<Element> = tile.collect();
            inputs.push(cx.load(input.data_type.bits(), &tile, frame.place(input)));
        }
        Self { class, points, parts, has_data, inputs }
    }

    /// Gives some points their staged source, which is zero where there is no data.
    pub(crate) fn supply(&mut self, points: Range<usize>, source: &[Bits]) {
        self.inputs[0][points].copy_from_slice(source);
    }

    /// The destination's bits at some points. Where the class has no data, those that get stored
    /// are zero; if it `shares_stores` with other classes, that includes their points.
    pub(crate) fn compute(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        points: Range<usize>,
        shares_stores: bool,
    ) -> Vec<Bits> {
        // Without padding or other classes to share a store with, such points are never stored.
        let unpadded = self.class.part_len.is_none()
            && self.class.spans.iter().all(|span| span.end == span.padded_end);
        let only_data_is_stored = unpadded && (!shares_stores || frame.form.classes.len() == 1);
        let point = |at: usize| {
            if self.has_data[at].is_never() {
                return Bits::Zero;
            }
            let Some(code) =
                self.code(frame, cx, (&self.class.program, self.class.dst.data_type), at)
            else {
                return self.inputs[0][at];
            };
            if only_data_is_stored {
                return Bits::of(&mut cx.builder, code);
            }
            let has_data = cx.lower_mask(&self.has_data[at]);
            let b = &mut cx.builder;
            let zero = b.int(b.type_of(code), 0);
            let code = b.select(has_data, code, zero);
            Bits::of(b, code)
        };
        points.map(point).collect()
    }

    /// What a program makes of a point, as a code of some type. None if it only copies.
    pub(super) fn code(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        (program, to): (&Program, DataType),
        at: usize,
    ) -> Option<Value> {
        let (source, from) = (self.inputs[0][at], self.class.src().data_type);
        match program {
            Program::Copy => None,
            Program::Integer => Some(convert::integer(&mut cx.builder, source, from, to)),
            Program::Float(program) => Some(self.float(frame, cx, (program, to), at)),
        }
    }

    fn scalar(&self, frame: &mut Frame<'_>, cx: &mut Context, index: usize, at: usize) -> Value {
        let bits = frame.number(cx, self.class.scalars[index], &self.parts[at]);
        cx.lower(&bits)
    }

    fn float(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        (program, to): (&FloatProgram, DataType),
        at: usize,
    ) -> Value {
        let ty = convert::number_type(program);
        let input = |index: usize| {
            let operand = self.class.inputs.get(index).unwrap_or(self.class.src());
            (self.inputs[index][at], operand.data_type)
        };
        let mut steps: Vec<Value> = Vec::new();
        for &node in &program.nodes {
            let b = &mut cx.builder;
            steps.push(match node {
                Node::Input(index) => convert::decode_input(b, input(index), program),
                Node::Scalar(index) => {
                    let mut bits = self.scalar(frame, cx, index, at);
                    if !program.double {
                        bits = cx.builder.convert(Conversion::Truncate, Type::I32, bits);
                    }
                    cx.builder.convert(Conversion::Bitcast, ty, bits)
                }
                Node::Const(bits) => b.float(ty, f64::from_bits(bits)),
                Node::Unary(function, x) => match (function, program.nodes[x]) {
                    (UnaryFn::Reciprocal, Node::Input(index))
                        if input(index).1 == DataType::E8m0 =>
                    {
                        convert::reciprocal_of_e8m0(b, input(index).0, ty)
                    }
                    _ => unary(b, function, steps[x]),
                },
                Node::Binary(function, x, y) => b.binary(binary(function), steps[x], steps[y]),
                Node::Select { test, left, right, then, otherwise } => {
                    let op = match test {
                        Test::Eq => CompareOp::Eq,
                        Test::Lt => CompareOp::Lt,
                        Test::Le => CompareOp::Le,
                    };
                    let holds = b.compare(op, steps[left], steps[right]);
                    b.select(holds, steps[then], steps[otherwise])
                }
            });
        }
        let mut value = steps[steps.len() - 1];
        if let (Some(seed), Some(mapping)) = (program.seed, &self.class.logical_index) {
            let seed = self.scalar(frame, cx, seed, at);
            let index = frame.offset(cx, mapping, (&self.points[at].at, &self.parts[at]));
            let random = stochastic::philox(cx, seed, &index);
            value = stochastic::round(&mut cx.builder, value, to, random);
        }
        convert::encode(&mut cx.builder, value, to, program)
    }
}

fn unary(b: &mut Builder, function: UnaryFn, x: Value) -> Value {
    let op = match function {
        UnaryFn::Reciprocal => {
            let one = b.float(b.type_of(x), 1.0);
            return b.binary(BinaryOp::Div, one, x);
        }
        UnaryFn::Binade => {
            let ty = b.type_of(x);
            let word = if ty == Type::F64 { Type::I64 } else { Type::I32 };
            let both = [x, b.float(ty, f64::INFINITY)];
            let [bits, exponent] = both.map(|x| b.convert(Conversion::Bitcast, word, x));
            let kept = b.binary(BinaryOp::And, bits, exponent);
            return b.convert(Conversion::Bitcast, ty, kept);
        }
        UnaryFn::Neg => UnaryOp::Neg,
        UnaryFn::Abs => UnaryOp::Abs,
        UnaryFn::Round => UnaryOp::Round,
        UnaryFn::Sqrt => UnaryOp::Sqrt,
        UnaryFn::Exp => UnaryOp::Exp,
        UnaryFn::Expm1 => UnaryOp::Expm1,
        UnaryFn::Log => UnaryOp::Log,
        UnaryFn::Log1p => UnaryOp::Log1p,
        UnaryFn::Tanh => UnaryOp::Tanh,
        UnaryFn::Erf => UnaryOp::Erf,
    };
    b.unary(op, x)
}

fn binary(function: BinaryFn) -> BinaryOp {
    match function {
        BinaryFn::Add => BinaryOp::Add,
        BinaryFn::Sub => BinaryOp::Sub,
        BinaryFn::Mul => BinaryOp::Mul,
        BinaryFn::Div => BinaryOp::Div,
        BinaryFn::Pow => BinaryOp::Pow,
    }
}
