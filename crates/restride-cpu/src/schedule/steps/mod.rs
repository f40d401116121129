//! The steps that turn the images of a box's inputs into those of its targets.

mod conversion;
mod fold;
mod gate;
mod indices;
mod program;
mod recoding;
mod search;
mod spread;

use std::ops::Range;

use restride_common::DataType;
use restride_cpu_kernels::convert::GRAIN;
use restride_cpu_kernels::moves::{Address, Area, Move};
use restride_cpu_kernels::{Loop, Pair, Simd, element_bytes};
use restride_plan::{Accumulator, FloatProgram, Grouping, InputId, Piece, Program, Reduction};

pub(crate) use self::conversion::{Conversion, Instruction, Op, Slot};
pub(crate) use self::indices::Indices;
use self::program::Readable;
pub(crate) use self::recoding::{Recoding, Sink, Terms};
use self::search::Cells;
pub(crate) use self::search::Trying;
pub(crate) use self::spread::Spread;
use super::image::{Image, Spacing};
use super::nest::Few;
use super::tiling::{BoxLoops, Extent};
use super::transfer::{End, Transfer};

/// About how many elements are reduced in one unit of work.
pub(crate) const REDUCED_PER_UNIT: usize = 1024;

/// One thing that a procedure does between its loads and its stores.
#[derive(Debug)]
pub(crate) enum Step {
    /// Zeroes these bytes of the workspace, which is how a target gets its padding.
    Clear(Range<usize>),
    /// Zeroes the slices of an image that a lookup skips or turns into padding, so that they change
    /// no reduction. Both ends of the transfer are that image.
    Blank(Box<Transfer>),
    /// Selects the unloaded source that the following steps read, by its position in the
    /// procedure's list of unloaded sources.
    PickSource(usize),
    /// Copies an image, usually into another order.
    Move(Move),
    Convert(Conversion),
    Recode(Box<Recoding>),
    Reduce(Reducing),
    Accumulate(Accumulating),
    /// Runs the trial of one candidate of a search.
    Try(Box<Trying>),
}

/// Reduces each group of an image to one element of another.
#[derive(Debug)]
pub(crate) struct Reducing {
    pub(crate) reduction: Reduction,
    /// The sizes of the cell's own loops.
    pub(crate) own_sizes: Few<usize>,
    /// How many elements a full box has.
    points: usize,
    pub(crate) src: Image,
    /// The image with one element for each group. If `src` is in the workspace too, this image lies
    /// after it.
    pub(crate) results: Image,
}

/// Combines the results of a [`Reducing`] into the accumulators in a buffer.
#[derive(Debug)]
pub(crate) struct Accumulating {
    pub(crate) reduction: Reduction,
    /// The sizes of the cell's own loops.
    pub(crate) own_sizes: Few<usize>,
    pub(crate) results: Image,
    pub(crate) accumulators: End,
}

impl Reducing {
    pub(crate) fn work(&self) -> usize {
        self.points.div_ceil(REDUCED_PER_UNIT)
    }
}

impl Step {
    /// About how long it takes, in the units of [`Traffic`](restride_cpu_kernels::copy::Traffic).
    pub(crate) fn work(&self) -> usize {
        match self {
            Self::PickSource(_) => 0,
            Self::Clear(_) | Self::Blank(_) | Self::Accumulate(_) => 1,
            Self::Reduce(step) => step.work(),
            Self::Try(step) => step.work(),
            Self::Move(step) => step.units(),
            Self::Convert(step) => step.work(),
            Self::Recode(step) => step.work(),
        }
    }

    /// How many bytes it may read of a source that is not loaded.
    pub(crate) fn source_reach(&self) -> usize {
        match self {
            Self::Move(step) => step.source_reach(),
            Self::Convert(step) => step.source_reach,
            Self::Recode(step) => step.source_reach(),
            Self::Reduce(step) if step.src.address.area == Area::Source => step.src.bytes(),
            Self::Clear(_)
            | Self::Blank(_)
            | Self::PickSource(_)
            | Self::Reduce(_)
            | Self::Accumulate(_)
            | Self::Try(_) => 0,
        }
    }

