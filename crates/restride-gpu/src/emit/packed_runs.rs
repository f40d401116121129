//! Moves a box of a ragged concat through local memory, where it lies as its parts' [`PackedRuns`].

use restride_ir::symbolic::{Context, Element, Expr, Mask, Place, SendPlan};

use super::Stored;
use super::direct::compute_and_store;
use super::frame::{Frame, InPiece, Located};
use super::loaded::{Loaded, Source};
use super::own_box::OwnBox;
use crate::schedule::{PackedRuns, Point};

/// Loads, converts and stores the work-group's box.
pub(super) fn move_packed_runs(
    frame: &mut Frame<'_>,
    cx: &mut Context,
    own_box: &OwnBox<'_>,
    packed_runs: PackedRuns,
) -> Stored {
    let staged = StagedRuns { own_box, packed_runs, place: frame.local(cx, packed_runs.bytes()) };
    staged.load(frame, cx)?;
    cx.builder.barrier();

    let (class, walk) = (&frame.form.classes[0], &own_box.schedule.stores[0]);
    let points = own_box.points(frame, cx, walk);
    let mut loaded = Loaded::new(frame, cx, class, &points, Source::Supplied);
    for some in loaded.point_ranges(walk.unit_len()) {
        let element = |at: usize| staged.element(frame, cx, &points[at], loaded.located(at));
        let elements: Vec<Element> = some.clone().map(element).collect();
        loaded
            .supply(some.clone(), &cx.load(class.src().data_type.bits(), &elements, staged.place));
        compute_and_store(frame, cx, &loaded, some)?;
    }
    Ok(())
}

struct StagedRuns<'a> {
    own_box: &'a OwnBox<'a>,
    packed_runs: PackedRuns,
    place: Place,
}

impl StagedRuns<'_> {
    /// Copies the packed runs to local memory. Beyond the source's last row they get zeros.
    fn load(&self, frame: &mut Frame<'_>, cx: &mut Context) -> Stored {
        let PackedRuns { row_axis, seam_axis, rows, vector, .. } = self.packed_runs;
        let (form, threads) = (frame.form, self.own_box.schedule.tiling.threads);
        let (class, src) = (&form.classes[0], form.classes[0].src());
        let (first_row, all_rows) =
            (&self.own_box.origin[row_axis], frame.common(cx, form.window[row_axis].end));
        let is_whole = form.window[row_axis].end.multiple() % rows == 0;
        let (mut in_memory, mut in_local) = (Vec::new(), Vec::new());
        for first in (0..self.packed_runs.vectors()).step_by(threads as usize) {
            let number = cx.thread() + first;
            let is_active = cx.less(&number, &self.packed_runs.vectors().into());
            // The packed runs have `rows / vector` vectors for each coordinate on the seam axis. So
            // dividing a vector's number by that gives a coordinate in the part that the vector
            // belongs to.
            let mut at = vec![Expr::default(); 2];
            at[seam_axis] = cx.div_mod(&number, rows / vector).0;
            let piece = frame.find_piece(cx, class, &at);
            let (start, width) =
                (at[seam_axis].clone() - &piece.from_start, self.width(frame, cx, &piece));
            let in_run = &number * vector - &(&start * rows);
            let (before, len) = (cx.mul(first_row, &width), cx.mul(&all_rows, &width));
            let base = frame.first_element(cx, src, &piece);
            for position in 0..vector {
                let in_part = before.clone() + &in_run + position;
                let exists = if is_whole { Mask::always() } else { cx.less(&in_part, &len) };
                let offset = in_part + &base.offset;
                in_memory.push(Element { offset, mask: exists.and(&is_active), ..base.clone() });
                let offset = &(number.clone() + &piece.index) * vector + position;
                in_local.push(Element::at(offset, is_active.clone()));
            }
        }
        let bits = src.data_type.bits();
        let codes = cx.load(bits, &in_memory, frame.place(src));
        SendPlan::new(cx, bits, &in_local).store(cx, self.place, &[codes])
    }

    /// A point's element in local memory.
    fn element(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        point: &Point,
        Located { at, piece }: Located<'_>,
    ) -> Element {
        let PackedRuns { row_axis, seam_axis, rows, vector, .. } = self.packed_runs;
        let (start, width) =
            (at[seam_axis].clone() - &piece.from_start, self.width(frame, cx, piece));
        let run_start = &start * rows + &(&piece.index * vector);
        let row = at[row_axis].clone() - &self.own_box.origin[row_axis];
        Element::at(run_start + &cx.mul(&row, &width) + &piece.from_start, point.active.clone())
    }

    /// A part's width, which is also the stride of its rows.
    fn width(&self, frame: &mut Frame<'_>, cx: &mut Context, piece: &InPiece) -> Expr {
        let rows = &frame.form.classes[0].src().mapping.axes[self.packed_runs.row_axis];
        frame.number(cx, rows.stride, piece)
    }
}
