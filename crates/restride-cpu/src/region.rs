//! A grid of equal boxes. Each is loaded into scratch memory, worked on there, and stored.

use std::fmt;

use restride_common::DisplayDims;
use restride_plan::{Mapping, Operand, Plan, Program};

use crate::layout::{Array, Few, Nest, Outline, Style, Target, Tiling, element_bytes, outlines};
use crate::recipe::{Recipe, Step};
use crate::search::{group_loops, has_whole_groups};
use crate::simd::Simd;
use crate::transfer::{End, Place, Transfer};

/// The most bytes of a box in its source and destination.
const MOST_MOVED_BYTES: i64 = 256 << 10;
/// The most scratch memory of a box. A thread has two boxes at a time.
const MOST_BOX_BYTES: usize = 400 << 10;
/// The most spans that a box loads, and the most that it stores.
const MOST_SPANS: usize = 4096;
/// Runs of this length that source and destination share need no scratch memory.
const LEAST_DIRECT_BYTES: usize = 128;

#[derive(Debug)]
pub(crate) struct Region {
    pub(crate) tiling: Tiling,
    pub(crate) loads: Vec<Transfer>,
    pub(crate) steps: Vec<Step>,
    pub(crate) stores: Vec<Transfer>,
    /// The scratch memory of a box, and its steps' work.
    pub(crate) bytes: usize,
    pub(crate) work: usize,
    /// The points of a full box.
    pub(crate) points: usize,
}

/// None if a plan has too many, or one whose smallest box is too large.
pub(crate) fn regions(plan: &Plan, simd: Simd) -> Option<Vec<Region>> {
    [true, false].into_iter().find_map(|joins| {
        outlines(plan, joins)?.iter().map(|outline| Region::fitting(plan, simd, outline)).collect()
    })
}

/// A region in the making.
struct Builder<'a> {
    plan: &'a Plan,
    tiling: &'a Tiling,
    recipe: Recipe<'a>,
    loads: Vec<Transfer>,
    stores: Vec<Transfer>,
}

impl Region {
    fn fitting(plan: &Plan, simd: Simd, outline: &Outline) -> Option<Self> {
        let mut cells = outline.targets.iter().flat_map(|target| &target.cells);
        let cuts_groups = |cell: &Nest| {
            let piece = &plan.pieces()[cell.piece];
            !piece.merges() && !has_whole_groups(piece, cell, &outline.shared)
        };
        if cells.any(cuts_groups) {
            return None;
        }
        (0..=MOST_MOVED_BYTES.ilog2()).find_map(|halvings| {
            let tiling = Tiling::new(plan, outline, MOST_MOVED_BYTES >> halvings);
            Self::new(plan, simd, &outline.targets, tiling)
        })
    }

    fn new(plan: &Plan, simd: Simd, targets: &[Target], tiling: Tiling) -> Option<Self> {
        let (loads, stores) = (Vec::new(), Vec::new());
        let mut builder =
            Builder { plan, tiling: &tiling, recipe: Recipe::new(plan, simd), loads, stores };
        match builder.direct(targets) {
            _ if plan.pieces()[0].merges() => builder.merge(targets),
            Some(transfer) => builder.stores.push(transfer),
            None => builder.stage(targets),
        }
        let Builder { recipe: Recipe { steps, bytes, .. }, loads, stores, .. } = builder;
        let spans = |transfers: &[Transfer]| transfers.iter().map(Transfer::spans).sum::<usize>();
        let points = targets.iter().map(|target| target.whole.points()).sum::<i64>()
            * tiling.counts.iter().product::<i64>();
        (bytes <= MOST_BOX_BYTES && spans(&loads).max(spans(&stores)) <= MOST_SPANS).then(|| {
            let work = steps.iter().map(Step::work).sum();
            Self { tiling, loads, steps, stores, bytes, work, points: points as usize }
        })
    }
}

