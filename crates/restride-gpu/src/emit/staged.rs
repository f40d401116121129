//! Moves a box through local memory, with one walk before a barrier and another after it.
//!
//! That trip through local memory is the *exchange*: a thread stores other points than it loaded.

use restride_common::DataType;
use restride_ir::symbolic::{Bits, Context, Element, Layout, Mask, Place, SendPlan};

use super::Stored;
use super::direct::{compute_and_store, store_shared};
use super::frame::{Frame, Padding};
use super::groups::reduce_groups;
use super::loaded::{Loaded, Neighbours, Source};
use super::own_box::OwnBox;
use super::widened::load_widened;
use crate::form::{Class, Span};
use crate::schedule::{Ends, Point, Staging, Walk};

/// Loads, converts and stores the work-group's box, by way of its image.
pub(super) fn move_staged(
    frame: &mut Frame<'_>,
    cx: &mut Context,
    own_box: &OwnBox<'_>,
    Staging { loads, image, .. }: &Staging,
) -> Stored {
    let mut layout = image.layout();
    for (dim, origin) in layout.dims.iter_mut().zip(&own_box.origin) {
        dim.shift = dim.shift.clone() - origin;
    }
    let place = frame.local(cx, image.bytes());
    let mut staged = StagedBox { own_box, place, layout, bits: image.bits as u32 };
    if own_box.schedule.tiling.converts_first {
        return staged.convert_then_exchange(frame, cx, loads);
    }
    match loads[0].ends {
        Ends::Widened => {
            staged.layout.base = load_widened(frame, cx, own_box, &loads[0], image, place)?
        }
        Ends::Exact | Ends::Clipped => staged.bring_source(frame, cx, &loads[0])?,
    }
    cx.builder.barrier();
    for (class, walk) in frame.form.classes.iter().zip(&own_box.schedule.stores) {
        let is_met = own_box.meets(frame, cx, class);
        frame.only_where(cx, &is_met, |frame, cx| staged.convert_out(frame, cx, class, walk))?;
    }
    Ok(())
}

/// A box and its image in local memory.
struct StagedBox<'a> {
    own_box: &'a OwnBox<'a>,
    place: Place,
    /// The offset in the image of each point, by its coordinates from the tensor's origin.
    layout: Layout,
    /// The bits that an element takes in the image.
    bits: u32,
}

/// A class with its walk, and whether the box has any of its points.
struct ClassInBox<'a> {
    class: &'a Class,
    walk: &'a Walk,
    is_met: Mask,
}

/// Some of a thread's points in the image.
#[derive(Clone, Copy)]
struct InImage<'a> {
    points: &'a [Point],
    /// The points that lie outside these spans on the seam axis are left out. The other axes need
    /// no mask, because the image has room for the whole box, and points outside the tensor hold
    /// zeros there. After a widened walk those points may hold anything. That does no harm, because
    /// such a form has no padding, so they are never stored.
    within: Option<&'a [Span]>,
}

impl StagedBox<'_> {
    /// Each class leaves its results in local memory, and one walk stores them all.
    fn convert_then_exchange(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        loads: &[Walk],
    ) -> Stored {
        let form = frame.form;
        let in_box = |(class, walk)| ClassInBox {
            class,
            walk,
            is_met: self.own_box.meets(frame, cx, class),
        };
        let classes: Vec<ClassInBox<'_>> = form.classes.iter().zip(loads).map(in_box).collect();
        for together in classes.chunk_by(|x, y| x.is_met == y.is_met) {
            frame.only_where(cx, &together[0].is_met, |frame, cx| {
                self.convert_in(frame, cx, together)
            })?;
        }
        cx.builder.barrier();
        let walk = &self.own_box.schedule.stores[0];
        // Local memory is quick, so each unit is read only when it is stored. That saves registers.
        for points in self.own_box.points(frame, cx, walk).chunks(walk.unit_len()) {
            let codes = self.load(frame, cx, InImage { points, within: Some(&form.window) });
            store_shared(frame, cx, points, &[codes])?;
        }
        Ok(())
    }

    /// Converts some classes into the image. All their loads are emitted first, so that they are
    /// under way at the same time.
    fn convert_in(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        classes: &[ClassInBox<'_>],
    ) -> Stored {
        let points: Vec<Vec<Point>> =
            classes.iter().map(|own| self.own_box.points(frame, cx, own.walk)).collect();
        let mut all = Vec::new();
        for (own, points) in classes.iter().zip(&points) {
            all.push(Loaded::new(frame, cx, own.class, points, Source::InMemory));
        }
        for mut loaded in all {
            reduce_groups(frame, cx, self.own_box, &mut loaded)?;
            let Loaded { class, points, .. } = loaded;
            let codes = loaded.compute(frame, cx, 0..points.len(), Neighbours::StoreTheirOwn);
            let in_image = InImage { points, within: Some(&class.spans) };
            self.store(frame, cx, in_image, codes, class.dst.data_type)?;
        }
        Ok(())
    }

    /// Leaves the source in local memory as it is.
    fn bring_source(&self, frame: &mut Frame<'_>, cx: &mut Context, load: &Walk) -> Stored {
        let form = frame.form;
        let (src, points) = (form.classes[0].src(), self.own_box.points(frame, cx, load));
        let element = |point: &Point| {
            let mask =
                frame.inside(cx, &form.window, &point.at, Padding::Outside).and(&point.active);
            frame.shared_element(cx, src, &point.at, mask)
        };
        let elements: Vec<Element> = points.iter().map(element).collect();
        let codes = cx.load(src.data_type.bits(), &elements, frame.place(src));
        self.store(frame, cx, InImage { points: &points, within: None }, codes, src.data_type)
    }

    /// Takes a class's source from the image, and stores its results.
    fn convert_out(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        class: &Class,
        walk: &Walk,
    ) -> Stored {
        let points = self.own_box.points(frame, cx, walk);
        let mut loaded = Loaded::new(frame, cx, class, &points, Source::Supplied);
        for some in loaded.point_ranges(walk.unit_len()) {
            let in_image = InImage { points: &points[some.clone()], within: Some(&class.spans) };
            loaded.supply(some.clone(), &self.load(frame, cx, in_image));
            compute_and_store(frame, cx, &loaded, some)?;
        }
        Ok(())
    }

    fn elements(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        in_image: InImage<'_>,
    ) -> Vec<Element> {
        let limit = frame.form.seam_axis().zip(in_image.within);
        let element = |Point { at, active }: &Point| {
            let inside = limit
                .map(|(axis, spans)| frame.along(cx, &spans[axis], &at[axis], Padding::Inside));
            Element::at(self.layout.offset(cx, at), inside.unwrap_or(Mask::always()).and(active))
        };
        in_image.points.iter().map(element).collect()
    }

    fn load(&self, frame: &mut Frame<'_>, cx: &mut Context, in_image: InImage<'_>) -> Vec<Bits> {
        let elements = self.elements(frame, cx, in_image);
        cx.load(self.bits, &elements, self.place)
    }

    fn store(
        &self,
        frame: &mut Frame<'_>,
        cx: &mut Context,
        in_image: InImage<'_>,
        mut codes: Vec<Bits>,
        ty: DataType,
    ) -> Stored {
        if ty.bits() < self.bits {
            codes.iter_mut().for_each(|code| *code = code.in_a_byte(&mut cx.builder));
        }
        let elements = self.elements(frame, cx, in_image);
        SendPlan::new(cx, self.bits, &elements).store(cx, self.place, &[codes])
    }
}
