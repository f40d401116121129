//! Plans the loads, the steps and the stores of a region's boxes.

use restride_plan::{Operand, Piece, Plan, Program};

use super::source::Source;
use super::{Choices, Procedure};
use crate::layout::{Array, Nest, Style, Target, Tiling, element_bytes, group_loops};
use crate::moves::{Loop, Loops, has_squares};
use crate::recipe::{Recipe, Step};
use crate::simd::LINE;
use crate::transfer::{End, Place, Transfer};

/// The most scratch memory of a box. A thread has two boxes at a time.
const MOST_BOX_BYTES: usize = 400 << 10;
/// The most spans that a box loads, and the most that it stores.
const MOST_SPANS: usize = 2560;
/// Runs of this length that source and destination share need no scratch memory.
const LEAST_DIRECT_BYTES: usize = 2 * LINE;
/// Shorter runs of joined parts have too many lines in common, which cannot go around the caches.
const LEAST_JOINED_BYTES: usize = 6 * LINE;

/// How a procedure may save work, which not every box allows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shortcut {
    /// It copies joined parts directly, also in short runs.
    Direct,
    /// It reads each source where it is, if the strides allow that.
    InPlace,
}

/// A procedure in the making.
pub(super) struct Builder<'a> {
    plan: &'a Plan,
    tiling: &'a Tiling,
    recipe: Recipe<'a>,
    loads: Vec<Transfer>,
    stores: Vec<Transfer>,
    spans_gaps: bool,
    shortcut: Option<Shortcut>,
    sources: Vec<Source>,
}

impl<'a> Builder<'a> {
    pub(super) fn new(
        plan: &'a Plan,
        Choices { simd, spans_gaps, .. }: Choices,
        tiling: &'a Tiling,
    ) -> Self {
        let (loads, stores) = (Vec::new(), Vec::new());
        Self {
            plan,
            tiling,
            recipe: Recipe::new(plan, simd),
            loads,
            stores,
            spans_gaps,
            shortcut: None,
            sources: Vec::new(),
        }
    }

    pub(super) fn with(self, shortcut: Shortcut) -> Self {
        Self { shortcut: Some(shortcut), ..self }
    }

    /// None if a box would be too large, or cannot be copied directly although it is to be.
    pub(super) fn build(mut self, targets: &[Target]) -> Option<Procedure> {
        match self.direct(targets) {
            _ if self.plan.pieces()[0].merges() => self.merge(targets),
            Some(transfers) => self.stores = transfers,
            None if self.shortcut == Some(Shortcut::Direct) => return None,
            None => self.transpose_nibbles(targets).unwrap_or_else(|| self.stage(targets)),
        }
        let Self { recipe: Recipe { steps, bytes, .. }, loads, stores, sources, .. } = self;
        let spans = |transfers: &[Transfer]| transfers.iter().map(Transfer::spans).sum::<usize>();
        (bytes <= MOST_BOX_BYTES && spans(&loads).max(spans(&stores)) <= MOST_SPANS).then(|| {
            let work = steps.iter().map(Step::work).sum();
            Procedure { loads, steps, stores, bytes, work, sources, through: None }
        })
    }

    fn operand(&self, nest: &Nest, operand: &Operand) -> End {
        End::in_nest(nest, Place::Buffer(operand.buffer), &operand.mapping, self.tiling)
    }

