//! What the implementations ask about a form's runs.

use restride_plan::Side;

use super::footprint::Footprint;
use super::tensor::Tensor;
use crate::form::{AxisForm, Class, Form};

/// The bytes in a run whose elements are neighbours in both a source and its target, counted in the
/// narrower of their types. With several classes, this is the least among them.
pub(crate) fn shared_run_bytes(form: &Form) -> i64 {
    let extents = form.extents();
    let in_class = |class: &Class| {
        let [src, dst] = [Side::Source, Side::Destination]
            .map(|side| Footprint::new(Tensor::of(form, class, side), &extents));
        let mut len = 1;
        for (x, y) in src.digits[..src.run.digits].iter().zip(&dst.digits[..dst.run.digits]) {
            if (x.axis, x.place_value, x.stride) != (y.axis, y.place_value, y.stride) {
                break;
            }
            len *= x.size.min(y.size);
        }
        let bits = src.tensor.bits().min(dst.tensor.bits());
        len.min(src.run.len).min(dst.run.len).saturating_mul(bits) / 8
    };
    form.classes.iter().map(in_class).min().unwrap_or(0)
}

/// The factor by which boxes with these extents access more sectors than they would with the form's
/// longest runs. It is taken from the tensor for which it is greatest, and is at least 1. A source
/// whose runs are whole words counts half, since the cache can serve one of its sectors to several
/// boxes.
pub(crate) fn sector_waste(form: &Form, extents: &[i64]) -> f64 {
    let waste = |(tensor, side): (Tensor<'_>, Side)| {
        let [own, best] = [extents, &form.extents()].map(|extents| {
            Footprint::new(tensor, extents).run.len.min(form.sector_bits / tensor.bits())
        });
        let is_cheap = side == Side::Source && own * tensor.bits() % 32 == 0;
        best as f64 / own as f64 * if is_cheap { 0.5 } else { 1.0 }
    };
    Tensor::on_both_sides(form).map(waste).fold(1.0, f64::max)
}

/// `"src"` or `"dst"`, if no tensor on that side has a stride of 1. The name is for a refusal's
/// text.
pub(crate) fn strided_side(form: &Form) -> Option<&'static str> {
    let has_stride_of_1 =
        |map: &AxisForm| map.sort_stride == 1 || map.digits.iter().any(|digit| digit.stride == 1);
    let is_strided = |tensor: Tensor<'_>| !tensor.operand.mapping.axes.iter().any(has_stride_of_1);
    let src = Tensor::sources(form).all(is_strided).then_some("src");
    src.or(Tensor::targets(form).all(is_strided).then_some("dst"))
}
