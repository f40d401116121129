//! The reference kernel, which has a thread for each element. It takes any job that has one
//! destination and finds no inputs.
//!
//! Threads are numbered by the destination's digits in the order of their strides. Two nibbles of
//! one byte therefore belong to neighbouring threads, and the first of them writes both.

use restride_ir::BinaryOp::{And, Max, Or, Shl};
use restride_ir::symbolic::{Bits, BridgeError, Context, Element, Expr, Mask, SendPlan};
use restride_ir::{CompareOp, Type, UnaryOp, Value};
use restride_plan::{AxisId, Work};
use restride_xpu::DeviceInfo;

use super::frame::{Frame, Grid, Padding};
use super::groups::accumulate_elements;
use super::loaded::{Loaded, Neighbours, Source};
use super::{Emitted, Stored, unflatten};
use crate::form::{Form, Job};
use crate::schedule::Point;

/// The size of its work-groups, which every device allows.
pub(crate) const REFERENCE_THREADS: i64 = 64;
/// No job has more work-groups than this.
pub(super) const MOST_WORK_GROUPS: u64 = 1 << 52;

/// How many work-groups of this size a job needs. The threads cover the window, rounded up to the
/// target's whole blocks.
pub(crate) fn reference_work_groups(job: &Job, threads: i64) -> u64 {
    let covered = |axis: AxisId| {
        let block = job.form.classes[0].target().mapping.axes[axis].block();
        let (range, shift) = (&job.window[axis], job.target_shifts[axis]);
        ((range.end - 1 + shift) / block - (range.start + shift) / block + 1) * block
    };
    (job.form.axes().map(covered).product::<i64>() as u64).div_ceil(threads as u64)
}

/// Writes the reference kernel for a form that has one destination.
pub(crate) fn reference(form: &Form, info: &DeviceInfo) -> Result<Emitted, BridgeError> {
    let grid = Grid::new(MOST_WORK_GROUPS, info);
    let mut cx = grid.start_kernel("reference", REFERENCE_THREADS, None);
    let mut frame = Frame::new(&mut cx, form, grid);
    move_element(&mut frame, &mut cx, REFERENCE_THREADS)?;
    frame.finish(&mut cx);
    Ok(Emitted { kernel: cx.builder.finish(), grid })
}

/// Does the work of the thread's one point, in a work-group of this size.
pub(super) fn move_element(frame: &mut Frame<'_>, cx: &mut Context, threads: i64) -> Stored {
    move_numbered_element(frame, cx, &(frame.work_group() * threads + &cx.thread()))
}

/// Does the work of the point that the thread with this index has in the reference kernel.
pub(super) fn move_numbered_element(
    frame: &mut Frame<'_>,
    cx: &mut Context,
    index: &Expr,
) -> Stored {
    let (own, class) = (Visit::new(frame, cx, index), &frame.form.classes[0]);
    if let Work::Reduce(reduce) = &*class.work {
        let points = std::slice::from_ref(&own.point);
        let mut loaded = Loaded::new(frame, cx, class, points, Source::InMemory);
        accumulate_elements(frame, cx, &mut loaded, &reduce.accumulators);
        Ok(())
    } else if class.dst.bits() == 4 {
        store_nibble(frame, cx, index, &own)
    } else {
        let layers = own.layers(frame, cx);
        let element = SendPlan::new(cx, class.dst.data_type.bits(), &[own.element]);
        element.store(cx, frame.place(&class.dst), &layers)
    }
}

/// The point of the thread with some index, and its element of the target.
struct Visit {
    point: Point,
    element: Element,
}

/// A digit of a thread's index.
struct Digit {
    /// Its stride in the target, by which the digits are ordered.
    stride: i64,
    axis: AxisId,
    /// What the coordinate gains when the digit's value grows by 1.
    place_value: i64,
    size: Expr,
}