    /// Whether it prefetches an unloaded source by itself.
    pub(crate) fn prefetches(&self) -> bool {
        matches!(self, Self::Recode(step) if step.rows_ahead > 0)
    }

    /// Its name in the description of a schedule. None if it is not worth listing there.
    pub(crate) fn name(&self) -> Option<&'static str> {
        Some(match self {
            Self::PickSource(_) | Self::Blank(_) => return None,
            Self::Clear(_) => "clear",
            Self::Move(step) => step.name(),
            Self::Recode(_) => "recode",
            Self::Convert(_) => "convert",
            Self::Reduce(_) => "reduce",
            Self::Accumulate(_) => "accumulate",
            Self::Try(_) => "try",
        })
    }
}

/// A box's steps so far, and the room that they have taken in the workspace.
pub(crate) struct Steps {
    pub(crate) simd: Simd,
    pub(crate) list: Vec<Step>,
    /// The bytes of the workspace that are in use now.
    in_use: usize,
    /// The most bytes that have been in use at once.
    pub(crate) workspace_bytes: usize,
}

/// A cell whose steps are being listed.
#[derive(Clone)]
pub(crate) struct Cell<'a> {
    pub(crate) piece: &'a Piece,
    /// The position of that piece in the stage.
    pub(crate) piece_index: usize,
    pub(crate) loops: BoxLoops,
    /// If it rounds stochastically, this gives the [index](Indices) of each of its points.
    pub(crate) indices: Option<End>,
}

/// The image that a cell's results go to, and whether the cell has that image to itself.
pub(crate) enum Output {
    /// The cell covers its target, so it may also overwrite what lies between its elements.
    WholeTarget(Image),
    /// Other cells' elements, or padding, may lie between its own.
    PartOfTarget(Image),
    /// The results are written to the destination itself, which only a recode can do.
    Tensor(Image, End),
}

impl Output {
    fn image(&self) -> &Image {
        let (Self::WholeTarget(image) | Self::PartOfTarget(image) | Self::Tensor(image, _)) = self;
        image
    }

    /// Whether the output is a whole target with the strides of `layout`. Results in that layout
    /// can then be written to it as one array, gaps included.
    fn is_whole_with(&self, layout: &Image) -> bool {
        matches!(self, Self::WholeTarget(image) if image.strides == layout.strides)
    }
}

impl Cell<'_> {
    fn own_sizes(&self) -> Few<usize> {
        self.loops.sizes().take(self.loops.own).collect()
    }
}

impl Steps {
    pub(crate) fn new(simd: Simd) -> Self {
        Self { simd, list: Vec::new(), in_use: 0, workspace_bytes: 0 }
    }

    /// Reserves room in the workspace for `len` elements, and for what a kernel may access past
    /// them. It gives the offset of that room.
    pub(crate) fn reserve(&mut self, len: usize, data_type: DataType) -> usize {
        let offset = self.in_use;
        self.in_use += (len.next_multiple_of(GRAIN) + GRAIN) * element_bytes(data_type);
        self.workspace_bytes = self.workspace_bytes.max(self.in_use);
        offset
    }

    /// Reserves room for a new image that has the strides of `layout`.
    pub(crate) fn reserve_like(&mut self, layout: &Image, data_type: DataType) -> Image {
        Image {
            address: Address::in_workspace(self.reserve(layout.len, data_type)),
            data_type,
            ..layout.clone()
        }
    }

    /// Adds some steps, and then frees the room that they took.
    fn with_temporaries(&mut self, add: impl FnOnce(&mut Self)) {
        let before = self.in_use;
        add(self);
        self.in_use = before;
    }

    /// As [`Self::with_temporaries`], but takes the steps back if `add` gives None.
    fn attempt(&mut self, add: impl FnOnce(&mut Self) -> Option<()>) -> Option<()> {
        let (len, in_use, workspace_bytes) = (self.list.len(), self.in_use, self.workspace_bytes);
        let added = add(self);
        self.in_use = in_use;
        if added.is_none() {
            self.list.truncate(len);
            self.workspace_bytes = workspace_bytes;
        }
        added
    }

