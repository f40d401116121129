//! A grid of equal boxes. Each is worked on in scratch memory, and stored from there.

mod builder;
mod procedure;
mod source;
mod through;

use std::fmt;

use restride_common::DisplayDims;
use restride_plan::{Piece, Plan, Program};

use self::builder::{Builder, Shortcut};
pub(crate) use self::procedure::Procedure;
use self::through::Through;
use crate::layout::{
    Few, Nest, Outline, Outlines, Placement, Target, Tiling, Translation, has_whole_groups,
    outlines,
};
use crate::moves::UNIT_BYTES;
use crate::recipe::Step;
use crate::simd::Simd;
use crate::transfer::Transfer;
use crate::worker::Size;

/// The most bytes of a box in its source and destination.
const MOST_MOVED_BYTES: i64 = 256 << 10;

#[derive(Debug)]
pub(crate) struct Region {
    pub(crate) tiling: Tiling,
    /// The points of a full box.
    pub(crate) points: usize,
    /// Any box can go this way.
    pub(crate) staged: Procedure,
    /// The faster ways, for the boxes that they suit. The fastest comes first.
    pub(crate) shortcuts: Vec<Procedure>,
}

#[derive(Clone, Copy)]
pub(crate) struct Choices {
    pub(crate) simd: Simd,
    /// Whether a load may take in short gaps between a source's elements.
    pub(crate) spans_gaps: bool,
    pub(crate) size: Size,
}

/// A plan's regions, and each place in its tensors where one is used.
pub(crate) struct Regions {
    pub(crate) distinct: Vec<Region>,
    pub(crate) placements: Vec<Placement>,
}

impl Regions {
    /// None if a plan has too many, or one whose smallest box is too large.
    pub(crate) fn new(plan: &Plan, choices: Choices) -> Option<Self> {
        [true, false].into_iter().find_map(|joins| {
            let Outlines { distinct, placements } = outlines(plan, joins)?;
            let distinct = distinct.iter().map(|outline| Region::fitting(plan, choices, outline));
            Some(Self { distinct: distinct.collect::<Option<_>>()?, placements })
        })
    }

    /// The region of one of the placements.
    pub(crate) fn placed(&self, placement: usize) -> Placed<'_> {
        let Placement { region, translation } = &self.placements[placement];
        Placed { region: &self.distinct[*region], translation }
    }

    pub(crate) fn each_placed(&self) -> impl Iterator<Item = Placed<'_>> {
        (0..self.placements.len()).map(|placement| self.placed(placement))
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Placed<'a> {
    pub(crate) region: &'a Region,
    pub(crate) translation: &'a Translation,
}

impl Region {
    fn fitting(plan: &Plan, choices: Choices, outline: &Outline) -> Option<Self> {
        let mut cells = outline.targets.iter().flat_map(|target| &target.cells);
        let cuts_groups = |cell: &Nest| {
            let piece = &plan.pieces()[cell.piece];
            !piece.merges() && !has_whole_groups(piece, cell, &outline.shared)
        };
        if cells.any(cuts_groups) {
            return None;
        }
        // A tiling counts a byte for an element of 4 bits, but one that is only moved may take half.
        let is_packed = |x: &Piece| *x.program == Program::Copy && x.dst.data_type.bits() == 4;
        let most = MOST_MOVED_BYTES << u32::from(plan.pieces().iter().all(is_packed));
        (0..=most.ilog2()).find_map(|halvings| {
            let tiling = Tiling::new(plan, outline, most >> halvings);
            Self::new(plan, choices, &outline.targets, tiling)
        })
    }

    fn new(plan: &Plan, choices: Choices, targets: &[Target], tiling: Tiling) -> Option<Self> {
        let staged = Builder::new(plan, choices, &tiling).build(targets)?;
        // A source with other strides may take other steps, and those are worth only the load.
        let is_better = |in_place: &Procedure| {
            let saved: usize = in_place.sources.iter().map(|source| source.load.bytes()).sum();
            saved > 0 && in_place.work <= staged.work + saved / UNIT_BYTES / 2
        };
        let build = |shortcut| {
            let builder = Builder::new(plan, choices, &tiling).with(shortcut);
            (!staged.steps.is_empty()).then(|| builder.build(targets)).flatten()
        };
        let shortcuts = [build(Shortcut::Direct), build(Shortcut::InPlace).filter(is_better)];
        let throughs = Through::all(plan, choices, targets, &tiling).into_iter();
        let throughs = throughs.map(|own| Procedure { through: Some(own), ..Procedure::default() });
        let shortcuts = throughs.chain(shortcuts.into_iter().flatten()).collect();
        let points = targets.iter().map(|target| target.whole.points()).sum::<i64>()
            * tiling.counts.iter().product::<i64>();
        Some(Self { tiling, points: points as usize, staged, shortcuts })
    }

    pub(crate) fn procedures(&self) -> impl Iterator<Item = &Procedure> + Clone {
        [&self.staged].into_iter().chain(&self.shortcuts)
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Few<usize> = self.tiling.counts.iter().map(|&count| count as usize).collect();
        let Procedure { loads, .. } = &self.staged;
        let Procedure { steps, stores, bytes, sources, through, .. } =
            self.shortcuts.first().unwrap_or(&self.staged);
        let mut steps: Vec<&str> = steps.iter().filter_map(Step::name).collect();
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
        if let Some(through) = through {
            return write!(f, "; {through}");
        }
        if !steps.is_empty() {
            write!(
                f,
                "; {} runs of {} bytes; {}; {bytes} bytes of scratch",
                if sources.is_empty() { "load" } else { "read" },
                run(loads),
                steps.join(", "),
            )?;
        }
        write!(f, "; store runs of {} bytes", run(stores))
    }
}
