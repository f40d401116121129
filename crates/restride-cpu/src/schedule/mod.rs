//! Decides, before any execution, how a stage's work is done.
//!
//! A thread works on one *box* of points at a time. It loads the box's inputs into its *workspace*,
//! which is memory of its own that stays in its cache. It runs some *steps* there, and stores the
//! results. Equal boxes that lie side by side make a *region*, and share one list of loads, steps
//! and stores.
//!
//! A stage's *schedule* is its regions, and the implementation that runs them. The *work* of a step
//! is an estimate of its time, in the *units* that [`Traffic`](restride_cpu_kernels::copy::Traffic)
//! defines. The *traffic* is the loads and stores that a thread does in pauses of its steps, a
//! *burst* of about 1 KiB at a time.
//!
//! A *step* is always one of a box's steps, whereas a loop has *iterations*. An operand's *finest*
//! loop is the one in which it has its least stride. A *block* is always a block of a layout, as in
//! `nChw16c`. The 32 numbers that a kernel computes with at a time are always called a
//! [`BLOCK`](restride_cpu_kernels::convert::BLOCK) here, in capitals.
//!
//! | Module | What it decides |
//! |---|---|
//! | [`outline`] | which points make each region, as the loops that [`nest`] defines |
//! | [`tiling`] | how large a region's boxes are |
//! | [`skew`] | how the boxes shift if the destination does not start on a cache line |
//! | [`image`] | how an operand's elements of one box lie in the workspace |
//! | [`transfer`] | how those elements are loaded and stored |
//! | [`mirror`] | how a source with negative strides is loaded |
//! | [`slices`] | how an index or a count cuts those loads and stores |
//! | [`steps`] | what happens to the elements in the workspace |
//! | [`procedure`] | all loads, steps and stores of a box |
//! | [`straight`] | whether a transpose or a shuffle can do without the workspace |
//! | [`region`] | which procedures, straight transposes and straight shuffles each region has |

pub(crate) mod cache;
pub(crate) mod image;
mod mirror;
pub(crate) mod nest;
pub(crate) mod outline;
pub(crate) mod procedure;
pub(crate) mod region;
mod skew;
pub(crate) mod slices;
pub(crate) mod steps;
pub(crate) mod straight;
#[cfg(test)]
mod tests;
pub(crate) mod tiling;
pub(crate) mod transfer;

use std::collections::BTreeSet;

use restride_common::Result;
use restride_cpu_kernels::{Simd, Stores};
use restride_plan::{BufferId, Piece, REFERENCE, Refusal, Stage, implementations_to_try};

pub(crate) use self::image::Gaps;
use self::nest::guide;
use self::region::{Needs, Regions};

/// The implementation that copies runs from the source to the destination, with no steps in
/// between.
const STREAM: &str = "stream";
/// The implementation for every stage that can be cut into regions.
const TILE: &str = "tile";
/// How many points make one task of the reference implementation, which has no boxes.
pub(crate) const REFERENCE_POINTS: usize = 4096;

/// The names of the implementations, in the order in which they are tried.
pub fn implementations() -> Vec<&'static str> {
    vec![STREAM, TILE, REFERENCE]
}

/// How many bytes a stage writes or reduces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Volume {
    /// The stage is done sooner than other threads would wake up, and its bytes are likely to be in
    /// a cache. One thread runs all of it, with no traffic.
    Small,
    /// Its results can stay in the caches.
    Medium,
    /// Its results would only push everything else out of the caches.
    Large,
}

impl Volume {
    const LEAST_MEDIUM_BYTES: i64 = 256 << 10;
    const LEAST_LARGE_BYTES: i64 = 16 << 20;

    /// The volume of some stages together.
    pub(crate) fn of<'a>(stages: impl IntoIterator<Item = &'a Stage>) -> Self {
        let bytes =
            |piece: &Piece| piece.points() / 2 * i64::from(guide(piece).data_type.bits() / 4);
        match stages.into_iter().flat_map(Stage::pieces).map(bytes).sum::<i64>() {
            ..Self::LEAST_MEDIUM_BYTES => Self::Small,
            Self::LEAST_MEDIUM_BYTES..Self::LEAST_LARGE_BYTES => Self::Medium,
            _ => Self::Large,
        }
    }

    pub(crate) fn stores(self) -> Stores {
        if self == Self::Large { Stores::Streamed } else { Stores::Cached }
    }
}

/// The conditions that a stage's schedule is made for.
#[derive(Clone, Copy)]
pub(crate) struct Setting {
    pub(crate) simd: Simd,
    /// What a load may do with the short gaps between a source's elements.
    pub(crate) gaps: Gaps,
    pub(crate) volume: Volume,
}