    fn add_move(&mut self, from: &Image, to: usize, loops: &[Loop]) {
        let moves = Move::plan(self.simd, from.address, to, loops, from.element_bytes());
        self.list.extend(moves.into_iter().map(Step::Move));
    }

    fn add_copy(&mut self, cell: &Cell<'_>, from: &Image, to: &Image) {
        self.add_move(from, to.address.offset, &cell.loops.between(&from.strides, &to.strides));
    }

    /// An image with the elements of `image` and the strides of `layout`. If the strides differ,
    /// this adds the move that makes it.
    fn rearranged(&mut self, cell: &Cell<'_>, image: &Image, layout: &Image) -> Image {
        if image.strides == layout.strides {
            return image.clone();
        }
        let rearranged = self.reserve_like(layout, image.data_type);
        self.add_copy(cell, image, &rearranged);
        rearranged
    }

    /// An image with the same values, in which no two points share an element. If some points share
    /// one in `image`, this adds the move that gives each its own.
    pub(crate) fn unshared(&mut self, cell: &Cell<'_>, image: &Image) -> Image {
        match is_broadcast(cell, image) {
            true => self.rearranged(cell, image, &image.compacted(&cell.loops, Spacing::Dense)),
            false => image.clone(),
        }
    }

    /// Adds the steps of a *prelude*, which is the program that runs on the source's elements
    /// before they are reduced. It gives the image of the results.
    pub(crate) fn add_prelude(
        &mut self,
        cell: &Cell<'_>,
        prelude: &FloatProgram,
        inputs: &[Image],
    ) -> Option<Image> {
        let layout = inputs[InputId::SOURCE].compacted(&cell.loops, Spacing::Dense);
        let results = self.reserve_like(&layout, cell.piece.work.prelude_type());
        let (program, output) =
            (Program::Float(prelude.clone()), Output::WholeTarget(results.clone()));
        self.add_map(cell, &program, inputs.to_vec(), &output)?;
        Some(results)
    }

    /// Adds the step that reduces each group of a source, and gives the image of its results, which
    /// has the strides of `layout`.
    fn reduced(
        &mut self,
        cell: &Cell<'_>,
        reduction: Reduction,
        src: &Image,
        layout: &Image,
    ) -> Image {
        let results = self.reserve_like(layout, reduction.result_type(src.data_type));
        let step = Reducing {
            reduction,
            own_sizes: cell.own_sizes(),
            points: cell.loops.sizes().product(),
            src: src.clone(),
            results: results.clone(),
        };
        self.list.push(Step::Reduce(step));
        results
    }

    /// Adds the steps of a cell of a reduce, whose destination is `dst`.
    pub(crate) fn add_reduce(
        &mut self,
        cell: &Cell<'_>,
        accumulators: &[Accumulator],
        src: &Image,
        dst: &End,
    ) {
        self.with_temporaries(|steps| {
            let layout = Image::dense(&cell.loops, &dst.strides, src.data_type);
            for &Accumulator { reduction, distance } in accumulators {
                let results = steps.reduced(cell, reduction, src, &layout);
                let accumulators = End { base: dst.base + distance, ..dst.clone() };
                let step =
                    Accumulating { reduction, own_sizes: cell.own_sizes(), results, accumulators };
                steps.list.push(Step::Accumulate(step));
            }
        });
    }

