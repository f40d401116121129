//! Moves a thread's points through its registers.

use std::ops::Range;

use restride_ir::symbolic::{Bits, Context, Element, SendPlan};
use restride_plan::Work;

use super::Stored;
use super::frame::{Frame, Padding};
use super::groups::reduce_groups;
use super::loaded::{Loaded, Neighbours, Source};
use super::own_box::OwnBox;
use crate::schedule::Point;

/// Loads, converts and stores these points. Work that has groups needs the box that they are in.
pub(crate) fn move_points(
    frame: &mut Frame<'_>,
    cx: &mut Context,
    points: &[Point],
    own_box: Option<&OwnBox<'_>>,
) -> Stored {
    let (form, all) = (frame.form, 0..points.len());
    let load = |class| Loaded::new(frame, cx, class, points, Source::InMemory);
    let mut classes: Vec<Loaded<'_>> = form.classes.iter().map(load).collect();
    if let Some(own_box) = own_box {
        reduce_groups(frame, cx, own_box, &mut classes[0])?;
    }
    match form.work() {
        Work::Reduce(_) => Ok(()),
        Work::Fill | Work::Map { .. } if form.one_dst => {
            let compute =
                |class: &Loaded<'_>| class.compute(frame, cx, all.clone(), Neighbours::ShareStores);
            let layers: Vec<Vec<Bits>> = classes.iter().map(compute).collect();
            store_shared(frame, cx, points, &layers)
        }
        Work::Fill | Work::Map { .. } => {
            classes.iter().try_for_each(|class| compute_and_store(frame, cx, class, all.clone()))
        }
    }
}

/// Stores to the destination that all classes share. Each layer has one class's results, and zeros
/// at the points of the others.
pub(super) fn store_shared(
    frame: &mut Frame<'_>,
    cx: &mut Context,
    points: &[Point],
    layers: &[Vec<Bits>],
) -> Stored {
    let (form, dst) = (frame.form, &frame.form.classes[0].dst);
    let element = |point: &Point| {
        let mask = frame.inside(cx, &form.window, &point.at, Padding::Inside).and(&point.active);
        frame.shared_element(cx, dst, &point.at, mask)
    };
    let elements: Vec<Element> = points.iter().map(element).collect();
    SendPlan::new(cx, dst.data_type.bits(), &elements).store(cx, frame.place(dst), layers)
}

/// Runs a class's program on some of its points, and stores the results to its own destination.
pub(super) fn compute_and_store(
    frame: &mut Frame<'_>,
    cx: &mut Context,
    loaded: &Loaded<'_>,
    points: Range<usize>,
) -> Stored {
    let (class, dst) = (loaded.class, &loaded.class.dst);
    let codes = loaded.compute(frame, cx, points.clone(), Neighbours::StoreTheirOwn);
    let element = |index: usize| {
        let Point { at, active } = &loaded.points[index];
        let mask = frame.inside(cx, &class.spans, at, Padding::Inside).and(active);
        frame.element(cx, dst, loaded.located(index), mask)
    };
    let elements: Vec<Element> = points.map(element).collect();
    SendPlan::new(cx, dst.data_type.bits(), &elements).store(cx, frame.place(dst), &[codes])
}
