//! Stores the bytes at the ends of 4-bit rows, where a row has only one of the two nibbles.
//!
//! A skewed walk leaves such bytes out. They are few, so the reference kernel's code stores them.

use restride_ir::symbolic::{Context, Expr, Mask};
use restride_plan::AxisId;

use super::Stored;
use super::frame::{Frame, Padding};
use super::own_box::OwnBox;
use super::reference::move_numbered_element;

/// Stores the nibbles at the ends of the box's rows that are alone in their bytes. Each row goes to
/// one thread, which handles the row's first and last element if they lie in this box.
pub(super) fn store_half_bytes(
    frame: &mut Frame<'_>,
    cx: &mut Context,
    own_box: &OwnBox<'_>,
) -> Stored {
    let (form, tiling, walk) = (frame.form, &own_box.schedule.tiling, &own_box.schedule.stores[0]);
    let (dst, axis) = (&form.classes[0].dst, walk.run_axis());
    let window = form.known_window().expect("only built-in rows are split within bytes");
    let mut coarsest_first = Vec::from_iter(form.axes());
    coarsest_first.sort_by_key(|&axis| dst.mapping.axes[axis].sort_stride);
    coarsest_first.reverse();

    for row in walk.runs(cx, tiling.threads) {
        // A row's first element is alone in its byte if it is a high nibble, and its last if it is
        // a low one.
        for (is_last, parity) in [(false, 1), (true, 0)] {
            let mut at = own_box.placed(&row.at);
            for inner in walk.inner_axes() {
                at[inner] =
                    if is_last { window[inner].end - 1 } else { window[inner].start }.into();
            }
            let from_origin = at[axis].clone() - &own_box.origin[axis];
            let is_in_box = cx
                .at_least(&from_origin, &0.into())
                .and(&cx.less(&from_origin, &tiling.extents[axis].into()));
            let offset = frame.shared_element(cx, dst, &at, Mask::always()).offset;
            let mismatch = cx.div_mod(&(offset + parity), 2).1;
            let is_alone = frame
                .inside(cx, &form.window, &at, Padding::Inside)
                .and(&cx.less(&mismatch, &1.into()));
            let digit = |number: Expr, &axis: &AxisId| {
                &number * (window[axis].end - window[axis].start) + &at[axis] + -window[axis].start
            };
            let number = coarsest_first.iter().fold(Expr::default(), digit);
            let mask = is_in_box.and(&is_alone).and(&row.active);
            if !mask.is_never() {
                frame
                    .only_where(cx, &mask, |frame, cx| move_numbered_element(frame, cx, &number))?;
            }
        }
    }
    Ok(())
}
