//! Plans the step that runs a whole program as one [recode](restride_cpu_kernels::convert::recode).
//!
//! Unlike a conversion, a recode goes [row](Row) by row, and each row has its own offset on both
//! sides. So a recode can read and write the tensors themselves. It needs a move only if the runs
//! that the source and the target have in common are shorter than a [`BLOCK`], as they are in a
//! transpose.

mod rows;
mod terms;

use restride_cpu_kernels::Pair;
use restride_cpu_kernels::convert::recode::{Formula, Packing, Parameters, Recode, Row};
use restride_cpu_kernels::convert::{BLOCK, CHUNK};
use restride_cpu_kernels::moves::{Address, Area};
use restride_plan::{InputId, NodeId};

use self::rows::{Room, Traversal};
pub(crate) use self::terms::Terms;
use super::program::{self, Readable};
use super::{Cell, Output, Spread, Step, Steps, layout_for_converting};
use crate::schedule::image::{Image, Spacing};
use crate::schedule::transfer::End;

/// How far the prefetches run ahead in a source that is not loaded. Prefetching from within the
/// loop overlaps better with the arithmetic than the traffic's prefetches do.
const PREFETCH_BYTES: usize = 4096;
/// The units of work that about a [`CHUNK`] of elements takes.
const WORK_OF_A_CHUNK: usize = 3;

#[derive(Debug)]
pub(crate) struct Recoding {
    pub(crate) kernel: Recode,
    pub(crate) src: Address,
    pub(crate) dst: Sink,
    /// Where the parameters' values are in the workspace.
    pub(crate) parameters: Parameters<usize>,
    /// How many rows ahead it prefetches its source.
    pub(crate) rows_ahead: usize,
    /// The fewest rows that it takes between two pauses for the traffic. Together they have up to
    /// about a [`CHUNK`] of elements.
    pub(crate) rows_at_a_time: usize,
    /// The units of work that those rows take.
    pub(crate) work_at_a_time: usize,
}

/// What a recode writes.
#[derive(Clone, Debug)]
pub(crate) enum Sink {
    /// The workspace, from this byte on.
    Workspace(usize),
    /// The destination itself.
    Tensor(End),
}

impl Recoding {
    pub(super) fn work(&self) -> usize {
        self.kernel.rows().len().div_ceil(self.rows_at_a_time) * self.work_at_a_time
    }

    pub(super) fn source_reach(&self) -> usize {
        if self.src.area == Area::Source { self.kernel.reach().from } else { 0 }
    }
}

impl Output {
    fn room(&self) -> Room {
        if matches!(self, Self::WholeTarget(_)) { Room::Image } else { Room::Elements }
    }

    /// The layout over which a recode with this output spreads its parameters.
    fn layout(&self, cell: &Cell<'_>) -> Image {
        match self {
            Self::WholeTarget(image) => image.clone(),
            Self::PartOfTarget(image) | Self::Tensor(image, _) => {
                image.compacted(&cell.loops, Spacing::Dense)
            }
        }
    }

    /// Whether the output and a source have runs in common that are at least a [`BLOCK`] long, or
    /// that are the whole image.
    fn shares_runs_with(&self, cell: &Cell<'_>, src: &Image) -> bool {
        let (images, layout) = (Pair { from: src, to: self.image() }, &self.layout(cell));
        Traversal { loops: &cell.loops, images, layout, room: self.room() }.run_len()
            >= BLOCK.min(layout.len)
    }
}

