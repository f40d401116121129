//! A region: equal boxes that lie side by side, and the *ways* to run one of them.
//!
//! A way is either a procedure, or a transpose or shuffle that goes [straight](super::straight)
//! into the destination. The *general* procedure suits every box. A *shortcut* is a faster
//! procedure that suits a box only if its size and its addresses allow that.
//!
//! A procedure's loads and stores are usually left to the traffic. But a region that only copies
//! may bypass the traffic, and there are two kinds of such regions. In a *listed* region, a thread
//! collects the starts of the runs in a list and then copies those runs, which suits the short runs
//! of a gather or a scatter. In a region that is copied *at once*, a thread loads and stores each
//! box before it starts on the next.

use std::fmt;

use restride_common::DisplayDims;
use restride_cpu_kernels::moves::UNIT_BYTES;
use restride_plan::Stage;

use super::nest::{Few, Outline};
use super::outline::{Neighbours, Outlines, Placement, Translation, outlines};
use super::procedure::{Kind, Procedure};
use super::skew::Skew;
use super::slices::Corner;
use super::steps::Step;
use super::straight::{Rearrangement, Straight};
use super::tiling::{Share, Shares, Tiling};
use super::transfer::Transfer;
use super::{Setting, Volume};

/// The most bytes of a box in its source and its destination together.
const MOST_BOX_BYTES: i64 = 256 << 10;
/// Each cell takes time to get started in each box. So a box with at least this many cells may
/// have up to [`MOST_BYTES_OF_MANY_CELLS`].
const MANY_CELLS: usize = 16;
const MOST_BYTES_OF_MANY_CELLS: i64 = 384 << 10;

/// An *unstored* procedure, whose steps write the destination without a store, suits only one size
/// of box. A region gets such a procedure for at most this many of its boxes' sizes.
const MOST_UNSTORED_SIZES: usize = 4;

/// Runs of this many bytes are long enough for the processor's own prefetcher.
const LEAST_RUN_AT_ONCE: usize = 4096;

/// A box takes the first of a region's ways that suits its size and its addresses.
#[derive(Debug)]
pub(crate) struct Region {
    pub(crate) tiling: Tiling,
    pub(crate) skew: Option<Skew>,
    /// The points of a full box.
    points: i64,
    /// The straight ways, at most one for each size of box.
    pub(crate) straight: Vec<Straight>,
    /// The procedures that are faster than the general one, the fastest first.
    pub(crate) shortcuts: Vec<Procedure>,
    /// The procedure that suits any box.
    pub(crate) general: Procedure,
    /// Whether the general procedure has no steps, and all its stores [are listed](Transfer::is_listed).
    pub(crate) is_listed: bool,
    /// Whether a thread finishes each box before it starts on the next, with no traffic.
    pub(crate) is_copied_at_once: bool,
    /// Gives each box's first point, so that a box which the stage's count lookup skips can be left
    /// out. It is None unless skipping that point always means skipping the whole box.
    pub(crate) counted_corner: Option<Corner>,
}

/// A stage's regions, and each place in its tensors where one is used.
pub(crate) struct Regions {
    distinct: Vec<Region>,
    placements: Vec<Placement>,
}

/// A region in one of its places.
#[derive(Clone, Copy)]
pub(crate) struct Placed<'a> {
    pub(crate) region: &'a Region,
    pub(crate) translation: &'a Translation,
}

/// The workspace and the room for bursts that a thread needs to run any one box of a stage.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Needs {
    pub(crate) workspace_bytes: usize,
    pub(crate) bursts: usize,
}

impl Regions {
    /// The regions of a stage. None if they have too many cells, or if one of them has no box that
    /// both fits the workspace and holds the whole groups that it needs.
    pub(super) fn new(stage: &Stage, setting: Setting) -> Option<Self> {
        [Neighbours::Together, Neighbours::Apart].into_iter().find_map(|neighbours| {
            let Outlines { distinct, placements } = outlines(stage, neighbours)?;
            let distinct = distinct.iter().map(|outline| Region::new(stage, setting, outline));
            Some(Self { distinct: distinct.collect::<Option<_>>()?, placements })
        })
    }

