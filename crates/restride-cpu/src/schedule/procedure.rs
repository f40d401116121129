//! A *procedure* is all that is done for one box of a region: its loads, its steps and its stores.

use restride_common::DataType;
use restride_cpu_kernels::moves::{Area, Move, has_squares};
use restride_cpu_kernels::{LINE, Pair, Stores, element_bytes};
use restride_plan::{Accumulator, AxisId, InputId, LookedUp, Operand, Piece, Stage, Storage, Work};

use super::image::{Gaps, Image, Spacing};
use super::mirror::Mirror;
use super::nest::{Few, Nest, Outline, Target, source};
use super::slices::Deciding;
use super::steps::{Cell, Output, Sink, Step, Steps, Terms};
use super::tiling::Tiling;
use super::transfer::{End, Transfer};
use super::{Setting, Volume};

/// The most bytes of workspace for one box. A thread has two boxes at a time.
const MOST_WORKSPACE_BYTES: usize = 400 << 10;
/// The most bursts that a box loads, and the most that it stores.
const MOST_BURSTS: usize = 2560;
/// Runs of at least this many bytes, on average, are copied directly from the source to the
/// destination, without the workspace.
const LEAST_DIRECT_BYTES: usize = 2 * LINE;
/// The same limit for a region with several cells. Shorter runs share too many cache lines with
/// their neighbours, and such lines cannot be streamed.
const LEAST_DIRECT_BYTES_OF_SEVERAL: usize = 6 * LINE;

#[derive(Debug, Default)]
pub(crate) struct Procedure {
    pub(crate) loads: Vec<Transfer>,
    /// The sources that its steps read straight from their tensors.
    pub(crate) unloaded: Vec<UnloadedSource>,
    pub(crate) steps: Vec<Step>,
    /// The stores from the workspace. If there are no steps, these copy directly from the source
    /// instead.
    pub(crate) stores: Vec<Transfer>,
    /// The stores that are left out, because its steps write the destination themselves.
    pub(crate) unstored: Vec<Transfer>,
    /// The only size of box that it suits, as the number of steps of each shared loop. It has one if it leaves stores out.
    pub(crate) counts: Option<Few<i64>>,
    pub(crate) workspace_bytes: usize,
    /// The sum of its steps' work.
    pub(crate) work: usize,
    /// How much of that work is done in the time of one burst of its traffic. No step needs to pause more often.
    pub(crate) work_between_pauses: usize,
}

/// An *unloaded* source is a cell's source that is not copied into the workspace. The steps read it
/// straight from its tensor.
#[derive(Debug)]
pub(crate) struct UnloadedSource {
    /// The load that is left out. It still says what to prefetch.
    pub(crate) load: Transfer,
    /// How many bytes the steps may read, from the cell's first element on.
    pub(crate) reach: usize,
    /// Whether a step prefetches it, so that the traffic need not.
    pub(crate) is_prefetched: bool,
}

