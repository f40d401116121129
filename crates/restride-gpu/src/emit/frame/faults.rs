//! Reports an index that is too large, in the fault record that [`crate::fault`] describes.
//!
//! A branch right after each load of an index would keep a thread's loads from overlapping. So a
//! thread only notes what it has met, and reports that when its other work is done.

use restride_ir::symbolic::{Bits, Context, Element, Expr, Mask, Place, SendPlan};
use restride_ir::{CompareOp, Type, Value};
use restride_plan::{LookupId, Rule};

use super::Frame;
use crate::fault::{CLAIM_WORD, FIRST_FIELD};

/// A *suspect* is the last integer of one lookup that a thread has found too large, with its
/// position. Both are `I64`s.
#[derive(Clone, Copy)]
pub(super) struct Suspect {
    /// The integer, or -1 if there was none.
    value: Value,
    position: Value,
}

impl Frame<'_> {
    /// Notes an integer of a lookup, if it is too large.
    pub(super) fn suspect(
        &mut self,
        cx: &mut Context,
        id: LookupId,
        is_too_large: &Mask,
        value: Value,
        position: &Expr,
    ) {
        let (is_too_large, position) = (cx.lower_mask(is_too_large), cx.lower(position));
        let none = Suspect { value: cx.builder.int(Type::I64, -1), position };
        let earlier = self.suspects[id].unwrap_or(none);
        self.suspects[id] = Some(Suspect {
            value: cx.builder.select(is_too_large, value, earlier.value),
            position: cx.builder.select(is_too_large, position, earlier.position),
        });
    }

    /// Reports what has been noted. Only the first thread that claims the record fills it in.
    pub(super) fn report_faults(&mut self, cx: &mut Context) {
        for (id, lookup) in LookupId::each(&self.form.lookups) {
            let (Some(suspect), Rule::Index { bound, kind }) =
                (self.suspects[id].take(), lookup.rule)
            else {
                continue;
            };
            let record =
                Place::Global(self.arguments.record.expect("a form with an index has one"));
            let (bound, zero) = (self.common(cx, bound), cx.builder.int(Type::I64, 0));
            let is_fault = cx.builder.compare(CompareOp::Le, zero, suspect.value);
            let reported = cx.branch(is_fault, |cx, is_fault| {
                if is_fault {
                    let (kind, bound) = (cx.builder.int(Type::I64, kind as i64), cx.lower(&bound));
                    fill_in(cx, record, [kind, suspect.position, suspect.value, bound]);
                }
                Ok::<_, std::convert::Infallible>(Vec::new())
            });
            let Ok(_) = reported;
        }
    }
}

/// Claims the record, and stores its fields unless another thread was first.
fn fill_in(cx: &mut Context, record: Place, fields: [Value; 4]) {
    let claim = SendPlan::new(cx, 32, &[Element::at(CLAIM_WORD.into(), Mask::always())]);
    let one = cx.builder.int(Type::I32, 1);
    let old = claim.exchange(cx, record, one);
    let is_first = cx.builder.compare_imm(CompareOp::Eq, old, 0);
    cx.builder.continue_if(is_first);
    let places =
        (FIRST_FIELD..).take(fields.len()).map(|at| Element::at(at.into(), Mask::always()));
    let codes = fields.map(|field| Bits::of(&mut cx.builder, field)).to_vec();
    let stores = SendPlan::new(cx, 64, &places.collect::<Vec<_>>());
    stores.store(cx, record, &[codes]).expect("the fields are whole bytes");
}