    /// The region of the placement with this position.
    pub(crate) fn placed(&self, placement: usize) -> Placed<'_> {
        let Placement { region, translation } = &self.placements[placement];
        Placed { region: &self.distinct[*region], translation }
    }

    pub(crate) fn each_placed(&self) -> impl Iterator<Item = Placed<'_>> {
        (0..self.placements.len()).map(|placement| self.placed(placement))
    }

    pub(super) fn have_steps(&self) -> bool {
        self.distinct.iter().any(|region| !region.general.steps.is_empty())
    }

    pub(super) fn needs(&self) -> Needs {
        let procedures =
            self.distinct.iter().flat_map(|own| own.shortcuts.iter().chain([&own.general]));
        procedures.fold(Needs::default(), |needs, own| Needs {
            workspace_bytes: needs.workspace_bytes.max(own.workspace_bytes),
            bursts: needs.bursts.max(own.bursts()),
        })
    }
}

impl Region {
    /// The region for an outline, with the largest boxes that keep to the limits of a procedure.
    fn new(stage: &Stage, setting: Setting, outline: &Outline) -> Option<Self> {
        let pieces = stage.pieces();
        if outline.cells().any(|cell| cell.cuts_groups(&pieces[cell.piece], &outline.shared)) {
            return None;
        }
        // A tiling counts a byte for each 4-bit element. Elements that are only copied may stay two
        // to a byte, so their boxes may be twice as large.
        let may_stay_packed =
            pieces.iter().all(|own| own.work.is_copy() && own.dst.data_type.bits() == 4);
        let usual = if outline.cells().count() < MANY_CELLS {
            MOST_BOX_BYTES
        } else {
            MOST_BYTES_OF_MANY_CELLS
        };
        let most_bytes = usual << u32::from(may_stay_packed);
        (0..=most_bytes.ilog2()).find_map(|halvings| {
            Self::with_tiling(
                stage,
                setting,
                outline,
                Tiling::new(pieces, outline, setting.volume, most_bytes >> halvings),
            )
        })
    }

    fn with_tiling(
        stage: &Stage,
        setting: Setting,
        outline: &Outline,
        tiling: Tiling,
    ) -> Option<Self> {
        if !tiling.suits_groups(stage.pieces(), outline) && setting.volume != Volume::Small {
            return None;
        }
        let procedure = |kind| Procedure::new(stage, setting, outline, &tiling, kind);
        let general = procedure(Kind::General)?;
        // An unloaded source has its tensor's strides, and so may need slower steps. The extra work
        // must be at most half of what the load would cost.
        let is_faster = |own: &Procedure| {
            let saved_bytes: usize = own.unloaded.iter().map(|source| source.load.bytes()).sum();
            saved_bytes > 0 && own.work <= general.work + saved_bytes / UNIT_BYTES / 2
        };
        let mut shortcuts = Vec::new();
        if !general.steps.is_empty() {
            let unstored =
                |tiling| Procedure::new(stage, setting, outline, &tiling, Kind::Unstored);
            shortcuts.extend(tiling.of_each_size().take(MOST_UNSTORED_SIZES).filter_map(unstored));
            // A direct copy is a shortcut for streamed stores only if it writes whole cache lines.
            // In a stage with slices, that would depend on where each slice lies, so such a stage
            // does not get this shortcut.
            shortcuts.extend(procedure(Kind::Direct).filter(|_| !stage.has_slices()));
            shortcuts.extend(procedure(Kind::Unloaded).filter(is_faster));
        }
        let own_points: i64 = outline.targets.iter().map(|target| target.bounds.points()).sum();
        Some(Self {
            points: own_points * tiling.counts.iter().product::<i64>(),
            skew: Skew::new(stage, setting, outline, &tiling),
            straight: Straight::all(stage, setting, outline, &tiling),
            counted_corner: Corner::if_counted_as_one(stage, outline, &tiling),
            is_copied_at_once: is_copied_at_once(stage, setting, &general),
            is_listed: general.steps.is_empty() && general.stores.iter().all(Transfer::is_listed),
            tiling,
            shortcuts,
            general,
        })
    }

