//! Runs the steps of one box.

use super::current::CurrentBox;
use super::{conversion, groups};
use crate::schedule::Volume;
use crate::schedule::procedure::Procedure;
use crate::schedule::steps::Step;

/// Runs a procedure's steps, in a workspace that already holds what the procedure loads. As it
/// goes, it calls `advance` with the units of work that it has done since the last call, so that
/// the traffic can keep pace.
///
/// # Safety
///
/// The procedure suits the box. Other threads access its accumulators only atomically.
pub(super) unsafe fn run(
    current: &CurrentBox<'_>,
    procedure: &Procedure,
    workspace: &mut [u8],
    advance: &mut dyn FnMut(usize),
) {
    let (setting, mut source) = (current.args.setting, &[][..]);
    for step in &procedure.steps {
        match step {
            Step::PickSource(at) => {
                source =
                    current.unloaded(&procedure.unloaded[*at]).expect("the procedure suits the box")
            }
            Step::Clear(bytes) => {
                workspace[bytes.clone()].fill(0);
                advance(1);
            }
            Step::Blank(transfer) => {
                current.blank(transfer, workspace);
                advance(1);
            }
            Step::Move(step) => {
                let (units, mut first) = (step.units(), 0);
                // A move pauses after each unit so that the traffic can advance. A small stage has
                // no traffic, so there it runs in one go.
                let at_a_time = if setting.volume == Volume::Small { units } else { 1 };
                while first < units {
                    // SAFETY: a move goes to an image of its own, which has a place for each
                    // element.
                    unsafe { step.run(setting.simd, source, workspace, first..first + at_a_time) };
                    advance(at_a_time);
                    first += at_a_time;
                }
            }
            Step::Convert(step) => conversion::run(current, step, source, workspace, advance),
            Step::Reduce(step) => groups::reduce(current, step, workspace, advance),
            Step::Accumulate(step) => {
                // SAFETY: the caller promises that other threads access the accumulators only
                // atomically.
                unsafe { groups::accumulate_all(current, step, workspace) };
                advance(1);
            }
        }
    }
}
