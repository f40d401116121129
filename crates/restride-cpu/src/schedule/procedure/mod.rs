//! A *procedure* is all that is done for one box of a region: its loads, its steps and its stores.

mod copies;
mod operands;

use restride_cpu_kernels::moves::Area;
use restride_cpu_kernels::{Pair, Stores};
use restride_plan::{Accumulator, InputId, Piece, Stage, Storage, Work};

use super::image::{Gaps, Image, Spacing};
use super::nest::{Few, Nest, Outline, Target};
use super::steps::{Cell, Output, Sink, Step, Steps};
use super::tiling::Tiling;
use super::transfer::{End, Transfer};
use super::{Setting, Volume};

/// The most bytes of workspace for one box. A thread has two workspaces.
const MOST_WORKSPACE_BYTES: usize = 400 << 10;
/// The most bursts that a box loads, and the most that it stores.
const MOST_BURSTS: usize = 2560;

#[derive(Debug, Default)]
pub(crate) struct Procedure {
    pub(crate) loads: Vec<Transfer>,
    /// The sources that its steps read in their tensors, with no load.
    pub(crate) unloaded: Vec<UnloadedSource>,
    pub(crate) steps: Vec<Step>,
    /// The stores from the workspace. If there are no steps, these copy directly from the source
    /// instead.
    pub(crate) stores: Vec<Transfer>,
    /// The stores that are left out, because the steps write the destination themselves. Such a
    /// destination is *unstored*.
    pub(crate) unstored: Vec<Transfer>,
    /// If the procedure leaves stores out, it suits only boxes with this many iterations of each
    /// shared loop. Otherwise this is None, and it suits any size.
    pub(crate) counts: Option<Few<i64>>,
    pub(crate) workspace_bytes: usize,
    /// The sum of its steps' work.
    pub(crate) work: usize,
    /// How much of that work is done in the time of one burst of the traffic. The steps *pause* to
    /// let the traffic copy its bursts, and need not do so more often than this.
    pub(crate) work_between_pauses: usize,
}

/// An *unloaded* source is a cell's source that is not copied into the workspace. The steps read it
/// in its tensor.
#[derive(Debug)]
pub(crate) struct UnloadedSource {
    /// The load that is left out. It still says what to prefetch.
    pub(crate) load: Transfer,
    /// How many bytes the steps may read, from the cell's first element on.
    pub(crate) reach: usize,
    /// Whether a step prefetches it, so that the traffic need not.
    pub(crate) is_prefetched: bool,
}

/// The kinds of procedure. Only the general one suits every box.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// It suits any size of box and any addresses.
    General,
    /// It copies its cells directly, even if their runs are too short for the general procedure to
    /// do so. That pays as long as the stores go through the caches, or cover whole cache lines.
    Direct,
    /// It leaves a source unloaded wherever that source's strides allow it.
    Unloaded,
    /// It leaves sources unloaded as [`Self::Unloaded`] does, and its steps also write the
    /// destination themselves.
    Unstored,
}

impl Procedure {
    /// None if a box would be too large, or if there is no procedure of this kind.
    pub(super) fn new(
        stage: &Stage,
        setting: Setting,
        outline: &Outline,
        tiling: &Tiling,
        kind: Kind,
    ) -> Option<Self> {
        let (steps, procedure) = (Steps::new(setting.simd), Self::default());
        let pieces = stage.pieces();
        let mut builder =
            Builder { stage, pieces, outline, tiling, kind, gaps: setting.gaps, steps, procedure };
        if let Some(copies) = builder.direct_copies() {
            builder.procedure.stores = copies;
        } else if kind == Kind::Direct {
            return None;
        } else if let Work::Reduce(reduce) = &*pieces[0].work {
            builder.add_reduce(&reduce.accumulators)?;
        } else if builder.add_transpose_of_nibbles().is_none() {
            builder.add_targets()?;
        }
        let Steps { list: steps, workspace_bytes, .. } = builder.steps;
        let work = steps.iter().map(Step::work).sum();
        let mut procedure = Self { steps, workspace_bytes, work, ..builder.procedure };
        procedure.work_between_pauses = match setting.volume {
            // A small stage has no traffic.
            Volume::Small => work,
            Volume::Medium | Volume::Large => work / procedure.traffic().max(1),
        };
        if kind == Kind::Unstored {
            procedure.counts = Some(tiling.counts.clone());
            let can_stream = |step: &Step| match step {
                Step::Recode(own) => {
                    matches!(own.dst, Sink::Workspace(_)) || own.kernel.can_stream()
                }
                _ => true,
            };
            let streams = procedure.steps.iter().all(can_stream)
                && procedure.unstored.iter().all(|store| store.stores_lines_from(0));
            if procedure.unstored.is_empty()
                || setting.volume.stores() == Stores::Streamed && !streams
            {
                return None;
            }
        }
        (workspace_bytes <= MOST_WORKSPACE_BYTES && procedure.bursts() <= MOST_BURSTS)
            .then_some(procedure)
    }