    /// How many boxes there may be along a shared loop.
    #[inline(always)]
    fn boxes_along(&self, at: usize) -> usize {
        let is_skewed = self.skew.as_ref().is_some_and(|skew| skew.shared == at);
        (self.tiling.shared[at].size as usize).div_ceil(self.tiling.counts[at] as usize)
            + usize::from(is_skewed)
    }

    /// How many boxes there may be. With a skew, some of them are empty.
    pub(crate) fn tasks(&self) -> usize {
        (0..self.tiling.shared.len()).map(|at| self.boxes_along(at)).product()
    }

    /// Replaces `shares` by those of the box with this index. The boxes along the skew's loop start
    /// `early` iterations early.
    #[inline(always)]
    pub(crate) fn compute_shares(&self, mut index: usize, early: i64, shares: &mut Shares) {
        shares.clear();
        for (at, (along, &count)) in self.tiling.shared.iter().zip(&self.tiling.counts).enumerate()
        {
            let mut first =
                if self.skew.as_ref().is_some_and(|skew| skew.shared == at) { -early } else { 0 };
            if index > 0 && count < along.size {
                let boxes = self.boxes_along(at);
                (first, index) = (first + (index % boxes) as i64 * count, index / boxes);
            }
            shares.push(Share {
                first: first.max(0),
                count: along.size.min(first + count) - first.max(0),
            });
        }
    }
}

/// Whether a box is copied faster without the traffic. The traffic's prefetches hide the wait for
/// memory. A stage that fits in the caches has no such wait, and the processor prefetches long runs
/// by itself.
fn is_copied_at_once(stage: &Stage, setting: Setting, general: &Procedure) -> bool {
    let is_copy = stage.pieces().iter().all(|piece| piece.work.is_copy());
    let has_long_runs = general.steps.is_empty()
        && general.stores.iter().all(|store| store.run_bytes() >= LEAST_RUN_AT_ONCE);
    // Slices lie scattered, so short ones still need the prefetches.
    has_long_runs || setting.volume == Volume::Medium && is_copy && !stage.has_slices()
}

/// Describes the region's fastest way.
impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Few<usize> = self.tiling.counts.iter().map(|&count| count as usize).collect();
        write!(
            f,
            "{} boxes of {} points ({})",
            self.tiling.boxes(),
            self.points,
            DisplayDims(&counts)
        )?;
        match self.straight.first().map(|own| &own.rearrangement) {
            Some(Rearrangement::Transpose(_)) => {
                return f.write_str("; transpose straight into dst");
            }
            Some(Rearrangement::Shuffle(_)) => return f.write_str("; shuffle straight into dst"),
            None => {}
        }
        let fastest = self.shortcuts.first().unwrap_or(&self.general);
        let mut steps: Vec<&str> = fastest.steps.iter().filter_map(Step::name).collect();
        steps.dedup();
        steps.truncate(4);
        let longest_run = |transfers: &[Transfer]| transfers.iter().map(Transfer::run_bytes).max();
        if let Some(bytes) = longest_run(&self.general.loads).filter(|_| !steps.is_empty()) {
            write!(
                f,
                "; {} runs of {bytes} bytes",
                if fastest.unloaded.is_empty() { "load" } else { "read" }
            )?;
        }
        if !steps.is_empty() {
            write!(f, "; {}; {} bytes of workspace", steps.join(", "), fastest.workspace_bytes)?;
        }
        if let Some(bytes) = longest_run(&fastest.unstored) {
            return write!(f, "; write runs of {bytes} bytes");
        }
        longest_run(&fastest.stores)
            .map_or(Ok(()), |bytes| write!(f, "; store runs of {bytes} bytes"))
    }
}
