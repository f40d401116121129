//! The kernel of a schedule, in which each work-group takes one box.

use std::ops::Range;

use restride_ir::symbolic::{BridgeError, Context, Expr};
use restride_plan::AxisId;
use restride_xpu::DeviceInfo;

use super::direct::move_points;
use super::frame::{Frame, Grid};
use super::half_bytes::store_half_bytes;
use super::own_box::OwnBox;
use super::packed_runs::move_packed_runs;
use super::staged::move_staged;
use super::{Emitted, Stored, unflatten};
use crate::form::Form;
use crate::schedule::Schedule;

/// How many work-groups cover a window.
pub(crate) fn box_count(window: &[Range<i64>], schedule: &Schedule) -> u64 {
    let along = |(axis, range): (AxisId, &Range<i64>)| {
        let extent = schedule.tiling.extents[axis];
        let last = (range.end + schedule.slack(axis) - 1) / extent;
        (last - range.start / extent + 1 + schedule.repeated_boxes(axis)) as u64
    };
    AxisId::each(window).map(along).product()
}

/// The most work-groups that a job of this form has.
pub(super) fn most_boxes(form: &Form, schedule: &Schedule) -> u64 {
    // If the window's bounds are open, the number of boxes is not known yet. The kernel is then
    // written for a number that no job of this form exceeds.
    let most = if form.is_huge { 1 << 60 } else { 1 << 30 };
    form.known_window().map_or(most, |window| box_count(&window, schedule))
}

/// Writes the kernel of a schedule. It fails if a thread would store half a byte.
pub(crate) fn boxes(
    name: &str,
    form: &Form,
    schedule: &Schedule,
    info: &DeviceInfo,
) -> Result<Emitted, BridgeError> {
    let grid = Grid::new(most_boxes(form, schedule), info);
    let mut cx = grid.start_kernel(name, schedule.tiling.threads, schedule.sub_group_size);
    let mut frame = Frame::new(&mut cx, form, grid);
    move_box(&mut frame, &mut cx, schedule)?;
    frame.finish(&mut cx);
    Ok(Emitted { kernel: cx.builder.finish(), grid })
}

/// Loads, converts and stores the work-group's box.
pub(super) fn move_box(frame: &mut Frame<'_>, cx: &mut Context, schedule: &Schedule) -> Stored {
    let own = OwnBox { schedule, origin: origin(frame, cx, schedule) };
    let with_halo = own.origin.iter().zip(&schedule.halo).map(|(at, halo)| at.clone() + -halo);
    let is_thin = |axis: AxisId| schedule.tiling.extents[axis] + schedule.halo[axis] == 1;
    frame.leave_if_not_counted(cx, &with_halo.collect::<Vec<_>>(), is_thin);
    if schedule.splits_bytes {
        store_half_bytes(frame, cx, &own)?;
    }
    match (&schedule.staging, schedule.packed_runs) {
        (Some(staging), _) => move_staged(frame, cx, &own, staging),
        (None, Some(packed_runs)) => move_packed_runs(frame, cx, &own, packed_runs),
        (None, None) => {
            let points = own.points(frame, cx, &schedule.stores[0]);
            move_points(frame, cx, &points, Some(&own))
        }
    }
}

/// The origin of the work-group's box.
fn origin(frame: &mut Frame<'_>, cx: &mut Context, schedule: &Schedule) -> Vec<Expr> {
    let (form, extents) = (frame.form, &schedule.tiling.extents);
    // The box's index on each axis is that of the first box, plus a digit of the work-group's
    // index.
    let mut indices = vec![Expr::default(); extents.len()];
    let (mut axes, mut counts) = (Vec::new(), Vec::new());
    for &axis in &schedule.order {
        let start = frame.common(cx, form.window[axis].start);
        let last = frame.common(cx, form.window[axis].padded_end) + (schedule.slack(axis) - 1);
        let [first, last] = [start, last].map(|at| cx.div_mod(&at, extents[axis]).0);
        let count = last - &first + (1 + schedule.repeated_boxes(axis));
        if count.as_constant() != Some(1) {
            axes.push(axis);
            counts.push(count);
        }
        indices[axis] = first;
    }
    if !axes.is_empty() {
        for (axis, digit) in axes.into_iter().zip(unflatten(cx, frame.work_group(), &counts)) {
            indices[axis] = digit + &indices[axis];
        }
    }
    if let Some(by_piece) = schedule.by_piece {
        let axis = by_piece.axis;
        indices[axis] = frame.keep_to_one_piece(cx, &indices[axis], extents[axis], by_piece);
    }
    form.axes().map(|axis| &indices[axis] * extents[axis] + -schedule.overhang(axis)).collect()
}
