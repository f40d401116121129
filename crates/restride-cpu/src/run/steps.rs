//! Runs the steps of one box.

use std::ops::Range;

use super::current::CurrentBox;
use super::{conversion, groups, recoding, search};
use crate::schedule::procedure::Procedure;
use crate::schedule::steps::Step;

/// The unloaded source that the steps are reading.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) bytes: &'a [u8],
    /// Where the same source starts in the thread's next box, for prefetches.
    pub(super) next: *const u8,
}

/// Lets the traffic keep pace with the steps.
pub(super) struct Pauses<'a> {
    /// This is called with the units of work that have been done since the last call.
    advance: &'a mut dyn FnMut(usize),
    /// How much work may be done without a pause.
    most_work: usize,
}

impl Pauses<'_> {
    /// Cuts `0..count` into ranges, calls `run` with each range, and pauses after it. Each number
    /// in a range stands for `work` units of work.
    #[inline(always)]
    pub(super) fn between(&mut self, count: usize, work: usize, mut run: impl FnMut(Range<usize>)) {
        let (at_a_time, mut first) = ((self.most_work / work).max(1), 0);
        while first < count {
            let past = count.min(first + at_a_time);
            run(first..past);
            (self.advance)((past - first) * work);
            first = past;
        }
    }
}

/// Runs a procedure's steps, in a workspace that already holds what the procedure loads. As it
/// goes, it calls `advance` with the units of work that it has done since the last call, so that
/// the traffic can keep pace. `next` is the thread's next box, if that is of the same region.
///
/// # Safety
///
/// The procedure suits the box. No other thread races for the box's elements, and other threads
/// access its accumulators only atomically.
pub(super) unsafe fn run(
    current: &CurrentBox<'_>,
    next: Option<&CurrentBox<'_>>,
    procedure: &Procedure,
    workspace: &mut [u8],
    advance: &mut dyn FnMut(usize),
) {
    let mut source = Source { bytes: &[], next: std::ptr::null() };
    let mut pauses = Pauses { advance, most_work: procedure.work_between_pauses };
    for step in &procedure.steps {
        match step {
            Step::PickSource(at) => {
                let own = &procedure.unloaded[*at];
                let bytes = current.unloaded(own).expect("the procedure suits the box");
                source = Source {
                    bytes,
                    next: next.and_then(|next| next.unloaded(own)).unwrap_or(bytes).as_ptr(),
                };
            }
            Step::Clear(bytes) => {
                workspace[bytes.clone()].fill(0);
                (pauses.advance)(1);
            }
            Step::Blank(transfer) => {
                current.blank(transfer, workspace);
                (pauses.advance)(1);
            }
            Step::Move(step) => pauses.between(step.units(), 1, |units| {
                // SAFETY: a move goes to an image of its own, which has a place for each element.
                unsafe { step.run(current.args.setting.simd, source.bytes, workspace, units) }
            }),
            Step::Convert(step) => {
                conversion::run(current, step, source.bytes, workspace, pauses.advance)
            }
            // SAFETY: the caller promises that the procedure suits the box, and rules out races.
            Step::Recode(step) => unsafe {
                recoding::run(current, step, source, workspace, &mut pauses)
            },
            Step::Reduce(step) => {
                groups::reduce(current, step, source.bytes, workspace, pauses.advance)
            }
            Step::Try(step) => {
                search::run(current, step, workspace);
                (pauses.advance)(step.work());
            }
            Step::Accumulate(step) => {
                // SAFETY: the caller promises that other threads access the accumulators only
                // atomically.
                unsafe { groups::accumulate_all(current, step, workspace) };
                (pauses.advance)(1);
            }
        }
    }
}
