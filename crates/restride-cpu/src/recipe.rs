//! The steps that turn the images of a box's inputs into those of its targets.

use restride_plan::{Measure, Plan, Program};

use crate::convert::{Conversion, GRAIN, convert};
use crate::layout::{Array, Few, Style};
use crate::moves::{Loop, Loops, Move};
use crate::search::{Measuring, Merging};
use crate::simd::Simd;
use crate::transfer::End;

#[derive(Debug)]
pub(crate) enum Step {
    /// Zeroes these bytes.
    Clear(std::ops::Range<usize>),
    /// Gives the following steps this one of the procedure's sources.
    Read(usize),
    Move(Move),
    /// With the piece that it is for.
    Convert(Conversion, usize),
    Measure(Measuring),
    Merge(Merging),
}

impl Step {
    /// About how long it takes, in units of a move.
    pub(crate) fn work(&self) -> usize {
        match self {
            Self::Read(_) => 0,
            Self::Clear(_) | Self::Merge(_) => 1,
            Self::Measure(step) => step.work(),
            Self::Move(step) => step.units(),
            Self::Convert(step, _) => step.work(),
        }
    }

    /// How many bytes it may read of a source that was not loaded.
    pub(crate) fn source_reach(&self) -> usize {
        match self {
            Self::Move(step) => step.source_reach(),
            Self::Convert(step, _) => step.source_reach(),
            Self::Clear(_) | Self::Read(_) | Self::Measure(_) | Self::Merge(_) => 0,
        }
    }

    /// Whether it prefetches that source by itself.
    pub(crate) fn prefetches(&self) -> bool {
        matches!(self, Self::Convert(step, _) if step.prefetches())
    }

    pub(crate) fn name(&self) -> Option<&'static str> {
        Some(match self {
            Self::Read(_) => return None,
            Self::Clear(_) => "clear",
            Self::Move(step) => step.name(),
            Self::Convert(step, _) => step.name(),
            Self::Measure(_) => "measure",
            Self::Merge(_) => "merge",
        })
    }
}

/// Collects steps, and shares out scratch memory.
pub(crate) struct Recipe<'a> {
    plan: &'a Plan,
    simd: Simd,
    pub(crate) steps: Vec<Step>,
    /// The scratch memory that is in use, and the most that ever was.
    used: usize,
    pub(crate) bytes: usize,
    /// The cell at hand: its piece, and the sizes of its loops.
    piece: usize,
    sizes: Few<(usize, bool)>,
}

impl<'a> Recipe<'a> {
    pub(crate) fn new(plan: &'a Plan, simd: Simd) -> Self {
        Self { plan, simd, steps: Vec::new(), used: 0, bytes: 0, piece: 0, sizes: Few::new() }
    }

    /// Room for `len` elements of `bytes`, and for what a kernel does past their end.
    pub(crate) fn reserve(&mut self, len: usize, bytes: usize) -> usize {
        let offset = self.used;
        self.used += (len.next_multiple_of(GRAIN) + GRAIN) * bytes;
        self.bytes = self.bytes.max(self.used);
        offset
    }

    /// A new array with the strides of another.
    pub(crate) fn like(&mut self, array: &Array, bytes: usize) -> Array {
        Array { is_source: false, offset: self.reserve(array.len, bytes), bytes, ..array.clone() }
    }

    pub(crate) fn loops(&self, from: &Array, to: &Array) -> Loops {
        let each = self.sizes.iter().zip(from.strides.iter().zip(&to.strides));
        each.map(|(&(size, _), (&from, &to))| Loop { size, from, to }).collect()
    }

    pub(crate) fn add_move(&mut self, from: &Array, to: usize, loops: &[Loop]) {
        self.steps.extend(Move::plan(self.simd, from, to, loops).into_iter().map(Step::Move));
    }

    pub(crate) fn add_nibble_move(&mut self, from: &Array, to: usize, loops: &[Loop]) {
        self.steps.extend(Move::of_nibbles(self.simd, from, to, loops).into_iter().map(Step::Move));
    }

    pub(crate) fn add_conversion(&mut self, conversion: Conversion) {
        self.steps.push(Step::Convert(conversion.fused(self.simd), self.piece));
    }

    fn copy(&mut self, from: &Array, to: &Array) {
        self.add_move(from, to.offset, &self.loops(from, to));
    }