impl Visit {
    fn new(frame: &mut Frame<'_>, cx: &mut Context, index: &Expr) -> Self {
        let form = frame.form;
        let (target, mut at, mut digits) = (form.classes[0].target(), Vec::new(), Vec::new());
        for (axis, map) in AxisId::each(&target.mapping.axes) {
            let (span, mut place_value) = (form.window[axis], 1);
            for digit in &map.digits {
                digits.push(Digit {
                    stride: digit.stride,
                    axis,
                    place_value,
                    size: digit.size.into(),
                });
                place_value *= digit.size;
            }
            let [start, end, mut shift] =
                [span.start, span.padded_end, map.shift].map(|x| frame.common(cx, x));
            if target.mapping.is_relative {
                shift = shift - &start;
            }
            let [first, last] = [start, end + -1].map(|x| cx.div_mod(&(x + &shift), place_value).0);
            at.push(&first * place_value - &shift);
            // The two nibbles of a byte are in one slice, and their threads have to be neighbours.
            let is_outermost = map.is_looked_up && target.bits() == 4;
            let stride = if is_outermost { i64::MAX } else { map.sort_stride };
            digits.push(Digit { stride, axis, place_value, size: last - &first + 1 });
        }
        digits.sort_by_key(|digit| digit.stride);
        // An extra digit takes what is left of the index. It is zero except in the surplus threads
        // of the last work-group.
        let sizes: Vec<Expr> =
            digits.iter().map(|digit| digit.size.clone()).chain([1.into()]).collect();
        let values = unflatten(cx, index, &sizes);
        for (digit, value) in digits.iter().zip(&values) {
            at[digit.axis] = value * digit.place_value + &at[digit.axis];
        }
        let active = cx.less(&values[digits.len()], &1.into());
        let mask = frame.inside(cx, &form.window, &at, Padding::Inside).and(&active);
        Self { element: frame.shared_element(cx, target, &at, mask), point: Point { at, active } }
    }

    /// What each class makes of the point.
    fn layers(&self, frame: &mut Frame<'_>, cx: &mut Context) -> Vec<Vec<Bits>> {
        let points = std::slice::from_ref(&self.point);
        let classes = frame.form.classes.iter();
        let layer = |class| {
            let loaded = Loaded::new(frame, cx, class, points, Source::InMemory);
            loaded.compute(frame, cx, 0..1, Neighbours::ShareStores)
        };
        classes.map(layer).collect()
    }

    /// The point's 4-bit code, from whichever class it belongs to.
    fn nibble(&self, frame: &mut Frame<'_>, cx: &mut Context) -> Value {
        let layers = self.layers(frame, cx);
        let b = &mut cx.builder;
        layers.iter().fold(b.int(Type::I32, 0), |all, layer| {
            let code = layer[0].code(b, 4);
            b.binary(Or, all, code)
        })
    }

    /// Whether the point is in the window and has this offset.
    fn is_at(&self, cx: &mut Context, offset: &Expr) -> Value {
        let (inside, distance) =
            (cx.lower_mask(&self.element.mask), cx.lower(&(offset.clone() - &self.element.offset)));
        let there = cx.builder.compare_imm(CompareOp::Eq, distance, 0);
        cx.builder.binary(And, inside, there)
    }
}

/// Stores a 4-bit element by storing its whole byte. If both nibbles of the byte belong to points,
/// the thread of the low nibble stores both. A nibble that belongs to no point keeps the bits that
/// it had.
fn store_nibble(frame: &mut Frame<'_>, cx: &mut Context, index: &Expr, own: &Visit) -> Stored {
    let class = &frame.form.classes[0];
    let (byte, parity) = cx.div_mod(&own.element.offset, 2);
    let [low, high] = [0, 1].map(|half| &byte * 2 + half);
    let before = cx.lower(&(index.clone() + -1));
    let before = cx.builder.binary_imm(Max, before, 0);
    let before = cx.symbol(before, (0, cx.greatest(index)), false);
    let (previous, next) =
        (Visit::new(frame, cx, &before), Visit::new(frame, cx, &(index.clone() + 1)));

    let (parity, taken) = (cx.lower(&parity), previous.is_at(cx, &low));
    let b = &mut cx.builder;
    let (is_low, free) = (b.compare_imm(CompareOp::Eq, parity, 0), b.unary(UnaryOp::Not, taken));
    let writes = b.binary(Or, is_low, free);
    let writes = cx.mask_of(writes).and(&own.element.mask);
    let has_partner = next.is_at(cx, &high);
    let partner = Visit { point: Point { active: cx.mask_of(has_partner), ..next.point }, ..next };

    frame.only_where(cx, &writes, |frame, cx| {
        let (plan, place) = (
            SendPlan::new(
                cx,
                8,
                &[Element { offset: byte.clone(), mask: Mask::always(), ..own.element.clone() }],
            ),
            frame.place(&class.dst),
        );
        let old = plan.load(cx, place)[0].code(&mut cx.builder, 8);
        let (ours, theirs) = (own.nibble(frame, cx), partner.nibble(frame, cx));
        let zero = cx.builder.int(Type::I32, 0);
        let theirs = cx.builder.select(has_partner, theirs, zero);
        let b = &mut cx.builder;
        let [old_low, old_high] = [0, 4].map(|shift| Bits::Field(old, shift).code(b, 4));
        let other = b.select(has_partner, theirs, old_high);
        let (new_low, new_high) = (b.select(is_low, ours, old_low), b.select(is_low, other, ours));
        let new_high = b.binary_imm(Shl, new_high, 4);
        let new = b.binary(Or, new_low, new_high);
        plan.store(cx, place, &[vec![Bits::Field(new, 0)]])
    })
}
