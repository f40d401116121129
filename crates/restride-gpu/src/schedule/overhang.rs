//! Starts all boxes a little early, if all of a destination's rows are misaligned by one amount.
//! That amount is the *overhang*.
//!
//! That aligns the stores as a skew does, but it needs no halo and leaves the walks as they are.

use std::borrow::Cow;

use restride_plan::{AxisId, InputId};

use crate::form::{Form, MappingForm, Num, Span};

/// Only rows of at least this many lines get an overhang. Shorter ones are better stored several at
/// a time, as one run.
const LEAST_ROW_LINES: i64 = 8;

/// How far the first box starts before the tensor, on the axis where the destination is contiguous.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Overhang {
    pub(super) axis: AxisId,
    pub(super) len: i64,
}

/// A form whose window is lengthened by its overhang, if it has one. Schedules are made for this
/// form, because in it the boxes start at multiples of their extents.
#[derive(Debug)]
pub(crate) struct Overhung<'a> {
    pub(crate) form: Cow<'a, Form>,
    pub(super) overhang: Option<Overhang>,
}

impl<'a> Overhung<'a> {
    pub(crate) fn new(form: &'a Form) -> Self {
        let overhang = Overhang::of(form);
        match overhang.and_then(|overhang| overhang.extend(form)) {
            Some(extended) => Self { form: Cow::Owned(extended), overhang },
            None => Self { form: Cow::Borrowed(form), overhang: None },
        }
    }
}

impl Overhang {
    /// The overhang that would align a form's stores, if there is one.
    fn of(form: &Form) -> Option<Self> {
        let dst = &form.classes[0].dst;
        let per_sector = form.sector_bits / dst.bits();
        let len = dst.mapping.base.constant()?.rem_euclid(per_sector);
        let axis = form.axes().find(|&axis| dst.mapping.axes[axis].stride == Num::Const(1))?;
        let mut others = form.axes().filter(|&other| other != axis);
        let keeps_alignment = |other: AxisId| {
            dst.mapping.axes[other].stride_multiples().all(|stride| stride % per_sector == 0)
        };
        let suits = form.one_dst
            && form.per_group().is_none()
            && form.lookups.is_empty()
            && !form.arrangement.has_seams_on(axis)
            && form.window[axis].extent >= LEAST_ROW_LINES * form.line_bits / dst.bits()
            && others.all(keeps_alignment);
        (suits && len > 0).then_some(Self { axis, len })
    }

    /// The form with `len` more coordinates at the start of the axis, so that every point's
    /// coordinate grows by `len`. Only the mappings of the sources and the destinations are
    /// adjusted to that. None if a number that must change is open, or if a source or a destination
    /// has blocks on the axis, since the boxes would cut those.
    fn extend(self, form: &Form) -> Option<Form> {
        let mut form = form.clone();
        self.lengthen(&mut form.window[self.axis])?;
        for class in &mut form.classes {
            self.lengthen(&mut class.spans[self.axis])?;
            self.move_back(&mut class.dst.mapping)?;
            self.move_back(&mut class.inputs[InputId::SOURCE].mapping)?;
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

    /// Changes a mapping's base, so that each point keeps its offset although its coordinate has
    /// grown. The axis's shift goes into the base too, and becomes 0.
    fn move_back(self, mapping: &mut MappingForm) -> Option<()> {
        let map = Some(&mut mapping.axes[self.axis]).filter(|map| map.digits.is_empty())?;
        let distance = (map.shift.constant()? - self.len).checked_mul(map.stride.constant()?)?;
        map.shift = Num::Const(0);
        mapping.base = Num::Const(mapping.base.constant()?.checked_add(distance)?);
        Some(())
    }
}