    /// About how many bursts the traffic copies or prefetches for one box.
    fn traffic(&self) -> usize {
        let prefetches =
            self.unloaded.iter().filter(|source| !source.is_prefetched).map(|source| &source.load);
        self.loads.iter().chain(prefetches).chain(&self.stores).map(Transfer::bursts).sum()
    }

    /// The most bursts that a box loads, or that it stores.
    pub(super) fn bursts(&self) -> usize {
        let sum = |transfers: &[Transfer]| transfers.iter().map(Transfer::bursts).sum::<usize>();
        sum(&self.loads).max(sum(&self.stores))
    }
}

struct Builder<'a> {
    stage: &'a Stage,
    pieces: &'a [Piece],
    outline: &'a Outline,
    tiling: &'a Tiling,
    kind: Kind,
    gaps: Gaps,
    steps: Steps,
    /// The procedure so far. It has only the transfers, since the steps are collected in `steps`.
    procedure: Procedure,
}

/// A cell whose images have been given room in the workspace, but whose steps are not yet listed.
struct ReservedCell<'a> {
    nest: &'a Nest,
    inputs: Vec<Image>,
    /// If its source is unloaded, this is that source's position in [`Procedure::unloaded`].
    unloaded: Option<usize>,
}

impl<'a> Builder<'a> {
    fn cell(&self, nest: &Nest) -> Cell<'a> {
        let piece = &self.pieces[nest.piece];
        let indices = piece.inputs.iter().find(|input| input.storage == Storage::Offsets);
        Cell {
            piece,
            indices: indices.map(|indices| End::of_operand(indices, nest, self.tiling)),
            piece_index: nest.piece,
            loops: self.tiling.box_loops(nest),
        }
    }

    /// Adds the loads, steps and stores of a map or a fill. All images get their room first, so
    /// that the rest of the workspace can hold the temporary arrays of each cell in turn.
    fn add_targets(&mut self) -> Option<()> {
        let (mut reserved, iterated) = (Vec::new(), self.tiling.iterated());
        for target @ Target { bounds, cells } in &self.outline.targets {
            let transposes =
                cells.iter().any(|cell| cell.transposes(&self.pieces[cell.piece], &iterated));
            let spacing = if transposes { Spacing::ForTranspose } else { Spacing::Dense };
            let image = (self.kind != Kind::Unstored)
                .then(|| self.stored(bounds, &self.pieces[bounds.piece].dst, spacing));
            if target.has_padding() {
                let image = image.as_ref()?;
                self.steps
                    .list
                    .push(Step::Clear(image.address.offset..image.address.offset + image.bytes()));
            }
            for nest in cells {
                let output = match image.as_ref().map(|image| image.of_cell(bounds, nest)) {
                    Some(own) if nest.points() == bounds.points() => Output::WholeTarget(own),
                    Some(own) => Output::PartOfTarget(own),
                    None if self.recodes(nest) => self.unstored(nest)?,
                    None => return None,
                };
                reserved.push((self.reserved(nest, spacing), output));
            }
        }
        reserved.into_iter().try_for_each(|(cell, output)| {
            (self.steps.workspace_bytes <= MOST_WORKSPACE_BYTES).then_some(())?;
            self.with_source(cell, |builder, nest, inputs| builder.add_cell(nest, inputs, &output))
        })
    }

    /// Makes room for the images of a cell's inputs, and adds their loads.
    fn reserved<'n>(&mut self, nest: &'n Nest, spacing: Spacing) -> ReservedCell<'n> {
        let inputs = InputId::all(self.pieces[nest.piece].inputs.len());
        let inputs: Vec<Image> = inputs.map(|input| self.input(nest, input, spacing)).collect();
        let is_unloaded = inputs[InputId::SOURCE].address.area == Area::Source;
        ReservedCell {
            nest,
            inputs,
            unloaded: is_unloaded.then(|| self.procedure.unloaded.len() - 1),
        }
    }

    /// Calls `add` to list the steps of a cell. If the cell's source is unloaded, this also notes
    /// how far those steps read in it, and whether they prefetch it.
    fn with_source(
        &mut self,
        ReservedCell { nest, inputs, unloaded }: ReservedCell<'_>,
        add: impl FnOnce(&mut Self, &Nest, Vec<Image>) -> Option<()>,
    ) -> Option<()> {
        self.steps.list.extend(unloaded.map(Step::PickSource));
        let first_step = self.steps.list.len();
        add(self, nest, inputs)?;
        if let Some(at) = unloaded {
            let (source, steps) =
                (&mut self.procedure.unloaded[at], &self.steps.list[first_step..]);
            source.is_prefetched = steps.iter().any(Step::prefetches);
            source.reach = steps.iter().map(Step::source_reach).fold(0, usize::max);
        }
        Some(())
    }

    /// Adds the steps of a map's cell.
    fn add_cell(&mut self, nest: &Nest, mut inputs: Vec<Image>, output: &Output) -> Option<()> {
        let cell = self.cell(nest);
        let Work::Map { program, grouping } = &*cell.piece.work else {
            unreachable!("a fill has no cells")
        };
        if let Some((grouping, in_group)) =
            grouping.as_ref().zip(nest.loops_in_group(cell.piece, &self.tiling.shared))
        {
            inputs[InputId::SOURCE] = self.image_to_reduce(nest, &inputs)?;
            self.steps.add_finding(&cell, grouping, &in_group, &inputs);
        }
        self.steps.add_map(&cell, program, inputs, output)
    }

    /// Adds the steps that make the image whose groups a cell reduces. If the piece has a
    /// [prelude](Work::prelude), which is a program that runs before the reduction, the image holds
    /// its results. Slices that a lookup skips or turns into padding are zeros in it.
    fn image_to_reduce(&mut self, nest: &Nest, inputs: &[Image]) -> Option<Image> {
        let (cell, mut image) = (self.cell(nest), inputs[InputId::SOURCE].clone());
        if let Some(prelude) = cell.piece.work.prelude() {
            image = self.steps.add_prelude(&cell, prelude, inputs)?;
        }
        if self.stage.has_slices() {
            image = self.steps.unshared(&cell, &image);
            let ends = Pair { from: End::of_image(&image), to: End::of_image(&image) };
            self.steps.list.push(Step::Blank(Box::new(self.writing(ends, image.data_type, nest))));
        }
        (!image.is_packed()).then_some(image)
    }

    /// Adds the loads and steps of a reduce. It has no stores, because its steps update the
    /// accumulators in their buffer.
    fn add_reduce(&mut self, accumulators: &[Accumulator]) -> Option<()> {
        let outline = self.outline;
        let reserved: Vec<_> =
            outline.cells().map(|cell| self.reserved(cell, Spacing::Dense)).collect();
        reserved.into_iter().try_for_each(|cell| {
            self.with_source(cell, |builder, nest, inputs| {
                let dst = End::of_operand(&builder.pieces[nest.piece].dst, nest, builder.tiling);
                let image = builder.image_to_reduce(nest, &inputs)?;
                builder.steps.add_reduce(&builder.cell(nest), accumulators, &image, &dst);
                Some(())
            })
        })
    }
}
