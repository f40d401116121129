//! Runs a stage by its schedule, with its tasks shared among threads.
//!
//! The module [`crate::schedule`] defines the nouns that are used here.
//!
//! | Module | Its job |
//! |---|---|
//! | [`worker`] | keeps one thread's loads, steps and stores under way at the same time |
//! | [`current`] | finds the addresses of the box at hand |
//! | [`steps`] | takes a box's steps, with [`conversion`] and [`groups`] for the longer ones |
//! | [`reference`] | does without boxes, and takes one element at a time |

mod conversion;
mod current;
mod groups;
mod reference;
mod scalar;
mod steps;
#[cfg(test)]
mod tests;
mod worker;

use restride_cpu_kernels::SharedBytes;
use restride_plan::{Lookup, Operand, Piece, Stage, Work};
use smallvec::SmallVec;

use self::worker::Worker;
use crate::schedule::{REFERENCE_POINTS, Schedule, Setting, Volume};
use crate::threads::share;

/// The integer of each of a stage's lookups.
type Integers = SmallVec<[i64; 4]>;

/// What all threads of a stage share.
#[derive(Clone, Copy)]
struct Arguments<'a> {
    stage: &'a Stage,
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
    unsafe fn read(&self, operand: &Operand, offset: i64) -> u64 {
        let Some(buffer) = operand.buffer() else { return offset as u64 };
        // SAFETY: the caller promises that no other thread stores to the element.
        unsafe { self.memories[buffer].read(operand.data_type.bits(), offset) }
    }

    /// The integers that a point looks up. None if one is out of its range, which means that the
    /// point is skipped.
    fn look_up(&self, point: &[i64]) -> Option<Integers> {
        let integer = |Lookup { index, count, .. }: &Lookup| {
            // SAFETY: a stage does not write its own indices, and they overlap nothing that it
            // writes.
            let code = unsafe { self.read(index, index.mapping.offset(point)) };
            let unused_bits = 64 - index.data_type.bits();
            Some((code << unused_bits) as i64 >> unused_bits)
                .filter(|own| (0..*count).contains(own))
        };
        self.stage.lookups().iter().map(integer).collect()
    }

    /// Whether two tasks could access the same bytes in a way that is not atomic.
    fn tasks_could_race(&self, schedule: &Schedule) -> bool {
        let lookups = self.stage.lookups();
        let could_meet = |piece: &Piece| {
            let accumulates = matches!(*piece.work, Work::Reduce(_));
            // Two points that look up their own integers may find the same one.
            piece.dst.mapping.looked_up.iter().any(|own| !lookups[own.lookup].is_uniform())
                || accumulates && !self.memories[piece.dst_buffer()].updates_atomically()
        };
        self.stage.pieces().iter().any(could_meet)
            || schedule.loads_gaps_of(|buffer| self.memories[buffer].is_writable())
    }
}

/// Allocates the calling thread's workspace for a schedule, so that a later run on this thread need
/// not allocate.
pub(crate) fn reserve(schedule: &Schedule) {
    Worker::with(schedule.needs, |_| {});
}

/// Runs a stage, and returns when all threads are done with it.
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
) {
    let args = &Arguments { stage, setting: schedule.setting, memories, scalars };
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
        // A stage has regions only if all its points look up the same integers, so any point will
        // do.
        let Some(integers) = args.look_up(&[]) else { return };
        // SAFETY: each box runs once, and boxes that could race all run on one thread.
        Worker::with(schedule.needs, |worker| unsafe {
            worker.run(args, &integers, regions, tasks)
        })
    };
    if schedule.setting.volume == Volume::Small || args.tasks_could_race(schedule) {
        work(&mut (0..schedule.task_count()));
    } else {
        share(schedule.task_count(), work);
    }
}