    /// Adds the steps that fill the images of the inputs that a cell finds. `in_group` says which
    /// of its loops stay within a group.
    pub(crate) fn add_finding(
        &mut self,
        cell: &Cell<'_>,
        grouping: &Grouping,
        in_group: &[bool],
        inputs: &[Image],
    ) {
        // The programs run once for each group, so each loop that stays within a group gets only
        // one iteration.
        let mut groups = cell.clone();
        for (extent, _) in
            groups.loops.extents.iter_mut().zip(in_group).filter(|(_, is_in)| **is_in)
        {
            *extent = Extent { size: 1, is_whole: true };
        }
        let (src, layout) = (&inputs[InputId::SOURCE], &inputs[grouping.found[0].input]);
        self.with_temporaries(|steps| {
            let reduce = |&reduction: &Reduction| steps.reduced(cell, reduction, src, layout);
            let reduced: Vec<Image> = grouping.reductions.iter().map(reduce).collect();
            let mut readable = Readable { inputs, reduced: &reduced, winners: None };
            let winners = (grouping.trials.as_ref()).map(|trials| {
                steps.add_trials(
                    Cells { points: cell, groups: &groups },
                    grouping,
                    trials,
                    readable,
                )
            });
            readable.winners = winners.as_ref();
            for found in &grouping.found {
                let program = Program::Float(found.program.clone());
                program::add(steps, &groups, &program, readable, &inputs[found.input]);
            }
        });
    }

    /// Adds the steps that compute a cell's results from the images of its inputs. Only a recode
    /// can read a packed source or write the destination itself, so in those cases this gives None
    /// if no recode suits the cell.
    pub(crate) fn add_map(
        &mut self,
        cell: &Cell<'_>,
        program: &Program,
        mut inputs: Vec<Image>,
        output: &Output,
    ) -> Option<()> {
        let (src, dst) = (&inputs[InputId::SOURCE], output.image());
        let terms = Terms::of(
            self.simd,
            cell.piece,
            program,
            Pair { from: src.data_type, to: dst.data_type },
        );
        if terms
            .and_then(|terms| {
                self.attempt(|steps| steps.add_recoded(cell, &terms, &inputs, output))
            })
            .is_some()
        {
            return Some(());
        } else if src.is_packed() || matches!(output, Output::Tensor(..)) {
            return None;
        } else if *program == Program::Copy {
            self.add_copy(cell, src, dst);
            return Some(());
        }
        let layout = layout_for_converting(cell, src, output);
        self.with_temporaries(|steps| {
            // Only the source has to be moved into this layout. The conversion itself spreads the
            // values of the other inputs over the elements.
            inputs[InputId::SOURCE] = steps.rearranged(cell, &inputs[InputId::SOURCE], &layout);
            let readable = Readable::of(&inputs);
            if output.is_whole_with(&layout) {
                return program::add(steps, cell, program, readable, dst);
            }
            let results = steps.reserve_like(&layout, dst.data_type);
            program::add(steps, cell, program, readable, &results);
            steps.add_copy(cell, &results, dst);
        });
        Some(())
    }
}

/// Whether some of a cell's points share an element of an image.
fn is_broadcast(cell: &Cell<'_>, image: &Image) -> bool {
    cell.loops.sizes().zip(&image.strides).any(|(size, &stride)| stride == 0 && size > 1)
}

/// The layout in which a cell's elements are converted.
///
/// A conversion also works through the gaps of its image, so the layout should have few gaps.
/// Moving narrow elements is cheaper than moving wide ones, so a cell that narrows its elements
/// converts them in the source's layout and moves them afterwards.
fn layout_for_converting(cell: &Cell<'_>, src: &Image, output: &Output) -> Image {
    let points: usize = cell.loops.sizes().product();
    let src_suits = !is_broadcast(cell, src) && src.len <= points + points / 2;
    let usual = match output {
        Output::WholeTarget(dst) if src_suits && dst.element_bytes() < src.element_bytes() => {
            src.clone()
        }
        Output::WholeTarget(dst) => dst.clone(),
        _ if src_suits => src.clone(),
        _ => output.image().compacted(&cell.loops, Spacing::Dense),
    };
    // Stochastic rounding draws its random words in a quarter of the time if the elements are in
    // the order of their indices. That is worth further moves.
    let Some(end) = &cell.indices else { return usual };
    let by_index = Image::dense(&cell.loops, &end.strides, src.data_type);
    let layouts = [Some(&usual), src_suits.then_some(src), Some(&by_index)];
    let found = layouts
        .into_iter()
        .flatten()
        .find(|own| Indices::are_consecutive_in(&cell.loops, end, own));
    found.unwrap_or(&usual).clone()
}
