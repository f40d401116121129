//! Brings a box into local memory by a widened walk, in aligned vectors that may reach beyond its
//! runs.

use restride_ir::symbolic::{BridgeError, Context, Element, Expr, Mask, Place, SendPlan};

use super::frame::{Frame, Padding};
use super::own_box::OwnBox;
use crate::schedule::{Image, Walk, WidenedVector};

/// Copies the vectors that hold the box's source to its image at `place`. Gives the image's
/// *misalignment*, which is how many elements its corner lies past the start of an aligned vector.
/// That is the same in the image as in the source.
pub(super) fn load_widened(
    frame: &mut Frame<'_>,
    cx: &mut Context,
    own_box: &OwnBox<'_>,
    walk: &Walk,
    image: &Image,
    place: Place,
) -> Result<Expr, BridgeError> {
    let (form, len) = (frame.form, walk.vector());
    let (src, layout) = (form.classes[0].src(), image.layout());
    let window = form.known_window().expect("a dense source has known sizes");
    let mut offset =
        |cx: &mut Context, at: &[Expr]| frame.shared_element(cx, src, at, Mask::always()).offset;
    let lowest = offset(cx, &Vec::from_iter(window.iter().map(|range| range.start.into())));
    let end = lowest.clone() + window.iter().map(|range| range.end - range.start).product::<i64>();
    let corner = offset(cx, &own_box.placed(&walk.corner()));
    let (corner_vector, misalignment) = cx.div_mod(&corner, len);

    let (mut in_memory, mut in_image) = (Vec::new(), Vec::new());
    for WidenedVector { run, number } in walk.widened_vectors(cx, own_box.schedule.tiling.threads) {
        let (start, at) = (layout.offset(cx, &run.at), own_box.placed(&run.at));
        let (first_vector, run_misalignment) = cx.div_mod(&(start.clone() + &misalignment), len);
        let (local, in_run) = (&(first_vector + &number) * len, &number * len - &run_misalignment);
        // The image's strides differ from the source's by whole vectors, so this is aligned too.
        let in_source = frame.shared_element(cx, src, &at, Mask::always());
        let global = in_source.offset.clone() - &corner - &start + &(&corner_vector * len) + &local;

        // A run may reach outside the tensor. A vector that holds none of the run's points inside
        // the tensor is not loaded, and stays zero.
        let meets_run = cx.less(&in_run, &walk.run_len().into()).and(&run.active);
        let mut is_needed = meets_run.clone();
        for axis in walk.outer_axes() {
            is_needed =
                is_needed.and(&frame.along(cx, &form.window[axis], &at[axis], Padding::Outside));
        }
        let (axis, stride) = (walk.run_axis(), src.mapping.axes[walk.run_axis()].sort_stride);
        let left = Expr::from(window[axis].end) - &at[axis];
        is_needed = is_needed.and(&cx.less(&in_run, &(&left * stride)));
        for position in 0..len {
            let offset = global.clone() + position;
            let exists = cx.at_least(&offset, &lowest).and(&cx.less(&offset, &end));
            in_memory.push(Element { offset, mask: exists.and(&is_needed), ..in_source.clone() });
            in_image.push(Element::at(local.clone() + position, meets_run.clone()));
        }
    }
    let bits = src.data_type.bits();
    let codes = SendPlan::new(cx, bits, &in_memory).load(cx, frame.place(src));
    SendPlan::new(cx, bits, &in_image).store(cx, place, &[codes])?;
    Ok(misalignment)
}
