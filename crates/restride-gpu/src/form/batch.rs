//! Groups a plan's pieces into classes, and the classes into launches.

use restride_plan::{AxisMap, Operand, Piece, Plan};
use restride_xpu::DeviceInfo;

/// A kernel has code for each of its classes.
const MOST_CLASSES: usize = 4;
/// Choosing among a parameter's buffers takes code for each of them.
const MOST_PARTS: usize = 256;

/// The classes of each launch.
pub(crate) fn batches<'a>(plan: &'a Plan, info: &DeviceInfo) -> Vec<Vec<&'a [Piece]>> {
    // The table and the tensor that all pieces share take one each, as does a position.
    let shared = 2 + usize::from(plan.position().is_some());
    let room = (info.max_buffer_args as usize).saturating_sub(shared).max(1);
    let mut batches: Vec<Vec<&[Piece]>> = Vec::new();
    let mut used = 0;
    for class in classes(plan, room) {
        let needed = class.len().next_power_of_two() * class[0].inputs.len();
        match batches.last_mut() {
            Some(batch) if batch.len() < MOST_CLASSES && used + needed <= room.min(MOST_PARTS) => {
                batch.push(class);
                used += needed;
            }
            _ => {
                batches.push(vec![class]);
                used = needed;
            }
        }
    }
    batches
}

fn classes(plan: &Plan, room: usize) -> Vec<&[Piece]> {
    let pieces = plan.pieces();
    let Some(axis) = plan.join_axis().filter(|_| pieces.len() > MOST_CLASSES) else {
        return pieces.chunks(1).collect();
    };
    let width = |piece: &Piece| piece.spans[axis].end - piece.spans[axis].start;
    let mut classes = Vec::new();
    for similar in pieces.chunk_by(|x, y| differ_only_in_numbers(x, y, axis)) {
        let most = (room / similar[0].inputs.len()).clamp(1, MOST_PARTS);
        for run in similar.chunks(1 << most.ilog2()) {
            // A few stretches of equal widths are found by division, which beats a search.
            let stretches = run.chunk_by(|x, y| width(x) == width(y));
            match stretches.clone().count() <= MOST_CLASSES {
                true => classes.extend(stretches),
                false => classes.push(run),
            }
        }
    }
    classes
}

fn differ_only_in_numbers(x: &Piece, y: &Piece, join_axis: usize) -> bool {
    // A stride of 1 stays a constant, for wide accesses. A thin part has no wide ones to lose.
    let is_thin = |piece: &Piece| piece.spans[join_axis].end - piece.spans[join_axis].start == 1;
    let thin = is_thin(x) || is_thin(y);
    let same = |(x, y): (&Operand, &Operand)| {
        let same_axis = |(x, y): (&AxisMap, &AxisMap)| {
            x.digits == y.digits && (thin || (x.stride == 1) == (y.stride == 1))
        };
        x.data_type == y.data_type && x.mapping.axes.iter().zip(&y.mapping.axes).all(same_axis)
    };
    let mut spans = x.spans.iter().zip(&y.spans).enumerate();
    x.program == y.program
        && spans.all(|(axis, (x, y))| axis == join_axis || x == y)
        && x.spare_nibble == y.spare_nibble
        && same((&x.dst, &y.dst))
        && x.inputs.iter().zip(&y.inputs).all(same)
}
