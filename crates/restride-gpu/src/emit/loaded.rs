//! Loads what a class's work reads at a thread's points, and computes the results there.

use std::ops::Range;

use restride_common::DataType;
use restride_ir::Value;
use restride_ir::symbolic::{Bits, Context, Element, Mask};
use restride_plan::{AxisId, InputId, Program};

use super::convert::Typed;
use super::frame::{Frame, InPiece, Located};
use super::program::{self, Input, Reads};
use crate::form::{Class, Operand};
use crate::schedule::Point;

/// Where a class's source comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// It is loaded with the other inputs.
    InMemory,
    /// The caller brings it, through [`Loaded::supply`].
    Supplied,
}

/// What becomes of a thread's points that belong to other classes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Neighbours {
    /// All classes' results are ORed and stored together, so this class must give zeros at those
    /// points.
    ShareStores,
    /// Each class has stores of its own, so this class's stores leave those points out.
    StoreTheirOwn,
}

/// The inputs of one class at a thread's points, whose coordinates count from the tensor's origin.
pub(crate) struct Loaded<'a> {
    pub(super) class: &'a Class,
    pub(super) points: &'a [Point],
    /// For each point, the piece that it is in.
    pieces: Vec<InPiece>,
    /// For each point, whether it holds data. It does if it is active, is in this class and is not
    /// padding.
    pub(super) has_data: Vec<Mask>,
    /// For each of the class's inputs, its element at each point.
    pub(super) inputs: Vec<Vec<Bits>>,
}

impl<'a> Loaded<'a> {
    /// Emits the loads. An input that the caller supplies, or that the kernel finds for each group,
    /// is not loaded and starts as zeros.
    pub(crate) fn new(
        frame: &mut Frame<'_>,
        cx: &mut Context,
        class: &'a Class,
        points: &'a [Point],
        source: Source,
    ) -> Self {
        let pieces = points.iter().map(|point| frame.find_piece(cx, class, &point.at)).collect();
        let mut loaded = Self { class, points, pieces, has_data: Vec::new(), inputs: Vec::new() };
        for (index, point) in points.iter().enumerate() {
            let in_class = frame.holds_data(cx, class, loaded.located(index), |_| true);
            loaded.has_data.push(in_class.and(&point.active));
        }
        for (id, input) in InputId::each(&class.inputs) {
            let is_supplied = id == InputId::SOURCE && source == Source::Supplied;
            let elements = if is_supplied || class.work.finds(id) || input.buffer_param.is_none() {
                vec![Bits::Zero; points.len()]
            } else {
                loaded.load(frame, cx, id, input)
            };
            loaded.inputs.push(elements);
        }
        loaded
    }

    pub(super) fn located(&self, index: usize) -> Located<'_> {
        Located { at: &self.points[index].at, piece: &self.pieces[index] }
    }

    fn load(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        id: InputId,
        input: &Operand,
    ) -> Vec<Bits> {
        // An input that no thread writes needs no mask on the axes along which it does not vary.
        // The points that share one of its elements then share the load too.
        let needs_whole_mask = id == InputId::SOURCE || frame.form.is_written(input);
        let varies = |axis: AxisId| input.mapping.axes[axis].varies();
        let element = |(index, has_data): (usize, &Mask)| {
            let mask = match needs_whole_mask || has_data.is_never() {
                true => has_data.clone(),
                false => frame.holds_data(cx, self.class, self.located(index), varies),
            };
            frame.element(cx, input, self.located(index), mask)
        };
        let elements: Vec<Element> = self.has_data.iter().enumerate().map(element).collect();
        cx.load(input.data_type.bits(), &elements, frame.place(input))
    }

    /// Sets the source's elements at these points. The caller must give zero where a point has no
    /// data.
    pub(crate) fn supply(&mut self, points: Range<usize>, source: &[Bits]) {
        self.inputs[InputId::SOURCE][points].copy_from_slice(source);
    }

    /// Whether the program is emitted only once, in a loop over this many points, because it is
    /// long.
    pub(super) fn computes_in_a_loop(&self, points: usize) -> bool {
        matches!(self.class.work.program(), Some(Program::Float(program))
            if program::is_worth_a_loop(program, points, self.inputs.len()))
    }

    /// Runs the program at these points, and returns the destination's codes. A point without data
    /// gets zero if a store may write it, and may get anything otherwise.
    pub(crate) fn compute(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        points: Range<usize>,
        neighbours: Neighbours,
    ) -> Vec<Bits> {
        let (class, to) = (self.class, self.class.dst.data_type);
        let program = match class.work.program() {
            None => return vec![Bits::Zero; points.len()],
            Some(Program::Copy) => return self.inputs[InputId::SOURCE][points].to_vec(),
            Some(program) => program,
        };
        let has_padding =
            class.piece_len.is_some() || class.spans.iter().any(|span| span.end != span.padded_end);
        let has_neighbours = neighbours == Neighbours::ShareStores && frame.form.classes.len() > 1;
        let result = |cx: &mut Context, index: usize, mut code: Value| {
            if has_padding || has_neighbours {
                let has_data = cx.lower_mask(&self.has_data[index]);
                let zero = cx.builder.int(cx.builder.type_of(code), 0);
                code = cx.builder.select(has_data, code, zero);
            }
            Bits::of(&mut cx.builder, code)
        };

        let mut results = vec![Bits::Zero; points.len()];
        let live: Vec<usize> = points.clone().filter(|&at| !self.has_data[at].is_never()).collect();
        if self.computes_in_a_loop(live.len()) {
            let reads: Vec<Reads> =
                live.iter().map(|&index| self.reads(frame, cx, index)).collect();
            for (index, code) in
                live.into_iter().zip(program::run_in_a_loop(cx, program, &reads, to))
            {
                results[index - points.start] = result(cx, index, code);
            }
        } else {
            for index in live {
                let code = self.run(frame, cx, program, index, to);
                results[index - points.start] = result(cx, index, code);
            }
        }
        results
    }

    fn run(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        program: &Program,
        index: usize,
        to: DataType,
    ) -> Value {
        let reads = self.reads(frame, cx, index);
        program::run(cx, program, &reads, to)
    }

    /// All that a program can read at a point, except the reductions of the point's group.
    pub(super) fn reads(&self, frame: &mut Frame<'_>, cx: &mut Context, index: usize) -> Reads {
        let point = self.located(index);
        let input = |(id, operand): (InputId, &Operand)| match operand.buffer_param {
            Some(_) => {
                Input::Element(Typed { bits: self.inputs[id][index], ty: operand.data_type })
            }
            None => Input::Offset(frame.offset(cx, &operand.mapping, point)),
        };
        let inputs = InputId::each(&self.class.inputs).map(input).collect();
        let scalars = self.class.scalars.iter().map(|&scalar| {
            let bits = frame.number(cx, scalar, point.piece);
            cx.lower(&bits)
        });
        Reads { inputs, scalars: scalars.collect(), reduced: Vec::new() }
    }
}