/// How one stage runs. The stage is cut into numbered *tasks*, which threads take in any order.
pub(crate) struct Schedule {
    pub(crate) setting: Setting,
    pub(crate) implementation: &'static str,
    /// Why the implementations before it declined.
    pub(crate) refusals: Vec<Refusal>,
    /// The stage's regions, each of whose boxes is a task. It is None for the reference
    /// implementation.
    pub(crate) regions: Option<Regions>,
    pub(crate) needs: Needs,
    /// For each [owner](Task::owner) of tasks, how many tasks it and all earlier owners have.
    task_ends: Vec<usize>,
    /// The buffers of which a load also reads the gaps between elements.
    loaded_with_gaps: Vec<BufferId>,
}

/// What a task's number stands for.
#[derive(Clone, Copy)]
pub(crate) struct Task {
    /// The position of the task's *owner*, which is one of the stage's
    /// [placements](outline::Placement). In the reference implementation, it is one of the stage's
    /// pieces.
    pub(crate) owner: usize,
    /// The task's position among those of its owner.
    pub(crate) index: usize,
}

impl Schedule {
    /// The schedule of the first implementation that accepts a stage, or of the one that is
    /// `named`.
    pub(crate) fn new(stage: &Stage, simd: Simd, gaps: Gaps, named: Option<&str>) -> Result<Self> {
        let setting = Setting { simd, gaps, volume: Volume::of([stage]) };
        let may_have_boxes = named != Some(REFERENCE) && !computes_offsets(stage);
        let regions = may_have_boxes.then(|| Regions::new(stage, setting)).flatten();
        let mut refusals = Vec::new();
        for &implementation in implementations_to_try(&implementations(), |name| name, named)? {
            if let Some(refusal) = refusal(implementation, stage, regions.as_ref()) {
                tracing::debug!("{refusal}");
                refusals.push(refusal);
                continue;
            }
            return Ok(Self {
                setting,
                implementation,
                refusals,
                needs: regions.as_ref().map(Regions::needs).unwrap_or_default(),
                task_ends: task_ends(stage, regions.as_ref()),
                loaded_with_gaps: regions.as_ref().map(loaded_with_gaps).unwrap_or_default(),
                regions,
            });
        }
        Err(refusals.remove(0).into())
    }

    pub(crate) fn task_count(&self) -> usize {
        self.task_ends.last().copied().unwrap_or(0)
    }

    pub(crate) fn task(&self, number: usize) -> Task {
        let owner = self.task_ends.partition_point(|&end| end <= number);
        let first = owner.checked_sub(1).map_or(0, |before| self.task_ends[before]);
        Task { owner, index: number - first }
    }

    /// Whether any load reads the gaps between the elements of a buffer for which `matters` is
    /// true.
    pub(crate) fn loads_gaps_of(&self, matters: impl Fn(BufferId) -> bool) -> bool {
        self.loaded_with_gaps.iter().any(|&buffer| matters(buffer))
    }
}

/// The buffers of which a load also reads the gaps. Each buffer is listed only once, since every
/// execution goes through the list.
fn loaded_with_gaps(regions: &Regions) -> Vec<BufferId> {
    let each = regions.each_placed().flat_map(|placed| {
        let with_gaps = placed.region.general.loads.iter().filter(|load| load.has_gaps);
        let planned = with_gaps.filter_map(|load| load.ends.from.buffer());
        planned.map(move |planned| placed.translation.replacement(planned).buffer)
    });
    Vec::from_iter(BTreeSet::from_iter(each))
}

/// Whether a stage writes the offsets that its source's mapping gives, instead of reading elements
/// at those offsets. That is how the slots of a paged KV cache are computed. Only in such a stage
/// can one lookup depend on the integer of another.
fn computes_offsets(stage: &Stage) -> bool {
    stage.pieces()[0].src().is_some_and(|src| src.buffer().is_none())
}

/// Why an implementation declines a stage that has these regions, if it does.
fn refusal(
    implementation: &'static str,
    stage: &Stage,
    regions: Option<&Regions>,
) -> Option<Refusal> {
    let decline = |needs, found| Some(Refusal::new(implementation, needs, found));
    match (implementation, regions) {
        (_, None) if stage.pieces()[0].work.grouping().is_some() => {
            decline("boxes that hold whole groups", "it has none for these")
        }
        (STREAM | TILE, None) if computes_offsets(stage) => {
            decline("a source in memory", "this computes offsets")
        }
        (STREAM | TILE, None) => decline("blocks and groups that line up", "they seldom do"),
        (STREAM, Some(regions)) if regions.have_steps() => {
            decline("a plain copy of long runs", "elements are converted or rearranged")
        }
        _ => None,
    }
}

fn task_ends(stage: &Stage, regions: Option<&Regions>) -> Vec<usize> {
    let of_reference = |piece: &Piece| (piece.points() as usize).div_ceil(REFERENCE_POINTS);
    let mut ends: Vec<usize> = match regions {
        Some(regions) => regions.each_placed().map(|placed| placed.region.tasks()).collect(),
        None => stage.pieces().iter().map(of_reference).collect(),
    };
    (1..ends.len()).for_each(|at| ends[at] += ends[at - 1]);
    ends
}
