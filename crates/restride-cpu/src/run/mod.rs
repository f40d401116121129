//! Runs a stage by its schedule, with its tasks shared among threads.
//!
//! The module [`crate::schedule`] defines the nouns that are used here.
//!
//! | Module | What it does |
//! |---|---|
//! | [`worker`] | keeps one thread's loads, steps and stores under way at the same time |
//! | [`current`] | works out the addresses of the box at hand |
//! | [`lookups`] | reads indices and counts, which [`survey`] checks and [`slices`] applies to a box |
//! | [`steps`] | takes a box's steps, with [`conversion`], [`recoding`], [`groups`] and [`search`] for the longer ones |
//! | [`mod@reference`] | does without boxes, and takes one element at a time |

mod conversion;
mod current;
mod groups;
mod lookups;
mod recoding;
mod reference;
mod scalar;
mod search;
mod slices;
mod steps;
mod survey;
#[cfg(test)]
mod tests;
mod worker;

use restride_common::Result;
use restride_cpu_kernels::SharedBytes;
use restride_plan::{Operand, Piece, Rule, Stage, Work};

use self::lookups::{Fate, Integers};
use self::worker::Worker;
use crate::schedule::{REFERENCE_POINTS, Schedule, Setting, Volume};
use crate::threads::share_until;

/// What all threads of a stage share.
#[derive(Clone, Copy)]
struct Arguments<'a> {
    stage: &'a Stage,
    /// The schedule's setting, except that a large stage counts as medium if its destination's
    /// indices may have duplicates.
    setting: Setting,
    /// One for each of the plan's buffers.
    memories: &'a [SharedBytes<'a>],
    scalars: &'a [u64],
}

impl Arguments<'_> {
    /// An operand's element, as a code.
    ///
    /// # Safety
    ///
    /// No other thread stores to that element.
    #[inline(always)]
    unsafe fn read(&self, operand: &Operand, offset: i64) -> u64 {
        let Some(buffer) = operand.buffer() else { return offset as u64 };
        // SAFETY: the caller promises that no other thread stores to the element.
        unsafe { self.memories[buffer].read(operand.data_type.bits(), offset) }
    }

    /// Whether two tasks could access the same bytes in a way that is not atomic, even if no index
    /// has duplicates.
    fn tasks_could_race(&self, schedule: &Schedule) -> bool {
        let accumulates_unsafely = |piece: &Piece| {
            matches!(*piece.work, Work::Reduce(_))
                && !self.memories[piece.dst_buffer()].updates_atomically()
        };
        self.stage.pieces().iter().any(accumulates_unsafely)
            || schedule.loads_gaps_of(|buffer| self.memories[buffer].is_writable())
    }
}

/// Gives the error of a stage's first index that is too large.
///
/// # Safety
///
/// As for [`stage`].
pub(crate) unsafe fn check_indices(
    stage: &Stage,
    schedule: &Schedule,
    memories: &[SharedBytes<'_>],
) -> Result<()> {
    if !stage.lookups().iter().any(|lookup| matches!(lookup.rule, Rule::Index { .. })) {
        return Ok(());
    }
    let args = Arguments { stage, setting: schedule.setting, memories, scalars: &[] };
    args.find_fault().map_or(Ok(()), |fault| Err(fault.into()))
}

/// Allocates the calling thread's workspace for a schedule, so that a later execution on this
/// thread need not allocate.
pub(crate) fn reserve(schedule: &Schedule) {
    Worker::with(schedule.needs, |_| {});
}

/// Runs a stage, and returns when all threads are done with it. Unless the stage is small, it ends
/// early if `should_stop` says so.
///
/// # Safety
///
/// The schedule was made for this stage. There is a memory for each of the plan's buffers, and the
/// memories have passed the plan's checks. Meanwhile nothing else uses their elements, nor their
/// gaps if the schedule loads those.
pub(crate) unsafe fn stage(
    stage: &Stage,
    schedule: &Schedule,
    memories: &[SharedBytes<'_>],
    scalars: &[u64],
    should_stop: &dyn Fn() -> bool,
) {
    let mut args = Arguments { stage, setting: schedule.setting, memories, scalars };
    let has_duplicates = args.setting.volume != Volume::Small && args.has_duplicates();
    if has_duplicates {
        // Equal indices store to the same bytes twice, which streamed stores do not allow without a
        // fence in between. So a large stage runs as a medium one, whose stores go through the
        // caches. Its schedule stays valid, because such stores work wherever streamed ones do.
        args.setting.volume = Volume::Medium;
    }
    let args = &args;
    let work = |numbers: &mut dyn Iterator<Item = usize>| {
        let tasks = numbers.map(|number| schedule.task(number));
        let Some(regions) = &schedule.regions else {
            return tasks.for_each(|task| {
                let (piece, first) = (&stage.pieces()[task.owner], task.index * REFERENCE_POINTS);
                let points = first..(piece.points() as usize).min(first + REFERENCE_POINTS);
                // SAFETY: each task runs once, and tasks that could race all run on one thread.
                unsafe { reference::run(args, piece, points) }
            });
        };
        // A stage without slices can only have the lookup of a *slide*, whose one integer shifts
        // the destination for all points. So it does not matter for which point that integer is
        // read.
        let mut slide = Integers::new();
        if !stage.has_slices() && args.look_up(&[], &mut slide) == Fate::Skipped {
            return;
        }
        // SAFETY: each box runs once, and boxes that could race all run on one thread.
        Worker::with(schedule.needs, |worker| unsafe {
            worker.run(args, slide.first().copied(), regions, tasks)
        })
    };
    if schedule.setting.volume == Volume::Small {
        work(&mut (0..schedule.task_count()));
    } else if has_duplicates || args.tasks_could_race(schedule) {
        work(&mut (0..schedule.task_count()).take_while(|_| !should_stop()));
    } else {
        share_until(schedule.task_count(), should_stop, work);
    }
}