/// The kinds of procedure. Only the first suits every box.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// It suits any size of box and any addresses.
    General,
    /// It copies several cells directly, even if their runs are shorter than
    /// [`LEAST_DIRECT_BYTES_OF_SEVERAL`]. That pays as long as no streamed store covers only a part
    /// of a cache line.
    Direct,
    /// It leaves a source unloaded wherever that source's strides allow it.
    Unloaded,
    /// It does that too, and its steps write the destination themselves.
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
struct PlacedCell<'a> {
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

    /// Where a cell's source and its destination are in their tensors.
    fn tensor_ends(&self, cell: &Nest) -> Pair<End> {
        let (piece, end) =
            (&self.pieces[cell.piece], |operand| End::of_operand(operand, cell, self.tiling));
        Pair { from: end(source(piece)), to: end(&piece.dst) }
    }

    /// A transfer that leaves out each slice that a lookup skips.
    fn writing(&self, ends: Pair<End>, data_type: DataType, nest: &Nest) -> Transfer {
        if !self.stage.has_slices() {
            return Transfer::new(ends, data_type, &self.tiling.box_loops(nest), Gaps::Skipped);
        }
        let has_slices = |axis| self.stage.lookups().iter().any(|own| own.varies_along(axis));
        Transfer::sliced(ends, data_type, nest, self.tiling, Deciding::All, has_slices)
    }

    /// Whether each slice of an operand lies where an index says.
    fn is_gathered(&self, operand: &Operand) -> bool {
        self.stage.has_slices() && !operand.mapping.looked_up.is_empty()
    }

    /// Whether there is no padding, and nothing to convert.
    fn only_copies(&self) -> bool {
        !self.outline.targets.iter().any(Target::has_padding)
            && self.outline.cells().all(|cell| self.pieces[cell.piece].work.is_copy())
    }

    /// One transfer for each cell, directly from its source to its destination. None unless the box
    /// only copies whole bytes, in one run or in runs that are long on average.
    fn direct_copies(&self) -> Option<Vec<Transfer>> {
        let data_type = |cell: &Nest| self.pieces[cell.piece].dst.data_type;
        if !self.only_copies() || self.outline.cells().any(|cell| data_type(cell).bits() < 8) {
            return None;
        }
        let copy = |cell| self.writing(self.tensor_ends(cell), data_type(cell), cell);
        let copies: Vec<Transfer> = self.outline.cells().map(copy).collect();
        let [bytes, runs] =
            [Transfer::bytes, Transfer::runs].map(|count| copies.iter().map(count).sum::<usize>());
        let needs_longer_runs = copies.len() > 1 && self.kind != Kind::Direct;
        let least =
            if needs_longer_runs { LEAST_DIRECT_BYTES_OF_SEVERAL } else { LEAST_DIRECT_BYTES };
        (bytes >= runs * least || runs == 1).then_some(copies)
    }

    /// Whether a cell's 4-bit elements in an operand fill whole bytes, in every box and at any
    /// lookup.
    fn has_whole_bytes(&self, cell: &Nest, operand: &Operand) -> bool {
        let (end, box_loops) =
            (End::of_operand(operand, cell, self.tiling), self.tiling.box_loops(cell));
        let moves_by_bytes = |LookedUp { map, .. }: &LookedUp| {
            map.digits
                .iter()
                .map(|digit| digit.stride)
                .chain([map.stride])
                .all(|stride| stride % 2 == 0)
        };
        let mut loops =
            cell.loops.iter().chain(&self.tiling.shared).zip(box_loops.sizes()).zip(&end.strides);
        end.base % 2 == 0
            && operand.mapping.looked_up.iter().all(moves_by_bytes)
            && end.strides.iter().filter(|&&stride| stride == 1).count() == 1
            && loops.all(|((along, size_in_box), &stride)| match stride {
                1 => along.size % 2 == 0 && size_in_box % 2 == 0,
                _ => stride > 0 && stride % 2 == 0,
            })
    }

    /// Adds the load, the steps and the store of a box that only transposes 4-bit elements which
    /// fill whole bytes. Those can stay two to a byte. For any other box it adds nothing, and gives
    /// None.
    fn add_transpose_of_nibbles(&mut self) -> Option<()> {
        let cell = self.outline.cells().next().filter(|_| self.outline.cells().count() == 1)?;
        let piece = &self.pieces[cell.piece];
        let (data_type, operands) = (piece.dst.data_type, [source(piece), &piece.dst]);
        if data_type.bits() != 4
            || self.stage.has_slices()
            || !self.only_copies()
            || !operands.iter().all(|own| self.has_whole_bytes(cell, own))
        {
            return None;
        }
        let (loops, Pair { from: src, to: dst }) =
            (self.tiling.box_loops(cell), self.tensor_ends(cell));
        let [mut loaded, mut stored] = [&src, &dst].map(|end| {
            Image::new(&loops, &end.strides, data_type, Gaps::Skipped, Spacing::ForTranspose)
        });
        let moved = Some(loops.between(&loaded.strides, &stored.strides))
            .filter(|moved| has_squares(moved))?;
        for image in [&mut loaded, &mut stored] {
            image.address.offset = self.steps.reserve(image.len / 2, data_type);
        }
        let packed = |from, to| {
            let mut transfer = Transfer::new(Pair { from, to }, data_type, &loops, Gaps::Skipped);
            transfer.stays_packed = true;
            transfer
        };
        self.procedure.loads.push(packed(src, End::of_image(&loaded)));
        self.procedure.stores.push(packed(End::of_image(&stored), dst));
        let bytes = loaded.address.offset..loaded.address.offset + loaded.len.div_ceil(2);
        let moves = Move::plan_nibbles(self.steps.simd, bytes, stored.address.offset, &moved);
        self.steps.list.extend(moves.into_iter().map(Step::Move));
        Some(())
    }

    /// Makes room for an operand's image, and adds the load that fills it.
    fn loaded(&mut self, nest: &Nest, operand: &Operand, gaps: Gaps, spacing: Spacing) -> Image {
        let (loops, ty) = (self.tiling.box_loops(nest), operand.data_type);
        let (from, strides) =
            (End::of_operand(operand, nest, self.tiling), self.strides(nest, operand));
        if self.is_gathered(operand) {
            let image = self.image(nest, operand, spacing);
            let has_slices = |axis: AxisId| operand.mapping.axes[axis].is_looked_up;
            let ends = Pair { from, to: End::of_image(&image) };
            self.procedure.loads.push(Transfer::sliced(
                ends,
                ty,
                nest,
                self.tiling,
                Deciding::Own,
                has_slices,
            ));
            return image;
        }
        let mirror = Mirror::new(&loops, &strides, element_bytes(ty));
        let layout = Image::new(&loops, &mirror.turned(strides), ty, gaps, spacing);
        let loaded = self.steps.reserve_like(&layout, ty);
        self.procedure.loads.push(Transfer::new(
            Pair { from, to: mirror.end(&loops, &loaded) },
            ty,
            &loops,
            gaps,
        ));
        if !mirror.goes_backward() {
            return loaded;
        }
        let image = self.steps.reserve_like(&layout, ty);
        let moves = mirror.moves(self.steps.simd, &loops, Pair { from: &loaded, to: &image });
        self.steps.list.extend(moves.into_iter().map(Step::Move));
        image
    }

    /// Makes room for an operand's image, and adds the store that writes it to its tensor.
    fn stored(&mut self, nest: &Nest, operand: &Operand, spacing: Spacing) -> Image {
        let image = self.image(nest, operand, spacing);
        let ends =
            Pair { from: End::of_image(&image), to: End::of_operand(operand, nest, self.tiling) };
        self.procedure.stores.push(self.writing(ends, operand.data_type, nest));
        image
    }

    /// Makes room for an image that has none of an operand's gaps.
    fn image(&mut self, nest: &Nest, operand: &Operand, spacing: Spacing) -> Image {
        let (loops, ty) = (self.tiling.box_loops(nest), operand.data_type);
        let layout = Image::new(&loops, &self.strides(nest, operand), ty, Gaps::Skipped, spacing);
        self.steps.reserve_like(&layout, ty)
    }

    fn strides(&self, nest: &Nest, operand: &Operand) -> Few<i64> {
        nest.strides(&operand.mapping, &self.tiling.shared)
    }

    /// Whether a cell's program is run as a recode, if its stretches are long enough.
    fn recodes(&self, cell: &Nest) -> bool {
        let piece = &self.pieces[cell.piece];
        let types = Pair { from: source(piece).data_type, to: piece.dst.data_type };
        matches!(&*piece.work, Work::Map { program, .. } if Terms::of(self.steps.simd, piece, program, types).is_some())
    }

    /// Leaves a cell's source unloaded, and gives its image in the tensor. None if this kind of
    /// procedure loads its sources, or if the steps cannot read this one in its tensor.
    fn unloaded(&mut self, cell: &Nest) -> Option<Image> {
        let piece = &self.pieces[cell.piece];
        let ty = source(piece).data_type;
        let reduces = piece.per_group().is_some() || matches!(*piece.work, Work::Reduce(_));
        let is_blanked = reduces && self.stage.has_slices();
        if !matches!(self.kind, Kind::Unloaded | Kind::Unstored)
            || is_blanked
            || self.is_gathered(source(piece))
        {
            return None;
        }
        let narrows = element_bytes(piece.dst.data_type) < element_bytes(ty);
        let is_recoded_first =
            self.recodes(cell) && (narrows || !cell.transposes(piece, &self.tiling.stepping()));
        if ty.bits() == 4 && !(is_recoded_first && self.has_whole_bytes(cell, source(piece))) {
            return None;
        }
        let (loops, from) =
            (self.tiling.box_loops(cell), End::of_operand(source(piece), cell, self.tiling));
        // Steps that read one row after another do not mind if those are crowded.
        let image = if is_recoded_first || matches!(*piece.work, Work::Reduce(_)) {
            Image::in_tensor(&loops, &from.strides, ty)?
        } else {
            Image::in_source(&loops, &from.strides, ty)?
        };
        let to = End::of_image(&Image::new(&loops, &from.strides, ty, self.gaps, Spacing::Dense));
        let load = Transfer::new(Pair { from, to }, ty, &loops, self.gaps);
        self.procedure.unloaded.push(UnloadedSource { load, reach: 0, is_prefetched: false });
        Some(image)
    }

    /// Leaves out the store of a cell, and gives its place in the destination as its output. None if no step can write there.
    fn unstored(&mut self, cell: &Nest) -> Option<Output> {
        let dst = &self.pieces[cell.piece].dst;
        let splits_bytes = dst.data_type.bits() == 4 && !self.has_whole_bytes(cell, dst);
        if splits_bytes || self.stage.has_slices() {
            return None;
        }
        let (loops, to) = (self.tiling.box_loops(cell), End::of_operand(dst, cell, self.tiling));
        let image = Image::in_tensor(&loops, &to.strides, dst.data_type)?;
        let from = End::of_image(&image.compacted(&loops, Spacing::Dense));
        self.procedure.unstored.push(self.writing(
            Pair { from, to: to.clone() },
            dst.data_type,
            cell,
        ));
        Some(Output::Tensor(image, to))
    }

    /// The image of one of a cell's inputs. `spacing` is that of the cell's target.
    fn input(&mut self, cell: &Nest, input: InputId, spacing: Spacing) -> Image {
        let piece = &self.pieces[cell.piece];
        let operand = &piece.inputs[input];
        if input == InputId::SOURCE
            && let Some(image) = self.unloaded(cell)
        {
            image
        } else if piece.work.finds(input) {
            self.stored(cell, operand, Spacing::Dense)
        } else if operand.storage == piece.dst.storage {
            // Other threads may be storing to the gaps of a destination.
            self.loaded(cell, operand, Gaps::Skipped, spacing)
        } else if operand.storage == Storage::Offsets {
            // No step reads this image, since the indices follow from the cell.
            Image::dense(
                &self.tiling.box_loops(cell),
                &self.strides(cell, operand),
                operand.data_type,
            )
        } else {
            self.loaded(
                cell,
                operand,
                self.gaps,
                if input == InputId::SOURCE { spacing } else { Spacing::Dense },
            )
        }
    }

    /// Adds the loads, steps and stores of a map or a fill. All images get their room first, so
    /// that the rest of the workspace can hold the temporary arrays of each cell in turn.
    fn add_targets(&mut self) -> Option<()> {
        let (mut placed, stepping) = (Vec::new(), self.tiling.stepping());
        for target @ Target { whole, cells } in &self.outline.targets {
            let transposes =
                cells.iter().any(|cell| cell.transposes(&self.pieces[cell.piece], &stepping));
            let spacing = if transposes { Spacing::ForTranspose } else { Spacing::Dense };
            let image = (self.kind != Kind::Unstored)
                .then(|| self.stored(whole, &self.pieces[whole.piece].dst, spacing));
            if target.has_padding() {
                let image = image.as_ref()?;
                self.steps
                    .list
                    .push(Step::Clear(image.address.offset..image.address.offset + image.bytes()));
            }
            for nest in cells {
                let output = match image.as_ref().map(|image| image.of_cell(whole, nest)) {
                    Some(own) if nest.points() == whole.points() => Output::WholeTarget(own),
                    Some(own) => Output::PartOfTarget(own),
                    None if self.recodes(nest) => self.unstored(nest)?,
                    None => return None,
                };
                placed.push((self.placed(nest, spacing), output));
            }
        }
        placed.into_iter().try_for_each(|(cell, output)| {
            (self.steps.workspace_bytes <= MOST_WORKSPACE_BYTES).then_some(())?;
            self.with_source(cell, |builder, nest, inputs| builder.add_cell(nest, inputs, &output))
        })
    }

    /// Makes room for the images of a cell's inputs, and adds their loads.
    fn placed<'n>(&mut self, nest: &'n Nest, spacing: Spacing) -> PlacedCell<'n> {
        let inputs = InputId::all(self.pieces[nest.piece].inputs.len());
        let inputs: Vec<Image> = inputs.map(|input| self.input(nest, input, spacing)).collect();
        let is_unloaded = inputs[InputId::SOURCE].address.area == Area::Source;
        PlacedCell {
            nest,
            inputs,
            unloaded: is_unloaded.then(|| self.procedure.unloaded.len() - 1),
        }
    }

    /// Lets `add` add the steps of a cell, and notes what those do with its source if that is unloaded.
    fn with_source(
        &mut self,
        PlacedCell { nest, inputs, unloaded }: PlacedCell<'_>,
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

    /// Adds the steps that make the image whose groups a cell reduces. It holds the results of the
    /// prelude if there is one, and zeros in the slices that are not live.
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
        let placed: Vec<_> =
            outline.cells().map(|cell| self.placed(cell, Spacing::Dense)).collect();
        placed.into_iter().try_for_each(|cell| {
            self.with_source(cell, |builder, nest, inputs| {
                let dst = End::of_operand(&builder.pieces[nest.piece].dst, nest, builder.tiling);
                let image = builder.image_to_reduce(nest, &inputs)?;
                builder.steps.add_reduce(&builder.cell(nest), accumulators, &image, &dst);
                Some(())
            })
        })
    }
}
