//! Reads the integers of a form's lookups. The tensor that holds them is the lookup's *index*.
//!
//! A lookup's [`Rule`] says what its integers mean. Most are coordinates, for which too large a
//! value is an error, a *fault*. A *slide* is one coordinate for all points, and nothing is done if
//! it is out of range. A *count* skips the points whose position is not below it. Nothing is
//! written at a point that is *skipped*.

use restride_ir::BinaryOp::{Max, Min};
use restride_ir::symbolic::{Context, Expr, Mask, SendPlan};
use restride_ir::{CompareOp, Conversion, Type, Value};
use restride_plan::{AxisId, LookupId, Rule};

use super::{Frame, InPiece, Located, Padding};
use crate::form::{Lookup, MappingForm, Num};

/// No tensor has this many slices, so a greater count means the same.
const MOST_COUNT: i64 = 1 << 61;

/// The integer that a lookup has read for a point.
#[derive(Clone)]
pub(super) struct Integer {
    pub(super) value: Expr,
    /// Whether it can serve as a coordinate.
    in_range: Mask,
    /// Whether it lets the point be written, as data or as padding.
    keeps: Mask,
}

impl Frame<'_> {
    /// Reads the integer of each slide, which all points share. If that is out of range the code
    /// ends here, so that no later access needs a mask for it.
    pub(super) fn read_slides(&mut self, cx: &mut Context) {
        let origin = vec![Expr::default(); self.form.window.len()];
        for (id, lookup) in LookupId::each(&self.form.lookups) {
            let Rule::Slide { bound } = lookup.rule else { continue };
            let integer = self.load_integer(cx, lookup, &origin, Mask::always());
            let bound = self.common(cx, bound);
            let (last, bound) = (cx.greatest(&bound) - 1, cx.lower(&bound));
            let in_range = cx.builder.compare(CompareOp::Below, integer, bound);
            cx.builder.continue_if(in_range);
            let value = clamped(cx, integer, [0, last]);
            let value = cx.symbol(value, (0, last), true);
            let integer = Integer { value, in_range: Mask::always(), keeps: Mask::always() };
            let key = self.key(id, &origin);
            self.loads.integers.insert(key, integer);
        }
    }

    /// Ends the code for a work-group if a count skips all of its box. `first` is the box's first
    /// point, and `is_thin` says on which axes the box has only one coordinate.
    pub(in crate::emit) fn leave_if_not_counted(
        &mut self,
        cx: &mut Context,
        first: &[Expr],
        is_thin: impl Fn(AxisId) -> bool,
    ) {
        let form = self.form;
        for (id, Lookup { integers, rule, .. }) in LookupId::each(&form.lookups) {
            let has_one_count =
                form.axes().all(|axis| is_thin(axis) || !integers.mapping.axes[axis].varies());
            if *rule == Rule::Count && has_one_count {
                let is_counted = self.look_up(cx, id, first).keeps;
                let is_counted = cx.lower_mask(&is_counted);
                cx.builder.continue_if(is_counted);
            }
        }
    }

    /// Whether no lookup skips a point.
    pub(super) fn is_kept(&mut self, cx: &mut Context, point: &[Expr]) -> Mask {
        let ids = LookupId::all(self.form.lookups.len());
        ids.fold(Mask::always(), |all, id| all.and(&self.look_up(cx, id, point).keeps))
    }

    /// Whether no lookup skips a point or makes it padding.
    pub(in crate::emit) fn is_live(&mut self, cx: &mut Context, point: &[Expr]) -> Mask {
        let ids = LookupId::all(self.form.lookups.len());
        ids.fold(Mask::always(), |all, id| all.and(&self.look_up(cx, id, point).in_range))
    }

    /// Whether the integers that a mapping looks up for a point are in range.
    pub(super) fn is_reachable(
        &mut self,
        cx: &mut Context,
        mapping: &MappingForm,
        point: &[Expr],
    ) -> Mask {
        let ids = mapping.looked_up.iter().map(|own| own.lookup);
        ids.fold(Mask::always(), |all, id| all.and(&self.look_up(cx, id, point).in_range))
    }

    /// The key under which a lookup's integer for a point is remembered. It has the point's
    /// coordinates on the axes that the lookup depends on, so that points which agree there share
    /// one load. The axes of all counts are included, since an index at a point that a count skips
    /// is no fault.
    fn key(&self, id: LookupId, point: &[Expr]) -> (LookupId, Vec<Expr>) {
        let lookups = LookupId::each(&self.form.lookups);
        let involved = lookups.filter(|&(other, lookup)| other == id || lookup.rule == Rule::Count);
        let mappings = involved.flat_map(|(_, own)| [&own.integers.mapping, &own.slice_number]);
        let varies = |&axis: &AxisId| mappings.clone().any(|own| own.axes[axis].varies());
        (id, self.form.axes().filter(varies).map(|axis| point[axis].clone()).collect())
    }

    /// The integer that one lookup reads for a point. It is -1 for a point that has no element in
    /// the index, because it is padding or lies outside the window.
    pub(super) fn look_up(&mut self, cx: &mut Context, id: LookupId, point: &[Expr]) -> Integer {
        let (form, lookup, key) = (self.form, &self.form.lookups[id], self.key(id, point));
        if let Some(known) = self.loads.integers.get(&key) {
            return known.clone();
        }
        let mut mask = Mask::always();
        let varying: Vec<AxisId> =
            form.axes().filter(|&axis| lookup.integers.mapping.axes[axis].varies()).collect();
        for &axis in &varying {
            mask = mask.and(&self.along(cx, &form.window[axis], &point[axis], Padding::Outside));
        }
        let is_uniform = lookup.integers.mapping.looked_up.is_empty()
            && varying.iter().all(|&axis| cx.is_uniform(&point[axis]));
        let raw = self.load_integer(cx, lookup, point, mask);
        let position = self.offset(
            cx,
            &lookup.slice_number,
            Located { at: point, piece: &InPiece::default() },
        );

        // An integer out of range is clamped to -1 or to the greatest possible bound. It stays out
        // of range, and the IR's passes can often compute its offsets in 32 bits.
        let bound = lookup.rule.bound().map(|bound: Num| self.common(cx, bound));
        let most = bound.as_ref().map_or_else(
            || cx.greatest(&position).clamp(0, MOST_COUNT) + 1,
            |bound| cx.greatest(bound),
        );
        let value = clamped(cx, raw, [-1, most]);
        let value = cx.symbol(value, (-1, most), is_uniform);
        let integer = match bound {
            None => {
                let is_counted = cx.less(&position, &value);
                Integer { value, in_range: is_counted.clone(), keeps: is_counted }
            }
            Some(bound) => {
                let is_below = cx.less(&value, &bound);
                let in_range = cx.at_least(&value, &0.into()).and(&is_below);
                let keeps = if lookup.rule.pads() { is_below } else { in_range.clone() };
                let is_too_large = cx.at_least(&value, &bound).and(&self.is_counted(cx, point));
                self.suspect(cx, id, &is_too_large, raw, &position);
                Integer { value, in_range, keeps }
            }
        };
        self.loads.integers.insert(key, integer.clone());
        integer
    }

    /// Whether no count skips a point.
    fn is_counted(&mut self, cx: &mut Context, point: &[Expr]) -> Mask {
        let counts = LookupId::each(&self.form.lookups).filter(|(_, own)| own.rule == Rule::Count);
        counts.fold(Mask::always(), |all, (id, _)| all.and(&self.look_up(cx, id, point).keeps))
    }

    /// A point's element of a lookup's index as an `I64`, or -1 where it cannot be read.
    fn load_integer(
        &mut self,
        cx: &mut Context,
        lookup: &Lookup,
        at: &[Expr],
        mask: Mask,
    ) -> Value {
        let (index, point) = (&lookup.integers, Located { at, piece: &InPiece::default() });
        let mask = mask.and(&self.is_reachable(cx, &index.mapping, at));
        let integer = if index.buffer_param.is_some() {
            let (element, bits) =
                (self.reachable_element(cx, index, point, mask.clone()), index.data_type.bits());
            let loaded = SendPlan::new(cx, bits, &[element]).load(cx, self.place(index))[0];
            let code = loaded.code(&mut cx.builder, bits);
            if bits == 32 {
                cx.builder.convert(Conversion::SignExtend, Type::I64, code)
            } else {
                code
            }
        } else {
            let offset = self.offset(cx, &index.mapping, point);
            cx.lower(&offset)
        };
        let (is_read, none) = (cx.lower_mask(&mask), cx.builder.int(Type::I64, -1));
        cx.builder.select(is_read, integer, none)
    }
}

fn clamped(cx: &mut Context, integer: Value, [least, greatest]: [i64; 2]) -> Value {
    let raised = cx.builder.binary_imm(Max, integer, least);
    cx.builder.binary_imm(Min, raised, greatest)
}
