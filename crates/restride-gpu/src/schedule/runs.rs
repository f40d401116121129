//! What the implementations ask about a form's runs, before any box is chosen.

use restride_plan::Side;

use super::footprint::Footprint;
use super::tensor::Tensor;
use crate::form::{AxisForm, Class, Form};

/// How many bytes a source and its target both hold in a row, in the class where that is fewest.
pub(crate) fn shared_run_bytes(form: &Form) -> i64 {
    let extents = form.extents();
    let in_class = |class: &Class| {
        let [src, dst] = [Side::Source, Side::Destination]
            .map(|side| Footprint::new(Tensor::of(form, class, side), &extents));
        let mut len = 1;
        for (x, y) in src.digits[..src.run.digits].iter().zip(&dst.digits[..dst.run.digits]) {
            if (x.axis, x.weight, x.stride) != (y.axis, y.weight, y.stride) {
                break;
            }
            len *= x.size.min(y.size);
        }
        let bits = src.tensor.bits().min(dst.tensor.bits());
        len.min(src.run.len).min(dst.run.len).saturating_mul(bits) / 8
    };
    form.classes.iter().map(in_class).min().unwrap_or(0)
}

/// The name of a side on which no tensor has a stride of 1, if there is such a side.
pub(crate) fn strided_side(form: &Form) -> Option<&'static str> {
    let has_unit_stride =
        |map: &AxisForm| map.sort_stride == 1 || map.digits.iter().any(|digit| digit.stride == 1);
    let is_strided = |tensor: Tensor<'_>| !tensor.operand.mapping.axes.iter().any(has_unit_stride);
    let src = Tensor::sources(form).all(is_strided).then_some("src");
    src.or(Tensor::targets(form).all(is_strided).then_some("dst"))
}