    /// The cells and their pieces, if there is no padding and nothing to convert.
    fn plain_copies<'t>(&self, targets: &'t [Target]) -> Option<Vec<(&'t Nest, &'a Piece)>> {
        let is_covered =
            |x: &Target| x.cells.iter().map(Nest::points).sum::<i64>() == x.whole.points();
        let cells = targets.iter().flat_map(|target| &target.cells);
        let copies: Vec<_> = cells.map(|cell| (cell, &self.plan.pieces()[cell.piece])).collect();
        let only_copies = copies.iter().all(|copy| *copy.1.program == Program::Copy);
        (only_copies && targets.iter().all(is_covered)).then_some(copies)
    }

    /// The transfers of plain copies whose runs are long on average.
    fn direct(&self, targets: &[Target]) -> Option<Vec<Transfer>> {
        let transfer = |(cell, piece): (&Nest, &Piece)| {
            let ends = [&piece.inputs[0], &piece.dst].map(|x| self.operand(cell, x));
            let (bits, sizes) = (piece.dst.data_type.bits(), self.tiling.sizes(cell));
            (bits >= 8).then(|| Transfer::new(ends, bits, (&sizes, cell.dims.len()), Style::EXACT))
        };
        let all: Vec<_> =
            self.plain_copies(targets)?.into_iter().map(transfer).collect::<Option<_>>()?;
        let (bytes, runs) = all.iter().fold((0, 0), |sum, x| (sum.0 + x.bytes(), sum.1 + x.runs()));
        let is_joined = all.len() > 1 && self.shortcut != Some(Shortcut::Direct);
        let least = if is_joined { LEAST_JOINED_BYTES } else { LEAST_DIRECT_BYTES };
        (bytes >= runs * least || runs == 1).then_some(all)
    }

    /// None unless the box only transposes 4-bit elements, and no byte of it has another's.
    fn transpose_nibbles(&mut self, targets: &[Target]) -> Option<()> {
        let copies = self.plain_copies(targets).filter(|copies| copies.len() == 1)?;
        let (cell, piece) = Some(copies[0]).filter(|x| x.1.dst.data_type.bits() == 4)?;
        let (sizes, operands) = (self.tiling.sizes(cell), [&piece.inputs[0], &piece.dst]);
        let ends = operands.map(|operand| self.operand(cell, operand));
        let whole = cell.dims.iter().chain(&self.tiling.dims);
        let has_whole_bytes = |(end, operand): (&End, &Operand)| {
            let mut loops = end.strides.iter().zip(whole.clone()).zip(&sizes);
            (end.base | self.plan.buffers()[operand.buffer].step) % 2 == 0
                && end.strides.iter().filter(|&&stride| stride == 1).count() == 1
                && loops.all(|((&stride, dim), size)| match stride {
                    1 => dim.size % 2 == 0 && size.0 % 2 == 0,
                    _ => stride > 0 && stride % 2 == 0,
                })
        };
        let style = Style { spans_gaps: false, spaces_rows: true };
        let mut images = ends.each_ref().map(|end| Array::new(&sizes, &end.strides, 1, style));
        let strides = images[0].strides.iter().zip(&images[1].strides).zip(&sizes);
        let loops: Loops =
            strides.map(|((&from, &to), size)| Loop { size: size.0, from, to }).collect();
        if !ends.iter().zip(operands).all(has_whole_bytes) || !has_squares(&loops) {
            return None;
        }
        images.iter_mut().for_each(|image| image.offset = self.recipe.reserve(image.len / 2, 1));
        let [src, dst] = ends;
        let transfer = |ends| {
            let mut transfer = Transfer::new(ends, 4, (&sizes, cell.dims.len()), style);
            transfer.is_packed = true;
            transfer
        };
        self.loads.push(transfer([src, End::of(&images[0])]));
        self.stores.push(transfer([End::of(&images[1]), dst]));
        self.recipe.add_nibble_move(&images[0], images[1].offset, &loops);
        Some(())
    }

    /// Makes room for an image of `memory`, and has it loaded or else stored.
    fn image(&mut self, nest: &Nest, memory: End, bits: u32, style: Style, loads: bool) -> Array {
        let sizes = self.tiling.sizes(nest);
        let array = Array::new(&sizes, &memory.strides, bits.div_ceil(8) as usize, style);
        let array = self.recipe.like(&array, array.bytes);
        let image = End::of(&array);
        let (list, ends) = if loads {
            (&mut self.loads, [memory, image])
        } else {
            (&mut self.stores, [image, memory])
        };
        list.push(Transfer::new(ends, bits, (&sizes, nest.dims.len()), style));
        array
    }

    /// A cell's source as it lies in memory, if the steps can read it there.
    fn source(&mut self, cell: &Nest) -> Option<Array> {
        let piece = &self.plan.pieces()[cell.piece];
        let src = &piece.inputs[0];
        let (bits, bytes) = (src.data_type.bits(), element_bytes(src.data_type));
        if self.shortcut != Some(Shortcut::InPlace) || bits < 8 || piece.search.is_some() {
            return None;
        }
        let (sizes, memory) = (self.tiling.sizes(cell), self.operand(cell, src));
        let array = Array::in_source(&sizes, &memory.strides, bytes)?;
        let style = Style { spans_gaps: self.spans_gaps, spaces_rows: false };
        let unused = End::of(&Array::new(&sizes, &memory.strides, bytes, style));
        let load = Transfer::new([memory, unused], bits, (&sizes, cell.dims.len()), style);
        self.sources.push(Source { load, reach: 0, is_prefetched: false });
        Some(array)
    }

    fn inputs(&mut self, cell: &Nest, spaces_rows: bool) -> Vec<Array> {
        let (piece, mut arrays) = (&self.plan.pieces()[cell.piece], Vec::new());
        arrays.extend(self.source(cell));
        for (at, input) in piece.inputs.iter().enumerate().skip(arrays.len()) {
            let is_dst = input.buffer == piece.dst.buffer;
            let style = Style {
                spans_gaps: self.spans_gaps && !is_dst,
                spaces_rows: spaces_rows && (at == 0 || is_dst),
            };
            let is_found = piece.search.as_ref().is_some_and(|search| search.finds(at));
            let (style, bits) =
                (if is_found { Style::EXACT } else { style }, input.data_type.bits());
            arrays.push(self.image(cell, self.operand(cell, input), bits, style, !is_found));
        }
        if let Some(mapping) = &piece.logical_index {
            arrays.push(self.image(
                cell,
                End::in_nest(cell, Place::Indices, mapping, self.tiling),
                64,
                Style::EXACT,
                true,
            ));
        }
        arrays
    }

    /// All images come first, since the cells share the scratch memory behind them.
    fn stage(&mut self, targets: &[Target]) {
        let (mut all, stepping) = (Vec::new(), self.tiling.stepping());
        for Target { whole, cells } in targets {
            let (dst, spaces_rows) = (
                &self.plan.pieces()[whole.piece].dst,
                cells.iter().any(|cell| cell.transposes(self.plan, &stepping)),
            );
            let style = Style { spans_gaps: false, spaces_rows };
            let image =
                self.image(whole, self.operand(whole, dst), dst.data_type.bits(), style, false);
            if cells.iter().map(Nest::points).sum::<i64>() < whole.points() {
                let bytes = image.len * element_bytes(dst.data_type);
                self.recipe.steps.push(Step::Clear(image.offset..image.offset + bytes));
            }
            for cell in cells {
                let owns = cell.points() == whole.points();
                all.push((cell, self.inputs(cell, spaces_rows), image.part(whole, cell), owns));
            }
        }
        let mut sources = self.sources.iter_mut().enumerate();
        for (cell, inputs, dst, owns) in all {
            if self.recipe.bytes <= MOST_BOX_BYTES {
                let source = inputs[0].is_source.then(|| sources.next()).flatten();
                self.recipe.steps.extend(source.as_ref().map(|source| Step::Read(source.0)));
                let first = self.recipe.steps.len();
                let (piece, sizes) = (&self.plan.pieces()[cell.piece], self.tiling.sizes(cell));
                if let Some(within) = group_loops(piece, cell, &self.tiling.dims) {
                    let loops = (&cell.sizes()[..], &within[..]);
                    self.recipe.add_search((cell.piece, sizes.clone()), loops, &inputs);
                }
                self.recipe.add_cell((cell.piece, sizes), inputs, &dst, owns);
                if let Some((_, source)) = source {
                    let steps = self.recipe.steps[first..].iter();
                    source.is_prefetched = steps.clone().any(Step::prefetches);
                    source.reach = steps.map(Step::source_reach).fold(0, usize::max);
                }
            }
        }
    }

    fn merge(&mut self, targets: &[Target]) {
        let (piece, style) =
            (&self.plan.pieces()[0], Style { spans_gaps: self.spans_gaps, spaces_rows: false });
        let (src, cells) = (&piece.inputs[0], targets.iter().flat_map(|target| &target.cells));
        let load =
            |cell| self.image(cell, self.operand(cell, src), src.data_type.bits(), style, true);
        let images: Vec<Array> = cells.clone().map(load).collect();
        for (cell, image) in cells.zip(images) {
            let found = piece.search.iter().flat_map(|search| &search.found);
            let ends = found.map(|found| self.operand(cell, &piece.inputs[found.input])).collect();
            self.recipe.add_merge((0, self.tiling.sizes(cell)), &cell.sizes(), &image, ends);
        }
    }
}
