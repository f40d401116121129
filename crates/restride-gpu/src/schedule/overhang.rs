//! Moves the grid of boxes back, where all of a destination's rows are misaligned by one amount.
//!
//! That aligns the stores as a skew does, but needs no halo and leaves the walks as they are.

use std::borrow::Cow;

use super::{LINE_BITS, SECTOR_BITS};
use crate::form::{AxisForm, Form, Num, Operand, Span};

/// Shorter rows than these are better stored several in a run.
const LEAST_ROW_BITS: i64 = 8 * LINE_BITS;

/// How far the first box starts before the tensor, on the destination's innermost axis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Overhang {
    pub(super) axis: usize,
    pub(super) len: i64,
}

impl Overhang {
    /// The form as its boxes see it, which is the one to schedule.
    pub(crate) fn applied(form: &Form) -> (Cow<'_, Form>, Option<Self>) {
        let extended = Self::of(form).and_then(|own| Some((own.extended(form)?, own)));
        extended.map_or((Cow::Borrowed(form), None), |(form, own)| (Cow::Owned(form), Some(own)))
    }

    fn of(form: &Form) -> Option<Self> {
        let Operand { data_type, mapping, .. } = &form.classes[0].dst;
        let bits = i64::from(data_type.bits());
        let alignment = SECTOR_BITS / bits;
        let len = mapping.base.constant()?.rem_euclid(alignment);
        let axis = mapping.axes.iter().position(|axis| axis.stride == Num::Const(1))?;
        let keeps_alignment = |(at, other): (usize, &AxisForm)| {
            let strides = other.digits.iter().map(|digit| digit.stride);
            at == axis || strides.chain([other.stride.multiple()]).all(|x| x % alignment == 0)
        };
        let suits = form.one_dst
            && form.search().is_none()
            && form.join_axis != Some(axis)
            && form.window[axis].extent >= LEAST_ROW_BITS / bits
            && mapping.axes.iter().enumerate().all(keeps_alignment);
        (suits && len > 0).then_some(Self { axis, len })
    }

    /// None if a size is left open, or if the boxes would cut a side's blocks.
    fn extended(self, form: &Form) -> Option<Form> {
        let mut form = form.clone();
        self.lengthen(&mut form.window[self.axis])?;
        for class in &mut form.classes {
            self.lengthen(&mut class.spans[self.axis])?;
            for Operand { mapping, .. } in [&mut class.dst, &mut class.inputs[0]] {
                let axis = Some(&mapping.axes[self.axis]).filter(|axis| axis.digits.is_empty())?;
                let start = axis.shift.constant()? - self.len;
                let step = start.checked_mul(axis.stride.constant()?)?;
                mapping.base = Num::Const(mapping.base.constant()?.checked_add(step)?);
                mapping.axes[self.axis].shift = Num::Const(0);
            }
        }
        Some(form)
    }

    fn lengthen(self, span: &mut Span) -> Option<()> {
        for end in [&mut span.end, &mut span.padded_end] {
            *end = Num::Const(end.constant()? + self.len);
        }
        span.extent += self.len;
        Some(())
    }
}
