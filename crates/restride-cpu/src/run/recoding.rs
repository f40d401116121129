//! Runs a recode, a few of its rows at a time.

use restride_cpu_kernels::convert::recode::{Arrays, Parameters};
use restride_cpu_kernels::moves::Area;
use restride_cpu_kernels::{Pair, SharedBytes, Stores};

use super::current::CurrentBox;
use super::steps::{Pauses, Source};
use crate::schedule::steps::{Recoding, Sink};

/// Runs a [`Recoding`] step on the current box.
///
/// # Safety
///
/// The step's procedure suits the box, and no other thread races for the box's elements.
pub(super) unsafe fn run(
    current: &CurrentBox<'_>,
    step: &Recoding,
    source: Source<'_>,
    workspace: &mut [u8],
    pauses: &mut Pauses<'_>,
) {
    let Recoding { kernel, src, dst, parameters, rows_ahead, rows_in_a_turn, work_of_a_turn } =
        step;
    let (setting, workspace) = (current.args.setting, SharedBytes::writing(workspace));
    let from = match src.area {
        Area::Source => SharedBytes::reading(source.bytes),
        Area::Workspace => workspace.skipping(src.offset),
    };
    let (to, stores) = match dst {
        Sink::Workspace(offset) => (workspace.skipping(*offset), Stores::Cached),
        Sink::Tensor(end) => {
            (current.in_tensor(end).bytes(kernel.types().to), setting.volume.stores())
        }
    };
    let arrays = Arrays {
        codes: Pair { from, to },
        parameters: Parameters {
            scale: workspace.skipping(parameters.scale),
            zero_point: workspace.skipping(parameters.zero_point),
        },
        stores,
        rows_ahead: *rows_ahead,
        next_source: source.next,
    };
    let rows = kernel.rows().len();
    pauses.between(rows.div_ceil(*rows_in_a_turn), *work_of_a_turn, |turns| {
        let own = turns.start * rows_in_a_turn..rows.min(turns.end * rows_in_a_turn);
        // SAFETY: the caller rules out races. The step writes an image of its own, or a destination whose source
        // is in another memory or has been loaded. A procedure that streams suits only boxes of whole cache lines.
        unsafe { kernel.run(setting.simd, &arrays, own) }
    });
}
