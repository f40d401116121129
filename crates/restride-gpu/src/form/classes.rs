//! Sorts a stage's pieces into classes, and the classes into jobs.

use restride_plan::{AxisId, AxisMap, Operand, Piece, Stage};
use restride_xpu::DeviceInfo;

/// The most classes in a job. A kernel has code for each of them.
const MOST_CLASSES: usize = 4;
/// The most pieces in a class. A job also takes no further class if that would bring it above this
/// number, where a piece counts once for each of its inputs. The limit keeps kernels small, since
/// picking a piece's buffer takes code for each buffer.
const MOST_PIECES: usize = 256;

/// The classes of each of the stage's jobs. Each class is a range of the stage's pieces.
pub(crate) fn classes_by_job<'a>(stage: &'a Stage, info: &DeviceInfo) -> Vec<Vec<&'a [Piece]>> {
    let Some(join) = stage.arrangement().join() else {
        return stage.pieces().chunks(1).map(|piece| vec![piece]).collect();
    };
    // The table and the tensor that all pieces share take one buffer each. A lookup takes one for
    // its index, and may need the fault record.
    let shared = 2 + 2 * stage.lookups().len();
    let room = (info.max_buffer_args as usize).saturating_sub(shared).max(1);
    let mut jobs: Vec<Vec<&[Piece]>> = Vec::new();
    let mut used = 0;
    for class in classes(stage.pieces(), join.axis, room) {
        let needed = class.len().next_power_of_two() * class[0].inputs.len();
        match jobs.last_mut() {
            Some(last) if last.len() < MOST_CLASSES && used + needed <= room.min(MOST_PIECES) => {
                last.push(class);
                used += needed;
            }
            _ => {
                jobs.push(vec![class]);
                used = needed;
            }
        }
    }
    jobs
}

/// Cuts pieces that are joined along `axis` into classes, each of which needs at most `room`
/// buffers.
fn classes(pieces: &[Piece], axis: AxisId, room: usize) -> Vec<&[Piece]> {
    if pieces.len() <= MOST_CLASSES {
        return pieces.chunks(1).collect();
    }
    let width = |piece: &Piece| piece.spans[axis].data_len();
    let mut classes = Vec::new();
    for similar in pieces.chunk_by(|x, y| differ_only_in_numbers(x, y, axis)) {
        let most = (room / similar[0].inputs.len()).clamp(1, MOST_PIECES);
        for chunk in similar.chunks(1 << most.ilog2()) {
            // Among pieces of one width a division finds the right one, which is faster than a
            // binary search.
            let uniform = chunk.chunk_by(|x, y| width(x) == width(y));
            if uniform.clone().count() <= MOST_CLASSES {
                classes.extend(uniform);
            } else {
                classes.push(chunk);
            }
        }
    }
    classes
}

/// Whether two pieces can be in one class.
fn differ_only_in_numbers(x: &Piece, y: &Piece, seam_axis: AxisId) -> bool {
    // The kernel can use wide accesses only where a stride of 1 is built in. So a piece with that
    // stride may not share a class with one that has another. A piece of width 1 is exempt, because
    // it has no wide accesses along the seam axis to lose.
    let is_thin = [x, y].iter().any(|piece| piece.spans[seam_axis].data_len() == 1);
    let same_axis = |(x, y): (&AxisMap, &AxisMap)| {
        x.digits == y.digits && (is_thin || (x.stride == 1) == (y.stride == 1))
    };
    let same_operand = |(x, y): (&Operand, &Operand)| {
        let [ours, theirs] =
            [x, y].map(|own| own.mapping.looked_up.iter().map(|own| (own.lookup, &own.map.digits)));
        x.data_type == y.data_type
            && x.mapping.axes.iter().zip(&y.mapping.axes).all(same_axis)
            && ours.eq(theirs)
    };
    x.work == y.work
        && AxisId::each(&x.spans).all(|(axis, span)| axis == seam_axis || *span == y.spans[axis])
        && x.operands().zip(y.operands()).all(same_operand)
}
