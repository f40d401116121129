//! The box of the current work-group, and the current thread's points in it.

use restride_ir::symbolic::{Context, Expr, Mask};

use super::frame::{Frame, Padding};
use crate::form::Class;
use crate::schedule::{Point, Schedule, Walk};

/// The box that the current work-group takes.
pub(crate) struct OwnBox<'a> {
    pub(super) schedule: &'a Schedule,
    /// The coordinates of its first point, before any skew.
    pub(super) origin: Vec<Expr>,
}

impl OwnBox<'_> {
    /// Turns coordinates that count from the box's origin into ones that count from the tensor's.
    pub(super) fn placed(&self, at: &[Expr]) -> Vec<Expr> {
        at.iter().zip(&self.origin).map(|(x, origin)| x.clone() + origin).collect()
    }

    /// A thread's points in a walk, with coordinates from the tensor's origin.
    pub(super) fn points(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        walk: &Walk,
    ) -> Vec<Point> {
        let dst = &frame.form.classes[0].dst;
        let offset = |cx: &mut Context, at: &[Expr]| {
            frame.shared_element(cx, dst, &self.placed(at), Mask::always()).offset
        };
        let points = walk.points(cx, self.schedule.tiling.threads, offset).into_iter();
        let point = |Point { at, active }| {
            let at = self.placed(&at);
            Point { active: frame.in_own_piece(cx, &at).and(&active), at }
        };
        let mut points: Vec<Point> = points.map(point).collect();
        if self.schedule.splits_bytes && walk.is_skewed() {
            // A byte is left out unless both of its points are inside the tensor.
            let window = &frame.form.window;
            for byte in points.chunks_mut(2) {
                let inside = |all: Mask, own: &Point| {
                    all.and(&frame.inside(cx, window, &own.at, Padding::Inside))
                };
                let is_whole = byte.iter().fold(byte[0].active.clone(), inside);
                byte.iter_mut().for_each(|own| own.active = is_whole.clone());
            }
        }
        points
    }

    /// Whether the box, with its halo, has points of a class.
    pub(super) fn meets(&self, frame: &mut Frame<'_>, cx: &mut Context, class: &Class) -> Mask {
        let Some(axis) = frame.form.seam_axis() else { return Mask::always() };
        let span = class.spans[axis];
        let [start, end] = [span.start, span.padded_end].map(|bound| frame.common(cx, bound));
        let [first, past] = [-self.schedule.halo[axis], self.schedule.tiling.extents[axis]]
            .map(|distance| self.origin[axis].clone() + distance);
        cx.less(&first, &end).and(&cx.less(&start, &past))
    }
}
