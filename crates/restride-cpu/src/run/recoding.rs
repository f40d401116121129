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
    let Recoding { kernel, src, dst, parameters, rows_ahead, rows_at_a_time, work_at_a_time } =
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
    pauses.between(rows.div_ceil(*rows_at_a_time), *work_at_a_time, |range| {
        let own = range.start * rows_at_a_time..rows.min(range.end * rows_at_a_time);
        // SAFETY: the caller rules out races. What the step reads and writes does not overlap: it
        // writes either an image of its own, or a destination while it reads the workspace or
        // another memory. If the stores are streamed, the procedure suits only boxes that store
        // whole cache lines.
        unsafe { kernel.run(setting.simd, &arrays, own) }
    });
}