impl Steps {
    /// Adds the steps that compute a cell's results by a recode. None if a recode is not
    /// worthwhile. The caller must then take back any steps that were added.
    pub(super) fn add_recoded(
        &mut self,
        cell: &Cell<'_>,
        terms: &Terms<'_>,
        inputs: &[Image],
        output: &Output,
    ) -> Option<()> {
        let (src, dst) = (&inputs[InputId::SOURCE], output.image());
        if output.shares_runs_with(cell, src) {
            return self.add_recode(cell, terms, inputs, src, output);
        }
        // Moving narrow elements is cheaper than moving wide ones, so the move goes on the side
        // that has those.
        let narrows = dst.element_bytes() < src.element_bytes();
        if src.is_packed() {
            return None;
        } else if let Output::Tensor(..) = output {
            let layout = Image { data_type: src.data_type, ..dst.clone() };
            let moved =
                self.rearranged(cell, src, &layout.compacted(&cell.loops, Spacing::ForTranspose));
            return self.add_recode(cell, terms, inputs, &moved, output).filter(|()| !narrows);
        }
        let in_source_order = Image { data_type: dst.data_type, ..src.clone() }
            .compacted(&cell.loops, Spacing::ForTranspose);
        let (moved, layout);
        if narrows && Output::WholeTarget(in_source_order.clone()).shares_runs_with(cell, src) {
            (moved, layout) = (src.clone(), in_source_order);
        } else {
            layout = layout_for_converting(cell, src, output);
            moved = self.rearranged(cell, src, &layout);
            if output.is_whole_with(&layout) {
                return self.add_recode(cell, terms, inputs, &moved, output);
            }
        }
        let results = self.reserve_like(&layout, dst.data_type);
        self.add_recode(cell, terms, inputs, &moved, &Output::WholeTarget(results.clone()))?;
        self.add_copy(cell, &results, dst);
        Some(())
    }

    /// Adds the steps that compute the parameters, and then the recode from `src` to `output`.
    fn add_recode(
        &mut self,
        cell: &Cell<'_>,
        terms: &Terms<'_>,
        inputs: &[Image],
        src: &Image,
        output: &Output,
    ) -> Option<()> {
        let (dst, layout) = (output.image(), &output.layout(cell));
        let mut spread = |node: Option<NodeId>| match node {
            Some(node) => {
                program::spread(self, cell, terms.program, Readable::of(inputs), node, layout)
            }
            None => Spread::uniform(0, layout.len),
        };
        let (scale, zero_point) = (&spread(terms.nodes.scale), &spread(terms.nodes.zero_point));
        let traversal = Traversal {
            loops: &cell.loops,
            images: Pair { from: src, to: dst },
            layout,
            room: output.room(),
        };
        let rows = traversal.rows(Parameters { scale, zero_point })?;

        let splits_bytes = |row: &Row| {
            let is_odd =
                |image: &Image, start: u32| image.is_packed() && (start | row.len) % 2 == 1;
            is_odd(src, row.starts.from) || is_odd(dst, row.starts.to)
        };
        if rows.iter().any(splits_bytes) {
            return None;
        }
        let packing =
            |image: &Image| if image.is_packed() { Packing::Pairs } else { Packing::Bytes };
        let formula = Formula {
            types: Pair { from: src.data_type, to: dst.data_type },
            packings: Pair { from: packing(src), to: packing(dst) },
            scaling: terms.scaling,
            has_zero_point: terms.nodes.zero_point.is_some(),
            patterns: Parameters { scale: scale.pattern(), zero_point: zero_point.pattern() },
            saturate_fp8: terms.program.mode.saturate_fp8,
        };
        let row_len = rows.iter().map(Row::elements).sum::<usize>() / rows.len();
        let rows_at_a_time = (CHUNK / row_len).max(1);
        let rows_ahead = match src.address.area {
            Area::Workspace => 0,
            // An earlier step, such as a reduction, reads all of a box's source before the recode
            // starts. So the recode prefetches a whole box ahead.
            Area::Source if self.has_read_source() => rows.len(),
            Area::Source => (8 * PREFETCH_BYTES / src.data_type.bits() as usize)
                .div_ceil(row_len)
                .min(rows.len()),
        };
        self.list.push(Step::Recode(Box::new(Recoding {
            kernel: Recode::new(formula, rows),
            src: src.address,
            dst: match output {
                Output::Tensor(_, end) => Sink::Tensor(end.clone()),
                Output::WholeTarget(_) | Output::PartOfTarget(_) => {
                    Sink::Workspace(dst.address.offset)
                }
            },
            parameters: Parameters { scale: scale.offset, zero_point: zero_point.offset },
            rows_ahead,
            rows_at_a_time,
            work_at_a_time: (rows_at_a_time * row_len * WORK_OF_A_CHUNK / CHUNK).max(1),
        })));
        Some(())
    }

    /// Whether any step so far reads the unloaded source that the last [`Step::PickSource`]
    /// selected.
    fn has_read_source(&self) -> bool {
        let mut since =
            self.list.iter().rev().take_while(|step| !matches!(step, Step::PickSource(_)));
        since.any(|step| step.source_reach() > 0)
    }
}