    /// The elements of an array, with the strides of `layout`.
    fn arranged(&mut self, array: &Array, layout: &Array) -> Array {
        if array.strides == layout.strides {
            return array.clone();
        }
        let arranged = self.like(layout, array.bytes);
        self.copy(array, &arranged);
        arranged
    }

    /// Adds the step that measures the groups of a cell with these own loops, in `layout`.
    fn measured(&mut self, measure: Measure, own: &[usize], src: &Array, layout: &Array) -> Array {
        let result = self.like(layout, src.bytes);
        let step = Measuring { measure, own: own.into(), src: src.clone(), result: result.clone() };
        self.steps.push(Step::Measure(step));
        result
    }

    /// Adds the steps that fill the found ones of a cell's inputs. `within` says which loops stay in
    /// a group, and `own` has the sizes of the cell's own loops.
    pub(crate) fn add_search(
        &mut self,
        (piece, sizes): (usize, Few<(usize, bool)>),
        (own, within): (&[usize], &[bool]),
        inputs: &[Array],
    ) {
        let groups =
            sizes.iter().zip(within).map(|(&size, &within)| if within { (1, true) } else { size });
        (self.piece, self.sizes) = (piece, groups.collect());
        let (piece, used) = (&self.plan.pieces()[piece], self.used);
        let found = piece.search.iter().flat_map(|search| &search.found);
        let mut arrays = inputs[..piece.inputs.len()].to_vec();
        for found in found.clone() {
            arrays.push(self.measured(found.measure, own, &inputs[0], &inputs[found.input]));
        }
        for found in found {
            let result = (&inputs[found.input], piece.inputs[found.input].data_type);
            convert(self, (piece, &found.program), &arrays, result);
        }
        self.used = used;
    }

    /// Adds the steps of a cell of a piece that merges. `ends` has one for each found input.
    pub(crate) fn add_merge(
        &mut self,
        (piece, sizes): (usize, Few<(usize, bool)>),
        own: &[usize],
        src: &Array,
        ends: Vec<End>,
    ) {
        let (piece, used) = (&self.plan.pieces()[piece], self.used);
        for (found, end) in piece.search.iter().flat_map(|search| &search.found).zip(ends) {
            let layout = Array::new(&sizes, &end.strides, src.bytes, Style::EXACT);
            let measures = self.measured(found.measure, own, src, &layout);
            self.steps.push(Step::Merge(Merging {
                own: own.into(),
                measures: (measures, piece.inputs[0].data_type),
                found: (piece.inputs[found.input].buffer, end),
            }));
        }
        self.used = used;
    }

    /// Adds the steps of a cell whose loops have these sizes. `inputs` ends with the logical indices
    /// if the piece has any. A cell that `owns` its target may write between its elements.
    pub(crate) fn add_cell(
        &mut self,
        (piece, sizes): (usize, Few<(usize, bool)>),
        mut inputs: Vec<Array>,
        dst: &Array,
        owns: bool,
    ) {
        (self.piece, self.sizes) = (piece, sizes);
        let (piece, src, used) = (&self.plan.pieces()[piece], inputs[0].clone(), self.used);
        if *piece.program == Program::Copy {
            return self.copy(&src, dst);
        }
        // Elements are moved while they are narrow, and converted where they have few gaps.
        let points: usize = self.sizes.iter().map(|size| size.0).product();
        let repeats =
            src.strides.iter().zip(&self.sizes).any(|(&stride, size)| stride == 0 && size.0 > 1);
        let src_suits = !repeats && src.len <= points + points / 2;
        let layout = match (src_suits, owns) {
            (true, _) if dst.bytes < src.bytes || !owns => src.clone(),
            (_, true) => dst.clone(),
            _ => {
                let order: Few<i64> = dst.strides.iter().map(|&stride| stride as i64).collect();
                Array::new(&self.sizes, &order, dst.bytes, Style::EXACT)
            }
        };
        let indices = piece.logical_index.iter().map(|_| piece.inputs.len());
        for at in [0].into_iter().chain(indices) {
            inputs[at] = self.arranged(&inputs[at], &layout);
        }
        if owns && layout.strides == dst.strides {
            convert(self, (piece, &piece.program), &inputs, (dst, piece.dst.data_type));
        } else {
            let result = self.like(&layout, dst.bytes);
            convert(self, (piece, &piece.program), &inputs, (&result, piece.dst.data_type));
            self.copy(&result, dst);
        }
        self.used = used;
    }
}
