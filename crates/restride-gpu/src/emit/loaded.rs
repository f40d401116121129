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
    /// For each point, whether it is *live*. It is if it holds data, and no lookup skips it or
    /// makes it padding.
    pub(super) is_live: Vec<Mask>,
    /// For each of the class's inputs, its element at each point.
    pub(super) inputs: Vec<Vec<Bits>>,
    /// The type of the source's elements in `inputs`. It changes when a prelude replaces them.
    pub(super) source_type: DataType,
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
        let source_type = class.inputs.first().unwrap_or(&class.dst).data_type;
        let (has_data, is_live, inputs) = Default::default();
        let mut loaded = Self { class, points, pieces, has_data, is_live, inputs, source_type };
        for (index, point) in points.iter().enumerate() {
            let in_class = frame.holds_data(cx, class, loaded.located(index), |_| true);
            loaded.has_data.push(in_class.and(&point.active));
        }
        for (id, input) in InputId::each(&class.inputs) {
            let is_supplied = id == InputId::SOURCE && source == Source::Supplied;
            loaded.inputs.push(match input.buffer_param {
                Some(_) if !is_supplied && !class.work.finds(id) => {
                    loaded.load(frame, cx, id, input)
                }
                None if id == InputId::SOURCE => loaded.offsets(frame, cx, input),
                _ => vec![Bits::Zero; points.len()],
            });
        }
        for (point, has_data) in points.iter().zip(&loaded.has_data) {
            let mut is_live = has_data.clone();
            if !is_live.is_never() {
                is_live = is_live.and(&frame.is_live(cx, &point.at));
            }
            loaded.is_live.push(is_live);
        }
        loaded
    }

    /// The elements of a source that is not in memory. Each is the point's offset under the
    /// source's mapping.
    fn offsets(&self, frame: &mut Frame<'_>, cx: &mut Context, source: &Operand) -> Vec<Bits> {
        let offset = |index| {
            let offset = frame.offset(cx, &source.mapping, self.located(index));
            let offset = cx.lower(&offset);
            Bits::of(&mut cx.builder, offset)
        };
        (0..self.points.len()).map(offset).collect()
    }

    /// Runs the work's [prelude](restride_plan::Work::prelude), if it has one, and makes its
    /// results the source's elements.
    pub(super) fn run_prelude(&mut self, frame: &mut Frame<'_>, cx: &mut Context) {
        let Some(prelude) = self.class.work.prelude() else { return };
        let (program, all) = (Program::Float(prelude.clone()), 0..self.points.len());
        let ty = self.class.work.prelude_type();
        let results = self.run(frame, cx, &program, all, ty, |_, _, code| code);
        (self.inputs[InputId::SOURCE], self.source_type) = (results, ty);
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

    /// The ranges of points that are supplied, computed and stored together.
    ///
    /// Taking one unit at a time saves registers. A long program takes all points at once instead.
    /// It is emitted as a loop over its points, and a loop for each unit would repeat its code.
    pub(super) fn point_ranges(
        &self,
        unit_len: usize,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let all = self.points.len();
        let len = if self.computes_in_a_loop(all) { all } else { unit_len };
        (0..all).step_by(len).map(move |first| first..first + len)
    }

    /// Sets the source's elements at these points. The caller must give zero where a point has no
    /// data.
    pub(crate) fn supply(&mut self, points: Range<usize>, source: &[Bits]) {
        self.inputs[InputId::SOURCE][points].copy_from_slice(source);
    }

    /// Whether the class's program is emitted only once, in a loop over this many points, because
    /// it is long.
    pub(super) fn computes_in_a_loop(&self, points: usize) -> bool {
        self.class.work.program().is_some_and(|program| self.is_worth_a_loop(program, points))
    }

    fn is_worth_a_loop(&self, program: &Program, points: usize) -> bool {
        matches!(program, Program::Float(program)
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
        let has_padding = class.piece_len.is_some()
            || class.spans.iter().any(|span| span.end != span.padded_end)
            || frame.form.pads_by_index();
        let has_neighbours = neighbours == Neighbours::ShareStores && frame.form.classes.len() > 1;
        self.run(frame, cx, program, points, to, |cx, index, code| {
            if has_padding || has_neighbours {
                self.zero_unless_live(cx, index, code)
            } else {
                code
            }
        })
    }

    /// A point's code, or zero if the point is not live.
    pub(super) fn zero_unless_live(&self, cx: &mut Context, index: usize, code: Value) -> Value {
        let is_live = cx.lower_mask(&self.is_live[index]);
        let zero = cx.builder.int(cx.builder.type_of(code), 0);
        cx.builder.select(is_live, code, zero)
    }

    /// Runs a program at these points, and gives codes of the type `to`. Each goes through `finish`
    /// with its point's index. A point that never has data gets zero.
    fn run(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        program: &Program,
        points: Range<usize>,
        to: DataType,
        finish: impl Fn(&mut Context, usize, Value) -> Value,
    ) -> Vec<Bits> {
        let mut results = vec![Bits::Zero; points.len()];
        let mut keep = |cx: &mut Context, index: usize, code| {
            let code = finish(cx, index, code);
            results[index - points.start] = Bits::of(&mut cx.builder, code);
        };
        let some: Vec<usize> = points.clone().filter(|&at| !self.has_data[at].is_never()).collect();
        if self.is_worth_a_loop(program, some.len()) {
            let reads: Vec<Reads> =
                some.iter().map(|&index| self.reads(frame, cx, index)).collect();
            let codes = program::run_in_a_loop(cx, program, &reads, to);
            some.into_iter().zip(codes).for_each(|(index, code)| keep(cx, index, code));
        } else {
            for index in some {
                let reads = self.reads(frame, cx, index);
                let code = program::run(cx, program, &reads, to);
                keep(cx, index, code);
            }
        }
        results
    }

    /// All that a program can read at a point, except the reductions of the point's group.
    pub(super) fn reads(&self, frame: &mut Frame<'_>, cx: &mut Context, index: usize) -> Reads {
        let point = self.located(index);
        let input = |(id, operand): (InputId, &Operand)| match operand.buffer_param {
            _ if id == InputId::SOURCE => {
                Input::Element(Typed { bits: self.inputs[id][index], ty: self.source_type })
            }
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
        Reads { inputs, scalars: scalars.collect(), reduced: Vec::new(), candidate: None }
    }
}