impl Builder<'_> {
    fn end(&self, nest: &Nest, place: Place, mapping: &Mapping) -> End {
        End {
            place,
            base: mapping.offset(&nest.origin),
            strides: nest.strides(mapping, &self.tiling.dims),
        }
    }

    fn operand(&self, nest: &Nest, operand: &Operand) -> End {
        self.end(nest, Place::Buffer(operand.buffer), &operand.mapping)
    }

    /// The transfer of a plain copy in long runs.
    fn direct(&self, targets: &[Target]) -> Option<Transfer> {
        let [Target { whole, cells }] = targets else { return None };
        let cell = cells.first().filter(|cell| cell.points() == whole.points())?;
        let piece = &self.plan.pieces()[cell.piece];
        let (ends, bits) = (
            [&piece.inputs[0], &piece.dst].map(|x| self.operand(cell, x)),
            piece.dst.data_type.bits(),
        );
        let transfer =
            Transfer::new(ends, bits, (&self.tiling.sizes(cell), cell.dims.len()), Style::EXACT);
        let is_long = transfer.run_bytes() >= LEAST_DIRECT_BYTES || transfer.spans() == 1;
        (*piece.program == Program::Copy && bits >= 8 && is_long).then_some(transfer)
    }

    /// Makes room for an image of `memory`, and has it loaded or else stored.
    fn image(&mut self, nest: &Nest, memory: End, bits: u32, style: Style, loads: bool) -> Array {
        let sizes = self.tiling.sizes(nest);
        let array = Array::new(&sizes, &memory.strides, bits.div_ceil(8) as usize, style);
        let array = self.recipe.like(&array, array.bytes);
        let strides = array.strides.iter().map(|&stride| stride as i64).collect();
        let image = End { place: Place::Scratch(array.offset), base: 0, strides };
        let (list, ends) = if loads {
            (&mut self.loads, [memory, image])
        } else {
            (&mut self.stores, [image, memory])
        };
        list.push(Transfer::new(ends, bits, (&sizes, nest.dims.len()), style));
        array
    }

    /// Whether a cell's source and destination start with different loops.
    fn transposes(&self, cell: &Nest) -> bool {
        let (piece, sizes) = (&self.plan.pieces()[cell.piece], self.tiling.sizes(cell));
        let [src, dst] = [&piece.inputs[0], &piece.dst].map(|operand| {
            let strides = self.operand(cell, operand).strides;
            (0..sizes.len())
                .filter(|&at| sizes[at].0 > 1)
                .min_by_key(|&at| strides[at].unsigned_abs())
        });
        src != dst
    }

    fn inputs(&mut self, cell: &Nest, spaces_rows: bool) -> Vec<Array> {
        let (piece, mut arrays) = (&self.plan.pieces()[cell.piece], Vec::new());
        for (at, input) in piece.inputs.iter().enumerate() {
            let is_dst = input.buffer == piece.dst.buffer;
            let style =
                Style { spans_gaps: !is_dst, spaces_rows: spaces_rows && (at == 0 || is_dst) };
            let is_found = piece.search.as_ref().is_some_and(|search| search.finds(at));
            let (style, bits) =
                (if is_found { Style::EXACT } else { style }, input.data_type.bits());
            arrays.push(self.image(cell, self.operand(cell, input), bits, style, !is_found));
        }
        if let Some(mapping) = &piece.logical_index {
            arrays.push(self.image(
                cell,
                self.end(cell, Place::Indices, mapping),
                64,
                Style::EXACT,
                true,
            ));
        }
        arrays
    }

    /// All images come first, since the cells share the scratch memory behind them.
    fn stage(&mut self, targets: &[Target]) {
        let mut all = Vec::new();
        for Target { whole, cells } in targets {
            let (dst, spaces_rows) = (
                &self.plan.pieces()[whole.piece].dst,
                cells.iter().any(|cell| self.transposes(cell)),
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
        for (cell, inputs, dst, owns) in all {
            if self.recipe.bytes <= MOST_BOX_BYTES {
                let (piece, sizes) = (&self.plan.pieces()[cell.piece], self.tiling.sizes(cell));
                if let Some(within) = group_loops(piece, cell, &self.tiling.dims) {
                    let loops = (&cell.sizes()[..], &within[..]);
                    self.recipe.add_search((cell.piece, sizes.clone()), loops, &inputs);
                }
                self.recipe.add_cell((cell.piece, sizes), inputs, &dst, owns);
            }
        }
    }

    fn merge(&mut self, targets: &[Target]) {
        let (piece, style) =
            (&self.plan.pieces()[0], Style { spans_gaps: true, spaces_rows: false });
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

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Few<usize> = self.tiling.counts.iter().map(|&count| count as usize).collect();
        let mut steps: Vec<&str> = self.steps.iter().map(Step::name).collect();
        steps.dedup();
        steps.truncate(4);
        let run =
            |transfers: &[Transfer]| transfers.iter().map(Transfer::run_bytes).max().unwrap_or(0);
        write!(
            f,
            "{} boxes of {} points ({})",
            self.tiling.boxes(),
            self.points,
            DisplayDims(&counts)
        )?;
        if !steps.is_empty() {
            write!(
                f,
                "; load runs of {} bytes; {}; {} bytes of scratch",
                run(&self.loads),
                steps.join(", "),
                self.bytes
            )?;
        }
        write!(f, "; store runs of {} bytes", run(&self.stores))
    }
}
