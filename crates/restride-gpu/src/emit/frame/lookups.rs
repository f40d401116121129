//! Reads the integers of a form's lookups. The tensor that holds them is the lookup's *index*.

use restride_ir::BinaryOp::{Max, Min};
use restride_ir::symbolic::{Context, Element, Expr, Mask, SendPlan};
use restride_ir::{CompareOp, Conversion, Type, Value};
use restride_plan::LookupId;

use super::{Frame, InPiece, Located, Padding};
use crate::form::{AxisForm, Lookup};

/// The integer that a lookup has read for a point.
#[derive(Clone)]
pub(super) struct Integer {
    pub(super) value: Expr,
    /// Whether it is in range. If not, the point is skipped.
    in_range: Mask,
}

impl Frame<'_> {
    /// Reads each lookup that gives all points one integer. If that is out of range the kernel ends
    /// here, so that no later access needs a mask for it.
    pub(super) fn read_uniform_lookups(&mut self, cx: &mut Context) {
        let origin = vec![Expr::default(); self.form.window.len()];
        for (id, lookup) in LookupId::each(&self.form.lookups) {
            if lookup.index.mapping.axes.iter().any(AxisForm::varies) {
                continue;
            }
            let offset = self.index_offset(cx, lookup, &origin);
            let integer =
                self.load_integer(cx, lookup, Element::at(offset.clone(), Mask::always()));
            let count = self.common(cx, lookup.count);
            let (last, count) = (cx.greatest(&count) - 1, cx.lower(&count));
            let in_range = cx.builder.compare(CompareOp::Below, integer, count);
            cx.builder.continue_if(in_range);
            let value = clamped(cx, integer, [0, last]);
            let value = cx.symbol(value, (0, last), true);
            self.loads.integers.insert((id, offset), Integer { value, in_range: Mask::always() });
        }
    }

    /// Whether all of a point's integers are in range. If one is not, the point is skipped.
    pub(super) fn passes_lookups(&mut self, cx: &mut Context, point: &[Expr]) -> Mask {
        let ids = LookupId::all(self.form.lookups.len());
        ids.fold(Mask::always(), |all, id| all.and(&self.look_up(cx, id, point).in_range))
    }

    /// The integer that one lookup reads for a point. It is 0 for a point that has no element in
    /// the index because it is padding or lies outside the window.
    pub(super) fn look_up(&mut self, cx: &mut Context, id: LookupId, point: &[Expr]) -> Integer {
        let (form, lookup) = (self.form, &self.form.lookups[id]);
        let offset = self.index_offset(cx, lookup, point);
        if let Some(known) = self.loads.integers.get(&(id, offset.clone())) {
            return known.clone();
        }
        let mut mask = Mask::always();
        for axis in form.axes().filter(|&axis| lookup.index.mapping.axes[axis].varies()) {
            mask = mask.and(&self.along(cx, &form.window[axis], &point[axis], Padding::Outside));
        }
        let integer = self.load_integer(cx, lookup, Element::at(offset.clone(), mask));
        // An integer out of range is clamped to -1 or to the greatest possible count. It stays out
        // of range, and no offset that is computed from it overflows.
        let count = self.common(cx, lookup.count);
        let value = clamped(cx, integer, [-1, cx.greatest(&count)]);
        let value = cx.symbol(value, (-1, cx.greatest(&count)), false);
        let in_range = cx.at_least(&value, &0.into()).and(&cx.less(&value, &count));
        let integer = Integer { value, in_range };
        self.loads.integers.insert((id, offset), integer.clone());
        integer
    }

    fn index_offset(&mut self, cx: &mut Context, lookup: &Lookup, at: &[Expr]) -> Expr {
        self.offset(cx, &lookup.index.mapping, Located { at, piece: &InPiece::default() })
    }

    /// An element of a lookup's index, as an `I64`.
    fn load_integer(&self, cx: &mut Context, lookup: &Lookup, element: Element) -> Value {
        let bits = lookup.index.data_type.bits();
        let loaded = SendPlan::new(cx, bits, &[element]).load(cx, self.place(&lookup.index))[0];
        let code = loaded.code(&mut cx.builder, bits);
        if bits == 32 { cx.builder.convert(Conversion::SignExtend, Type::I64, code) } else { code }
    }
}

fn clamped(cx: &mut Context, integer: Value, [least, greatest]: [i64; 2]) -> Value {
    let raised = cx.builder.binary_imm(Max, integer, least);
    cx.builder.binary_imm(Min, raised, greatest)
}
